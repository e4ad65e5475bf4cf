"""Putting the engine together, for the daemon and the simulation alike."""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress

from lbsync.core.decide.spec import spec_for
from lbsync.core.model.events import EventReason
from lbsync.core.model.objects import Node, Service, Slice
from lbsync.engine.gateway.calls import Check, ProviderWriter
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.report.events import Notifier, Publish
from lbsync.engine.report.log import Reporter
from lbsync.engine.services.controller import Reconciler, ServiceController
from lbsync.engine.services.dry_run import DryRunReconciler
from lbsync.engine.services.orphans import OrphanSearch
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.reconcile import LiveReconciler
from lbsync.engine.services.service_writer import ServiceWriter
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.turn import WriteSide
from lbsync.engine.services.write_check import WriteCheck
from lbsync.kube.watch import Store
from lbsync.kube.writer import ServicePatcher
from lbsync.provider import Provider, ProviderError


class Engine:
    """Feed `nodes`, `services` and `slices` from the watches, and then run it."""

    def __init__(self, read: ReadSide, reconciler: Reconciler, reporter: Reporter) -> None:
        self.read = read
        self.readings = read.readings
        self.events = reporter.events
        self.controller = ServiceController(read, reconciler, reporter)
        self._reporter = reporter
        self._orphans = OrphanSearch(read, reconciler)
        self._fault_timer: asyncio.TimerHandle | None = None
        cluster, store = read.cluster, read.store
        self.services: Store[Service] = Store(store.replace, store.put, store.drop)
        self.nodes: Store[Node] = Store(self._replace_nodes, self._put_node, self._drop_node)
        self.slices: Store[Slice] = Store(
            lambda slices: self._endpoints_changed(cluster.replace_slices(slices), store.by_key),
            lambda piece: self._endpoints_changed(cluster.put_slice(piece), [piece.service]),
            lambda piece: self._endpoints_changed(cluster.drop_slice(piece.key), [piece.service]),
        )
        cluster.on_node_change = self._node_changed

    async def run(self) -> None:
        self.read.times.started_at = self.read.clock()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.controller.run())
            tasks.create_task(self._orphans.run())

    async def take_over(self) -> None:
        """For a standby that syncs, once it leads. Its provider first learns every address in use."""
        read = self.read
        for service in [state.service for state in read.store.by_uid.values() if state.service.ingress]:
            spec = spec_for(read.scope, service, None, read.provider.capabilities)
            with suppress(ProviderError):
                await read.provider.observe(read.completed(spec, service), Priority.CHANGE)
        read.standby = False
        self.controller.wake_all()

    def _endpoints_changed(self, affected: set[str], keys: Iterable[str]) -> None:
        """Only some changes of endpoints affect the backends."""
        self.controller.affect(affected)
        for key in self.read.store.by_key.keys() & keys:
            self.readings.on_change(key)

    def _replace_nodes(self, nodes: list[Node]) -> None:
        self.controller.affect(self.read.cluster.replace_nodes(nodes))
        self._time_faults()

    def _put_node(self, node: Node) -> None:
        self.controller.affect(self.read.cluster.put_node(node))
        if node.fault:
            self._time_faults()

    def _drop_node(self, node: Node) -> None:
        self.controller.affect(self.read.cluster.drop_node(node.name))
        self.events.forget(node.name)

    def _node_changed(self, before: Node, node: Node) -> None:
        if self.controller.running:
            self._reporter.node_changed(self.read.cluster.rules, before, node)

    def _time_faults(self) -> None:
        cluster = self.read.cluster
        for node in cluster.timed_out():
            self.controller.affect(cluster.put_node(node))
        if self._fault_timer:
            self._fault_timer.cancel()
        if (seconds := cluster.seconds_to_next_timeout()) < math.inf:
            self._fault_timer = asyncio.get_running_loop().call_later(seconds + 0.001, self._time_faults)


def dry_engine(read: ReadSide) -> Engine:
    reporter = Reporter(Notifier(), dry_run=True)
    return Engine(read, DryRunReconciler(read, reporter), reporter)


def live_engine(
    read: ReadSide, provider: Provider, patcher: ServicePatcher, publish: Publish, check_leader: Check
) -> Engine:
    write = WriteSide(
        read=read,
        provider=ProviderWriter(provider, read.gateway),
        services=ServiceWriter(read, patcher),
        check=WriteCheck(lambda: None if read.standby else check_leader(), read.stale),
        reporter=Reporter(Notifier(lambda event: None if read.standby else publish(event)), dry_run=False),
    )

    def drifted(state: ServiceState, drift: str) -> None:
        read.metrics.drift.inc()
        write.reporter.events.warn(
            state.service, EventReason.DRIFT_DETECTED, f"Changed outside lbsync: {drift}."
        )

    read.observer.on_drift = drifted
    return Engine(read, LiveReconciler(write), write.reporter)
