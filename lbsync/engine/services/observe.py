"""Reading load balancers, through the caches that make a node change cost no read."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.model.balancer import Balancer, BalancerSpec
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.drift import describe_drift
from lbsync.core.plan.observed import Observed
from lbsync.engine.gateway.calls import ProviderReader
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.services.cache import ReadTimes
from lbsync.engine.services.shared_pools import SharedPools
from lbsync.engine.services.state import ServiceState
from lbsync.provider import ProviderError


class Observer:
    def __init__(
        self, provider: ProviderReader, nodes: NodeTargets, shared: SharedPools, times: ReadTimes
    ) -> None:
        self.on_drift: Callable[[ServiceState, str], None] = lambda state, drift: None
        self._provider = provider
        self._nodes = nodes
        self._shared = shared
        self._times = times
        self._detached: dict[str, tuple[float, Ids]] = {}
        """By pool: until when reads may show what a Service removed on leaving, and what that was."""

    async def read(self, spec: BalancerSpec, priority: Priority) -> Observed:
        """Asks the provider, and leaves the cache alone."""
        began = self._times.clock()
        return self.describe(spec, await self._provider.observe(spec, priority), began)

    def describe(self, spec: BalancerSpec, balancer: Balancer | None, began: float = 0.0) -> Observed:
        pools = self._provider.pools(spec.attach) if spec.attach else EMPTY
        return replace(Observed.of(spec, pools, self._times.clock(), balancer, self._nodes), read_began=began)

    async def current(self, state: ServiceState, spec: BalancerSpec, priority: Priority) -> Observed:
        """From the cache if it can."""
        cached = state.cache.usable(spec, urgent=priority is not Priority.BACKGROUND)
        if cached and cached.aliases_hold(self._nodes):
            return cached
        return await self.fresh(state, spec, priority)

    async def fresh(self, state: ServiceState, spec: BalancerSpec, priority: Priority) -> Observed:
        """Reads, reports any drift, and keeps the answer."""
        expected, drift = state.cache.observed, ""
        found = await self._ask(state, spec, priority)
        if expected and expected.spec == spec:
            foreign = self._shared.foreign(state, expected) | self._shared.foreign(state, found)
            drift = describe_drift(expected, found, foreign, self._nodes)
        if drift and state.cache.shows_drift:
            self.on_drift(state, drift)
        return self._keep(state, found, surprising=bool(drift) or expected is None)

    async def may_be_unseen(self, state: ServiceState, spec: BalancerSpec, priority: Priority) -> bool:
        """Whether an owned load balancer may be too new for a read to show it. It reads if it must."""
        if not state.cache.may_be_unseen:
            return False
        exists = await self._provider.observe(spec, priority) is not None
        state.cache.saw_owned(exists)
        return not exists

    async def read_first_health(self, state: ServiceState, filled: Observed, priority: Priority) -> None:
        """While a load balancer was empty, it could not show whether the provider reports health."""
        state.cache.keep(replace(filled, first_fill=False))
        if self._provider.capabilities.health_poll is None:
            return
        with suppress(ProviderError):
            found = await self._ask(state, filled.spec, priority)
            if not (filled.members - found.members or found.partial):
                self._keep(state, found)
                return
        state.cache.doubt_until(self._times.clock() + self._times.lag)

    def detaching(self, pool: str, removed: Ids) -> None:
        now = self._times.clock()
        self._detached = {name: each for name, each in self._detached.items() if now < each[0]}
        self._detached[pool] = now + self._times.lag, removed | self._detached.get(pool, (now, EMPTY))[1]

    async def _ask(self, state: ServiceState, spec: BalancerSpec, priority: Priority) -> Observed:
        if state.cache.observed and state.cache.observed.spec != spec:
            state.cache.discard()
        try:
            found = await self.read(spec, priority)
        except ProviderError as error:
            state.read_error = type(error), str(error)
            raise
        state.read_error = None
        if not spec.attach:
            state.cache.saw_owned(found.balancer is not None)
        return found

    def _keep(self, state: ServiceState, found: Observed, *, surprising: bool = False) -> Observed:
        found = state.cache.keep_read(found, surprising=surprising)
        for pool in self._detached.keys() & found.pools:
            until, removed = self._detached[pool]
            if self._times.clock() < until:
                found = found.doubting(removed)
                state.cache.keep(found)
                state.cache.doubt_until(until)
        return found
