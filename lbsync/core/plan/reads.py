"""When the last read of a load balancer is not good enough. See docs/how-it-decides.md."""

import math
from enum import Enum, auto

from lbsync.core.model.balancer import Capabilities
from lbsync.core.model.target_set import Ids
from lbsync.core.plan.difference import Difference

_PLENTY = 5
_USUAL_POLL = 5.0


class PoolHealth(Enum):
    UNKNOWN = auto()
    HEALTHY = auto()
    STARTING = auto()
    """No member is healthy, but the provider may just need more time."""
    NONE_HEALTHY = auto()
    NO_ENDPOINTS = auto()
    NO_BACKENDS = auto()


def pool_health(difference: Difference) -> PoolHealth:
    """Never NONE_HEALTHY: only time turns STARTING into that."""
    count = difference.health
    if count.healthy:
        if difference.decision.service.local and not difference.decision.has_working_endpoint():
            return PoolHealth.NO_ENDPOINTS  # its checks are about to fail
        return PoolHealth.HEALTHY
    if not difference.decision.targets and len(difference.observed.members) == len(difference.foreign):
        return PoolHealth.NO_ENDPOINTS if difference.decision.awaits_hosts else PoolHealth.NO_BACKENDS
    if not difference.observed.health.reported or count.unknown:
        return PoolHealth.UNKNOWN
    return PoolHealth.STARTING if difference.decision.has_working_endpoint() else PoolHealth.NO_ENDPOINTS


def removal_matters(difference: Difference, going: Ids, serving_going: int, former_hosts: Ids) -> bool:
    """Whether to read first. A routine removal from a large pool needs no read."""
    decision, observed = difference.decision, difference.observed
    if going & former_hosts or any(map(decision.is_host, going)):
        return True
    left = len(observed.members) - len(difference.foreign) - len(going) - difference.health.unread
    if left < _PLENTY or not _four_fifths(left, len(going) + observed.removed_since):
        return True
    lost = serving_going + observed.serving_removed_since
    if not lost:
        return False
    serving = decision.serving.count(decision.targets) + sum(map(decision.serves, difference.surplus - going))
    return not _four_fifths(serving - (0 if observed.health.reported else difference.health.unread), lost)


def poll_seconds(can: Capabilities) -> float:
    return can.health_poll or _USUAL_POLL


def next_poll(read_at: float, waiting_since: float, now: float, can: Capabilities) -> float:
    """At the adapter's pace, and ever more slowly once the wait is longer than a normal one."""
    if waiting_since == math.inf:
        return math.inf
    return read_at + max(poll_seconds(can), (now - waiting_since - can.start_seconds) / 10)


def _four_fifths(left: int, lost: int) -> bool:
    return left >= 4 * lost
