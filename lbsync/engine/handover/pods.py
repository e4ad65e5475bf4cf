"""The leader's part in a pod's handover: for each namespace, gather the facts, plan, and write the steps."""

import asyncio
import math
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from functools import partial

import structlog
from msgspec.structs import replace

from lbsync.core.handover.facts import Facts
from lbsync.core.handover.mark import Cause, Phase
from lbsync.core.handover.model import Pod
from lbsync.core.handover.planner import plan_handovers
from lbsync.core.handover.reasons import HandoverReason
from lbsync.core.handover.steps import Step, finished
from lbsync.core.handover.timing import IDLE_NAMESPACE, MISSING_RIGHT, NEXT_RETRY
from lbsync.engine.handover.context import Context
from lbsync.engine.handover.interfaces import Pods
from lbsync.engine.handover.namespace import Namespace
from lbsync.engine.handover.slices import Slices
from lbsync.engine.report.log import BUG
from lbsync.engine.runtime.outcome import Outcome
from lbsync.engine.runtime.scheduler import Scheduler, Work
from lbsync.kube.access import ApiError
from lbsync.kube.resources.pods import POSSIBLY_ISOLATED, strays_in

log = structlog.get_logger()
_NAMESPACES_AT_ONCE, _WRITES_AT_ONCE = 32, 8
_PLANNED_AT_ONCE = 20
_LONGEST_PAUSE = 5.0


@dataclass(slots=True)
class _Open:
    namespace: Namespace
    slices: Slices
    busy_at: float
    refused_at: float = math.inf


