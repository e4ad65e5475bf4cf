"""Waiting until no load balancer holds a node, by asking the provider."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec import Struct

from lbsync.app.loading.cluster import read_snapshot
from lbsync.app.loading.provider import ProviderSession, open_session
from lbsync.app.snapshot import Snapshot
from lbsync.core.decide.scope import Scope
from lbsync.core.decide.spec import pool_spec, spec_for
from lbsync.core.model.annotations import DEFAULT_CLASS, PREFIX, RECORD_PREFIX, read_options
from lbsync.core.model.objects import Service
from lbsync.core.plan.blockers import Blocker, what_keeps
from lbsync.core.plan.observed import Observed
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.services.evaluate import evaluate_targets
from lbsync.engine.services.state import ServiceState
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader, connect
from lbsync.provider import BalancerSpec, ConfigError, ProviderError, Refused, Target
from lbsync.settings.groups import Settings
from lbsync.util.durations import format_duration
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first

_RELIST_AFTER = 15.0
_TIME_FOR_ONE_LOOK = 10.0
_WAIT = "Wait, or raise --timeout."


class DrainStatus(Struct):
    blockers: list[Blocker]
    balancers: int
    of_other_classes: list[str] = []
    """The Services that lbsync looks after under another class, whose load balancers were not read."""


async def wait_until_drained(
    settings: Settings, node: str, show: Callable[[Sequence[Blocker]], None]
) -> DrainStatus:
    deadline = asyncio.get_running_loop().time() + settings.timeout
    async with connect(settings.access) as connection:
        relist = partial(read_snapshot, ApiReader(connection), settings)
        snapshot = await relist()
        async with open_session(settings, snapshot) as session:
            gate = _Gate(session, relist, snapshot, node)
            with suppress(TimeoutError):
                last_moment = max(deadline, gate.clock() + _TIME_FOR_ONE_LOOK) if settings.timeout else None
                async with asyncio.timeout_at(last_moment):
                    while (blockers := await gate.look()) and (left := deadline - gate.clock()) > 0:
                        show(blockers)
                        await asyncio.sleep(min(settings.interval, left))
            return gate.result


class _Gate:
    def __init__(
        self,
        session: ProviderSession,
        relist: Callable[[], Awaitable[Snapshot]],
        snapshot: Snapshot,
        node: str,
    ) -> None:
        self.clock = asyncio.get_running_loop().time
        self.result = DrainStatus([_unknown("*", "the provider was not read to the end in time")], 0)
        self._session = session
        self._read = session.read
        self._scope = session.read.scope
        self._list = relist
        self._snapshot = snapshot
        self._listed_at = self.clock()
        self._node = node.removeprefix("node/")
        self._ids: set[str] = set()
        self._waiting_for: list[BalancerSpec] = []
        self._first = True
        self._node_is_real = False
        self._found_a_balancer = False
        self._quiet_at: dict[tuple[str, str | None], float | None] = {}
        """For each load balancer that had the node: when it must have stopped sending; None until it left."""

    async def look(self) -> list[Blocker]:
        """Asks only about those that held the node last time, but says yes only after asking about all."""
        try:
            if self._waiting_for and self.clock() > self._listed_at + _RELIST_AFTER:
                await self._relist()
            blockers = await self._ask(self._waiting_for)
            if not blockers:
                if not self._first:
                    await self._relist()
                specs = await self._all_specs()
                blockers = await self._ask(specs)
                self.result.balancers = len(specs)
                if not blockers:
                    await self._refuse_a_mistake()
        except ConfigError:
            raise
        except (ApiError, ProviderError) as error:
            blockers = [_unknown("*", str(error))]
        self._first = False
        self.result.blockers = blockers
        return blockers

    async def _refuse_a_mistake(self) -> None:
        """A mistyped name is in no load balancer either, and must not pass for a drained node."""
        if not self._node_is_real:
            self._snapshot.node_name(self._node)
        scope, services = self._scope, self._snapshot.services
        others = self.result.of_other_classes = [
            each.key for each in services if _has_other_class(each, scope)
        ]
        if self._found_a_balancer or any(_names_class(each, scope) for each in services):
            return
        if not others and scope.class_name != DEFAULT_CLASS:
            owners = await self._read.provider.list_owned(scope.cluster, DEFAULT_CLASS)
            others = [f"{owner.namespace}/{owner.name}" for owner in owners]
        if others:
            raise InputError(
                f"class {scope.class_name} has no load balancer, but lbsync looks after {join_first(others)} "
                "under another class; pass the controller's --load-balancer-class"
            )

    async def _relist(self) -> None:
        self._snapshot = await self._list()
        self._session.take_in(self._snapshot)
        self._listed_at = self.clock()

    async def _all_specs(self) -> list[BalancerSpec]:
        scope, can = self._scope, self._read.provider.capabilities
        specs = [spec for state in self._read.store.by_uid.values() for spec in self._specs_of(state)]
        known = {spec.owner.uid for spec in specs if not spec.attach}
        owners = await self._read.provider.list_owned(scope.cluster, scope.class_name)
        services = (Service(namespace=each.namespace, name=each.name, uid=each.uid) for each in owners)
        return specs + [spec_for(scope, orphan, None, can) for orphan in services if orphan.uid not in known]

    def _specs_of(self, state: ServiceState) -> Iterator[BalancerSpec]:
        """Paused, invalid or not permitted, a load balancer still sends traffic, so all are read."""
        service, options, can = state.service, state.seen.options, self._read.provider.capabilities
        durable = self._read.shared.durable(state)
        if durable.may_own or self._scope.owns(service, options):
            yield spec_for(self._scope, service, None, can)
        pools = durable.record.pools
        if can.attach and self._scope.attaches(service, options):
            pools |= state.seen.named
        for pool in sorted(pools):
            yield pool_spec(self._scope, service, pool, can)

    async def _ask(self, specs: Sequence[BalancerSpec]) -> list[Blocker]:
        nodes = self._read.cluster.nodes
        if node := nodes.by_name.get(self._node):  # the controller may have chosen another of its addresses
            self._node_is_real = True
            self._ids.update(filter(None, (node.ipv4, node.ipv6, *(ip for _, ip in node.addresses))))
        self._ids |= {t.id for t in (nodes.target(self._node, "IPv4"), nodes.target(self._node, "IPv6")) if t}
        answers = await self._session.each(specs, self._ask_one)
        self._waiting_for = [spec for spec, blocker in zip(specs, answers, strict=True) if blocker]
        return sorted({blocker for blocker in answers if blocker}, key=lambda blocker: blocker.service)

    async def _ask_one(self, spec: BalancerSpec) -> Blocker | None:
        key = f"{spec.owner.namespace}/{spec.owner.name}"
        state = self._read.store.by_uid.get(spec.owner.uid)
        existed = state is not None and self._existed(spec, state)
        try:
            balancer = await self._read.provider.observe(spec, Priority.CHANGE)
        except ConfigError:
            raise
        except ProviderError as error:
            # Otherwise any tenant could stop every drain with an annotation that the provider refuses.
            harmless = isinstance(error, Refused) and state and not existed
            return None if harmless else _unknown(key, str(error))
        if balancer is None:
            lost = state and existed and not state.seen.leaving
            return _unknown(key, "the provider does not show the Service's load balancer") if lost else None
        self._found_a_balancer = True
        if member := next(filter(self._is_the_node, chain(balancer.targets, balancer.partial)), None):
            self._node_is_real = True
            self._quiet_at[spec.owner.uid, spec.attach] = None
            return self._why_kept(key, state, self._read.observer.describe(spec, balancer), member.id)
        return self._still_leaving(key, spec, draining=any(map(self._is_the_node, balancer.draining)))

    def _is_the_node(self, target: Target) -> bool:
        return target.id in self._ids or target.node == self._node

    def _existed(self, spec: BalancerSpec, state: ServiceState) -> bool:
        return spec.attach in state.seen.stored.pools if spec.attach else bool(state.service.ingress)

    def _still_leaving(self, key: str, spec: BalancerSpec, *, draining: bool) -> Blocker | None:
        """The removal may have come just before the first read that shows it, so the wait runs from that."""
        which, stop = (spec.owner.uid, spec.attach), self._read.provider.capabilities.stop_seconds
        if not draining and which not in self._quiet_at:
            return None
        self._node_is_real = True
        quiet_at = self._quiet_at[which] = self._quiet_at.get(which) or self.clock() + stop
        if draining:
            return Blocker(key, "Draining", "Open connections are finishing.", _WAIT)
        if self.clock() < quiet_at:
            message = (
                f"It was removed, but may get new connections for up to {format_duration(stop)} after that."
            )
            return Blocker(key, "Stopping", message, _WAIT)
        return None

    def _why_kept(self, key: str, state: ServiceState | None, observed: Observed, target: str) -> Blocker:
        if state is None or state.seen.vanished:
            fix = "Delete the load balancer, or run with --delete-orphans."
            return Blocker(key, "Orphaned", "Its Service is gone.", fix)
        options = state.seen.options
        if options.paused or options.invalid:
            fix = "; ".join(options.invalid) or "remove the annotation lbsync.io/paused"
            return Blocker(
                key, "Frozen", "lbsync leaves this load balancer as it is.", f"Mend the Service: {fix}."
            )
        plan, decision, _ = evaluate_targets(state, self._read, observed)
        usual = self._read.cluster.nodes.alternates.get(target)
        return what_keeps(usual.id if usual else target, decision, plan)


def _names_class(service: Service, scope: Scope) -> bool:
    marked = {scope.names.owned, scope.names.attached}.intersection(service.finalizers)
    attaches = scope.attaches(service, read_options(service.annotations))
    return bool(marked) or attaches or service.class_name == scope.class_name


def _has_other_class(service: Service, scope: Scope) -> bool:
    if _names_class(service, scope):
        return False
    marked = any(name.startswith(PREFIX) for name in service.finalizers)
    recorded = any(
        name.startswith(RECORD_PREFIX) and name != scope.names.record for name in service.annotations
    )
    return marked or recorded or Scope().serves(service, read_options(service.annotations))


def _unknown(service: str, cause: str) -> Blocker:
    fix = "Check that the provider, its options and --cluster-name are the controller's."
    return Blocker(service, "Unknown", f"It may still hold the node: {cause}.", fix)
