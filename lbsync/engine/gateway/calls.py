"""Provider calls, each with a share of the budget, a time-out and a count. Reads apart from writes."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from lbsync.core.model.stored import MOST_POOLS
from lbsync.engine.gateway.rate_limit import Priority, RateLimiter
from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Busy,
    Owner,
    Provider,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
    Throttled,
    permits,
)
from lbsync.util.phrases import printable

T = TypeVar("T")
Check = Callable[[], None]
OnCall = Callable[[str, str, float], None]
"""Told the method, the outcome and the seconds taken."""

LONGEST_RETRY_AFTER = 900.0
_READS = ("open", "observe", "list_owned")
_LONGEST_ERROR = 800
_OUTCOMES = ((Throttled, "throttled"), (Busy, "busy"), (Refused, "refused"), (TargetRejected, "rejected"))
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=Bearer )[\w.~+/=-]+|(?<=Basic )[\w+/=]{8,}")


class Gateway:
    """What reads and writes share."""

    def __init__(self, limiter: RateLimiter, timeout: float, on_call: OnCall) -> None:
        self.limiter = limiter
        self._timeout = timeout
        self._on_call = on_call
        self._throttled: set[tuple[str, str]] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def call(self, method: str, subject: str, call: Callable[[], Awaitable[T]], check: Check) -> T:
        """The caller has paid for the first request. `check` raises if a write may not go out."""
        # Adapters are promised one call at a time for a Service.
        async with self._locks.setdefault(subject, asyncio.Lock()):
            if method not in _READS:
                check()
            return await self._call(method, subject, call, check)

    async def _call(self, method: str, subject: str, call: Callable[[], Awaitable[T]], check: Check) -> T:
        clock = asyncio.get_running_loop().time
        limit = asyncio.timeout(self._timeout)
        paid, finished, waiting, left = True, False, 0, 0.0
        denial: Exception | None = None

        async def issue(write: bool) -> None:
            nonlocal paid, waiting, left, denial
            if not paid:
                if not (waiting or finished or limit.expired()):
                    left = (limit.when() or 0) - clock()
                    limit.reschedule(None)
                waiting += 1
                try:
                    await self.limiter.take(Priority.UNDER_WAY)
                finally:
                    waiting -= 1
                    if not (waiting or finished or limit.expired()):
                        limit.reschedule(clock() + left)
            paid = False
            try:
                if write:
                    check()
            except Exception as error:
                denial = error
                raise

        def time_left() -> float:
            return left if (end := limit.when()) is None else end - clock()

        started = clock()
        try:
            # In this order, or the cancelled timer's copy of the context would keep the whole turn in memory.
            async with limit:
                with permits.issuing(issue, time_left):
                    result = await call()
        except Exception as error:
            if denial:
                raise denial from None
            failure = self.failure(method, error, timed_out=limit.expired())
            self._count_failure(method, subject, failure, limit.expired(), clock() - started)
            raise failure from None
        finally:
            finished = True
        self._throttled.discard((method, subject))
        self.limiter.succeeded()
        self._on_call(method, "success", clock() - started)
        return result

    def failure(self, method: str, error: Exception, *, timed_out: bool) -> ProviderError:
        if timed_out:
            return ProviderError(f"the provider did not answer {method} within {self._timeout:g} s")
        if not isinstance(error, ProviderError):  # an adapter's bug must not stop the other Services
            error = ProviderError(f"the provider failed in {method}: {type(error).__name__}: {error}")
        text = _CREDENTIALS.sub("***", " ".join(str(error)[: 10 * _LONGEST_ERROR].split()))
        error.args = (printable(text[:_LONGEST_ERROR]),)
        if error.retry_after is not None:
            error.retry_after = min(error.retry_after, LONGEST_RETRY_AFTER)
        return error

    def _count_failure(
        self, method: str, subject: str, error: ProviderError, timed_out: bool, seconds: float
    ) -> None:
        # A call that is throttled every time would otherwise keep pausing all the others.
        if isinstance(error, Throttled) and (method, subject) not in self._throttled:
            self._throttled.add((method, subject))
            self.limiter.throttled(error.retry_after)
        outcome = next((name for kind, name in _OUTCOMES if isinstance(error, kind)), "error")
        self._on_call(method, "timeout" if timed_out else outcome, seconds)


class _Calls:
    def __init__(self, provider: Provider, gateway: Gateway) -> None:
        self.capabilities = provider.capabilities
        self._provider = provider
        self._gateway = gateway


class ProviderReader(_Calls):
    def pools(self, attach: str) -> frozenset[str]:
        """Raises Refused, whatever goes wrong: a tenant's annotation must not end the process."""
        try:
            pools = frozenset(self._provider.pools(attach))
        except Exception as error:
            raise Refused(str(self._gateway.failure("pools", error, timed_out=False))) from None
        if len(pools) > MOST_POOLS:
            raise Refused(f"the annotation names {len(pools)} pools, and the limit is {MOST_POOLS}")
        return pools

    def forget(self, owner: Owner) -> None:
        with suppress(Exception):  # an adapter's bug must not stop the other Services
            self._provider.forget(owner)

    async def open(self) -> None:
        await self._read("open", "", self._provider.open, Priority.CHANGE)

    async def observe(self, spec: BalancerSpec, priority: Priority) -> Balancer | None:
        balancer = await self._read("observe", spec.owner.uid, lambda: self._provider.observe(spec), priority)
        owner = balancer.owner if balancer else None
        if balancer and not spec.attach and (owner is None or owner.identity != spec.owner.identity):
            raise Refused(
                "the provider's load balancer for this Service has another owner, and is left alone"
            )
        return balancer

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        owners = await self._read(
            "list_owned", "", lambda: self._provider.list_owned(cluster, class_name), Priority.BACKGROUND
        )
        return [owner for owner in owners if (owner.cluster, owner.class_name) == (cluster, class_name)]

    async def _read(
        self, method: str, subject: str, call: Callable[[], Awaitable[T]], priority: Priority
    ) -> T:
        def no_write() -> None:
            raise ProviderError(f"the provider tried to write during {method}, and was stopped")

        await self._gateway.limiter.take(priority)
        return await self._gateway.call(method, subject, call, no_write)


class ProviderWriter(_Calls):
    """Await `turn` first, and decide what to write only after it: the wait may be long."""

    async def turn(self, priority: Priority) -> bool:
        """Returns whether it had to wait."""
        return await self._gateway.limiter.take(priority)

    async def ensure(self, spec: BalancerSpec, check: Check) -> Balancer:
        return await self._gateway.call("ensure", spec.owner.uid, lambda: self._provider.ensure(spec), check)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target], check: Check
    ) -> None:
        await self._gateway.call(
            "update_targets", spec.owner.uid, lambda: self._provider.update_targets(spec, add, remove), check
        )

    async def finish_drains(
        self, spec: BalancerSpec, targets: Sequence[Target], check: Check
    ) -> Sequence[Target]:
        return await self._gateway.call(
            "finish_drains", spec.owner.uid, lambda: self._provider.finish_drains(spec, targets), check
        )

    async def delete(self, owner: Owner, check: Check) -> None:
        await self._gateway.call("delete", owner.uid, lambda: self._provider.delete(owner), check)