class PodController:
    def __init__(self, context: Context, api: Pods) -> None:
        self._context, self._api = context, api
        self._open: dict[str, _Open] = {}
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._scheduler = Scheduler(self._contained, _NAMESPACES_AT_ONCE)
        self._loop = asyncio.get_running_loop()

    def touch(self, namespace: str) -> None:
        if namespace in self._open or self._has_marks(namespace):
            self._scheduler.touch(namespace)

    def touch_all(self) -> None:
        for namespace in self._open:
            self._scheduler.touch(namespace)

    async def run(self) -> None:
        context = self._context
        start = {*context.marked.pods.by_namespace, *filter(self._has_marks, context.services.namespaces())}
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._scheduler.run(sorted(start)))
                tasks.create_task(self._find_strays())
        finally:
            for each in self._open.values():
                each.namespace.close()

    async def _find_strays(self) -> None:
        """An isolated pod may have lost its mark while nobody watched."""
        for where in self._context.options.namespaces or [""]:
            try:
                strays = await self._api.find(
                    strays_in(where, self._context.names.mark), labelSelector=POSSIBLY_ISOLATED
                )
            except ApiError as error:
                self._context.reporter.trouble(str(error))
            else:
                for namespace in sorted({pod.namespace for pod in strays if pod}):
                    self._scheduler.touch(namespace)

    def _has_marks(self, namespace: str) -> bool:
        return namespace in self._context.marked.pods.by_namespace or bool(
            self._context.services.annotated(namespace)
        )

    async def _contained(self, work: Work) -> Outcome:
        """A failure in one namespace is reported there, and the others go on."""
        work.planned()
        try:
            return await self._turn(work.key)
        except ApiError as error:
            if error.status not in (404, 409, 429):  # a watch brings the news that is behind these
                self._context.reporter.trouble(f"namespace {work.key}: {error}")
            return Outcome.failed(longest_pause=_LONGEST_PAUSE)
        except Exception as error:
            log.exception("handover.failed", namespace=work.key)
            self._close(work.key)
            await self._let_go(work.key, f"{BUG}: {error!r}")
            return Outcome.failed(retry_after=_LONGEST_PAUSE)

    async def _turn(self, name: str) -> Outcome:
        context = self._context
        if name not in self._open:
            namespace = Namespace(name, context, self._api, partial(self._scheduler.touch, name))
            self._open[name] = _Open(namespace, Slices(namespace, context, self._api), context.clock())
        here = self._open[name]
        if self._has_marks(name) or here.namespace.in_handover():
            here.busy_at = context.clock()
        elif context.clock() >= here.busy_at + IDLE_NAMESPACE:
            self._close(name)
            self._scheduler.forget(name)
            return Outcome.done()
        problem = context.problem(name) or here.namespace.problem
        here.refused_at = (
            min(here.refused_at, context.clock()) if "missing permission" in problem else math.inf
        )
        if problem:
            if context.clock() >= here.refused_at + MISSING_RIGHT:
                await self._let_go(name, problem)
            return Outcome.blocked(self._loop.time() + 1)
        facts = await here.namespace.facts()
        steps = []
        for step in plan_handovers(facts):
            steps.append(step)
            if len(steps) % _PLANNED_AT_ONCE == 0:
                await asyncio.sleep(0)  # the webhook shares the event loop
        context.pools.follow(name, _readings_needed(facts, steps))
        writes = [here.slices.write(key, uids) for key, uids in here.slices.outdated().items()]
        writes += [self._apply(step, facts, here.namespace) for step in steps if step.writes or step.remove]
        await self._side_by_side(writes)
        again_at = min((step.again_at for step in steps), default=here.busy_at + IDLE_NAMESPACE)
        return Outcome.waiting(self._loop.time() + again_at - context.clock() + 1e-3)

    async def _apply(self, step: Step, facts: Facts, namespace: Namespace | None) -> None:
        pod, deletes = step.pod, step.mark is not None and step.mark.cause is Cause.DELETION
        if step.writes:
            try:
                pod = await (self._delete(step) if step.remove and deletes else self._api.write(step))
            except ApiError as error:
                if namespace and (step.adopter or step.lifetime) and error.status in (400, 403, 422):
                    namespace.not_isolated[pod.uid] = str(error)  # as by an admission policy
                raise
            self._context.marked.pods.written(pod)
            if namespace:
                namespace.pods.written(pod)
            services = [each for each in facts.services if pod.name in each.endpoints]
            self._context.reporter.step("pod", step, services)
        if step.remove and not pod.terminating:
            await (self._api.delete(pod) if deletes else self._api.evict(pod))

    async def _delete(self, step: Step) -> Pod:
        """A last write would wake the controller, which may ask for another pod just as this one goes."""
        try:
            return await self._api.delete(step.pod)
        except ApiError:
            return await self._api.write(step)  # so that the controller's next request is admitted

    async def _let_go(self, name: str, why: str) -> None:
        """lbsync cannot look after the namespace's pods, so none is held in vain. It decides nothing."""
        now, message = self._context.clock(), f"It may go at once, which can lose requests: {why}"
        for pod in [
            pod for pod in self._context.marked.pods if pod.namespace == name and not pod.terminating
        ]:
            assert pod.mark
            step = Step(pod=pod, mark=pod.mark, remove=now >= pod.mark.phase_at + NEXT_RETRY)
            if pod.mark.phase is not Phase.FINISH:
                step = finished(replace(step, remove=False), now, HandoverReason.FAILED, message)
            try:
                await self._apply(step, Facts(now=now), None)
            except ApiError as error:
                self._context.reporter.trouble(f"namespace {name}: {error}")

    async def _side_by_side(self, writes: Iterable[Awaitable[None]]) -> None:
        """One pod that cannot be written must not stop the others, so a failure is raised only at the end."""

        async def paced(write: Awaitable[None]) -> None:
            async with self._writes:
                await write

        for result in await asyncio.gather(*map(paced, writes), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    def _close(self, name: str) -> None:
        self._context.pools.follow(name, {})
        if here := self._open.pop(name, None):
            here.namespace.close()


def _readings_needed(facts: Facts, steps: list[Step]) -> dict[str, float]:
    """By Service, the time after which its pool must have been read."""
    times = {step.pod.name: step.mark.out_at or step.mark.since for step in steps if step.mark}
    pools = (each for each in facts.services if each.pool and each.service.local)
    found = {each.service.key: [at for name, at in times.items() if name in each.endpoints] for each in pools}
    return {key: max(each) for key, each in found.items() if each}
