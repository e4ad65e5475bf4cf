"""Verdicts as sentences, and what gets a node out of a load balancer."""

from lbsync.core.cluster import node_rules
from lbsync.core.cluster.addresses import usable_addresses
from lbsync.core.cluster.node_rules import EKS_NODE_GROUP, EXCLUDE_LABEL, Profile, Reason, Rules
from lbsync.core.decide.decision import Decision, Verdict
from lbsync.core.model.annotations import SELECTORS
from lbsync.core.model.objects import NETWORK_UNAVAILABLE, Node
from lbsync.util.phrases import join_first, plural

_OF_TARGETS = {
    Reason.NODE_DELETED: "Its Node was deleted.",
    Reason.ADDRESS_CHANGED: "Its Node now has another address.",
    Reason.UNKNOWN_TARGET: "No Node has this target.",
    Reason.DETACHED: "The Service no longer names this pool.",
}


def explain_target(reason: Reason) -> str:
    """For a target that no verdict on a node accounts for."""
    return _OF_TARGETS[reason]


def explain_standing(rules: Rules, node: Node) -> str:
    """What sets the node's standing, whatever the Service."""
    match rules.standing(node):
        case Reason.VIRTUAL_NODE:
            return "It is a Fargate or virtual-kubelet node, which has no node ports."
        case Reason.EXCLUDED if rules.profile is Profile.UPSTREAM_1_18:
            return f"It has the label {node_rules.MASTER_LABEL}."
        case Reason.EXCLUDED:
            value = node.labels[EXCLUDE_LABEL]
            return f"It has the label {EXCLUDE_LABEL}{f'={value}' if value else ''}."
        case Reason.SHUT_DOWN:
            return f"It is shut down: it has the taint {_first_taint(node, node_rules.SHUTDOWN_TAINTS)}."
        case Reason.NETWORK_DOWN:
            return f"It has had the condition {node.fault} for longer than --not-ready-timeout."
        case Reason.DEPARTING | Reason.CORDONED:
            return f"It is {_leaving(rules, node)}."
        case Reason.NOT_READY:
            return f"{_unready(node)}."
    return "No rule keeps it out."


def explain(decision: Decision, name: str, verdict: Verdict) -> str:
    """Why the node is, or is not, a backend."""
    sentence = _sentence(decision, decision.nodes.by_name[name], verdict)
    if verdict.eligible and len(decision.families) > 1:
        for family in decision.families:
            if not (other := decision.verdict(name, family)).eligible:
                sentence += f" Not an {family} backend: {other.reason}."
    return sentence


def stranded_message(decision: Decision) -> str | None:
    stranded = decision.stranded()
    if not stranded:
        return None
    first = min(stranded)
    why = explain(decision, first, Verdict(False, stranded[first]))
    return (
        f"Endpoints on {join_first(sorted(stranded))} get no traffic from the load balancer. {first}: {why}"
    )


def _sentence(decision: Decision, node: Node, verdict: Verdict) -> str:
    match verdict.reason:
        case Reason.NO_ADDRESS:
            return _no_address(decision, node)
        case Reason.SELECTOR_MISMATCH if not decision.rules.selector.matches(node.labels):
            return f"Its labels do not match --node-selector ({decision.rules.selector.text})."
        case Reason.SELECTOR_MISMATCH:
            notes = decision.service.annotations
            selectors = " and ".join(f"{name} ({notes[name]})" for name in SELECTORS if name in notes)
            return f"Its labels do not match the Service's {selectors}."
        case Reason.VIRTUAL_NODE | Reason.EXCLUDED | Reason.SHUT_DOWN | Reason.NETWORK_DOWN:
            return explain_standing(decision.rules, node)
        case Reason.HANDOVER:
            return "A pod on it is being handed over, so its traffic moves to the other hosts first."
        case Reason.ENDPOINTS_TERMINATING:
            return "Its endpoints of this Local Service are all terminating, so it gets no new connections."
        case Reason.NO_LOCAL_ENDPOINTS if decision.members.blind:
            return "It has no working endpoint of this Local Service, and no check keeps traffic from it."
        case Reason.NO_LOCAL_ENDPOINTS:
            return "It has no working endpoint of this Local Service."
        case Reason.MIN_BACKENDS if node.name in decision.kept_for_health():
            return "It is cordoned, but too few of the other backends serve."
        case Reason.HOSTS_LOCAL_ENDPOINTS if decision.rules.standing(node) is Reason.DEPARTING:
            leaving = _leaving(decision.rules, node)
            return f"It is {leaving}, but this Local Service still depends on its endpoints."
        case Reason.HOSTS_LOCAL_ENDPOINTS:
            return "It is cordoned, but it hosts endpoints of this Local Service."
        case Reason.DEPARTING | Reason.CORDONED:
            return f"It is {_leaving(decision.rules, node)}{_why_unneeded(decision, node)}."
        case Reason.MIN_BACKENDS:
            return f"It is {_leaving(decision.rules, node)}, but too few backends would be left without it."
        case Reason.NOT_READY:
            return _not_ready(decision, node, verdict)
        case Reason.OVER_TARGET_LIMIT:
            return f"The load balancer has room for only {plural(decision.members.room or 0, 'target')}."
    if node.cordoned and decision.rules.reads_endpoints:
        return "It is cordoned, but cordoned nodes are set to be kept."
    return "No rule keeps it out."


