"""Every wait of a held pod, as one function each. No gate changes anything.

A gate returns a `Wait`, or None to let the pod through. A wait whose time has passed lets it through too.
"""

import math
from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import chain

from msgspec import Struct

from lbsync.core.handover.budgets import forbidding_budget, has_spare_pod
from lbsync.core.handover.facts import Held, is_going
from lbsync.core.handover.mark import Phase
from lbsync.core.handover.replacement import best_replacement, is_starting, lacks_pods
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.serving import another_serves, reading, working_since
from lbsync.core.handover.timing import (
    FAILING_PROVIDER,
    NEXT_RETRY,
    SLOW_PROVIDER,
    SLOWEST_START,
    STUCK_AFTER,
)
from lbsync.core.handover.workloads import policy_for
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first


class Action(Enum):
    """What lbsync must do for a wait to end."""

    SURGE = auto()
    SHOW = auto()
    KEEP_READY = auto()


class Wait(Struct, frozen=True):
    waiting_for: str
    obstacle: str
    """The object that is in the way, as kind/name."""
    until: float = math.inf
    """When it gives up. Every wait also ends at the handover's deadline."""
    look_at: float = math.inf
    """When time alone may change the answer before that."""
    needs: Action | None = None
    warning: str = ""


def replacement_serves(held: Held) -> Wait | None:
    """Each Service has another pod that serves, or nothing is on its way that could."""
    for service in (each for each in held.services if not another_serves(held, each)):
        found, now = best_replacement(held, service), held.facts.now
        about_to_serve = found and any(held.others(service)) and now < found.stuck_at
        if not about_to_serve and not policy_for(held).why_no_second_copy():
            return Wait("its replacement to start", f"service/{service.name}", needs=Action.SURGE)
        if found and now < found.stuck_at:
            return Wait(found.waiting_for, found.obstacle, look_at=min(found.stuck_at, found.serves_at))
        if found:
            warning = (
                f"It is the last pod that serves Service {service.name}, and its replacement is overdue."
            )
            return Wait(f"{found.waiting_for}, which is overdue", found.obstacle, warning=warning)
    return None


def budget_allows(held: Held) -> Wait | None:
    """A surge opens a budget that would otherwise stay shut, such as a lone replica's."""
    if (budget := forbidding_budget(held)) is None:
        return None
    wait = Wait(f"PodDisruptionBudget {budget.name} to allow it", f"poddisruptionbudget/{budget.name}")
    others = [pod for pod in held.other_pods() if budget.covers(pod) and not pod.finished]
    if starting := next((pod for pod in others if is_starting(held, pod)), None):
        waiting_for = (
            f"{wait.waiting_for}, once pod {starting.name} ({starting.state or 'NotReady'}) is ready"
        )
        stuck_at = starting.created + STUCK_AFTER
        wait = Wait(waiting_for, f"pod/{starting.name}", look_at=stuck_at)
        if held.facts.now < stuck_at:
            return wait
    opens_by_itself = (
        has_spare_pod(held, budget)
        or any(
            pod.alive and pod.mark and (pod.mark.isolation or not held.facts.stays(pod.name))
            for pod in others
        )
        or (held.parent is not None and lacks_pods(held, held.parent))
    )
    if opens_by_itself or policy_for(held).why_no_second_copy():
        return wait
    return Wait(wait.waiting_for, wait.obstacle, needs=Action.SURGE)


def node_left_pools(held: Held) -> Wait | None:
    """The pool goes first, since that works where kube-proxy's fallback or the node's check does not."""
    if held.mark.out_at or not (services := pools_to_leave(held)):
        return None
    failing = any(each.pool and (each.pool.failing or not reading(held, each)) for each in services)
    until = held.mark.phase_at + (FAILING_PROVIDER if failing else SLOW_PROVIDER)
    return _for(services, f"node {held.pod.node} to leave the pool of", until)


def pools_stopped_sending(held: Held) -> Wait | None:
    if not (held.mark.out_at and (services := pools_to_leave(held))):
        return None
    stop = max(each.times.stop for each in services)
    what = f"new connections to node {held.pod.node} to stop, which takes {format_duration(stop)} for"
    return _for(services, what, held.mark.out_at + stop)


def neighbours_stopped(held: Held) -> Wait | None:
    """With no ready pod on a node, kube-proxy uses all that terminate there, even one that has exited."""
    services = [each for each in held.draining if _must_notice(held, each) and not each.times.targets_pods]
    for name, since in chain.from_iterable(_exiting_beside(held, each) for each in services):
        if held.facts.now < since + STUCK_AFTER:
            waiting_for = f"pod {name}, which is on the same node, to stop"
            return Wait(waiting_for, f"pod/{name}", since + STUCK_AFTER, needs=Action.KEEP_READY)
    return None


def shown_as_terminating(held: Held) -> Wait | None:
    if held.mark.shown_at or held.pod.uid in held.facts.not_shown or not held.draining:
        return None
    return Wait("its EndpointSlices to show it as terminating", _first(held.draining), needs=Action.SHOW)


