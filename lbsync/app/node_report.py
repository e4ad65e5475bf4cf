"""What `lbsync explain node/NAME` says, as data."""

from typing import TYPE_CHECKING

from msgspec import Struct

from lbsync.app.loading import Loaded
from lbsync.app.reported import is_reported_on
from lbsync.app.service_summary import ServiceSummary
from lbsync.app.status_report import handover_times
from lbsync.app.waits import ways_out
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.explain import explain, explain_standing, remedy
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.handover.mark import Phase
from lbsync.diagnose.remedies import FAILING_REMEDY, way_back

if TYPE_CHECKING:
    from lbsync.engine.handover.inventory import InHandover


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


def node_report(loaded: Loaded, name: str) -> NodeReport:
    rules, node = loaded.cluster.rules, loaded.cluster.nodes.by_name[name]
    held = [each for each in loaded.handovers.held() if each.node == name] if loaded.handovers else []
    held.sort(key=lambda each: (each.kind != "Pod", each.phase is not Phase.WAIT, each.since))
    ours = [each for each in loaded.summaries if is_reported_on(each.service, loaded.settings.scope)]
    return NodeReport(
        node=name,
        reason=rules.standing(node),
        message=explain_standing(rules, node),
        cordoned=node.cordoned,
        services=[_membership(summary, name) for summary in ours],
        times=handover_times(loaded),
        handovers=held if loaded.handovers else None,
        remedies=ways_out(held[0], cordoned=node.cordoned) if held else [],
        notes=loaded.notes
        + [f"{summary.service.key}: {summary.failure}" for summary in loaded.summaries if summary.failure],
    )


def _membership(summary: ServiceSummary, name: str) -> Membership:
    decision, member, hold = summary.decision, summary.has(name), summary.held.get(name)
    verdict, node = decision.verdict(name), decision.nodes.by_name[name]
    message, way_out = explain(decision, name, verdict), ""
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
