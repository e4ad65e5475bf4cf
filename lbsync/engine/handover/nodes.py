"""The leader's part in holding nodes: keep a sentinel on each, and let it go when the node is out."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import structlog

from lbsync.core.handover.facts import Facts
from lbsync.core.handover.mark import Mark
from lbsync.core.handover.model import Pod
from lbsync.core.handover.nodes import (
    HeldNode,
    blocking_pod,
    drained_nodes,
    is_only_host,
    may_serve_on,
    observed,
    replace_at,
    sentinel_step,
    to_read_again,
)
from lbsync.core.handover.timing import STUCK_AFTER
from lbsync.engine.handover.context import Context
from lbsync.engine.handover.interfaces import Pods
from lbsync.engine.runtime.outcome import Outcome
from lbsync.engine.runtime.scheduler import Scheduler, Work
from lbsync.kube.access import ApiError
from lbsync.kube.resources.workloads import workloads_in

log = structlog.get_logger()
_PLACE, _HOLD = "place sentinels", "hold nodes"
_WRITES_A_SECOND = 20


class NodeController:
    def __init__(self, context: Context, api: Pods) -> None:
        self._context, self._api = context, api
        self._scheduler = Scheduler(self._turn, concurrency=4)
        self._loop = asyncio.get_running_loop()
        self._holding = False
        self._refused: set[str] = set()
        """The nodes whose sentinel could not be created. They go last, so that the others get theirs."""

    def nodes_changed(self) -> None:
        self._scheduler.touch(_PLACE)
        self._scheduler.touch(_HOLD)

    def pools_changed(self) -> None:
        """Or Services, their endpoints, or held pods."""
        if self._holding:
            self._scheduler.touch(_HOLD)

    async def run(self) -> NoReturn:
        await self._scheduler.run([_PLACE, _HOLD])

    async def _turn(self, work: Work) -> Outcome:
        work.planned()
        context = self._context
        if context.problem(None):
            return Outcome.blocked(self._loop.time() + 1)
        # Each turn looks at every node or every Service, so many changes share one.
        work.wrote(gather=1.0 if work.key == _PLACE else 0.2)
        try:
            again_at = await (self._place if work.key == _PLACE else self._hold)(context.facts())
        except ApiError as error:
            context.reporter.trouble(str(error))
        except Exception:
            log.exception("handover.failed", work=work.key)
        else:
            return Outcome.waiting(self._loop.time() + again_at - context.clock() + 1e-3)
        return Outcome.failed(longest_pause=15)

    async def _place(self, facts: Facts) -> float:
        context = self._context
        sentinels, image = list(context.marked.sentinels), context.options.sentinel_image
        spent = [(at, pod) for pod in sentinels if (at := replace_at(pod, image, facts)) is not None]
        for pod in [pod for at, pod in spent if at <= facts.now][:_WRITES_A_SECOND]:
            with _unless_outdated():
                await self._api.delete(pod)
        lacking = context.pools.backends().difference(pod.node for pod in sentinels)
        self._refused &= lacking
        if lacking:
            await self._create(
                sorted(lacking, key=lambda node: (node in self._refused, node))[:_WRITES_A_SECOND]
            )
        return min((at for at, _ in spent if at > facts.now), default=math.inf)

    async def _create(self, nodes: list[str]) -> None:
        owners, failure = [await self._owner_uid(kind) for kind in ("Deployment", "DaemonSet")], None
        for node in nodes:
            try:
                with _unless_outdated():
                    await self._api.create_sentinel(node, *owners)
            except ApiError as error:
                self._refused.add(node)
                failure = ApiError(f"node {node} has no sentinel: {error}")
        if failure:
            raise failure

    async def _owner_uid(self, kind: str) -> str:
        name, namespace = self._context.names.owner, self._context.options.sentinel_namespace
        owner = await self._api.get(workloads_in(namespace, kind), name)
        if owner is None or owner.deleting:
            way_out = f"apply what `lbsync handover-setup --sentinel-namespace {namespace}` prints"
            raise ApiError(f"no node is held, since {kind} {namespace}/{name} is missing; {way_out}")
        return owner.uid

    async def _hold(self, facts: Facts) -> float:
        context = self._context
        sentinels = context.marked.sentinels
        held = [self._held(pod, pod.mark, facts) for pod in sentinels if pod.mark and not pod.terminating]
        self._holding = bool(held)
        context.pools.follow(
            _HOLD, {key: each.mark.out_at or 0 for each in held for key in to_read_again(each)}
        )
        await self._record(facts)
        steps = [sentinel_step(each) for each in held]
        for step in steps:
            with _unless_outdated():
                if step.writes:
                    sentinels.written(await self._api.write(step))
                    context.reporter.step("node", step, ())
                if step.remove:
                    # A sentinel has no grace period, so that it never blocks the drain of a dead node. But a
                    # kubelet without cgroupsPerQOS can crash if a pod vanishes just after a change.
                    node = facts.nodes.get(step.pod.node)
                    await self._api.delete(step.pod, grace=1 if node and node.ready else None)
        return min((step.again_at for step in steps), default=math.inf)

    def _held(self, pod: Pod, mark: Mark, facts: Facts) -> HeldNode:
        context, node, slices = self._context, pod.node, self._context.cluster.slices_of
        served = [each for each in context.services if may_serve_on(node, each, slices(each.key))]
        pools = {each.key: pool for each in served if (pool := context.pools.view(each.key, [node]))}
        # Its other pods may be between two versions, or its pod here on the way to another node.
        moving = facts.now < mark.since + STUCK_AFTER or any(
            each.node == node for each in context.marked.pods
        )
        lost = [
            s.key for s in served if s.key in pools and not moving and is_only_host(node, s, slices(s.key))
        ]
        waited_for = {key: pool for key, pool in pools.items() if key not in lost}
        blocked_by = blocking_pod(node, context.marked.pods)
        return observed(HeldNode(pod, mark, facts, waited_for, context.pools.times.stop, lost, blocked_by))

    async def _record(self, facts: Facts) -> None:
        """Comes before any sentinel goes, since its mark goes with it."""
        recorded = self._context.marked.drained
        drained = drained_nodes(self._context.marked.sentinels, recorded, facts)
        if change := {name: "drained" if name in drained else None for name in drained ^ recorded}:
            try:
                await self._api.record_drained(change)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._context.reporter.trouble(f"a drained node may return to the pools: {error}")


@contextmanager
def _unless_outdated() -> Iterator[None]:
    """A write that finds its pod changed, gone or already there is dropped: the watch brings the news."""
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):
            raise
