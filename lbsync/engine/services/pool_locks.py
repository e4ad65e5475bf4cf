"""One Service at a time in an attached pool, so that passing a pool on never has two writers in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from lbsync.core.model.stored import Pools
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.state import ServiceState


class PoolLocks:
    def __init__(self, read: ReadSide) -> None:
        self._read = read
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def writing(self, state: ServiceState, pools: Pools) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for pool in sorted(pools):
                await held.enter_async_context(self._locks.setdefault(pool, asyncio.Lock()))
            for other in self._read.store.neighbours(state, pools):
                if other.cache.observed and pools & other.cache.observed.pools:
                    other.cache.discard()
                    self._read.store.on_change(other)
            yield
