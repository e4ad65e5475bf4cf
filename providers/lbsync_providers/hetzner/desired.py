"""What a Service asks of a Hetzner load balancer, and the steps that get an existing one there."""

import os
from collections.abc import Iterator, Mapping

from msgspec import Struct

from lbsync.provider import BalancerSpec, Ingress, Listener, ProviderError, Refused
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL
from lbsync_providers._kit.ownership import digest, owner_labels
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.hetzner.model import LoadBalancer
from lbsync_providers.hetzner.options import FLAG_DEFAULTS

PREFIX = "load-balancer.hetzner.cloud/"

# With no domain, a check has no Host header, which kube-proxy accepts only in HTTP/1.0. It ignores the value.
_CHECK_HOST = "lbsync.example.com"
_TLS = (
    "certificate-type", "http-certificates", "http-managed-certificate-name",
    "http-managed-certificate-domains",
)  # fmt: skip


class Step(Struct, frozen=True):
    action: str
    body: Json | None = None


def ingress(balancer: LoadBalancer, given: Annotations) -> list[Ingress]:
    if hostname := unless_refused(given.hostname):
        return [Ingress(hostname=hostname)]
    hide_ipv6 = unless_refused(lambda: given.flag("ipv6-disabled"))
    hide_private = unless_refused(lambda: given.flag("disable-private-ingress"))
    public = balancer.public_net
    shown = [public.ipv4, None if hide_ipv6 else public.ipv6] if public.enabled else []
    ips = [address.ip for address in shown if address and address.ip]
    ips += [] if hide_private and ips else [net.ip for net in balancer.private_net]
    # As a VIP, IPVS would bind the address on every node, and swallow the replies to health checks.
    return [Ingress(ip=ip, ip_mode="Proxy") for ip in ips]


def asks_internal(spec: BalancerSpec) -> bool:
    """Only the Service's own word closes a public load balancer: a wrong option would close them all."""
    return bool(unless_refused(lambda: Annotations(PREFIX, spec.annotations).flag("disable-public-network")))


def marks(spec: BalancerSpec) -> dict[str, str]:
    return {} if asks_internal(spec) else CLOSE_IF_INTERNAL


def closing(balancer: LoadBalancer) -> list[Step]:
    """The public interface can go only once nothing needs it. Until then, the ports go."""
    if balancer.private_net and not balancer.has_public_targets:
        return [Step("disable_public_interface")]
    return [Step("delete_service", {"listen_port": each["listen_port"]}) for each in balancer.services]


