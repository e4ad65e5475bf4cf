"""A control plane and its nodes, which one scenario after another uses."""

import asyncio
import tempfile
from pathlib import Path

from tests.lab.control_plane import ControlPlane
from tests.lab.nodes import images, isolation, network
from tests.lab.nodes.node import Node
from tests.lab.processes import eventually

_START_TIME = 150


def is_ready(pod_or_node):
    conditions = pod_or_node["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


class Fleet:
    """It has no way to stop: every process ends with the sandbox."""

    def __init__(self, folder):
        if not isolation.is_isolated():
            raise RuntimeError(
                "a kubelet would change this machine's settings, so it runs only in the sandbox"
            )
        isolation.furnish()
        network.prepare()
        self.nodes = {}
        self._folder = folder
        scratch = Path(tempfile.mkdtemp())
        self._images = images.write_pause(scratch / "pause.tar"), images.write_nginx(scratch / "nginx.tar")
        self.plane = ControlPlane(folder, network.BRIDGE, real_kubelets=True).__enter__()
        flags = (
            "--use-service-account-credentials",
            f"--root-ca-file={self.plane.ca_file}",
            f"--flex-volume-plugin-dir={scratch}",
        )
        self.plane.start_controllers("*", flags=flags)
        self.plane.start_scheduler()

    async def provide(self, cluster, names):
        """Leaves exactly these nodes, as they were when they joined. It boots only those that it must."""
        registered = {node["metadata"]["name"]: node for node in await cluster.list("Node")}
        for name in sorted({*self.nodes, *registered}):
            if name in names and self._is_sound(name, registered.get(name)):
                await _clean(cluster, registered[name])
            else:
                await self._remove(cluster, name, registered.get(name))
        await asyncio.gather(*(self.join(cluster, name) for name in names if name not in self.nodes))

    async def join(self, cluster, name, *, labels=None, firewalled=False):
        """Boots a node, and waits until it takes pods."""
        node = self.nodes[name] = Node(name, self._folder)
        await node.boot(self.plane.kubeconfig, self._images, labels)
        if firewalled:
            await node.firewall()
        await node.start_network_plugin()

        async def takes_pods():
            found = await cluster.get("Node", name)
            return found and is_ready(found) and not found["spec"].get("taints")

        await eventually(takes_pods, _START_TIME, interval=0.25)

    def _is_sound(self, name, registered):
        node = self.nodes.get(name)
        running = node and node.powered and not node.tampered
        return (
            running and registered and is_ready(registered) and not registered["metadata"].get("finalizers")
        )

    async def _remove(self, cluster, name, registered):
        if node := self.nodes.pop(name, None):
            await node.power_off()
        if registered:
            await cluster.patch("Node", name, {"metadata": {"finalizers": None}})
            await cluster.delete("Node", name)


async def _clean(cluster, node):
    metadata = node["metadata"]
    added = [
        key for key in metadata["labels"] if not key.startswith(("kubernetes.io/", "beta.kubernetes.io/"))
    ]
    ours = [key for key in metadata.get("annotations", ()) if "lbsync.io/" in key]
    change = {
        "metadata": {"labels": dict.fromkeys(added), "annotations": dict.fromkeys(ours)},
        "spec": {"unschedulable": None, "taints": None},
    }
    await cluster.patch("Node", metadata["name"], change)
