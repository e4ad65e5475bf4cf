"""Answering a request to let a pod go. Retries, and pods behind no Service, are answered from memory."""

import asyncio
from collections.abc import Iterable
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover import admit
from lbsync.core.handover.admit import NO_SERVICE, Effect, Exemption
from lbsync.core.handover.facts import Facts, Held
from lbsync.core.handover.mark import Cause, new_mark
from lbsync.core.handover.model import Pod, Workload
from lbsync.core.handover.nodes import blocking_pod, sentinel_exemption
from lbsync.core.handover.reasons import HandoverReason
from lbsync.core.handover.steps import Step
from lbsync.engine.handover.context import Context
from lbsync.engine.handover.interfaces import Pods
from lbsync.kube.access import ApiError
from lbsync.kube.resources.nodes import NODES
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, shared_claims_in, workloads_in
from lbsync.kube.terminating import NO_WEBHOOK
from lbsync.util.phrases import join_first

_ATTEMPTS = 3
_AT_ONCE = 8  # each one more would cost a new connection to the API server, just when time is short


class Request(Struct, frozen=True, kw_only=True):
    cause: Cause
    namespace: str
    name: str
    uid: str = ""
    """An eviction's precondition, if it has one."""
    grace: int | None = None
    dry_run: bool = False
    pod: Pod | None = None
    """A deletion carries it."""


Answer = Exemption | str
"""Why the pod may go, or else what it waits for."""


class Unavailable(Exception):
    """This replica cannot hold the pod, so the request is admitted."""


