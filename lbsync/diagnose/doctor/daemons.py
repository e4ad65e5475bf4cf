"""The checks of kube-proxy and the network plugin: can they run on every backend, and stay there?"""

import re
from collections.abc import Iterator, Mapping, Sequence

from lbsync.core.cluster.node_rules import EXCLUDE_LABEL
from lbsync.core.model.daemonsets import DaemonSet, Term
from lbsync.core.model.objects import Node, Taint
from lbsync.core.model.selectors import Selector
from lbsync.diagnose.components import CALICO, CILIUM, KUBE_PROXY, KUBE_ROUTER, Agent, recognise
from lbsync.diagnose.doctor.placement import Placement, place
from lbsync.diagnose.doctor.report import Finding, Remark, Severity
from lbsync.util.phrases import join_first

_CRITICAL_CLASSES = ("system-node-critical", "system-cluster-critical")
_MANAGED_POOLS = (
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/cluster",
    "cloud.google.com/gke-nodepool",
)
_OFF_SWITCH = re.compile("calico|tigera|bpf|exist|disable")
_PORT_IS_SERVED = r"healthz.bind.address=\S|kube.proxy.replacement=(?:false|disabled)|run-service-proxy=false"
_Placed = list[tuple[Agent, Placement]]


class Fault:
    """Why a node cannot carry traffic. It is a finding only if the node is a backend."""

    def __init__(self, check: str, placed: _Placed, doubt: str = "") -> None:
        self._check = check
        self._doubt = doubt
        # Of several DaemonSets, the one that was meant for this node is the one to mend.
        self._agent, self._placement = min(placed, key=lambda pair: bool(pair[1].unselected_by))

    def finding(self, node: Node, services: Sequence[str]) -> Finding:
        daemons, placement = self._agent.daemons, self._placement
        role = (
            f"is a backend of {join_first(services, 3)}" if services else "would back a LoadBalancer Service"
        )
        sentences = [
            f"The node {role}, but {self._agent.component.title} cannot run on it: "
            f"DaemonSet {daemons.key} {' and '.join(_causes(daemons, placement))}.",
            "A pod that already runs there stays, but will not be replaced." if placement.stays else "",
            self._doubt,
        ]
        fix = f"In DaemonSet {daemons.key}, {' and '.join(_remedies(placement))}."
        way_out = f"Or take the node out of the load balancers with the label {EXCLUDE_LABEL}=maintenance."
        if self._check == "kube-proxy":
            way_out += " If kube-proxy runs there as a host service, say so with --host-kube-proxy SELECTOR."
        severity: Severity = "error" if services and not self._doubt else "warning"
        message = " ".join(filter(None, sentences))
        return Finding(self._check, severity, f"Node/{node.name}", message, f"{fix} {way_out}")


class NodeAgents:
    """The DaemonSets that a backend needs."""

    def __init__(
        self, daemon_sets: Sequence[DaemonSet], nodes: Sequence[Node], host_proxy: Selector | None
    ) -> None:
        self._host_proxy = host_proxy
        self._nodes = nodes
        known = filter(None, map(recognise, sorted(daemon_sets, key=lambda each: each.key)))
        agents = [agent for agent in known if not self._is_on_standby(agent.daemons)]
        agents.sort(key=lambda agent: not self._is_in_use(agent.daemons))  # a fault names the first that fits
        self._plugins = [agent for agent in agents if agent.component is not KUBE_PROXY]
        self._stand_ins = [a for a in self._plugins if a.component.can_proxy and self._is_in_use(a.daemons)]
        self._replacements = [agent for agent in self._stand_ins if agent.proxies]
        self._proxies = [a for a in agents if a.component is KUBE_PROXY and not self._is_parked(a.daemons)]

    @property
    def found_any(self) -> bool:
        return bool(self._proxies or self._plugins)

    def silent_replacement(self) -> str:
        """The plugin that stands in for kube-proxy without answering on its health port, if there is one."""
        if self._host_proxy or any(map(_is_for_linux, self._proxies)):
            return ""
        silent = (
            agent.component.title
            for agent in self._stand_ins
            if agent.component in (CILIUM, KUBE_ROUTER)
            and agent.daemons.name != "anetd"  # GKE turns the port on
            and not agent.has_setting(_PORT_IS_SERVED)
        )
        return next(silent, "")

    def faults(self) -> Mapping[str, list[Fault]]:
        """By node."""
        faults = {node.name: list(self._faults(node)) for node in self._nodes if not _is_built_in(node)}
        return {name: found for name, found in faults.items() if found}

    def _faults(self, node: Node) -> Iterator[Fault]:
        plugins, proxies = _placed(self._plugins, node), _placed(self._proxies, node)
        running = [agent for agent, placement in plugins if placement.starts]
        if plugins and not running:
            yield Fault("network-plugin", plugins)
        present = {agent.component for agent in running}
        shut_out = [(a, p) for a, p in plugins if a.component not in present and not p.unselected_by]
        if running and shut_out:
            doubt = f"{running[0].component.title} can, which is enough unless the two are chained."
            yield Fault("network-plugin", shut_out, doubt)

        if self._host_proxy and self._host_proxy.matches(node.labels):
            return
        if not proxies or any(p.starts for _, p in proxies) or any(a in self._replacements for a in running):
            return
        stand_ins = [a for a in running if _often_proxies(a)]
        if stand_ins and all(placement.unselected_by for _, placement in proxies):
            doubt = f"That is harmless if {stand_ins[0].component.title} replaces kube-proxy there."
            yield Fault("kube-proxy", proxies, doubt)
        else:
            yield Fault("kube-proxy", proxies)

    def check(self) -> Iterator[Remark]:
        """Of the DaemonSets themselves."""
        for agent in (*self._proxies, *self._plugins):
            if self._is_in_use(agent.daemons) and agent.daemons.priority_class not in _CRITICAL_CLASSES:
                yield _not_critical(agent)
        if not any(map(_is_for_linux, self._proxies)) and not self._replacements:
            guess = (
                f"{self._stand_ins[0].component.title} may replace it"
                if self._stand_ins
                else "it may be a static pod, or built in"
            )
            yield f"kube-proxy: no DaemonSet of it was found; {guess}."
        if not any(map(_is_for_linux, self._plugins)):
            yield "The network plugin: no DaemonSet of a known one was found; it may be built in."
        selector = self._host_proxy
        if selector and (names := sorted(each.name for each in self._nodes if selector.matches(each.labels))):
            yield f"kube-proxy on {join_first(names)}: --host-kube-proxy says that the host runs it."
        if names := sorted(node.name for node in self._nodes if _is_built_in(node)):
            nodes = join_first(names)
            yield f"kube-proxy and the network plugin on {nodes}: the cloud runs them outside pods."

    def _is_in_use(self, daemons: DaemonSet) -> bool:
        return any(not place(daemons, node).unselected_by for node in self._nodes)

    def _is_on_standby(self, daemons: DaemonSet) -> bool:
        """GKE ships DaemonSets that wait for a label, and runs kube-proxy as a static pod meanwhile."""
        return any(key.endswith("ds-ready") for key in daemons.node_selector) and not self._is_in_use(daemons)

    def _is_parked(self, daemons: DaemonSet) -> bool:
        """Where kube-proxy cannot be deleted, it is switched off by asking for a label that no node has."""
        if not self._stand_ins or self._is_in_use(daemons):
            return False
        asked = [
            *daemons.node_selector,
            *(each.key for term in daemons.affinity or () for each in term.labels),
        ]
        if any(map(_OFF_SWITCH.search, asked)):
            return True
        return bool(asked) and any(map(_often_proxies, self._stand_ins))


