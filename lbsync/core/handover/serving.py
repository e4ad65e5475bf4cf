"""Whether the load balancer sends traffic to a pod that could take over from a held one."""

import math

from lbsync.core.cluster.node_rules import has_exclusion_label
from lbsync.core.handover.facts import Facts, Held
from lbsync.core.handover.services import PoolView, ServiceView
from lbsync.core.handover.timing import FAILING_PROVIDER, SLICE_LAG
from lbsync.core.model.balancer import Health
from lbsync.core.model.objects import Endpoint


def another_serves(held: Held, service: ServiceView) -> bool:
    return any(serves_from(held, service, each) <= held.facts.now for each in held.others(service))


def serves_from(held: Held, service: ServiceView, other: Endpoint) -> float:
    """When the pod gets traffic. Infinite if only news from the provider can tell."""
    if not service.follows_pods:
        return 0.0  # any node's kube-proxy finds it
    if not can_get_traffic(held, service, other.node):
        return math.inf
    by_timer = _passes_from(held, service, other) + service.times.start
    pool = reading(held, service)
    if service.pool and service.pool.read_at is not None and other.node not in service.pool.members:
        return math.inf
    if pool is None:
        unread = service.pool is not None and not service.pool.failing
        return max(by_timer, held.mark.since + FAILING_PROVIDER) if unread else by_timer
    if other.node in pool.health and not _every_check_fails(held, service, pool):
        return 0.0 if pool.health[other.node] is Health.HEALTHY else math.inf
    return max(by_timer, pool.members[other.node] + service.times.start)


def can_get_traffic(held: Held, service: ServiceView, name: str) -> bool:
    """Whether the node is, or will be, a backend."""
    if not service.service.local or service.times.targets_pods:
        return True
    if pool := reading(held, service):
        return name in pool.wanted or name in pool.members  # the guards keep the last that serves
    node = held.facts.nodes.get(name)
    # A controller that has yet to drop a leaving node still sends it traffic, as it does to the held pod's.
    return name == held.pod.node or not (node and has_exclusion_label(node))


def reading(held: Held, service: ServiceView) -> PoolView | None:
    """The pool, if lbsync writes it and has read it since the request."""
    pool = service.pool
    fresh = pool and pool.read_at is not None and pool.read_at >= held.mark.since and not pool.unreadable
    return pool if fresh else None


def working_since(facts: Facts, service: ServiceView, name: str) -> float:
    """The latest time at which the slices can have begun to list the pod as ready."""
    pod = facts.pods.get(name)
    guess = min(facts.now, pod.ready_since + SLICE_LAG) if pod and pod.ready_since is not None else facts.now
    return service.working_since.get(name, guess)


def _passes_from(held: Held, service: ServiceView, other: Endpoint) -> float:
    """Any ready pod on a node makes it pass its check, even one that has drained since."""
    since = working_since(held.facts, service, other.pod)
    if not service.times.targets_pods:
        since = service.passing_since.get(other.node, since)
    return since + held.facts.timing.kube_proxy


def _every_check_fails(held: Held, service: ServiceView, pool: PoolView) -> bool:
    """Then the checks cannot show where traffic goes."""
    settled = held.facts.now >= working_since(held.facts, service, held.pod.name) + service.times.start
    own_fails = pool.health.get(held.pod.node) is Health.UNHEALTHY or held.pod.node not in pool.members
    return settled and own_fails and Health.HEALTHY not in pool.health.values()
