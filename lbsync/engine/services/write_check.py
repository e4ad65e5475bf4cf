"""What must still be true just before each request that writes. Any wait before it may have been long."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from lbsync.core.decide.known import Seen
from lbsync.engine.gateway.calls import Check
from lbsync.engine.services.state import ServiceState


class Blocked(StrEnum):
    STALE_WATCH = "a watch is stale"
    INTENT_CHANGED = "the Service now asks for something else"
    PLAN_CHANGED = "the plan has changed"
    SERVICE_CHANGED = "the Service has changed or gone"


class WriteBlocked(Exception):
    """A check stopped a write. That is no fault: the Service is looked at again."""

    def __init__(self, why: Blocked) -> None:
        super().__init__(why)
        self.why = why


class WriteCheck(Struct, frozen=True):
    """Call it. It raises if this process no longer leads, or if one of its conditions no longer holds."""

    check_leader: Check
    stale: Callable[[], bool]
    conditions: tuple[tuple[Callable[[], bool], Blocked], ...] = ()

    def __call__(self) -> None:
        self.check_leader()
        for holds, otherwise in self.conditions:
            if not holds():
                raise WriteBlocked(otherwise)

    def only_while(self, holds: Callable[[], bool], otherwise: Blocked) -> "WriteCheck":
        return WriteCheck(self.check_leader, self.stale, (*self.conditions, (holds, otherwise)))

    def for_removal(self) -> "WriteCheck":
        return self.only_while(lambda: not self.stale(), Blocked.STALE_WATCH)

    def for_service(self, state: ServiceState) -> "WriteCheck":
        """Stops a write once the Service has been paused, deleted or aimed elsewhere since now."""
        seen = state.seen
        return self.only_while(
            lambda: state.seen is seen or _asked(state.seen) == _asked(seen), Blocked.INTENT_CHANGED
        )


def _asked(seen: Seen) -> tuple[object, ...]:
    return seen.options, seen.leaving, seen.service.type, seen.service.class_name
