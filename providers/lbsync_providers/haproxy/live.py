"""What the running HAProxy holds."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from lbsync.provider import Health
from lbsync.util.addresses import canonical_ip
from lbsync_providers.haproxy.master import Master, Unreachable, patiently
from lbsync_providers.haproxy.records import Record
from lbsync_providers.haproxy.replies import unexpected
from lbsync_providers.haproxy.sections import Frontend, backend_key, frontends

_MAINTENANCE = 0x01 | 0x02 | 0x20 | 0x40
_DRAIN = 0x08 | 0x10
_CHECKS_ENABLED = 0x04
_FIRST_CHECK_RESULT = 4  # a lower status means that no check has ended yet
_SERVER_NAME = re.compile(r"[\w.:-]+", re.ASCII)  # all that HAProxy allows, and safe in a command
ONE_BY_ONE = 8
"""For more backends than this, one request for all of HAProxy's is quicker."""
SERVER_COLUMNS = (
    *("be_name", "srv_name", "srv_addr", "srv_port", "srv_check_port", "srv_check_state", "srv_uweight"),
    *("srv_admin_state", "srv_op_state", "srv_check_health", "srv_check_status"),
)


class Server(Struct, frozen=True, kw_only=True):
    backend: str
    name: str
    address: str
    port: int
    check_port: int
    checked: bool
    weight: int
    maintenance: bool
    drain: bool
    up: bool
    health: int
    """HAProxy's counter: under `rise` while down, up to `rise + fall - 1` while up."""
    has_result: bool
    """A server that HAProxy loads with no saved state is up before any check has passed."""

    @property
    def path(self) -> str:
        return f"{self.backend}/{self.name}"

    @property
    def ready(self) -> bool:
        return not (self.maintenance or self.drain)

    @property
    def in_use(self) -> bool:
        return self.ready and self.checked and self.weight > 0

    @property
    def healthy(self) -> bool:
        return self.in_use and self.up and self.has_result

    def is_as_recorded(self, record: Record, port: int) -> bool:
        wanted = self.name, record.settings.node_ports.get(port), record.settings.health_check.port
        return self.in_use and (self.address, self.port, self.check_port) == wanted


class LiveBalancer(Struct):
    frontends: list[Frontend] = []
    paused: bool = False
    servers: dict[str, dict[tuple[str, str], Server]] = {}
    """By target, then by backend and name.

    lbsync names a server after its target; one that was added by hand goes by its address.
    """

    def runs(self, record: Record | None) -> bool:
        return not self.paused and set(self.frontends) == set(frontends(record))

    def server(self, frontend: Frontend, target: str) -> Server | None:
        return self.servers.get(target, {}).get((frontend.backend, target))

    def servers_of(self, target: str) -> Collection[Server]:
        return self.servers.get(target, {}).values()

    def ready_servers(self, target: str) -> list[Server]:
        return [server for server in self.servers_of(target) if server.ready]

    def health(self, target: str) -> Health:
        servers = [self.server(frontend, target) for frontend in self.frontends if frontend.reaches(target)]
        healthy = servers and not self.paused and all(server and server.healthy for server in servers)
        return Health.HEALTHY if healthy else Health.UNHEALTHY

    def fully_serves(self, record: Record, target: str) -> bool:
        for frontend in self.frontends:
            server = self.server(frontend, target)
            if frontend.reaches(target) and not (server and server.is_as_recorded(record, frontend.port)):
                return False
        return all(server.name == target for server in self.ready_servers(target))


class Live(Struct):
    worker: int
    old_workers: tuple[int, ...]
    balancers: defaultdict[str, LiveBalancer]

    def __getitem__(self, key: str) -> LiveBalancer:
        return self.balancers.get(key) or LiveBalancer()


async def read_live(master: Master, keys: Collection[str] | None = None) -> Live:
    """Every frontend, with the servers of the load balancers in `keys`; None means all."""
    return await patiently(lambda: _read(master, keys))


async def _read(master: Master, keys: Collection[str] | None) -> Live:
    processes = await master.processes()
    live = Live(processes.worker, processes.old_workers, defaultdict(LiveBalancer))
    for name, status in await master.table(live.worker, "stat -1 1 -1", ("pxname", "status")):
        if frontend := Frontend.named(name):
            live.balancers[frontend.key].frontends.append(frontend)
            live.balancers[frontend.key].paused |= status not in ("OPEN", "FULL")

    wanted = [frontend.backend for key in keys or () for frontend in live[key].frontends]
    for backend in [""] if keys is None or len(wanted) > ONE_BY_ONE else wanted:
        rows = await master.table(live.worker, f"servers state {backend}".strip(), SERVER_COLUMNS)
        for key, target, server in parse_servers(rows, keys):
            live.balancers[key].servers.setdefault(target, {})[server.backend, server.name] = server

    if (await master.processes()).worker != live.worker:
        raise Unreachable("haproxy: it keeps reloading while lbsync reads from it")
    return live


def target_of(name: str, address: str) -> str | None:
    return canonical_ip(name) or canonical_ip(address)


def parse_servers(
    rows: Iterable[list[str]], keys: Collection[str] | None
) -> Iterator[tuple[str, str, Server]]:
    """Each server of these load balancers, after its key and its target."""
    for row in rows:
        backend, name, address, *numbers = row
        key = backend_key(backend)
        if not key or (keys is not None and key not in keys) or not (target := target_of(name, address)):
            continue
        if not _SERVER_NAME.fullmatch(name):
            raise unexpected("servers state", name)
        try:
            port, check_port, check_state, weight, admin, operational, health, status = map(int, numbers)
        except ValueError:
            raise unexpected("servers state", " ".join(row)) from None
        server = Server(
            backend=backend,
            name=name,
            address=canonical_ip(address) or "",
            port=port,
            check_port=check_port,
            checked=bool(check_state & _CHECKS_ENABLED),
            weight=weight,
            maintenance=bool(admin & _MAINTENANCE),
            drain=bool(admin & _DRAIN),
            up=operational != 0,
            health=health,
            has_result=status >= _FIRST_CHECK_RESULT,
        )
        yield key, target, server
