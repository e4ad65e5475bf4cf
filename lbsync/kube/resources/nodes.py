"""Nodes."""

from datetime import datetime
from sys import intern

from msgspec import field

from lbsync.core.cluster.addresses import ADDRESS_TYPES
from lbsync.core.model.objects import NETWORK_UNAVAILABLE, NOT_READY, Node, Taint
from lbsync.kube.resources.base import Resource, Wire, WireObject
from lbsync.util.addresses import canonical_ip

_TRUE, _FALSE = ("True", "true"), ("False", "false")  # in YAML, unquoted too
_SHUTTING_DOWN = "node is shutting down"  # the kubelet has no reason code for it


class _Taint(Wire):
    key: str
    value: str | None = None
    effect: str | None = None


class _NodeSpec(Wire):
    unschedulable: bool | None = None
    taints: list[_Taint] | None = None
    provider_id: str | None = field(default=None, name="providerID")


class _Address(Wire):
    type: str
    address: str


class _Condition(Wire):
    type: str
    status: str | None = None
    message: str | None = None
    last_transition_time: str | None = None


class _NodeInfo(Wire):
    kubelet_version: str | None = None


class _NodeStatus(Wire):
    node_info: _NodeInfo | None = None
    addresses: list[_Address] | None = None
    conditions: list[_Condition] | None = None


class _Node(WireObject):
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


def _node(wire: _Node) -> Node:
    spec, status = wire.spec or _NodeSpec(), wire.status or _NodeStatus()
    addresses = _valid_addresses(status.addresses or [])
    ipv4, ipv6 = (next((ip for _, ip in addresses if (":" in ip) == six), None) for six in (False, True))
    usual = len(addresses) == bool(ipv4) + bool(ipv6) and all(kind == "InternalIP" for kind, _ in addresses)
    conditions = {each.type: each for each in reversed(status.conditions or ())}
    ready = conditions.get("Ready")
    fault, fault_since = _fault(ready, conditions.get("NetworkUnavailable"))
    return Node(
        name=intern(wire.metadata.name),
        labels={intern(key): intern(value or "") for key, value in (wire.metadata.labels or {}).items()},
        taints=tuple(Taint(taint.key, taint.value or "", taint.effect or "") for taint in spec.taints or ()),
        cordoned=bool(spec.unschedulable),
        deleting=bool(wire.metadata.deletion_timestamp),
        ready=ready.status in _TRUE if ready else None if conditions else False,
        ipv4=ipv4,
        ipv6=ipv6,
        addresses=() if usual else tuple(addresses),
        provider_id=spec.provider_id or "",
        kubelet_version=intern((status.node_info and status.node_info.kubelet_version) or ""),
        shutting_down=bool(ready and ready.status in _FALSE and _SHUTTING_DOWN in (ready.message or "")),
        fault=fault,
        fault_since=fault_since,
    )


def _valid_addresses(addresses: list[_Address]) -> list[tuple[str, str]]:
    """InternalIPs first. The API server does not validate these, so whatever is no IP is passed over."""
    listed = ((kind, each.address) for kind in ADDRESS_TYPES for each in addresses if each.type == kind)
    return [(kind, ip) for kind, text in listed if (ip := canonical_ip(text.strip()))]


def _fault(ready: _Condition | None, network: _Condition | None) -> tuple[str, float | None]:
    faults = {NETWORK_UNAVAILABLE: network} if network and network.status in _TRUE else {}
    if ready and ready.status in _FALSE:
        faults[NOT_READY] = ready
    times = [time for each in faults.values() if (time := _seconds(each.last_transition_time)) is not None]
    return next(iter(faults), ""), min(times, default=None)


def _seconds(stamp: str | None) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp() if stamp else None
    except (ValueError, OverflowError):
        return None


NODES = Resource("Node", "nodes", "/api/v1", _Node, _node)
