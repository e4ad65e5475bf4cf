"""What a finished handover must not leave in the cluster."""

from collections import Counter

from tests.lab.nodes.fleet import is_ready
from tests.lab.objects import EXCLUDE

SENTINELS = "lbsync"
"""Their namespace."""
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def marks(item):
    """lbsync's labels and annotations on an object."""
    keys = [*item["metadata"].get("labels", ()), *item["metadata"].get("annotations", ())]
    return [key for key in keys if "lbsync.io/" in key or key == _DELETION_COST]


def controller_kind(pod):
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def in_service(node):
    leaving = node["spec"].get("unschedulable") or node["spec"].get("taints")
    return is_ready(node) and not leaving and EXCLUDE not in node["metadata"].get("labels", ())


async def leftovers(cluster, namespace):
    nodes = {node["metadata"]["name"]: node for node in await cluster.list("Node")}
    return [
        *(f"node {name} has {', '.join(marks(node))}" for name, node in nodes.items() if marks(node)),
        *await _in_pods(cluster, namespace, nodes),
        *await _in_slices(cluster, namespace, nodes),
        *await _in_sentinels(cluster, nodes),
    ]


async def _in_pods(cluster, namespace, nodes):
    found, replicas = [], Counter()
    for pod in await cluster.list("Pod", namespace):
        name, kind = pod["metadata"]["name"], controller_kind(pod)
        staying = "deletionTimestamp" not in pod["metadata"] and "activeDeadlineSeconds" not in pod["spec"]
        if marks(pod):
            found.append(f"pod {name} has {', '.join(marks(pod))}")
        elif kind in ("ReplicaSet", "StatefulSet", "DaemonSet") and is_ready(pod) and staying:
            replicas[pod["metadata"]["labels"]["app"]] += 1
        elif kind != "DaemonSet" or _has_a_place(pod["spec"].get("nodeName"), nodes):
            found.append(f"pod {name}, whose controller is {kind}, is not a ready replica")
    for kind in ("Deployment", "StatefulSet"):
        for workload in await cluster.list(kind, namespace):
            name, wanted = workload["metadata"]["name"], workload["spec"]["replicas"]
            if replicas[name] != wanted:
                found.append(f"{name} has {replicas[name]} ready replicas of {wanted}")
    return found


def _has_a_place(node, nodes):
    """On a node that has left, a DaemonSet's pod waits a minute for Kubernetes' own collector."""
    return node is None or (node in nodes and in_service(nodes[node]))


async def _in_slices(cluster, namespace, nodes):
    found = []
    for piece in await cluster.list("EndpointSlice", namespace):
        name = piece["metadata"]["name"]
        if marks(piece):
            found.append(f"slice {name} has {', '.join(marks(piece))}")
        for endpoint in piece["endpoints"] or ():
            if not endpoint["conditions"]["ready"] and _has_a_place(endpoint["nodeName"], nodes):
                found.append(f"slice {name} shows {endpoint['targetRef']['name']} as not ready")
    return found


async def _in_sentinels(cluster, nodes):
    found = []
    sentinels = Counter(pod["spec"].get("nodeName") for pod in await cluster.list("Pod", SENTINELS))
    for node, count in sentinels.items():
        if count > (node in nodes and in_service(nodes[node])):
            found.append(f"node {node} has {count} sentinels")
    for record in await cluster.list("ConfigMap", SENTINELS):
        if record["metadata"]["name"] != "kube-root-ca.crt":
            drained = (
                node for node in record.get("data", ()) if node not in nodes or in_service(nodes[node])
            )
            found += [f"node {node} is still recorded as drained" for node in drained]
    return found
