"""Keeping a Service's record ahead of its load balancer, with as few writes as will do."""

from lbsync.core.decide.decision import Decision
from lbsync.core.model.stored import Record
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import TargetPlan
from lbsync.core.plan.record import pruned, record_for
from lbsync.core.plan.warnings import FALLING_BACK
from lbsync.engine.services.evaluate import TargetEvaluation
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.state import Retry
from lbsync.engine.services.turn import Turn
from lbsync.kube.access import ApiError

_LARGE_POOL = 20
_PAUSES = (2.0, 10.0)
"""Between the writes for a burst of nodes that join or leave a large pool."""


class Recording:
    """For one turn of work."""

    def __init__(self, turn: Turn) -> None:
        self.progress = Progress()
        """A failure ends no turn, so that it does not keep a removal waiting."""
        self._turn, self._state, self._pools = turn, turn.state, turn.intent.pools

    async def save(self, planned: TargetEvaluation) -> bool:
        """Returns whether that took a request."""
        if self.progress.failure:
            return False
        plan, decision, observed = planned
        state, services, now = self._state, self._turn.write.services, self._turn.read.clock()
        known, record = state.durable.record, self._record(decision, observed, plan)
        if record.targets is not known.targets and self._may_wait(decision, observed, plan, record):
            pace = state.record_pace
            if now < pace.at:
                self.progress = Progress(pace.at)
                return False
            writes = pace.failures if now < pace.at + _PAUSES[-1] else 0
            state.record_pace = Retry(writes + 1, now + _PAUSES[min(writes, len(_PAUSES) - 1)])
        if record.node_port_check and not known.node_port_check:
            self._turn.warn(FALLING_BACK)
        try:
            return await services.save(
                state, record, add=services.names.attached if self._pools else services.names.owned
            )
        except ApiError as error:
            self.progress &= Progress(failure=error)
            return True

    def unrecorded(self, plan: TargetPlan) -> Ids:
        """These may not be added yet: if their Nodes were deleted, nobody would know that they are ours."""
        return frozenset(plan.add) - self._state.durable.record.targets if self._pools else EMPTY

    def _record(self, decision: Decision, observed: Observed, plan: TargetPlan) -> Record:
        state, nodes = self._state, decision.nodes
        record = record_for(state.durable.record, self._pools, observed, plan, nodes)
        if not self._pools or plan.writes:
            return record
        without_node = nodes.unknown(record.targets)
        if not state.cache.is_confirmed(observed):
            return pruned(record, observed, plan, without_node & state.cache.removed)
        resynced = state.cache.resynced_at >= self._turn.work.started_at
        return pruned(
            record, observed, plan, decision.targets.lacking(record.targets) if resynced else without_node
        )

    def _may_wait(self, decision: Decision, observed: Observed, plan: TargetPlan, record: Record) -> bool:
        known = self._state.durable.record
        urgent = plan.remove or plan.held or decision.kept_for_health() or record.pools != known.pools
        is_large = len(observed.members) - len(plan.foreign) >= _LARGE_POOL
        return is_large and not (urgent or any(map(decision.is_host, plan.add)))
