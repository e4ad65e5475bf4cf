"""What could take over a Service from a held pod, when no other pod serves yet."""

import math
from collections.abc import Iterator

from msgspec import Struct

from lbsync.core.handover.facts import Held, is_going
from lbsync.core.handover.mark import Cause
from lbsync.core.handover.model import Pod, Workload
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.serving import can_get_traffic, serves_from, working_since
from lbsync.core.handover.timing import SLOWEST_START, STUCK_AFTER
from lbsync.core.handover.workloads import policy_for


class Replacement(Struct, frozen=True):
    obstacle: str
    """The object that is waited for, as kind/name."""
    waiting_for: str
    stuck_at: float = math.inf
    serves_at: float = math.inf
    needs_room: bool = False
    """The held pod itself may be what keeps it from starting."""


def replacements(held: Held, service: ServiceView) -> Iterator[Replacement]:
    """The nearest to serving come first."""
    yield from _ready(held, service)
    yield from _unlisted(held, service)
    if not policy_for(held).runs_once():
        yield from _starting(held, service)
        yield from _missing(held, service)
        yield from _after_others(held, service)


def best_replacement(held: Held, service: ServiceView) -> Replacement | None:
    """None if waiting can gain nothing."""
    found = list(replacements(held, service))
    if hopeful := [each for each in found if held.facts.now < each.stuck_at]:
        return min(hopeful, key=lambda each: each.serves_at)
    return None if any(each.needs_room for each in found) else next(iter(found), None)


def is_starting(held: Held, pod: Pod) -> bool:
    return pod.alive and pod.ready_since is None and pod.created >= held.mark.since - SLOWEST_START


def lacks_pods(held: Held, workload: Workload) -> bool:
    """It has fewer pods than it wants, not counting those that it has asked to delete."""
    pods = (pod for pod in held.facts.pods.values() if pod.alive and workload.wants(pod))
    marks = (held.mark if pod.name == held.pod.name else pod.mark for pod in pods)
    overlaps = workload.kind == "Deployment"  # the others replace a pod only once it has gone
    kept = sum(
        not (mark and (mark.isolation or (overlaps and mark.cause is Cause.DELETION))) for mark in marks
    )
    return kept - workload.misplaced < workload.replicas and not workload.deleting


def no_room_since(held: Held) -> float:
    """When a new pod of its workload was unschedulable or refused, perhaps since this one is still there."""
    workload = held.workload
    below = (each for each in held.facts.workloads.values() if held.facts.owner(each.controller) is workload)
    times = [pod.created for pod in policy_for(held).siblings() if pod.state == "Unschedulable"]
    return max(held.mark.since, 0 if any(each.refusal for each in below) else min(times, default=math.inf))


def _ready(held: Held, service: ServiceView) -> Iterator[Replacement]:
    for other in held.others(service):
        if can_get_traffic(held, service, other.node):
            serves_at = serves_from(held, service, other)
            target = f"pod {other.pod} on node {other.node}"
            if serves_at == math.inf:
                overdue = (
                    working_since(held.facts, service, other.pod) + 2 * service.times.start + STUCK_AFTER
                )
                yield Replacement(f"pod/{other.pod}", f"{target} to pass its health check", overdue)
            else:
                yield Replacement(f"pod/{other.pod}", f"traffic to reach {target}", serves_at=serves_at)


def _unlisted(held: Held, service: ServiceView) -> Iterator[Replacement]:
    for pod in held.other_pods():
        listed = service.endpoints.get(pod.name)
        if pod.working and not (listed and listed.working) and service.selects(pod) and not is_going(pod):
            waiting_for = f"the EndpointSlices to list pod {pod.name} as ready"
            yield Replacement(f"pod/{pod.name}", waiting_for, (pod.ready_since or 0) + STUCK_AFTER)


def _starting(held: Held, service: ServiceView) -> Iterator[Replacement]:
    starting = (pod for pod in held.other_pods() if is_starting(held, pod) and service.selects(pod))
    for pod in sorted(starting, key=lambda pod: -pod.created):
        # A host port or an anti-affinity can make it wait for the very place of the held pod.
        needs_room = pod.state == "Unschedulable" and not held.facts.is_leaving(held.pod.node)
        waiting_for = f"pod {pod.name} ({pod.state or 'NotReady'}) to be ready"
        yield Replacement(f"pod/{pod.name}", waiting_for, pod.created + STUCK_AFTER, needs_room=needs_room)


def _missing(held: Held, service: ServiceView) -> Iterator[Replacement]:
    mark = held.mark
    short = [
        each
        for each in held.facts.workloads.values()
        if each.replicas and each.template and service.selects(each.template) and lacks_pods(held, each)
    ]
    # A ReplicaSet says more than the Deployment above it, which waits for the same pod.
    above = {each.controller.uid for each in short if each.controller}
    for workload in (each for each in short if each.uid not in above):
        obstacle = f"{workload.kind.lower()}/{workload.name}"
        since = mark.obstacle_at if mark.obstacle == obstacle else held.facts.now
        refused = f", which is refused: {workload.refusal}" if workload.refusal else ""
        waiting_for = f"{workload.kind} {workload.name} to create a pod{refused}"
        yield Replacement(obstacle, waiting_for, since + STUCK_AFTER, needs_room="quota" in workload.refusal)


def _after_others(held: Held, service: ServiceView) -> Iterator[Replacement]:
    """Most controllers replace a pod only once it has gone, and may want it again after a rollback."""
    for pod in held.other_pods():
        if pod.mark and pod.controller and service.selects(pod) and not held.facts.stays(pod.name):
            owner = held.facts.owner(pod.controller)
            if pod.alive or owner is None or lacks_pods(held, owner):
                waiting_for = f"pod {pod.name} to go, and to be replaced"
                yield Replacement(f"pod/{pod.name}", waiting_for, pod.mark.deadline)
