"""The record that a plan needs on its Service."""

from msgspec.structs import replace

from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.model.stored import Pools, Record
from lbsync.core.model.target_set import Ids, TargetSet, shared
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import TargetPlan


def record_for(
    known: Record, pools: Pools, observed: Observed, plan: TargetPlan, nodes: NodeTargets
) -> Record:
    """It names a target before that is added. It forgets none, so a removal needs no write to the Service."""
    record = replace(known, replacing=bool(plan.timers.replaced), shrinking_from=plan.shrinking_from)
    if not pools:
        return replace(record, node_port_check=known.node_port_check or plan.falls_back)
    unrecorded = (observed.members - TargetSet(known.targets)) | (
        _beside_members(observed, plan) - known.targets
    )
    new = unrecorded - plan.foreign
    return replace(
        record,
        pools=known.pools | pools,
        targets=shared(known.targets | new) if new else known.targets,
        serving=any(target in nodes.ids for target in observed.members),
    )


def pruned(record: Record, observed: Observed, plan: TargetPlan, among: Ids) -> Record:
    """Without those of `among` that have left the pool, since a stranger may get their addresses."""
    left = observed.members.lacking(among) - _beside_members(observed, plan)
    moving = record.pools - observed.pools
    return replace(record, targets=shared(record.targets - left)) if left and not moving else record


def _beside_members(observed: Observed, plan: TargetPlan) -> Ids:
    return observed.draining.union(plan.add, (each.id for each in observed.aliases.values()))
