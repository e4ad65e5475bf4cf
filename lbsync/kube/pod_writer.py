"""Everything that lbsync writes about a pod."""

from typing import Any

import msgspec
from msgspec.structs import replace

from lbsync.core.handover.mark import Cause
from lbsync.core.handover.model import DELETION_COST, SAFE_TO_EVICT, TEMPLATE_HASH, OwnerReference, Pod
from lbsync.core.handover.steps import Step
from lbsync.kube.client import ApiWriter
from lbsync.kube.listing import decode_reply
from lbsync.kube.resources.pods import WirePod, slim_pod

MERGE_PATCH = "application/merge-patch+json"
_PODS = msgspec.json.Decoder(WirePod)
_HELD_COST = "-2147483646"
"""A ReplicaSet deletes the cheapest pod first, so it keeps asking for the one that is held."""


class PodWriter:
    """Each patch names the pod's version, because the leader and every replica's webhook write marks."""

    def __init__(self, api: ApiWriter, mark: str) -> None:
        self._api = api
        self._mark = mark

    async def write(self, step: Step, *, dry_run: bool = False) -> Pod:
        """One patch, so that an isolated pod never lacks the mark that says how to give it back."""
        pod, mark = step.pod, step.mark
        if mark is None:
            return await self.unmark(pod)
        annotations = {SAFE_TO_EVICT: "true"} if mark.isolation else {}
        if mark.cause is Cause.DELETION and pod.controller and pod.controller.kind == "ReplicaSet":
            annotations[DELETION_COST] = _HELD_COST
        earlier = {key: _own_value(pod.annotations.get(key)) for key in annotations}
        annotations[self._mark] = replace(mark, replaced=earlier | mark.replaced).encode()
        change: dict[str, Any] = {"labels": {self._mark: "true"}, "annotations": annotations}
        if step.adopter:
            change["labels"][TEMPLATE_HASH] = None
            change["ownerReferences"] = _controlled_by(pod, step.adopter)
        elif not mark.isolation:
            _give_back(pod, change)
        spec = {"activeDeadlineSeconds": step.lifetime} if step.lifetime else {}
        return await self._patch(pod, change, spec, "?dryRun=All" if dry_run else "")

    async def unmark(self, pod: Pod) -> Pod:
        """Leaves the pod as it was before, which gives an isolated one back to its ReplicaSet."""
        replaced = pod.mark.replaced if pod.mark else {}
        annotations = {key: replaced[key] for key in (DELETION_COST, SAFE_TO_EVICT) if key in replaced}
        change: dict[str, Any] = {
            "labels": {self._mark: None},
            "annotations": annotations | {self._mark: None},
        }
        _give_back(pod, change)
        return await self._patch(pod, change)

    async def set_deletion_cost(self, pod: Pod, cost: str | None) -> Pod:
        return await self._patch(replace(pod, version=""), {"annotations": {DELETION_COST: cost}})

    async def evict(self, pod: Pod) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": _delete_options(pod, pod.mark.grace if pod.mark else None),
        }
        await self._api.send("POST", f"{_path(pod)}/eviction", "create pods/eviction", eviction)

    async def delete(self, pod: Pod, grace: int | None = None) -> Pod:
        body = await self._api.send("DELETE", _path(pod), "delete pods", _delete_options(pod, grace))
        return slim_pod(decode_reply(_PODS, body, "delete pods"), self._mark)

    async def _patch(self, pod: Pod, change: dict[str, Any], spec: object = None, query: str = "") -> Pod:
        same = {"resourceVersion": pod.version} if pod.version else {"uid": pod.uid}
        patch = {"metadata": same | change} | ({"spec": spec} if spec else {})
        body = await self._api.send("PATCH", _path(pod) + query, "patch pods", patch, MERGE_PATCH)
        return slim_pod(decode_reply(_PODS, body, "patch pods"), self._mark)


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _delete_options(pod: Pod, grace: int | None) -> dict[str, Any]:
    return {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}


def _own_value(text: str | None) -> str | None:
    """Not what an instance of another class has pinned the pod with, which that one takes back itself."""
    return None if text == _HELD_COST else text


def _give_back(pod: Pod, change: dict[str, Any]) -> None:
    if pod.mark and (was := pod.mark.isolation):
        owner = OwnerReference("apps/v1", "ReplicaSet", was.replica_set, was.replica_set_uid, True)
        change["labels"][TEMPLATE_HASH] = was.template_hash
        change["ownerReferences"] = _controlled_by(pod, owner)


def _controlled_by(pod: Pod, controller: OwnerReference) -> list[OwnerReference]:
    return [controller, *(owner for owner in pod.owners if not owner.controller)]
