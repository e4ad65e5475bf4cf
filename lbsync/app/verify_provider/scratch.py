"""What the scratch load balancer looks like, chosen so that it meets nothing of the cluster's."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from uuid import uuid4

from msgspec import Struct

from lbsync.app.snapshot import Snapshot
from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.decide.spec import spec_for
from lbsync.core.model.annotations import ATTACH
from lbsync.core.model.objects import Service
from lbsync.engine.services.read_side import ReadSide
from lbsync.provider import BalancerSpec, Family, Listener, Refused, Target
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first

CLASS = "lbsync.io/verify-provider"
"""A controller looks only at load balancers of its own class, so it takes none of these for an orphan."""
_NODE_PORTS = range(32767, 29999, -1)


class TrialOptions(Struct, frozen=True, kw_only=True):
    nodes: Sequence[str]
    port: int
    node_port: int | None
    attach: str | None
    annotations: Mapping[str, str]


class Scratch(Struct, frozen=True):
    spec: BalancerSpec
    targets: Sequence[Target]
    plan: str
    """What will be done, to follow "This would"."""


def design(request: TrialOptions, snapshot: Snapshot, read: ReadSide) -> Scratch:
    """Calls no provider. Raises InputError."""
    names = list(dict.fromkeys(map(snapshot.node_name, request.nodes)))
    family, targets = _targets(names, read.cluster.nodes)
    users = {each.node_port: service.key for service in snapshot.services for each in service.listeners}
    taken = users.keys() | {service.health_port for service in snapshot.services}
    node_port = request.node_port or next((port for port in _NODE_PORTS if port not in taken), None)
    if node_port is None:
        raise InputError("every usual node port is taken; choose one with --node-port")
    uid = str(uuid4())
    service = Service(
        namespace="lbsync",
        name=f"verify-{uid[:8]}",
        uid=uid,
        annotations=request.annotations,
        families=(family,),
        listeners=(Listener("TCP", request.port, node_port),),
    )
    spec = spec_for(read.scope, service, request.attach, read.provider.capabilities)
    if ignored := request.annotations.keys() - spec.annotations.keys():
        raise InputError(f"--annotation: this provider does not read {min(ignored)}")
    if not spec.health_check.path and not request.node_port:
        raise InputError(
            "a node-port check passes only where a Service answers; name its port with --node-port"
        )

    nodes = join_first(names)
    if request.attach:
        _require_unused(request.attach, snapshot, read)
        plan = f"add {nodes} to the empty pool {request.attach}, wait for health, and remove them again."
    else:
        plan = (
            f"create one load balancer, {service.key} of the class {CLASS}, which may be public and "
            f"cost money, with TCP port {request.port} leading to node port {node_port}. Then it adds "
            f"{nodes}, waits for health, drains {names[0]}, and deletes the load balancer."
        )
    if node_port in users:
        plan += f" Meanwhile, whoever can reach the load balancer can reach the Service {users[node_port]}."
    return Scratch(spec, targets, plan)


def _targets(names: Sequence[str], nodes: NodeTargets) -> tuple[Family, list[Target]]:
    families: tuple[Family, ...] = ("IPv4", "IPv6")
    for family in families:
        found = [target for name in names if (target := nodes.target(name, family))]
        if len(found) == len(names):
            return family, list({target.id: target for target in found}.values())
    lacking = join_first([name for name in names if not nodes.target(name, "IPv4")])
    raise InputError(f"the provider cannot address {lacking}; check each Node's addresses and providerID")


def _require_unused(attach: str, snapshot: Snapshot, read: ReadSide) -> None:
    if not read.provider.capabilities.attach:
        raise InputError("this provider cannot attach; leave out --attach")
    pools = read.provider.pools(attach)
    for service in snapshot.services:
        with suppress(Refused):
            if ATTACH in service.annotations and pools & read.provider.pools(service.annotations[ATTACH]):
                raise InputError(f"the Service {service.key} is attached to that pool; use a spare one")
