"""What `lbsync status` says, as data."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from lbsync.app.loading import Loader
from lbsync.app.published.document import PoolStatus
from lbsync.app.service_summary import Member, ServiceSummary
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.model.events import EventReason
from lbsync.core.model.objects import HEALTHY, SYNCED, Condition
from lbsync.core.plan.warnings import no_healthy_backends
from lbsync.diagnose.remedies import FAILING_REMEDY
from lbsync.kube.resources.leases import Lease
from lbsync.util.durations import format_moment
from lbsync.util.phrases import join_first

if TYPE_CHECKING:
    from lbsync.engine.handover.inventory import InHandover

_NOT_REPORTED = Condition(
    SYNCED,
    "Unknown",
    "NotReported",
    "It has no lbsync.io/Synced condition: no live controller has synced it, or only one of release 0.1.",
)
_HEALTH_UNKNOWN = Condition(HEALTHY, "Unknown", "", "")
_NOT_OWNED = Condition(SYNCED, "True", "HandoverOnly", "Another controller keeps its load balancer.")


class Leader(Struct, frozen=True):
    lease: str
    identity: str | None
    alive: bool
    since: str | None


class NodeNote(Struct, frozen=True):
    """Why a node is still a member, is on its way out, or gets no traffic."""

    node: str
    state: Literal["failing", "held", "kept", "handover"]
    reason: str
    message: str


class ServiceStatus(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    synced: bool
    healthy: bool | None
    reason: str
    message: str
    since: str | None
    addresses: list[str]
    backends: list[str]
    """The real members' nodes if they are known, and else those that the rules give."""
    members: list[Member] | None
    pool: PoolStatus | None
    handover: BalancerTimes | None
    """The times that handover goes by. None if it does not protect the Service."""
    problems: list[Condition]
    nodes: list[NodeNote]

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_well(self) -> bool:
        return self.synced and self.healthy is not False


class StatusReport(Struct, frozen=True):
    leaders: list[Leader] | None
    """None if the Leases could not be read."""
    services: list[ServiceStatus]
    nodes: list[NodeNote]
    """Nodes whose drain is held, which is about no one Service."""
    notes: list[str]


def status_report(loader: Loader, summaries: Sequence[ServiceSummary]) -> StatusReport:
    notes = list(loader.notes)
    unread = [s.service.key for s in summaries if s.ours and not (s.failure or (s.plan and s.plan.observed))]
    if loader.settings.provider and unread:
        notes.append(
            f"No load balancer was read for {join_first(unread)}. If one exists, give this command the "
            "controller's settings, such as --allow-attach."
        )
    return StatusReport(
        None if loader.leases is None else [_leader(each) for each in loader.leases],
        [_service_status(each, handovers_of(each, loader)) for each in summaries],
        [_note(each) for each in loader.held if each.kind == "Node"],
        notes,
    )


def handovers_of(summary: ServiceSummary, loader: Loader) -> list[NodeNote]:
    service = summary.service
    slices = loader.cluster.slices_of(service.key) if loader.held else ()
    pods = {f"{service.namespace}/{each.pod}" for piece in slices for each in piece.endpoints}
    return [_note(each) for each in loader.held if each.kind == "Pod" and each.name in pods]


def what_it_waits_for(held: "InHandover") -> str:
    what = f"The {held.cause} of pod {held.name}" if held.kind == "Pod" else "The drain of the node"
    return f"{what} is waiting for {held.waiting_for or 'its next step'}."


def _service_status(summary: ServiceSummary, handovers: Sequence[NodeNote]) -> ServiceStatus:
    service, observed = summary.service, summary.plan and summary.plan.observed
    synced, healthy = _NOT_OWNED, _HEALTH_UNKNOWN
    if summary.ours:
        synced, healthy = service.condition(SYNCED) or _NOT_REPORTED, service.condition(HEALTHY) or healthy
    if summary.failure:
        synced = _overruled(synced, "ProviderUnreadable", summary.failure)
    if observed and observed.balancer is None:
        synced = _overruled(synced, "BalancerMissing", "The provider has no load balancer for it.")
    if healthy.status == "Unknown" and summary.pool and summary.pool.healthy:
        healthy = replace(healthy, status="True")
    if summary.none_healthy:
        why = no_healthy_backends(observed) if observed else "No member passes its health check."
        healthy = _overruled(healthy, EventReason.NO_HEALTHY_BACKENDS, why)
    if (backends := summary.member_nodes()) is None:
        wanted = (
            summary.decision.backends() if summary.ours and (service.ingress or service.finalizers) else ()
        )
        backends = sorted({*wanted, *summary.held})
    problems = [synced] * (synced.status != "True") + [healthy] * (healthy.status == "False")
    telling = problems[0] if problems else synced
    return ServiceStatus(
        namespace=service.namespace,
        name=service.name,
        synced=synced.status == "True",
        healthy={"True": True, "False": False}.get(healthy.status),
        reason=telling.reason,
        message=telling.message,
        since=telling.since or None,
        addresses=[address for each in service.ingress if (address := each.ip or each.hostname)],
        backends=backends,
        members=summary.members() if observed else None,
        pool=summary.pool and replace(summary.pool, node_set=None),
        handover=summary.times,
        problems=problems,
        nodes=list(_node_notes(summary, handovers)),
    )


def _overruled(condition: Condition, reason: str, message: str) -> Condition:
    """What the load balancer says outweighs a condition that has yet to say anything is wrong."""
    if condition.status == "False":
        return condition
    return replace(condition, status="False", reason=reason, message=message, since="")


def _node_notes(summary: ServiceSummary, handovers: Sequence[NodeNote]) -> Iterator[NodeNote]:
    for name in summary.failing:
        message = f"It should get traffic, but fails the health check. {FAILING_REMEDY}"
        yield NodeNote(name, "failing", "FailsHealthCheck", message)
    for name, hold in sorted(summary.held.items()):
        yield NodeNote(name, "held", hold, f"{summary.why(name)} {summary.way_out(name)}")
    yield from handovers
    for name, reason in sorted(summary.decision.kept_despite_leaving().items()) if summary.ours else ():
        yield NodeNote(name, "kept", reason, summary.why(name))


def _leader(lease: Lease) -> Leader:
    since = format_moment(lease.acquired.timestamp()) if lease.acquired else None
    return Leader(lease.key, lease.holder or None, lease.is_held(time.time()), since)


def _note(held: "InHandover") -> NodeNote:
    since, deadline = format_moment(held.since), format_moment(held.deadline)
    message = f"{what_it_waits_for(held)} It began at {since}, and is held until {deadline} at most."
    return NodeNote(held.node, "handover", held.phase.title(), message)
