"""Holding nodes: which get a sentinel, and when a held sentinel may go."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover.admit import Exemption
from lbsync.core.handover.facts import Facts
from lbsync.core.handover.gates import Wait, budget_allows
from lbsync.core.handover.mark import Mark, Phase
from lbsync.core.handover.model import Pod
from lbsync.core.handover.reasons import HandoverReason
from lbsync.core.handover.services import PoolView
from lbsync.core.handover.steps import Note, Step, called_off, finished, timed_out, waiting
from lbsync.core.handover.timing import OTHER_EVICTIONS, RETRY_SENTINEL, STUCK_AFTER
from lbsync.core.model.objects import Service, Slice
from lbsync.util.phrases import join_first


class HeldNode(Struct, frozen=True):
    sentinel: Pod
    mark: Mark
    facts: Facts
    pools: Mapping[str, PoolView]
    """By Service, the pools through which requests could be served on the node."""
    stop: float
    """The longest from its removal until it gets no new connections."""
    only_host_of: Sequence[str] = ()
    """The Local Services with no pod elsewhere, and no handover here. Waiting would not help them."""
    blocked_by: str = ""

    @property
    def name(self) -> str:
        return self.sentinel.node


def may_serve_on(node: str, service: Service, slices: Iterable[Slice]) -> bool:
    """Otherwise the node can go without any request failing that would have been served."""
    return any(
        each.serving and (each.node == node or not service.local)
        for piece in slices
        for each in piece.endpoints
    )


def is_only_host(node: str, service: Service, slices: Iterable[Slice]) -> bool:
    return service.local and all(each.node == node for piece in slices for each in piece.endpoints)


def sentinel_exemption(sentinel: Pod, facts: Facts) -> Exemption | None:
    if not facts.is_leaving(sentinel.node):
        return Exemption("its node is neither cordoned nor departing")
    return None if facts.nodes[sentinel.node].ready else Exemption("its node is not Ready")


def blocking_pod(node: str, marked: Iterable[Pod]) -> str:
    """The pod that a budget keeps there. Until it may go, the node must not depart, nor its hold run out."""
    here = (pod for pod in marked if pod.node == node and pod.alive)
    return next((pod.key for pod in here if pod.mark and pod.mark.gate == budget_allows.__name__), "")


def other_evictions_arrived(held: HeldNode) -> Wait | None:
    until = held.mark.since + OTHER_EVICTIONS
    return Wait(held.mark.waiting_for, f"node/{held.name}", until)


def node_left_every_pool(held: HeldNode) -> Wait | None:
    if keeping := [key for key, pool in held.pools.items() if _may_have(pool, held.name)]:
        return replace(_for(keeping, f"to let node {held.name} go"), look_at=held.mark.since + STUCK_AFTER)
    return None


def new_connections_stopped(held: HeldNode) -> Wait | None:
    if not (held.pools and held.mark.out_at):
        return None
    return _for(list(held.pools), f"to stop sending to node {held.name}", held.mark.out_at + held.stop)


def open_connections_ended(held: HeldNode) -> Wait | None:
    if draining := to_read_again(held):
        return _for(draining, f"to finish the open connections to node {held.name}")
    return None


NODE_GATES: tuple[Callable[[HeldNode], Wait | None], ...] = (
    other_evictions_arrived,
    node_left_every_pool,
    new_connections_stopped,
    open_connections_ended,
)


def to_read_again(held: HeldNode) -> list[str]:
    """Only a read after the removal shows whether connections are still open."""
    out_at = held.mark.out_at
    return [
        key
        for key, pool in held.pools.items()
        if pool.read_at is None
        or (out_at and not pool.failing and (held.name in pool.draining or pool.read_at < out_at))
    ]


def observed(held: HeldNode) -> HeldNode:
    """The cordon may have removed the node just before the request, so it counts as out from then at most."""
    out_at = None if node_left_every_pool(held) else held.mark.out_at or held.facts.now
    return replace(held, mark=replace(held.mark, out_at=out_at))


def sentinel_step(held: HeldNode) -> Step:
    step, now = Step(pod=held.sentinel, mark=held.mark), held.facts.now
    if not held.facts.is_leaving(held.name):
        return called_off(held.sentinel, f"node {held.name} is neither cordoned nor departing")
    if held.mark.phase is Phase.FINISH:
        return Step(pod=held.sentinel, mark=held.sentinel.mark, remove=True)
    if held.blocked_by and now >= held.mark.since + STUCK_AFTER:
        return called_off(held.sentinel, f"a PodDisruptionBudget keeps pod {held.blocked_by} on its node")
    if exempt := sentinel_exemption(held.sentinel, held.facts):
        step = finished(step, now, HandoverReason.RELEASED, f"It may go, because {exempt.why}.")
    elif now >= held.mark.deadline:
        step = timed_out(step, now)
    else:
        for gate in NODE_GATES:
            if (wait := gate(held)) and now < wait.until:
                return waiting(step, gate.__name__, wait, now)
        step = finished(step, now, *_outcome(held))
    return replace(step, remove=True)


def _outcome(held: HeldNode) -> Note:
    if held.only_host_of:
        names = join_first(held.only_host_of)
        return HandoverReason.NO_REPLACEMENT, f"Node {held.name} may go, but it is the only host of {names}."
    return HandoverReason.RELEASED, f"Node {held.name} may go: it gets no more traffic."


def drained_nodes(sentinels: Iterable[Pod], recorded: Collection[str], facts: Facts) -> set[str]:
    """What to record, so that a node stays out of the pools after its sentinel has gone."""
    names = set(recorded)
    for pod in sentinels:
        if pod.mark:
            names.add(pod.node)
        elif not pod.terminating:
            names.discard(pod.node)
    return set(filter(facts.is_leaving, names))


def replace_at(sentinel: Pod, image: str, facts: Facts) -> float | None:
    """When to delete it, so that a new one is made. None if it is fine, or its node is leaving."""
    if sentinel.terminating or sentinel.mark or facts.is_leaving(sentinel.node):
        return None
    if sentinel.finished:
        return sentinel.created + RETRY_SENTINEL
    return facts.now if sentinel.image != image else None


def _may_have(pool: PoolView, node: str) -> bool:
    return pool.read_at is None or node in pool.members


def _for(keys: Sequence[str], what: str, until: float = math.inf) -> Wait:
    first = min(keys)  # one name, since each change of the sentence is a write
    return Wait(f"the load balancer of {first} {what}", f"service/{first}", until)
