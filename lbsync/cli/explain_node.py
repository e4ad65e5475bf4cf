"""`lbsync explain node/NAME`."""

import time
from collections.abc import Sequence
from datetime import datetime

from lbsync.app.node_report import Membership, NodeReport
from lbsync.app.waits import Waiting
from lbsync.cli.output import print_advice, print_folded, print_table, print_text
from lbsync.core.handover.mark import Cause
from lbsync.util.durations import format_age
from lbsync.util.phrases import join_first, plural

_MOST_ROWS = 3
_MOST_WAITS = 2
_MEMBER = {True: "yes", False: "no", None: "unknown"}


def print_node(report: NodeReport, *, show_all: bool) -> None:
    """It fits one screen unless `show_all` is set."""
    print_text(f"Node {report.node} is {report.reason}: {report.message}")
    remedies = _print_services(report.services, show_all) if report.services else []
    if report.handovers or report.cordoned or remedies:
        print()
    if report.handovers:
        _print_waits(report.handovers, show_all)
        stuck = report.handovers[0]
        remedies = list(stuck.remedies) or remedies
        if stuck.remedies and report.cordoned and stuck.cause is Cause.EVICTION:
            remedies.insert(-1, f"To call the drain off, stop it and run: kubectl uncordon {report.node}")
    elif report.handovers is not None and report.cordoned:
        print_text(f"Handover holds nothing on it. If its drain waits, run: lbsync preflight {report.node}")
    if remedies:
        print("Way out:")
    for remedy in remedies:
        print_advice(remedy, "  ")


def _print_services(services: Sequence[Membership], show_all: bool) -> list[str]:
    """The rarest come first. Returns the remedies for those that it has shown."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for each in services:
        member = "held" if each.hold else "failing" if each.failing else _MEMBER[each.member]
        alike.setdefault((member, f"{each.reason}: {each.message}", each.remedy), []).append(each.service)
    groups = sorted(alike.items(), key=lambda pair: (pair[0][0] not in ("held", "failing"), len(pair[1])))
    shown = groups if show_all else groups[:_MOST_ROWS]
    rows = [(join_first(keys, len(keys) if show_all else 1), member, why) for (member, why, _), keys in shown]
    print()
    print_table(("SERVICE", "MEMBER", "WHY"), rows)
    if rest := sum(len(keys) for _, keys in groups[len(shown) :]):
        print_folded(f"There is more to say of {plural(rest, 'Service')}")
    return list(dict.fromkeys(remedy for (_, _, remedy), _ in shown if remedy))


def _print_waits(waits: Sequence[Waiting], show_all: bool) -> None:
    shown = waits if show_all else waits[:_MOST_WAITS]
    for each in shown:
        left = format_age(datetime.fromisoformat(each.deadline).timestamp() - time.time())
        print_text(f"{each.sentence} It is let go in {left} at most.")
    if rest := len(waits) - len(shown):
        print_folded(f"It has {plural(rest, 'more handover')}")
