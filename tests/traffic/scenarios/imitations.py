"""Imitations of other drainers, with handover. None of the real programs runs."""

import asyncio
import itertools
import time

from tests.lab import objects
from tests.lab.processes import becomes
from tests.traffic.leftovers import controller_kind
from tests.traffic.scenarios.base import scenario
from tests.traffic.scenarios.handover import EVERY_KIND
from tests.traffic.waiting import PATIENCE

_CA_DAEMON = "cluster-autoscaler.kubernetes.io/daemonset-pod"
_KARPENTER_TAINT = "karpenter.sh/disrupted"


async def pods_on(site, node):
    return [pod for pod in await site.cluster.list("Pod") if pod["spec"].get("nodeName") == node]


async def evict(site, pod, pauses, limit):
    """Asks until the pod may go, and waits until it has. Returns false if it gave up."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    deadline = time.monotonic() + limit
    while (status := await site.cluster.evict(name, namespace)) not in (201, 404):
        site.note(f"the eviction of {name} got {status}")
        await asyncio.sleep(next(pauses))
        if time.monotonic() > deadline:
            return False
    await becomes(lambda: site.cluster.get("Pod", name, namespace), None, PATIENCE)
    return True


async def terminate(site, node):
    await site.power_off(node)
    await site.cluster.delete("Node", node)


@scenario("owned", exit_may_cut=("cluster",))
async def cluster_autoscaler(site):
    """Imitation of cluster-autoscaler: taint, evict every 10 s, give up at 2 minutes, power off"""
    await site.build(*EVERY_KIND, first="a", hold_nodes=True)
    await site.cluster.set_taints("a", objects.AUTOSCALER)
    await asyncio.sleep(5)  # its --node-delete-delay-after-taint

    async def removed(pod):
        gone = await evict(site, pod, itertools.repeat(10), limit=120)
        # It asks for DaemonSet pods too, and goes on without them.
        return (
            gone
            or controller_kind(pod) == "DaemonSet"
            or _CA_DAEMON in pod["metadata"].get("annotations", ())
        )

    assert all(await asyncio.gather(*map(removed, await pods_on(site, "a")))), "it gave the node up"
    await terminate(site, "a")


@scenario("owned", exit_may_cut=("cluster",))
async def karpenter(site):
    """Imitation of Karpenter: taint, add a node, delete the Node, evict with back-off, power off"""
    await site.build(*EVERY_KIND, first="a", hold_nodes=True)
    await site.cluster.patch("Node", "a", {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
    await site.cluster.set_taints("a", _KARPENTER_TAINT)
    await site.join("d")
    await site.cluster.delete("Node", "a")
    await site.cluster.label("a", {objects.EXCLUDE: "karpenter"})

    def is_daemon(pod):
        return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"]["ownerReferences"])

    def tolerates(pod):
        return any(
            each.get("key") in (None, _KARPENTER_TAINT) and each.get("effect") in (None, "NoSchedule")
            for each in pod["spec"].get("tolerations", ())
        )

    async def removed(pod):
        return await evict(site, pod, (min(0.1 * 2**n, 10) for n in itertools.count()), limit=PATIENCE)

    while pods := [pod for pod in await pods_on(site, "a") if not tolerates(pod)]:
        wave = [pod for pod in pods if not is_daemon(pod)] or pods
        assert all(await asyncio.gather(*map(removed, wave))), "the drain did not end"
    assert not await pods_on(site, "a"), "Karpenter would not have waited for every pod"
    await site.power_off("a")
    await site.cluster.patch("Node", "a", {"metadata": {"finalizers": None}})


@scenario("owned", exit_may_cut=("cluster",))
async def eks_upgrade(site):
    """Imitation of an EKS upgrade: add nodes, cordon and exclude all old ones, drain and power off each"""
    group = {"eks.amazonaws.com/nodegroup": "workers"}
    await site.build(*EVERY_KIND, nodes="ab", hold_nodes=True)
    for old in "ab":
        await site.cluster.label(old, group)
    await asyncio.gather(*(site.join(new, labels=group) for new in "cd"))
    for old in "ab":
        await site.cluster.cordon(old)
        await site.cluster.label(old, {objects.EXCLUDE: "true"})
    await site.watch(3)
    for old in "ab":
        await site.drain(old)
        await terminate(site, old)  # EKS waits a minute first, which would only help
