"""What an owned load balancer should look like, from the Service and its annotations. Pure."""

from collections.abc import Callable, Sequence

from lbsync.provider import BalancerSpec, Listener, Refused
from lbsync.util.booleans import parse_bool
from lbsync_providers._kit.annotations import Annotations, comma_list, one_of, whole_number
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers.aws.annotations import HINTS, PREFIX, UNSAFE_TO_IGNORE, invalid, read_annotations
from lbsync_providers.aws.checks import check_warnings, read_checks
from lbsync_providers.aws.options import SCHEMES, AwsOptions
from lbsync_providers.aws.ownership import extra_tags, group_name
from lbsync_providers.aws.tls import read_tls

CROSS_ZONE = "load_balancing.cross_zone.enabled"
_DELAY = "deregistration_delay.timeout_seconds"
PROXY_PROTOCOL = "proxy_protocol_v2.enabled"
_STICKY = "stickiness.enabled"
_CLIENT_IP = "preserve_client_ip.enabled"
RESET_UNHEALTHY = "target_health_state.unhealthy.connection_termination.enabled"
_UNHEALTHY_DRAIN = "target_health_state.unhealthy.draining_interval_seconds"
_RESET_DRAINED = "deregistration_delay.connection_termination.enabled"

_MAX_LISTENERS = 50
_MAX_CLIENT_RULES = 1000  # the most that AWS's quota for a security group can be raised to
_MAX_SUBNETS = 20


class Desired:
    """Raises Refused if the Service cannot be honoured."""

    def __init__(self, spec: BalancerSpec, options: AwsOptions) -> None:
        given = read_annotations(spec.annotations)
        given.refuse_any(UNSAFE_TO_IGNORE)
        self.owner, self.options = spec.owner, options
        routes = _routes(spec.listeners)
        self.source_ranges = ipv4_ranges(spec)
        _refuse_too_large(len(routes), len(spec.listeners) * len(self.source_ranges))
        scheme = _scheme(given) or options.scheme
        self.scheme, self.internal_by_default = scheme or "internal", scheme is None
        self.subnets: list[str] = given.read("subnets", _subnets, [])
        self.balancer_attributes = _balancer_attributes(given, spec, options)
        self._tcp_attributes, self._udp_attributes = _group_attributes(given, spec, options, self.scheme)
        proxied = self._tcp_attributes[PROXY_PROTOCOL] == "true"
        self.health_checks = read_checks(given, spec, proxied=proxied)
        """By node port."""
        self.tls = read_tls(given, spec)
        if self.tls.to_nodes and self._tcp_attributes[_STICKY] == "true":
            raise invalid("backend-protocol", "a TLS target group cannot be sticky; drop it, or the affinity")
        self.routes = sorted(routes, key=lambda route: route.port in self.tls.ports)
        """One for each port; the protocol may be TCP_UDP. TLS comes last, as AWS may refuse it."""
        tags: dict[str, str] = given.read("additional-resource-tags", extra_tags, {})
        self.tags = tags | options.tags
        self.warnings = given.warnings(HINTS) + check_warnings(spec, proxied=proxied)
        if not self.source_ranges:
            self.warnings.append(
                "every source range is IPv6 and the load balancer is IPv4, so no client can connect"
            )

    def attributes(self, protocol: str) -> dict[str, str]:
        return self._udp_attributes if "UDP" in protocol else self._tcp_attributes

    def group_protocol(self, route: Listener) -> str:
        return "TLS" if self.tls.to_nodes and route.port in self.tls.ports else route.protocol

    def group_name(self, route: Listener) -> str:
        return group_name(self.owner, self.group_protocol(route), route.node_port)


def asks_internal(spec: BalancerSpec) -> bool:
    """Only the Service's own word closes a public load balancer: a lost option would close them all."""
    return unless_refused(lambda: _scheme(read_annotations(spec.annotations))) == "internal"


def ipv4_ranges(spec: BalancerSpec) -> tuple[str, ...]:
    return tuple(cidr for cidr in spec.source_ranges or ("0.0.0.0/0",) if ":" not in cidr)