def _no_address(decision: Decision, node: Node) -> str:
    families = decision.families
    if any(node.ipv4 if family == "IPv4" else node.ipv6 for family in families):
        if not any(usable_addresses(node, family, decision.rules.addresses) for family in families):
            return "None of its addresses matches --node-address."
        return f"The provider cannot address it by its providerID ({node.provider_id or 'none'})."
    return f"It has no {' or '.join(families)} InternalIP or ExternalIP in status.addresses."


def _leaving(rules: Rules, node: Node) -> str:
    return f"departing ({rules.departure(node)})" if rules.standing(node) is Reason.DEPARTING else "cordoned"


def _why_unneeded(decision: Decision, node: Node) -> str:
    if not decision.rules.reads_endpoints:
        return f", and --rules {decision.rules.profile} does not read endpoints"
    if not decision.service.local:
        return ", and other nodes can carry this Cluster Service"
    if node.name not in decision.hosts:
        return ", and it hosts no endpoint of this Service"
    if decision.rules.never_adds(node) and not decision.members.has(_target_id(decision, node)):
        return ", and a node with the exclusion label is never added"
    return ", and other backends hold enough of the working endpoints"


def _unready(node: Node) -> str:
    if taint := _first_taint(node, node_rules.STARTUP_TAINTS):
        return f"It has the taint {taint}"
    return f"It has the condition {node.fault}" if node.fault == NETWORK_UNAVAILABLE else "It is not Ready"


def _not_ready(decision: Decision, node: Node, verdict: Verdict) -> str:
    state = _unready(node)
    if not decision.rules.reads_endpoints:
        return f"{state}."
    if node.name in decision.hosts:
        return f"{state}, but it hosts endpoints; the health check steers its traffic."
    if verdict.eligible:
        return f"{state}: it stays if it is a member, and the health check steers its traffic."
    return f"{state}, and is added once it is ready."


def _target_id(decision: Decision, node: Node) -> str:
    targets = (decision.nodes.target(node.name, family) for family in decision.families)
    return next((target.id for target in targets if target), "")


def _first_taint(node: Node, keys: frozenset[str]) -> str | None:
    return next((taint.key for taint in node.taints if taint.key in keys), None)


def exclusion_command(node: Node) -> str:
    """On EKS the value `true` would only mean that the node is departing."""
    value = "maintenance" if EKS_NODE_GROUP in node.labels else "true"
    return f"kubectl label node {node.name} {EXCLUDE_LABEL}={value} --overwrite"


def remedy(decision: Decision, name: str) -> str:
    """For a node that the rules keep."""
    label = exclusion_command(decision.nodes.by_name[name])
    if not decision.rules.honors_exclusion:
        label = f"kubectl taint node {name} {node_rules.AUTOSCALER_TAINT}=:NoSchedule"
    match decision.verdict(name).reason:
        case Reason.MIN_BACKENDS if name in decision.kept_for_health():
            return f"Find out why the other backends do not serve. To take it out anyway, run: {label}"
        case Reason.HOSTS_LOCAL_ENDPOINTS:
            return f"Move its pods. A DaemonSet's pod is never evicted, so for one of those run: {label}"
        case Reason.MIN_BACKENDS:
            return f"Add or uncordon other nodes, or run: {label}"
    if decision.nodes.by_name[name].cordoned:
        return f"Run: {label}"
    return f"Cordon it first: kubectl cordon {name}"