class Admission:
    """Every replica runs one. The only thing that it writes is the note of a request, in the pod's mark."""

    def __init__(self, context: Context, api: Pods) -> None:
        self._context, self._api = context, api
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def answer(self, request: Request) -> Answer:
        """Raises Unavailable or ApiError."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self._answer(request)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                request = replace(request, pod=await self._read(request))
        return await self._answer(request)

    def failed(self, request: Request, failure: str) -> None:
        """Tells the Services that a pod of theirs went without a handover."""
        if request.dry_run:
            return
        if services := self._context.services.views(request.namespace, [request.name]):
            pod = request.pod or Pod(namespace=request.namespace, name=request.name)
            message = f"Its {request.cause} was not held, which can lose requests: {failure}"
            self._context.reporter.say(pod, services, HandoverReason.FAILED, message)

    async def _answer(self, request: Request) -> Answer:
        context, namespace, name = self._context, request.namespace, request.name
        sentinel = context.marked.sentinels.get(namespace, name)
        known = sentinel or context.marked.pods.get(namespace, name)
        problem = context.problem(None if sentinel else namespace)
        if problem and not known:
            raise Unavailable(problem)
        piece = context.services.any_slice(namespace) if request.dry_run and not problem else None
        if piece and not await self._api.can_show(piece.key):  # this is how `doctor` finds out
            raise Unavailable(NO_WEBHOOK)
        if not (known or context.services.views(namespace, [name])):
            return Exemption(NO_SERVICE)
        # The leader's own eviction names a UID, and follows its last write at once.
        pod = request.pod or (known if known and not (problem or request.uid) else await self._read(request))
        if pod is None or request.uid not in ("", pod.uid):
            return Exemption("it does not exist")
        if pod.terminating or (request.cause is Cause.DELETION and (pod.disrupted or sentinel)):
            return Exemption("it is going anyway")
        if pod.mark:
            return await self._again(request, context.marked.pods.clamped(pod))
        if problem:
            raise Unavailable(problem)
        async with self._slots:
            return await (self._first_for_sentinel(request, pod) if sentinel else self._first(request, pod))

    async def _again(self, request: Request, pod: Pod) -> Answer:
        assert pod.mark
        now = self._context.clock()
        if (noted := admit.asked_again(pod.mark, request.cause, now)) != pod.mark and not request.dry_run:
            self._context.marked.pods.written(await self._api.write(Step(pod=pod, mark=noted)))
        return admit.release(pod.mark, request.cause, now) or pod.mark.waiting_for

    async def _first(self, request: Request, pod: Pod) -> Answer:
        held = admit.request(pod, request.cause, await self._facts(pod, request.cause))
        if admit.needs_other_pods(held):
            selectors = (each.service.selector.items() for each in held.services)
            texts = {",".join(f"{key}={value}" for key, value in each) for each in selectors if each}
            held = await self._with_pods(held, texts)
        if exemption := admit.exemption(held):
            if exemption.effect is Effect.LOSSY and not request.dry_run:
                message = f"It goes at once, which loses requests, because {exemption.why}."
                self._context.reporter.say(pod, held.services, HandoverReason.NO_REPLACEMENT, message)
                self._context.reporter.finished("pod", "forced")
            return exemption
        if admit.most_at_once(held) is None:
            return await self._hold(request, held)
        # The marks are read afresh, since the other replica may have written one a moment ago.
        async with self._turns.setdefault(pod.namespace, asyncio.Lock()):
            held = await self._with_pods(held, [self._context.names.mark])
            if ahead := admit.pods_ahead(held):
                return f"the handover of {join_first(ahead)} to end"
            return await self._hold(request, held)

    async def _first_for_sentinel(self, request: Request, pod: Pod) -> Answer:
        if blocked_by := blocking_pod(pod.node, self._context.marked.pods):
            return f"a PodDisruptionBudget to let pod {blocked_by} go"
        facts = self._context.facts()
        if not facts.is_leaving(pod.node):  # the cordon may be only milliseconds old
            found = await self._api.find(NODES, fieldSelector=f"metadata.name={pod.node}")
            facts = replace(facts, nodes={node.name: node for node in found})
        mark = new_mark(pod.uid, request.cause, facts.now, facts.timing.timeout)
        mark = replace(mark, waiting_for=f"the load balancers to let node {pod.node} go")
        return sentinel_exemption(pod, facts) or await self._hold(request, Held(pod, mark, facts))

    async def _hold(self, request: Request, held: Held) -> Answer:
        """A dry run writes too, without effect, so that it meets any policy that forbids the mark."""
        mark = replace(held.mark, grace=request.grace)
        await self._api.write(Step(pod=held.pod, mark=mark), dry_run=request.dry_run)
        if not request.dry_run:
            message = f"Its {request.cause} is held, waiting for {mark.waiting_for}."
            self._context.reporter.say(held.pod, held.services, HandoverReason.STARTED, message)
        return mark.waiting_for

    async def _read(self, request: Request) -> Pod | None:
        return await self._api.get(pods_in(request.namespace, self._context.names.mark), request.name)

    async def _facts(self, pod: Pod, cause: Cause) -> Facts:
        workloads: dict[tuple[str, str], Workload] = {}
        owner = pod.controller
        while owner and owner.is_workload and (owner.kind, owner.name) not in workloads:
            if (found := await self._api.get(workloads_in(pod.namespace, owner.kind), owner.name)) is None:
                break
            workloads[found.key], owner = found, found.controller
        evicted, claims = cause is Cause.EVICTION, shared_claims_in(pod.namespace)
        budgets = await self._api.find(budgets_in(pod.namespace)) if evicted else []
        shared = [name for name in pod.claims if await self._api.get(claims, name)]
        facts = self._context.facts(pod.namespace, [pod.name])
        marked = self._context.marked.pods.by_namespace.get(pod.namespace, {})
        return replace(
            facts, pods=marked | {pod.name: pod}, workloads=workloads, budgets=budgets, shared_claims=shared
        )

    async def _with_pods(self, held: Held, selectors: Iterable[str]) -> Held:
        """With the pods that these select, in place of the marked ones that were in memory."""
        resource = pods_in(held.pod.namespace, self._context.names.mark)
        pods = {
            pod.name: pod for each in selectors for pod in await self._api.find(resource, labelSelector=each)
        }
        facts = replace(held.facts, now=self._context.clock(), pods=pods | {held.pod.name: held.pod})
        return admit.request(held.pod, held.mark.cause, facts)
