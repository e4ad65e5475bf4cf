"""From a decision to the next write of targets."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.decision import Decision
from lbsync.core.decide.explain import explain, explain_target
from lbsync.core.model.balancer import Capabilities
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.difference import Difference
from lbsync.core.plan.holds import MAKING_ROOM, Hold, Situation, apply_holds
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import Change, TargetPlan
from lbsync.core.plan.reads import PoolHealth, next_poll, pool_health, removal_matters
from lbsync.core.plan.room import make_room, what_fits
from lbsync.core.plan.shrink import ShrinkLimit
from lbsync.core.plan.timers import Timers, advance, with_failing


class PlanInputs(Struct, frozen=True, kw_only=True):
    now: float = 0.0
    stale: bool = False
    foreign: Ids = EMPTY
    can: Capabilities = Capabilities()
    explained: int | None = None
    """How many targets of each list get a reason; None for all. Reasons cost time in a large pool."""


def plan_targets(decision: Decision, observed: Observed, timers: Timers, inputs: PlanInputs) -> TargetPlan:
    difference, now = Difference(decision, observed, inputs.foreign), inputs.now
    add, no_room = what_fits(difference)
    timers = advance(timers, difference, now, adding=bool(add))
    timers = with_failing(timers, difference, inputs.can.start_seconds)
    shrink = ShrinkLimit(difference, timers.shrinking, now, len(add))
    situation = Situation(difference, timers, shrink, add, now, inputs.stale)
    held = apply_holds(difference.surplus, situation)
    going = difference.surplus.difference(held)
    if makes_room := bool(no_room and not add):
        giving_way = make_room(difference, no_room, going)
        going = giving_way.difference(apply_holds(giving_way, situation, exempt=MAKING_ROOM))
        held = {target: held.get(target, Hold.REPLACEMENT) for target in difference.surplus - going}

    remove, serving = sorted(going), frozenset(filter(decision.serves, going))
    # A stale watch hides every other hold, and must not end this one.
    limited = Hold.SHRINK_LIMIT in held.values() or (inputs.stale and timers.shrinking.fixed > 0)
    unstoppable = makes_room or any(map(difference.is_departing, going))
    listed = (islice(each, inputs.explained) for each in (add, no_room, remove, sorted(held)))
    reasons, causes = _reasons(difference, chain.from_iterable(listed), going, held)
    plan = TargetPlan(
        add=tuple(add),
        remove=tuple(remove),
        held=held,
        no_room=tuple(no_room),
        foreign=inputs.foreign,
        reasons=reasons,
        causes=causes,
        serving_removed=serving,
        read_first=bool(going) and removal_matters(difference, going, len(serving), timers.former_hosts),
        shrinking_from=shrink.worth_recording(going, holding=limited),
        fall=shrink.fall(going) if unstoppable and going else None,
        health_count=difference.health,
        failing=tuple(sorted(decision.nodes.names_behind(*timers.failing))),
        timers=replace(timers, shrinking=shrink.after(going, holding=limited)),
    )
    return _with_waits(plan, difference, inputs)


def _with_waits(plan: TargetPlan, difference: Difference, inputs: PlanInputs) -> TargetPlan:
    """What the plan waits for, whether that has taken too long, and when to read and plan again."""
    decision, observed, now, can = difference.decision, difference.observed, inputs.now, inputs.can
    delay, health = decision.rules.removal_delay, pool_health(difference)
    on_health = any(hold in _ON_HEALTH for hold in plan.held.values()) or bool(decision.kept_for_health())
    waits = on_health or Hold.STALE_WATCH in plan.held.values()
    waiting_since = _since(plan.timers.waiting_since, now, waits and not plan.add)
    ending_since = _since(plan.timers.ending_since, now, decision.awaits_healthy_host)
    failing_since = _since(plan.timers.failing_since, now, health is PoolHealth.STARTING)
    normal_wait = can.start_seconds + (delay if Hold.REPLACEMENT in plan.held.values() else 0)
    overdue_at, failed_at = waiting_since + normal_wait, failing_since + can.start_seconds

    read_by = math.inf
    if observed.health.reported:
        since = min(waiting_since if on_health else math.inf, ending_since, failing_since)
        read_by = next_poll(observed.read_at, since, now, can)
    if observed.read_at < failed_at:
        read_by = min(read_by, failed_at)
    return replace(
        plan,
        health=PoolHealth.NONE_HEALTHY if observed.read_at >= failed_at else health,
        overdue=now >= overdue_at,
        timers=replace(
            plan.timers, waiting_since=waiting_since, ending_since=ending_since, failing_since=failing_since
        ),
        read_by=read_by,
        wake_at=min(plan.timers.next_end(delay, now), overdue_at if now < overdue_at else math.inf, read_by),
    )


_ON_HEALTH = frozenset({Hold.REPLACEMENT, Hold.SHRINK_LIMIT, Hold.LAST_SERVING})


def _since(start: float, now: float, lasts: bool) -> float:
    return min(start, now) if lasts else math.inf


def _reasons(
    difference: Difference, targets: Iterable[str], going: Ids, held: Mapping[str, Hold]
) -> tuple[dict[str, Change], dict[str, str]]:
    decision, changes, causes = difference.decision, {}, {}
    for target in targets:
        if found := decision.account_for(target):
            node, verdict = found[0].node, found[1]
            if verdict.eligible and target in going:
                verdict = replace(verdict, eligible=False, reason=Reason.OVER_TARGET_LIMIT)
            reason, cause = verdict.reason, explain(decision, node, verdict)
        else:
            node = difference.observed.target(target, decision.nodes).node
            gone = Reason.ADDRESS_CHANGED if node in decision.nodes.by_name else Reason.NODE_DELETED
            reason = gone if node else Reason.UNKNOWN_TARGET
            cause = explain_target(reason)
        changes[target], causes[target] = Change(node or target, reason, target, held.get(target)), cause
    return changes, causes
