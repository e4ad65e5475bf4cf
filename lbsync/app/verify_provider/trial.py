"""The steps of a trial."""

from collections.abc import Sequence
from functools import partial

from lbsync.app.verify_provider.scratch import CLASS, Scratch
from lbsync.app.verify_provider.steps import Skipped, Steps
from lbsync.core.decide.checks import describe_check
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.provider import Balancer, ConfigError, Health, Owner, ProviderError, Refused, Target
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first, plural

_ATTACH_HINT = "To verify a provider that only attaches, name a spare, empty pool with --attach."


class Trial:
    def __init__(self, steps: Steps, scratch: Scratch) -> None:
        self._steps = steps
        self._report = steps.report
        self._can = steps.reader.capabilities
        self._spec = scratch.spec
        self._targets = scratch.targets

    async def run(self) -> None:
        steps, attached = self._steps, self._spec.attach
        connected = await _connect(steps)
        try:
            if attached:
                exists = await steps.run("read", self._read_pool, after=connected)
            else:
                exists = await steps.run("create", self._create, after=connected)
                await steps.run("list", self._list, after=exists)
            added = await steps.run("add", self._add, after=exists)
            await steps.run("health", self._health, after=added)
            await steps.run("drain", self._drain, after=added)
        finally:
            name = "remove" if attached else "delete"
            if await steps.run(name, self._undo, after=self._report.left_behind, cleaning=True):
                self._report.left_behind = False

    async def _create(self) -> str:
        self._report.left_behind = True
        ensure = partial(self._steps.writer.ensure, self._spec)
        try:
            made = await self._steps.write(ensure)
        except Refused as refusal:
            if self._can.attach and not isinstance(refusal, ConfigError):
                refusal.args = (f"{str(refusal).rstrip('.')}. {_ATTACH_HINT}",)
            raise
        while not (made.configured and made.ingress):
            await self._steps.pause("the load balancer has no address, or not its settings")
            made = await self._steps.write(ensure)
        self._note_warnings(made)
        return f"Its address is {join_first([each.ip or each.hostname or '' for each in made.ingress])}."

    async def _list(self) -> str:
        while not await _is_listed(self._steps, self._spec.owner):
            await self._steps.pause("the new load balancer is not listed")
        return "It is listed with its owner, so orphans would be found."

    async def _read_pool(self) -> str:
        if (pool := await self._look()) is None:
            raise ProviderError(f"there is no pool {self._spec.attach}")
        if held := _all_ids(pool):
            raise ProviderError(
                f"the pool holds {join_first(sorted(held))}, and may be in use; use an empty one"
            )
        return "The pool exists, and is empty."

    async def _add(self) -> str:
        self._report.left_behind = True
        await self._change(self._targets, add=True)
        while missing := self._absent(self._targets, await self._look()):
            await self._steps.pause(f"not yet a member: {missing}")
        return f"It holds {plural(len(self._targets), 'node')}."

    async def _health(self) -> str:
        can, started = self._can, self._steps.clock()
        if not can.health_poll:
            raise Skipped("The provider does not report health.")
        check = describe_check(self._spec.health_check)
        while True:
            health = seen.health if (seen := await self._look()) else {}
            waited = self._steps.clock() - started
            failing = join_first([t.node for t in self._targets if health.get(t.id) != Health.HEALTHY])
            if not failing:
                slow = f" That took longer than the {format_duration(can.start_seconds)} that lbsync allows."
                return f"Each node passes {check}.{slow if waited > can.start_seconds else ''}"
            if not health and waited >= can.start_seconds:
                raise Skipped("The provider reported no health for this load balancer.")
            why = f"not healthy: {failing}. Firewalls must admit {check}, and the node must answer it"
            if waited >= 2 * can.start_seconds:
                raise ProviderError(why)
            await self._steps.pause(why, can.health_poll)

    async def _drain(self) -> str:
        first, *others = self._targets
        left = await self._remove([first])
        if lost := self._absent(others, left):
            raise ProviderError(f"removing {first.node} also removed {lost}")
        return f"{first.node} has left, and its drain is over."

    async def _undo(self) -> str:
        if self._spec.attach:
            await self._remove(self._targets)
            return "The pool is empty again."
        await _delete(self._steps, self._spec.owner)
        return "The load balancer is gone."

    async def _remove(self, targets: Sequence[Target]) -> Balancer | None:
        await self._change(targets, add=False)
        while True:
            if self._can.drain_poll:
                await self._steps.write(partial(self._steps.writer.finish_drains, self._spec, targets))
            held = _all_ids(seen) if (seen := await self._look()) else set()
            if not (staying := join_first([target.node for target in targets if target.id in held])):
                return seen
            await self._steps.pause(f"still there or draining: {staying}", self._can.drain_poll)

    async def _change(self, targets: Sequence[Target], *, add: bool) -> None:
        size = self._can.batch_size or len(targets)
        for batch in (targets[start : start + size] for start in range(0, len(targets), size)):
            joining, leaving = (batch, ()) if add else ((), batch)
            await self._steps.write(partial(self._steps.writer.update_targets, self._spec, joining, leaving))

    async def _look(self) -> Balancer | None:
        if seen := await self._steps.retried(
            partial(self._steps.reader.observe, self._spec, Priority.CHANGE)
        ):
            self._note_warnings(seen)
        return seen

    def _note_warnings(self, seen: Balancer) -> None:
        self._report.warnings = list(dict.fromkeys([*self._report.warnings, *seen.warnings]))

    @staticmethod
    def _absent(targets: Sequence[Target], seen: Balancer | None) -> str:
        members = {target.id for target in seen.targets} if seen else set()
        return join_first([target.node for target in targets if target.id not in members])


async def clean_up(steps: Steps, cluster: str) -> None:
    """Deletes the scratch load balancers of earlier runs."""

    async def action() -> str:
        owners = await _scratch_owners(steps, cluster)
        for owner in owners:
            await _delete(steps, owner)
        return f"Deleted {plural(len(owners), 'scratch load balancer')}."

    await steps.run("delete", action, after=await _connect(steps))


async def _connect(steps: Steps) -> bool:
    async def action() -> str:
        await steps.retried(steps.reader.open)
        return "The provider accepts its options and credentials."

    return await steps.run("connect", action)


async def _delete(steps: Steps, owner: Owner) -> None:
    while True:
        await steps.write(partial(steps.writer.delete, owner))
        if not await _is_listed(steps, owner):
            return
        await steps.pause(f"{owner.namespace}/{owner.name} is still listed")


async def _is_listed(steps: Steps, owner: Owner) -> bool:
    return any(each.uid == owner.uid for each in await _scratch_owners(steps, owner.cluster))


async def _scratch_owners(steps: Steps, cluster: str) -> Sequence[Owner]:
    return await steps.retried(partial(steps.reader.list_owned, cluster, CLASS))


def _all_ids(balancer: Balancer) -> set[str]:
    return {target.id for target in (*balancer.targets, *balancer.partial, *balancer.draining)}
