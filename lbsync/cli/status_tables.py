"""A status report, for people."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from lbsync.app.history.timeline import parse_time
from lbsync.app.service_summary import Member
from lbsync.app.status_report import ServiceStatus, StatusReport
from lbsync.cli.grouping import NODE_ITSELF, Row, print_grouped
from lbsync.cli.output import fold, print_folded, print_table, print_text
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.model.objects import SYNCED
from lbsync.util.durations import format_age, format_duration
from lbsync.util.phrases import join_first, plural

_MOST_NAMES = 8
_HEALTHY = {True: "yes", False: "no", None: "unknown"}


def print_report(report: StatusReport, class_name: str, *, show_all: bool) -> None:
    for line in _leader_lines(report):
        print_text(line)
    print()
    if not report.services:
        print_text(f"No Service here is looked after by the class {class_name}.")
    _print_services(report.services, show_all)
    if rows := list(_reasons(report)):
        print()
        print_grouped(("SERVICE", "NODE", "STATE", "WHY"), rows, show_all=show_all)
    if timed := [Row([each.key], [""], _times(each.handover)) for each in report.services if each.handover]:
        print()
        header = "WITH HANDOVER", "NOTICE TIME", "START TIME", "FROM"
        print_grouped(header, timed, lambda row: (row.service_names(), *row.cells), show_all=show_all)
    if members := [(each.key, member) for each in report.services for member in each.members or ()]:
        print()
        _print_members(members, show_all)
    elif owned := [each for each in report.services if each.members is None and (each.backends or each.pool)]:
        print()
        print_text(_source(owned))


def _times(times: BalancerTimes) -> tuple[str, ...]:
    return format_duration(times.notice), format_duration(times.start), times.source


def _source(services: Sequence[ServiceStatus]) -> str:
    times = [each.pool.read_at for each in services if each.pool]
    if not times:
        return "BACKENDS shows the nodes that the rules choose. Add --provider to see the real members."
    age = format_age(time.time() - min(times))
    unread = [each.key for each in services if not each.pool]
    rest = f" It has no reading of {join_first(unread, 3)}, whose BACKENDS are those that the rules choose."
    return f"The controller read the load balancers at most {age} ago.{rest if unread else ''}"


def _leader_lines(report: StatusReport) -> Iterator[str]:
    if report.leaders is None:
        yield "Leader: unknown."
    elif not report.leaders and any(each.pool and each.members is None for each in report.services):
        yield "Leader: the controller runs with no election."
    elif not report.leaders:
        yield "Leader: none. There is no Lease: no controller has run, or it runs dry or with no election."
    alive = [leader for leader in report.leaders or () if leader.alive]
    for leader in alive:
        yield f"Leader: {leader.identity}, for {_age(leader.since)} (Lease {leader.lease})."
    if len(alive) > 1:
        yield "Warning: more than one controller leads this class. Stop all but one."
    for leader in () if alive else report.leaders or ():
        fate = f"{leader.identity} has stopped renewing" if leader.identity else "the last one gave up"
        yield f"Leader: none; {fate} the Lease {leader.lease}. Nothing is synced, and states may be old."


def _print_services(services: Sequence[ServiceStatus], show_all: bool) -> None:
    def is_ordinary(each: ServiceStatus) -> bool:
        waits = each.pool and (each.pool.failing or each.pool.held)
        return each.is_well and not waits and not any(note.state != "kept" for note in each.nodes)

    shown, folded = fold(
        sorted(services, key=lambda each: (each.is_well, not (each.pool and each.pool.failing))),
        is_ordinary,
        show_all=show_all,
    )
    rows = []
    for each in shown:
        named = show_all or len(each.backends) <= _MOST_NAMES
        backends = (", ".join(each.backends) or "-") if named else plural(len(each.backends), "node")
        address = " ".join(each.addresses) or "-"
        rows.append((each.key, address, each.reason, _age(each.since), _healthy(each), backends))
    if rows:
        print_table(("SERVICE", "ADDRESS", "STATE", "SINCE", "HEALTHY", "BACKENDS"), rows)
    if folded:
        healthy = sum(each.healthy is True for each in folded)
        unknown = f", {len(folded) - healthy} of unknown health" if healthy < len(folded) else ""
        print_folded(
            f"{len(folded)} {'more ' if rows else ''}Services are synced: {healthy} healthy{unknown}"
        )


def _healthy(each: ServiceStatus) -> str:
    if each.healthy is not False and each.pool and each.pool.failing:
        return f"{each.pool.failing} failing"
    return _HEALTHY[each.healthy]


def _reasons(report: StatusReport) -> Iterator[Row]:
    for each in report.services:
        for problem in each.problems:
            state = "unsynced" if problem.type == SYNCED else "unhealthy"
            yield Row([each.key], [""], (state, f"{problem.reason}: {problem.message}"))
        if each.pool and (more := each.pool.failing - len(each.pool.failing_nodes)):
            yield Row([each.key], [""], ("failing", f"{plural(more, 'more node')}; --provider names all."))
    notes = [(each.key, note) for each in report.services for note in each.nodes]
    notes += [(NODE_ITSELF, note) for note in report.nodes]
    for key, note in sorted(notes, key=lambda pair: pair[1].state == "kept"):
        yield Row([key], [note.node], (note.state, f"{note.reason}: {note.message}"))


def _print_members(members: Sequence[tuple[str, Member]], show_all: bool) -> None:
    shown, folded = fold(members, lambda pair: not (pair[1].fails or pair[1].draining), show_all=show_all)
    rows = [Row([key], [each.node or each.target], (_health(each), _remark(each))) for key, each in shown]
    if rows:
        print_grouped(("SERVICE", "MEMBER", "HEALTH", "NOTE"), rows, show_all=show_all)
    if folded:
        counts = Counter("with no pod of their Local Service" if m.idle else _health(m) for _, m in folded)
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
        print_folded(f"{'Other members' if rows else 'Members'}: {summary}")


def _health(member: Member) -> str:
    return "draining" if member.draining else member.health or "unknown"


def _remark(member: Member) -> str:
    if not member.node:
        return "No node of this cluster has this target."
    return "It has no working pod of this Local Service." if member.idle and not member.draining else ""


def _age(since: str | None) -> str:
    with suppress(ValueError):
        return format_age(time.time() - parse_time(since or "").timestamp())
    return "-"
