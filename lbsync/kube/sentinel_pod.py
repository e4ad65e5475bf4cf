"""A sentinel's manifest. Its shape is what makes every drainer evict it and wait: see docs/drains.md."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from lbsync.core.handover.model import OwnerReference
from lbsync.core.handover.names import SENTINEL_IMAGE, HandoverNames

SENTINEL_PREFIX = "lbsync-sentinel-"


def sentinel_spec(image: str) -> dict[str, Any]:
    container = {
        "name": "sentinel",
        "image": image,
        # With no request it fits on a full node, and with a limit it is not the first to be evicted.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "100m", "memory": "32Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "containers": [container],
        "securityContext": {
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 0,
    }


def sentinel_manifest(
    node: str,
    names: HandoverNames,
    image: str,
    pull_secrets: Sequence[str],
    deployment_uid: str,
    daemon_set_uid: str,
) -> dict[str, Any]:
    """The name follows from the node's, so that a repeated creation makes no second one."""
    digest = sha256(f"{names.owner}/{node}".encode()).hexdigest()[:10]
    metadata = {
        "name": f"{SENTINEL_PREFIX}{node.partition('.')[0][:36]}-{digest}",
        "labels": {"app.kubernetes.io/name": "lbsync-sentinel", names.sentinel: "true"},
        "annotations": {
            SENTINEL_IMAGE: image,
            "cluster-autoscaler.kubernetes.io/daemonset-pod": "true",
            "cluster-autoscaler.kubernetes.io/enable-ds-eviction": "true",
        },
        "ownerReferences": [
            OwnerReference("apps/v1", "Deployment", names.owner, deployment_uid, True),
            OwnerReference("apps/v1", "DaemonSet", names.owner, daemon_set_uid),
        ],
    }
    # Bound by name, it needs no NoSchedule toleration, with which Karpenter would leave it running.
    placed = {
        "nodeName": node,
        "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
        "imagePullSecrets": [{"name": name} for name in pull_secrets],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": sentinel_spec(image) | placed}
