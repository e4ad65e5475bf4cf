"""`lbsync explain`."""

from collections.abc import Sequence

import click

from lbsync.app.loading import Loader
from lbsync.app.node_report import node_report
from lbsync.app.service_summary import ServiceSummary, is_reported_on
from lbsync.app.status_report import handovers_of
from lbsync.cli.base import ALL, FILES, NAMESPACE, READ_ONLY, SettingsCommand, loading
from lbsync.cli.explain_node import describe_times, print_node
from lbsync.cli.grouping import Row, print_grouped
from lbsync.cli.output import fold, note, print_folded, print_json, print_notes, print_text
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.model.objects import Service
from lbsync.settings.groups import Settings
from lbsync.util.phrases import plural


def explain(settings: Settings, key: str, namespace: str | None, show_all: bool, files: Sequence[str]) -> int:
    """Show why a node is in each load balancer, or why each node backs one Service.

    For node/NAME, it also shows what the node's drain waits for, and the way out.
    """
    with loading(settings, files) as loader:
        snapshot = loader.snapshot
        # A namespace may be called `node` too.
        is_a_node = key.startswith("node/") and all(each.key != key for each in snapshot.services)
        node = snapshot.node_name(key) if is_a_node else ""
        services = _services_of(node, loader, namespace) if node else [snapshot.service(key, namespace)]
        if loader.settings.rules.reads_endpoints:
            snapshot.require_endpoints([each for each in services if each.local])
        summaries = loader.summaries(services, every_balancer=is_a_node)
    if not node:
        _explain_service(summaries[0], loader, show_all)
        return 0
    report = node_report(loader, summaries, node)
    if settings.as_json:
        print_json(report)
    else:
        print_node(report, show_all=show_all)
    print_notes(report.notes)
    return 0


def _services_of(node: str, loader: Loader, namespace: str | None) -> list[Service]:
    """lbsync's own, and those of other controllers whose pods on the node handover would hold."""
    snapshot, scope, hosted = loader.snapshot, loader.settings.scope, loader.snapshot.served_from([node])
    return [
        each
        for each in snapshot.services_in(namespace)
        if is_reported_on(each, scope) or (each.key in hosted and snapshot.has_handover(each))
    ]


def _explain_service(summary: ServiceSummary, loader: Loader, show_all: bool) -> None:
    service, decision = summary.service, summary.decision
    if loader.settings.as_json:
        nodes = [
            {"name": name, "eligible": each.eligible, "reason": each.reason, "message": summary.why(name)}
            for name in sorted(decision.nodes.by_name)
            for each in [decision.verdict(name)]
        ]
        optional = {"health": summary.health(), "held": summary.held, "handover": summary.times}
        known = {name: value for name, value in optional.items() if value}
        print_json({"namespace": service.namespace, "name": service.name, "nodes": nodes, **known})
    else:
        _print_nodes(summary, show_all)
        if summary.times:
            print()
            print_text(describe_times(summary.times))
        for held in handovers_of(summary, loader):
            print_text(held.message)
        if not loader.settings.scope.serves(service, decision.options):
            note("Note: lbsync does not look after this Service; this is what it would decide.")
    for warning in summary.warnings():
        note(f"Warning: {warning}")
    print_notes(loader.notes)


def _print_nodes(summary: ServiceSummary, show_all: bool) -> None:
    service, health, holds, failing = summary.service, summary.health(), summary.held, set(summary.failing)
    verdicts = {name: summary.decision.verdict(name) for name in sorted(summary.decision.nodes.by_name)}

    def is_ordinary(name: str) -> bool:
        return verdicts[name].reason is Reason.ELIGIBLE and name not in failing

    def row(name: str) -> Row:
        backend = "held" if name in holds else "yes" if verdicts[name].eligible else "no"
        why = summary.why(name) + (f" Its removal is held: {holds[name]}." if name in holds else "")
        known = (health.get(name, "-"),) if health else ()
        return Row([service.key], [name], (backend, *known, verdicts[name].reason, why))

    backends = sum(verdict.eligible for verdict in verdicts.values())
    print_text(f"{service.key} ({service.policy}): {backends} of {plural(len(verdicts), 'node')}")
    print()
    shown, folded = fold(list(verdicts), is_ordinary, show_all=show_all)
    if rows := [row(name) for name in shown]:
        header = "NODE", "BACKEND", *["HEALTH"] * bool(health), "REASON", "WHY"
        print_grouped(header, rows, lambda each: (each.node_names(), *each.cells), show_all=show_all)
    if folded:
        counted = f"{len(folded)} {'more ' if rows else ''}nodes are backends that no rule keeps out"
        healthy = sum(health.get(name) == "healthy" for name in folded)
        print_folded(f"{counted}, {healthy} of them healthy" if health else counted)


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
