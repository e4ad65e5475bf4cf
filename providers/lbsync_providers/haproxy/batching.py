"""Lets concurrent calls share one file write and one reload."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

from lbsync.provider import permit
from lbsync_providers.haproxy.changes import Change


@dataclass
class _Ticket:
    change: Change
    called: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    done: asyncio.Event = field(default_factory=asyncio.Event)
    permitted: bool = False


class Batcher:
    """Applies changes in batches, in a task of its own, so that no cancelled caller leaves one half-done.

    Once the lock is held, each caller asks for its own permit. A change whose caller is denied, or is
    cancelled before the batch starts, is left out.
    """

    def __init__(
        self,
        lock: Callable[[], AbstractAsyncContextManager[None]],
        apply: Callable[[Sequence[Change]], Awaitable[None]],
    ) -> None:
        self._lock = lock
        self._apply = apply
        self._waiting: list[_Ticket] = []
        self._applying: list[_Ticket] = []
        self._task: asyncio.Task[None] | None = None

    async def submit(self, change: Change) -> None:
        ticket = _Ticket(change)
        self._waiting.append(ticket)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            await ticket.called.wait()
            await permit(write=True)
            ticket.permitted = True
            ticket.answered.set()
            await ticket.done.wait()
        finally:
            ticket.permitted = False
            ticket.answered.set()
        if change.error:
            raise change.error

    async def settled(self) -> None:
        """Waits for the batch in progress, which may hold the change of a call that was cancelled."""
        if self._applying:
            await self._applying[0].done.wait()

    async def _run(self) -> None:
        while self._waiting:
            batch: list[_Ticket] = []
            try:
                async with self._lock():
                    batch, self._waiting = self._waiting, []
                    await self._run_batch(batch)
            except Exception as error:
                if not batch:
                    batch, self._waiting = self._waiting, []
                for ticket in batch:
                    ticket.change.error = error
            finally:
                self._applying = []
                for ticket in batch:
                    ticket.called.set()
                    ticket.done.set()

    async def _run_batch(self, batch: Sequence[_Ticket]) -> None:
        for ticket in batch:
            ticket.called.set()
        for ticket in batch:
            await ticket.answered.wait()
        self._applying = [ticket for ticket in batch if ticket.permitted]
        if self._applying:
            await self._apply([ticket.change for ticket in self._applying])
