"""Bringing the members of a load balancer that exists in step with the rules."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from lbsync.core.model.balancer import BalancerSpec
from lbsync.core.model.target_set import EMPTY
from lbsync.core.plan.balancers import attach_problem
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import TargetPlan
from lbsync.engine.services.drains import poll_drains
from lbsync.engine.services.evaluate import TargetEvaluation, evaluate_targets
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.recording import Recording
from lbsync.engine.services.rejections import RejectedAdds
from lbsync.engine.services.turn import Turn
from lbsync.engine.services.write_check import Blocked
from lbsync.provider import Busy, ProviderError, TargetRejected, Throttled

_GATHER_JOINS = 0.36
"""Nodes join in groups, and an add is not urgent, so the next write waits this long for more."""


class Then(Enum):
    GO_ON = auto()
    """The step had nothing to do, so the plan still holds."""
    PLAN_AGAIN = auto()
    """It waited or wrote, so the plan may be out of date."""
    STOP = auto()


async def sync_targets(turn: Turn, spec: BalancerSpec) -> Progress:
    """Plans and writes until nothing is left to do now.

    Every wait is followed by a new plan, so what is written is what the rules say at that moment.
    """
    sync = _Sync(turn, spec)
    while True:
        planned = await sync.plan()
        for step in _STEPS:
            if (then := await step(sync, planned)) is not Then.GO_ON:
                break
        if then is Then.STOP:
            return await sync.finish(planned)


class _Sync:
    def __init__(self, turn: Turn, spec: BalancerSpec) -> None:
        self._turn, self._spec = turn, spec
        self._state, self._read, self._work = turn.state, turn.read, turn.work
        self._check = turn.check
        if pools := turn.intent.pools:
            self._check = turn.check.only_while(
                lambda: not turn.read.shared.older_rival(turn.state, pools), Blocked.INTENT_CHANGED
            )
        self._recording = Recording(turn)
        self._rejected = RejectedAdds(turn)
        self._skipped = EMPTY
        """Adds that are left out of this turn, so that they do not keep its removals waiting."""
        self._progress = Progress()
        self._wrote = self._has_budget = False

    async def plan(self) -> TargetEvaluation:
        state = self._state
        observed = state.cache.observed
        if observed is None or not observed.aliases_hold(self._read.cluster.nodes):
            observed = await self._read.observer.fresh(state, self._spec, self._turn.priority)
        if observed.balancer is None or attach_problem(observed):
            raise ProviderError("the load balancer went away in the middle of a change")
        self._check()
        planned = evaluate_targets(state, self._read, observed, skipped=self._skipped)
        state.cache.keep(planned.observed)
        return planned

    async def let_a_burst_gather(self, planned: TargetEvaluation) -> Then:
        """A change that follows a write is left to the queue, so that many share the next write."""
        if not (self._wrote and self._work.changed):
            return Then.GO_ON
        self._state.timers = planned.plan.timers
        return Then.STOP

    async def read_health(self, planned: TargetEvaluation) -> Then:
        """Before a removal that matters, when a wait on health is due a poll, and after the first fill."""
        plan, observed, observer = planned.plan, planned.observed, self._read.observer
        poll_is_due = not plan.writes and plan.read_by <= self._read.clock()
        if (plan.read_first or poll_is_due) and observed.read_at < self._work.started_at:
            await observer.fresh(self._state, self._spec, self._turn.priority)
        elif observed.first_fill and not plan.writes:
            await observer.read_first_health(self._state, observed, self._turn.priority)
        else:
            return Then.GO_ON
        return Then.PLAN_AGAIN

    async def record(self, planned: TargetEvaluation) -> Then:
        """Commits to the plan: what a restart must know of it goes on the Service before any write."""
        self._state.timers = planned.plan.timers
        self._work.planned()
        return Then.PLAN_AGAIN if await self._recording.save(planned) else Then.GO_ON

    async def skip_blocked_adds(self, planned: TargetEvaluation) -> Then:
        blocked = self._recording.unrecorded(planned.plan) or self._rejected.given_up(planned.plan)
        self._skipped |= blocked
        return Then.PLAN_AGAIN if blocked else Then.GO_ON

    async def wait_out_the_last_leader(self, planned: TargetEvaluation) -> Then:
        """It may have just removed the very members that this removal counts on to stay."""
        plan, cache = planned.plan, self._state.cache
        first_write = plan.read_first and not plan.add and cache.wrote_at == -math.inf
        if not (first_write and planned.observed.read_at < cache.settled_at):
            return Then.GO_ON
        self._progress &= Progress(cache.settled_at)
        return Then.STOP

    async def wait_for_budget(self, planned: TargetEvaluation) -> Then:
        if self._has_budget or not planned.plan.writes:
            return Then.GO_ON
        self._has_budget = True
        return Then.PLAN_AGAIN if await self._turn.write.provider.turn(self._turn.priority) else Then.GO_ON

    async def write(self, planned: TargetEvaluation) -> Then:
        """One batch. A failed add does not keep the removals waiting."""
        plan = planned.plan
        if not plan.writes:
            return Then.STOP
        self._has_budget = False
        size = self._read.provider.capabilities.batch_size or len(plan.add) + len(plan.remove)
        add = self._rejected.next_batch(plan.add)[:size]
        remove = plan.remove[: size - len(add)] if len(add) == len(plan.add) else ()
        try:
            await self._update_targets(planned.observed, plan, add, remove)
            self._rejected.succeeded(add)
        except ProviderError as error:
            if add and isinstance(error, TargetRejected):
                self._rejected.failed(add, error)
            elif add and not (isinstance(error, Busy | Throttled) or error.retry_after):
                self._skipped = self._skipped.union(plan.add)
                self._progress &= Progress(failure=error)
            else:
                raise
        if not self._wrote:
            self._work.wrote(gather=_GATHER_JOINS if plan.add and not plan.held else 0)
        self._wrote = True
        return Then.PLAN_AGAIN

    async def finish(self, planned: TargetEvaluation) -> Progress:
        state, (plan, decision, observed) = self._state, planned
        if self._wrote and self._work.changed_at is not None:
            self._read.metrics.sync_latency.observe(self._read.clock() - self._work.changed_at)
        state.cache.read_by(plan.read_by)
        retry = self._rejected.report()
        self._turn.write.reporter.standing(state.reported, decision, observed, plan)
        drains = await poll_drains(self._turn, planned)
        return self._recording.progress & self._progress & retry & drains & Progress(plan.wake_at)

    async def _update_targets(
        self, observed: Observed, plan: TargetPlan, add: Sequence[str], remove: Sequence[str]
    ) -> None:
        state, read, write = self._state, self._read, self._turn.write

        def still_due() -> bool:
            """An adapter may wait between its requests, and a node may be wanted again by then."""
            if not self._work.changed:
                return True
            return set(remove) <= set(
                evaluate_targets(state, read, observed, skipped=self._skipped).plan.remove
            )

        check = (
            self._check.for_removal().only_while(still_due, Blocked.PLAN_CHANGED) if remove else self._check
        )
        additions = [observed.target(target, read.cluster.nodes) for target in add]
        removals = [observed.target(target, read.cluster.nodes) for target in remove]
        drains = read.provider.capabilities.drain_poll is not None
        after = observed.after(add, remove, plan.serving_removed, drains=drains)
        with state.cache.writing(after, remove, confirm=bool(remove) and plan.read_first):
            await write.provider.update_targets(self._spec, additions, removals, check)
        write.reporter.targets_changed(state.service, plan, add, remove)


_STEPS = (
    _Sync.let_a_burst_gather,
    _Sync.read_health,
    _Sync.record,
    _Sync.skip_blocked_adds,
    _Sync.wait_out_the_last_leader,
    _Sync.wait_for_budget,
    _Sync.write,
)
