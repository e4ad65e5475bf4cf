"""Joins the Services to the scheduler: each is a key, and each turn of a reconciler ends in an Outcome."""

import asyncio
import math
from collections.abc import Iterable, Iterator
from typing import NoReturn, Protocol

from msgspec.structs import replace

from lbsync.core.model.balancer import Owner
from lbsync.core.model.events import EventReason
from lbsync.core.plan.status import State
from lbsync.engine.report.log import Reporter
from lbsync.engine.report.metrics import Tally
from lbsync.engine.runtime.outcome import Outcome
from lbsync.engine.runtime.scheduler import Scheduler, Work
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.write_check import Blocked, WriteBlocked
from lbsync.kube.access import ApiError
from lbsync.kube.lease import LeadershipLost
from lbsync.provider import Busy, ProviderError

_PAUSED = EventReason.PAUSED, "The annotation lbsync.io/paused leaves its load balancer as it is."
_STANDBY_REMEMBERS = 60.0
_IDLE_POLLS_PER_SECOND = 25


class Reconciler(Protocol):
    async def reconcile(self, state: ServiceState, work: Work) -> Progress: ...

    async def publish_status(self, state: ServiceState) -> None: ...

    async def delete_orphan(self, owner: Owner) -> None: ...


class ServiceController:
    """Takes events from the start, so that a standby is warm, but reconciles only once it runs."""

    def __init__(self, read: ReadSide, reconciler: Reconciler, reporter: Reporter) -> None:
        self._read = read
        self._store = read.store
        self._reconciler = reconciler
        self._reporter = reporter
        self._scheduler = Scheduler(self._handle, read.options.concurrency)
        read.store.on_change = self._touch
        read.metrics.tallies = self._tallies
        read.metrics.pending_diffs.set_function(lambda: sum(each.differs for each in self._tallies()))
        read.metrics.queue_depth.set_function(self._scheduler.depth)

    @property
    def running(self) -> bool:
        return self._scheduler.running

    async def run(self) -> NoReturn:
        """Call this once every watch has synced, and this process may write."""
        await self._scheduler.run(self._store.by_uid)

    def affect(self, keys: Iterable[str]) -> None:
        """These Services, by namespace and name, may need other backends now."""
        if self._scheduler.running:
            for key in sorted(keys):
                self._scheduler.touch(self._store.by_key[key].service.uid)

    def wake_all(self) -> None:
        """For when the watches have caught up, and held removals may go ahead."""
        for state in self._store.by_uid.values():
            self._touch(state)

    def _touch(self, state: ServiceState) -> None:
        self._scheduler.touch(state.service.uid)
        if not (self._scheduler.running or self._store.has_work(state)):
            # Cleaning up is the leader's job. If that has just died, it falls to this replica.
            asyncio.get_running_loop().call_later(_STANDBY_REMEMBERS, self._forget_on_standby, state)

    def _forget_on_standby(self, state: ServiceState) -> None:
        if not (self._scheduler.running or self._store.has_work(state)):
            self._forget(state)

    def _forget(self, state: ServiceState) -> None:
        if self._store.by_uid.get(state.service.uid) is state:
            self._store.forget(state)
            self._scheduler.forget(state.service.uid)
            self._reporter.events.forget(state.service.uid)
            self._read.provider.forget(self._read.scope.owner(state.service))

    async def _handle(self, work: Work) -> Outcome:
        state = self._store.by_uid[work.key]
        outcome = await self._take_turn(state, work)
        self._read.readings.on_change(state.service.key)
        return outcome

    async def _take_turn(self, state: ServiceState, work: Work) -> Outcome:
        if work.missed_changes and state.timers:  # a node may have been needed again meanwhile
            state.timers = replace(state.timers, leaving_since={})
        self._reporter.begin(state.reported)
        try:
            progress = await self._reconciler.reconcile(state, work)
        except WriteBlocked as blocked:
            if blocked.why is not Blocked.STALE_WATCH:
                return Outcome.blocked(self._read.clock() + 1)
            self._reporter.end(state.reported)
            return Outcome.blocked(self._read.clock() + self._read.options.resync_period)
        except LeadershipLost:
            raise
        except Exception as error:  # whatever one Service does to lbsync, the others go on
            return await self._failed(state, work, error, math.inf)
        again_at = min(progress.again_at, state.cache.poll_at)
        if progress.failure:
            return await self._failed(state, work, progress.failure, again_at)
        state.failing_since = math.inf
        if not self._store.has_work(state):
            self._forget(state)
            return Outcome.done()
        await self._report(state)
        idle_poll = self._read.provider.capabilities.idle_poll or math.inf
        resync_at = state.cache.schedule_resync(
            max(idle_poll, len(self._store.by_uid) / _IDLE_POLLS_PER_SECOND)
        )
        return Outcome.waiting(again_at) if again_at < resync_at else Outcome.done(resync_at)

    async def _failed(self, state: ServiceState, work: Work, error: Exception, again_at: float) -> Outcome:
        state.failing_since = min(state.failing_since, work.started_at)
        if self._reporter.failure(state.reported, state.seen, error, work.failures + 1):
            await self._report(state)
        retry_after = error.retry_after if isinstance(error, ProviderError) else None
        longest_pause = 10 if isinstance(error, Busy | ApiError) else 60
        return Outcome.failed(retry_after=retry_after or 0, longest_pause=longest_pause, at_latest=again_at)

    async def _report(self, state: ServiceState) -> None:
        if state.seen.options.paused:
            self._reporter.note(state.reported, _PAUSED)
        self._reporter.end(state.reported)
        await self._reconciler.publish_status(state)

    def _tallies(self) -> Iterator[Tally]:
        for uid, state in self._store.by_uid.items():
            failing = self._scheduler.is_failing(uid) or state.configure.failures
            yield replace(state.reported.tally, state=State.FAILING) if failing else state.reported.tally
