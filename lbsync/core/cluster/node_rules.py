"""The rows of the rule table that depend on the node alone. See docs/how-it-decides.md."""

from enum import StrEnum
from hashlib import blake2b

from msgspec import Struct

from lbsync.core.cluster.addresses import ADDRESS_TYPES, Preference
from lbsync.core.model.amounts import Amount
from lbsync.core.model.objects import NETWORK_UNAVAILABLE, Node
from lbsync.core.model.selectors import Selector
from lbsync.util.booleans import parse_bool

EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
MASTER_LABEL = "node-role.kubernetes.io/master"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
DEPARTURE_TAINTS = frozenset(
    {
        AUTOSCALER_TAINT,
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        "aws-node-termination-handler/spot-itn",
        "aws-node-termination-handler/asg-lifecycle-termination",
        "cloud.google.com/impending-node-termination",
    }
)
SHUTDOWN_TAINTS = frozenset(
    {"node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown"}
)
STARTUP_TAINTS = frozenset({"node.cloudprovider.kubernetes.io/uninitialized", "karpenter.sh/unregistered"})
DEPARTURE_LABELS = (("operation.gke.io/type", "drain"),)
EKS_NODE_GROUP = "eks.amazonaws.com/nodegroup"
_VIRTUAL_LABELS = (("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet"))
_VIRTUAL_TAINT = "virtual-kubelet.io/provider"
_DEPARTURE_VALUES = frozenset({"karpenter", "aws-node-termination-handler"})


class Reason(StrEnum):
    NO_ADDRESS = "NoAddress"
    SELECTOR_MISMATCH = "SelectorMismatch"
    VIRTUAL_NODE = "VirtualNode"
    EXCLUDED = "Excluded"
    SHUT_DOWN = "ShutDown"
    HOSTS_LOCAL_ENDPOINTS = "HostsLocalEndpoints"
    DEPARTING = "Departing"
    NETWORK_DOWN = "NetworkDown"
    CORDONED = "Cordoned"
    NOT_READY = "NotReady"
    ELIGIBLE = "Eligible"
    MIN_BACKENDS = "MinBackends"
    OVER_TARGET_LIMIT = "OverTargetLimit"
    HANDOVER = "Handover"
    ENDPOINTS_TERMINATING = "EndpointsTerminating"
    NO_LOCAL_ENDPOINTS = "NoLocalEndpoints"
    # The rest are about targets that no node of the cluster accounts for, or that the Service lets go.
    NODE_DELETED = "NodeDeleted"
    ADDRESS_CHANGED = "AddressChanged"
    UNKNOWN_TARGET = "UnknownTarget"
    DETACHED = "Detached"


LEAVING = frozenset({Reason.DEPARTING, Reason.CORDONED})


class Profile(StrEnum):
    LBSYNC = "lbsync"
    UPSTREAM = "upstream"
    UPSTREAM_1_18 = "upstream-1.18"


class Rules(Struct, frozen=True, kw_only=True):
    profile: Profile = Profile.LBSYNC
    selector: Selector = Selector()
    keep_cordoned: bool = False
    floor: Amount = Amount(50, is_percentage=True)
    departure_taints: frozenset[str] = DEPARTURE_TAINTS
    departure_labels: tuple[tuple[str, str | None], ...] = DEPARTURE_LABELS
    """Each key with its value, or with None for any."""
    removal_delay: float = 30.0
    not_ready_timeout: float = 30.0
    max_shrink: Amount = Amount(50, is_percentage=True)
    shrink_window: float = 300.0
    hosts_only: bool = False
    addresses: tuple[Preference, ...] = ADDRESS_TYPES
    honors_exclusion: bool = True

    @property
    def reads_endpoints(self) -> bool:
        return self.profile is Profile.LBSYNC

    def standing(self, node: Node) -> Reason:
        """The first row about the node alone that matches, before any Service is considered."""
        taints = {taint.key for taint in node.taints}
        if self.profile is Profile.UPSTREAM:
            return _upstream(node, taints)
        if self.profile is Profile.UPSTREAM_1_18:
            return _upstream_1_18(node)
        if is_virtual(node):
            return Reason.VIRTUAL_NODE
        if self.honors_exclusion and has_exclusion_label(node) and not has_departure_label(node):
            return Reason.EXCLUDED
        if taints & SHUTDOWN_TAINTS:
            return Reason.SHUT_DOWN
        if self.departure(node):
            return Reason.DEPARTING
        if node.network_down:
            return Reason.NETWORK_DOWN
        if node.cordoned:
            return Reason.CORDONED
        return Reason.ELIGIBLE if is_ready(node) else Reason.NOT_READY

    def departure(self, node: Node) -> str:
        """What says that the node is about to go; empty if nothing does."""
        for taint in node.taints:
            if taint.key in self.departure_taints:
                return f"taint {taint.key}"
        if node.deleting:
            return "it is being deleted"
        if has_departure_label(node):
            return f"label {EXCLUDE_LABEL}={node.labels[EXCLUDE_LABEL]}"
        for key, value in self.departure_labels:
            if key in node.labels and value in (None, node.labels[key]):
                return f"label {key}={node.labels[key]}"
        if node.shutting_down:
            return "its Ready condition says that the kubelet is shutting down"
        return "a drain is evicting its sentinel pod" if node.evicted else ""

    def never_adds(self, node: Node) -> bool:
        """Whether it carries an exclusion label that counts, even if only as a departure."""
        return has_departure_label(node) or (self.honors_exclusion and has_exclusion_label(node))


def _upstream(node: Node, taints: set[str]) -> Reason:
    if has_exclusion_label(node):
        return Reason.EXCLUDED
    if node.deleting or AUTOSCALER_TAINT in taints:
        return Reason.DEPARTING
    return Reason.ELIGIBLE


def _upstream_1_18(node: Node) -> Reason:
    if node.cordoned:
        return Reason.CORDONED
    if MASTER_LABEL in node.labels:
        return Reason.EXCLUDED
    return Reason.NOT_READY if node.ready is False else Reason.ELIGIBLE


def has_exclusion_label(node: Node) -> bool:
    try:
        return parse_bool(node.labels.get(EXCLUDE_LABEL, "false"))
    except ValueError:
        return True


def has_departure_label(node: Node) -> bool:
    """EKS cordons and labels a node group's old nodes well before it drains them."""
    value = node.labels.get(EXCLUDE_LABEL)
    return value in _DEPARTURE_VALUES or (value == "true" and node.cordoned and EKS_NODE_GROUP in node.labels)


def is_virtual(node: Node) -> bool:
    """Fargate and virtual-kubelet nodes have no node ports."""
    labelled = any(node.labels.get(key) == value for key, value in _VIRTUAL_LABELS)
    return labelled or any(taint.key == _VIRTUAL_TAINT for taint in node.taints)


def is_ready(node: Node) -> bool:
    starting = any(taint.key in STARTUP_TAINTS for taint in node.taints)
    return bool(node.ready) and not starting and node.fault != NETWORK_UNAVAILABLE


def stable_hash(text: str) -> int:
    """The same in every process and release: a change would reshuffle live pools on upgrade."""
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest())
