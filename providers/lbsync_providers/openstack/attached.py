"""Someone else's pools: which node port each stands for, and how it checks its members."""

from collections.abc import Iterator, Sequence

from lbsync.provider import BalancerSpec, HealthCheck, Refused
from lbsync_providers._kit.errors import one_line
from lbsync_providers.openstack.members import Backend
from lbsync_providers.openstack.model import Listener, LoadBalancer, Member, Monitor, Pool
from lbsync_providers.openstack.octavia import Octavia, failure
from lbsync_providers.openstack.options import CLOSED_NODE_PORTS, OpenStackOptions, parse_uuid


def pool_ids(attach: str) -> list[str]:
    try:
        return list(dict.fromkeys(parse_uuid(part.strip()) for part in attach.split(",")))
    except ValueError:
        raise Refused(
            f"{one_line(attach, 80)!r} is not a comma-separated list of Octavia pool IDs; "
            "`openstack loadbalancer pool list` shows them"
        ) from None


async def attached_backends(octavia: Octavia, spec: BalancerSpec) -> list[Backend]:
    """The pools that exist, of those that the Service names."""
    backends = []
    balancers: dict[str, LoadBalancer] = {}
    for pool_id in pool_ids(spec.attach or ""):
        if (pool := await octavia.get("pool", pool_id, Pool)) is None:
            continue
        if (balancer_id := pool.loadbalancers[0].id) not in balancers:
            balancers[balancer_id] = await octavia.require("loadbalancer", balancer_id, LoadBalancer)
        monitor_id = pool.healthmonitor_id
        monitor = await octavia.get("healthmonitor", monitor_id, Monitor) if monitor_id else None
        members = await octavia.members(pool.id)
        backend = Backend(
            balancer=balancers[balancer_id],
            pool=pool,
            members=members,
            node_port=await _node_port(octavia, pool, spec),
            monitor_port=_monitor_port(monitor, members, spec.health_check),
            monitor=monitor,
            service_ports={listener.node_port for listener in spec.listeners},
        )
        backends.append(backend)
    return backends


def _monitor_port(monitor: Monitor | None, members: Sequence[Member], check: HealthCheck) -> int | None:
    """Where the pool's monitor gets an answer. None is the node port."""
    if not (monitor and monitor.type == "HTTP" and monitor.url_path in ("/healthz", "/livez")):
        return None
    if check.path and monitor.url_path in ("/healthz", check.path):
        return check.port
    # The Service asks for another kind of check, but the monitor is not ours to change. Keep what works.
    return next((member.monitor_port for member in members if member.made_by_lbsync), None)


async def _node_port(octavia: Octavia, pool: Pool, spec: BalancerSpec) -> int | None:
    transport = pool.protocol if pool.protocol in ("UDP", "SCTP") else "TCP"
    node_ports = {port.port: port.node_port for port in spec.listeners if port.protocol == transport}
    if len(node_ports) <= 1:
        return next(iter(node_ports.values()), None)
    listeners = [await octavia.require("listener", listener.id, Listener) for listener in pool.listeners]
    found = {node_ports[port] for listener in listeners if (port := listener.protocol_port) in node_ports}
    return found.pop() if len(found) == 1 else None


def unmatched(backend: Backend) -> str:
    return (
        f"pool {backend.pool.id} matches no single port of the Service; give the Service a port with the "
        "number and protocol of that pool's listener"
    )


def health_checks(backends: Sequence[Backend]) -> list[HealthCheck]:
    checks = []
    for backend in backends:
        if backend.monitor and backend.node_port:
            path = (backend.monitor.url_path or "/") if backend.monitor.type in ("HTTP", "HTTPS") else ""
            found = [
                m for m in backend.members if m.protocol_port == backend.node_port and not m.made_by_lbsync
            ]
            ports = [backend.monitor_port or backend.node_port, *(member.monitor_port for member in found)]
            protocol = backend.monitor.type if path else "HTTP"
            checks += [HealthCheck(port, path, protocol) for port in ports if port]
    return list(dict.fromkeys(checks))


def misfits(backends: Sequence[Backend], spec: BalancerSpec, options: OpenStackOptions) -> Iterator[str]:
    try:
        options.member_subnet(spec)
    except Refused as refusal:
        yield str(refusal)
    for pool_id in sorted(set(pool_ids(spec.attach or "")) - {backend.pool.id for backend in backends}):
        yield f"pool {pool_id} does not exist; take it out of lbsync.io/attach"
    for balancer in {backend.balancer.id: backend.balancer for backend in backends}.values():
        if balancer.failed:
            yield failure(balancer)
    if any(backend.balancer.is_ovn for backend in backends) and not options.node_ports_open:
        yield CLOSED_NODE_PORTS
    for backend in backends:
        if spec.listeners and backend.node_port is None:
            yield unmatched(backend)
        if backend.monitor is None:
            yield f"pool {backend.pool.id} has no health monitor, so it also uses nodes that cannot serve"
        ids = backend.by_target()
        if twins := [m for m in backend.members if m.address in ids and m not in ids[m.address]]:
            yield (
                f"pool {backend.pool.id} also has {backend.target_id(twins[0])}, which lbsync did not add "
                "and leaves alone; delete it if that node port is no longer in use"
            )
