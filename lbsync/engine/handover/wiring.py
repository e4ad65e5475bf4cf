"""Putting handover together, for the daemon and the simulation alike."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Rules
from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.mark import Phase
from lbsync.core.handover.model import Pod
from lbsync.core.handover.names import HandoverNames
from lbsync.core.model.objects import Node, Slice
from lbsync.engine.handover.admission import Admission
from lbsync.engine.handover.context import Context
from lbsync.engine.handover.interfaces import Pods, Pools
from lbsync.engine.handover.marked import Marked, first_problem
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.handover.nodes import NodeController
from lbsync.engine.handover.pod_store import PodStore
from lbsync.engine.handover.pods import PodController
from lbsync.engine.handover.pools import EnginePools
from lbsync.engine.handover.report import HandoverReporter
from lbsync.engine.handover.services import Services
from lbsync.engine.handover.steering import Steering
from lbsync.engine.options import HandoverOptions
from lbsync.engine.report.events import Notifier, Publish
from lbsync.engine.wiring import Engine
from lbsync.kube.watch import Store

T = TypeVar("T")
_LONGEST_START = 10.0


class Handover:
    """Feed `nodes`, `services` and `slices` from the watches, which feeds the engine too, if there is one."""

    def __init__(
        self,
        options: HandoverOptions,
        names: HandoverNames,
        rules: Rules,
        engine: Engine | None,
        *,
        stale: Callable[[], bool],
        clock: Callable[[], float],
        any_replica: Pods,
        leader_only: Pods,
        publish: Publish,
        metrics: HandoverMetrics,
    ) -> None:
        cluster = engine.read.cluster if engine else ClusterState(rules)
        pools = EnginePools(engine, clock) if engine else Pools()
        services = Services(cluster, pools, names.terminating, self._namespace_changed)
        marked = Marked(any_replica, names, options, clock, self._pod_changed, self._nodes_changed)
        reporter = HandoverReporter(Notifier(publish), metrics)
        self.context = Context(options, names, clock, cluster, stale, services, pools, marked, reporter)
        self.admission = Admission(self.context, any_replica)
        any_change: Store[Any] = Store(*[lambda _: self._nodes_changed()] * 3)
        nodes: Store[Node] = Store(
            cluster.replace_nodes, cluster.put_node, lambda node: cluster.drop_node(node.name)
        )
        slices: Store[Slice] = Store(
            cluster.replace_slices, cluster.put_slice, lambda s: cluster.drop_slice(s.key)
        )
        nodes = engine.nodes if engine else nodes

        def put_node(node: Node) -> None:
            """Most events are heartbeats, which change nothing that lbsync reads."""
            before = cluster.nodes.by_name.get(node.name)
            nodes.put(node)
            if cluster.nodes.by_name[node.name] != before:
                self._nodes_changed()

        self.nodes = replace(_in_turn(nodes, any_change), put=put_node)
        self.slices = _in_turn(engine.slices if engine else slices, services.slices)
        self.services = services.services
        if engine:  # its Services decide which nodes get a sentinel
            self.services = _in_turn(engine.services, _in_turn(services.services, any_change))
        self._steering = Steering(self.context)
        self._pods = PodController(self.context, leader_only)
        self._sentinels = NodeController(self.context, leader_only)
        pools.on_change = self._pool_changed
        self._measure(metrics)

    async def run(self, on_ready: Callable[[], None], leading: asyncio.Event) -> None:
        """`on_ready` is called once the pools have the marks, or it is clear that they cannot be listed."""
        async with asyncio.TaskGroup() as tasks:
            for watch in self.context.marked.watches:
                tasks.create_task(watch.run())
            await self._started()
            self._steering.steer()
            tasks.create_task(self._steering.run())
            on_ready()
            await leading.wait()
            tasks.create_task(self._pods.run())
            if self.context.options.hold_nodes:
                tasks.create_task(self._sentinels.run())

    async def _started(self) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LONGEST_START
        while loop.time() < deadline and not all(watch.has_tried for watch in self.context.marked.watches):
            await asyncio.sleep(0.01)

    def _namespace_changed(self, namespace: str) -> None:
        self._pods.touch(namespace)
        self._steering.cluster_changed()
        self._sentinels.pools_changed()

    def _pool_changed(self, key: str) -> None:
        self._pods.touch(key.partition("/")[0])
        self._sentinels.pools_changed()

    def _pod_changed(self, pod: Pod) -> None:
        self._pods.touch(pod.namespace)
        self._steering.pod_changed(pod)
        self._sentinels.pools_changed()

    def _nodes_changed(self) -> None:
        self._pods.touch_all()
        self._steering.wake()
        self._sentinels.nodes_changed()

    def _measure(self, metrics: HandoverMetrics) -> None:
        context, marked = self.context, self.context.marked

        def count(pods: PodStore, phase: Phase) -> int:
            return sum(pod.mark.phase is phase for pod in pods if pod.mark and not pod.terminating)

        def guarded() -> set[str]:
            return {pod.node for pod in marked.sentinels if pod.working}

        for kind, pods in (("pod", marked.pods), ("node", marked.sentinels)):
            for phase in Phase:
                metrics.held.labels(kind, phase).set_function(partial(count, pods, phase))
        metrics.working.set_function(lambda: not (first_problem(marked.watches) or context.stale()))
        metrics.sentinels.set_function(lambda: len(guarded()))
        if context.options.hold_nodes:
            metrics.sentinels_failing.set_function(lambda: len(context.pools.backends() - guarded()))


def _in_turn(first: Store[T], second: Store[T]) -> Store[T]:
    def both(one: Callable[[Any], object], other: Callable[[Any], object]) -> Callable[[Any], object]:
        return lambda item: (one(item), other(item))

    return Store(
        both(first.replace, second.replace), both(first.put, second.put), both(first.drop, second.drop)
    )
