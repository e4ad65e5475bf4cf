"""The server state file, which says what health HAProxy starts or reloads with.

HAProxy loads a listed server as firmly up or firmly down. One that is not listed starts up, and its first
check decides. HAProxy's own dump will not do: loading it would also bring back old ports and drain flags.
"""

from collections.abc import Mapping

from lbsync_providers.haproxy.live import Live, Server
from lbsync_providers.haproxy.records import Record
from lbsync_providers.haproxy.sections import Frontend, frontends

HEADER = "1\n"


def for_restart(record: Record) -> str:
    """Every server starts down, since health that was saved earlier may be wrong by then."""
    if not record.settings.hold_milliseconds:  # its frontends would turn clients away meanwhile
        return ""
    return "".join(
        _line(record, frontend, address, up=False)
        for frontend in frontends(record)
        for address in filter(frontend.reaches, record.active)
    )


def for_reload(before: Mapping[str, Record], after: Mapping[str, Record], live: Live) -> str:
    """Servers keep their health; one on a new port takes it from its node's other ports, or starts down."""
    lines = []
    for key, record in after.items():
        running, old = live[key], before.get(key, record)
        on_any_port = {target: next(iter(running.ready_servers(target)), None) for target in record.active}
        for frontend in frontends(record):
            for address in filter(frontend.reaches, on_any_port):
                server = running.server(frontend, address) or on_any_port[address]
                if not (server and _undecided(server, old, record)):
                    lines.append(_line(record, frontend, address, up=server is not None and server.up))
    return "".join(lines)


def _undecided(server: Server, old: Record, new: Record) -> bool:
    """Were a server that is half-way listed, frequent reloads would keep it from ever getting there."""
    check = new.settings.health_check
    same_check = (old.settings.health_check.path, server.check_port) == (check.path, check.port)
    return server.up and (server.health < old.settings.full_health or not same_check)


def _line(record: Record, frontend: Frontend, address: str, *, up: bool) -> str:
    """The columns of `show servers state`, format 1."""
    settings, server_id = record.settings, record.members[address].server_id
    operational, last_check = (2, f"15 3 {settings.full_health}") if up else (0, "8 2 0")
    return (
        f"0 {frontend.backend} {server_id} {address} {address} {operational} 0 1 1 0 {last_check} 6 0 0 1 "
        f"- {settings.node_ports[frontend.port]} - 0 {settings.health_check.port} - - 0\n"
    )
