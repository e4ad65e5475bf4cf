"""Who asks for evictions, and at what pace. The paces are from each tool's source."""

import asyncio
from itertools import chain, compress, count, cycle, repeat

from msgspec.structs import replace

from lbsync.core.cluster.node_rules import AUTOSCALER_TAINT
from lbsync.core.model.objects import Taint
from tests.simulation.handover.store import NAMESPACE

PAUSES = {
    "kubectl": lambda: repeat(5),
    "cluster-autoscaler": lambda: repeat(10, 12),
    "Karpenter": lambda: (min(10, 0.1 * 2 ** min(n, 10)) for n in count()),
    "OpenShift": lambda: chain.from_iterable(
        [*repeat(5, 18), rest] for rest in chain(repeat(60, 4), cycle([300]))
    ),
    "once": lambda: (),
}
TAINTS = {"cluster-autoscaler": AUTOSCALER_TAINT, "Karpenter": "karpenter.sh/disrupted"}


async def drain(kubernetes, node, tool):
    """Returns once the node's pods have gone. cluster-autoscaler gives up, and tries again later."""
    store = kubernetes.store
    while True:
        taints = (Taint(TAINTS[tool], effect="NoSchedule"),) if tool in TAINTS else ()
        store.change("Node", node, cordoned=True, taints=taints)
        await asyncio.sleep(0.1)
        pods = [pod for pod in store.all("Pod") if pod.node == node and pod.controller.kind != "DaemonSet"]
        admitted = await asyncio.gather(*(evict(kubernetes, pod, tool) for pod in pods))
        # cluster-autoscaler takes a sentinel for a DaemonSet's pod, and goes on without it.
        needed = [pod.namespace == NAMESPACE or tool != "cluster-autoscaler" for pod in pods]
        if all(compress(admitted, needed)) or tool == "once":
            await asyncio.gather(*(gone(store, pod) for pod in compress(pods, needed)))
            return
        uncordon(store, node)
        await asyncio.sleep(180)


async def evict(kubernetes, pod, tool):
    """Only Karpenter names the pod's UID."""
    uid = pod.uid if tool == "Karpenter" else ""
    for pause in chain(PAUSES[tool](), [None]):
        if await kubernetes.evict(pod.name, uid) != 429:
            return True
        if pause is None:
            return False
        await asyncio.sleep(pause)
        if tool == "OpenShift" and pause > 5 and not _is_there(kubernetes.store, pod):
            return True  # each round lists the pods again


async def deschedule(kubernetes):
    """Asks for each pod in turn until one is granted, and never again."""
    for pod in kubernetes.pods():
        if pod.working and pod.controller.kind != "DaemonSet" and await kubernetes.evict(pod.name) == 201:
            return


async def gone(store, pod):
    while _is_there(store, pod):
        await asyncio.sleep(2)


def uncordon(store, node):
    store.put("Node", replace(store.get("Node", node), cordoned=False, taints=()))


def _is_there(store, pod):
    found = store.get("Pod", pod.name)
    return found is not None and found.uid == pod.uid
