"""Questions about an attached pool that several Services name: who has it, and whose its targets are."""

from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.decide.intent import Intent, intent_for, successor_record
from lbsync.core.decide.known import Durable, recall
from lbsync.core.decide.scope import Scope
from lbsync.core.model.balancer import Capabilities
from lbsync.core.model.stored import MOST_POOLS, Pools
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.observed import Observed
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.store import ServiceStore


class SharedPools:
    def __init__(self, store: ServiceStore, scope: Scope, nodes: NodeTargets, can: Capabilities) -> None:
        self._store = store
        self._scope = scope
        self._nodes = nodes
        self._can = can

    def durable(self, state: ServiceState) -> Durable:
        return recall(state.seen, state.durable, self._scope, self._nodes.ids)

    def intent(self, state: ServiceState) -> Intent:
        """A Service's intent, given the others that want its pools."""
        rival = self.older_rival(state, state.seen.named) if state.seen.named else ""
        return intent_for(state.seen, self.durable(state), self._scope, self._can, rival)

    def older_rival(self, state: ServiceState, pools: Pools) -> str:
        """Its key, or nothing."""
        seniority = self._store.seniority
        rival = min(self._store.rivals(state, pools), key=seniority, default=None)
        return rival.service.key if rival and seniority(rival) < seniority(state) else ""

    def foreign(self, state: ServiceState, observed: Observed) -> Ids:
        if not (observed.spec.attach and observed.strangers):
            return EMPTY
        recorded = self._recorded(state, observed.pools)
        return observed.foreign(self._nodes, recorded)

    def spared(self, state: ServiceState, observed: Observed) -> Ids | None:
        """What stays in a pool that the Service leaves: foreign targets, and those that another takes over.

        None until that Service has recorded them: else a node deleted in between would stay for ever.
        """
        rivals = self._store.rivals(state, observed.pools)
        records = (successor_record(state.seen, self._scope), *(self.durable(each).record for each in rivals))
        recorded = EMPTY.union(*(record.targets for record in records if observed.pools & record.pools))
        unrecorded = (target in self._nodes.ids and target not in recorded for target in observed.members)
        heirs = sorted(rivals, key=self._store.seniority)[:MOST_POOLS]
        if any(self.intent(rival).spec for rival in heirs) and any(unrecorded):
            return None
        return self.foreign(state, observed) | recorded

    def _recorded(self, state: ServiceState, pools: Pools) -> Ids:
        """This cluster's targets in these pools, including those that an earlier Service put there."""
        own = self.durable(state).record.targets
        theirs = [
            record.targets
            for other in self._store.neighbours(state, pools)
            if pools & (record := self.durable(other).record).pools
            and not self._scope.forbidden(other.service.namespace, pools & record.pools)
        ]
        return own.union(*theirs) if theirs else own
