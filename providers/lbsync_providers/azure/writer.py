"""Changing pools. Azure takes only a whole pool, and only one change at a time for a load balancer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from copy import deepcopy
from weakref import WeakValueDictionary

from lbsync.provider import Busy, ProviderError
from lbsync.provider.permits import seconds_left
from lbsync_providers._kit.polling import Patience
from lbsync_providers.azure.api import Api
from lbsync_providers.azure.model import Pool, parent_of

QUEUE_SECONDS = 10.0


class Writer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unfinished: dict[str, tuple[str, str]] = {}
        """By load balancer: the pool and the operation of a change that outlasted its call."""

    async def edit(self, id_: str, change: Callable[[Pool], Awaitable[None]]) -> Pool | None:
        """Reads the pool, lets `change` edit it, and writes it. Returns it, or None if it is absent."""
        patience = Patience()
        async with self._turn(parent_of(id_)):
            await self._finish(id_, patience)
            if not (resource := await self._api.get(id_)):
                return None
            pool = Pool(id_, resource)
            if pool.state in ("Creating", "Updating", "Deleting"):
                raise Busy(f"azure: pool {pool.name} is {pool.state}", retry_after=2)
            before = deepcopy(pool.members)
            await change(pool)
            if pool.members != before or pool.state == "Failed":
                if not (operation := await self._api.put(pool.spelling, resource)):
                    return pool
                self._unfinished[parent_of(id_)] = id_, operation
                await self._finish(id_, patience)
            return pool

    async def _finish(self, id_: str, patience: Patience) -> None:
        if not (unfinished := self._unfinished.get(parent_of(id_))):
            return
        pool, operation = unfinished
        try:
            failure = await self._api.outcome(operation, patience)
        except ProviderError as error:
            if not isinstance(error, Busy):  # the pool's own state says when it can be written again
                del self._unfinished[parent_of(id_)]
            raise
        del self._unfinished[parent_of(id_)]
        if failure and pool == id_:
            raise failure

    @asynccontextmanager
    async def _turn(self, balancer: str) -> AsyncIterator[None]:
        lock = self._locks.setdefault(balancer, asyncio.Lock())
        try:
            await asyncio.wait_for(lock.acquire(), min(QUEUE_SECONDS, seconds_left() / 2))
        except TimeoutError:
            raise Busy("azure: other Services are changing this load balancer", retry_after=1) from None
        try:
            yield
        finally:
            lock.release()
