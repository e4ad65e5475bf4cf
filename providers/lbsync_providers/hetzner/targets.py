"""Targets: their IDs, and adding and removing them one action at a time."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lbsync.provider import Health, Machine, ProviderError, Target, TargetRejected
from lbsync_providers._kit.errors import ApiError, ApiRefusal
from lbsync_providers._kit.membership import canonical_address
from lbsync_providers._kit.resources import Json
from lbsync_providers.hetzner.api import Api
from lbsync_providers.hetzner.model import LoadBalancer, Member, Server

_CLOUD_SERVER = re.compile(r"hcloud://0*([1-9][0-9]{0,17})")
_DEDICATED_SERVER = re.compile(r"(hrobot://|hcloud://bm-)[0-9]+")
_SERVER = "hcloud://"
_SELECTED = " selected by "
# "unknown" is what a target shows until its first check.
_HEALTH = {"healthy": Health.HEALTHY, "unhealthy": Health.UNHEALTHY, "unknown": Health.UNHEALTHY}


def target_for(machine: Machine) -> Target | None:
    if server := _CLOUD_SERVER.fullmatch(machine.provider_id):
        return Target(f"{_SERVER}{server[1]}", machine.name, machine.provider_id)
    if _DEDICATED_SERVER.fullmatch(machine.provider_id) and machine.address and machine.family == "IPv4":
        return Target(machine.address, machine.name, machine.provider_id)
    return None


def members(balancer: LoadBalancer) -> Iterator[tuple[str, Member]]:
    """Each by its target ID. A selector yields one for each of its servers, none with a node's ID."""
    for member in balancer.targets:
        if member.type == "server" and member.server:
            yield f"{_SERVER}{member.server.id}", member
        elif member.type == "ip" and member.ip and member.ip.ip:
            yield canonical_address(member.ip.ip), member
        elif member.label_selector:
            for chosen in member.targets or ():
                if chosen.server:
                    id_ = f"{_SERVER}{chosen.server.id}{_SELECTED}{member.label_selector.selector}"
                    yield id_, replace(member, health_status=chosen.health_status)


def health(balancer: LoadBalancer, listen_ports: Iterable[int]) -> list[dict[str, Health]]:
    """For each of these ports, by target ID."""
    ports: dict[int, dict[str, Health]] = {port: {} for port in listen_ports}
    for id_, member in members(balancer):
        for report in member.health_status or ():
            if report.listen_port in ports and report.status in _HEALTH:
                ports[report.listen_port][id_] = _HEALTH[report.status]
    return list(ports.values())


def selected_twice(balancer: LoadBalancer) -> list[str]:
    """The servers that a label selector would keep if lbsync removed them."""
    ids = dict(members(balancer))
    return sorted(id_ for id_ in ids if _SELECTED in id_ and id_.partition(_SELECTED)[0] in ids)


def is_misrouted(member: Member, private: bool | None) -> bool:
    return member.type == "server" and private not in (None, member.use_private_ip)


class Targets:
    """Writes the targets of one load balancer. `seen` may be old: it is read again where that matters."""

    def __init__(self, api: Api, seen: LoadBalancer, private: bool | None, *, owned: bool) -> None:
        self._api = api
        self._seen = seen
        self._private = private
        self._owned = owned
        self._path = f"load_balancers/{seen.id}"

    async def add(self, target_id: str) -> None:
        body = _reference(target_id)
        if body["type"] == "server":
            body["use_private_ip"] = self._uses_private_ip()
        try:
            await self._api.act(f"{self._path}/actions/add_target", body)
        except ApiRefusal as error:
            raise TargetRejected(str(error), [target_id]) from None
        except ApiError as error:
            if error.code == "not_found":  # the server, unless this finds the load balancer gone
                await self._read()
            if error.code in ("not_found", "robot_unavailable"):
                raise TargetRejected(str(error), [target_id]) from None
            if error.code != "target_already_defined":
                raise
            await self._reroute(target_id, body)

    async def remove(self, target_id: str) -> None:
        try:
            await self._api.act(f"{self._path}/actions/remove_target", _reference(target_id))
        except ApiError as error:
            # The code for an absent target has changed before, and differs for a deleted server. So look.
            vague = error.code in ("load_balancer_target_not_found", "invalid_input", "not_found")
            if not vague or target_id in dict(members(await self._read())):
                raise

    async def _reroute(self, target_id: str, body: Json) -> None:
        """`use_private_ip` changes only by removing and adding, so first make sure that adding can work."""
        if self._private is None:
            return
        balancer = await self._read()
        member = dict(members(balancer)).get(target_id)
        if member is None or not is_misrouted(member, self._private):
            return
        server = await self._api.get(f"servers/{body['server']['id']}", "server", Server)
        networks = {net.network for net in balancer.private_net}
        if self._private and not (server and any(net.network in networks for net in server.private_net)):
            why = "shares no private network with the load balancer"
        elif not self._private and not (server and server.public_net.ipv4 and balancer.public_net.enabled):
            why = "cannot be reached on a public IPv4 address"
        elif _is_last_healthy(member, balancer):
            why = "is the only healthy target until the others' first health checks"
        else:
            await self.remove(target_id)
            return await self._api.act(f"{self._path}/actions/add_target", body)
        raise TargetRejected(f"hetzner: {target_id} {why}, so it keeps its present route", [target_id])

    def _uses_private_ip(self) -> bool:
        if self._private is not None:
            return self._private
        others = [member.use_private_ip for member in self._seen.targets if member.type != "ip"]
        first_on_network = self._owned and bool(self._seen.private_net) and not others
        return first_on_network or any(others) or not self._seen.public_net.enabled

    async def _read(self) -> LoadBalancer:
        balancer = await self._api.get(self._path, "load_balancer", LoadBalancer)
        if balancer is None:
            raise ProviderError(f"hetzner: load balancer {self._seen.id} no longer exists")
        return balancer


def _is_last_healthy(member: Member, balancer: LoadBalancer) -> bool:
    healthy = [other for other in balancer.targets if other.has_health("healthy")]
    return healthy == [member] and any(other.has_health("unknown") for other in balancer.targets)


def _reference(target_id: str) -> Json:
    if _SELECTED in target_id:
        return {"type": "label_selector", "label_selector": {"selector": target_id.partition(_SELECTED)[2]}}
    if target_id.startswith(_SERVER):
        return {"type": "server", "server": {"id": int(target_id.removeprefix(_SERVER))}}
    return {"type": "ip", "ip": {"ip": target_id}}
