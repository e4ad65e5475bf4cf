"""An imitation of Argo Rollouts: a custom resource owns the ReplicaSets, and the scenario scales them."""

from dataclasses import dataclass, field

from tests.lab.nodes.fleet import is_ready
from tests.traffic.apps import App
from tests.traffic.scenarios.base import EITHER, scenario
from tests.traffic.waiting import until

_API = "argoproj.io/v1alpha1"
_HASH = "rollouts-pod-template-hash"
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_DEFINITION = {
    "metadata": {"name": "rollouts.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Rollout", "plural": "rollouts"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": _SCHEMA}],
    },
}


@dataclass(frozen=True)
class Revision(App):
    revision: str = "old"
    owner: dict = field(default_factory=dict)

    def workload(self, namespace):
        (replica_set,) = super().workload(namespace)
        labels = {"app": self.name, _HASH: self.revision}
        name = f"{self.name}-{self.revision}"
        replica_set["metadata"] |= {"name": name, "labels": labels, "ownerReferences": [self.owner]}
        replica_set["spec"]["selector"]["matchLabels"] = labels
        replica_set["spec"]["template"]["metadata"]["labels"] = labels
        return [replica_set]


async def create_rollout(site):
    """Returns an owner reference to it."""
    request = site.cluster.request
    if not await request("GET", f"{_DEFINITIONS}/rollouts.argoproj.io", missing_ok=True):
        await request("POST", _DEFINITIONS, _DEFINITION)
    kind = {"apiVersion": _API, "kind": "Rollout"}
    url, body = f"/apis/{_API}/namespaces/{site.namespace}/rollouts", kind | {"metadata": {"name": "argo"}}
    rollout = await until(lambda: request("POST", url, body, missing_ok=True))
    return kind | {"name": "argo", "uid": rollout["metadata"]["uid"], "controller": True}


async def scale(site, revision, replicas):
    site.note(f"scale the {revision} ReplicaSet to {replicas}")
    await site.cluster.patch(
        "ReplicaSet", f"argo-{revision}", {"spec": {"replicas": replicas}}, site.namespace
    )


@scenario(*EITHER, beside=("no-lbsync",), exit_may_cut=("argo",))
async def argo_canary(site):
    """Imitation of Argo Rollouts: a canary release of 2 replicas, in two steps"""
    owner = await create_rollout(site)
    await site.build(Revision("argo", replicas=2, owner=owner))
    before = await site.uids("argo")
    await site.cluster.create(*Revision("argo", 0, revision="new", owner=owner).workload(site.namespace))

    async def new_ones_are_ready(count):
        pods = await site.pods("argo")
        return sum(is_ready(pod) and pod["metadata"]["uid"] not in before for pod in pods) == count

    for step in (1, 2):  # like Argo, it does not wait for the old pods to go
        await scale(site, "new", step)
        await until(lambda step=step: new_ones_are_ready(step))
        await scale(site, "old", 2 - step)
    await site.all_gone("argo", before)
