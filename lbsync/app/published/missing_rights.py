"""The rights to write that handover lacks. A lacking right to read shows by itself, as a stale watch."""

from collections.abc import Sequence

import msgspec

from lbsync.app.rights import RIGHTS, Need
from lbsync.kube.client import ApiWriter
from lbsync.kube.listing import decode_reply

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_MOST = 10


class _Status(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Status


async def missing_rights(api: ApiWriter, namespaces: Sequence[str]) -> tuple[str, ...]:
    """Every account may ask this about itself. No `namespaces` means all. Raises ApiError."""
    missing = []
    for right in (each for each in RIGHTS if each.need is Need.HANDOVER):
        resource, _, part = right.resources.partition("/")
        for verb in (each for each in right.verbs.split() if each in ("create", "patch", "delete")):
            for namespace in namespaces or [""]:
                asked = {"group": right.group, "resource": resource, "subresource": part, "verb": verb}
                body = {"spec": {"resourceAttributes": asked | {"namespace": namespace}}}
                reply = await api.send("POST", _REVIEWS, "create selfsubjectaccessreviews", body)
                if not decode_reply(msgspec.json.Decoder(_Review), reply, "review its rights").status.allowed:
                    missing.append(f"{verb} {right.resources}" + (namespace and f" in {namespace}"))
    return tuple(missing[:_MOST])
