"""Ending the drains of removed targets, where the provider does not do that by itself."""

from collections.abc import Sequence

from msgspec.structs import replace

from lbsync.core.model.balancer import BalancerSpec, Target
from lbsync.core.model.target_set import Ids
from lbsync.engine.services.evaluate import TargetEvaluation
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.turn import Turn


async def poll_drains(turn: Turn, planned: TargetEvaluation) -> Progress:
    state, read, (plan, decision, observed) = turn.state, turn.read, planned
    poll = read.provider.capabilities.drain_poll
    # A pod that is still terminating may finish its connections, so its node's deadline does not run yet.
    draining = frozenset(t for t in observed.draining - plan.foreign if not decision.is_terminating(t))
    if poll is None or not draining or read.stale():
        return Progress()
    if read.clock() < state.poll_drains_at:
        return Progress(state.poll_drains_at)
    targets = [observed.target(target, read.cluster.nodes) for target in sorted(draining)]
    left = await finish_drains(turn, observed.spec, targets)
    state.poll_drains_at = read.clock() + poll
    if cached := state.cache.observed:
        state.cache.keep(replace(cached, draining=cached.draining - (draining - left)))
    if left != draining and (observed.spec.local or observed.spec.attach):
        return Progress(read.clock())  # the node may come back now, or be dropped from the record
    return Progress(state.poll_drains_at) if left else Progress()


async def finish_drains(turn: Turn, spec: BalancerSpec, targets: Sequence[Target]) -> Ids:
    """Returns those that are still draining."""
    write = turn.write
    await write.provider.turn(turn.priority)
    left = frozenset(
        t.id for t in await write.provider.finish_drains(spec, targets, turn.check.for_removal())
    )
    write.reporter.drained(turn.state.service, [t.node or t.id for t in targets if t.id not in left])
    return left
