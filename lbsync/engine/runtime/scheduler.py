"""Decides when each key is worked on: at once after a change, paced in a burst, and with backoff."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from lbsync.engine.runtime.outcome import Ending, Outcome
from lbsync.engine.runtime.queue import WorkQueue
from lbsync.util.backoff import backoff
from lbsync.util.token_bucket import TokenBucket

_TICK = 1e-6  # a timer may fire this early


@dataclass(slots=True)
class Work:
    """The timing of one key. A reconciler reads it, and tells it of progress through the two methods."""

    key: str
    urgent: bool = False
    started_at: float = -math.inf
    changed: bool = False
    """Something changed since the last plan."""
    changed_at: float | None = None
    missed_changes: bool = False
    """Changes went unplanned for a while, so whatever happened in between was never seen."""
    failures: int = 0
    not_before: float = -math.inf
    gather_until: float = -math.inf
    pace: TokenBucket = field(default_factory=lambda: TokenBucket(rate=3, burst=3))
    """Lets a lone change through at once, and makes a burst wait and share writes."""

    def planned(self) -> None:
        self.changed = self.missed_changes = False

    def wrote(self, gather: float = 0.0) -> None:
        """The next turn starts no sooner than `gather` seconds after this one did."""
        self.gather_until = self.started_at + gather
        self.pace.spend(asyncio.get_running_loop().time())


class Scheduler:
    def __init__(self, reconcile: Callable[[Work], Awaitable[Outcome]], concurrency: int) -> None:
        self.running = False
        self._reconcile = reconcile
        self._queue = WorkQueue(concurrency)
        self._work: dict[str, Work] = {}
        self._clock = asyncio.get_running_loop().time

    def depth(self) -> int:
        return len(self._queue)

    def is_failing(self, key: str) -> bool:
        return key in self._work and self._work[key].failures > 0

    def touch(self, key: str) -> None:
        """Something that the key depends on has changed. Before `run`, that needs no noting."""
        if not self.running:
            return
        work = self._work_on(key)
        work.changed = True
        if work.changed_at is None:
            work.changed_at = self._clock()
        self._queue.add(key, urgent=not work.failures)

    def forget(self, key: str) -> None:
        self._work.pop(key, None)
        self._queue.forget(key)

    async def run(self, keys: Iterable[str]) -> NoReturn:
        """Starts with `keys`, in the background."""
        self.running = True
        for key in keys:
            self._queue.add(self._work_on(key).key, urgent=False)
        await self._queue.run(self._handle)

    def _work_on(self, key: str) -> Work:
        return self._work.get(key) or self._work.setdefault(key, Work(key))

    async def _handle(self, key: str, urgent: bool) -> None:
        work = self._work.get(key)
        if work is None:
            return
        if self._clock() < (ready_at := max(work.not_before, work.pace.ready_at, work.gather_until)):
            work.missed_changes |= work.changed and ready_at == work.not_before
            self._queue.add_at(key, ready_at + _TICK, urgent)
            return
        work.urgent, work.started_at = urgent, self._clock()
        outcome = await self._reconcile(work)
        if key not in self._work:
            return
        if outcome.ending is Ending.FAILED:
            self._retry(work, outcome)
            return
        if outcome.ending is not Ending.BLOCKED:
            work.failures = 0
            if not work.changed:
                work.changed_at = None
        if outcome.at == math.inf:
            self._queue.cancel_timer(key)
        else:
            early = 0 if outcome.ending is Ending.BLOCKED else _TICK
            self._queue.add_at(key, outcome.at + early, urgent=outcome.ending is Ending.WAITING)

    def _retry(self, work: Work, outcome: Outcome) -> None:
        now = self._clock()
        work.missed_changes |= work.changed
        work.failures += 1
        work.pace.spend(now)  # a change cuts the backoff short, so many changes must not undo it
        if outcome.retry_after:
            work.not_before = now + outcome.retry_after
        pause = backoff(work.failures, first=0.25, most=outcome.longest_pause)
        self._queue.add_at(work.key, min(now + pause, outcome.at + _TICK), urgent=False)
