"""The health check of each target group. Pure."""

from collections.abc import Mapping, Sequence

from lbsync.provider import BalancerSpec
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers._kit.resources import Json, holds

LATE_SIGNAL = (
    "with PROXY protocol, AWS can check only that the node port accepts connections, so it keeps sending to "
    "a terminating pod until that stops listening; have preStop close the port 60 s before the pod exits"
)
_INTERVAL = "HealthCheckIntervalSeconds"
_TIMEOUT = "HealthCheckTimeoutSeconds"


def read_checks(given: Annotations, spec: BalancerSpec, *, proxied: bool) -> dict[int, Json]:
    """By node port. Raises Refused."""
    interval = given.integer("healthcheck-interval", 5, 300, 10)
    timeout = given.integer("healthcheck-timeout", 2, min(120, interval), 6)
    pace = {
        _INTERVAL: interval,
        _TIMEOUT: min(timeout, interval - 1),  # reports differ on whether AWS takes the two equal
        "HealthyThresholdCount": given.integer("healthcheck-healthy-threshold", 2, 10, 2),
        "UnhealthyThresholdCount": given.integer("healthcheck-unhealthy-threshold", 2, 10, 2),
    }
    wanted = spec.health_check
    node_ports = [listener.node_port for listener in spec.listeners]
    # AWS puts the PROXY header on checks too, and kube-proxy cannot parse it.
    if wanted.path and not proxied:
        http = {"HealthCheckProtocol": "HTTP", "HealthCheckPort": str(wanted.port)}
        return dict.fromkeys(node_ports, pace | http | {"HealthCheckPath": wanted.path})
    tcp_ports = _tcp_node_ports(spec)
    for_udp = min(tcp_ports, default=wanted.port)  # AWS has no UDP check
    by_tcp = pace | {"HealthCheckProtocol": "TCP"}
    return {p: by_tcp | {"HealthCheckPort": str(p if p in tcp_ports else for_udp)} for p in node_ports}


def check_warnings(spec: BalancerSpec, *, proxied: bool) -> list[str]:
    if _tcp_node_ports(spec):
        return [LATE_SIGNAL] if proxied and spec.local else []
    no_check = (
        "AWS cannot check a UDP port, so every target fails its check and all of them get traffic; "
        "add a TCP port to the Service, or use kube-proxy's check"
    )
    return [] if spec.health_check.path else [no_check]


def is_blind(groups: Sequence[Json]) -> bool:
    """With no TCP port to try, a check by TCP says nothing of where a Local Service's pods are."""
    return {(group["Protocol"], group["HealthCheckProtocol"]) for group in groups} == {("UDP", "TCP")}


def has_check(described: Mapping[str, object], wanted: Json) -> bool:
    """A time-out equal to the interval stays where AWS has taken it."""
    if described.get(_TIMEOUT) == wanted[_INTERVAL] == wanted[_TIMEOUT] + 1:
        wanted = wanted | {_TIMEOUT: wanted[_INTERVAL]}
    return holds(described, wanted)


def _tcp_node_ports(spec: BalancerSpec) -> set[int]:
    return {listener.node_port for listener in spec.listeners if listener.protocol == "TCP"}
