"""What `lbsync explain node/NAME` says, as data."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from lbsync.app.loading import Loader
from lbsync.app.service_summary import ServiceSummary
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.explain import explain_standing, remedy
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.handover.mark import Cause, Phase
from lbsync.diagnose.remedies import FAILING_REMEDY, way_back

if TYPE_CHECKING:
    from lbsync.engine.handover.inventory import InHandover

_DESCRIBABLE = re.compile(r"(pod|poddisruptionbudget|deployment|(replica|stateful|daemon)set)/[a-z0-9.-]+")


class Membership(Struct, frozen=True, kw_only=True):
    service: str
    eligible: bool
    member: bool | None
    """None if the load balancer's members are not known."""
    failing: bool
    hold: str | None
    reason: Reason
    message: str
    remedy: str


class NodeReport(Struct, frozen=True, kw_only=True):
    node: str
    reason: Reason
    message: str
    cordoned: bool
    services: list[Membership]
    times: dict[str, BalancerTimes]
    """By Service, for those that handover protects, whoever keeps their load balancers."""
    handovers: "list[InHandover] | None"
    """What its drain waits for, the longest wait first. None if that could not be read."""
    remedies: list[str]
    """For the first of those."""
    notes: list[str]


def node_report(loader: Loader, summaries: Sequence[ServiceSummary], name: str) -> NodeReport:
    rules, node = loader.cluster.rules, loader.cluster.nodes.by_name[name]
    held = [each for each in loader.held if each.node == name]
    held.sort(key=lambda each: (each.kind != "Pod", each.phase is not Phase.WAIT, each.since))
    return NodeReport(
        node=name,
        reason=rules.standing(node),
        message=explain_standing(rules, node),
        cordoned=node.cordoned,
        services=[_membership(each, name) for each in summaries if each.ours],
        times={each.service.key: each.times for each in summaries if each.times},
        handovers=held if loader.handovers else None,
        remedies=_ways_out(held[0], cordoned=node.cordoned) if held else [],
        notes=loader.notes + [f"{each.service.key}: {each.failure}" for each in summaries if each.failure],
    )


def _ways_out(held: "InHandover", *, cordoned: bool) -> list[str]:
    """Only the first phase can be stuck. A tenant can write any mark, so its text is checked."""
    if held.kind != "Pod" or held.phase is not Phase.WAIT:
        return []
    namespace, _, name = held.name.partition("/")
    found = []
    if _DESCRIBABLE.fullmatch(held.obstacle):
        found.append(f"Mend what is in the way: kubectl -n {namespace} describe {held.obstacle}")
    if cordoned and held.cause is Cause.EVICTION:
        found.append(f"To call the drain off, stop it and run: kubectl uncordon {held.node}")
    found.append(f"To let the pod go now, which can lose requests: kubectl -n {namespace} delete pod {name}")
    return found


def _membership(summary: ServiceSummary, name: str) -> Membership:
    decision, member, hold = summary.decision, summary.has(name), summary.held.get(name)
    verdict, node = decision.verdict(name), decision.nodes.by_name[name]
    message, way_out = summary.why(name), ""
    if hold:
        message, way_out = f"{message} Its removal is held: {hold}.", summary.way_out(name)
    elif name in summary.failing:
        message, way_out = f"{message} It fails the health check.", FAILING_REMEDY
    elif name in decision.kept_despite_leaving():
        way_out = remedy(decision, name)
    elif member is not None and member != verdict.eligible:
        message += f" It has not been {'removed' if member else 'added'} yet."
        way_out = "If that lasts, see why the Service is not synced: lbsync status"
    elif not verdict.eligible:
        way_out = way_back(node, verdict.reason)
    return Membership(
        service=summary.service.key,
        eligible=verdict.eligible,
        member=member,
        failing=name in summary.failing,
        hold=hold,
        reason=verdict.reason,
        message=message,
        remedy=way_out,
    )
