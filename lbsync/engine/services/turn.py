"""What the live reconciler's steps share, beyond the read side."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from lbsync.core.decide.intent import Intent
from lbsync.core.model.events import Notice
from lbsync.core.model.stored import Pools
from lbsync.engine.gateway.calls import ProviderWriter
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.report.log import Reporter
from lbsync.engine.runtime.scheduler import Work
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.service_writer import ServiceWriter
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.write_check import WriteCheck


def priority_of(work: Work) -> Priority:
    return Priority.CHANGE if work.urgent else Priority.BACKGROUND


@dataclass(frozen=True, slots=True)
class WriteSide:
    read: ReadSide
    provider: ProviderWriter
    services: ServiceWriter
    check: WriteCheck
    reporter: Reporter
    pool_locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)


@dataclass(frozen=True, slots=True)
class Turn:
    """One worker's visit to one Service."""

    state: ServiceState
    work: Work
    intent: Intent
    read: ReadSide
    write: WriteSide
    check: WriteCheck
    """Raises once the intent no longer holds."""

    @property
    def priority(self) -> Priority:
        return priority_of(self.work)

    def warn(self, *notices: Notice) -> None:
        self.write.reporter.warn(self.state.reported, self.state.service, notices)

    @asynccontextmanager
    async def alone_in(self, pools: Pools) -> AsyncIterator[None]:
        """One Service at a time in an attached pool, so that passing a pool on never has two writers."""
        async with AsyncExitStack() as held:
            for pool in sorted(pools):
                await held.enter_async_context(self.write.pool_locks.setdefault(pool, asyncio.Lock()))
            for other in self.read.store.neighbours(self.state, pools):
                if other.cache.observed and pools & other.cache.observed.pools:
                    other.cache.discard()
                    self.read.store.on_change(other)
            yield
