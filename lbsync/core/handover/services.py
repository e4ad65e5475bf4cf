"""A Service as handover sees it: its endpoints, its load balancer's times, and its pool if lbsync has one."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct

from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.balancers import BalancerTimes, balancer_times
from lbsync.core.handover.model import Pod
from lbsync.core.model.annotations import ATTACH, ServiceOptions
from lbsync.core.model.balancer import Health
from lbsync.core.model.objects import Endpoint, Service, Slice


class PoolView(Struct, frozen=True, kw_only=True):
    """What is known of a pool that lbsync writes, for the nodes that were asked about."""

    read_at: float | None = None
    """When the latest read began. None if there has been none; then the rest is empty."""
    failing: bool = False
    """The latest read or write failed."""
    unreadable: bool = False
    """The latest read failed, so the rest may be out of date."""
    wanted: frozenset[str] = frozenset()
    """The nodes that the rules want in the pool."""
    members: Mapping[str, float] = {}
    """When each was seen to join, or else 0."""
    draining: frozenset[str] = frozenset()
    health: Mapping[str, Health] = {}


class ServiceView(Struct, frozen=True, kw_only=True, dict=True):
    service: Service
    may_surge: bool = True
    endpoints: Mapping[str, Endpoint] = {}
    """By the pod's name."""
    ports: Mapping[str, tuple[str, ...] | None] = {}
    """By the pod's name. Named target ports can give each workload behind a Service a port of its own."""
    working_since: Mapping[str, float] = {}
    """When the leader first saw each endpoint work."""
    passing_since: Mapping[str, float] = {}
    """By node, since when the leader has seen one endpoint or another work there, with no gap."""
    times: BalancerTimes = BalancerTimes()
    pool: PoolView | None = None
    """None for a load balancer that lbsync does not write."""

    @property
    def name(self) -> str:
        return self.service.name

    @property
    def follows_pods(self) -> bool:
        """Where its load balancer sends traffic depends on where the pods are."""
        return self.service.local or self.times.targets_pods

    @cached_property
    def by_node(self) -> Mapping[str, list[Endpoint]]:
        found: dict[str, list[Endpoint]] = {}
        for endpoint in self.endpoints.values():
            found.setdefault(endpoint.node, []).append(endpoint)
        return found

    def selects(self, pod: Pod) -> bool:
        return bool(self.service.selector) and self.service.selector.items() <= pod.labels.items()


def service_view(
    cluster: ClusterState,
    service: Service,
    options: ServiceOptions,
    own: BalancerTimes | None,
    pool: PoolView | None = None,
) -> ServiceView:
    """`own` are the provider's times, if lbsync writes the pool."""
    slices, nodes = list(cluster.slices_of(service.key)), cluster.nodes.by_name
    endpoints = endpoints_by_pod(slices)
    host = min((each.node for each in endpoints.values() if each.node in nodes), default=None)
    return ServiceView(
        service=service,
        may_surge=options.handover == "on",
        endpoints=endpoints,
        ports={each.pod: piece.ports for piece in slices for each in piece.endpoints},
        times=balancer_times(service, options, nodes[host].provider_id if host else "", own),
        pool=pool,
    )


def is_balanced(service: Service) -> bool:
    return service.type == "LoadBalancer" or (service.type == "NodePort" and ATTACH in service.annotations)


def uses_handover(service: Service, options: ServiceOptions) -> bool:
    """In a namespace that has opted in."""
    return is_balanced(service) and options.handover != "off" and not (options.paused or service.deleting)


def endpoints_by_pod(slices: Iterable[Slice]) -> dict[str, Endpoint]:
    """A dual-stack pod works, or terminates, only once it does so in the slices of both families."""
    by_family: dict[str, dict[str, Endpoint]] = {}
    for piece in slices:
        if piece.endpoints:
            by_family.setdefault(piece.family, {}).update((each.pod, each) for each in piece.endpoints)
    if len(by_family) < 2:
        return next(iter(by_family.values()), {})
    merged = {}
    for name, any_one in (by_family["IPv4"] | by_family["IPv6"]).items():
        listed = [family[name] for family in by_family.values() if name in family]
        working = len(listed) == len(by_family) and all(each.working for each in listed)
        terminating, serving = all(each.terminating for each in listed), any(each.serving for each in listed)
        merged[name] = Endpoint(name, any_one.node, working, terminating, serving)
    return merged
