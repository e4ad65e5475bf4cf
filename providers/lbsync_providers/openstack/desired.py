"""What a Service asks of an Octavia load balancer."""

from collections.abc import Iterator, Sequence
from functools import partial
from ipaddress import ip_network

from lbsync.provider import BalancerSpec, Ingress, Listener, Refused
from lbsync_providers._kit.annotations import Annotations, parse_proxy
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL
from lbsync_providers._kit.ownership import owner_labels
from lbsync_providers._kit.resources import Json
from lbsync_providers.openstack.model import LoadBalancer, as_tags
from lbsync_providers.openstack.options import CLOSED_NODE_PORTS, ID_OPTIONS, PREFIX, OpenStackOptions

KEEP_FLOATING_IP = "lbsync.io/keep-floating-ip=true"
INTERNAL = "service.beta.kubernetes.io/openstack-internal-load-balancer"
_TIMEOUTS = ("timeout-client-data", "timeout-member-connect", "timeout-member-data", "timeout-tcp-inspect")
_PROXY_POOLS = ("TCP", "PROXY", "PROXYV2")
_MAX_PORTS = 100  # each costs two requests of the shared budget in every read
_METHODS = ("round_robin", "least_connections", "source_ip", "source_ip_port")
_MAKE_IT_YOURSELF = "make the load balancer yourself, and name its pools in lbsync.io/attach"
_PICK_AN_ADDRESS = "allocate the floating IP yourself, and name it in spec.loadBalancerIP"
_UNSAFE = {
    "default-tls-container-ref": _MAKE_IT_YOURSELF,
    "port-id": _MAKE_IT_YOURSELF,
    "load-balancer-id": "name that load balancer's pools in lbsync.io/attach",
    "network-id": f"use {PREFIX}subnet-id",
    "class": f"use {PREFIX}subnet-id and {PREFIX}floating-network-id",
    **dict.fromkeys(("floating-subnet", "floating-subnet-id", "floating-subnet-tags"), _PICK_AN_ADDRESS),
}


def ingress(spec: BalancerSpec, address: str | None, *, proxied: bool) -> Ingress:
    if hostname := unless_refused(Annotations(PREFIX, spec.annotations).hostname):
        return Ingress(hostname=hostname)
    # Pods that expect the PROXY header must not be reached by kube-proxy's short cut.
    return Ingress(ip=address, ip_mode="Proxy" if proxied else "VIP")


def allowed_cidrs(spec: BalancerSpec, family: str) -> list[str]:
    """Empty admits everyone."""
    ranges = {cidr for cidr in spec.source_ranges if f"IPv{ip_network(cidr).version}" == family}
    if spec.source_ranges and not ranges:
        raise Refused(f"openstack: loadBalancerSourceRanges has no {family} range; add one")
    return [] if any(cidr.endswith("/0") for cidr in ranges) else sorted(ranges)


def asks_internal(spec: BalancerSpec) -> bool:
    return bool(Annotations("", spec.annotations).flag(INTERNAL))


