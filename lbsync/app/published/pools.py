"""A load balancer by node names, since a command has no provider to tell what a target is."""

from collections.abc import Collection, Mapping
from functools import lru_cache

from lbsync.app.published.document import MOST_NAMES, NodeSet, PoolStatus
from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.model.balancer import Family
from lbsync.core.model.health import HealthCount
from lbsync.core.model.target_set import Ids, TargetSet, shared
from lbsync.core.plan.holds import Hold
from lbsync.core.plan.observed import Observed


def pool_status(
    observed: Observed,
    nodes: NodeTargets,
    count: HealthCount,
    failing: Collection[str],
    held: Mapping[str, Hold],
    read_at: float,
) -> PoolStatus:
    """`failing` are nodes, and `held` is by target."""
    return PoolStatus(
        read_at=int(read_at),
        members=count.healthy + count.unhealthy + count.unknown + count.unread,
        healthy=count.healthy,
        unknown=count.unknown + count.unread,
        failing=len(failing),
        failing_nodes=tuple(sorted(failing)),
        held=len(held),
        held_nodes={
            observed.target(target, nodes).node or target: str(hold) for target, hold in held.items()
        },
    )


def node_set(nodes: NodeTargets, families: tuple[Family, ...], members: TargetSet) -> NodeSet | None:
    """The members, or the nodes that are not, whichever are fewer. None if both are many."""
    every = targets_of_families(nodes, families)
    all_but = len(every) < 2 * len(members)
    if (len(every) - len(members) if all_but else len(members)) > MOST_NAMES * len(families):
        return None
    names = nodes.names_behind(*(TargetSet(every) - members if all_but else members))
    if all_but and len(families) > 1:  # a member of one family is a member
        names = {n for n in names if not any((t := nodes.target(n, f)) and t.id in members for f in families)}
    return NodeSet(names=tuple(sorted(names)), all_but=all_but)


def targets_of_families(nodes: NodeTargets, families: tuple[Family, ...]) -> Ids:
    return _of_families(nodes, nodes.id_set, families)


@lru_cache(4)
def _of_families(nodes: NodeTargets, ids: Ids, families: tuple[Family, ...]) -> Ids:
    return shared(frozenset(each for each in ids if any(nodes.is_of_family(f, each) for f in families)))
