"""The health of one load balancer's members, in a form small enough to keep for every Service."""

from collections.abc import Mapping
from operator import countOf

from msgspec import Struct

from lbsync.core.model.balancer import Health
from lbsync.core.model.target_set import EMPTY, Ids, TargetSet


class HealthCount(Struct, frozen=True):
    healthy: int = 0
    unhealthy: int = 0
    unknown: int = 0
    unread: int = 0

    @property
    def none_healthy(self) -> bool:
        """Every member that has been read fails its check."""
        return self.unhealthy > 0 and not (self.healthy or self.unknown)


class MemberHealth(Struct, frozen=True):
    """The usual answer and its exceptions: most members of a Local pool fail, and most others pass."""

    reported: bool = False
    usual: Health | None = None
    exceptions: Mapping[str, Health | None] = {}
    unread: Ids = EMPTY
    """Added since the last read."""

    @classmethod
    def read(cls, members: Ids, health: Mapping[str, Health]) -> "MemberHealth":
        if not (health and members):
            return cls()
        healthy = countOf(health.values(), Health.HEALTHY)
        usual = Health.HEALTHY if 2 * healthy >= len(health) else Health.UNHEALTHY
        exceptions: dict[str, Health | None] = dict.fromkeys(members.difference(health))
        if healthy < len(health):
            exceptions |= {t: Health(found) for t, found in health.items() if found != usual and t in members}
        return cls(True, usual, exceptions)

    def of(self, member: str) -> Health | None:
        """Ask only about members."""
        return None if member in self.unread else self.exceptions.get(member, self.usual)

    def count(self, members: TargetSet, foreign: Ids) -> HealthCount:
        unread = self.unread and members.having(self.unread)
        counts = {Health.HEALTHY: 0, Health.UNHEALTHY: 0, None: 0}
        for each, health in self.exceptions.items():
            counts[health] += each in members and each not in unread
        counts[self.usual] += len(members) - len(unread) - sum(counts.values())
        for each in foreign:
            counts[self.of(each)] -= each in members
        return HealthCount(counts[Health.HEALTHY], counts[Health.UNHEALTHY], counts[None], len(unread))
