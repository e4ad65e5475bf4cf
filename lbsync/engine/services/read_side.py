"""Everything that an evaluation may use. Nothing here can write to the provider or to the cluster."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Rules
from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.intent import Intent
from lbsync.core.decide.scope import Scope
from lbsync.core.model.objects import Service
from lbsync.engine.gateway.calls import Gateway, ProviderReader
from lbsync.engine.gateway.rate_limit import RateLimiter
from lbsync.engine.options import EngineOptions
from lbsync.engine.report.metrics import Metrics
from lbsync.engine.services.cache import ReadTimes
from lbsync.engine.services.observe import Observer
from lbsync.engine.services.readings import Readings
from lbsync.engine.services.shared_pools import SharedPools
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.store import ServiceStore
from lbsync.provider import BalancerSpec, Provider


class ReadSide:
    def __init__(
        self,
        provider: Provider,
        rules: Rules,
        scope: Scope,
        options: EngineOptions,
        metrics: Metrics,
        stale: Callable[[], bool],
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        can = provider.capabilities
        rate = can.rate if options.provider_rate is None else options.provider_rate
        usual_burst = can.burst if options.provider_rate is None else int(rate or 1)
        self.scope = scope
        self.options = options
        self.metrics = metrics
        self.stale = stale
        self.clock = asyncio.get_running_loop().time
        self.standby = options.standby_sync
        """It writes to its own provider, but not to the cluster. Ended by Engine.take_over."""
        limiter = RateLimiter(rate, options.provider_burst or usual_burst)
        self.gateway = Gateway(limiter, options.provider_timeout, metrics.provider_call)
        self.provider = ProviderReader(provider, self.gateway)
        self.cluster = ClusterState(rules, provider.target, wall_clock)
        self.times = ReadTimes(can, options.resync_period)
        self.store = ServiceStore(self.cluster, scope, self.provider.pools, self.times)
        self.readings = Readings(self.store)
        self.shared = SharedPools(self.store, scope, self.cluster.nodes, can)
        self.observer = Observer(self.provider, self.cluster.nodes, self.shared, self.times)

    def intent(self, state: ServiceState) -> Intent:
        intent = self.shared.intent(state)
        return replace(intent, spec=self.completed(intent.spec, state.service)) if intent.spec else intent

    def completed(self, spec: BalancerSpec, service: Service) -> BalancerSpec:
        """With what the Service's spec does not say: the nodes' age, and the addresses of every replica."""
        if self.cluster.nodes.without_ip_mode:
            spec = replace(spec, ip_mode_works=False)
        if self.options.standby_sync:
            published = tuple(each.ip for each in service.ingress if each.ip)
            spec = replace(spec, published=published, standby=self.standby)
        return spec
