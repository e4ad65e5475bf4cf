"""`lbsync explain`."""

from collections.abc import Sequence

import click

from lbsync.app.loading import Loaded, Wanted, load
from lbsync.app.loading.files import Files
from lbsync.app.node_report import node_report
from lbsync.app.reported import is_reported_on
from lbsync.app.service_summary import ServiceSummary
from lbsync.app.snapshot import Snapshot
from lbsync.app.status_report import describe_times, handover_times, handovers_by_service
from lbsync.cli.base import ALL, FILES, NAMESPACE, READ_ONLY, SettingsCommand
from lbsync.cli.choosing import find_services
from lbsync.cli.explain_node import print_node
from lbsync.cli.grouping import Row, group, print_hidden
from lbsync.cli.output import (
    fold,
    note,
    print_folded,
    print_json,
    print_notes,
    print_table,
    print_text,
    progress,
)
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide import explain as sentences
from lbsync.core.decide.decision import Verdict
from lbsync.core.model.annotations import read_options
from lbsync.settings.groups import Settings
from lbsync.util.phrases import plural


def explain(settings: Settings, key: str, namespace: str | None, show_all: bool, files: Sequence[str]) -> int:
    """Show why a node is in each load balancer, or why each node backs one Service.

    For node/NAME, it also shows what the node's drain waits for, and the way out.
    """

    def choose(settings: Settings, snapshot: Snapshot) -> Wanted:
        if _names_a_node(key, snapshot):
            name = snapshot.node_name(key)
            hosted = {each.service for each in snapshot.slices if any(e.node == name for e in each.endpoints)}
            services = [
                each
                for each in snapshot.services_in(namespace)
                if is_reported_on(each, settings.scope)
                or (each.key in hosted and snapshot.has_handover(each))
            ]
        else:
            services = find_services(snapshot, [key], namespace)
        if settings.rules.reads_endpoints:
            snapshot.require_endpoints([each for each in services if each.local])
        return Wanted(services, every_balancer=_names_a_node(key, snapshot))

    with progress() as show:
        loaded = load(settings, Files(files, show) if files else None, choose, show)
    if not _names_a_node(key, loaded.snapshot):
        _explain_service(loaded, show_all)
        return 0
    report = node_report(loaded, loaded.snapshot.node_name(key))
    if settings.as_json:
        print_json(report)
    else:
        print_node(report, show_all=show_all)
    print_notes(report.notes)
    return 0


def _names_a_node(key: str, snapshot: Snapshot) -> bool:
    """A namespace may be called `node` too."""
    return key.startswith("node/") and all(each.key != key for each in snapshot.services)


def _explain_service(loaded: Loaded, show_all: bool) -> None:
    [summary], settings = loaded.summaries, loaded.settings
    service = summary.service
    times = handover_times(loaded).get(service.key)
    decision = summary.decision
    verdicts = {name: decision.verdict(name) for name in sorted(decision.nodes.by_name)}
    messages = {name: sentences.explain(decision, name, verdict) for name, verdict in verdicts.items()}
    if settings.as_json:
        nodes = [
            {"name": name, "eligible": verdict.eligible, "reason": verdict.reason, "message": messages[name]}
            for name, verdict in verdicts.items()
        ]
        extra = {
            name: value
            for name, value in (("health", summary.health()), ("held", summary.held), ("handover", times))
            if value
        }
        print_json({"namespace": service.namespace, "name": service.name, "nodes": nodes, **extra})
    else:
        _print(summary, verdicts, messages, show_all)
        if times:
            print()
            print_text(describe_times(times))
        for held in handovers_by_service(loaded).get(service.key, ()):
            print_text(held.message)
        if not settings.scope.serves(service, read_options(service.annotations)):
            note("Note: lbsync does not look after this Service; this is what it would decide.")
    for warning in summary.warnings():
        note(f"Warning: {warning}")
    print_notes(loaded.notes)


def _print(
    summary: ServiceSummary, verdicts: dict[str, Verdict], messages: dict[str, str], show_all: bool
) -> None:
    service, health, holds, failing = summary.service, summary.health(), summary.held, set(summary.failing)

    def is_ordinary(name: str) -> bool:
        return verdicts[name].reason is Reason.ELIGIBLE and name not in failing

    def row(name: str) -> Row:
        backend = "held" if name in holds else "yes" if verdicts[name].eligible else "no"
        why = messages[name] + (f" Its removal is held: {holds[name]}." if name in holds else "")
        known = (health.get(name, "-"),) if health else ()
        return Row([service.key], [name], (backend, *known, verdicts[name].reason, why))

    backends = sum(verdict.eligible for verdict in verdicts.values())
    print_text(f"{service.key} ({service.policy}): {backends} of {plural(len(verdicts), 'node')}")
    print()
    shown, folded = fold(list(verdicts), is_ordinary, show_all=show_all)
    if rows := group([row(name) for name in shown], show_all=show_all):
        header = "NODE", "BACKEND", *["HEALTH"] * bool(health), "REASON", "WHY"
        print_table(header, [(each.node_names(), *each.cells) for each in rows])
    if folded:
        healthy = (
            f", {sum(health.get(name) == 'healthy' for name in folded)} of them healthy" if health else ""
        )
        print_folded(
            f"{len(folded)} {'more ' if rows else ''}nodes are backends that no rule keeps out{healthy}"
        )
    else:
        print_hidden(rows)


command = SettingsCommand(
    "explain",
    explain,
    READ_ONLY,
    (click.Argument(["key"], metavar="node/NAME|NAMESPACE/NAME"), NAMESPACE, ALL, FILES),
    (
        "lbsync explain node/node-7",
        "lbsync explain shop/web",
        "lbsync explain -n shop web -f cluster.json -o json",
    ),
)
