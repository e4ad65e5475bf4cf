"""Running steps: provider calls are retried as the engine would, and stop between two when asked to."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, TypeVar

from msgspec import Struct

from lbsync.engine.gateway.calls import Check, ProviderWriter
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.services.read_side import ReadSide
from lbsync.provider import Busy, ConfigError, Provider, ProviderError, Refused, TargetRejected, Throttled

T = TypeVar("T")
Result = Literal["ok", "skipped", "failed", "denied", "interrupted"]
Action = Callable[[], Awaitable[str]]
_RETRIES = 3
_LOOK_EVERY = 2.0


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


class Skipped(Exception):
    pass


class _Interrupted(Exception):
    pass


class Steps:
    """A call under way is never cut short: a lost request to create could take effect after the clean-up."""

    def __init__(
        self, provider: Provider, read: ReadSide, timeout: float, show: Callable[[str], None]
    ) -> None:
        self.report = Report()
        self.stop = asyncio.Event()
        self.clock = read.clock
        self.reader = read.provider
        self.writer = ProviderWriter(provider, read.gateway)
        self._timeout = timeout
        self._show = show
        self._deadline = 0.0
        self._cleaning = False

    async def run(self, name: str, action: Action, *, after: bool = True, cleaning: bool = False) -> bool:
        """Returns whether it worked. `after` says whether the steps that it needs did.

        Cleaning up goes on after an interrupt, and through any outage, until its time is over.
        """
        if not (cleaning or all(step.result != "interrupted" for step in self.report.steps)) or not after:
            self.report.steps.append(Step(name, "skipped", 0, "An earlier step did not finish."))
            return False
        self._show(f"{name} ...")
        started, message = self.clock(), ""
        self._deadline, self._cleaning = started + self._timeout, cleaning
        result: Result = "interrupted"
        try:
            with suppress(_Interrupted):
                result, message = "ok", await action()
        except Skipped as why:
            result, message = "skipped", str(why)
        except ProviderError as error:
            result, message = "denied" if isinstance(error, ConfigError) else "failed", str(error)
        finally:
            self.report.steps.append(Step(name, result, round(self.clock() - started, 3), message))
        return result == "ok"

    async def pause(self, waiting_for: str, seconds: float | None = None) -> None:
        seconds = seconds or _LOOK_EVERY
        if self.clock() + seconds > self._deadline:
            raise ProviderError(f"timed out: {waiting_for}")
        if self._cleaning:
            return await asyncio.sleep(seconds)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stop.wait(), seconds)

    async def write(self, call: Callable[[Check], Awaitable[T]]) -> T:
        async def in_turn() -> T:
            await self.writer.turn(Priority.CHANGE)
            return await call(lambda: None)  # there is no leadership to lose

        return await self.retried(in_turn)

    async def retried(self, call: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while self._cleaning or not self.stop.is_set():
            try:
                return await call()
            except (ConfigError, Refused, TargetRejected):
                raise
            except ProviderError as error:
                failures += not isinstance(error, Busy | Throttled)
                if failures > _RETRIES and not self._cleaning:
                    raise
                await self.pause(str(error), error.retry_after or min(max(failures, 1) ** 2 / 4, 10))
        raise _Interrupted
