"""The timers that one plan hands to the next. Losing them only restarts them."""

import math
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.model.target_set import EMPTY, Ids, shared
from lbsync.core.plan.difference import Difference
from lbsync.core.plan.shrink import Shrinking

_FEW_HOSTS = 50


class Timers(Struct, frozen=True):
    leaving_since: Mapping[str, float] = {}
    """When a Local Service stopped needing each leaving node."""
    replaced: Ids | None = EMPTY
    """Members that wait for a wholly new set to pass its health checks. None: whichever are surplus."""
    replaced_at: float = math.inf
    hosts: frozenset[str] | None = None
    """The nodes that hosted the Local Service at the last plan, if they were few. None before the first."""
    former_hosts: Ids = EMPTY
    """Leaving members that hosted it, and so wait for a healthy replacement."""
    shrinking: Shrinking = Shrinking()
    waiting_since: float = math.inf
    """Since when a removal has waited on health, or on the watches."""
    ending_since: float = math.inf
    """Since when a node whose endpoints terminate has waited for another host to be healthy."""
    failing_since: float = math.inf
    """Since when no member has been healthy."""
    suspects: Ids = EMPTY
    suspected_at: float = -math.inf
    """The members that failed their checks then, although they should have passed."""
    failing: Ids = EMPTY
    """Those that still did a normal wait later."""

    def next_end(self, delay: float, now: float) -> float:
        ends = (start + delay for start in (self.replaced_at, *self.leaving_since.values()))
        return min((end for end in ends if end > now), default=math.inf)


def advance(timers: Timers, difference: Difference, now: float, *, adding: bool) -> Timers:
    leaving, hosts = _leaving(timers, difference, now), difference.decision.hosts
    replaced, replaced_at = _replaced(timers, difference, now, adding)
    return replace(
        timers,
        leaving_since=leaving,
        replaced=replaced,
        replaced_at=replaced_at,
        hosts=frozenset(hosts) if 0 < len(hosts) <= _FEW_HOSTS else EMPTY,
        former_hosts=frozenset(each for each in leaving if _hosted(timers, difference, each)) or EMPTY,
    )


def with_failing(timers: Timers, difference: Difference, normal_wait: float) -> Timers:
    """A pool in which nothing is healthy has its own Warning, and may be too large to list."""
    count, read_at = difference.health, difference.observed.read_at
    found = (
        shared(difference.decision.failing_members()) if count.unhealthy and not count.none_healthy else EMPTY
    )
    still = timers.suspects & found
    if still and read_at < timers.suspected_at + normal_wait:
        return replace(timers, suspects=still, failing=timers.failing & found)
    return replace(timers, suspects=found, suspected_at=read_at, failing=still or EMPTY)


def _hosted(timers: Timers, difference: Difference, target: str) -> bool:
    """After a restart nobody knows, so any leaving member may have."""
    if timers.hosts is None or target in timers.former_hosts or difference.decision.is_host(target):
        return True
    return not timers.hosts.isdisjoint(difference.decision.nodes.names_behind(target))


def _leaving(timers: Timers, difference: Difference, now: float) -> dict[str, float]:
    if not (difference.decision.service.local and difference.decision.rules.reads_endpoints):
        return {}
    leaving = [target for target in difference.surplus if difference.is_leaving(target)]
    if leaving and difference.only_a_newcomer_works():
        # The delay is for the replacement's health checks, which cannot start before it is a member.
        return dict.fromkeys(leaving, math.inf)
    return {target: min(timers.leaving_since.get(target, math.inf), now) for target in leaving}


def _replaced(timers: Timers, difference: Difference, now: float, adding: bool) -> tuple[Ids, float]:
    replaced, since = timers.replaced, timers.replaced_at
    all_new = bool(difference.missing) and not difference.any_survives
    if replaced is None or all_new:
        replaced, since = difference.surplus, math.inf
    if not (adding or all_new):
        since = min(since, now)
    replaced = frozenset(
        t
        for t in replaced & difference.surplus
        if difference.decision.reason(t) and not difference.drops_traffic(t)
    )
    running = replaced and now < since + difference.decision.rules.removal_delay
    return (replaced, since) if running else (EMPTY, math.inf)
