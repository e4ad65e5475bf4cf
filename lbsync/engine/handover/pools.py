"""`Pools`, over the engine. This is all that handover knows of the Service controller."""

from collections.abc import Callable, Collection, Mapping

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.decision import decide
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.handover.services import PoolView
from lbsync.core.model.balancer import Capabilities
from lbsync.core.plan.observed import Membership, Observed, members_of
from lbsync.engine.handover.interfaces import Pools
from lbsync.engine.wiring import Engine


def provider_times(can: Capabilities, *, standby_sync: bool) -> BalancerTimes:
    """A standby's own load balancer runs its checks out of step with the one that the leader reads."""
    stop = can.stop_seconds + (can.start_seconds if standby_sync else 0)
    return BalancerTimes(notice=can.notice_seconds, start=can.start_seconds, stop=stop, source="the provider")


class EnginePools(Pools):
    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self._read, self._affect, self._clock = engine.read, engine.controller.affect, clock
        self.times = provider_times(
            self._read.provider.capabilities, standby_sync=self._read.options.standby_sync
        )
        self._followed: dict[str, Mapping[str, float]] = {}
        """By asker and Service."""
        self._joined: dict[str, dict[str, float | None]] = {}
        """By followed Service and node. None while the node is no member."""
        self._departing: set[str] = set()
        self._read.readings.on_change = lambda key: self.on_change(key)

    def view(self, key: str, nodes: Collection[str]) -> PoolView | None:
        read = self._read
        reading = read.readings.get(key)
        # A refusal is no outage, or a tenant could hold every drain with an annotation.
        if reading is None or reading.refused or read.shared.intent(read.store.by_key[key]).spec is None:
            return None
        failing, observed = bool(reading.unreadable) or reading.failing_since < read.clock(), reading.observed
        if observed is None:
            return PoolView(failing=failing)
        if observed.balancer is None:
            return None
        ids = {node: read.cluster.nodes.ids_of(node) for node in nodes}
        places = {node: observed.place_of(own) for node, own in ids.items()}
        return PoolView(
            read_at=self._clock() - (read.clock() - observed.read_began),
            failing=failing,
            unreadable=bool(reading.unreadable),
            wanted=self._wanted(key, observed, ids),
            members=self._members(key, places),
            draining=frozenset(node for node, place in places.items() if place is Membership.DRAINING),
            health={node: health for node, own in ids.items() if (health := observed.health_of(own))},
        )

    def follow(self, asker: str, newer_than: Mapping[str, float]) -> None:
        before = self._followed.pop(asker, {})
        if newer_than:
            self._followed[asker] = newer_than
        for key in before.keys() - newer_than.keys():
            if not any(key in each for each in self._followed.values()):
                self._read.readings.unwatch(key)
                self._joined.pop(key, None)
        for key, moment in newer_than.items():
            if moment != before.get(key):
                self._read.readings.unwatch(key)  # so that the next read starts at once
            self._read.readings.watch(key)
            self._joined.setdefault(key, {})

    def keep_out(self, by_service: Mapping[str, frozenset[str]], departing: Collection[str]) -> None:
        cluster = self._read.cluster
        for key in cluster.handovers.keys() | by_service.keys():
            self._affect(cluster.put_handover(key, by_service.get(key, frozenset())))
        for name in self._departing.symmetric_difference(departing):
            self._affect(cluster.put_evicted(name, name in departing))
        self._departing = set(departing)

    def backends(self) -> set[str]:
        shared = {each for followed in self._read.cluster.followed.values() for each in followed.candidates}
        return {
            name for each in shared for name, node in each.by_name.items() if node.standing is Reason.ELIGIBLE
        }

    def _wanted(self, key: str, observed: Observed, ids: Mapping[str, Collection[str]]) -> frozenset[str]:
        if not (observed.spec.local and key in self._joined):
            return frozenset(ids)
        targets = decide(
            self._read.cluster, key, members_of(observed, self._read.provider.capabilities)
        ).targets
        return frozenset(node for node, own in ids.items() if any(each in targets for each in own))

    def _members(self, key: str, places: Mapping[str, Membership]) -> dict[str, float]:
        joined = self._joined.get(key, {})
        for node, place in places.items():
            if place is not Membership.MEMBER:
                joined[node] = None
            elif joined.setdefault(node, 0.0) is None:
                joined[node] = self._clock()
        return {node: at for node in places if (at := joined[node]) is not None}
