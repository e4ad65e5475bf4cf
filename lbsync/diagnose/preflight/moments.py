"""One Service at one moment of a drain: its backends, its endpoints, and the ports that they serve."""

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.cluster.node_rules import AUTOSCALER_TAINT, Reason, is_ready
from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.decision import Decision, decide
from lbsync.core.decide.explain import remedy
from lbsync.core.decide.members import Serving
from lbsync.core.model.balancer import Family
from lbsync.core.model.objects import Endpoint, Node, Service
from lbsync.core.model.target_set import TargetSet
from lbsync.diagnose.components import CILIUM, recognise
from lbsync.diagnose.endpoints import CILIUM_PLACEHOLDER, Port, distinct, endpoints_by_port
from lbsync.diagnose.survey import Survey

_TAKES_A_POD = (Reason.ELIGIBLE, Reason.NO_LOCAL_ENDPOINTS)


class Stage(Struct, rename="camel"):
    backends: int
    working_endpoints: int
    can_serve: bool
    """On every port that it serves now."""


class Moment(Struct):
    stage: Stage
    targets: TargetSet
    endpoints: list[Endpoint]
    served: frozenset[Port]
    lost: frozenset[Port]
    """The ports that were served at an earlier moment, and are not at this one."""
    hosts: frozenset[str]
    """The drained nodes through which a Local Service's traffic reaches a pod."""
    has_spare: bool
    """A node that is not drained could carry the traffic of a new pod."""
    kept: dict[str, Reason]
    remedy: str


class Viewer:
    def __init__(self, cluster: ClusterState, drained: Collection[str], survey: Survey) -> None:
        self._cluster = cluster
        self._drained = drained
        self._survey = survey
        self._has_cilium = any((a := recognise(d)) and a.component is CILIUM for d in survey.daemon_sets)

    def look(self, service: Service, before: Moment | None = None, *, evicted: bool = False) -> Moment:
        """Once `evicted`, the drained nodes count as switched off."""
        members = self._survey.members_of(service)
        decision = decide(
            self._cluster, service.key, replace(members, ids=before.targets) if before else members
        )
        carries = self._carrier(decision, off=self._drained if evicted else ())
        by_port = endpoints_by_port(service, self._cluster.slices_of(service.key))
        if before:  # a terminating pod that kube-proxy would fall back on is about to go too
            used = {each.pod for each in before.endpoints}
            by_port = {port: [e for e in found if e.pod in used] for port, found in by_port.items()}
        names = decision.nodes.by_name
        entrances = {family for family in service.families if any(carries(name, family) for name in names)}
        served = frozenset(
            port
            for port, found in by_port.items()
            if port.family in entrances and self._is_reached(service, port, found, carries)
        )
        lost = (before.served | before.lost) - served if before else frozenset()
        endpoints = distinct(by_port)
        leaving = {each.node for each in endpoints if service.local and each.node in self._drained}
        hosts = frozenset(name for name in leaving if any(carries(name, family) for family in entrances))
        verdicts = {name: decision.verdict(name) for name in sorted(self._drained)}
        kept = {name: verdict.reason for name, verdict in verdicts.items() if verdict.eligible}
        return Moment(
            Stage(len(decision.backends()), len(endpoints), bool(served) and not lost),
            decision.targets,
            endpoints,
            served,
            lost,
            hosts,
            self._has_room_for_a_host(decision) if service.local else bool(entrances),
            kept,
            remedy(decision, min(kept)) if kept else "",
        )

    def _carrier(self, decision: Decision, off: Collection[str]) -> Callable[[str, Family], bool]:
        """Whether the load balancer would send a family's traffic to a node."""
        service, nodes = decision.service, decision.nodes
        members = self._survey.members_of(service)
        passing = Serving(nodes, members, None, service.families)
        # lbsync keeps the last members that serve, whatever the rules say of them.
        any_member_counts = members.ids is not None and decision.rules.reads_endpoints
        check = self._survey.scope.health_check_of(service)
        follows_healthz = not service.local and check == "kube-proxy" and not members.health.reported

        def carries(name: str, family: Family) -> bool:
            target = nodes.target(name, family)
            if target is None or name in off or target.id not in passing:
                return False
            if follows_healthz and _fails_healthz(nodes.by_name[name]):
                return False
            return any_member_counts or decision.verdict(name, family).eligible

        return carries

    def _is_reached(
        self,
        service: Service,
        port: Port,
        endpoints: Sequence[Endpoint],
        carries: Callable[[str, Family], bool],
    ) -> bool:
        if not service.local:
            return bool(endpoints)
        # Cilium's Ingress and Gateway have one endpoint on no node, and answer on every node.
        return any(
            carries(each.node, port.family)
            if each.node
            else self._has_cilium or each.pod == CILIUM_PLACEHOLDER
            for each in endpoints
        )

    def _has_room_for_a_host(self, decision: Decision) -> bool:
        free = (node for node in decision.nodes.by_name.values() if not node.cordoned and is_ready(node))
        return any(decision.verdict(node.name).reason in _TAKES_A_POD for node in free)


def _fails_healthz(node: Node) -> bool:
    """kube-proxy does that on purpose, so that load balancers leave a node that is about to go."""
    return node.deleting or any(taint.key == AUTOSCALER_TAINT for taint in node.taints)
