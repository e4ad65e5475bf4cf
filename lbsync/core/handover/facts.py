"""What a decision about a held pod reads. Times are seconds since the epoch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Reason, Rules
from lbsync.core.handover.mark import Cause, Mark, Phase
from lbsync.core.handover.model import Budget, OwnerReference, Pod, Workload
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.timing import Timing
from lbsync.core.model.objects import Endpoint, Node


class Facts(Struct, frozen=True, kw_only=True):
    """One namespace. The leader has all of it. The webhook reads only what bears on one pod."""

    now: float
    pods: Mapping[str, Pod] = {}
    workloads: Mapping[tuple[str, str], Workload] = {}
    """By kind and name."""
    budgets: Sequence[Budget] = ()
    services: Sequence[ServiceView] = ()
    """Those that use handover."""
    hash_selectors: Sequence[Mapping[str, str]] = ()
    """Of the Services, of any type, that select by `pod-template-hash`."""
    shared_claims: Collection[str] = ()
    """The PersistentVolumeClaims that several nodes can use at once."""
    nodes: Mapping[str, Node] = {}
    rules: Rules = Rules()
    timing: Timing = Timing()
    not_isolated: Mapping[str, str] = {}
    """By the pod's UID, why the API server would not isolate it."""
    not_shown: Mapping[str, str] = {}
    """By the pod's UID, why its EndpointSlices would not show it as terminating."""

    def owner(self, reference: OwnerReference | None) -> Workload | None:
        found = self.workloads.get((reference.kind, reference.name)) if reference else None
        return (
            found
            if found and reference and reference.is_workload and found.uid in (reference.uid, "")
            else None
        )

    def is_leaving(self, name: str) -> bool:
        return leaves(self.nodes.get(name), self.rules)

    def stays(self, name: str) -> bool:
        """The pod is alive, and its traffic is not being moved away. A pod that was not read counts."""
        pod = self.pods.get(name)
        return pod is None or (pod.alive and not is_going(pod))


def leaves(node: Node | None, rules: Rules) -> bool:
    """The node is cordoned or departing, whatever became of its sentinel."""
    return node is not None and (
        node.cordoned or rules.standing(replace(node, evicted=False)) is Reason.DEPARTING
    )


def is_going(pod: Pod) -> bool:
    return pod.mark is not None and pod.mark.phase is not Phase.WAIT


def is_deleted(pod: Pod) -> bool:
    """Its controller has asked for that."""
    return pod.mark is not None and pod.mark.cause is Cause.DELETION


class Held(Struct, frozen=True, dict=True):
    """A pod that is held, or would be with this mark, among the facts of its namespace."""

    pod: Pod
    mark: Mark
    facts: Facts

    @property
    def evicted(self) -> bool:
        return self.mark.cause is Cause.EVICTION

    @cached_property
    def parent(self) -> Workload | None:
        """Its controller, if that is of a known kind and still exists."""
        return self.facts.owner(self.pod.controller)

    @cached_property
    def workload(self) -> Workload | None:
        """The Deployment, if there is one, and else the parent."""
        above = self.parent.controller if self.parent else None
        return self.facts.owner(above) if above and above.is_workload else self.parent

    @cached_property
    def services(self) -> list[ServiceView]:
        return [each for each in self.facts.services if self.pod.name in each.endpoints]

    @cached_property
    def draining(self) -> list[ServiceView]:
        return [each for each in self.services if each.name in self.mark.drains]

    @cached_property
    def budgets(self) -> list[Budget]:
        """None applies to a deletion."""
        return [each for each in self.facts.budgets if self.evicted and each.covers(self.pod)]

    def others(self, service: ServiceView, node: str | None = None) -> Iterator[Endpoint]:
        """The working endpoints of the other pods that stay, on that node or on any."""
        listed = service.endpoints.values() if node is None else service.by_node.get(node, ())
        return (
            each
            for each in listed
            if each.working and each.pod != self.pod.name and self.facts.stays(each.pod)
            if node is not None or self._has_its_ports(service, each.pod)  # a node's check knows no ports
        )

    def comes_after(self, other: Pod) -> bool:
        """The other pod's handover is further on, or was asked for first."""
        mine = self.mark.since, self.pod.name
        return other.mark is not None and (is_going(other) or (other.mark.since, other.name) < mine)

    def other_pods(self) -> Iterator[Pod]:
        return (each for each in self.facts.pods.values() if each.name != self.pod.name)

    def _has_its_ports(self, service: ServiceView, other: str) -> bool:
        """A rollout may drop a port on purpose."""
        own, others = service.ports.get(self.pod.name), service.ports.get(other)
        return not own or others is None or (all if self.evicted else any)(port in others for port in own)
