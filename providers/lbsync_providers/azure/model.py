"""Reading and editing a pool and its load balancer. Both stay plain data, so that unknown fields survive."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lbsync.provider import BalancerSpec, HealthCheck, Listener, ProviderError, Refused
from lbsync_providers._kit.errors import one_line
from lbsync_providers._kit.membership import State, canonical_address
from lbsync_providers._kit.resources import Json
from lbsync_providers.azure.options import NAME, NETWORKING

_MEMBERS = "loadBalancerBackendAddresses"


def pool_id(attach: str) -> str:
    """In lower case, because Azure's IDs ignore case."""
    id_ = attach.strip().lower()
    if not re.fullmatch(f"{NETWORKING}/loadbalancers/{NAME}/backendaddresspools/{NAME}", id_):
        raise Refused(
            f"{one_line(attach, 80)!r} is not the resource ID of one backend pool; "
            "`az network lb address-pool list` shows them"
        )
    return id_


def parent_of(id_: str) -> str:
    return id_.rsplit("/", 2)[0]


def reference(properties: Json, key: str) -> str:
    """The ID that a field refers to, in lower case; empty if there is none."""
    id_ = str((properties.get(key) or {}).get("id", "")).lower()
    if id_ and not re.fullmatch(f"{NETWORKING}(/{NAME})+", id_):
        raise ProviderError(f"azure: the API sent an ID that names no resource: {one_line(id_, 100)!r}")
    return id_


class Pool:
    def __init__(self, id_: str, resource: Json) -> None:
        self.id, self.resource = id_, resource
        spelling = str(resource.get("id"))
        self.spelling = spelling if spelling.lower() == id_ else id_
        """The ID to write to, because Azure may take a resource's name from the last write's URL."""
        self.name = id_.rpartition("/")[2]
        self.properties: Json = resource["properties"]
        self.state = self.properties.get("provisioningState")

    @property
    def members(self) -> list[Json]:
        return list(self.properties.get(_MEMBERS) or ())

    def states(self) -> dict[str, State]:
        if self.state == "Failed":  # what it lists may not be in force, until it is written again
            return dict.fromkeys(filter(None, map(_address, self.members)), State.OUTDATED)
        serving = {_address(member): State.SERVING for member in self.members if not _is_down(member)}
        states = {_address(member): State.DRAINING for member in self.members} | serving
        return {address: state for address, state in states.items() if address}

    def network(self) -> str:
        """The virtual network that its members name."""
        for member in self.members:
            properties = member.get("properties", {})
            if found := reference(properties, "virtualNetwork") or parent_of(reference(properties, "subnet")):
                return found
        return ""

    def add(self, addresses: Iterable[str], network: str) -> None:
        members, new = self.members, dict.fromkeys(addresses)
        for member in members:
            if _address(member) in new and _is_down(member):
                member["properties"]["adminState"] = "None"
        names, present = {str(member.get("name")).lower() for member in members}, set(map(_address, members))
        where = {"virtualNetwork": {"id": network}} if network else {}
        for address in (address for address in new if address not in present):
            name = f"lbsync-{re.sub('[.:]', '-', address)}".rstrip("-")
            while name in names:
                name += "_"
            names.add(name)
            members.append({"name": name, "properties": {"ipAddress": address} | where})
        self.properties[_MEMBERS] = members

    def drain(self, addresses: set[str]) -> None:
        for member in self.members:
            if _address(member) in addresses:
                member["properties"]["adminState"] = "Down"

    def delete(self, addresses: set[str]) -> None:
        self.properties[_MEMBERS] = [member for member in self.members if _address(member) not in addresses]


def _address(member: Json) -> str:
    return canonical_address(member.get("properties", {}).get("ipAddress") or "")


def _is_down(member: Json) -> bool:
    return bool(member.get("properties", {}).get("adminState") == "Down")


class Rule(NamedTuple):
    id: str
    properties: Json
    frontend: Json
    check: HealthCheck | None

    @property
    def passthrough(self) -> bool:
        """With floating IP, packets keep the frontend's address."""
        return bool(self.properties.get("enableFloatingIP"))

    @property
    def frontend_id(self) -> str:
        return reference(self.properties, "frontendIPConfiguration")

    def reaches(self, listener: Listener) -> bool:
        port = listener.port if self.passthrough else listener.node_port
        protocol = str(self.properties.get("protocol")).upper()
        return protocol in (listener.protocol, "ALL") and self.properties.get("backendPort") in (port, 0)


