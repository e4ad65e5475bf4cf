"""Taking handover out of a cluster, for `lbsync uninstall`. Stop the controller first."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover.facts import Facts
from lbsync.core.handover.mark import Cause, Mark, Phase
from lbsync.core.handover.model import DELETION_COST, TEMPLATE_HASH, Pod
from lbsync.core.handover.names import HandoverNames
from lbsync.core.handover.planner import mark_of
from lbsync.core.handover.steps import Step
from lbsync.engine.handover.inventory import Inventory, labelled
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader, ApiWriter
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.pod_writer import PodWriter
from lbsync.kube.resources.pods import POSSIBLY_ISOLATED, pods_in
from lbsync.kube.resources.slices import SLICES
from lbsync.kube.resources.workloads import workloads_in
from lbsync.kube.terminating import show_terminating

_ATTEMPTS = 3
_CHEAPEST, _DEAREST = "-2147483647", "2147483647"
_REPLICA_SET_ACTS_WITHIN = 10.0


class Removal(Struct, frozen=True):
    kind: str
    name: str
    action: str
    """For a pod `unmark`, `give back`, `evict`, `delete` or `delete sentinel`; for a slice `restore`."""
    error: str = ""


async def remove_handover(
    api: ApiReader,
    writer: ApiWriter,
    class_name: str,
    namespaces: Sequence[str],
    found: Inventory,
    *,
    apply: bool,
) -> list[Removal]:
    """Goes on after a failure. The slices come last, since a pod that is ended must not return to them."""
    job = _Job(api, writer, HandoverNames(class_name))
    pods = {pod.uid: pod for pod in found.pods}
    for namespace in namespaces or [""]:
        pods |= {
            pod.uid: pod
            for pod in await labelled(api, job.names, namespace, POSSIBLY_ISOLATED)
            if pod.stray_from
        }
    work: list[tuple[Removal, Callable[[], Awaitable[None]]]] = []
    for pod in [*pods.values(), *found.sentinels]:
        action = "delete sentinel" if job.names.is_sentinel(pod) else _action(await job.with_mark(pod))
        work.append((Removal("Pod", pod.key, action), partial(job.pod, pod, action)))
    for piece in (await list_all(api, SLICES))[0]:
        if job.names.terminating in dict(piece.shown):
            work.append((Removal("EndpointSlice", piece.key, "restore"), partial(job.slice, piece.key)))
    return [replace(removal, error=await _attempt(do) if apply else "") for removal, do in work]


def _action(pod: Pod) -> str:
    """Once an isolated pod drains, its replacement carries the traffic and must be the one to stay."""
    mark = pod.mark
    if not (mark and mark.isolation) or pod.terminating:
        return "unmark"
    if mark.cause is Cause.DELETION or pod.expires or pod.finished or not mark.isolation.replica_set_uid:
        return "delete"
    return "give back" if mark.phase is Phase.WAIT or mark.forced else "evict"


async def _attempt(do: Callable[[], Awaitable[None]]) -> str:
    for _ in range(_ATTEMPTS):
        try:
            await do()
        except ApiError as error:
            failure = "" if error.status == 404 else str(error)
            if error.status == 409:
                continue
            return failure
        return ""
    return failure


class _Job:
    def __init__(self, api: ApiReader, writer: ApiWriter, names: HandoverNames) -> None:
        self.names = names
        self._api, self._writer, self._pods = api, writer, PodWriter(writer, names.mark)

    async def with_mark(self, pod: Pod) -> Pod:
        if not pod.stray_from:
            return pod
        found = await get_one(self._api, workloads_in(pod.namespace, "ReplicaSet"), pod.stray_from)
        return replace(pod, mark=mark_of(pod, Facts(now=0, workloads={found.key: found} if found else {})))

    async def pod(self, listed: Pod, action: str) -> None:
        pod = await get_one(self._api, pods_in(listed.namespace, self.names.mark), listed.name)
        if pod is None or pod.uid != listed.uid:
            return
        pod = await self.with_mark(pod)
        if action.startswith("delete"):
            await self._pods.delete(pod)
        elif action == "evict" and pod.mark:
            await self._evict(pod, pod.mark)
        elif action == "give back":
            await self._give_back(pod, _DEAREST)
        else:
            await self._pods.unmark(pod)

    async def slice(self, key: str) -> None:
        pods, _ = await list_all(self._api, pods_in(key.partition("/")[0], ""))
        alive = {pod.uid for pod in pods if pod.alive}
        await show_terminating(self._api, self._writer, key, self.names.terminating, (), alive)

    async def _evict(self, pod: Pod, mark: Mark) -> None:
        try:
            await self._pods.evict(
                await self._pods.write(Step(pod=pod, mark=replace(mark, phase=Phase.FINISH)))
            )
        except ApiError as error:
            if error.status != 429:
                raise
            await self._give_back(pod, _CHEAPEST)

    async def _give_back(self, pod: Pod, price: str) -> None:
        """The ReplicaSet then has a pod too many, and `price` makes it keep the one that has the traffic."""
        assert pod.mark and pod.mark.isolation
        selector = f"{TEMPLATE_HASH}={pod.mark.isolation.template_hash}"

        async def pod_count() -> int:
            return sum(
                not each.terminating
                for each in await labelled(self._api, self.names, pod.namespace, selector)
            )

        before, cost = await pod_count(), pod.annotations.get(DELETION_COST)
        try:
            await self._pods.unmark(replace(await self._pods.set_deletion_cost(pod, price), mark=pod.mark))
            with suppress(TimeoutError):
                async with asyncio.timeout(_REPLICA_SET_ACTS_WITHIN):
                    while 0 < before < await pod_count():
                        await asyncio.sleep(0.1)
        finally:
            await self._pods.set_deletion_cost(pod, cost)
