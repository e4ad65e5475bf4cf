"""Applying a plan's detach and delete: undoing what a Service had."""

import math

from msgspec.structs import replace

from lbsync.core.decide.spec import spec_for
from lbsync.core.model.events import EventReason
from lbsync.core.model.stored import NO_RECORD
from lbsync.core.plan.balancers import passthrough_address
from lbsync.core.plan.plan import Action, Detach
from lbsync.engine.services.drains import finish_drains
from lbsync.engine.services.evaluate import evaluate_detach
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.turn import Turn
from lbsync.engine.services.write_check import Blocked, WriteCheck

_POLL = 1.0
_HEIR_WAIT = 30.0
"""A wait for the heir that is worth a Warning. Normally its write to its Service wakes this one at once."""


async def tear_down(turn: Turn) -> Progress:
    progress = await detach(turn)
    turn.check()
    return progress & await _delete_owned(turn) if turn.intent.delete else progress


async def _delete_owned(turn: Turn) -> Progress:
    state, read, write, check = turn.state, turn.read, turn.write, _removal_check(turn)
    spec = spec_for(read.scope, state.service, None, read.provider.capabilities)
    if await read.observer.may_be_unseen(state, spec, turn.priority):
        # An adapter that cannot find it would report success.
        return Progress.unfinished(read.clock() + _POLL)
    await write.provider.turn(turn.priority)
    await write.provider.delete(read.scope.owner(state.service), check)
    write.reporter.balancer_diff(state.service, Action.DELETE)
    check()
    # After a change of class, the address may already be another controller's.
    if not state.seen.leaving and read.scope.has_class(state.service):
        await write.services.publish(state, passthrough_address(state.cache.observed))
    record = state.durable.record
    await write.services.save(state, record if record.pools else NO_RECORD, remove=write.services.names.owned)
    return Progress()


def _removal_check(turn: Turn) -> WriteCheck:
    """Asked at once too, so that nothing is read while nothing may be removed."""
    if turn.read.stale():
        message = "Clean-up waits until lbsync's watches have caught up with the API server (StaleWatch)."
        turn.warn((EventReason.REMOVAL_HELD, message))
    check = turn.check.for_removal()
    check()
    return check


async def detach(turn: Turn) -> Progress:
    """Takes this cluster's targets out of the pools that it is to leave."""
    state, write, intent = turn.state, turn.write, turn.intent
    attached, staying = write.services.names.attached, intent.pools
    if not intent.detach and (staying or attached not in state.service.finalizers):
        return Progress()
    if not staying and state.cache.observed and state.cache.observed.spec.attach:
        state.cache.discard()
    check, progress, gone = _removal_check(turn), Progress(), set()
    for pool in sorted(intent.detach):
        async with turn.alone_in(frozenset({pool})):
            plan = await evaluate_detach(state, turn.read, pool, turn.priority)
            turn.warn(*plan.warnings)
            progress &= _wait_for_heir(turn, plan) if plan.spared is None else await _leave(turn, plan, check)
        gone |= {each.ip for each in passthrough_address(plan.observed)}
    if not progress.finished:
        return progress
    check()
    state.awaits_heir_since = math.inf
    gone -= {each.ip for each in passthrough_address(state.cache.observed)}
    if gone and not state.seen.leaving and turn.read.scope.has_class(state.service):
        await write.services.publish(state, [each for each in state.service.ingress if each.ip not in gone])
    if staying:
        await write.services.save(state, replace(state.durable.record, pools=staying))
    else:
        await write.services.save(state, NO_RECORD, remove=attached)
    for pool in sorted(intent.detach):
        write.reporter.balancer_diff(state.service, Action.DETACH, pool)
    return progress


def _wait_for_heir(turn: Turn, plan: Detach) -> Progress:
    state, now = turn.state, turn.read.clock()
    state.awaits_heir_since = min(state.awaits_heir_since, now)
    if now >= state.awaits_heir_since + _HEIR_WAIT:
        for heir in turn.read.store.rivals(state, plan.observed.pools)[:1]:
            message = f"It waits for {heir.service.key} to take its targets over; see that Service's Events."
            turn.warn((EventReason.REMOVAL_HELD, message))
    return Progress.unfinished(now + _HEIR_WAIT)


async def _leave(turn: Turn, plan: Detach, check: WriteCheck) -> Progress:
    state, read, write, can = turn.state, turn.read, turn.write, turn.read.provider.capabilities
    unclaimed = check.only_while(
        lambda: read.shared.spared(state, plan.observed) == plan.spared, Blocked.PLAN_CHANGED
    )
    if plan.writable and not state.durable.unusable and state.cache.may_lag:
        # The read may not show the latest adds, and removing an absent target does no harm.
        absent = plan.observed.members.lacking(state.durable.record.targets) - plan.observed.draining
        unseen = sorted(absent.difference(plan.spared or ()))
        plan = replace(
            plan, remove=(*plan.remove, *(plan.observed.target(t, read.cluster.nodes) for t in unseen))
        )
    spec, size = plan.observed.spec, can.batch_size or len(plan.remove) or 1
    for start in range(0, len(plan.remove), size):
        batch = plan.remove[start : start + size]
        await write.provider.turn(turn.priority)
        try:
            await write.provider.update_targets(spec, (), batch, unclaimed)
        finally:
            read.observer.detaching(spec.attach or "", frozenset(each.id for each in batch))
        shown = tuple(each for each in batch if each.id in plan.observed.members)
        write.reporter.detached(state.service, replace(plan, remove=shown))
    draining = (*plan.draining, *plan.remove)
    if can.drain_poll is None or not draining:
        return Progress()
    check()
    left = await finish_drains(turn, spec, draining)
    return Progress.unfinished(read.clock() + can.drain_poll) if left else Progress()
