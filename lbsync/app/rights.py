"""Every right that the controller needs, once. The chart is tested against this table."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct

from lbsync.core.handover.names import HandoverNames
from lbsync.core.model.stored import StoredNames

Manifest = dict[str, Any]


class Need(StrEnum):
    ALWAYS = "Always"
    CLUSTER_NAME = "A provider, without `--cluster-name`"
    LIVE = "Not in a dry run"
    PROVIDER = "A provider, not in a dry run"
    HANDOVER = "Handover"
    HOLD_NODES = "`--hold-nodes`"


class Place(StrEnum):
    CLUSTER = "Everywhere"
    OWN = "The Lease's namespace"
    HANDOVER = "Each `--handover-namespace`, or everywhere"
    SENTINELS = "The sentinels' namespace"


class Right(Struct, frozen=True):
    need: Need
    place: Place
    group: str
    resources: str
    verbs: str
    name: str = ""
    """The one object that it is for. RBAC can limit `create` like this only for a server-side apply."""

    def rule(self, class_name: str) -> Manifest:
        name = self.name.format(lease=StoredNames(class_name).lease, owner=HandoverNames(class_name).owner)
        rule = {"apiGroups": [self.group], "resources": self.resources.split(), "verbs": self.verbs.split()}
        return rule | ({"resourceNames": [name]} if name else {})


_READ = "get list watch"
RIGHTS = (
    Right(Need.ALWAYS, Place.CLUSTER, "", "nodes services", "list watch"),
    Right(Need.ALWAYS, Place.CLUSTER, "discovery.k8s.io", "endpointslices", "list watch"),
    Right(Need.CLUSTER_NAME, Place.CLUSTER, "", "namespaces", "get", "kube-system"),
    Right(Need.PROVIDER, Place.CLUSTER, "", "services services/status", "patch"),
    Right(Need.LIVE, Place.CLUSTER, "", "events", "create"),
    Right(Need.LIVE, Place.OWN, "coordination.k8s.io", "leases", "create"),
    Right(Need.LIVE, Place.OWN, "coordination.k8s.io", "leases", "get update", "{lease}"),
    Right(Need.LIVE, Place.OWN, "", "configmaps", "get create patch", "{lease}"),
    Right(Need.HANDOVER, Place.HANDOVER, "", "pods", f"{_READ} patch delete"),
    Right(Need.HANDOVER, Place.HANDOVER, "", "pods/eviction", "create"),
    Right(Need.HANDOVER, Place.HANDOVER, "", "persistentvolumeclaims", "get"),
    Right(Need.HANDOVER, Place.HANDOVER, "discovery.k8s.io", "endpointslices", "get patch"),
    Right(Need.HANDOVER, Place.HANDOVER, "apps", "replicasets deployments statefulsets daemonsets", _READ),
    Right(Need.HANDOVER, Place.HANDOVER, "policy", "poddisruptionbudgets", _READ),
    Right(Need.HOLD_NODES, Place.SENTINELS, "", "pods", f"{_READ} create patch delete"),
    Right(Need.HOLD_NODES, Place.SENTINELS, "apps", "deployments daemonsets", "get", "{owner}"),
    Right(Need.HOLD_NODES, Place.SENTINELS, "", "configmaps", f"{_READ} patch", "{owner}"),
)


def grants(
    name: str, class_name: str, needs: Collection[Need], places: Mapping[Place, Sequence[str]]
) -> list[Manifest]:
    """Roles called `name`, bound to the class's account. A place with no namespaces is the whole cluster."""
    rules: dict[str, list[Manifest]] = {}
    for right in RIGHTS:
        if right.need in needs:
            for namespace in places.get(right.place) or [""]:
                rules.setdefault(namespace, []).append(right.rule(class_name))
    account = {"name": StoredNames(class_name).lease, "namespace": places[Place.OWN][0]}
    objects: list[Manifest] = []
    for namespace, granted in rules.items():
        kind, group = "Role" if namespace else "ClusterRole", "rbac.authorization.k8s.io"
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        role = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata}
        binding = {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": group, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount"} | account],
        }
        objects += [role | {"rules": granted}, role | binding]
    return objects
