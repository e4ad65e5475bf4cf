"""Objects as large as a managed cluster's."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any
from uuid import UUID

from benchmarks import machines
from lbsync.core.model.annotations import DEFAULT_CLASS
from lbsync.core.model.objects import HEALTHY, SYNCED
from lbsync.core.model.stored import StoredNames
from tests.lab import objects
from tests.lab.cluster import Cluster

Object = dict[str, Any]
_NAMES = StoredNames(DEFAULT_CLASS)
TERMINATING = "lbsync.io/terminating-" + _NAMES.lease.removeprefix("lbsync-")
_IMAGES = 32
_ENDPOINTS = 5
_EMPTY_NODES = 10
_SINCE = "2025-01-01T00:00:00Z"
_CONDITIONS = (
    ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
)


def node_name(number: int) -> str:
    return machines.node_name(machines.address(number))


def node(number: int) -> Object:
    address, name = machines.address(number), node_name(number)
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "m6i.2xlarge",
        "topology.kubernetes.io/region": machines.REGION,
        "topology.kubernetes.io/zone": machines.ZONE,
        "karpenter.sh/capacity-type": "spot" if number % 3 else "on-demand",
        "karpenter.sh/nodepool": f"pool-{number % 20}",
    }
    item: Object = objects.node(name, address, labels=labels, provider_id=machines.provider_id(address))
    item["metadata"]["annotations"] = {
        "csi.volume.kubernetes.io/nodeid": f'{{"ebs.csi.aws.com":"{machines.instance_id(address)}"}}',
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    resources = {"cpu": "8", "memory": "32386524Ki", "pods": "110", "ephemeral-storage": "104845292Ki"}
    item["status"]["addresses"] += [{"type": kind, "address": name} for kind in ("InternalDNS", "Hostname")]
    item["status"] |= {
        "capacity": resources,
        "allocatable": resources,
        "conditions": conditions(_SINCE),
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": [_image((number + n) % 300) for n in range(_IMAGES)],
        "nodeInfo": {
            **{key: _digest(f"{key}{number}")[:32] for key in ("machineID", "systemUUID", "bootID")},
            "kernelVersion": "6.12.40",
            "osImage": "Debian GNU/Linux 12 (bookworm)",
            "containerRuntimeVersion": "containerd://2.1.4",
            "kubeletVersion": "v1.34.1",
            "operatingSystem": "linux",
            "architecture": "amd64",
        },
    }
    return item


def conditions(heartbeat: str) -> list[Object]:
    times = {"lastHeartbeatTime": heartbeat, "lastTransitionTime": _SINCE}
    return [dict(zip(("type", "status", "reason", "message"), c, strict=True)) | times for c in _CONDITIONS]


def service_name(number: int) -> str:
    return f"service-{number}"


def service(number: int) -> Object:
    """With no class and both finalizers, so that either controller finds it already its own."""
    item: Object = objects.service(
        service_name(number), "Cluster" if number % 2 else "Local", loadBalancerClass=None
    )
    item["metadata"]["finalizers"] = [_NAMES.owned, "service.kubernetes.io/load-balancer-cleanup"]
    return item


async def add_foreign_service(cluster: Cluster, name: str, annotations: dict[str, str]) -> None:
    """A Local Service that another controller has given an address."""
    spec = {"selector": {"app": name}, "loadBalancerClass": "example.com/other"}
    await cluster.create(objects.service(name, "Local", annotations=annotations, **spec))
    status = {"loadBalancer": {"ingress": [{"hostname": f"{name}.example"}]}}
    await cluster.patch("Service", f"{name}/status", {"status": status})


def hosts(number: int, nodes: int) -> list[int]:
    """Where the Service's pods run. The last few nodes have none."""
    return [(number * _ENDPOINTS + n) * 37 % (nodes - _EMPTY_NODES) for n in range(_ENDPOINTS)]


def slice_of(service: str, name: str, nodes: Iterable[str]) -> Object:
    """With a ready pod on each of these nodes."""
    conditions = {"ready": True, "serving": True, "terminating": False}
    item: Object = objects.endpoint_slice(service, *((node, conditions) for node in nodes), name=name)
    for endpoint in item["endpoints"]:
        pod = endpoint["targetRef"]
        pod |= {"namespace": "default", "uid": str(UUID(_digest(pod["name"])[:32]))}
    return item | {"ports": [{"name": "p80", "port": 8080}]}


def settled_conditions() -> list[Object]:
    """As lbsync leaves them on a Service that is well."""
    return [
        {"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": _SINCE}
        for kind, reason in ((SYNCED, "Synced"), (HEALTHY, "Healthy"))
    ]


def pod(name: str, node: str) -> Object:
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "app"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def _image(number: int) -> Object:
    name = f"registry.example/platform/team-{number % 17}/application-{number}"
    return {"names": [f"{name}@sha256:{_digest(name)}", f"{name}:v1.{number}.0"], "sizeBytes": 10**8 + number}


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
