"""What was last read of each load balancer, so that node changes and resyncs cost few requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

from lbsync.provider import BalancerSpec, Owner, Throttled

T = TypeVar("T")

ALWAYS_READ_UP_TO = 50
"""With no more load balancers than this, every observation reads their settings as well as their targets."""
SECONDS_PER_FULL_READ = 4
"""With more, settings are read in turn, which keeps that cost level however many there are."""
_FORGET_AFTER = 6 * 3600


@dataclass
class _Record(Generic[T]):
    value: T
    settled_for: BalancerSpec | None
    read_at: float


class Cache(Generic[T]):
    def __init__(self) -> None:
        self._records: dict[tuple[str, str, str], _Record[T]] = {}

    def keep(self, spec: BalancerSpec, value: T, *, settled: bool) -> None:
        now = monotonic()
        self.forget(spec.owner)
        self._records[spec.owner.identity] = _Record(value, spec if settled else None, now)
        # A Service that has detached is read no more. The oldest record is the first.
        while now - self._records[oldest := next(iter(self._records))].read_at > _FORGET_AFTER:
            del self._records[oldest]

    def forget(self, owner: Owner) -> None:
        self._records.pop(owner.identity, None)

    def last(self, owner: Owner) -> T | None:
        record = self._records.get(owner.identity)
        return record.value if record else None

    def trusted(self, spec: BalancerSpec) -> T | None:
        """The last reading, if it matched this very spec and its turn for a full read has not come."""
        record, count = self._records.get(spec.owner.identity), len(self._records)
        if record is None or record.settled_for != spec or count <= ALWAYS_READ_UP_TO:
            return None
        return record.value if monotonic() - record.read_at < count * SECONDS_PER_FULL_READ else None

    @contextmanager
    def forgetting_on_failure(self, owner: Owner) -> Iterator[None]:
        """A throttled request changed nothing, and a full read after each would make the throttling worse."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Throttled):
                self.forget(owner)
            raise
