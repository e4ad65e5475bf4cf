"""What a load balancer contributes to a decision, and which of its members serve."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from lbsync.core.cluster.node_rules import is_ready
from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.model.balancer import Family, Health
from lbsync.core.model.health import MemberHealth
from lbsync.core.model.objects import Hosts, works
from lbsync.core.model.target_set import EMPTY, Ids, TargetSet


class Members(Struct, frozen=True):
    ids: TargetSet | None = None
    """None if unknown, as with no provider: then every node counts as a member."""
    room: int | None = None
    rejected: Ids = EMPTY
    health: MemberHealth = MemberHealth()
    partial: Ids = EMPTY
    draining: Ids = EMPTY
    drains_at_once: bool = False
    traffic_before_check: bool = False
    families: Sequence[Family] = ()
    """Empty if it takes any."""
    blind: bool = False
    """The check does not keep a Local Service's traffic from the nodes that have no working endpoint."""
    turning_local: bool = False
    """The Service has only just become Local, so nodes with no endpoint may still pass their checks."""

    def has(self, target: str) -> bool:
        return self.ids is None or target in self.ids

    def is_of_unknown_health(self, target: str) -> bool:
        """It has been read as a member, and the provider said nothing of it."""
        return self.has(target) and target not in self.health.unread and self.health.of(target) is None


UNKNOWN_MEMBERS = Members()


class Serving:
    """Which targets serve, as docs/how-it-decides.md defines it. `hosts` is None for a Cluster Service."""

    def __init__(
        self, nodes: NodeTargets, members: Members, hosts: Hosts | None, families: Sequence[Family]
    ) -> None:
        self._nodes, self._members, self._hosts, self._families = nodes, members, hosts, families

    def __contains__(self, target: str) -> bool:
        members, health = self._members, self._members.health
        if not members.has(target) or target in members.partial:
            return False
        if health.reported and target in health.unread:
            return False
        return self._serves(target, health.of(target))

    def passes(self, target: str) -> bool:
        """It is measured to work, even if its Node's conditions suggest that it does not."""
        members, names = self._members, self._nodes.names_behind(target)
        healthy = members.has(target) and members.health.of(target) is Health.HEALTHY
        return healthy and target not in members.partial and any(map(self._has_endpoint, names))

    def once_added(self, target: str) -> bool:
        """Where health is reported, only a read can say that a new target serves."""
        members = self._members
        return not members.health.reported and target not in members.rejected and self._serves(target, None)

    def count(self, among: TargetSet) -> int:
        """Of present nodes' targets. It looks only at the few that may differ from the usual."""
        members, health = self._members, self._members.health
        if self._hosts is not None:
            return sum(target in among and target in self for target in set(self.working_hosts()))
        if health.usual is Health.UNHEALTHY:
            return sum(target in among and target in self for target in health.exceptions)
        absent = EMPTY if members.ids is None else among - members.ids
        unread = health.unread if health.reported else EMPTY
        failing = absent | among.having(unread)
        suspects = members.partial.union(health.exceptions, self._nodes.unwell) - failing
        return len(among) - len(failing) - sum(target in among and target not in self for target in suspects)

    def working_hosts(self) -> Iterator[str]:
        """The targets of the nodes that have a working endpoint of this Local Service."""
        names = (name for name, hosting in (self._hosts or {}).items() if hosting.working)
        return (
            t.id for name in names for family in self._families if (t := self._nodes.target(name, family))
        )

    def _serves(self, target: str, health: Health | None) -> bool:
        if health is Health.UNHEALTHY:
            return False
        nodes = self._nodes.behind(target)
        if not nodes:  # its Node is gone, but its machine may still answer
            former = self._nodes.former(target)
            return health is Health.HEALTHY and self._has_endpoint(former.node if former else "")
        return any(
            not node.network_down and (health or is_ready(node)) and self._has_endpoint(node.name)
            for node in nodes
        )

    def _has_endpoint(self, name: str) -> bool:
        return self._hosts is None or works(self._hosts, name)
