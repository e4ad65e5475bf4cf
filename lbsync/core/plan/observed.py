"""What the provider holds, in a form small enough to keep for every Service."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.decide.checks import is_blind
from lbsync.core.decide.members import Members
from lbsync.core.model.balancer import Balancer, BalancerSpec, Capabilities, Health, Target
from lbsync.core.model.health import MemberHealth
from lbsync.core.model.stored import Pools
from lbsync.core.model.target_set import EMPTY, Ids, TargetSet, shared


class Membership(Enum):
    MEMBER = auto()
    DRAINING = auto()
    OUT = auto()


class Observed(Struct, frozen=True):
    """The last read of a load balancer, kept up to date by lbsync's own writes since."""

    spec: BalancerSpec
    pools: Pools = EMPTY
    read_at: float = 0.0
    balancer: Balancer | None = None
    """Without its targets. None if the load balancer does not exist."""
    members: TargetSet = TargetSet()
    """Includes the partial ones, but not the draining ones."""
    partial: Ids = EMPTY
    draining: Ids = EMPTY
    strangers: Mapping[str, Target] = {}
    """Targets that matched no node when they were read, with whatever the provider knew of them."""
    health: MemberHealth = MemberHealth()
    aliases: Mapping[str, Target] = {}
    """Nodes that are members under another of their addresses: the provider's target, by the usual ID."""
    first_fill: bool = False
    """It was empty when it was read, and lbsync has filled it since."""
    removed_since: int = 0
    serving_removed_since: int = 0
    read_began: float = 0.0
    """`read_at` is when the read ended."""

    @classmethod
    def of(
        cls, spec: BalancerSpec, pools: Pools, now: float, balancer: Balancer | None, nodes: NodeTargets
    ) -> "Observed":
        if balancer is None:
            return cls(spec, pools, now)
        members = _ids(chain(balancer.targets, balancer.partial))
        draining, partial = _ids(balancer.draining), _ids(balancer.partial)
        health = balancer.health
        strangers: dict[str, Target] = {}
        aliases: dict[str, Target] = {}
        if unknown := nodes.unknown(members) | nodes.unknown(draining):
            everything = chain(balancer.targets, balancer.partial, balancer.draining)
            strangers = {target.id: target for target in everything if target.id in unknown}
            for other in sorted((unknown & members) - partial):
                usual = nodes.alternates.get(other)
                if usual and usual.id not in members and health.get(other) is not Health.UNHEALTHY:
                    aliases[usual.id] = Target(strangers.pop(other).id, usual.node, usual.provider_id)
                    members = (members - {other}) | {usual.id}
            if aliases:
                health = {**health, **{usual: health[t.id] for usual, t in aliases.items() if t.id in health}}
        rest = replace(balancer, targets=(), partial=(), draining=(), health={})
        known = MemberHealth.read(members, health)
        return cls(
            spec, pools, now, rest, TargetSet(plus=members), partial, draining, strangers, known, aliases
        )

    def aliases_hold(self, nodes: NodeTargets) -> bool:
        """False once a node has lost the address under which it is a member."""
        return not self.aliases or all(
            (t := nodes.alternates.get(each.id)) and t.id == usual for usual, each in self.aliases.items()
        )

    @property
    def limit(self) -> int | None:
        return self.balancer.target_limit if self.balancer else None

    def after(self, add: Iterable[str], remove: Iterable[str], serving: Ids, *, drains: bool) -> "Observed":
        added, removed = frozenset(add), frozenset(remove)
        first = not self.members and not self.health.reported
        unread = EMPTY if first else shared((self.health.unread | added) - removed)
        at_provider = frozenset(self.aliases[t].id if t in self.aliases else t for t in removed)
        return replace(
            self,
            members=self.members.changed(added, removed),
            partial=shared(self.partial - added - removed),
            draining=shared((self.draining - added) | (at_provider if drains else EMPTY)),
            health=replace(self.health, unread=unread),
            aliases={usual: each for usual, each in self.aliases.items() if usual not in removed},
            first_fill=self.first_fill or first,
            removed_since=self.removed_since + len(removed),
            serving_removed_since=self.serving_removed_since + len(serving & removed),
        )

    def doubting(self, removed: Ids) -> "Observed":
        """For a read that may lag. As partial members they are not counted on, and are written once more."""
        return replace(self, partial=shared(self.partial | self.members.having(removed)))

    def place_of(self, targets: Iterable[str]) -> Membership:
        """Of the node that has these targets. It is out only once all of them are."""
        ids = frozenset(targets)
        if self.members.having(ids):
            return Membership.MEMBER
        return Membership.DRAINING if ids & self.draining else Membership.OUT

    def health_of(self, targets: Iterable[str]) -> Health | None:
        """Of the node that has these targets. It is healthy only if none of its members fails."""
        found = {self.health.of(each) for each in targets if each in self.members}
        return next((health for health in (Health.UNHEALTHY, Health.HEALTHY) if health in found), None)

    def foreign(self, nodes: NodeTargets, recorded: Ids) -> Ids:
        """In an attached pool: the targets that never belonged to a node of this cluster."""
        return frozenset(t for t in self.strangers if t not in recorded and t not in nodes.ids)

    def target(self, target_id: str, nodes: NodeTargets) -> Target:
        """As the provider knows it."""
        if target_id in self.aliases:
            return self.aliases[target_id]
        if sharing := nodes.sharing(target_id):
            return sharing[-1]
        return nodes.former(target_id) or self.strangers.get(target_id) or Target(target_id)


def _ids(targets: Iterable[Target]) -> Ids:
    return shared(frozenset([each.id for each in targets]))


_PLAIN = Capabilities()


def members_of(observed: Observed, can: Capabilities = _PLAIN) -> Members:
    blind = bool(observed.balancer and is_blind(observed.spec, observed.balancer))
    return Members(
        observed.members,
        observed.limit,
        health=observed.health,
        partial=observed.partial,
        draining=observed.draining,
        drains_at_once=can.drains_at_once,
        traffic_before_check=can.traffic_before_check,
        families=observed.balancer.families if observed.balancer else (),
        blind=blind,
    )
