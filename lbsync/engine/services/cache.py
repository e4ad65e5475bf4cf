"""The picture of one Service's load balancer: when it may be used, and when it must be read again."""

import asyncio
import math
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lbsync.core.model.balancer import BalancerSpec, Capabilities
from lbsync.core.model.target_set import EMPTY, Ids, shared
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.reads import poll_seconds
from lbsync.util.backoff import backoff


class ReadTimes:
    """What all caches share."""

    def __init__(self, can: Capabilities, resync_period: float) -> None:
        self.clock = asyncio.get_running_loop().time
        self.lag = can.read_lag
        self.health_poll = poll_seconds(can)
        self.resync_period = resync_period
        self.started_at = -math.inf
        """Another process may have written anything until then."""

    def next_resync(self) -> float:
        return self.clock() + self.resync_period * random.uniform(0.8, 1.2)


class Cache:
    """Others tell it what happened, and ask it questions. They set none of its fields."""

    def __init__(self, times: ReadTimes) -> None:
        self.latest: Observed | None = None
        """The last read, with lbsync's successful writes since."""
        self.wrote_at = self.resynced_at = self.turned_local_at = -math.inf
        self.removed: Ids = EMPTY
        """What the latest writes removed."""
        self._watched_since = math.inf
        self._times = times
        self._trusted = False
        self._resync_at = self._read_by = math.inf
        self._confirm_at = math.inf
        """When to read again, because the last read may have lagged behind a write."""
        self._reads_without_address = 0
        self._created_at = -math.inf
        self._shown = False

    @property
    def observed(self) -> Observed | None:
        """None while the provider's state is unknown, as during a write and after a failed one."""
        return self.latest if self._trusted else None

    def usable(self, spec: BalancerSpec, *, urgent: bool) -> Observed | None:
        """None if a read is due. A resync waits behind changes, but not for ever."""
        patience = self._times.resync_period if urgent else 0
        due_at = min(self._resync_at + patience, self._confirm_at + patience, self.poll_at)
        observed = self.observed
        return observed if observed and observed.spec == spec and self._times.clock() < due_at else None

    @property
    def poll_at(self) -> float:
        """When someone who waits on health needs the next read."""
        if (observed := self.observed) is None or self._watched_since == math.inf:
            return self._read_by if observed else math.inf
        if observed.read_began < self._watched_since:
            return self._watched_since
        return min(self._read_by, observed.read_at + self._times.health_poll)

    @property
    def shows_drift(self) -> bool:
        """Whether a surprise in a read now would be someone else's doing, rather than lag."""
        return self._times.clock() >= min(self._resync_at, self.wrote_at + self._times.lag)

    @property
    def may_lag(self) -> bool:
        """Whether a read may not show the last write yet."""
        return self._times.clock() < max(self.wrote_at, self._times.started_at) + self._times.lag

    @property
    def may_be_unseen(self) -> bool:
        """Whether an owned load balancer may be too new for a read to show it."""
        newest = max(self._created_at, self._times.started_at)
        return not self._shown and self._times.clock() < newest + 2 * self._times.lag

    @property
    def settled_at(self) -> float:
        """Reads before this may miss what the previous leader wrote."""
        return self._times.started_at + self._times.lag

    def is_confirmed(self, observed: Observed) -> bool:
        """Whether a target that the last read did not show is certainly absent."""
        return self._confirm_at == math.inf and observed.read_at >= self.settled_at

    def keep_read(self, found: Observed, *, surprising: bool = False) -> Observed:
        now, lag = self._times.clock(), self._times.lag
        if now >= self._resync_at:
            self.resynced_at = now
        if now >= self._confirm_at:
            self._confirm_at = math.inf
        if now < self.wrote_at + lag:
            if surprising:
                self._confirm_at = self.wrote_at + lag
            found = found.doubting(self.removed)
        if self.latest and found.spec.local and not self.latest.spec.local:
            self.turned_local_at = now
        self.latest, self._trusted = found, True
        self._resync_at, self._read_by = self._times.next_resync(), math.inf
        if found.balancer and not found.balancer.ingress and not found.spec.attach:  # still being built
            self._reads_without_address += 1
            self._resync_at = now + backoff(
                self._reads_without_address, first=2, most=self._times.resync_period
            )
        return found

    def keep(self, observed: Observed) -> None:
        """Another form of the last read."""
        self.latest, self._trusted = observed, True

    def doubt_until(self, when: float) -> None:
        self._confirm_at = when

    def read_by(self, when: float) -> None:
        self._read_by = when

    def watch(self) -> bool:
        """Returns whether that is new. A read that is already under way does not count."""
        if is_new := self._watched_since == math.inf:
            self._watched_since = self._times.clock()
        return is_new

    def unwatch(self) -> None:
        self._watched_since = math.inf

    def discard(self) -> None:
        self._trusted = False

    def clear(self) -> None:
        """The Service has no load balancer that is kept in step."""
        self.latest = None

    def saw_owned(self, exists: bool) -> None:
        self._shown = exists

    def created(self) -> None:
        self._created_at, self._shown = self._times.clock(), False

    @contextmanager
    def writing(self, after: Observed, removed: Iterable[str], *, confirm: bool) -> Iterator[None]:
        """Around a write of targets. If it fails, the next step is a read."""
        times = self._times
        self.discard()
        if times.clock() >= self.wrote_at + times.lag:
            self.removed = EMPTY
        try:
            yield
        finally:
            self.wrote_at = times.clock()
        self.keep(after)
        self.removed = shared(after.members.lacking(self.removed.union(removed)))
        if times.lag and (confirm or self._confirm_at < math.inf):  # it may have rested on an outdated read
            self._confirm_at = self.wrote_at + times.lag

    def schedule_resync(self, idle_poll: float) -> float:
        """Returns when it is due. A Service with nothing to read is looked at as often as the others."""
        if self.observed is None or self._resync_at == math.inf:
            self._resync_at, self._confirm_at = self._times.next_resync(), math.inf
        elif self.observed.health.reported:
            self._resync_at = min(self._resync_at, self.observed.read_at + idle_poll)
        return min(self._resync_at, self._confirm_at)
