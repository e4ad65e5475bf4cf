"""The reconciler that writes. It applies each part of a Service's plan in a safe order."""

from lbsync.core.decide.intent import Goal
from lbsync.core.model.balancer import BalancerSpec, Owner
from lbsync.core.plan.balancers import may_tear_down
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.runtime.scheduler import Work
from lbsync.engine.services.configure import configure
from lbsync.engine.services.evaluate import SIDE_FAILURES, evaluate_balancer
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.publishing import (
    clear_conditions,
    publish_conditions,
    publish_owned,
    publish_passthrough,
)
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.targets import sync_targets
from lbsync.engine.services.teardown import detach, tear_down
from lbsync.engine.services.turn import Turn, WriteSide


class LiveReconciler:
    def __init__(self, write: WriteSide) -> None:
        self._write = write

    async def reconcile(self, state: ServiceState, work: Work) -> Progress:
        write = self._write
        write.services.remember(state)
        if state.durable.released:
            return Progress()
        intent = write.read.intent(state)
        turn = Turn(state, work, intent, write.read, write, write.check.for_service(state))
        turn.warn(*intent.warnings)
        if intent.abandon:
            write.services.forget_pools(state)
        if intent.spec:
            return await (_own if intent.goal is Goal.OWN else _attach)(turn, intent.spec)
        return await _let_go(turn)

    async def publish_status(self, state: ServiceState) -> None:
        await publish_conditions(state, self._write)

    async def delete_orphan(self, owner: Owner) -> None:
        await self._write.provider.turn(Priority.BACKGROUND)
        await self._write.provider.delete(owner, self._write.check.for_removal())
        self._write.reporter.orphan_deleted(owner)


async def _own(turn: Turn, spec: BalancerSpec) -> Progress:
    if spec.standby and not spec.published:
        turn.state.cache.clear()
        return Progress()  # the leader chooses the address
    try:
        progress = await detach(turn)
    except SIDE_FAILURES as error:
        progress = Progress(failure=error)
    turn.check()
    plan = await evaluate_balancer(turn.state, turn.read, turn.intent, turn.priority)
    turn.warn(*plan.warnings)
    if plan.observed is None:
        turn.write.reporter.idle(turn.state.reported)
        return progress
    balancer, configured = await configure(turn, plan.observed, plan.configure)
    if balancer is None:
        return progress
    synced = await sync_targets(turn, spec)
    turn.check()
    if not synced.failure or ((observed := turn.state.cache.observed) and observed.members):
        await publish_owned(turn, balancer)
    return progress & configured & synced


async def _attach(turn: Turn, spec: BalancerSpec) -> Progress:
    state, intent = turn.state, turn.intent
    async with turn.alone_in(intent.pools):
        plan = await evaluate_balancer(state, turn.read, intent, turn.priority)
        turn.warn(*plan.warnings)
        if plan.observed is None:
            turn.write.reporter.idle(state.reported)
            return Progress()
        if intent.pools - state.durable.record.pools:  # nodes drop its packets until they know the address
            turn.check()
            await publish_passthrough(turn, plan.observed)
        progress = await sync_targets(turn, spec)
    turn.check()
    await publish_passthrough(turn, plan.observed)
    if progress.failure or not may_tear_down(intent, serving=state.durable.record.serving):
        return progress
    return progress & await tear_down(turn)


async def _let_go(turn: Turn) -> Progress:
    state, write = turn.state, turn.write
    state.cache.clear()
    state.timers = None
    write.reporter.idle(state.reported)
    if turn.intent.goal is Goal.RELEASE:
        await clear_conditions(state, write)
        progress = await tear_down(turn)
        if state.seen.leaving and progress.finished:
            write.services.released(state)
        return progress
    if state.seen.missing:
        write.reporter.service_missing(state.service)
    if state.seen.vanished:  # nobody can mend it now, so it is left as an orphan
        write.services.released(state)
    return Progress()
