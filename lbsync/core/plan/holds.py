"""The guards that every removal passes through, in order. See docs/how-it-decides.md."""

from collections.abc import Callable, Collection, Iterable, Sequence
from enum import StrEnum
from functools import partial
from itertools import chain

from msgspec import Struct

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.model.target_set import Ids
from lbsync.core.plan.difference import Difference
from lbsync.core.plan.shrink import ShrinkLimit
from lbsync.core.plan.timers import Timers


class Hold(StrEnum):
    """Why a target that the rules let go is not removed yet."""

    STALE_WATCH = "StaleWatch"
    WOULD_EMPTY = "WouldEmpty"
    REPLACEMENT = "AwaitingReplacement"
    DELAY = "LocalRemovalDelay"
    SHRINK_LIMIT = "ShrinkLimit"
    LAST_SERVING = "LastServing"


class Situation(Struct, frozen=True):
    difference: Difference
    timers: Timers
    shrink: ShrinkLimit
    add: Sequence[str]
    now: float
    stale: bool


def stale_watch(targets: Ids, situation: Situation) -> Iterable[str]:
    return targets if situation.stale else ()


def would_empty(targets: Ids, situation: Situation) -> Iterable[str]:
    difference = situation.difference
    allowed = difference.decision.options.allow_empty and not difference.missing
    if difference.any_survives or difference.wanted or allowed:
        return ()
    if difference.decision.awaits_hosts:  # nothing serves anyway, so a drain must not wait
        return [each for each in targets if difference.decision.reason(each) is Reason.NO_LOCAL_ENDPOINTS]
    return targets


def awaiting_replacement(targets: Ids, situation: Situation) -> Iterable[str]:
    held, decision = targets.intersection(situation.timers.replaced or ()), situation.difference.decision
    if (former := targets & situation.timers.former_hosts) and decision.members.health.reported:
        replacements = [target for target in decision.serving.working_hosts() if target in decision.targets]
        known = any(not decision.members.is_of_unknown_health(target) for target in replacements)
        if known and not any(map(decision.serves, replacements)):
            return held | former
    return held


def local_delay(targets: Ids, situation: Situation) -> Iterable[str]:
    delay, since = situation.difference.decision.rules.removal_delay, situation.timers.leaving_since
    return [target for target in targets & since.keys() if situation.now < since[target] + delay]


def shrink_limit(targets: Ids, situation: Situation) -> Iterable[str]:
    return situation.shrink.holds(targets)


def last_serving(targets: Ids, situation: Situation) -> Iterable[str]:
    """Last in the list, so that it counts what the other holds keep."""
    difference, decision = situation.difference, situation.difference.decision
    # A passing check says little of a node whose network is down, but more than a failing one does.
    working = (t for t in targets if decision.serves(t) or decision.serving.passes(t))
    serving = [target for target in working if not difference.is_shut_down(target)]
    if not serving or decision.options.allow_empty:
        return ()
    held = [t for t in difference.surplus - targets if decision.serves(t) and not difference.is_shut_down(t)]
    coming = [target for target in situation.add if decision.serving.once_added(target)]
    staying = decision.targets.changed(remove=targets)
    if not (held or coming or decision.serving.count(staying)):
        return serving
    if len(decision.families) == 1:
        return ()
    # A client of one address family gains nothing from a member of the other.
    last: list[str] = []
    for family in decision.families:
        of_family = partial(decision.nodes.is_of_family, family)
        others = chain(held, coming, filter(decision.serves, filter(of_family, staying)))
        if not any(map(of_family, others)):
            last += filter(of_family, serving)
    return last


HOLDS: dict[Hold, Callable[[Ids, Situation], Iterable[str]]] = {
    Hold.STALE_WATCH: stale_watch,
    Hold.WOULD_EMPTY: would_empty,
    Hold.REPLACEMENT: awaiting_replacement,
    Hold.DELAY: local_delay,
    Hold.SHRINK_LIMIT: shrink_limit,
    Hold.LAST_SERVING: last_serving,
}

_NOT_UPSTREAM = (Hold.SHRINK_LIMIT, Hold.LAST_SERVING)
"""The upstream rule tables are there to show what upstream does, so they are exempt from these."""

MAKING_ROOM = (Hold.REPLACEMENT, Hold.DELAY, Hold.SHRINK_LIMIT)
"""A removal that makes room in a full load balancer is exempt from these: they wait for the very add."""

REMEDIES = {
    Hold.WOULD_EMPTY: "It is the last backend. Make another node eligible, "
    'or annotate the Service lbsync.io/allow-empty: "true".',
    Hold.REPLACEMENT: "It goes once its replacement is healthy and --local-removal-delay has passed.",
    Hold.SHRINK_LIMIT: "If that is meant, raise --max-shrink, "
    'or annotate the Service lbsync.io/max-shrink: "100%".',
    Hold.LAST_SERVING: "No other member serves. Find out why they fail their health checks, "
    'or annotate the Service lbsync.io/allow-empty: "true".',
    Hold.DELAY: "It goes once --local-removal-delay has passed, if the controller is running.",
    Hold.STALE_WATCH: "It goes once the controller's watches have caught up.",
}


def apply_holds(targets: Ids, situation: Situation, exempt: Collection[Hold] = ()) -> dict[str, Hold]:
    """The targets that may not go yet, each with the first hold that applies."""
    held: dict[str, Hold] = {}
    if not situation.difference.decision.rules.reads_endpoints:
        exempt = (*exempt, *_NOT_UPSTREAM)
    for hold, rule in HOLDS.items():
        if targets and hold not in exempt and (found := rule(targets, situation)):
            held |= dict.fromkeys(found, hold)
            targets = targets.difference(held)
    return held
