"""The steps, and what came of each."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from msgspec import Struct

from lbsync.app.verify_provider.calls import Calls, Interrupted
from lbsync.app.verify_provider.scratch import Scratch
from lbsync.core.decide.checks import describe_check
from lbsync.provider import Balancer, ConfigError, Health, Owner, ProviderError, Refused, Target
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first, plural

Result = Literal["ok", "skipped", "failed", "denied", "interrupted"]
Action = Callable[[], Awaitable[str]]
_LOOK_EVERY = 2.0
_ATTACH_HINT = "To verify a provider that only attaches, name a spare, empty pool with --attach."


class Step(Struct, frozen=True):
    name: str
    result: Result
    seconds: float
    message: str


class Report(Struct):
    steps: list[Step] = []
    warnings: list[str] = []
    left_behind: bool = False
    """Something may exist that would not without this command."""
    signal: int | None = None

    @property
    def passed(self) -> bool:
        return not self.signal and all(step.result in ("ok", "skipped") for step in self.steps)


class _Skipped(Exception):
    pass


class Steps:
    """Runs steps one after another, and keeps their results."""

    def __init__(self, calls: Calls, timeout: float, show: Callable[[str], None]) -> None:
        self.report = Report()
        self._calls = calls
        self._timeout = timeout
        self._show = show

    async def run(self, name: str, action: Action, *, after: bool = True, cleaning: bool = False) -> bool:
        """Returns whether it worked. `after` says whether the steps that it needs did."""
        if not (cleaning or all(step.result != "interrupted" for step in self.report.steps)) or not after:
            self.report.steps.append(Step(name, "skipped", 0, "An earlier step did not finish."))
            return False
        self._show(f"{name} ...")
        self._calls.begin_step(self._timeout, cleaning=cleaning)
        started = self._calls.clock()
        result: Result = "interrupted"
        message = ""
        try:
            result, message = "ok", await action()
        except _Skipped as why:
            result, message = "skipped", str(why)
        except ProviderError as error:
            result, message = "denied" if isinstance(error, ConfigError) else "failed", str(error)
        except Interrupted:
            pass
        finally:
            self.report.steps.append(Step(name, result, round(self._calls.clock() - started, 3), message))
        return result == "ok"

    async def connect(self) -> bool:
        async def action() -> str:
            await self._calls.open()
            return "The provider accepts its options and credentials."

        return await self.run("connect", action)


class Trial:
    def __init__(self, calls: Calls, steps: Steps, scratch: Scratch) -> None:
        self._calls = calls
        self._steps = steps
        self._report = steps.report
        self._spec = scratch.spec
        self._targets = scratch.targets

    async def run(self) -> None:
        steps, attached = self._steps, self._spec.attach
        connected = await steps.connect()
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
            name, undo = ("remove", self._empty) if attached else ("delete", self._delete)
            if await steps.run(name, undo, after=self._report.left_behind, cleaning=True):
                self._report.left_behind = False

    async def _create(self) -> str:
        self._report.left_behind = True
        try:
            made = await self._calls.ensure(self._spec)
        except Refused as refusal:
            if self._calls.capabilities.attach and not isinstance(refusal, ConfigError):
                refusal.args = (f"{str(refusal).rstrip('.')}. {_ATTACH_HINT}",)
            raise
        while not (made.configured and made.ingress):
            await self._calls.pause(_LOOK_EVERY, "the load balancer has no address, or not its settings")
            made = await self._calls.ensure(self._spec)
        self._note_warnings(made)
        return f"Its address is {join_first([each.ip or each.hostname or '' for each in made.ingress])}."

    async def _list(self) -> str:
        while not await _is_listed(self._calls, self._spec.owner):
            await self._calls.pause(_LOOK_EVERY, "the new load balancer is not listed")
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
        await self._calls.change(self._spec, self._targets, add=True)
        while missing := self._absent(self._targets, await self._look()):
            await self._calls.pause(_LOOK_EVERY, f"not yet a member: {missing}")
        return f"It holds {plural(len(self._targets), 'node')}."

    async def _health(self) -> str:
        can, started = self._calls.capabilities, self._calls.clock()
        if not can.health_poll:
            raise _Skipped("The provider does not report health.")
        check = describe_check(self._spec.health_check)
        while True:
            health = seen.health if (seen := await self._look()) else {}
            waited = self._calls.clock() - started
            failing = join_first([t.node for t in self._targets if health.get(t.id) != Health.HEALTHY])
            if not failing:
                slow = f" That took longer than the {format_duration(can.start_seconds)} that lbsync allows."
                return f"Each node passes {check}.{slow if waited > can.start_seconds else ''}"
            if not health and waited >= can.start_seconds:
                raise _Skipped("The provider reported no health for this load balancer.")
            why = f"not healthy: {failing}. Firewalls must admit {check}, and the node must answer it"
            if waited >= 2 * can.start_seconds:
                raise ProviderError(why)
            await self._calls.pause(can.health_poll, why)

    async def _drain(self) -> str:
        first, *others = self._targets
        left = await self._remove([first])
        if lost := self._absent(others, left):
            raise ProviderError(f"removing {first.node} also removed {lost}")
        return f"{first.node} has left, and its drain is over."

    async def _empty(self) -> str:
        await self._remove(self._targets)
        return "The pool is empty again."

    async def _delete(self) -> str:
        await delete(self._calls, self._spec.owner)
        return "The load balancer is gone."

    async def _remove(self, targets: Sequence[Target]) -> Balancer | None:
        drain_poll = self._calls.capabilities.drain_poll
        await self._calls.change(self._spec, targets, add=False)
        while True:
            if drain_poll:
                await self._calls.finish_drains(self._spec, targets)
            held = _all_ids(seen) if (seen := await self._look()) else set()
            if not (staying := [target.node for target in targets if target.id in held]):
                return seen
            await self._calls.pause(
                drain_poll or _LOOK_EVERY, f"still there or draining: {join_first(staying)}"
            )

    async def _look(self) -> Balancer | None:
        if seen := await self._calls.observe(self._spec):
            self._note_warnings(seen)
        return seen

    def _note_warnings(self, seen: Balancer) -> None:
        self._report.warnings = list(dict.fromkeys([*self._report.warnings, *seen.warnings]))

    @staticmethod
    def _absent(targets: Sequence[Target], seen: Balancer | None) -> str:
        members = {target.id for target in seen.targets} if seen else set()
        return join_first([target.node for target in targets if target.id not in members])


async def clean_up(calls: Calls, steps: Steps, cluster: str, class_name: str) -> None:
    """Deletes the scratch load balancers of earlier runs."""

    async def action() -> str:
        owners = await calls.list_owned(cluster, class_name)
        for owner in owners:
            await delete(calls, owner)
        return f"Deleted {plural(len(owners), 'scratch load balancer')}."

    await steps.run("delete", action, after=await steps.connect())


async def delete(calls: Calls, owner: Owner) -> None:
    await calls.delete(owner)
    while await _is_listed(calls, owner):
        await calls.pause(_LOOK_EVERY, f"{owner.namespace}/{owner.name} is still listed")
        await calls.delete(owner)


async def _is_listed(calls: Calls, owner: Owner) -> bool:
    return any(each.uid == owner.uid for each in await calls.list_owned(owner.cluster, owner.class_name))


def _all_ids(balancer: Balancer) -> set[str]:
    return {target.id for target in (*balancer.targets, *balancer.partial, *balancer.draining)}
