"""From a Service's state to its plan, in three parts: the load balancer, its targets, and what it leaves.

The live reconciler evaluates each part just before it applies it. The dry run and the commands print all
three, through `evaluate`. Nothing here writes to the provider or to the cluster.
"""

from typing import NamedTuple

from msgspec.structs import replace

from lbsync.core.decide.decision import Decision, decide
from lbsync.core.decide.intent import Intent
from lbsync.core.decide.spec import may_fall_back, pool_spec
from lbsync.core.model.events import EventReason
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.balancers import may_tear_down, plan_balancer, plan_detach, will_have_a_node
from lbsync.core.plan.observed import Observed, members_of
from lbsync.core.plan.plan import Detach, Plan, TargetPlan
from lbsync.core.plan.planner import PlanInputs, plan_targets
from lbsync.core.plan.reads import PoolHealth
from lbsync.core.plan.shrink import Removals, Shrinking
from lbsync.core.plan.timers import Timers
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.report.log import MOST_ENTRIES
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.state import ServiceState
from lbsync.kube.access import ApiError
from lbsync.provider import ProviderError, Refused

SIDE_FAILURES = ProviderError, ApiError
"""Trouble with a pool that a Service leaves must not stall the load balancer that it wants."""


class Evaluation(NamedTuple):
    plan: Plan
    decision: Decision | None = None
    """The verdicts behind `plan.targets`. Unlike the plan, it holds only until the next event."""
    failure: ProviderError | ApiError | None = None
    """Why a part is missing from the plan."""


class TargetEvaluation(NamedTuple):
    plan: TargetPlan
    decision: Decision
    observed: Observed
    """As it was given, but stored as a difference from the set that Services share. Keep this one."""


async def evaluate(
    state: ServiceState,
    read: ReadSide,
    priority: Priority,
    explained: int | None = MOST_ENTRIES,
    *,
    cached: bool = False,
) -> Evaluation:
    if not cached:
        state.cache.clear()
    intent, failure = read.intent(state), None
    detach: list[Detach] = []
    try:
        for pool in sorted(intent.detach):
            detach.append(await evaluate_detach(state, read, pool, priority))
    except SIDE_FAILURES as error:
        if not (intent.spec or detach):
            raise
        failure = error
    try:
        plan = await evaluate_balancer(state, read, intent, priority)
    except ProviderError as error:
        if not (detach and may_tear_down(intent, serving=False)):
            raise
        plan, failure = Plan(intent=intent), error
    decision, serving = None, False
    if intent.spec and state.seen.vanished:
        return await evaluate(state, read, priority, explained)
    if plan.observed:
        targets, decision, observed = evaluate_targets(state, read, plan.observed, explained)
        plan = replace(plan, observed=observed, targets=targets)
        serving = will_have_a_node(observed, targets, read.cluster.nodes)
    plan = replace(plan, warnings=(*intent.warnings, *plan.warnings))
    if not may_tear_down(intent, serving=serving):
        return Evaluation(plan, decision)
    left = [notice for each in detach for notice in each.warnings]
    left += [(EventReason.SYNC_FAILED, str(failure))] if failure else []
    plan = replace(plan, detach=tuple(detach), delete=intent.delete and not failure)
    return Evaluation(replace(plan, warnings=(*plan.warnings, *left)), decision, failure)


async def evaluate_balancer(state: ServiceState, read: ReadSide, intent: Intent, priority: Priority) -> Plan:
    if intent.spec is None:
        return Plan(intent=intent)
    observed = await read.observer.current(state, intent.spec, priority)
    return plan_balancer(
        intent, observed, state.seen, read.shared.durable(state), read.scope, read.cluster.nodes
    )


def evaluate_targets(
    state: ServiceState,
    read: ReadSide,
    observed: Observed,
    explained: int | None = MOST_ENTRIES,
    skipped: Ids = EMPTY,
) -> TargetEvaluation:
    """`skipped` are adds that cannot be made now."""
    can, now, key = read.provider.capabilities, read.clock(), state.service.key
    foreign, room = read.shared.foreign(state, observed), observed.limit
    if room is not None:
        room = max(0, room - sum(target in observed.members for target in foreign))
    if skipped:  # an add that seemed to fail may have landed
        skipped = observed.members.lacking(skipped) | (skipped & observed.partial)
    timers = state.timers or _recalled_timers(state, read)
    local_at = state.cache.turned_local_at + can.notice_seconds
    members = replace(
        members_of(observed, can),
        room=room,
        rejected=state.rejections.targets | skipped,
        turning_local=now < local_at,
    )
    failing_open = can.fails_open and observed.spec.local and read.cluster.has_working_endpoint(key)
    if failing_open and observed.health.count(observed.members, EMPTY).none_healthy:
        lasts = observed.read_at >= timers.failing_since + can.start_seconds
        members = replace(members, traffic_before_check=True, blind=members.blind or lasts)
    decision = decide(read.cluster, key, members)
    observed = replace(observed, members=observed.members.rebased(decision.targets.base))
    inputs = PlanInputs(now=now, stale=read.stale(), foreign=foreign, can=can, explained=explained)
    plan = plan_targets(decision, observed, timers, inputs)
    if members.turning_local:
        plan = replace(plan, wake_at=min(plan.wake_at, local_at))
    if plan.health is PoolHealth.NONE_HEALTHY and may_fall_back(read.scope, state.service, observed.spec):
        plan = replace(plan, falls_back=True)
    return TargetEvaluation(plan, decision, observed)


def _recalled_timers(state: ServiceState, read: ReadSide) -> Timers:
    """After a restart, the waits that the record names start again."""
    record, until = read.shared.durable(state).record, read.clock() + read.cluster.rules.shrink_window
    recalled = Removals(until, record.shrinking_from, EMPTY) if record.shrinking_from else None
    return Timers(replaced=None if record.replacing else EMPTY, shrinking=Shrinking(recalled=recalled))


async def evaluate_detach(state: ServiceState, read: ReadSide, pool: str, priority: Priority) -> Detach:
    if refusal := read.scope.refusal(state.service.namespace, [pool]):  # a tenant can edit the record too
        raise Refused(refusal)
    spec = pool_spec(read.scope, state.service, pool, read.provider.capabilities)
    observed = await read.observer.read(spec, priority)
    return plan_detach(observed, read.shared.spared(state, observed), read.cluster.nodes)
