"""The Services that this instance looks after, by UID, so a namesake never inherits a load balancer."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.known import Seen
from lbsync.core.decide.proof import was_deleted
from lbsync.core.decide.scope import Scope
from lbsync.core.model.annotations import LONGEST_VALUE, ServiceOptions, read_options
from lbsync.core.model.objects import Service
from lbsync.core.model.stored import NO_RECORD, Pools
from lbsync.core.model.target_set import EMPTY
from lbsync.engine.services.cache import Cache, ReadTimes
from lbsync.engine.services.state import ServiceState
from lbsync.provider import Refused

_NEXT_IN_LINE = 3


class ServiceStore:
    def __init__(
        self, cluster: ClusterState, scope: Scope, pools_of: Callable[[str], Pools], times: ReadTimes
    ) -> None:
        self.by_uid: dict[str, ServiceState] = {}
        self.by_key: dict[str, ServiceState] = {}
        self.load_balancer_uids: set[str] = set()
        """Of every class: a load balancer whose Service still exists is no orphan."""
        self.on_change: Callable[[ServiceState], None] = lambda state: None
        self._cluster = cluster
        self._scope = scope
        self._times = times
        self._pools_of = pools_of
        self._by_pool: dict[str, dict[ServiceState, None]] = {}
        self._indexed: dict[ServiceState, Pools] = {}

    def neighbours(self, state: ServiceState, pools: Iterable[str]) -> list[ServiceState]:
        """The other Services that may use any of these pools, and name it or still have targets in it."""
        found = (other for pool in sorted(pools) for other in self._by_pool.get(pool, ()))
        return [other for other in dict.fromkeys(found) if other is not state]

    def rivals(self, state: ServiceState, pools: Pools) -> list[ServiceState]:
        """The other Services that ask for any of these pools, and are allowed."""
        return [
            other
            for other in self.neighbours(state, pools)
            if pools & other.seen.named and not other.seen.leaving
            if self._scope.attaches(other.service, other.seen.options)
            if other.seen.named <= self._indexed[other]
        ]

    def seniority(self, state: ServiceState) -> tuple[str, bool, str]:
        """Timestamps count whole seconds. Within one, the Service that is already attached is the older."""
        service = state.service
        return service.created, self._scope.names.attached not in service.finalizers, service.key

    def put(self, service: Service, *, listed: bool = False) -> None:
        """Ignores a version older than a write's own reply, unless it comes from a list."""
        if service.type == "LoadBalancer":
            self.load_balancer_uids.add(service.uid)
        else:
            self.load_balancer_uids.discard(service.uid)
        state = self.by_uid.get(service.uid)
        known = state.service if state and not state.seen.vanished else None
        if known and (service == known or (service.version <= known.version and not listed)):
            return
        if (namesake := self.by_key.get(service.key)) and namesake is not state:
            self.drop(namesake.service, watched=not listed)
        options = read_options(service.annotations)
        if state is None and not self._scope.concerns(service, options):
            return
        seen = self._parse(service, options)
        state = state or ServiceState(seen, Cache(self._times))
        self.by_key[service.key] = self.by_uid[service.uid] = state
        self._changed(state, seen)

    def written(self, state: ServiceState, service: Service) -> None:
        """Takes in the reply to a write, so that the next step need not wait for the watch."""
        known = state.service
        if state.seen.vanished or service.version <= known.version:
            return
        if replace(service, conditions=known.conditions, version=known.version) == known:
            state.seen = replace(state.seen, service=service)  # its conditions decide nothing
        else:
            self._changed(state, self._parse(service, read_options(service.annotations)))

    def drop(self, service: Service, *, watched: bool = True) -> None:
        self.load_balancer_uids.discard(service.uid)
        state = self.by_uid.get(service.uid)
        if state and not state.seen.vanished:
            self._unfollow(state)
            missing = not was_deleted(state.service, watched=watched)
            state.seen = replace(state.seen, vanished=True, missing=missing)
            self._announce(state)

    def replace(self, services: list[Service]) -> None:
        present = {service.uid for service in services}
        for uid in sorted(self.by_uid.keys() - present):
            self.drop(self.by_uid[uid].service, watched=False)
        self.load_balancer_uids.clear()
        for service in services:
            self.put(service, listed=True)

    def has_work(self, state: ServiceState) -> bool:
        seen, durable = state.seen, state.durable
        if durable.released and seen.leaving:
            return not seen.vanished  # kept, so that late events about it start nothing
        unfinished = durable.may_own or bool(durable.record.pools)
        return unfinished or (not seen.vanished and self._scope.concerns(seen.service, seen.options))

    def forget(self, state: ServiceState) -> None:
        del self.by_uid[state.service.uid]
        self._unfollow(state)
        self._index(state, EMPTY)

    def _parse(self, service: Service, options: ServiceOptions) -> Seen:
        named, attach_error, stored, record_error = EMPTY, "", NO_RECORD, ""
        try:
            named = self._pools_of(options.attach) if options.attach else EMPTY
        except Refused as refusal:
            attach_error = str(refusal)
        try:
            stored = service.record(self._scope.names.record)
        except ValueError as error:
            record_error = str(error)
        return Seen(
            service=service,
            options=options,
            named=named,
            attach_error=attach_error,
            stored=stored,
            record_error=record_error,
            unusable=frozenset(pool for pool in stored.pools if not self._is_usable(service, pool)) or EMPTY,
        )

    def _is_usable(self, service: Service, pool: str) -> bool:
        if len(pool) > LONGEST_VALUE or self._scope.forbidden(service.namespace, [pool]):
            return False
        try:
            return bool(self._pools_of(pool))
        except Refused:
            return False

    def _changed(self, state: ServiceState, seen: Seen) -> None:
        state.seen = seen
        before, pools = (
            self._indexed.get(state, EMPTY),
            seen.named | seen.stored.pools | state.durable.record.pools,
        )
        self._index(state, pools.difference(self._scope.forbidden(seen.service.namespace, pools)))
        self._cluster.put_service(seen.service)
        self._announce(state, before)

    def _index(self, state: ServiceState, pools: Pools) -> None:
        for pool in self._indexed.pop(state, EMPTY) - pools:
            del self._by_pool[pool][state]
            if not self._by_pool[pool]:
                del self._by_pool[pool]
        for pool in pools:
            self._by_pool.setdefault(pool, {})[state] = None
        if pools:
            self._indexed[state] = pools

    def _announce(self, state: ServiceState, former_pools: Pools = EMPTY) -> None:
        """Also the Services that have one of its pools, or are next in line for it. The others wait on."""
        self.on_change(state)
        for pool in sorted(former_pools | self._indexed.get(state, EMPTY)):
            in_line = sorted(self.rivals(state, frozenset([pool])), key=self.seniority)[:_NEXT_IN_LINE]
            for other in self.neighbours(state, [pool]):
                if other.durable.record.pools or other in in_line:
                    self.on_change(other)

    def _unfollow(self, state: ServiceState) -> None:
        if self.by_key.get(state.service.key) is state:
            del self.by_key[state.service.key]
            self._cluster.drop_service(state.service.key)
