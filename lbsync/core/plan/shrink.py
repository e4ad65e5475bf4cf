"""How far a pool has shrunk lately, for the hold that limits it. See docs/how-it-decides.md."""

import math
from collections.abc import Collection

from msgspec import Struct

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.model.balancer import Health
from lbsync.core.model.target_set import EMPTY, Ids, shared
from lbsync.core.plan.difference import Difference

_ALWAYS_ALLOWED = 3
_STEPS = 20
_MISTAKABLE = frozenset(
    {Reason.EXCLUDED, Reason.SELECTOR_MISMATCH, Reason.NO_ADDRESS, Reason.NETWORK_DOWN, Reason.VIRTUAL_NODE}
)


class Removals(Struct, frozen=True):
    """Those of one twentieth of the window."""

    until: float
    size_before: int
    limited: Ids


class Shrinking(Struct, frozen=True):
    recent: tuple[Removals, ...] = ()
    fixed: int = 0
    """The baseline, for as long as anything is held."""
    recalled: Removals | None = None
    """The baseline that the record gave after a restart. It counts for a whole window."""


class ShrinkLimit:
    """Sizes count this cluster's members that are not known to be unhealthy."""

    def __init__(self, difference: Difference, before: Shrinking, now: float, adds: int) -> None:
        decision, count = difference.decision, difference.health
        self._difference, self._now, self._adds = difference, now, adds
        self._limited: dict[str, bool] = {}
        self._amount = decision.options.max_shrink or decision.rules.max_shrink
        self._size = count.healthy + count.unknown + count.unread
        self._recent = tuple(each for each in before.recent if before.fixed or now < each.until)
        self._recalled = before.recalled if before.recalled and now < before.recalled.until else None
        self._gone = len(difference.observed.members.lacking(EMPTY.union(*(e.limited for e in self._recent))))
        self._peak = max([self._size, *(each.size_before for each in self._recent)])
        self._spent = bool(self._recalled) or (before.fixed > 0 and not self._recent)
        # Adds and removals for other reasons are not this limit's business, so they do not raise it.
        own = min(self._peak, self._size + self._gone)
        self.baseline = before.fixed or max(own, self._recalled.size_before if self._recalled else 0)

    def holds(self, going: Ids) -> list[str]:
        difference, counted = self._difference, self._counted(going)
        limited = [target for target in counted if self._is_limited(target)]
        others = len(counted) - len(limited)
        room = self._size + self._adds - others - (self.baseline - self._allowed(self.baseline))
        room = max(0, room, 0 if self._spent else _ALWAYS_ALLOWED - self._gone)
        if len(limited) <= room:
            return []
        decision = difference.decision

        def worth(target: str) -> tuple[bool, bool, str, str]:
            """By node before target, so that both families of a dual-stack pool shrink alike."""
            node = difference.observed.target(target, decision.nodes).node
            return decision.is_host(target), decision.serves(target), node, target

        return sorted(limited, key=worth)[room:]

    def after(self, going: Ids, *, holding: bool) -> Shrinking:
        recent, window = self._recent, self._difference.decision.rules.shrink_window
        if counted := self._counted(going):
            until = math.ceil((self._now + window) / window * _STEPS) * window / _STEPS
            size, limited = self._size, frozenset(filter(self._is_limited, counted))
            if recent and recent[-1].until == until:
                size, limited = max(size, recent[-1].size_before), limited | recent[-1].limited
                recent = recent[:-1]
            recent = (*recent, Removals(until, size, shared(limited)))
        return Shrinking(recent, self.baseline if holding else 0, self._recalled)

    def worth_recording(self, going: Ids, *, holding: bool) -> int:
        """The baseline that must survive a restart, or 0. A routine removal must not write to the Service."""
        lost = self.baseline - self._size - self._adds + sum(map(self._is_limited, self._counted(going)))
        return self.baseline if holding or lost >= max(_ALWAYS_ALLOWED, self.baseline / 10) else 0

    def fall(self, going: Ids) -> tuple[int, int] | None:
        """The sizes before and after, if removals that the limit does not hold take the pool past it."""
        size = self._size + self._adds - len(self._counted(going))
        return (self._peak, size) if self._peak - size > self._allowed(self._peak) else None

    def _allowed(self, baseline: int) -> int:
        return max(_ALWAYS_ALLOWED, self._amount.rounded_down(baseline))

    def _counted(self, targets: Collection[str]) -> list[str]:
        health = self._difference.observed.health
        return [target for target in targets if health.of(target) is not Health.UNHEALTHY]

    def _is_limited(self, target: str) -> bool:
        if target not in self._limited:
            self._limited[target] = self._may_be_a_mistake(target)
        return self._limited[target]

    def _may_be_a_mistake(self, target: str) -> bool:
        if reason := self._difference.decision.reason(target):
            goes_anyway = self._difference.is_departing(target) or self._difference.is_shut_down(target)
            return reason in _MISTAKABLE and not goes_anyway
        nodes, observed = self._difference.decision.nodes, self._difference.observed
        moved = observed.target(target, nodes).node in nodes.by_name
        return observed.health.of(target) is Health.HEALTHY and not moved
