"""Which members of a pool stand for which target, and the changes that add, drain and delete them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from lbsync.provider import Balancer, Health, Target
from lbsync_providers._kit.membership import State, canonical_address, classify
from lbsync_providers._kit.ownership import require_known_format
from lbsync_providers._kit.resources import Json
from lbsync_providers.openstack.model import MADE_BY_LBSYNC, LoadBalancer, Member, Monitor, Pool
from lbsync_providers.openstack.octavia import Change

DRAINING_SINCE = "lbsync.io/draining-since"
_HEARTBEAT = 10
"""Seconds between an amphora's reports."""
_HEARTBEATS_LOST_AFTER = 120


@dataclass(kw_only=True)
class Backend:
    """A pool as it was read, and the ports that lbsync's members have in it."""

    balancer: LoadBalancer
    pool: Pool
    members: list[Member]
    node_port: int | None
    """None if no port of the Service leads here, as when it detaches."""
    monitor_port: int | None = None
    monitor: Monitor | None = None
    service_ports: Collection[int] = ()
    """The Service's node ports, if it is attached."""

    @cached_property
    def _node_ports(self) -> Collection[int]:
        if self.node_port:
            return (self.node_port,)
        marked = (m for m in self.members if m.made_by_lbsync or DRAINING_SINCE in m.labels)
        return {member.protocol_port for member in marked} or self.service_ports

    def target_id(self, member: Member) -> str:
        """Its address. Someone else's member on another port is not a node's, so its ID has the port too."""
        address = canonical_address(member.address)
        if member.made_by_lbsync or member.protocol_port in self._node_ports:
            return address
        return f"{f'[{address}]' if ':' in address else address}:{member.protocol_port}"

    def by_target(self) -> dict[str, list[Member]]:
        grouped: dict[str, list[Member]] = {}
        for member in self.members:
            grouped.setdefault(self.target_id(member), []).append(member)
        return grouped

    def serves(self, member: Member) -> bool:
        """Whether it needs no change. Members that lbsync merely found keep their own monitor port."""
        if member.failed or not member.admin_state_up or not member.weight:
            return False
        if not member.made_by_lbsync or self.node_port is None:
            return True
        return (member.protocol_port, member.monitor_port) == (self.node_port, self.monitor_port)

    def states(self) -> dict[str, State]:
        return {id_: _state(self, members) for id_, members in self.by_target().items()}

    def health(self) -> dict[str, Health] | None:
        """None if the pool's checks say nothing. OVN takes silence for success, and UDP is mostly silent."""
        monitor = self.monitor
        if not (monitor and monitor.admin_state_up) or (self.balancer.is_ovn and monitor.type != "TCP"):
            return None
        found = {}
        for id_, members in self.by_target().items():
            reports = {_health(member, monitor) for member in members}
            if Health.UNHEALTHY in reports:
                found[id_] = Health.UNHEALTHY
            elif None not in reports:
                found[id_] = Health.HEALTHY
        return found

    def adding(self, targets: Iterable[Target], subnet_id: str) -> Iterator[Change]:
        present = self.by_target()
        whole = []
        subnet_id = subnet_id or self._usual_subnet()
        for target in targets:
            member = next((m for m in present.get(target.id, ()) if m.protocol_port == self.node_port), None)
            if member is None:
                new = {"name": target.node, "address": target.id, "protocol_port": self.node_port}
                own = {"weight": 1, "monitor_port": self.monitor_port, "tags": [MADE_BY_LBSYNC]}
                whole.append(new | own | ({"subnet_id": subnet_id} if subnet_id else {}))
            elif not self.serves(member):
                monitor_port = self.monitor_port if member.made_by_lbsync else member.monitor_port
                restored = {
                    "weight": member.weight or 1,
                    "admin_state_up": True,
                    "monitor_port": monitor_port,
                }
                whole.append(_whole(member) | restored)
        return self._batch(whole)

    def draining(self, ids: Collection[str], now: float) -> Iterator[Change]:
        whole = [_whole(member) for member in self.named(ids) if draining_since(member) is None]
        mark = f"{DRAINING_SINCE}={now:.3f}"
        return self._batch([fields | {"weight": 0, "tags": [*fields["tags"], mark]} for fields in whole])

    def deleting(self, members: Iterable[Member]) -> Iterator[Change]:
        # One by one: only a batch that replaces the whole set deletes, and that rewrites foreign members.
        # lbsync's own go last, since a detach knows the node port only from them.
        for member in sorted(members, key=lambda member: member.made_by_lbsync):
            require_known_format(member.labels, f"openstack: member {member.id}")
            yield Change("DELETE", f"pools/{self.pool.id}/members/{member.id}")

    def named(self, ids: Collection[str]) -> list[Member]:
        return [member for member in self.members if self.target_id(member) in ids]

    def _usual_subnet(self) -> str:
        subnets = {member.subnet_id for member in self.members if member.protocol_port == self.node_port}
        return (subnets.pop() or "") if len(subnets) == 1 else ""

    def _batch(self, whole: list[Json]) -> Iterator[Change]:
        if whole:
            yield Change(
                "PUT", f"pools/{self.pool.id}/members", {"members": whole}, {"additive_only": "true"}
            )


