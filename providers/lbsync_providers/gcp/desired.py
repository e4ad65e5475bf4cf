"""What a Service asks of its load balancer, and the steps that lead there. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lbsync.provider import BalancerSpec, Refused
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL, with_exposure
from lbsync_providers._kit.ownership import belongs_to
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.gcp.api import link, name_of
from lbsync_providers.gcp.checks import health_check
from lbsync_providers.gcp.options import TYPES, GcpOptions
from lbsync_providers.gcp.ports import RULE_PORTS, exact_rules, forwarded, runs, spans, written
from lbsync_providers.gcp.stack import PROTOCOLS, Paths, Stack, description, record_of, rules_of

PREFIX = "networking.gke.io/"
TIER, OLD_TYPE = "cloud.google.com/network-tier", "cloud.google.com/load-balancer-type"
_TYPE, _GLOBAL_ACCESS = ("load-balancer-type", "internal-load-balancer-allow-global-access")
SHARED = "SHARED_LOADBALANCER_VIP"
"""The purpose that lets several forwarding rules use one internal address."""
_ANYWHERE = "0.0.0.0/0"
_PROBE_RANGES = ["130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22", "35.191.0.0/16"]
_FIREWALL_PORTS = 100
_INTERNAL_RULES = 10


class Step(NamedTuple):
    method: str
    path: str
    """Of the resource, even if the step creates it."""
    body: Json | None = None


class Desired:
    """Raises Refused for what cannot be done to `stack`, which the caller keeps up to date between steps."""

    def __init__(self, spec: BalancerSpec, options: GcpOptions, stack: Stack) -> None:
        self._spec, self._options, self._stack = spec, options, stack
        self._paths = Paths(spec.owner, options)
        self._given = given = Annotations(PREFIX, spec.annotations)
        self._asked_type = _asked_type(spec, given)
        # The option decides only what is new, so that setting it leaves internal load balancers alone.
        is_internal = any(_scheme(resource) == "INTERNAL" for resource in stack.values())
        self.scheme = (self._asked_type or ("" if is_internal else options.type) or "internal").upper()
        self._internal = self.scheme == "INTERNAL"
        self._global_access = bool(given.flag(_GLOBAL_ACCESS))
        self.tier = Annotations("", spec.annotations).choice(TIER, ("premium", "standard"), "premium").upper()
        self._ports = {
            protocol: ports
            for protocol in PROTOCOLS
            if (ports := sorted({each.port for each in spec.listeners if each.protocol == protocol}))
        }
        self._sources = _sources(spec)
        own = stack.get(self._paths.address, {}).get("address")
        self.borrowed_ip = spec.load_balancer_ip if spec.load_balancer_ip != own else None
        """An address that someone else reserved."""
        if self.borrowed_ip:
            options.allowed.require(spec.owner, "gcp: loadBalancerIP", self.borrowed_ip)
        if self._paths.service not in stack:
            _require_no_other_address(given, options)
        if refusal := next(self._refusals(), None):
            raise Refused(f"gcp: {refusal}")

    def next_step(self) -> Step | None:
        return next(self._steps(), None)

    def rule_count(self, ip: str) -> int:
        return len(self._kept_rules(ip)) + len(self._new_rules(ip))

    def warnings(self) -> Iterator[str]:
        if self._internal and not (self._asked_type or self._options.type):
            yield (
                f"the load balancer is internal, where GKE's default is public; choose with {PREFIX}{_TYPE}, "
                f"or with the provider option {_TYPE}"
            )
        for rule in rules_of(self._stack).values():
            if self._exposes(rule) and "portRange" in rule:
                yield (
                    f"{rule['name']} forwards {rule['portRange']}, more than the Service's ports; set "
                    "firewall=true, or delete that rule, which stops traffic until lbsync has replaced it"
                )
        yield from self._given.warnings()

    def _refusals(self) -> Iterator[str]:
        stack, owner = self._stack, self._spec.owner
        for path, resource in stack.items():
            if not belongs_to(owner, record_of(resource)):
                yield f"the description of {path} does not name this Service, so it is left alone; delete it"
        if self._internal and self.tier != "PREMIUM":
            yield f"annotation {TIER}: an internal load balancer is always Premium"
        if not self._sources:  # Google would read an empty list as "anywhere"
            yield "loadBalancerSourceRanges has no IPv4 range, so the load balancer, which is IPv4, is closed"
        if self._options.firewall and sum(len(runs(p)) for p in self._ports.values()) > _FIREWALL_PORTS:
            yield f"a firewall rule holds at most {_FIREWALL_PORTS} ports or runs of ports; split the Service"
        for resource in stack.values():
            for name, found, wanted in (
                (PREFIX + _TYPE, _scheme(resource) or self.scheme, self.scheme),
                (TIER, resource.get("networkTier", self.tier), self.tier),
            ):
                if found != wanted:
                    yield (
                        f"the load balancer is {found.title()}, and a change would lose its address; set "
                        f"{name} to {found.title()}, or make a new Service"
                    )
        if self._internal and self.rule_count(self._ip()) > _INTERNAL_RULES:
            yield (
                f"an internal address takes at most {_INTERNAL_RULES} forwarding rules; delete this "
                "Service's, which interrupts traffic until lbsync has made one for all ports"
            )

    def _steps(self) -> Iterator[Step]:
        """Only the first counts: each one may need the result of those before it."""
        stack, paths = self._stack, self._paths
        check = self._check()
        yield from self._create(paths.check, check)
        if not self.borrowed_ip:
            yield from self._create(paths.address, self._address())
        if not (ip := self._ip()):  # it is still being reserved
            yield Step("GET", paths.address)
            return
        for path in sorted(rules_of(stack).keys() - self._kept_rules(ip).keys()):
            yield Step("DELETE", path)
        # Probes must reach the old port until the check has moved to the new one.
        probed = {health_check(check).port, health_check(stack[paths.check]).port}
        yield from self._firewall(paths.probes, ip, _PROBE_RANGES, {"TCP": sorted(probed)})
        if not holds(stack[paths.check], check):
            yield Step("PUT", paths.check, self._named(paths.check, check))
        yield from self._firewall(paths.clients, ip, self._sources, self._ports)
        # Else a wider rule, such as default-allow-ssh, would apply to whatever reaches the address.
        yield from self._firewall(paths.deny, ip, [_ANYWHERE], {protocol: [] for protocol in PROTOCOLS})
        yield from self._service()
        yield from self._rules(ip)
        if self.borrowed_ip and paths.address in stack:
            yield Step("DELETE", paths.address)

    def _ip(self) -> str:
        return self.borrowed_ip or self._stack.get(self._paths.address, {}).get("address") or ""

    def _named(self, path: str, fields: Json) -> Json:
        return {"name": name_of(path), "description": description(self._spec.owner)} | fields

    def _create(self, path: str, fields: Json) -> Iterator[Step]:
        if path not in self._stack:
            yield Step("POST", path, self._named(path, fields))

    def _check(self) -> Json:
        port, path = self._spec.health_check.port, self._spec.health_check.path
        # Probes go to the load balancer's address, where only iptables serves node ports. All proxies serve
        # the Service's own port there, but only to its source ranges.
        if not path and (_ANYWHERE in self._sources or set(_PROBE_RANGES) <= set(self._sources)):
            tcp = (each for each in self._spec.listeners if each.protocol == "TCP")
            port = next((each.port for each in tcp if each.node_port == port), port)
        how: Json = {"type": "TCP", "tcpHealthCheck": {"port": port}}
        if path:
            how = {"type": "HTTP", "httpHealthCheck": {"port": port, "requestPath": path}}
        return how | {"checkIntervalSec": 3, "timeoutSec": 2, "healthyThreshold": 1, "unhealthyThreshold": 2}

    def _address(self) -> Json:
        if not self._internal:
            return {"addressType": "EXTERNAL", "networkTier": self.tier}
        return {"addressType": "INTERNAL", "purpose": SHARED, "subnetwork": link(self._options.subnetwork)}

    def _firewall(
        self, path: str, ip: str, sources: Sequence[str], ports: dict[str, list[int]]
    ) -> Iterator[Step]:
        if not self._options.firewall:
            return
        # A denial wins a tie, so it also beats a user's rule of the default priority, 1000.
        verdict, priority = ("denied", 1000) if path == self._paths.deny else ("allowed", 999)
        wanted = {
            "network": link(self._options.network),
            "direction": "INGRESS",
            "priority": priority,
            "disabled": False,
            "sourceRanges": sources,
            "destinationRanges": [f"{ip}/32"],
            "targetTags": self._options.node_tags,
            verdict: [{"IPProtocol": p.lower(), "ports": [*map(written, runs(ports[p]))]} for p in ports],
        }
        yield from self._create(path, wanted)
        if not _matches(self._stack[path], wanted | {"sourceTags": [], "sourceServiceAccounts": []}):
            yield Step("PUT", path, self._named(path, wanted))

    def _service(self) -> Iterator[Step]:
        path, network = self._paths.service, link(self._options.network)
        wanted = {
            "protocol": next(iter(self._ports)) if len(self._ports) == 1 else "UNSPECIFIED",
            "description": description(self._spec.owner, marked=not self._internal),
            "healthChecks": [link(self._paths.check)],
            "sessionAffinity": "CLIENT_IP" if self._spec.session_affinity == "ClientIP" else "NONE",
            "connectionDraining": {
                "drainingTimeoutSec": self._options.drain_timeout if "TCP" in self._ports else 0
            },
        }
        fixed = {"loadBalancingScheme": self.scheme} | ({"network": network} if self._internal else {})
        yield from self._create(path, fixed | wanted)
        if not _matches(found := self._stack[path], wanted):
            yield Step("PATCH", path, wanted | {"fingerprint": found.get("fingerprint", "")})

    def _rules(self, ip: str) -> Iterator[Step]:
        inside = {"subnetwork": link(self._options.subnetwork), "allowGlobalAccess": self._global_access}
        common = {"loadBalancingScheme": self.scheme, "networkTier": self.tier} | self._route(ip)
        for rule in self._new_rules(ip):
            path = self._paths.free_rule(rule["IPProtocol"], self._stack)
            yield from self._create(path, rule | common | (inside if self._internal else {}))
        for path, found in rules_of(self._stack).items():
            if self._internal and bool(found.get("allowGlobalAccess")) != self._global_access:
                change = {"allowGlobalAccess": self._global_access, "fingerprint": found["fingerprint"]}
                yield Step("PATCH", path, change)

    def _route(self, ip: str) -> Json:
        return {"IPAddress": ip, "backendService": link(self._paths.service)}

    def _kept_rules(self, ip: str) -> Stack:
        """A rule cannot be edited, and replacing it stops all its ports. So it stays while it carries one."""
        return {
            path: rule
            for path, rule in rules_of(self._stack).items()
            if holds(rule, self._route(ip)) and self._carried(rule)
            if not (self._exposes(rule) and "ports" in rule)
        }

    def _new_rules(self, ip: str) -> list[Json]:
        new: list[Json] = []
        for protocol, ports in self._ports.items():
            kept = [rule for rule in self._kept_rules(ip).values() if rule["IPProtocol"] == protocol]
            missing = sorted(set(ports).difference(*map(self._carried, kept)))
            fields = exact_rules(missing, ranges=not self._internal)
            # Whoever reaches an internal address reaches the nodes too. A rule for all ports never needs
            # another beside it, and carries UDP fragments, which have no port.
            if self._internal and not kept and (self._options.firewall or len(ports) > RULE_PORTS):
                fields = [{"allPorts": True}]
            new += [each | {"IPProtocol": protocol} for each in fields]
        return new

    def _carried(self, rule: Json) -> set[int]:
        return forwarded(rule, rule["IPProtocol"], self._ports.get(rule["IPProtocol"], ()))

    def _exposes(self, rule: Json) -> bool:
        """Whether it forwards a public port that the Service lacks, with no firewall rule to close it."""
        guarded = self._internal or self._options.firewall
        return not guarded and len(self._carried(rule)) < sum(map(len, spans(rule)))


def despite(refusal: Refused, spec: BalancerSpec, paths: Paths, stack: Stack) -> tuple[list[Step], Refused]:
    """A refusal keeps the old settings, but may not keep admitting clients that the Service shuts out."""
    ours = {path: it for path, it in stack.items() if belongs_to(spec.owner, record_of(it))}
    sources, service, clients = _sources(spec), ours.get(paths.service, {}), ours.get(paths.clients)
    given, public = Annotations(PREFIX, spec.annotations), _scheme(service) == "EXTERNAL"
    exposed = public and unless_refused(lambda: _asked_type(spec, given)) == "internal"
    marked = holds(record_of(service), CLOSE_IF_INTERNAL)
    closed = not sources or (exposed and marked)
    steps = [Step("DELETE", path) for path in rules_of(ours) if closed]
    if clients and sources and spec.source_ranges and not _matches(clients.get("sourceRanges"), sources):
        steps.append(Step("PATCH", paths.clients, {"sourceRanges": sources}))
    if public and not (exposed or marked):
        mark = {"description": description(spec.owner, marked=True), "fingerprint": service["fingerprint"]}
        steps.append(Step("PATCH", paths.service, mark))
    return steps, with_exposure(refusal, closed=closed) if exposed else refusal


def _require_no_other_address(given: Annotations, options: GcpOptions) -> None:
    names = ("load-balancer-ip-addresses", "custom-forwarding-rule")
    given.refuse_any(dict.fromkeys(names, "name the address in spec.loadBalancerIP instead"))
    for name in ("load-balancer-subnet", "internal-load-balancer-subnet"):
        if given.text(name) not in ("", name_of(options.subnetwork)):
            raise given.unsupported(name, f"remove it, to use the subnet {name_of(options.subnetwork)}")


def _asked_type(spec: BalancerSpec, given: Annotations) -> str:
    return given.choice(_TYPE, TYPES, "") or Annotations("", spec.annotations).choice(OLD_TYPE, TYPES, "")


def _scheme(resource: Json) -> str:
    return str(resource.get("loadBalancingScheme") or resource.get("addressType", ""))


def _sources(spec: BalancerSpec) -> list[str]:
    return sorted({cidr for cidr in spec.source_ranges or [_ANYWHERE] if ":" not in cidr})


def _matches(found: object, wanted: object) -> bool:
    """Like `holds`, but Google may reorder a list, drop a /32, and leave out what is empty or zero."""
    if isinstance(wanted, dict):
        fields = found if isinstance(found, dict) else {}
        return all(_matches(fields.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        items = found if isinstance(found, list) else []
        return len(items) == len(wanted) and all(map(_matches, _ordered(items), _ordered(wanted)))
    return wanted in (found, f"{found}/32") or not (found or wanted)


def _ordered(items: list[object]) -> list[object]:
    return sorted(items, key=lambda item: str(item.get("IPProtocol") if isinstance(item, dict) else item))
