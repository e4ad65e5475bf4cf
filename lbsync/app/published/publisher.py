"""The leader's task of keeping the ConfigMap current."""

import asyncio
import math
import time
from typing import NoReturn

import structlog
from msgspec.structs import replace

from lbsync.app.published.document import HEARTBEAT, KEY, TIMES, VERSION, NodeSet, Published, encode
from lbsync.app.published.pools import node_set, pool_status
from lbsync.engine.wiring import Engine
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiWriter
from lbsync.kube.lease import own_namespace
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.settings.groups import Settings

log = structlog.get_logger()
_AT_A_STRETCH = 50
_SHORTEST_PAUSE = 1.0
_BYTES_A_SECOND = 20 << 10
"""A large document is looked at, and so written, less often."""


async def publish(api: ApiWriter, settings: Settings, engine: Engine | None) -> NoReturn:
    """Run this while leading. With no `engine`, it publishes only the settings."""
    namespace, name = settings.own_namespace or own_namespace(), settings.scope.names.lease
    clock = asyncio.get_running_loop().time
    written, written_at, problem, size = None, -math.inf, "", 0
    while True:
        document = await describe(settings, engine)
        if (content := _timeless(document)) != written or clock() >= written_at + HEARTBEAT:
            size = len(encoded := encode(document))
            try:
                await _write(api, namespace, name, encoded)
                written, written_at, problem = content, clock(), ""
            except ApiError as error:  # the load balancers do not depend on it
                if str(error) != problem:
                    log.warning("publish.failed", config_map=f"{namespace}/{name}", error=str(error))
                problem = str(error)
                await asyncio.sleep(HEARTBEAT / 3)
        await asyncio.sleep(max(_SHORTEST_PAUSE, size / _BYTES_A_SECOND))


async def describe(settings: Settings, engine: Engine | None) -> Published:
    now = time.time()
    document = Published(version=VERSION, written_at=int(now), settings=settings.published())
    if settings.handover.hold_nodes:
        document.settings.setdefault("sentinel-namespace", [own_namespace()])
    if engine is None:
        return document
    read, pools = engine.read, {}
    places: dict[NodeSet, int] = {}
    sets: dict[object, NodeSet | None] = {}
    for number, (key, reading) in enumerate(list(engine.readings), 1):
        if number % _AT_A_STRETCH == 0:
            await asyncio.sleep(0)  # syncs and the webhook must not wait for a thousand Services
        if not ((observed := reading.observed) and observed.balancer and key in read.cluster.followed):
            continue
        families, members = read.cluster.followed[key].service.families, observed.members
        alike = families, members.base, members.plus, members.minus
        if alike not in sets:
            sets[alike] = node_set(read.cluster.nodes, families, members)
        nodes = sets[alike]
        read_at = now - (read.clock() - observed.read_at)
        pool = pool_status(
            observed, read.cluster.nodes, reading.count, reading.failing, reading.held, read_at
        )
        pools[key] = replace(pool, node_set=places.setdefault(nodes, len(places)) if nodes else None)
    times = {name: getattr(read.provider.capabilities, name) for name in TIMES}
    return replace(
        document, provider=settings.provider or "", times=times, pools=pools, node_sets=tuple(places)
    )


async def _write(api: ApiWriter, namespace: str, name: str, document: bytes) -> None:
    """By server-side apply, since RBAC can limit that kind of `create` to one name."""
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "lbsync"}}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: document.decode()}}
    path = f"{config_maps_in(namespace).path}/{name}?fieldManager=lbsync&force=true"
    await api.send("PATCH", path, "patch configmaps", body, "application/apply-patch+yaml")


def _timeless(document: Published) -> Published:
    """A newer reading that says the same is worth no write."""
    pools = {key: replace(pool, read_at=0) for key, pool in document.pools.items()}
    return replace(document, written_at=0, pools=pools)
