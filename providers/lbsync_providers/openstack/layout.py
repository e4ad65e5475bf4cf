"""The listeners, pools and monitors of an owned load balancer, and the next changes that they need.

A pool's protocol and ports never change. A new pool is made and filled beside the old one, the listener
moves over, and then the old one goes. So any step can be the last before a crash, and traffic flows on.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, to_builtins

from lbsync.provider import Listener as Port
from lbsync.provider import Target
from lbsync_providers._kit.ownership import require_known_format
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.openstack.desired import Desired
from lbsync_providers.openstack.members import Backend, draining_since
from lbsync_providers.openstack.model import MADE_BY_LBSYNC, Listener, LoadBalancer, Monitor, Pool, as_tags
from lbsync_providers.openstack.octavia import Change, Octavia

_NODE_PORT = "lbsync.io/node-port"
_MONITOR_PORT = "lbsync.io/monitor-port"
_IDLE_TIMEOUTS = ("timeout_client_data", "timeout_member_data")
_STOCK_IDLE_MS = 50_000
_IDLE_MS = 350_000  # as at AWS; a pooled or long-polling client is often silent for a minute or more


class _Shape(NamedTuple):
    protocol: str
    node_port: int | None
    monitor_port: int | None


async def owned_backends(octavia: Octavia, balancer: LoadBalancer) -> list[Backend]:
    backends = []
    for pool in await octavia.children(balancer, "pools", list[Pool]) if balancer.pools else ():
        if pool.made_by_lbsync and pool.status not in ("PENDING_DELETE", "DELETED"):
            require_known_format(pool.labels, f"openstack: pool {pool.id}")
            ports = (pool.labels.get(key, "") for key in (_NODE_PORT, _MONITOR_PORT))
            node_port, monitor_port = (int(port) if port.isdecimal() else None for port in ports)
            members = await octavia.members(pool.id)
            backends.append(
                Backend(
                    balancer=balancer,
                    pool=pool,
                    members=members,
                    node_port=node_port,
                    monitor_port=monitor_port,
                )
            )
    return backends


class Layout(Struct):
    balancer: LoadBalancer
    listeners: list[Listener]
    backends: list[Backend]

    @classmethod
    async def read(cls, octavia: Octavia, balancer: LoadBalancer) -> "Layout":
        backends = await owned_backends(octavia, balancer)
        for backend in backends:
            if monitor_id := backend.pool.healthmonitor_id:
                backend.monitor = await octavia.get("healthmonitor", monitor_id, Monitor)
        listeners = (
            await octavia.children(balancer, "listeners", list[Listener]) if balancer.listeners else []
        )
        return cls(balancer, listeners, backends)

    def changes(self, desired: Desired) -> Iterator[Change]:
        """Those that can be made now. They bring new IDs, so read again and ask again, until none is left."""
        if not any(backend.pool.protocol.startswith("PROXY") for backend in self.backends):
            desired.require_no_bypass()
        ports = {(port.protocol, port.port): port for port in desired.spec.listeners}
        listeners = {(listener.protocol, listener.protocol_port): listener for listener in self.listeners}
        for key, listener in listeners.items():
            if key not in ports and listener.made_by_lbsync:
                yield Change("DELETE", f"listeners/{listener.id}")

        chosen = {key: self._backend(_shape(port, desired)) for key, port in ports.items()}
        unfinished = {
            key: list(self._pool_changes(chosen[key], port, desired)) for key, port in ports.items()
        }
        for key, port in ports.items():
            ready = None if unfinished[key] else chosen[key]
            yield from self._listener_changes(listeners.get(key), port, ready, desired)

        kept = {backend.pool.id for backend in chosen.values() if backend}
        all_filled = not any(unfinished.values())
        for backend in self.backends:
            unused = backend.pool.id not in kept and not backend.pool.listeners
            if unused and (all_filled or self._is_redundant(backend)):
                yield Change("DELETE", f"pools/{backend.pool.id}")
        for changes in unfinished.values():
            yield from changes
        if (tags := desired.tags(self.balancer.tags or ())) != sorted(self.balancer.tags or ()):
            yield tagging(self.balancer, tags)

    def _backend(self, shape: _Shape) -> Backend | None:
        """A pool in ERROR takes no more members, so it is replaced like one with the wrong ports."""
        sound = (backend for backend in self.backends if not backend.pool.failed)
        fitting = [b for b in sound if (b.pool.protocol, b.node_port, b.monitor_port) == shape]
        return min(fitting, key=lambda backend: (not backend.pool.listeners, backend.pool.id), default=None)

    def _is_redundant(self, backend: Backend) -> bool:
        in_use = {id_ for other in self.backends if other.pool.listeners for id_ in other.by_target()}
        return backend.by_target().keys() <= in_use

    def _pool_changes(self, backend: Backend | None, port: Port, desired: Desired) -> Iterator[Change]:
        if backend is None:
            shape = _shape(port, desired)
            ports = {_NODE_PORT: shape.node_port, _MONITOR_PORT: shape.monitor_port or ""}
            pool = {
                "name": f"lbsync_{port.protocol}_{port.node_port}",
                "loadbalancer_id": self.balancer.id,
                "protocol": shape.protocol,
                "tags": [MADE_BY_LBSYNC, *as_tags(ports)],
            }
            yield Change("POST", "pools", {"pool": pool | {k: v for k, v in desired.pool.items() if v}})
            return
        if not holds(to_builtins(backend.pool), desired.pool):
            yield Change("PUT", f"pools/{backend.pool.id}", {"pool": desired.pool})
        yield from self._monitor_changes(backend, desired.monitor(port))
        if not backend.pool.listeners:
            yield from self._filling(backend, desired)

    def _monitor_changes(self, backend: Backend, wanted: Json) -> Iterator[Change]:
        monitor = backend.monitor
        # OVN never runs a monitor that was made before an existing listener was turned to its pool.
        too_early = self.balancer.is_ovn and not backend.pool.listeners
        if monitor is None:
            if not too_early:
                new = wanted | {"pool_id": backend.pool.id, "tags": [MADE_BY_LBSYNC]}
                yield Change("POST", "healthmonitors", {"healthmonitor": new})
        elif (
            too_early
            or monitor.failed
            or monitor.type != wanted.pop("type")
            or self._was_too_early(monitor, backend.pool)
        ):
            yield Change("DELETE", f"healthmonitors/{monitor.id}")
        elif not holds(to_builtins(monitor), wanted):
            yield Change("PUT", f"healthmonitors/{monitor.id}", {"healthmonitor": wanted})

    def _was_too_early(self, monitor: Monitor, pool: Pool) -> bool:
        """Releases that did not tag monitors made them first, even for a pool that replaced another."""
        if not self.balancer.is_ovn or monitor.made_by_lbsync:
            return False
        return any(
            each.default_pool_id == pool.id and each.created_at < pool.created_at for each in self.listeners
        )

    def _filling(self, backend: Backend, desired: Desired) -> Iterator[Change]:
        """Copies the nodes of the other pools, each on the subnet that it has there."""
        present = backend.by_target()
        by_subnet: dict[str, list[Target]] = {}
        elsewhere = {
            other.target_id(member): member
            for other in self.backends
            for member in other.members
            if member.protocol_port == other.node_port and draining_since(member) is None
        }
        for id_ in sorted(elsewhere.keys() - present.keys()):
            subnet_id = desired.member_subnet_id or elsewhere[id_].subnet_id or ""
            by_subnet.setdefault(subnet_id, []).append(Target(id_, elsewhere[id_].name or ""))
        for subnet_id, targets in by_subnet.items():
            yield from backend.adding(targets, subnet_id)

    def _listener_changes(
        self, listener: Listener | None, port: Port, ready: Backend | None, desired: Desired
    ) -> Iterator[Change]:
        wanted = desired.listener | ({"default_pool_id": ready.pool.id} if ready else {})
        if listener:
            actual = to_builtins(listener) | {"allowed_cidrs": sorted(listener.allowed_cidrs or ())}
            if port.protocol == "TCP" and not desired.ovn:  # a value that the cloud's operator chose stays
                wanted = {
                    name: _IDLE_MS for name in _IDLE_TIMEOUTS if actual[name] == _STOCK_IDLE_MS
                } | wanted
            differing = {name: value for name, value in wanted.items() if actual[name] != value}
            if differing or listener.failed:  # any update makes Octavia try again
                yield Change(
                    "PUT", f"listeners/{listener.id}", {"listener": differing or {"admin_state_up": True}}
                )
        elif ready:
            new = {
                "name": f"lbsync_{port.protocol}_{port.port}",
                "loadbalancer_id": self.balancer.id,
                "protocol": port.protocol,
                "protocol_port": port.port,
                "tags": [MADE_BY_LBSYNC],
            }
            yield Change(
                "POST", "listeners", {"listener": new | {k: v for k, v in wanted.items() if v != []}}
            )


def tagging(balancer: LoadBalancer, tags: list[str]) -> Change:
    return Change("PUT", f"loadbalancers/{balancer.id}", {"loadbalancer": {"tags": tags}})


def _shape(port: Port, desired: Desired) -> _Shape:
    protocol = desired.tcp_pool if port.protocol == "TCP" else port.protocol
    return _Shape(protocol, port.node_port, desired.monitor_port(port))
