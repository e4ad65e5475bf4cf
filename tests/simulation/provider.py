"""The mock provider, with health that lags, flaps and may be unknown, and with reads that lag."""

import asyncio
from collections import defaultdict

from msgspec.structs import replace

from lbsync.provider import Health
from lbsync_providers.mock import MockProvider


class LaggingProvider(MockProvider):
    def __init__(self, health=False, start_delay=0, read_lag=0):
        super().__init__({"health": str(health).lower()})
        self.start_delay = start_delay
        self.read_lag = read_lag
        self.unknown = set()
        self.extras = {}
        """Fields for every Balancer that it reports."""
        self.checks_suit = False
        self.on_read = lambda key, balancer, lagged: None
        self._added_at = {}
        self._past = defaultdict(list)
        """By load balancer: the time of each write, and how it looked until then."""

    async def observe(self, spec):
        key = spec.attach or "/".join(spec.owner.identity)
        balancer = await super().observe(spec)
        earlier = [looked for at, looked in self._past[key] if self._now() < at + self.read_lag]
        self.on_read(key, earlier[0] if earlier else balancer, bool(earlier))
        return earlier[0] if earlier else balancer

    async def ensure(self, spec):
        balancer = await self._remembering(spec, super().ensure(spec))
        self.on_read("/".join(spec.owner.identity), balancer, False)
        return balancer

    async def update_targets(self, spec, add, remove):
        await self._remembering(spec, super().update_targets(spec, add, remove))

    async def delete(self, owner):
        """Like a cloud's adapter, it can delete only what its own look-up finds."""
        key = "/".join(owner.identity)
        unseen = any(looked is None and self._now() < at + self.read_lag for at, looked in self._past[key])
        if not unseen:
            await super().delete(owner)
            self._past[key].clear()

    async def _remembering(self, spec, write):
        key = spec.attach or "/".join(spec.owner.identity)
        before = self.balancers.get(key)
        looked, targets = before and self._describe(before, spec), set(before.targets if before else ())
        try:
            return await write
        finally:
            if after := self.balancers.get(key):
                if not before or after != before or after.targets.keys() != targets:
                    self._past[key].append((self._now(), looked))
                self._added_at |= {
                    (id(after.targets), t): self._now() for t in after.targets.keys() - targets
                }

    def _describe(self, balancer, spec):
        checks = {"health_checks": [spec.health_check]} if self.checks_suit else {}
        return replace(super()._describe(balancer, spec), **self.extras | checks)

    def _health(self, balancer, address, node):
        if not self.reports_health or address in self.unknown or node in self.unknown:
            return None
        if self._now() < self._added_at.get((id(balancer.targets), address), 0) + self.start_delay:
            return Health.UNHEALTHY
        return super()._health(balancer, address, node)

    def _now(self):
        return asyncio.get_running_loop().time()
