"""Changes in order of time, whatever they were read from."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Literal

from msgspec import Struct

from lbsync.core.model.events import HandoverStep

Action = Literal["add", "remove", "hold"]


class Entry(Struct, frozen=True):
    time: datetime
    service: str | None
    """None for a change of the node's own standing, on which each Service then decides."""
    node: str
    action: Action
    reason: str
    message: str


class Query(Struct, frozen=True, kw_only=True):
    node: str = ""
    namespace: str = ""
    service: str = ""
    """Its key."""
    since: datetime | None = None

    def covers(self, service: str | None, time: datetime) -> bool:
        if self.since and time < self.since:
            return False
        if service is None:
            return bool(self.node) or not (self.service or self.namespace)
        return self.service in ("", service) and self.namespace in ("", service.partition("/")[0])


class Timeline:
    """An entry that is given twice, as by overlapping logs, counts once."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.notes: list[str] = []
        self.cut: set[str] = set()
        """The Services that changed by more nodes than a record names."""
        self._entries: dict[Entry, None] = {}
        self._steps: dict[HandoverStep, None] = {}

    def add(self, entry: Entry) -> None:
        self._entries[entry] = None

    def add_step(self, step: HandoverStep) -> None:
        query = self.query
        services = step.services or [f"{step.namespace}/"]  # release 0.2 logged none
        if query.node in ("", step.node) and any(query.covers(key, step.time) for key in services):
            self._steps[step] = None

    def mark_cut(self, service: str, time: datetime) -> None:
        if self.query.covers(service, time):
            self.cut.add(service)

    def entries(self) -> list[Entry]:
        """Those that the query asks for."""
        query, told = self.query, _without_repeated_holds(sorted(self._entries, key=lambda each: each.time))
        return [
            each for each in told if query.node in ("", each.node) and query.covers(each.service, each.time)
        ]

    def steps(self) -> list[HandoverStep]:
        return sorted(self._steps, key=lambda each: each.time)


def _without_repeated_holds(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A record of holds lists all that stand. Only the very same list again means that they began anew."""
    last_listed: dict[str | None, dict[str, str]] = {}
    for (_, service, action), record in groupby(entries, lambda each: (each.time, each.service, each.action)):
        batch, before = list(record), last_listed.setdefault(service, {})
        if service and action == "hold":
            listed = last_listed[service] = {each.node: each.reason for each in batch}
            yield from (each for each in batch if before.get(each.node) != each.reason or listed == before)
        else:
            before.update((each.node, "") for each in batch if each.node in before)
            yield from batch


def parse_time(text: str) -> datetime:
    """RFC 3339, as UTC. Raises ValueError."""
    time = datetime.fromisoformat(text)
    if time.tzinfo is None or not 1970 < time.year < 9999:
        raise ValueError("not a time with a zone")
    return time.astimezone(UTC)
