"""What the file records about each load balancer, and the checks that a value passes to get there."""

import re
import zlib
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from lbsync.provider import BalancerSpec, Family, Owner, Refused, Target
from lbsync.util.addresses import canonical_cidr, canonical_ip
from lbsync_providers._kit.annotations import proxy_version
from lbsync_providers._kit.ownership import identity_hash
from lbsync_providers.haproxy import limits

FALL = 2
_LONGEST_HOLD = 1.0
# Above the IDs that HAProxy hands out, and below the point where its consistent hash wraps around.
_SERVER_IDS = range(10_000, 2**20)
_CHECK_PATH = re.compile(r"(/[\w/.-]{0,255})?", re.ASCII)

Bind = tuple[str, int]
_Port = Annotated[int, Meta(gt=0, lt=2**16)]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Check(Struct, frozen=True):
    port: int
    path: str = "/healthz"


class Settings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything but the addresses that takes a reload to change. The defaults are what 0.2 left unsaid."""

    node_ports: dict[_Port, _Port]
    health_check: Check
    check_milliseconds: _Count
    source_ranges: tuple[str, ...]
    affinity_seconds: _Count
    proxy_protocol: Annotated[int, Meta(ge=0, le=2)]
    rise: Annotated[int, Meta(ge=1, le=2)] = 2
    hold_milliseconds: _Count = 0
    """How long a new connection waits when no server is up, as just after a restart."""

    @property
    def full_health(self) -> int:
        """The most that HAProxy's counter of passed checks reaches."""
        return self.rise + FALL - 1


class Member(Struct, frozen=True, omit_defaults=True):
    node: str
    server_id: _Count
    """HAProxy hashes clients onto this number, so it must outlive reloads."""
    drain_deadline: float | None = None
    """Unix time. Set once the member has been removed."""
    drain_seconds: float | None = None
    """Set until the drain's clock starts, which sets `drain_deadline` anew."""


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    owner: Owner
    settings: Settings
    addresses: tuple[str, ...]
    members: dict[str, Member] = {}
    unbound: tuple[Bind, ...] = ()
    """Left out of the configuration, because they would make every reload fail."""

    @property
    def binds(self) -> list[Bind]:
        wanted = ((address, port) for address in self.addresses for port in self.settings.node_ports)
        unbound = set(self.unbound)
        return [bind for bind in wanted if bind not in unbound]

    @property
    def active(self) -> list[str]:
        return [address for address, member in self.members.items() if member.drain_deadline is None]

    def adding(self, targets: Iterable[Target]) -> "Record":
        members = dict(self.members)
        used = {member.server_id for member in members.values()}
        for target in targets:
            known = members.get(target.id)
            server_id = known.server_id if known else _free_id(target.id, used)
            used.add(server_id)
            members[target.id] = Member(target.node or (known.node if known else ""), server_id)
        return replace(self, members=members)

    def draining(self, addresses: Iterable[str], seconds: float, now: float) -> "Record":
        """A drain that has begun keeps its deadline."""
        begun = self.members.keys() - self.active
        fresh = [address for address in addresses if address not in begun]
        members = self.adding(map(Target, fresh)).members
        drains = {a: replace(members[a], drain_deadline=now + seconds, drain_seconds=seconds) for a in fresh}
        return replace(self, members=members | drains)

    def timing(self, addresses: Iterable[str], now: float) -> "Record":
        """Starts the clock of those drains whose clock has not started."""
        started = {
            address: replace(member, drain_deadline=now + member.drain_seconds, drain_seconds=None)
            for address in addresses
            if (member := self.members.get(address)) and member.drain_seconds is not None
        }
        return replace(self, members=self.members | started)

    def overdue(self, addresses: Iterable[str], now: float) -> set[str]:
        members = ((address, self.members.get(address)) for address in addresses)
        return {a for a, m in members if m and m.drain_deadline is not None and m.drain_deadline <= now}

    def forgetting(self, addresses: set[str]) -> "Record":
        return replace(self, members={a: m for a, m in self.members.items() if a not in addresses})


def descriptors(records: Iterable[Record]) -> int:
    """About how many HAProxy reserves: one for each listener, and two for each server."""
    return sum(len(r.settings.node_ports) * (len(r.addresses) + 2 * len(r.active)) for r in records)


def key_of(owner: Owner) -> str:
    return identity_hash(owner, 16)


def family_of(address: str) -> Family:
    return "IPv6" if ":" in address else "IPv4"


def check_stored(record: Record) -> None:
    """Raises ValueError if a record from the file holds text that lbsync would not have put there."""
    check = record.settings.health_check
    if not (_CHECK_PATH.fullmatch(check.path) and 0 < check.port < 2**16):
        raise ValueError("its health check is not a port and a plain path")
    if not all(map(canonical_ip, (*record.addresses, *record.members))):
        raise ValueError("it has an address that is not an IP")
    if len(set(map(family_of, record.addresses))) < len(record.addresses):
        raise ValueError("it has two addresses of one family")
    if not all(map(canonical_cidr, record.settings.source_ranges)):
        raise ValueError("it has a source range that is not a CIDR")


def settings_for(spec: BalancerSpec, check_interval: float) -> Settings:
    """Raises Refused for what HAProxy cannot do, and for any value that is unsafe to put in its file."""
    if not spec.listeners:
        raise Refused("haproxy: the Service has no ports")
    for listener in spec.listeners:
        if listener.protocol != "TCP":
            raise Refused(f"haproxy: port {listener.port} is {listener.protocol}; HAProxy balances only TCP")
    node_ports = {listener.port: listener.node_port for listener in spec.listeners}
    for port in (*node_ports, *node_ports.values(), spec.health_check.port):
        if not 0 < port < 2**16:
            raise Refused(f"haproxy: {port} is not a port; the Service needs its node ports allocated")
    if not _CHECK_PATH.fullmatch(spec.health_check.path):
        raise Refused(f"haproxy: {spec.health_check.path[:60]!r} is not a plain health check path")
    return Settings(
        node_ports=dict(sorted(node_ports.items())),
        health_check=Check(spec.health_check.port, spec.health_check.path),
        check_milliseconds=round(check_interval * 1000),
        source_ranges=source_ranges_for(spec, len(node_ports)),
        affinity_seconds=max(1, spec.affinity_seconds) if spec.session_affinity == "ClientIP" else 0,
        proxy_protocol=proxy_version(spec.annotations) or 0,
        rise=1,  # so that the first check after a restart, which comes at once, brings a server up
        hold_milliseconds=round(min(check_interval, _LONGEST_HOLD) * 1000),
    )


def source_ranges_for(spec: BalancerSpec, ports: int) -> tuple[str, ...]:
    limits.check_product(ports, len(spec.source_ranges), "source ranges", limits.MOST_RANGE_LINES)
    return tuple(sorted(map(_source_range, spec.source_ranges)))


def _source_range(text: str) -> str:
    if cidr := canonical_cidr(text):
        return cidr
    raise Refused(f"haproxy: source range {text[:60]!r} is not a CIDR")


def _free_id(address: str, used: set[int]) -> int:
    position = zlib.crc32(address.encode())
    while (server_id := _SERVER_IDS[position % len(_SERVER_IDS)]) in used:
        position += 1
    return server_id
