"""`lbsync explain node/NAME`."""

from lbsync.app.node_report import NodeReport
from lbsync.cli.output import print_advice, print_table, print_text
from lbsync.util.phrases import join_first, plural

_MOST_ROWS = 4
_MEMBER = {True: "yes", False: "no", None: "unknown"}


def print_node(report: NodeReport, *, show_all: bool) -> None:
    """It fits one screen unless `show_all` is set."""
    print_text(f"Node {report.node} is {report.reason}: {report.message}")
    print()
    alike: dict[tuple[str, str, str], list[str]] = {}
    for each in report.services:
        member = "held" if each.hold else "failing" if each.failing else _MEMBER[each.member]
        alike.setdefault((member, f"{each.reason}: {each.message}", each.remedy), []).append(each.service)
    groups = sorted(alike.items(), key=lambda pair: (pair[0][0] not in ("held", "failing"), len(pair[1])))
    shown = groups if show_all else groups[:_MOST_ROWS]
    rows = [(join_first(keys, len(keys) if show_all else 2), member, why) for (member, why, _), keys in shown]
    if rows:
        print_table(("SERVICE", "MEMBER", "WHY"), rows)
    else:
        print_text("lbsync looks after no load balancer here.")
    if rest := sum(len(keys) for _, keys in groups[len(shown) :]):
        print_text(f"And {plural(rest, 'more Service')}; --all lists them.")
    for remedy in dict.fromkeys(remedy for (_, _, remedy), _ in shown if remedy):
        print_advice(f"Way out: {remedy}")
