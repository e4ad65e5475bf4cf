"""Slim records of pods, and of the workloads and budgets around them."""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec import Struct

from lbsync.core.handover.mark import Mark
from lbsync.core.model.amounts import Amount
from lbsync.core.model.selectors import Selector

TEMPLATE_HASH = "pod-template-hash"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
WORKLOAD_KINDS = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet")


class OwnerReference(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None

    @property
    def is_workload(self) -> bool:
        return self.api_version == "apps/v1" and self.kind in WORKLOAD_KINDS


class Hook(Enum):
    """What a pod's containers have as their preStop hooks."""

    NONE = auto()
    SLEEP = auto()
    """At least one has a hook, and each hook only sleeps."""
    OTHER = auto()


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    namespace: str
    name: str
    uid: str = ""
    version: str = ""
    created: float = 0.0
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    """Only those that lbsync overwrites."""
    owners: tuple[OwnerReference, ...] = ()
    node: str = ""
    image: str = ""
    """For a sentinel, the one that lbsync asked for."""
    ready_since: float | None = None
    state: str = ""
    """Why it is not ready, as kubectl would say it, such as ImagePullBackOff."""
    terminating: bool = False
    finished: bool = False
    disrupted: bool = False
    """Kubernetes is about to delete it for a reason of its own, such as a taint."""
    expires: bool = False
    """It has `activeDeadlineSeconds`, which cannot be taken back."""
    hook: Hook = Hook.NONE
    """Only the commands read this and the next three."""
    pre_stop: float = 0.0
    """For how many seconds every container sleeps after the pod's deletion."""
    grace: float = 30.0
    containers: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()
    attached_disk: bool = False
    """It mounts, without a claim, a disk that only one node can write to."""
    mark: Mark | None = None
    stray_from: str = ""
    """If lbsync isolated it, and its mark no longer says so: the name of its ReplicaSet."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owners if owner.controller), None)

    @property
    def alive(self) -> bool:
        return not (self.terminating or self.finished)

    @property
    def working(self) -> bool:
        return self.ready_since is not None and self.alive


class Workload(Struct, frozen=True, kw_only=True):
    """One of `WORKLOAD_KINDS`."""

    kind: str
    name: str
    uid: str = ""
    generation: int = 0
    controller: OwnerReference | None = None
    deleting: bool = False
    replicas: int = 1
    """Of a DaemonSet, the number of nodes that should run it."""
    first_ordinal: int = 0
    misplaced: int = 0
    """A DaemonSet's pods on nodes that should not run it, unless it is rolling out. Some may stay there."""
    unavailable: int = 0
    """The nodes that lack their pod of a DaemonSet."""
    node_selector: Mapping[str, str] = {}
    selector: Selector = Selector()
    recreate: bool = False
    max_surge: int = 0
    max_unavailable: int = 0
    min_ready: float = 0.0
    progress_deadline: float = 600.0
    refusal: str = ""
    """Why the API server does not create a ReplicaSet's pods."""
    template: Pod | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.name

    def owns(self, pod: Pod) -> bool:
        """Its selector may match another workload's pods too, as a stable Deployment's does a canary's."""
        keys = self.key, ("ReplicaSet", f"{self.name}-{pod.labels.get(TEMPLATE_HASH)}")
        return any((each.kind, each.name) in keys for each in pod.owners) and self.selector.matches(
            pod.labels
        )

    def wants(self, pod: Pod) -> bool:
        """Whether the pod is one of its `replicas`. A StatefulSet wants only certain names."""
        name, _, ordinal = pod.name.rpartition("-")
        if self.kind == "StatefulSet" and name == self.name and ordinal.isdecimal():
            return 0 <= int(ordinal) - self.first_ordinal < self.replicas
        return self.owns(pod)


class Budget(Struct, frozen=True, kw_only=True):
    """A PodDisruptionBudget."""

    name: str
    selector: Selector | None = Selector()
    """None matches no pod."""
    min_available: Amount | None = None
    max_unavailable: Amount | None = None
    allowed: int | None = None
    """What its status says. None if it has none, as in a manifest."""
    expected: int | None = None
    """The number of pods that its percentages refer to, from the same status."""

    @property
    def allows_none(self) -> bool:
        """Not even with one pod more."""
        if self.expected is not None and self.must_stay(self.expected) > self.expected:
            return True
        none_unavailable = self.max_unavailable is not None and self.max_unavailable.number == 0
        return none_unavailable or self.min_available == Amount(100, is_percentage=True)

    def covers(self, pod: Pod) -> bool:
        return self.selector is not None and self.selector.matches(pod.labels)

    def must_stay(self, covered: int) -> int:
        """How many ready pods it demands. `covered` stands in for a missing status."""
        total = covered if self.expected is None else self.expected
        if self.max_unavailable:
            return max(0, total - self.max_unavailable.rounded_up(total))
        return self.min_available.rounded_up(total) if self.min_available else 0
