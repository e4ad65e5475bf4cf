"""Waiting for a cloud's slow operations, and stopping before the engine times the call out."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from lbsync.provider import Busy
from lbsync.provider.permits import seconds_left

T = TypeVar("T")

WAIT_SECONDS = 20.0
_REQUEST_SECONDS = 0.5  # kept free for the request that follows a pause


class Patience:
    """One call's allowance of time: WAIT_SECONDS, or less if the engine's deadline comes first."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + WAIT_SECONDS
        self._changes = 0

    def lasts(self, seconds: float) -> bool:
        return time.monotonic() + seconds <= self._deadline and seconds + _REQUEST_SECONDS <= seconds_left()

    def begin_change(self, cloud: str) -> None:
        """Raises Busy if the time is up, but never for the first change, so a slow cloud makes progress."""
        if self._changes and not self.lasts(0):
            raise Busy(f"{cloud}: more changes are to follow", retry_after=0.1)
        self._changes += 1

    async def poll(
        self,
        found: T,
        look: Callable[[], Awaitable[T]],
        pending: Callable[[T], bool],
        pauses: Iterable[float],
    ) -> T:
        """Looks again after each pause. The result is still pending if the pauses or the time ran out."""
        for pause in pauses:
            if not (pending(found) and self.lasts(pause)):
                break
            await asyncio.sleep(pause)
            found = await look()
        return found


def growing_pauses(first: float, most: float) -> Iterator[float]:
    pause = first
    while True:
        yield pause
        pause = min(pause * 1.5, most)
