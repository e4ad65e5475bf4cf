"""What `preflight` and `doctor` know beyond Nodes, Services and slices. Any of it may be missing."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from lbsync.core.decide.members import UNKNOWN_MEMBERS, Members
from lbsync.core.decide.scope import Scope
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.handover.model import Budget, Pod, Workload
from lbsync.core.handover.timing import Timing
from lbsync.core.model.annotations import read_options
from lbsync.core.model.daemonsets import DaemonSet
from lbsync.core.model.objects import Service

FULL_DUMP = "kubectl get nodes,services,endpointslices,daemonsets -A -o json"


class Surveyed(Struct, frozen=True, kw_only=True):
    """What a command needs, so that a large cluster is not listed whole."""

    namespaces: Collection[str]
    drained: Collection[str] | None = None
    """The nodes whose pods matter. None for all."""
    also_probed: Collection[str] = ()
    """Further namespaces in which to find out whether handover works, such as the sentinels'."""


class Namespace(Struct, kw_only=True):
    opted_in: bool | None = None
    """Whether it has handover's label. None if that, or whether handover works there, is not known."""
    webhook_problem: str = ""
    """Why handover does not work here, as a clause."""
    pods: dict[str, Pod] = {}
    workloads: dict[tuple[str, str], Workload] = {}
    budgets: list[Budget] = []
    shared_claims: set[str] = set()
    refusals: dict[str, str] = {}
    """By `owner_of`: why a dry run showed that its pods cannot be held."""


class Survey(Struct, kw_only=True):
    scope: Scope
    timing: Timing
    now: float
    services: Sequence[Service]
    """Of every type."""
    own_times: BalancerTimes | None = None
    """Of the load balancers that lbsync writes. None if neither the provider nor the controller has told."""
    members: Mapping[str, Members] = {}
    """By Service, for the load balancers that were read."""
    failing: Mapping[str, Sequence[str]] = {}
    """By Service, the nodes that should pass their health checks, and do not."""
    none_healthy: Collection[str] = ()
    """The Services that have working endpoints, and no member that passes."""
    daemon_sets: Sequence[DaemonSet] = ()
    namespaces: dict[str, Namespace] = {}
    sentinels: Sequence[Pod] | None = None
    """None if nodes are not held, or that is not known."""
    unchecked: list[str] = []
    """What could not be read and why, each as a sentence."""

    def namespace_of(self, service: Service) -> Namespace:
        return self.namespaces.get(service.namespace) or Namespace()

    def members_of(self, service: Service) -> Members:
        return self.members.get(service.key, UNKNOWN_MEMBERS)

    def looks_after(self, service: Service) -> bool:
        return self.scope.concerns(service, read_options(service.annotations))


def owner_of(pod: Pod) -> str:
    """A policy treats the pods of one controller alike, so one is asked about."""
    return pod.controller.name if pod.controller else pod.name
