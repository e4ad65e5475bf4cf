"""What a Service asks of the provider, and what cannot be honoured."""

from collections.abc import Iterator

from msgspec.structs import replace

from lbsync.core.decide.scope import Scope, record_of
from lbsync.core.model.annotations import HEALTH_CHECK, is_for_engine
from lbsync.core.model.balancer import BalancerSpec, Capabilities, HealthCheck
from lbsync.core.model.events import EventReason
from lbsync.core.model.objects import HEALTHY, Service
from lbsync.util.addresses import canonical_cidr, canonical_ip

MOST_PORTS = MOST_RANGES = 1000


def spec_for(scope: Scope, service: Service, attach: str | None, can: Capabilities) -> BalancerSpec:
    """Leaves out whatever `refusals` names as unusable, so that a provider never sees it."""
    listeners = tuple(
        each
        for each in service.listeners[:MOST_PORTS]
        if each.node_port and (attach or each.protocol in can.protocols)
    )
    kind = scope.health_check_of(service)
    if (
        not attach
        and _check_is_default(scope, service)
        and record_of(scope.class_name, service).node_port_check
    ):
        kind = "node-port"
    if not service.local and kind == "node-port" and (tcp := [e for e in listeners if e.protocol == "TCP"]):
        check = HealthCheck(tcp[0].node_port, "")
    elif not service.local:
        check = HealthCheck(scope.kube_proxy_port, "/livez" if kind == "livez" else "/healthz")
    elif service.health_port or not listeners:
        check = HealthCheck(service.health_port or scope.kube_proxy_port)
    else:
        check = HealthCheck(listeners[0].node_port, "")
    families = tuple(each for each in service.families if attach or each in can.families)
    return BalancerSpec(
        owner=scope.owner(service),
        listeners=listeners,
        health_check=check,
        attach=attach,
        local=service.local,
        families=families or service.families,
        source_ranges=tuple(filter(None, map(canonical_cidr, service.source_ranges[:MOST_RANGES]))),
        session_affinity=service.session_affinity if attach or can.session_affinity else "None",
        affinity_seconds=service.affinity_seconds,
        load_balancer_ip=canonical_ip(service.load_balancer_ip or "")
        if attach or can.load_balancer_ip
        else None,
        port_names=service.port_names,
        annotations={
            name: text
            for name, text in service.annotations.items()
            if name.startswith(can.annotation_prefixes) and not is_for_engine(name)
        },
    )


def pool_spec(scope: Scope, service: Service, pool: str, can: Capabilities) -> BalancerSpec:
    """For one pool that the Service has or had, whatever its ports are now."""
    return replace(spec_for(scope, service, pool, can), listeners=())


def refusals(service: Service, can: Capabilities, *, attached: bool) -> Iterator[str]:
    """What the Service asks for that cannot be honoured."""
    if len(service.listeners) > MOST_PORTS:
        yield f"it has {len(service.listeners)} ports, and the limit is {MOST_PORTS}"
    if len(service.source_ranges) > MOST_RANGES:
        yield f"it has {len(service.source_ranges)} source ranges, and the limit is {MOST_RANGES}"
    for listener in service.listeners[:MOST_PORTS]:
        if not listener.node_port:
            yield f"port {listener.port} has no nodePort; set one, or allocateLoadBalancerNodePorts: true"
        if listener.protocol not in can.protocols:
            yield f"the provider cannot balance {listener.protocol} (port {listener.port})"
    if attached:
        return
    for family in service.families:
        if family not in can.families:
            yield f"the provider does not support {family}"
    if service.source_ranges and not can.source_ranges:
        yield "the provider cannot enforce loadBalancerSourceRanges"
    for text in service.source_ranges[:MOST_RANGES]:
        if not canonical_cidr(text):
            yield f"source range {text[:80]!r} is not a CIDR"
    if service.session_affinity != "None" and not can.session_affinity:
        yield f"the provider does not support sessionAffinity: {service.session_affinity}"
    if service.load_balancer_ip and not can.load_balancer_ip:
        yield "the provider cannot honour loadBalancerIP"
    if service.load_balancer_ip and not canonical_ip(service.load_balancer_ip):
        yield f"loadBalancerIP {service.load_balancer_ip[:80]!r} is not an IP address"


def can_apply_the_rest(service: Service, can: Capabilities) -> bool:
    """Whether the spec, without what is refused, admits just the clients that the Service does."""
    ranges = service.source_ranges
    in_limits = len(service.listeners) <= MOST_PORTS and len(ranges) <= MOST_RANGES
    enforced = not ranges or (can.source_ranges and all(map(canonical_cidr, ranges[:MOST_RANGES])))
    same_address = not (
        service.load_balancer_ip and can.load_balancer_ip and not canonical_ip(service.load_balancer_ip)
    )
    return in_limits and enforced and same_address and not can.families.isdisjoint(service.families)


def may_fall_back(scope: Scope, service: Service, spec: BalancerSpec) -> bool:
    """Whether to check the node port instead, now that no member passes."""
    condition = service.condition(HEALTHY)
    was_judged = condition and (
        condition.status == "True" or condition.reason == EventReason.NO_HEALTHY_BACKENDS
    )
    if spec.attach or spec.local or was_judged or not spec.health_check.path:
        return False
    return _check_is_default(scope, service) and any(each.protocol == "TCP" for each in spec.listeners)


def _check_is_default(scope: Scope, service: Service) -> bool:
    return scope.health_check == "kube-proxy" and HEALTH_CHECK not in service.annotations