class Desired:
    """For an owned load balancer. Raises Refused if the Service cannot be honoured."""

    def __init__(
        self,
        spec: BalancerSpec,
        options: OpenStackOptions,
        balancer: LoadBalancer | None,
        api: tuple[int, ...] | None,
    ) -> None:
        self.spec = spec
        self.options = options
        self._given = given = Annotations(PREFIX, spec.annotations, options.defaults)
        self.ovn = balancer.is_ovn if balancer else options.given.text("octavia-provider") == "ovn"
        self.subnet_id, self.member_subnet_id, self.floating_network_id, self._flavor_id = (
            options.resource(spec.owner, given, name) for name in ID_OPTIONS
        )
        self._zone = given.text("availability-zone", 255)
        given.hostname()  # `ingress` passes over a bad one
        given.given("load-balancer-address")  # OpenStack's controller writes it, and it asks for nothing
        self.keep_floating_ip = bool(given.flag("keep-floatingip"))
        self.internal = asks_internal(spec) or options.family == "IPv6"  # floating IPs are IPv4 only
        self.tcp_pool = _PROXY_POOLS[given.read("proxy-protocol", partial(parse_proxy, if_true=1), 0)]
        self.listener = self._listener()
        self.pool = {
            "lb_algorithm": given.choice("lb-method", _METHODS, _METHODS[-1 if self.ovn else 0]).upper(),
            "session_persistence": {"type": "SOURCE_IP"} if spec.session_affinity == "ClientIP" else None,
            "admin_state_up": True,
        }
        delay = given.integer("health-monitor-delay", 2, 3600, 5)
        self._monitor = {
            "delay": delay,
            "timeout": given.integer("health-monitor-timeout", 1, delay, min(3, delay - 1)),
            "max_retries": given.integer("health-monitor-max-retries", 1, 10, 1),
            "max_retries_down": given.integer("health-monitor-max-retries-down", 1, 10, 2),
            "admin_state_up": True,
        }
        self._unmonitored = given.flag("enable-health-monitor") is False
        self._refuse_what_is_unsafe()
        if api:
            self._refuse_what_is_newer_than(api)
        if self.ovn and not options.node_ports_open and (balancer is None or balancer.is_bare):
            raise Refused(f"openstack: {CLOSED_NODE_PORTS}")
        if balancer:
            self._refuse_to_move(balancer)

    def creation(self) -> Json:
        """Only the load balancer: some drivers take no children in the request that creates it."""
        owner = self.spec.owner
        if not self.subnet_id:
            raise Refused("openstack: no subnet for the load balancer; set --provider-option subnet-id=UUID")
        # Finding an external network would make public what an operator may have meant to be private.
        chosen = self.internal or self.spec.load_balancer_ip or self.options.no_floating_ips
        if not (chosen or self.floating_network_id):
            raise Refused(
                "openstack: no network for a public address; set --provider-option floating-network-id to "
                f"one of `openstack network list --external` or to none, or annotate {INTERNAL}"
            )
        self.require_no_bypass()
        fields = {
            "name": f"lbsync_{owner.namespace}_{owner.name}",
            "tags": self.tags(as_tags(owner_labels(owner))),
            "vip_subnet_id": self.subnet_id,
            "vip_address": self.internal and self.spec.load_balancer_ip,
            "provider": self.options.given.text("octavia-provider"),
            "flavor_id": self._flavor_id,
            "availability_zone": self._zone,
        }
        return {name: value for name, value in fields.items() if value}

    def tags(self, present: Sequence[str]) -> list[str]:
        """Deletion gets no annotations, so `keep-floatingip` is kept as a tag."""
        mark = [] if self.internal else as_tags(CLOSE_IF_INTERNAL)
        own = [KEEP_FLOATING_IP] * self.keep_floating_ip + mark
        return sorted({*present} - {KEEP_FLOATING_IP} | {*own})

    def monitor_port(self, port: Listener) -> int | None:
        """None if its members are checked on their own node port."""
        check, ports = self.spec.health_check, self.spec.listeners
        if self.ovn:
            return None
        if check.path or all(each.node_port != check.port for each in ports):
            return check.port
        if port.protocol == "TCP":
            return None
        return next((each.node_port for each in ports if each.protocol == "TCP"), None)

    def monitor(self, port: Listener) -> Json:
        path = self.spec.health_check.path
        if self.monitor_port(port) is None:
            return self._monitor | {"type": "UDP-CONNECT" if port.protocol == "UDP" else port.protocol}
        if not path:
            return self._monitor | {"type": "TCP"}
        return self._monitor | {
            "type": "HTTP",
            "http_method": "GET",
            "url_path": path,
            "expected_codes": "200",
        }

    def require_no_bypass(self) -> None:
        if self.tcp_pool != "TCP":
            self._given.require_no_bypass(self.spec, "proxy-protocol")

    def require_floating_network(self, actual: str) -> None:
        if self._given.given("floating-network-id") and actual != self.floating_network_id:
            raise Refused(
                f"annotation {PREFIX}floating-network-id: the floating IP is on network {actual}; "
                "release it first, or remove the annotation"
            )

    def warnings(self, balancer: LoadBalancer) -> Iterator[str]:
        yield from self._given.warnings()
        if len(self.spec.families) > 1:
            family = self.options.family
            yield f"the load balancer serves only {family}, as the provider option ip-family says"
        if self.ovn and not self.options.node_ports_open:
            yield CLOSED_NODE_PORTS
        if self._unmonitored:
            yield f"annotation {PREFIX}enable-health-monitor is ignored: lbsync always checks its members"
        for name, wanted, actual in (
            ("flavor-id", self._flavor_id, balancer.flavor_id),
            ("availability-zone", self._zone, balancer.availability_zone),
        ):
            if self._given.given(name) and wanted != actual:
                yield f"annotation {PREFIX}{name} counts only at creation; re-create the Service to apply it"

    def _listener(self) -> Json:
        timeouts = {
            name.replace("-", "_"): self._given.integer(name, 0, 2**31 - 1, 0)
            for name in filter(self._given.given, _TIMEOUTS)
        }
        return timeouts | {
            "allowed_cidrs": allowed_cidrs(self.spec, self.options.family),
            "connection_limit": self._given.integer("connection-limit", -1, 2**31 - 1, -1),
            "admin_state_up": True,
        }

    def _refuse_what_is_unsafe(self) -> None:
        if (ports := len(self.spec.listeners)) > _MAX_PORTS:
            raise Refused(f"openstack: the Service has {ports} ports, and the limit is {_MAX_PORTS}")
        self._given.refuse_any(_UNSAFE)
        if self._given.flag("x-forwarded-for"):  # the pods would trust a header that clients then write
            raise self._given.unsupported("x-forwarded-for", f"use {PREFIX}proxy-protocol")
        if self.options.family not in self.spec.families:
            raise Refused(
                f"openstack: the Service has no {self.options.family}, which the provider option ip-family "
                "asks for; change its ipFamilies"
            )
        beyond_ovn = {
            "loadBalancerSourceRanges": self.listener["allowed_cidrs"],
            "the PROXY protocol": self.tcp_pool != "TCP",
            "health checks for SCTP": any(port.protocol == "SCTP" for port in self.spec.listeners),
        }
        for what, asked in beyond_ovn.items():
            if asked and self.ovn:
                raise Refused(f"openstack: the ovn driver cannot do {what}; use octavia-provider=amphora")

    def _refuse_what_is_newer_than(self, api: tuple[int, ...]) -> None:
        ports = self.spec.listeners
        for what, asked, minor in (
            ("SOURCE_IP_PORT", self.pool["lb_algorithm"] == "SOURCE_IP_PORT", 13),
            ("an availability zone", self._zone, 14),
            ("checking a UDP port", any(p.protocol == "UDP" and self.monitor_port(p) for p in ports), 16),
            ("version 2 of the PROXY protocol", self.tcp_pool == "PROXYV2", 22),
            ("SCTP", any(port.protocol == "SCTP" for port in ports), 23),
        ):
            if asked and api < (2, minor):
                has = ".".join(map(str, api))
                raise Refused(f"openstack: {what} needs Octavia's API 2.{minor}, and this cloud has {has}")

    def _refuse_to_move(self, balancer: LoadBalancer) -> None:
        fix = "that cannot change, so undo the edit or re-create the Service"
        if self._given.given("subnet-id") and self.subnet_id != balancer.vip_subnet_id:
            raise Refused(f"openstack: the load balancer is on subnet {balancer.vip_subnet_id}; {fix}")
        if self.internal and self.spec.load_balancer_ip not in (None, balancer.vip_address):
            raise Refused(
                f"openstack: the internal address is {balancer.vip_address}, not loadBalancerIP; {fix}"
            )
