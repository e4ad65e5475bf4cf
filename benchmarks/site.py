"""The cluster and the cloud, kept in step with each other while no controller runs."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

from benchmarks import machines, shapes
from benchmarks.cloud.client import CloudProcess
from benchmarks.cloud.elb import KUBE_PROXY_PORT
from benchmarks.cloud.state import hostname
from benchmarks.contenders import Handover
from benchmarks.scale import Scale, Size
from lbsync.core.model.annotations import DEFAULT_CLASS
from tests.lab.cluster import Cluster, path
from tests.lab.objects import EXCLUDE

T = TypeVar("T")
_AT_ONCE = 8


class Site:
    def __init__(self, cluster: Cluster, cloud: CloudProcess, scale: Scale, folder: Path) -> None:
        self.cluster = cluster
        self.cloud = cloud
        self.scale = scale
        self.folder = folder
        self.size = Size(0, 0)
        self.hosts: dict[str, list[int]] = {}
        """The nodes that run the pods of each Local Service, by its UID."""
        self.balancers: dict[str, shapes.Object] = {}
        self.handover = Handover(cluster.plane.folder / "handover")
        self._excluded: list[int] = []

    async def grow(self, size: Size) -> None:
        owner = (await self.cluster.get("Namespace", "kube-system"))["metadata"]["uid"]
        await each(range(self.size.nodes, size.nodes), self._add_node)
        await each(range(self.size.services, size.services), lambda n: self._add_service(n, size, owner))
        self.size = size

    async def restore(self) -> None:
        """Undoes `exclude`."""
        await each(self._excluded, lambda n: self.cluster.label(shapes.node_name(n), {EXCLUDE: None}))
        self._excluded = []

    async def seed_cloud(self, delay: float) -> None:
        """Gives each Service the load balancer that either controller would have made."""
        members = machines.addresses(self.members)
        hosts = {uid: machines.addresses(numbers) for uid, numbers in self.hosts.items()}
        await self.cloud.ask(
            "seed", settings=self.balancers, members=members, machines=members, delay=delay, hosts=hosts
        )

    @property
    def members(self) -> set[int]:
        """The nodes that every load balancer should hold."""
        return set(range(self.size.nodes)).difference(self._excluded)

    @property
    def next_to_exclude(self) -> int:
        return self.size.nodes - 1 - len(self._excluded)

    async def exclude(self, number: int) -> None:
        self._excluded.append(number)
        change = {"metadata": {"labels": {EXCLUDE: "true"}}}
        await self.send("PATCH", path("Node", shapes.node_name(number)), change)

    async def send(self, method: str, url: str, body: shapes.Object) -> None:
        """A request that asks for little back and decodes nothing, to leave the cores to what is measured."""
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "Accept": "application/vnd.kubernetes.protobuf",
        }
        async with self.cluster.session.request(method, url, data=json.dumps(body), headers=headers) as reply:
            content = await reply.read()
        if not reply.ok:
            raise RuntimeError(f"{method} {url}: {reply.status} {content[:500]!r}")

    async def _add_node(self, number: int) -> None:
        await self.send("POST", path("Node"), shapes.node(number))

    async def _add_service(self, number: int, size: Size, cluster_uid: str) -> None:
        name, hosts = shapes.service_name(number), shapes.hosts(number, size.nodes)
        await self.send(
            "POST", path("EndpointSlice"), shapes.slice_of(name, name, map(shapes.node_name, hosts))
        )
        service = await self.cluster.create(shapes.service(number))
        spec, identity = service["spec"], {key: service["metadata"][key] for key in _IDENTITY}
        status = {"loadBalancer": {"ingress": [{"hostname": hostname(identity["uid"])}]}}
        settled = {"status": status | {"conditions": shapes.settled_conditions()}}
        await self.send("PATCH", path("Service", f"{identity['name']}/status"), settled)
        if spec["externalTrafficPolicy"] == "Local":
            self.hosts[identity["uid"]] = hosts
        self.balancers[identity["uid"]] = {
            "owner": {"cluster": cluster_uid, "class": DEFAULT_CLASS, **identity},
            "listeners": [{key: port[key] for key in _LISTENER} for port in spec["ports"]],
            "healthCheck": {"port": spec.get("healthCheckNodePort", KUBE_PROXY_PORT), "path": "/healthz"},
            "sourceRanges": [],
            "sessionAffinity": "None",
        }


_IDENTITY = ("namespace", "name", "uid")
_LISTENER = ("protocol", "port", "nodePort")


async def each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """A few at a time."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))
