"""`lbsync plan --compare`."""

import time
from collections.abc import Sequence
from typing import Any

from lbsync.app.service_summary import ServiceSummary
from lbsync.app.snapshot import Snapshot
from lbsync.cli.grouping import Row, print_grouped
from lbsync.cli.output import print_json, print_text, print_warnings
from lbsync.core.cluster.node_rules import Profile
from lbsync.core.model.objects import Service
from lbsync.core.plan.comparison import Disagreement, Dispute, TwoViews
from lbsync.settings.groups import Settings
from lbsync.util.phrases import plural


def compare_with_upstream(
    settings: Settings, upstream: Profile, snapshot: Snapshot, services: Sequence[Service], *, show_all: bool
) -> bool:
    """Prints the differences, and returns whether there are any."""
    views = TwoViews(settings.rules, upstream, time.time).load(snapshot.nodes, services, snapshot.slices)
    found = {service.key: views.compare(service.key) for service in services}
    differing = sum(bool(each.disputes) for each in found.values())
    warnings = {
        key: ServiceSummary(each.decision.service, each.decision).warnings() for key, each in found.items()
    }
    if settings.as_json:
        print_json({"compare": upstream, "services": [_result(found[key], warnings[key]) for key in found]})
        return bool(differing)
    compared = plural(len(found), "Service")
    if differing:
        _print(found, show_all)
        print_text(f"lbsync would differ from {upstream} in {differing} of {compared}.")
    elif found:
        print_text(f"No differences: lbsync and {upstream} choose the same nodes for {compared}.")
    print_warnings(warnings, show_all=show_all)
    return bool(differing)


def _result(found: Disagreement, warnings: list[str]) -> dict[str, Any]:
    service = found.decision.service
    return {
        "namespace": service.namespace,
        "name": service.name,
        "policy": service.policy,
        "backends": found.decision.backends(),
        "add": [each.change for each in found.disputes if each.action == "add"],
        "remove": [each.change for each in found.disputes if each.action == "remove"],
        "messages": [each.describe() for each in found.disputes],
    } | ({"warnings": warnings} if warnings else {})


def _print(found: dict[str, Disagreement], show_all: bool) -> None:
    alike: dict[tuple[str, ...], Dispute] = {}
    rows = []
    for key, disagreement in found.items():
        for each in disagreement.disputes:
            rows.append(Row([key], [each.change.node], (each.describe("NODE"),)))
            alike[rows[-1].cells] = each

    def line(row: Row) -> tuple[str, str]:
        return row.service_names(), alike[row.cells].describe(row.node_names())

    print_grouped(("SERVICE", "DIFFERENCE"), rows, line, show_all=show_all)
    print()
