"""Every scenario trusts `leftovers` to find what a handover leaves."""

from tests.lab import objects
from tests.traffic.leftovers import SENTINELS, leftovers


def pod(name, node, kind="ReplicaSet", namespace="default", **metadata):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": True}
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {"app": "web"},
        "ownerReferences": [owner],
    } | metadata
    spec = {"nodeName": node, "containers": [{"name": "web", "image": "web"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


async def test_marks_isolated_pods_and_sentinels_are_found(cluster):
    if not await cluster.get("Namespace", SENTINELS):
        await cluster.create({"kind": "Namespace", "metadata": {"name": SENTINELS}})
    await cluster.create(
        *objects.nodes("a"), *objects.nodes("b", cordoned=True), objects.workload("web", replicas=1)
    )
    await cluster.create(pod("web", "a"), pod("standing", "a", namespace=SENTINELS))
    await cluster.patch(
        "Pod", "web/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    )
    assert await leftovers(cluster, "default") == []

    await cluster.patch("Pod", "web", {"metadata": {"labels": {"lbsync.io/handover-step": "drain"}}})
    await cluster.create(pod("isolated", "a", "Deployment"), pod("stray", "b", namespace=SENTINELS))
    piece = objects.endpoint_slice("web", ("a", {"ready": False, "serving": True, "terminating": True}))
    piece["metadata"]["annotations"] = {"lbsync.io/terminating": "1"}
    await cluster.create(piece)
    assert await leftovers(cluster, "default") == [
        "pod isolated, whose controller is Deployment, is not a ready replica",
        "pod web has lbsync.io/handover-step",
        "web has 0 ready replicas of 1",
        "slice web-1 has lbsync.io/terminating",
        "slice web-1 shows web-1-0 as not ready",
        "node b has 1 sentinels",
    ]
