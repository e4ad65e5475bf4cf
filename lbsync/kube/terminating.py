"""Showing a running pod as terminating in an EndpointSlice, and taking that back.

It is the one state in which a node's health check fails while kube-proxy still forwards to the pod.
lbsync lists the pod's UID in an annotation, and its webhook sets the conditions at each update of the slice.
"""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import field

from lbsync.kube.client import ApiReader, ApiWriter
from lbsync.kube.listing import decode_reply
from lbsync.kube.pod_writer import MERGE_PATCH
from lbsync.kube.resources.base import Wire


class _Metadata(Wire):
    resource_version: str = ""
    annotations: dict[str, str] | None = None


class _Reference(Wire):
    uid: str = ""


class _Endpoint(Wire):
    conditions: dict[str, bool | None] = field(default_factory=dict)
    target_ref: _Reference = field(default_factory=_Reference)


class AnnotatedSlice(Wire):
    metadata: _Metadata = field(default_factory=_Metadata)
    endpoints: list[_Endpoint] | None = None

    def uids(self, annotation: str) -> set[str]:
        return uids_in((self.metadata.annotations or {}).get(annotation, ""))

    def ready(self) -> set[str]:
        return {
            each.target_ref.uid for each in self.endpoints or () if each.conditions.get("ready") is not False
        }

    def not_shown(self, annotation: str) -> dict[int, _Endpoint]:
        """By position, the endpoints that the annotation names, but that do not terminate."""
        uids = self.uids(annotation)
        return {
            position: each
            for position, each in enumerate(self.endpoints or ())
            if each.target_ref.uid in uids
            if each.conditions.get("ready") is not False or not each.conditions.get("terminating")
        }


NO_WEBHOOK = "the API server does not reach lbsync's webhook for EndpointSlices"
_SLICES, _WHOLE = msgspec.json.Decoder(AnnotatedSlice), msgspec.json.Decoder(dict[str, Any])


def uids_in(annotation: str) -> set[str]:
    return set(annotation.split(",")) - {""}


def json_patch(before: AnnotatedSlice, piece: AnnotatedSlice, annotation: str) -> list[object]:
    """The webhook's answer to an update. It only ever turns an endpoint towards terminating.

    If the other ready endpoints go, the annotated ones come back at once, even while there is no leader.
    """
    if piece.ready() <= piece.uids(annotation) and before.ready() and before.endpoints != piece.endpoints:
        return []
    shown = {"ready": False, "terminating": True}
    return [
        {"op": "add", "path": f"/endpoints/{position}/conditions", "value": each.conditions | shown}
        for position, each in piece.not_shown(annotation).items()
    ]


async def show_terminating(
    api: ApiReader,
    writer: ApiWriter,
    key: str,
    annotation: str,
    uids: Collection[str],
    alive: Collection[str],
) -> set[str]:
    """Makes the annotation name `uids`, and returns those of them that the webhook left as they were.

    The slice's controller ignores a change of metadata. So for each pod that leaves the annotation and is
    among `alive`, the conditions are written back in the same update.
    """
    body = await api.get(_path(key), "get endpointslices")
    piece = decode_reply(_SLICES, body, "get endpointslices")
    patch: dict[str, Any] = {"metadata": {"annotations": {annotation: ",".join(sorted(uids)) or None}}}
    if returning := piece.uids(annotation).difference(uids).intersection(alive):
        patch["metadata"]["resourceVersion"] = piece.metadata.resource_version
        patch["endpoints"] = decode_reply(_WHOLE, body, "get endpointslices").get("endpoints")
        for endpoint, whole in zip(piece.endpoints or (), patch["endpoints"] or (), strict=True):
            if endpoint.target_ref.uid in returning:
                ready = endpoint.conditions.get("serving") is not False
                whole["conditions"] = endpoint.conditions | {"ready": ready, "terminating": False}
    return await _patch(writer, _path(key), annotation, patch)


async def can_show_terminating(api: ApiReader, writer: ApiWriter, key: str, annotation: str) -> bool:
    """Tries it on all of the slice's pods, in a dry run."""
    piece = decode_reply(_SLICES, await api.get(_path(key), "get endpointslices"), "get endpointslices")
    uids = ",".join(each.target_ref.uid for each in piece.endpoints or ())
    return not await _patch(
        writer, f"{_path(key)}?dryRun=All", annotation, {"metadata": {"annotations": {annotation: uids}}}
    )


def _path(key: str) -> str:
    namespace, _, name = key.partition("/")
    return f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices/{name}"


async def _patch(writer: ApiWriter, path: str, annotation: str, patch: object) -> set[str]:
    body = await writer.send("PATCH", path, "patch endpointslices", patch, MERGE_PATCH)
    written = decode_reply(_SLICES, body, "patch endpointslices")
    return {each.target_ref.uid for each in written.not_shown(annotation).values()}
