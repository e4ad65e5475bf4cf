"""What `preflight` and `doctor` know beyond Nodes, Services and slices. Any of it may be missing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from lbsync.core.decide.members import UNKNOWN_MEMBERS, Members
from lbsync.core.decide.scope import Scope
from lbsync.core.handover.model import Budget, Pod, Workload
from lbsync.core.model.annotations import ATTACH, read_options
from lbsync.core.model.balancer import Capabilities
from lbsync.core.model.daemonsets import DaemonSet
from lbsync.core.model.objects import Endpoint, Service


class Surveyed(Struct, frozen=True, kw_only=True):
    """What a command needs, so that a large cluster is not listed whole."""

    handover: Collection[str]
    """The namespaces in which to find out whether handover works."""
    workloads: Collection[str]
    """Those of them whose workloads matter."""
    evictions: bool = False
    """Whether their pods and budgets matter too."""
    every_opt_in: bool = False
    """Whether to probe every namespace that has opted in, such as the sentinels'."""
    daemon_sets: bool


class Namespace(Struct, kw_only=True):
    opted_in: bool | None = None
    """Whether it has handover's label. None if that is not known."""
    webhook_problem: str = ""
    """Why handover does not work here, as a clause."""
    pods: dict[str, Pod] = {}
    workloads: list[Workload] = []
    budgets: list[Budget] = []


class Replica(NamedTuple):
    pod: Pod
    """The pod itself, or else its workload's template."""
    workload: Workload | None

    @property
    def is_daemon(self) -> bool:
        owner = self.workload or self.pod.controller
        return owner is not None and owner.kind == "DaemonSet"


class Survey(Struct, kw_only=True):
    scope: Scope
    daemon_sets: Sequence[DaemonSet] = ()
    namespaces: dict[str, Namespace] = {}
    held_nodes: frozenset[str] = frozenset()
    """Those that run a sentinel."""
    capabilities: Capabilities | None = None
    """None if neither the provider nor the controller has told them."""
    members: Mapping[str, Members] = {}
    """By Service, for the load balancers that were read."""
    failing: Mapping[str, Sequence[str]] = {}
    """By Service, the nodes that should pass their health checks, and do not."""
    none_healthy: Collection[str] = ()
    """The Services that have working endpoints, and no member that passes."""
    unchecked: list[str] = []
    """What could not be read and why, each as a sentence."""

    @property
    def timing(self) -> Capabilities:
        return self.capabilities or Capabilities()

    def namespace_of(self, service: Service) -> Namespace:
        return self.namespaces.get(service.namespace) or Namespace()

    def members_of(self, service: Service) -> Members:
        return self.members.get(service.key, UNKNOWN_MEMBERS)

    def looks_after(self, service: Service) -> bool:
        return self.scope.concerns(service, read_options(service.annotations))

    def has_handover(self, service: Service) -> bool | None:
        """None if its namespace could not be read."""
        namespace, options = self.namespace_of(service), read_options(service.annotations)
        if not namespace.opted_in:
            return namespace.opted_in
        is_off = namespace.webhook_problem or options.paused or options.invalid or options.handover == "off"
        return self.looks_after(service) and not is_off

    def replicas(self, service: Service, endpoints: Iterable[Endpoint]) -> list[Replica]:
        """What runs behind these endpoints. One whose pod is not known may be of any selected workload."""
        namespace = self.namespace_of(service)
        pods = [namespace.pods.get(endpoint.pod) for endpoint in endpoints]
        found = [Replica(pod, _workload_of(pod, namespace.workloads)) for pod in pods if pod]
        return found if all(pods) else found + self.selected(service)

    def selected(self, service: Service) -> list[Replica]:
        """The workloads whose pods the Service selects."""
        wanted = service.selector.items()
        return [
            Replica(each.template, each)
            for each in self.namespace_of(service).workloads
            if wanted and each.replicas and each.template and wanted <= each.template.labels.items()
        ]


def is_balanced(service: Service) -> bool:
    return service.type == "LoadBalancer" or (service.type == "NodePort" and ATTACH in service.annotations)


def _workload_of(pod: Pod, workloads: Iterable[Workload]) -> Workload | None:
    """Selectors may overlap, as a canary's does, so the name of the pod's controller decides."""
    owner = pod.controller
    if owner is None:
        return None
    wanted = (
        ("Deployment", owner.name.rpartition("-")[0])
        if owner.kind == "ReplicaSet"
        else (owner.kind, owner.name)
    )
    return next((each for each in workloads if (each.kind, each.name) == wanted), None)
