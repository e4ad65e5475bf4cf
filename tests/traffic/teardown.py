"""Makes the cluster ready for the next scenario."""

import asyncio

from lbsync.core.model.stored import StoredNames
from tests.lab.cluster import WEBHOOK_KINDS, path
from tests.lab.objects import CLASS
from tests.traffic.leftovers import SENTINELS
from tests.traffic.waiting import until_none

_OWNERS = ("PodDisruptionBudget", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ConfigMap")


async def empty(cluster, namespace):
    """The namespace itself stays, since deleting one is slow."""
    for kind in WEBHOOK_KINDS:
        await cluster.request("DELETE", path(kind))
    for kind in ("Lease", "ConfigMap"):  # a later run's commands would find them, in any namespace
        for item in await cluster.list(kind):
            if item["metadata"]["name"] == StoredNames(CLASS).lease:
                await cluster.purge(kind, item["metadata"])
    for service in await cluster.list("Service", namespace):
        await cluster.purge("Service", service["metadata"])

    async def remaining():  # the controllers may make another pod as their workload goes
        pods = []
        for each in (namespace, SENTINELS):
            for kind in _OWNERS:
                await cluster.request("DELETE", path(kind, namespace=each))
            pods += await cluster.list("Pod", each)
        await asyncio.gather(*(cluster.purge("Pod", pod["metadata"]) for pod in pods))
        return pods

    await until_none(remaining)
