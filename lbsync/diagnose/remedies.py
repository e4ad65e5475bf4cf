"""What gets a node its traffic back."""

from lbsync.core.cluster.node_rules import EXCLUDE_LABEL, Reason
from lbsync.core.model.objects import Node

FAILING_REMEDY = (
    "Check that kube-proxy answers on the node, and that a firewall lets the load balancer reach it."
)
_WAYS_BACK = {
    Reason.NO_ADDRESS: "Give the node an InternalIP of the Service's family.",
    Reason.SELECTOR_MISMATCH: "Widen the node selector, or label the node to match it.",
    Reason.NETWORK_DOWN: "Mend the node's network.",
    Reason.SHUT_DOWN: "Start the node again.",
}


def way_back(node: Node, reason: Reason) -> str:
    """For a node that the rules leave out. Empty if nobody need do anything."""
    if reason is Reason.CORDONED and node.cordoned:
        return f"To bring it back, run: kubectl uncordon {node.name}"
    if reason is Reason.EXCLUDED and EXCLUDE_LABEL in node.labels:
        return f"To bring it back, run: kubectl label node {node.name} {EXCLUDE_LABEL}-"
    return _WAYS_BACK.get(reason, "")
