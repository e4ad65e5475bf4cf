"""Asking the provider what it holds, read-only, for the one-shot commands."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from msgspec.structs import replace

from lbsync.app.service_summary import ServiceSummary, summary_of, summary_of_plan
from lbsync.app.snapshot import Progress, Snapshot
from lbsync.core.decide.spec import spec_for
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.model.objects import Service
from lbsync.core.plan.plan import TargetPlan
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.handover.pools import provider_times
from lbsync.engine.report.metrics import Metrics
from lbsync.engine.services.evaluate import Evaluation, evaluate, evaluate_targets
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.state import ServiceState
from lbsync.provider import ConfigError, ProviderError, Refused, load_provider
from lbsync.settings.groups import Settings
from lbsync.util.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
_PAUSES = (0.25, 0.5, 1.0)
_LONGEST_WAIT = 30


class ProviderSession:
    def __init__(self, new_read_side: Callable[[], ReadSide]) -> None:
        self._new_read_side = new_read_side
        self.read = new_read_side()

    @property
    def balancer_times(self) -> BalancerTimes:
        return provider_times(self.read.provider.capabilities, standby_sync=False)

    def start_over(self, snapshot: Snapshot) -> None:
        """Forgets everything, but keeps the provider open."""
        self.read = self._new_read_side()
        self.take_in(snapshot)

    def take_in(self, snapshot: Snapshot) -> None:
        self.read.cluster.replace_nodes(snapshot.nodes)
        self.read.cluster.replace_slices(snapshot.slices)
        # Hand-written manifests have no UID, and so no load balancer yet.
        self.read.store.replace(
            [s if s.uid else replace(s, uid=f"no-uid-{s.key}") for s in snapshot.services]
        )

    async def summaries(
        self, services: Sequence[Service], every_balancer: bool, progress: Progress
    ) -> dict[str, ServiceSummary]:
        """By Service, for those that this instance looks after."""

        async def one(state: ServiceState) -> ServiceSummary:
            service, cluster = state.service, self.read.cluster
            try:
                evaluation = await patiently(lambda: self._evaluate(state, frozen_too=every_balancer))
            except ProviderError as error:
                if every_balancer:
                    return replace(summary_of(cluster, service, None), failure=str(error))
                error.args = (f"{service.key}: {error}",)
                raise
            return summary_of_plan(cluster, service, evaluation.plan, evaluation.decision)

        known = self.read.store.by_key
        states = [known[service.key] for service in services if service.key in known]
        return {each.service.key: each for each in await self.each(states, one, progress)}

    async def each(
        self, items: Iterable[T], work: Callable[[T], Awaitable[R]], progress: Progress = lambda _: None
    ) -> list[R]:
        slots = asyncio.Semaphore(self.read.options.concurrency)
        done = 0

        async def one(item: T) -> R:
            nonlocal done
            async with slots:
                result = await work(item)
            done += 1
            progress(f"Reading load balancers: {done} of {len(tasks)}")
            return result

        tasks = [asyncio.create_task(one(item)) for item in items]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _evaluate(self, state: ServiceState, *, frozen_too: bool) -> Evaluation:
        """An evaluation by itself does not read a frozen load balancer."""
        read, service = self.read, state.service
        evaluation = await evaluate(state, read, Priority.BACKGROUND, explained=None)
        if evaluation.plan.intent.spec or not frozen_too:
            return evaluation
        pool = state.seen.options.attach if read.scope.names.attached in service.finalizers else None
        allowed = pool and not read.scope.refusal(service.namespace, read.provider.pools(pool))
        if not (allowed or read.scope.names.owned in service.finalizers):
            return evaluation
        spec = spec_for(read.scope, service, pool if allowed else None, read.provider.capabilities)
        observed = await read.observer.read(spec, Priority.BACKGROUND)
        targets, decision, observed = evaluate_targets(state, read, observed)
        only_health = TargetPlan(health_count=targets.health_count)
        return Evaluation(replace(evaluation.plan, observed=observed, targets=only_health), decision)


@asynccontextmanager
async def open_session(settings: Settings, snapshot: Snapshot) -> AsyncIterator[ProviderSession]:
    provider = load_provider(settings.required_provider(), settings.provider_options)
    scope = replace(settings.scope, cluster=settings.scope.cluster or snapshot.cluster_uid)
    if not scope.cluster:
        raise InputError(
            "--provider with -f needs --cluster-name; the controller's default is what this prints: "
            "kubectl get namespace kube-system -o jsonpath={.metadata.uid}"
        )
    session = ProviderSession(
        lambda: ReadSide(provider, settings.rules, scope, settings.engine, Metrics(), stale=lambda: False)
    )
    try:
        await patiently(session.read.provider.open)
        session.take_in(snapshot)
        yield session
    finally:
        await provider.close()


async def patiently(call: Callable[[], Awaitable[R]]) -> R:
    """Retries a few times, but someone is waiting for the command, so not for long."""
    for pause in _PAUSES:
        try:
            return await call()
        except ProviderError as error:
            if isinstance(error, ConfigError | Refused) or (error.retry_after or 0) > _LONGEST_WAIT:
                raise
            await asyncio.sleep(error.retry_after or pause)
    return await call()
