"""Creating and updating an owned load balancer."""

from lbsync.core.model.balancer import Balancer
from lbsync.core.plan.balancers import configure_action
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import Action
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.state import Retry
from lbsync.engine.services.turn import Turn
from lbsync.provider import Busy, ProviderError
from lbsync.util.backoff import backoff


async def configure(
    turn: Turn, observed: Observed, action: Action | None
) -> tuple[Balancer | None, Progress]:
    """If the load balancer exists, a failure here does not keep its backends from being synced."""
    state, services = turn.state, turn.write.services
    if action is Action.CREATE or not state.durable.may_own:  # the finalizer may have been wiped
        turn.check()
        await services.save(state, state.durable.record, add=services.names.owned)
    if state.configuring != observed.spec:
        state.configure, state.configuring = Retry(), observed.spec
    if action is Action.CREATE or (action and turn.read.clock() >= state.configure.at):
        observed = await _ensure(turn, action, observed)
    if observed.balancer and not configure_action(turn.intent, observed):
        state.configure = Retry()
    retry = state.configure
    if retry.error:
        turn.write.reporter.failure(state.reported, state.seen, retry.error, retry.failures)
    return observed.balancer, Progress(retry.at) if retry.failures else Progress()


async def _ensure(turn: Turn, action: Action, before: Observed) -> Observed:
    state, write, observer, clock = turn.state, turn.write, turn.read.observer, turn.read.clock
    await write.provider.turn(turn.priority)
    state.cache.discard()
    failures = state.configure.failures + 1
    pause = backoff(failures, first=1, most=120)
    began = clock()
    try:
        balancer = await write.provider.ensure(before.spec, turn.check)
    except ProviderError as error:
        if isinstance(error, Busy):  # no fault, so the next step should follow soon
            pause = min(pause, 5)
        state.configure = Retry(
            failures, clock() + (error.retry_after or 0) + pause, error.with_traceback(None)
        )
        if action is Action.CREATE or error.retry_after:
            raise
        return await observer.fresh(state, before.spec, turn.priority)
    finally:
        if action is Action.CREATE:
            state.cache.created()
    state.configure = Retry(failures, clock() + pause)  # cleared once it is seen configured
    write.reporter.balancer_diff(state.service, action)
    return state.cache.keep_read(observer.describe(before.spec, balancer, began))
