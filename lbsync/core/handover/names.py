"""The names under which handover appears in a cluster. Most are stored: see docs/guarantees.md."""

from lbsync.core.handover.model import Pod
from lbsync.core.model.annotations import PREFIX, TERMINATING_PREFIX
from lbsync.core.model.stored import StoredNames

OPT_IN_LABEL = f"{PREFIX}handover"
MARK_PREFIX = f"{PREFIX}handover-"
SENTINEL_IMAGE = f"{PREFIX}sentinel-image"
"""On a sentinel: the image that lbsync asked for, since a policy may rewrite the container's."""

WEBHOOK_PATH = "/admit/"
WEBHOOK_TIMEOUT = 3
SHARED_USER = "system:kube-controller-manager"
"""Every controller's name, where they have no accounts of their own."""
CONTROLLER_USERS = (
    "system:serviceaccount:kube-system:replicaset-controller",
    "system:serviceaccount:kube-system:statefulset-controller",
    "system:serviceaccount:kube-system:daemon-set-controller",
    SHARED_USER,
)
SENTINEL_NAMESPACE_ANNOTATION = f"{PREFIX}sentinel-namespace"


class HandoverNames:
    """The names that one class uses, so that two instances can hold the same pod."""

    def __init__(self, class_name: str) -> None:
        suffix = StoredNames(class_name).lease.removeprefix("lbsync-")
        self.mark = MARK_PREFIX + suffix
        """On a held pod, both the label and the annotation."""
        self.terminating = TERMINATING_PREFIX + suffix
        """On an EndpointSlice: the UIDs of the pods to show as terminating, with commas between."""
        self.sentinel = f"{PREFIX}sentinel-{suffix}"
        self.configuration = f"lbsync-handover-{suffix}"
        self.owner = f"lbsync-sentinel-{suffix}"
        """The Deployment and the DaemonSet that own the sentinels, and the ConfigMap of drained nodes."""

    def is_sentinel(self, pod: Pod) -> bool:
        """Anyone can put the label on a pod, so the owner counts too."""
        return (
            self.sentinel in pod.labels and pod.controller is not None and pod.controller.name == self.owner
        )
