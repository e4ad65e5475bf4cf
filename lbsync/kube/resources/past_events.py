"""The Events that lbsync has recorded, as they are read back."""

from collections.abc import Mapping
from urllib.parse import quote

from msgspec import Struct, field

from lbsync.kube.resources.base import Metadata, Resource, Wire, WireObject


class PastEvent(Struct, frozen=True, kw_only=True):
    namespace: str
    kind: str
    name: str
    time: str
    annotations: Mapping[str, str | None]
    """Not yet decoded: anyone who can write Events in a namespace can put anything there."""


class _EventMetadata(Metadata):
    annotations: dict[str, str | None] | None = None
    creation_timestamp: str | None = None


class _Reference(Wire):
    kind: str = ""
    name: str = ""


class _Event(WireObject):
    metadata: _EventMetadata = field(default_factory=_EventMetadata)
    involved_object: _Reference = field(default_factory=_Reference)
    last_timestamp: str | None = None


def _event(wire: _Event) -> PastEvent:
    meta, about = wire.metadata, wire.involved_object
    return PastEvent(
        namespace=meta.namespace or "default",
        kind=about.kind,
        name=about.name,
        time=wire.last_timestamp or meta.creation_timestamp or "",
        annotations=meta.annotations or {},
    )


def events_in(namespace: str) -> Resource[PastEvent]:
    """An empty namespace means all."""
    path = "/api/v1" + (namespace and f"/namespaces/{quote(namespace, safe='')}")
    return Resource("Event", "events", path, _Event, _event)