def draining_since(member: Member) -> float | None:
    """The start is kept in a tag, so that a restart neither shortens a drain nor forgets it."""
    try:
        return None if member.weight else float(member.labels[DRAINING_SINCE])
    except (KeyError, ValueError):
        return None


def membership(backends: Sequence[Backend]) -> Balancer:
    """Just the targets and their health."""
    names = {b.target_id(m): m.name for b in backends for m in b.members if m.made_by_lbsync and m.name}
    in_use = [backend for backend in backends if backend.pool.listeners]
    health = [found for backend in in_use if (found := backend.health()) is not None]
    held = classify([each.states() for each in backends], names, health, [each.states() for each in in_use])
    # OVN's UDP check takes silence for success, and a node without a Local Service's pod is silent.
    blind = any(backend.balancer.is_ovn and backend.pool.protocol != "TCP" for backend in backends)
    return replace(held, blind_check=blind)


def _health(member: Member, monitor: Monitor) -> Health | None:
    status = member.operating_status
    if not (member.admin_state_up and member.weight) or status in ("ERROR", "DRAINING"):
        return Health.UNHEALTHY
    if status == "ONLINE":
        # Both drivers show a new member as ONLINE until its checks have had time to fail.
        proof = monitor.delay * monitor.max_retries_down + monitor.timeout + _HEARTBEAT
        return Health.HEALTHY if min(member.age, monitor.age) >= proof else Health.UNHEALTHY
    # OFFLINE lasts until the first heartbeat. If none comes, the member may well serve unreported.
    return Health.UNHEALTHY if status == "OFFLINE" and member.age < _HEARTBEATS_LOST_AFTER else None


def _state(backend: Backend, members: Sequence[Member]) -> State:
    # After a failed change the weight is 0 in Octavia's database, but perhaps not in the load balancer.
    if all(draining_since(member) is not None and not member.failed for member in members):
        return State.DRAINING
    return State.SERVING if all(map(backend.serves, members)) else State.OUTDATED


def _whole(member: Member) -> Json:
    """A batch resets every field that it leaves out."""
    require_known_format(member.labels, f"openstack: member {member.id}")
    kept = (
        "address",
        "protocol_port",
        "weight",
        "backup",
        "admin_state_up",
        "monitor_address",
        "monitor_port",
    )
    tags = [tag for tag in member.tags or () if not tag.startswith(f"{DRAINING_SINCE}=")]
    subnet = {"subnet_id": member.subnet_id} if member.subnet_id else {}
    return {name: getattr(member, name) for name in kept} | subnet | {"name": member.name or "", "tags": tags}
