"""A plan: everything that lbsync would do for one Service now, as data that is safe to keep."""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum
from itertools import takewhile

from msgspec import Struct

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.intent import Intent
from lbsync.core.model.balancer import Target
from lbsync.core.model.events import Notice
from lbsync.core.model.health import HealthCount
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.holds import Hold
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.reads import PoolHealth
from lbsync.core.plan.timers import Timers


class Action(StrEnum):
    """What happens to a load balancer as a whole."""

    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    DETACH = "detach"


class Change(Struct, frozen=True, omit_defaults=True):
    """One target that is added, removed or held, as the log and `plan -o json` show it."""

    node: str
    reason: Reason
    target: str
    hold: Hold | None = None


class TargetPlan(Struct, frozen=True, kw_only=True):
    """Target IDs, sorted. Adds come first, so a swap that a target limit forces takes two plans."""

    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    held: Mapping[str, Hold] = {}
    no_room: tuple[str, ...] = ()
    """Wanted, but waiting for a held target's place."""
    foreign: Ids = EMPTY
    reasons: Mapping[str, Change] = {}
    """For as many of each list's first targets as were asked for."""
    causes: Mapping[str, str] = {}
    """For the same targets: a sentence that names the taint, label or condition."""
    serving_removed: Ids = EMPTY
    read_first: bool = False
    """The removals matter, so they need a fresh read."""
    shrinking_from: int = 0
    """The shrink limit's baseline, if it must survive a restart."""
    fall: tuple[int, int] | None = None
    """The pool's sizes before and after, if it shrinks past the limit and nothing can hold that."""
    health: PoolHealth = PoolHealth.UNKNOWN
    health_count: HealthCount = HealthCount()
    failing: tuple[str, ...] = ()
    """The nodes that should pass their checks, and have failed them for longer than a normal wait."""
    falls_back: bool = False
    """The health check is to move from kube-proxy's port to the node port."""
    overdue: bool = False
    """A wait on health has outlasted a normal one."""
    timers: Timers = Timers()
    read_by: float = math.inf
    """When health is to be read again."""
    wake_at: float = math.inf

    @property
    def writes(self) -> bool:
        return bool(self.add or self.remove)

    def changes(self, targets: Iterable[str]) -> list[Change]:
        return [self.reasons[target] for target in takewhile(self.reasons.__contains__, targets)]


class Detach(Struct, frozen=True):
    """Leaving one attached pool."""

    observed: Observed
    remove: tuple[Target, ...] = ()
    draining: tuple[Target, ...] = ()
    """This cluster's targets that were removed earlier, and still have connections."""
    spared: Ids | None = EMPTY
    """What stays in the pool. None while the Service that takes the pool over has yet to record it."""
    writable: bool = True
    warnings: tuple[Notice, ...] = ()

    def changes(self) -> list[Change]:
        return [Change(target.node or target.id, Reason.DETACHED, target.id) for target in self.remove]


class Plan(Struct, frozen=True, kw_only=True):
    intent: Intent
    observed: Observed | None = None
    """The load balancer that is kept in step. None if there is none to write to."""
    configure: Action | None = None
    """CREATE or UPDATE."""
    targets: TargetPlan = TargetPlan()
    detach: tuple[Detach, ...] = ()
    delete: bool = False
    warnings: tuple[Notice, ...] = ()

    def actions(self) -> list[tuple[Action, str | None]]:
        """Each with its pool, if it is about one."""
        found: list[tuple[Action, str | None]] = [(self.configure, None)] if self.configure else []
        found += [(Action.DETACH, each.observed.spec.attach) for each in self.detach]
        return [*found, (Action.DELETE, None)] if self.delete else found
