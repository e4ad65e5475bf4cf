"""What the engine knows of each load balancer, for handover and the published status."""

import math
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from lbsync.core.model.health import HealthCount
from lbsync.core.plan.holds import Hold
from lbsync.core.plan.observed import Observed
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.store import ServiceStore
from lbsync.provider import Refused


class Reading(Struct, frozen=True, kw_only=True):
    """Times are on the event loop's clock."""

    observed: Observed | None = None
    """The last read, with lbsync's successful writes since. None if there has been none."""
    unreadable: str = ""
    """Why the last attempt to read failed."""
    refused: bool = False
    """That failure was the provider's refusal of what the Service asks for."""
    failing_since: float = math.inf
    """Since when every turn of work on the Service has failed."""
    count: HealthCount = HealthCount()
    failing: tuple[str, ...] = ()
    """The nodes that should pass their checks, and have failed them for longer than a normal wait."""
    held: Mapping[str, Hold] = {}
    """By target."""


class Readings:
    def __init__(self, store: ServiceStore) -> None:
        self.on_change: Callable[[str], None] = lambda key: None
        """Told a Service's key after each turn of work on it, and when its endpoints change."""
        self._store = store

    def __iter__(self) -> Iterator[tuple[str, Reading]]:
        return ((key, _reading(state)) for key, state in self._store.by_key.items())

    def get(self, key: str) -> Reading | None:
        """None if the engine does not look after the Service."""
        return _reading(state) if (state := self._store.by_key.get(key)) else None

    def watch(self, key: str) -> None:
        """Has its load balancer read at once, and then at the provider's health pace until `unwatch`."""
        if (state := self._store.by_key.get(key)) and state.cache.watch():
            self._store.on_change(state)

    def unwatch(self, key: str) -> None:
        if state := self._store.by_key.get(key):
            state.cache.unwatch()


def _reading(state: ServiceState) -> Reading:
    tally, (kind, unreadable) = state.reported.tally, state.read_error or (None, "")
    return Reading(
        observed=state.cache.latest,
        unreadable=unreadable,
        refused=kind is Refused,
        failing_since=state.failing_since,
        count=tally.members,
        failing=tally.failing,
        held=tally.held,
    )
