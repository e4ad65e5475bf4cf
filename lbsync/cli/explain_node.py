"""`lbsync explain node/NAME`."""

import time
from collections.abc import Sequence

from lbsync.app.node_report import Membership, NodeReport
from lbsync.app.status_report import what_it_waits_for
from lbsync.cli.output import print_advice, print_folded, print_table, print_text
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.util.durations import format_age, format_duration
from lbsync.util.phrases import gathered, join_first, plural

_MOST_ROWS = 3
_MOST_LINES = 2
_MEMBER = {True: "yes", False: "no", None: "unknown"}


def print_node(report: NodeReport, *, show_all: bool) -> None:
    """It fits one screen unless `show_all` is set."""
    print_text(f"Node {report.node} is {report.reason}: {report.message}")
    remedies = _print_services(report.services, show_all) if report.services else []
    for lines in filter(None, (_times(report, show_all), _waits(report, show_all))):
        print()
        for line in lines:
            print_text(line)
    remedies = report.remedies or remedies
    if remedies:
        print("\nWay out:")
    for remedy in remedies:
        print_advice(remedy, "  ")


def _print_services(services: Sequence[Membership], show_all: bool) -> list[str]:
    """The rarest come first. Returns the remedies for those that it has shown."""
    alike = gathered(((_member(s), f"{s.reason}: {s.message}", s.remedy), s.service) for s in services)
    groups = sorted(alike.items(), key=lambda pair: (pair[0][0] not in ("held", "failing"), len(pair[1])))
    shown = groups if show_all else groups[:_MOST_ROWS]
    rows = [(join_first(keys, len(keys) if show_all else 1), member, why) for (member, why, _), keys in shown]
    print()
    print_table(("SERVICE", "MEMBER", "WHY"), rows)
    if rest := sum(len(keys) for _, keys in groups[len(shown) :]):
        print_folded(f"There is more to say of {plural(rest, 'Service')}")
    return list(dict.fromkeys(remedy for (_, _, remedy), _ in shown if remedy))


def _member(each: Membership) -> str:
    return "held" if each.hold else "failing" if each.failing else _MEMBER[each.member]


def describe_times(times: BalancerTimes) -> str:
    notice, start = format_duration(times.notice), format_duration(times.start)
    return f"Handover's notice time is {notice} and its start time {start}, from {times.source}."


def _times(report: NodeReport, show_all: bool) -> list[str]:
    alike = gathered((describe_times(times), key) for key, times in report.times.items())
    return _first([f"{join_first(keys, 1)}: {sentence}" for sentence, keys in alike.items()], show_all)


def _waits(report: NodeReport, show_all: bool) -> list[str]:
    if report.handovers == [] and report.cordoned:
        return [f"Handover holds nothing on it. If its drain waits, run: lbsync preflight {report.node}"]
    waits = [
        f"{what_it_waits_for(each)} It is let go in {format_age(each.deadline - time.time())} at most."
        for each in report.handovers or ()
    ]
    return _first(waits, show_all)


def _first(lines: list[str], show_all: bool) -> list[str]:
    if show_all or len(lines) <= _MOST_LINES:
        return lines
    return [*lines[: _MOST_LINES - 1], f"There are {len(lines) - _MOST_LINES + 1} more; --all lists them."]
