"""`lbsync plan`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from lbsync.app.service_summary import ServiceSummary
from lbsync.app.snapshot import Snapshot
from lbsync.cli.base import ALL, FILES, NAMESPACE, READ_ONLY, SettingsCommand, loading
from lbsync.cli.grouping import Row, print_grouped
from lbsync.cli.output import (
    fold,
    is_long,
    note,
    print_folded,
    print_json,
    print_notes,
    print_table,
    print_text,
    print_warnings,
)
from lbsync.cli.plan_compare import compare_with_upstream
from lbsync.core.model.annotations import read_options
from lbsync.core.model.objects import Service
from lbsync.core.plan.comparison import is_compared
from lbsync.settings.groups import Settings
from lbsync.settings.table import COMPARE, PLAN
from lbsync.util.errors import InputError
from lbsync.util.phrases import gathered, join_first, plural

Planned = tuple[ServiceSummary, dict[str, Any]]
"""With its JSON form."""
_MOST_NAMES = 5
_WHY = {
    "create": "the load balancer is missing",
    "update": "the load balancer is outdated",
    "delete": "the Service no longer wants its own load balancer",
    "detach": "the Service no longer wants the pool {pool}",
}


def plan(
    settings: Settings, keys: Sequence[str], namespace: str | None, show_all: bool, files: Sequence[str]
) -> int:
    """Show which nodes should back each Service.

    With --provider, also show what the controller would change there.
    With --compare upstream, show only where lbsync would differ from the cluster's present controller.
    """
    if settings.exit_code and not (settings.provider or settings.compare):
        raise InputError("--exit-code needs --provider or --compare, since a diff is against one of those")
    with loading(settings.without_provider() if settings.compare else settings, files) as loader:
        settings, snapshot = loader.settings, loader.snapshot
        named = {each.key: each for each in (snapshot.service(key, namespace) for key in keys)}
        services = list(named.values()) or [
            each
            for each in snapshot.services
            if namespace in (None, each.namespace) and _is_chosen(settings, each)
        ]
        if settings.compare or settings.rules.reads_endpoints:
            snapshot.require_endpoints([service for service in services if service.local])
        planned = [] if settings.compare else [(each, _result(each)) for each in loader.summaries(services)]
    differs = any(_differs(result) for _, result in planned)
    if settings.compare:
        differs = compare_with_upstream(settings, settings.compare, snapshot, services, show_all=show_all)
    elif settings.as_json:
        print_json({"services": [result for _, result in planned]})
    elif planned:
        _print(planned, show_all)
    if not services:
        _explain_none(settings, snapshot, namespace)
    for summary, _ in planned if keys else ():
        if not settings.scope.concerns(summary.service, summary.decision.options):
            note(f"Note: lbsync does not look after {summary.service.key}; this is what it would decide.")
    print_notes(() if settings.compare and not loader.published else loader.notes)
    return int(settings.exit_code and differs)


def _explain_none(settings: Settings, snapshot: Snapshot, namespace: str | None) -> None:
    others = sum(s.type == "LoadBalancer" and namespace in (None, s.namespace) for s in snapshot.services)
    hint = f"Add --all-services to see {plural(others, 'other LoadBalancer Service')}." if others else ""
    where = f" in the namespace {namespace}" if namespace else ""
    classless = ", and no LoadBalancer Service is without a class" if settings.compare else ""
    ours = f"loadBalancerClass {settings.scope.class_name} or lbsync.io/attach"
    note(f"No Service{where} has {ours}{classless}. {hint}".rstrip())


def _is_chosen(settings: Settings, service: Service) -> bool:
    if settings.all_services and service.type == "LoadBalancer":
        return True
    if settings.compare:
        return is_compared(service, settings.scope)
    # With a provider, a Service that only has something left to clean up has a plan too.
    is_ours = settings.scope.concerns if settings.provider else settings.scope.serves
    return is_ours(service, read_options(service.annotations))


def _result(summary: ServiceSummary) -> dict[str, Any]:
    service, plan = summary.service, summary.plan
    result: dict[str, Any] = {
        "namespace": service.namespace,
        "name": service.name,
        "policy": service.policy,
        "backends": [] if summary.released else summary.decision.backends(),
    }
    if warnings := summary.warnings():
        result["warnings"] = warnings
    if health := summary.health():
        result["health"] = health
    if plan is None:
        return result
    if plan.observed:
        balancer = plan.observed.balancer
        result["balancer"] = (
            "missing" if balancer is None else "current" if balancer.configured else "outdated"
        )
    if plan.observed or plan.actions():
        targets, detached = plan.targets, [change for each in plan.detach for change in each.changes()]
        result["actions"] = [
            {"action": action} | ({"pool": pool} if pool else {}) for action, pool in plan.actions()
        ]
        result["add"] = targets.changes((*targets.add, *targets.no_room))
        result["remove"] = targets.changes(sorted((*targets.remove, *targets.held))) + detached
    return result


def _differs(result: dict[str, Any]) -> bool:
    outdated = result.get("balancer", "current") != "current"
    return bool(result.get("actions") or result.get("add") or result.get("remove") or outdated)


def _print(planned: Sequence[Planned], show_all: bool) -> None:
    """Among many Services, the changes come first."""
    changes = [row for summary, result in planned for row in _changes(summary.service.key, result, show_all)]
    if changes and is_long(planned):
        _print_changes(changes, show_all)
        print()
    _print_backends(planned, show_all)
    if changes and not is_long(planned):
        print()
        _print_changes(changes, show_all)
    elif not changes and (compared := sum("balancer" in result for _, result in planned)):
        print()
        print_text(f"No changes: the provider is in step for {plural(compared, 'Service')}.")
    print_warnings({c.service.key: result.get("warnings", ()) for c, result in planned}, show_all=show_all)


def _print_backends(planned: Sequence[Planned], show_all: bool) -> None:
    def is_ordinary(each: Planned) -> bool:
        summary, result = each
        return bool(result["backends"]) and "warnings" not in result and not _remarks(summary)

    shown, folded = fold(planned, is_ordinary, show_all=show_all)
    with_health = any("health" in result for _, result in planned)
    nodes = len(planned[0][0].decision.nodes.by_name)
    rows = []
    for summary, result in shown:
        backends, health = result["backends"], list(result.get("health", {}).values())
        healthy = [f"{health.count('healthy')}/{len(health)}" if health else "-"] * with_health
        names = _names(summary, backends, show_all)
        rows.append((summary.service.key, result["policy"], f"{len(backends)}/{nodes}", *healthy, names))
    if rows:
        print_table(("SERVICE", "POLICY", "NODES", *["HEALTHY"] * with_health, "BACKENDS"), rows)
    if folded:
        sizes = sorted({len(result["backends"]) for _, result in folded})
        size = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        print_folded(
            f"{len(folded)} {'more ' if rows else ''}Services have {size} of the {nodes} nodes as backends"
        )


def _remarks(summary: ServiceSummary) -> dict[str, str]:
    """By node, for the backends that are out of the ordinary."""
    decision = summary.decision
    failing = (name for name in summary.failing if decision.verdict(name).eligible)
    unhealthy = dict.fromkeys(failing, "unhealthy")
    return {**decision.kept_despite_leaving(), **unhealthy}


def _names(summary: ServiceSummary, backends: Sequence[str], show_all: bool) -> str:
    """Of a large pool, only what sets it apart: the backends with a remark, or else the nodes left out."""
    remarks = _remarks(summary) if backends else {}
    names = {name: f"{name} ({remark})" for name, remark in sorted(remarks.items())}
    if show_all or not is_long(backends):
        return ", ".join(names.get(name, name) for name in backends)
    if names:
        return join_first(names.values(), _MOST_NAMES, len(backends))
    nodes = summary.decision.nodes.by_name
    if len(nodes) - len(backends) >= len(backends):
        return join_first(backends, _MOST_NAMES)
    left_out = sorted(nodes.keys() - set(backends))
    return f"all but {join_first(left_out, _MOST_NAMES)}" if left_out else "all"


def _changes(key: str, result: dict[str, Any], show_all: bool) -> Iterator[Row]:
    for each in result.get("actions", ()):
        yield Row([key], [""], (each["action"], _WHY[each["action"]].format(**each)))
    for change in ("add", "remove"):
        alike = gathered(
            (f"{each.reason} (held: {each.hold})" if each.hold else each.reason, each.node)
            for each in result.get(change, ())
        )
        for why, nodes in alike.items():
            # A row for each of thousands of nodes would only be grouped again.
            parts = [nodes] if is_long(nodes) and not show_all else [[node] for node in nodes]
            yield from (Row([key], part, (change, why)) for part in parts)


def _print_changes(changes: Sequence[Row], show_all: bool) -> None:
    def line(row: Row) -> Sequence[str]:
        return row.service_names(), row.cells[0], row.node_names(), row.cells[1]

    print_grouped(("SERVICE", "CHANGE", "NODE", "REASON"), changes, line, show_all=show_all)


command = SettingsCommand(
    "plan",
    plan,
    (PLAN, COMPARE, *READ_ONLY),
    (click.Argument(["keys"], nargs=-1, metavar="[NAMESPACE/NAME]..."), NAMESPACE, ALL, FILES),
    (
        "lbsync plan --compare upstream",
        "lbsync plan shop/web shop/search --all",
        "lbsync plan -f cluster.json --rules upstream -o json",
        "lbsync plan --provider aws --allow-attach 'shop=*' --exit-code",
    ),
    leading=("compare", "all-services", "provider", "exit-code"),
)
