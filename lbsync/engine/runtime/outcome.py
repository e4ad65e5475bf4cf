"""How one turn of work on a key ended, which says when to look at it again."""

import math
from enum import Enum, auto

from msgspec import Struct


class Ending(Enum):
    DONE = auto()
    WAITING = auto()
    BLOCKED = auto()
    FAILED = auto()


class Outcome(Struct, frozen=True):
    ending: Ending
    at: float = math.inf
    """On the event loop's clock."""
    retry_after: float = 0.0
    longest_pause: float = 0.0

    @classmethod
    def done(cls, resync_at: float = math.inf) -> "Outcome":
        """Nothing is left to do. A resync runs in the background, behind changes."""
        return cls(Ending.DONE, resync_at)

    @classmethod
    def waiting(cls, until: float) -> "Outcome":
        """A timer runs, and what it releases is as urgent as a change."""
        return cls(Ending.WAITING, until)

    @classmethod
    def blocked(cls, look_again_at: float) -> "Outcome":
        """Something else stopped the work, and its end touches the key. The time is a safety net."""
        return cls(Ending.BLOCKED, look_again_at)

    @classmethod
    def failed(
        cls, *, retry_after: float = 0.0, longest_pause: float = 60.0, at_latest: float = math.inf
    ) -> "Outcome":
        """Retried with backoff. A change cuts the backoff short, but not `retry_after`."""
        return cls(Ending.FAILED, at_latest, retry_after=retry_after, longest_pause=longest_pause)
