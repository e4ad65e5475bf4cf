"""`lbsync preflight`."""

from collections import Counter
from collections.abc import Sequence

import click

from lbsync.app.loading.files import SURVEYED
from lbsync.app.snapshot import Snapshot
from lbsync.cli.base import ALL, FILES, NAMESPACE, READ_ONLY, SettingsCommand, loading
from lbsync.cli.output import (
    fold,
    paint,
    print_advice,
    print_folded,
    print_json,
    print_notes,
    print_table,
    print_text,
)
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.handover.services import is_balanced
from lbsync.core.model.selectors import parse_selector
from lbsync.diagnose.preflight import Forecast, Risk, forecast
from lbsync.diagnose.survey import Surveyed
from lbsync.settings.groups import Settings
from lbsync.util.errors import InputError
from lbsync.util.phrases import gathered, join_first, plural


def preflight(
    settings: Settings,
    nodes: Sequence[str],
    selector: str | None,
    files: Sequence[str],
    namespace: str | None,
    show_all: bool,
) -> int:
    """Show what draining these nodes would break.

    It covers every LoadBalancer Service, whoever controls it. It exits with 1 if a Service is at risk or
    cannot be judged, or if the drain would not end.
    """
    if not nodes and not selector:
        raise click.UsageError("Name the nodes to drain, or pick them with -l SELECTOR.")
    with loading(settings, files, optional=SURVEYED) as loader:
        snapshot = loader.snapshot
        drained = _chosen_nodes(snapshot, nodes, selector)
        if snapshot.from_files and not snapshot.services:
            raise snapshot.missing("no Services")
        services = list(filter(is_balanced, snapshot.services_in(namespace)))
        snapshot.require_endpoints(services)
        losing = snapshot.served_from(drained)
        namespaces = {service.namespace for service in services if service.key in losing}
        survey = loader.survey(services, Surveyed(namespaces=namespaces, drained=drained))
        forecasts, unchecked = forecast(loader.cluster, services, drained, survey)
    at_risk = sum(each.risk is not Risk.NONE for each in forecasts)
    if settings.as_json:
        print_json(
            {"safe": not at_risk, "nodes": sorted(drained), "services": forecasts, "unchecked": unchecked}
        )
    else:
        _print(forecasts, show_all)
        for sentence in unchecked:
            print_advice(f"Not checked: {sentence}")
        print_text(_verdict(forecasts, join_first(sorted(drained)), all_checked=not unchecked))
    print_notes(loader.notes)
    return int(bool(at_risk))


def _verdict(forecasts: Sequence[Forecast], nodes: str, *, all_checked: bool) -> str:
    counts, total = Counter(each.risk for each in forecasts), plural(len(forecasts), "Service")
    if at_risk := counts[Risk.OUTAGE] + counts[Risk.DEGRADED]:
        return f"Not safe: draining {nodes} puts {at_risk} of {total} at risk."
    if counts[Risk.BLOCKED]:
        return f"Blocked: the drain of {nodes} would wait."
    if counts[Risk.UNKNOWN]:
        return f"Cannot tell: {counts[Risk.UNKNOWN]} of {total} could not be judged for a drain of {nodes}."
    verdict = "Safe" if all_checked else "No risk in what was checked"
    return f"{verdict}: draining {nodes} puts 0 of {total} at risk."


def _chosen_nodes(snapshot: Snapshot, names: Sequence[str], selector: str | None) -> set[str]:
    chosen = {snapshot.node_name(name) for name in names}
    if selector:
        try:
            parsed = parse_selector(selector)
        except ValueError as error:
            raise InputError(f"--selector: {error}") from None
        matching = {node.name for node in snapshot.nodes if parsed.matches(node.labels)}
        if not matching:
            raise InputError(f"no Node matches the selector {parsed.text}")
        chosen |= matching
    return chosen


def _is_ordinary(each: Forecast) -> bool:
    return each.risk is Risk.NONE and each.now.can_serve and not each.blocked_by and not _stays(each)


def _stays(each: Forecast) -> bool:
    """In every drain a host stays until its pods are gone, so only a longer stay stands out."""
    return any(keeper.reason is not Reason.HOSTS_LOCAL_ENDPOINTS for keeper in each.kept)


def _print(forecasts: Sequence[Forecast], show_all: bool) -> None:
    if not forecasts:
        return
    ordered = sorted(forecasts, key=lambda each: -each.risk.rank)
    shown, folded = fold(ordered, _is_ordinary, show_all=show_all)
    rows = []
    for each in shown:
        stages = each.now, each.after_cordon, each.after_eviction
        backends = " > ".join(str(stage.backends) for stage in stages)
        endpoints = " > ".join(str(stage.working_endpoints) for stage in stages)
        rows.append((each.key, each.policy, each.risk, backends, endpoints))
    if rows:
        print_table(("SERVICE", "POLICY", "RISK", "BACKENDS", "WORKING ENDPOINTS"), rows)
        print("(now > after the cordon > after eviction)")
    if folded:
        print_folded(f"{len(folded)} {'other ' if shown else ''}Services are not at risk")
    print()
    told = (each for each in shown if each.kept or each.handover or not _is_ordinary(each))
    for (risk, message), keys in gathered(((each.risk, each.message), each.key) for each in told).items():
        if len(keys) == 1 and len(keys[0]) <= 100:
            click.echo(f"{keys[0]}: {paint(risk)}")
        else:
            print_text(f"{join_first(keys)}: {risk}")
        print_advice(message, "  ")
        print()


command = SettingsCommand(
    "preflight",
    preflight,
    READ_ONLY,
    (
        click.Argument(["nodes"], nargs=-1, metavar="[NODE]..."),
        click.Option(["-l", "--selector"], metavar="SELECTOR", help="Pick the nodes by label."),
        FILES,
        NAMESPACE,
        ALL,
    ),
    (
        "lbsync preflight node-7 node-8",
        "lbsync preflight -l topology.kubernetes.io/zone=eu-1a --rules upstream",
    ),
)
