"""A record as HAProxy configuration, and the names by which it is found in a running HAProxy."""

import hashlib
import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from lbsync_providers.haproxy.records import FALL, Bind, Record, family_of, key_of

_STEM = r"(lbsync:[a-z0-9-]*:[a-z0-9-]*:([0-9a-f]{16}))"
_FRONTEND = re.compile(_STEM + r":([0-9]{1,5}):([0-9a-f]{8}):([0-9a-f.:]+)")
_BACKEND = re.compile(_STEM + r":[0-9]+:IPv[46]")
_SEND_PROXY = ("", " send-proxy", " send-proxy-v2")


class Frontend(Struct, frozen=True):
    """One address and port. Its name carries a digest of the settings, and so shows which are in force."""

    stem: str
    key: str
    port: int
    digest: str
    address: str

    @classmethod
    def named(cls, name: str) -> "Frontend | None":
        match = _FRONTEND.fullmatch(name)
        return cls(match[1], match[2], int(match[3]), match[4], match[5]) if match else None

    @property
    def name(self) -> str:
        return f"{self.stem}:{self.port}:{self.digest}:{self.address}"

    @property
    def backend(self) -> str:
        return f"{self.stem}:{self.port}:{family_of(self.address)}"

    @property
    def bind(self) -> Bind:
        return self.address, self.port

    def reaches(self, address: str) -> bool:
        return family_of(address) == family_of(self.address)


def backend_key(name: str) -> str | None:
    """None for a backend that is not lbsync's."""
    match = _BACKEND.fullmatch(name)
    return match[2] if match else None


def frontends(record: Record | None) -> list[Frontend]:
    if record is None:
        return []
    key = key_of(record.owner)
    labels = (re.sub(r"[^a-z0-9]", "-", text[:63]) for text in (record.owner.namespace, record.owner.name))
    stem = ":".join(("lbsync", *labels, key))
    digest = hashlib.sha256(msgspec.json.encode(record.settings)).hexdigest()[:8]
    return [Frontend(stem, key, port, digest, address) for address, port in record.binds]


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def server_arguments(record: Record, port: int, address: str) -> str:
    """The same for the file and for `add server`, which ignores `default-server`."""
    settings = record.settings
    return (
        f"{endpoint(address, settings.node_ports[port])} id {record.members[address].server_id} weight 1 "
        f"check port {settings.health_check.port} inter {settings.check_milliseconds}ms "
        f"rise {settings.rise} fall {FALL}{_SEND_PROXY[settings.proxy_protocol]}"
    )


def render(record: Record) -> str:
    lines = (line for frontend in frontends(record) for line in _lines(record, frontend))
    return "".join(f"{line}\n" for line in lines)


def least_bytes(record: Record) -> int:
    """A lower bound on the size of `render`, without its cost."""
    settings = record.settings
    ports = len({port for _, port in record.binds})
    families = {family_of(address) for address in record.addresses}
    ranges, servers = (
        sum(family_of(each) in families for each in group)
        for group in (settings.source_ranges, record.active)
    )
    return ports * (300 + 24 * ranges + 80 * servers)


def _lines(record: Record, frontend: Frontend) -> Iterator[str]:
    settings = record.settings
    yield f"frontend {frontend.name}"
    yield "    mode tcp"
    yield f"    bind {endpoint(*frontend.bind)}"
    if settings.source_ranges:
        # By family, because HAProxy would let IPv4 clients match ::/0.
        allowed = [cidr for cidr in settings.source_ranges if frontend.reaches(cidr)]
        yield from (f"    acl allowed src {cidr}" for cidr in allowed)
        yield "    tcp-request connection reject" + (" unless allowed" if allowed else "")
    if settings.hold_milliseconds:
        yield f"    tcp-request inspect-delay {settings.hold_milliseconds}ms"
        yield f"    tcp-request content accept if {{ nbsrv({frontend.backend}) gt 0 }} || WAIT_END"
    yield f"    default_backend {frontend.backend}"

    yield f"backend {frontend.backend}"
    yield "    mode tcp"
    if settings.affinity_seconds:
        # The table keeps clients in place when nodes join; the hash, when a reload empties the table.
        yield "    balance source"
        yield "    hash-type consistent"
        yield f"    stick-table type ipv6 size 1m expire {settings.affinity_seconds}s"
        yield "    stick on src"
    else:
        yield "    balance roundrobin"
    yield "    load-server-state-from-file global"
    if settings.health_check.path:
        yield f"    option httpchk GET {settings.health_check.path}"
        yield "    http-check expect status 200"
    else:
        yield "    option tcp-check"  # overrides any kind of check in the operator's defaults
    for address in filter(frontend.reaches, record.active):
        yield f"    server {address} {server_arguments(record, frontend.port, address)}"
