"""The reconciler that only says what it would do. It is given nothing that can write."""

from lbsync.core.model.balancer import Owner
from lbsync.engine.report.log import Reporter
from lbsync.engine.runtime.scheduler import Work
from lbsync.engine.services.evaluate import evaluate
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.turn import priority_of


class DryRunReconciler:
    def __init__(self, read: ReadSide, reporter: Reporter) -> None:
        self._read = read
        self._reporter = reporter

    async def reconcile(self, state: ServiceState, work: Work) -> Progress:
        plan, decision, failure = await evaluate(state, self._read, priority_of(work), cached=True)
        work.planned()
        if plan.observed and decision:
            state.cache.keep(plan.observed)
            state.cache.read_by(plan.targets.read_by)
            state.timers = plan.targets.timers
            self._reporter.standing(state.reported, decision, plan.observed, plan.targets)
        else:
            state.cache.clear()
            state.timers = None
            self._reporter.idle(state.reported)
        self._reporter.predict(state.reported, state.service, plan)
        return Progress(plan.targets.wake_at, failure)

    async def publish_status(self, state: ServiceState) -> None:
        """A dry run's status shows only in its metrics."""

    async def delete_orphan(self, owner: Owner) -> None:
        self._reporter.orphan_deleted(owner)