class Desired:
    """Raises Refused if the Service cannot be honoured."""

    def __init__(self, spec: BalancerSpec, defaults: Mapping[str, str], network: int | None) -> None:
        self._spec = spec
        self._network = network
        self._given = given = Annotations(PREFIX, spec.annotations, defaults)
        self._refuse_what_is_unsafe()
        self.name = given.text("name", 128)
        self._type = given.text("type", 64)
        self._internal = given.flag("disable-public-network")
        self.private_targets = self._internal or given.flag("use-private-ip")
        # Only `ingress` uses these three, and it passes over bad values.
        given.hostname()
        given.flag("ipv6-disabled")
        given.flag("disable-private-ingress")
        algorithm = given.choice("algorithm-type", ("round_robin", "least_connections"), "round_robin")
        self._algorithm = {"type": algorithm}
        self._proxy = bool(given.flag("uses-proxyprotocol"))
        self._services = {listener.port: self._service(listener) for listener in spec.listeners}
        # A Service's own choice of place beats either default.
        annotated = [name for name in ("location", "network-zone") if given.given(name)]
        if len(annotated) == 2:
            raise Refused(f"annotations {PREFIX}location and {PREFIX}network-zone exclude each other")
        self._place = annotated[0] if annotated else "location" if given.text("location") else "network-zone"
        given.text(self._place, 64)

    def creation(self) -> Json:
        owner, place = self._spec.owner, self._given.text(self._place)
        if not place:
            raise Refused(
                f"hetzner: no location; annotate {PREFIX}location, or set --provider-option location=fsn1"
            )
        if self._proxy:
            self._given.require_no_bypass(self._spec, "uses-proxyprotocol")
        for name in FLAG_DEFAULTS:  # only for a new one: honouring them would change those that serve
            variable = f"HCLOUD_LOAD_BALANCERS_{name.upper().replace('-', '_')}"
            if os.environ.get(variable, "").lower() in ("1", "t", "true") and not self._given.text(name):
                raise Refused(f"hetzner: lbsync does not obey {variable}; set --provider-option {name}=true")
        return {
            # Names are unique in a project, so not even two racing requests make a second one.
            "name": self.name or f"{f'lbsync-{owner.namespace}-{owner.name}'[:50]}-{digest(*owner.identity)}",
            "labels": owner_labels(owner) | marks(self._spec),
            "load_balancer_type": self._type or "lb11",
            self._place.replace("-", "_"): place,
            "algorithm": self._algorithm,
            "public_interface": not self._internal,
            "services": [_complete(service) for service in self._services.values()],
        } | ({"network": self._network} if self._network else {})

    def steps(self, balancer: LoadBalancer) -> Iterator[Step]:
        """Raises at the first that cannot be taken. Whatever closes comes before whatever opens."""
        present = {service["listen_port"]: service for service in balancer.services}
        if self._proxy and {service["proxyprotocol"] for service in present.values()} == {False}:
            self._given.require_no_bypass(self._spec, "uses-proxyprotocol")
        for port in sorted(present.keys() - self._services.keys()):
            yield Step("delete_service", {"listen_port": port})
        if self._network and all(net.network != self._network for net in balancer.private_net):
            yield Step("attach_to_network", {"network": self._network})
        if self._internal and balancer.public_net.enabled:
            if balancer.has_public_targets:
                raise ProviderError(
                    f"hetzner: load balancer {balancer.id} stays public until all of its targets have been "
                    "moved to their private addresses"
                )
            yield Step("disable_public_interface")
        kind = balancer.load_balancer_type
        if self._type and not kind.is_called(self._type):
            yield Step("change_type", {"load_balancer_type": self._type})
        elif len(self._services) > kind.max_services:
            raise Refused(
                f"hetzner: type {kind.name} has room for {kind.max_services} ports, and the Service has "
                f"{len(self._services)}; choose a larger one with the annotation {PREFIX}type"
            )
        for port, service in self._services.items():
            if not holds(present.get(port), service):
                yield Step("update_service" if port in present else "add_service", _complete(service))
        if not holds(balancer.algorithm, self._algorithm):
            yield Step("change_algorithm", self._algorithm)
        # A lost annotation is no reason to go public: that takes an explicit "false".
        if self._internal is False and not balancer.public_net.enabled:
            yield Step("enable_public_interface")

    def is_met_by(self, balancer: LoadBalancer) -> bool:
        try:
            marked = holds(balancer.labels, marks(self._spec))
            return marked and self.name in ("", balancer.name) and not any(self.steps(balancer))
        except ProviderError:
            return False

    def warnings(self, balancer: LoadBalancer) -> Iterator[str]:
        yield from self._given.warnings()
        place, location = self._given.text(self._place), balancer.location
        if self._given.given(self._place) and not (
            location.is_called(place) or location.network_zone == place
        ):
            yield f"the load balancer cannot move from {location.name} to {place}; re-create the Service"
        if self._spec.local and self._proxy and self._check_protocol() == "tcp":
            yield (
                "with PROXY protocol, Hetzner checks only that the node port accepts connections, so a "
                "terminating pod gets traffic until it stops listening; have preStop close the port first"
            )
        if self._internal is None and not balancer.public_net.enabled:
            yield f'the public interface stays off until {PREFIX}disable-public-network is set to "false"'

    def _refuse_what_is_unsafe(self) -> None:
        given = self._given
        way_out = "lbsync makes TCP services only; make the load balancer yourself, and use lbsync.io/attach"
        if given.text("protocol").lower() not in ("", "tcp"):
            raise given.unsupported("protocol", way_out)
        if given.flag("http-redirect-http"):
            raise given.unsupported("http-redirect-http", way_out)
        given.refuse_any(dict.fromkeys(_TLS, way_out))
        if "IPv4" not in self._spec.families:
            raise Refused(
                "hetzner: load balancers reach nodes over IPv4; add IPv4 to the Service's ipFamilies"
            )
        internal, private = given.flag("disable-public-network"), given.flag("use-private-ip")
        if internal and private is False and given.given("use-private-ip"):
            raise given.invalid("use-private-ip", 'it must be "true" with disable-public-network')
        if (internal or private) and not self._network:
            name = "disable-public-network" if internal else "use-private-ip"
            raise Refused(f"{PREFIX}{name} needs a private network: --provider-option network=NAME")

    def _check_protocol(self) -> str:
        # If checks carry the PROXY header too, kube-proxy rejects them, and every target goes down.
        chosen = self._given.choice(
            "health-check-protocol", ("http", "tcp"), "tcp" if self._proxy else "http"
        )
        return chosen if self._spec.health_check.path else "tcp"

    def _service(self, listener: Listener) -> Json:
        given, wanted = self._given, self._spec.health_check
        protocol = self._check_protocol()
        interval = given.integer("health-check-interval", 1, 3600, 5, unit="s")
        check: Json = {
            "protocol": protocol,
            "port": wanted.port if protocol == "http" else listener.node_port,
            "interval": interval,
            "timeout": given.integer("health-check-timeout", 1, interval, min(3, interval), unit="s"),
            "retries": given.integer("health-check-retries", 1, 5, 2),
        }
        if protocol == "http":
            check["http"] = {"path": wanted.path, "status_codes": ["2??"], "tls": False}
        return {
            "protocol": "tcp",
            "listen_port": listener.port,
            "destination_port": listener.node_port,
            "proxyprotocol": self._proxy,
            "health_check": check,
        }


def _complete(service: Json) -> Json:
    """Adds `domain`, which a request must have. It is not compared, as any that works will do."""
    check = service["health_check"]
    if "http" not in check:
        return service
    return service | {"health_check": check | {"http": check["http"] | {"domain": _CHECK_HOST}}}