def rules_of(balancer: Json, pool: Pool) -> list[Rule]:
    """The load balancing rules that lead to the pool."""

    def children(key: str) -> dict[str, Json]:
        found = balancer["properties"].get(key) or ()
        return {reference({key: child}, key): child.get("properties", {}) for child in found}

    frontends, probes, rules = children("frontendIPConfigurations"), children("probes"), []
    for id_, rule in children("loadBalancingRules").items():
        pools = [rule.get("backendAddressPool") or {}, *(rule.get("backendAddressPools") or ())]
        if any(str(each.get("id")).lower() == pool.id for each in pools):
            probe = probes.get(reference(rule, "probe"))
            check = _check(probe) if probe else None
            rules.append(
                Rule(id_, rule, frontends.get(reference(rule, "frontendIPConfiguration"), {}), check)
            )
    return rules


def _check(probe: Json) -> HealthCheck:
    protocol = "HTTPS" if probe.get("protocol") == "Https" else "HTTP"
    return HealthCheck(probe["port"], probe.get("requestPath") or "", protocol)


def target_limit(balancer: Json, pool: Pool) -> int:
    """A frontend takes 10,000 pairs of a member and a rule. Those that Azure has taken stay."""
    ours = Counter(rule.frontend_id for rule in rules_of(balancer, pool))
    room = dict.fromkeys(ours, 10_000)
    for resource in balancer["properties"].get("backendAddressPools") or ():
        if (other := Pool(resource["id"].lower(), resource)).id != pool.id:
            for rule in rules_of(balancer, other):
                if rule.frontend_id in room:
                    room[rule.frontend_id] -= len(other.members)
    return max(1, len(pool.members), min([5000, *(room[each] // ours[each] for each in ours)]))


def hazards(balancer: Json, pool: Pool, rules: list[Rule]) -> Iterator[tuple[str, str]]:
    # Azure's controller names a rule after its Service's UID.
    theirs = any(re.search("/a[0-9a-f]{31}-[^/]+$", rule.id) for rule in rules)
    if theirs or "aks-managed-cluster-name" in (balancer.get("tags") or {}):
        yield "shared-pool", f"AKS or Azure's controller manages pool {pool.name}, for other Services."
    loss = f"A node that leaves pool {pool.name} loses the outbound access that it gives"
    if pool.properties.get("outboundRules"):
        yield "outbound-rule", f"{loss}; give its outbound rule another pool."
    elif any(
        r.frontend.get("publicIPAddress") and not r.properties.get("disableOutboundSnat") for r in rules
    ):
        yield "outbound-rule", f"{loss}; set disableOutboundSnat on its rules."


def unusable(balancer: Json, pool: Pool) -> str | None:
    """Why the pool cannot take a node's address, if it cannot."""
    sku = balancer.get("sku", {})
    if sku.get("name") != "Standard" or sku.get("tier") == "Global":
        return f"pool {pool.name} is not in a regional Standard load balancer, which IP-based pools need"
    nics = pool.properties.get("backendIPConfigurations") and not pool.members
    if nics or not all(map(_address, pool.members)):
        return f"pool {pool.name} has members that are not IP addresses, and Azure allows no mix"
    if pool.properties.get("syncMode") == "Automatic":
        return f"pool {pool.name} has syncMode Automatic, which cannot be changed; make a new pool"
    return None


def misfits(balancer: Json, pool: Pool, rules: list[Rule], spec: BalancerSpec) -> Iterator[str]:
    if why := unusable(balancer, pool):
        yield why
    if pool.state == "Failed":
        yield f"the last change to pool {pool.name} failed, so lbsync writes it again; see the activity log"
    if missed := [each for each in spec.listeners if not any(rule.reaches(each) for rule in rules)]:
        yield (
            f"no rule of pool {pool.name} leads to port {missed[0].port}/{missed[0].protocol}; its backend "
            f"port must be {missed[0].node_port}, or {missed[0].port} with floating IP"
        )
    if any(rule.check is None for rule in rules):
        yield f"a rule of pool {pool.name} has no probe, so it uses nodes that cannot serve, and cannot drain"
    if pool.properties.get("inboundNatRules"):
        yield f"pool {pool.name} has an inbound NAT rule, so it cannot drain; give that rule its own pool"
    if any(rule.frontend.get("privateIPAddress") and not rule.passthrough for rule in rules):
        yield (
            f"a pod's call to the internal frontend of pool {pool.name} fails when it is sent to the pod's "
            "own node; turn on floating IP, with the Service's port as the backend port"
        )
