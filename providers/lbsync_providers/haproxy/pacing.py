"""Limits on reloads. Each one holds up membership, and may leave an old worker behind."""

import asyncio
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from lbsync.provider import Options, ProviderError

QUIET_SECONDS = 0.25
_LONGEST_BURST = 2.0
LEAST_GAP = 1.0
_LONGEST_GAP = 10.0
_MOST_OLD_WORKERS = 150  # from about 190, the reply to `show proc` no longer fits HAProxy's buffer


class ReloadPace:
    """A burst of changes shares one reload, and after it comes a gap at least as long as it took."""

    def __init__(self) -> None:
        self._not_before = -math.inf
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._burst_ends_by = 0.0

    async def turn(self) -> None:
        """Callers resume together, once no other has come for a moment and the gap is over."""
        if self._timer:
            self._timer.cancel()
        else:
            self._burst_ends_by = time.monotonic() + _LONGEST_BURST
        self._look_in(min(QUIET_SECONDS, self._burst_ends_by - time.monotonic()))
        await self._due.wait()

    @contextmanager
    def reloading(self) -> Iterator[None]:
        started, self._not_before = time.monotonic(), math.inf
        try:
            yield
        finally:
            now = time.monotonic()
            self._not_before = now + min(max(LEAST_GAP, now - started), _LONGEST_GAP)

    def _look_in(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._resume)

    def _resume(self) -> None:
        if (seconds := self._not_before - time.monotonic()) > 0:
            self._look_in(min(seconds, LEAST_GAP))  # while a reload runs, its end is not known
            return
        self._due.set()
        self._due, self._timer = asyncio.Event(), None


class OldWorkers:
    """Bounds them by holding reloads back, since ending a worker would cut every Service's connections.

    One namespace may cause only half of them, so that it cannot hold back the changes of the others.
    """

    def __init__(self, options: Options) -> None:
        self._most = options.integer("max-old-workers", 64)
        if not 2 <= self._most <= _MOST_OLD_WORKERS:
            raise options.invalid("max-old-workers", f"must be from 2 to {_MOST_OLD_WORKERS}")
        self._caused_by: dict[int, Collection[str]] = {}

    def note(self, alive: Collection[int], worker: int, namespaces: Collection[str]) -> None:
        """`worker` has just become old, through changes in these namespaces."""
        self._caused_by = {pid: who for pid, who in self._caused_by.items() if pid in alive}
        self._caused_by[worker] = namespaces

    def obstacle(self, alive: Collection[int], namespace: str | None) -> ProviderError | None:
        if len(alive) >= self._most:
            return _held(f"{len(alive)} old workers")
        caused = sum(namespace in self._caused_by.get(pid, ()) for pid in alive)
        if caused >= self._most // 2:
            return _held(f"{caused} old workers from changes in this namespace")
        return None


def _held(workers: str) -> ProviderError:
    return ProviderError(
        f"haproxy: this change needs a reload, which waits because {workers} still hold connections; "
        "set hard-stop-after in HAProxy's configuration, or raise the option max-old-workers"
    )
