"""What `lbsync status` says, as data."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from lbsync.app.loading import Loaded
from lbsync.app.published.document import PoolStatus
from lbsync.app.reported import is_reported_on
from lbsync.app.service_summary import Member, ServiceSummary
from lbsync.app.waits import what_it_waits_for
from lbsync.core.decide.explain import explain
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.model.events import EventReason
from lbsync.core.model.objects import HEALTHY, SYNCED, Condition, Service
from lbsync.core.plan.warnings import no_healthy_backends
from lbsync.diagnose.handover import Outlook
from lbsync.diagnose.remedies import FAILING_REMEDY
from lbsync.kube.resources.leases import Lease
from lbsync.util.durations import format_duration, format_moment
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


def status_report(loaded: Loaded) -> StatusReport:
    controller, notes = loaded.controller, list(loaded.notes)
    if controller.leases is None:
        notes.append(f"The leader is unknown: {controller.why_no_leases}")
    ours = [each for each in loaded.summaries if is_reported_on(each.service, loaded.settings.scope)]
    unread = [each.service.key for each in ours if not (each.failure or (each.plan and each.plan.observed))]
    if loaded.settings.provider and unread:
        notes.append(
            f"No load balancer was read for {join_first(unread)}. If one exists, give this command the "
            "controller's settings, such as --allow-attach."
        )
    held = loaded.handovers.held() if loaded.handovers else []
    handovers, times = handovers_by_service(loaded), handover_times(loaded)
    owned = {each.service.key for each in ours}
    statuses = [
        _service_status(each, key in owned, times.get(key), handovers.get(key, ()))
        for each in loaded.summaries
        if (key := each.service.key)
    ]
    return StatusReport(
        None if controller.leases is None else [_leader(each) for each in controller.leases],
        statuses,
        [_note(each) for each in held if each.kind == "Node"],
        notes,
    )


def describe_times(times: BalancerTimes) -> str:
    notice, start = format_duration(times.notice), format_duration(times.start)
    return f"Handover's notice time is {notice} and its start time {start}, from {times.source}."


def handover_times(loaded: Loaded) -> dict[str, BalancerTimes]:
    """By Service, for those that handover protects."""
    outlook, services = Outlook(loaded.cluster, loaded.survey), (each.service for each in loaded.summaries)
    return {each.key: outlook.times(each) for each in services if loaded.snapshot.has_handover(each)}


def _service_status(
    summary: ServiceSummary, owned: bool, times: BalancerTimes | None, handovers: Sequence[NodeNote]
) -> ServiceStatus:
    service, decision, observed = summary.service, summary.decision, summary.plan and summary.plan.observed
    synced, healthy = _conditions(service) if owned else (_NOT_OWNED, _HEALTH_UNKNOWN)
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
        wanted = decision.backends() if owned and (service.ingress or service.finalizers) else ()
        backends = sorted({*wanted, *summary.held})
    kept = [
        NodeNote(name, "kept", reason, explain(decision, name, decision.verdict(name)))
        for name, reason in sorted(decision.kept_despite_leaving().items())
        if owned
    ]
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
        handover=times,
        problems=problems,
        nodes=[*_failing(summary), *_held(summary), *handovers, *kept],
    )


def _conditions(service: Service) -> tuple[Condition, Condition]:
    return service.condition(SYNCED) or _NOT_REPORTED, service.condition(HEALTHY) or _HEALTH_UNKNOWN


def _overruled(condition: Condition, reason: str, message: str) -> Condition:
    """What the load balancer says outweighs a condition that has yet to say anything is wrong."""
    if condition.status == "False":
        return condition
    return replace(condition, status="False", reason=reason, message=message, since="")


def _failing(summary: ServiceSummary) -> Iterator[NodeNote]:
    message = f"It should get traffic, but fails the health check. {FAILING_REMEDY}"
    return (NodeNote(name, "failing", "FailsHealthCheck", message) for name in summary.failing)


def _held(summary: ServiceSummary) -> Iterator[NodeNote]:
    for name, hold in sorted(summary.held.items()):
        known = name in summary.decision.nodes.by_name
        cause = (
            explain(summary.decision, name, summary.decision.verdict(name)) if known else "It has no Node."
        )
        yield NodeNote(name, "held", hold, f"{cause} {summary.way_out(name)}")


def _leader(lease: Lease) -> Leader:
    since = format_moment(lease.acquired.timestamp()) if lease.acquired else None
    return Leader(lease.key, lease.holder or None, lease.is_held(time.time()), since)


def handovers_by_service(loaded: Loaded) -> dict[str, list[NodeNote]]:
    pods = {
        each.name: each
        for each in (loaded.handovers.held() if loaded.handovers else ())
        if each.kind == "Pod"
    }
    found: dict[str, dict[str, NodeNote]] = defaultdict(dict)
    for piece in loaded.snapshot.slices if pods else ():
        for endpoint in piece.endpoints:
            if pod := pods.get(f"{piece.service.partition('/')[0]}/{endpoint.pod}"):
                found[piece.service][pod.name] = _note(pod)
    return {key: list(notes.values()) for key, notes in found.items()}


def _note(held: "InHandover") -> NodeNote:
    times = (
        f"It began at {format_moment(held.since)}, and is held until {format_moment(held.deadline)} at most."
    )
    message = f"{what_it_waits_for(held)} {times}"
    return NodeNote(held.node, "handover", held.phase.title(), message)
