"""EndpointSlices."""

from sys import intern

from msgspec import field

from lbsync.core.model.annotations import TERMINATING_PREFIX
from lbsync.core.model.objects import Endpoint, Slice
from lbsync.kube.resources.base import Metadata, Resource, Wire, WireObject


class _EndpointConditions(Wire):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class _Reference(Wire):
    name: str | None = None


class _Endpoint(Wire):
    addresses: list[str] | None = None
    conditions: _EndpointConditions | None = None
    node_name: str | None = None
    target_ref: _Reference | None = None
    topology: dict[str, str | None] | None = None
    """Names the node in dumps from before Kubernetes 1.21."""


class _Port(Wire):
    name: str | None = None
    port: int | None = None
    protocol: str | None = None


class _SliceMetadata(Metadata):
    annotations: dict[str, str | None] | None = None


class _Slice(WireObject):
    metadata: _SliceMetadata = field(default_factory=_SliceMetadata)
    address_type: str | None = None
    ports: list[_Port] | None = None
    endpoints: list[_Endpoint] | None = None


def _slice(wire: _Slice) -> Slice:
    meta = wire.metadata
    owner = (meta.labels or {}).get("kubernetes.io/service-name") or ""
    endpoints = (_endpoint(each, f"{meta.name}#{n}") for n, each in enumerate(wire.endpoints or ()))
    return Slice(
        key=meta.key,
        service=f"{meta.namespace or 'default'}/{owner}",
        endpoints=tuple(endpoints),
        family="IPv6" if wire.address_type == "IPv6" else "IPv4",
        ports=_ports(wire),
        shown=tuple(
            (name, uids or "")
            for name, uids in (meta.annotations or {}).items()
            if name.startswith(TERMINATING_PREFIX)
        ),
    )


def _ports(wire: _Slice) -> tuple[str, ...] | None:
    """Those for which kube-proxy uses the slice."""
    labels = wire.metadata.labels or {}
    if wire.address_type == "FQDN" or "service.kubernetes.io/headless" in labels:
        return ()
    if wire.ports is None:  # a controller writes that when the pods lack the Service's named port
        return () if "endpointslice.kubernetes.io/managed-by" in labels else None
    return tuple(intern(f"{each.name or ''}/{each.protocol or 'TCP'}") for each in wire.ports if each.port)


def _endpoint(wire: _Endpoint, position: str) -> Endpoint:
    state = wire.conditions or _EndpointConditions()
    serving = state.ready if state.serving is None else state.serving
    pod = (wire.target_ref or _Reference()).name or next(iter(wire.addresses or ()), position)
    terminating = bool(state.terminating)
    node = wire.node_name or (wire.topology or {}).get("kubernetes.io/hostname") or ""
    # kube-proxy goes by `ready`, and looks at `serving` only once an endpoint terminates.
    gets_traffic = wire.addresses != [] and (
        state.ready is not False or (terminating and state.serving is not False)
    )
    return Endpoint(pod, intern(node), serving is not False and not terminating, terminating, gets_traffic)


SLICES = Resource("EndpointSlice", "endpointslices", "/apis/discovery.k8s.io/v1", _Slice, _slice)