def kube_proxy_noticed(held: Held) -> Wait | None:
    if not (held.mark.shown_at and held.draining):
        return None
    changes = [held.mark.shown_at]
    for service in held.draining:  # a pod may have turned ready on its node since
        if beside := [
            working_since(held.facts, service, each.pod) for each in held.others(service, held.pod.node)
        ]:
            changes.append(min(beside) if service.service.local else 0)
    until = max(changes) + held.facts.timing.kube_proxy
    return _for(held.draining, "kube-proxy to stop sending it traffic of", until)


def balancers_noticed(held: Held) -> Wait | None:
    """A node's check fails only once all of its pods are shown as terminating."""
    if not held.mark.shown_at:
        return None
    waits = []
    for service in filter(lambda each: _must_notice(held, each), held.draining):
        beside = [] if service.times.targets_pods else service.by_node[held.pod.node]
        pods = filter(None, (held.facts.pods.get(each.pod) for each in beside))
        marks = [pod.mark for pod in pods if pod.mark and pod.alive and pod.uid != held.pod.uid]
        times = [mark.shown_at or math.inf for mark in marks if mark.phase is Phase.DRAIN]
        until = max([held.mark.shown_at, *times]) + held.facts.timing.kube_proxy + service.times.notice
        what = f"the load balancer to notice, which takes {format_duration(service.times.notice)} for"
        waits.append(_for([service], what, until))
    return max(waits, key=lambda wait: wait.until, default=None)


def open_connections_ended(held: Held) -> Wait | None:
    if not (held.mark.out_at and (services := still_connected(held))):
        return None
    until = held.mark.out_at + max(each.times.stop for each in services) + held.facts.timing.drain_time
    return _for(services, f"open connections to node {held.pod.node} to end, for", until)


def drainer_asked_again(held: Held) -> Wait | None:
    """kubectl retries by name. If lbsync evicted a StatefulSet's pod first, kubectl would evict the next."""
    if not ((held.evicted or held.mark.drainer) and policy_for(held).reuses_names):
        return None
    return Wait("the next request", f"pod/{held.pod.name}", held.mark.phase_at + NEXT_RETRY)


GATES: dict[Phase, list[Callable[[Held], Wait | None]]] = {
    Phase.WAIT: [replacement_serves, budget_allows],
    Phase.DRAIN: [
        node_left_pools,
        pools_stopped_sending,
        neighbours_stopped,
        shown_as_terminating,
        kube_proxy_noticed,
        balancers_noticed,
        open_connections_ended,
    ],
    Phase.FINISH: [drainer_asked_again],
}


def pools_to_leave(held: Held) -> list[ServiceView]:
    return [each for each in held.draining if each.pool and _node_changes(held, each)]


def still_connected(held: Held) -> list[ServiceView]:
    """The pools that may have open connections to the node. Only a read after the removal can rule it out."""
    return [
        each
        for each in pools_to_leave(held)
        if (pool := reading(held, each)) and held.mark.out_at
        if held.pod.node in pool.draining or (pool.read_at or 0) < held.mark.out_at
    ]


def _node_changes(held: Held, service: ServiceView) -> bool:
    """Otherwise the node keeps its traffic, and only kube-proxy has to notice."""
    return service.service.local and not any(held.others(service, held.pod.node))


def _must_notice(held: Held, service: ServiceView) -> bool:
    """Nothing but its health check, or its own watch of the slices, tells the load balancer."""
    removed = service.pool is not None and held.mark.out_at is not None
    return service.times.targets_pods or (_node_changes(held, service) and not removed)


def _exiting_beside(held: Held, service: ServiceView) -> Iterator[tuple[str, float]]:
    """The pods on its node that may exit while they count as serving, and when each wait began."""
    mark = held.mark
    for pod in held.other_pods():
        # One that goes unheld can come at any time. If it was starting, it may yet turn ready.
        unheld = pod.terminating and not (pod.finished or is_going(pod))
        may_serve = pod.ready_since is not None or pod.created >= mark.since - SLOWEST_START
        if unheld and may_serve and pod.node == held.pod.node and service.selects(pod):
            yield pod.name, max(pod.created, mark.phase_at)
    for other in () if mark.show else service.by_node[held.pod.node]:
        known = held.facts.pods.get(other.pod)
        exiting = known is None or not known.alive or (known.mark and known.mark.phase is Phase.FINISH)
        if exiting and other.serving and other.pod != held.pod.name:
            yield other.pod, mark.obstacle_at if mark.gate == "neighbours_stopped" else held.facts.now


def _for(services: list[ServiceView], what: str, until: float) -> Wait:
    return Wait(f"{what} Service {join_first([each.name for each in services])}", _first(services), until)


def _first(services: list[ServiceView]) -> str:
    return f"service/{services[0].name}"