def _often_proxies(agent: Agent) -> bool:
    """Calico can, but most of its clusters run kube-proxy, so its presence alone excuses nothing."""
    return agent.component.can_proxy and agent.component is not CALICO


def _placed(agents: Sequence[Agent], node: Node) -> _Placed:
    """Those for the node's own system come first. One for Windows says nothing about a Linux node."""
    fitting = sorted(agents, key=_is_for_linux) if _is_windows(node) else filter(_is_for_linux, agents)
    return [(agent, place(agent.daemons, node)) for agent in fitting]


def _is_for_linux(agent: Agent) -> bool:
    return not {"win", "windows"} & set(agent.daemons.name.split("-"))


def _is_windows(node: Node) -> bool:
    return node.labels.get("kubernetes.io/os") == "windows"


def _is_built_in(node: Node) -> bool:
    managed_windows = _is_windows(node) and any(label in node.labels for label in _MANAGED_POOLS)
    return managed_windows or node.labels.get("eks.amazonaws.com/compute-type") == "auto"


def _causes(daemons: DaemonSet, placement: Placement) -> Iterator[str]:
    match placement.unselected_by:
        case "nodeName":
            yield f"has the nodeName {daemons.node_name}"
        case "nodeSelector":
            selector = ",".join(f"{key}={value}" for key, value in daemons.node_selector.items())
            yield f"has a nodeSelector ({selector}) that the node does not match"
        case "nodeAffinity" if all(term == Term() for term in daemons.affinity or ()):
            yield "has a nodeAffinity with an empty nodeSelectorTerm, which matches no node"
        case "nodeAffinity":
            yield "has a required nodeAffinity that the node does not match"
    if placement.taints:
        yield f"does not tolerate {join_first([_written(taint) for taint in placement.taints])}"


def _remedies(placement: Placement) -> Iterator[str]:
    if placement.unselected_by:
        yield f"make the {placement.unselected_by} take in this node"
    if placement.taints:
        yield "add the toleration {operator: Exists}, with no key and no effect, which matches every taint"


def _written(taint: Taint) -> str:
    return f"{taint.key}{f'={taint.value}' if taint.value else ''}:{taint.effect}"


def _not_critical(agent: Agent) -> Finding:
    daemons, check = agent.daemons, "priority-class"
    state = f"has the priorityClassName {daemons.priority_class}, not a critical one"
    if daemons.critical_annotation:
        check = "critical-pod-annotation"
        state = (
            "relies on the annotation scheduler.alpha.kubernetes.io/critical-pod, which Kubernetes ignores"
        )
    elif not daemons.priority_class:
        state = "has no priorityClassName"
    message = (
        f"{agent.component.title} {state}, so a node under pressure may evict it, or have no room for it."
    )
    fix = "Set priorityClassName: system-node-critical in its pod template."
    return Finding(check, "warning", f"DaemonSet/{daemons.key}", message, fix)
