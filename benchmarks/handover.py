"""What lbsync adds to the waits of one pod's handover, on a small cluster with real workload controllers.

The waits that can be set are zero, and the replacement's start is left out.
"""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from ipaddress import IPv4Address

from benchmarks import shapes
from benchmarks.contenders import Handover
from benchmarks.results import Failure, Job
from benchmarks.shapes import Object
from benchmarks.site import Site
from tests.lab import objects
from tests.lab.cluster import Cluster, path
from tests.lab.command import Controller
from tests.lab.control_plane import ControlPlane
from tests.lab.kubelet import Kubelet
from tests.lab.processes import eventually
from tests.lab.webhook import WebhookServer

_NO_WAITS = "--handover-drain-time=0s", "--kube-proxy-lag=0s"
_NO_TIMES = {"lbsync.io/notice-time": "0s", "lbsync.io/start-time": "0s"}
_FIRST_ADDRESS = IPv4Address("10.1.0.1")


async def handover(site: Site, _: str, job: Job) -> None:
    folder = site.cluster.plane.folder / "second-cluster"
    folder.mkdir()
    async with AsyncExitStack() as stack:
        plane = stack.enter_context(ControlPlane(folder))
        plane.start_scheduler()
        plane.start_controllers("deployment", "replicaset", "endpointslice")
        cluster = await stack.enter_async_context(Cluster(plane))
        stage = _Stage(cluster, await stack.enter_async_context(WebhookServer()))
        await stack.enter_async_context(Kubelet(cluster, startup=0.2))
        await (webhook := Handover(folder / "secrets")).set_up(cluster)
        for name, flags in ("provider", stage.cloud.flags), ("alone", []):
            controller = Controller(plane.kubeconfig, site.folder, *webhook.flags, *_NO_WAITS, *flags)
            stack.callback(controller.kill)
            await controller.ready()
            for repeat in range(site.scale.repeats):
                # The check passes at another point between two of lbsync's reads each time.
                check_seconds = 1 + repeat / site.scale.repeats if flags else None
                async with asyncio.timeout(site.scale.timeout):
                    job.add(name, await stage.hand_over(f"{name}-{repeat}", check_seconds))
            await controller.stop()


class _Stage:
    def __init__(self, cluster: Cluster, cloud: WebhookServer) -> None:
        self._cluster = cluster
        self.cloud = cloud
        self._nodes = 0

    async def hand_over(self, name: str, check_seconds: float | None) -> float:
        """Evicts a lone replica, once. `check_seconds` is None for a load balancer that lbsync cannot see."""
        cluster = self._cluster
        old, spare = await self._app(name, owned=check_seconds is not None)
        await cluster.cordon(old["spec"]["nodeName"])
        query = {
            "watch": "1",
            "labelSelector": f"app={name}",
            "resourceVersion": old["metadata"]["resourceVersion"],
        }
        async with cluster.session.get(path("Pod"), params=query) as watch:

            async def until(is_old: bool, happened: Callable[[Object], object]) -> float:
                while True:
                    pod = json.loads(await watch.content.readline())["object"]
                    if (pod["metadata"]["uid"] == old["metadata"]["uid"]) == is_old and happened(pod):
                        return time.monotonic()
                    if "deletionTimestamp" in pod["metadata"]:
                        raise Failure("a pod was let go before the replacement was ready")

            asked = time.monotonic()
            if await cluster.evict(old["metadata"]["name"]) != 429:
                raise Failure("the pod was not held")
            surged = await until(False, lambda _: True)
            serves = await until(False, _is_ready)
            if check_seconds is not None:
                await asyncio.sleep(check_seconds)
                if not _stays(await cluster.get("Pod", old["metadata"]["name"])):
                    raise Failure("the pod was let go before the replacement's node passed its check")
                self.cloud.health[spare], serves = "healthy", time.monotonic()
            return surged - asked + await until(True, lambda pod: not _stays(pod)) - serves

    async def _app(self, name: str, *, owned: bool) -> tuple[Object, str]:
        """With two nodes of its own. Returns its pod, and the other node."""
        cluster, here, nodes = self._cluster, {"app": name}, {f"{name}-a", f"{name}-b"}
        for node in nodes:
            self._nodes += 1
            await cluster.create(objects.worker(node, str(_FIRST_ADDRESS + self._nodes), labels=here))
        await cluster.create(objects.workload(name, replicas=1, pod={"nodeSelector": here}))

        async def ready_pod() -> Object | None:
            pods = await cluster.list("Pod")
            return next((p for p in pods if p["metadata"]["labels"]["app"] == name and _is_ready(p)), None)

        pod = await eventually(ready_pod)
        (spare,) = nodes - {pod["spec"]["nodeName"]}
        self.cloud.health |= {pod["spec"]["nodeName"]: "healthy", spare: "unhealthy"}
        if owned:
            own_nodes = {"lbsync.io/node-selector": f"app={name}"}
            await cluster.create(objects.service(name, "Local", selector=here, annotations=own_nodes))
            await eventually(lambda: cluster.ingress(name))
        else:
            await shapes.add_foreign_service(cluster, name, _NO_TIMES)
        await asyncio.sleep(1)  # for its slice, and for lbsync to see both
        return pod, spare


def _is_ready(pod: Object) -> bool:
    return any(
        (each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ())
    )


def _stays(pod: Object | None) -> bool:
    return pod is not None and "deletionTimestamp" not in pod["metadata"]