def _refuse_too_large(listeners: int, rules: int) -> None:
    if listeners > _MAX_LISTENERS:
        raise Refused(
            f"aws: the Service has {listeners} ports, and an NLB at most {_MAX_LISTENERS}; split it"
        )
    if rules > _MAX_CLIENT_RULES:
        raise Refused(
            f"aws: the ports times the source ranges make {rules} rules, and a security group holds "
            f"at most {_MAX_CLIENT_RULES}; use fewer, wider ranges"
        )


def _subnets(text: str) -> list[str]:
    if len(subnets := comma_list(text)) > _MAX_SUBNETS:
        raise ValueError(f"give at most {_MAX_SUBNETS} subnets, one for each zone")
    return subnets


def _balancer_attributes(given: Annotations, spec: BalancerSpec, options: AwsOptions) -> dict[str, str]:
    # Without cross-zone, clients that have cached a zone's address fail when the last pod leaves that zone.
    usual = spec.local if options.cross_zone is None else options.cross_zone
    chosen = {CROSS_ZONE: given.read("cross-zone-load-balancing-enabled", _flag, str(usual).lower())}
    return chosen | given.attributes("attributes", {CROSS_ZONE: _flag, "deletion_protection.enabled": _flag})


def _routes(listeners: Sequence[Listener]) -> tuple[Listener, ...]:
    by_port: dict[int, Listener] = {}
    for listener in listeners:
        twin = by_port.get(listener.port)
        if twin and twin.node_port != listener.node_port:
            raise Refused(
                f"aws: an NLB sends TCP and UDP on port {listener.port} to one node port, but they have "
                f"{twin.node_port} and {listener.node_port}; give both the same nodePort"
            )
        by_port[listener.port] = Listener("TCP_UDP", listener.port, listener.node_port) if twin else listener
    return tuple(by_port.values())


def _scheme(given: Annotations) -> str | None:
    scheme = given.read("scheme", one_of(*SCHEMES), None)
    implied = given.read("internal", _implied_scheme, None)
    if scheme == "internet-facing" and implied == "internal":
        raise Refused(f"aws: {PREFIX}scheme and {PREFIX}internal disagree; remove one")
    return scheme or implied


def _group_attributes(
    given: Annotations, spec: BalancerSpec, options: AwsOptions, scheme: str
) -> tuple[dict[str, str], dict[str, str]]:
    """For TCP, and for groups with UDP. Every key is always set, so removing an annotation undoes it."""
    shared = {
        _DELAY: str(options.deregistration_delay),
        PROXY_PROTOCOL: "false",
        _STICKY: "true" if spec.session_affinity == "ClientIP" else "false",
    }
    known: dict[str, Callable[[str], object]] = {
        _DELAY: whole_number(0, 3600),
        _UNHEALTHY_DRAIN: whole_number(0, 360000),
        "stickiness.type": one_of("source_ip"),
        **dict.fromkeys((PROXY_PROTOCOL, _CLIENT_IP, _RESET_DRAINED, _STICKY), _flag),
    }
    asked = given.attributes("target-group-attributes", known)
    if given.read("proxy-protocol", one_of("*"), None):
        asked[PROXY_PROTOCOL] = "true"
    # With its address preserved, a pod's call to an internal NLB times out when it is sent to its own node.
    # kube-proxy hides a Cluster Service's clients anyway, and needs their addresses only for affinity.
    preserve = scheme != "internal" or spec.local or spec.session_affinity == "ClientIP"
    # A Local node fails its check as soon as its pod starts to terminate; open connections must outlive that.
    tcp = shared | {
        _RESET_DRAINED: "false",
        _CLIENT_IP: str(preserve).lower(),
        RESET_UNHEALTHY: "false",
        _UNHEALTHY_DRAIN: asked.get(_DELAY, shared[_DELAY]),
    }
    udp = shared | {_RESET_DRAINED: "true"}
    return {k: asked.get(k, v) for k, v in tcp.items()}, {k: asked.get(k, v) for k, v in udp.items()}


def _flag(text: str) -> str:
    """Spelled as AWS takes it."""
    return str(parse_bool(text.lower())).lower()


def _implied_scheme(internal: str) -> str:
    # 0.0.0.0/0 is how early Kubernetes releases wrote "true".
    return "internal" if internal == "0.0.0.0/0" or parse_bool(internal.lower()) else "internet-facing"
