"""Prometheus metrics. No label names a node or a Service, so their number does not grow with the cluster."""

from collections.abc import Callable, Iterable, Mapping
from operator import countOf

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.model.health import HealthCount
from lbsync.core.plan.holds import Hold
from lbsync.core.plan.status import State

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BACKEND_REASONS = (Reason.ELIGIBLE, Reason.NOT_READY, Reason.HOSTS_LOCAL_ENDPOINTS, Reason.MIN_BACKENDS)


class Tally(Struct, frozen=True):
    """One Service's share of the gauges."""

    state: State = State.OK
    backends: Mapping[Reason, int] = {}
    held: Mapping[str, Hold] = {}
    stranded: int = 0
    members: HealthCount = HealthCount()
    none_healthy: bool = False
    failing: tuple[str, ...] = ()
    differs: bool = False


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.tallies: Callable[[], Iterable[Tally]] = tuple
        self.sync_latency = self._histogram(
            "sync_latency_seconds", "Time from seeing a change to the end of the write that it caused."
        )
        self.queue_depth = self._gauge("queue_depth", "Services that wait for a worker.")
        self.drift = self._counter("drift", "Load balancers found changed behind lbsync's back.")
        self.orphans = self._gauge("orphans", "Owned load balancers whose Service no longer exists.")
        self.watch_age = self._gauge("watch_age_seconds", "Time since a watch showed life.", "resource")
        self.watch_stale = self._gauge("watch_stale", "1 while a watch is failing or behind.", "resource")
        self.leader = self._gauge("leader", "1 while this replica is the one that syncs.")
        self.pending_diffs = self._gauge(
            "pending_diffs",
            "In a dry run, Services with a diff. Under --compare, the nodes that differ in each.",
        )
        self._calls = self._counter("provider_calls", "Provider calls.", "method", "outcome")
        self._call_time = self._histogram("provider_call_seconds", "Time taken by provider calls.", "method")
        self._services = self._gauge("services", "Services: ok, failing, frozen, refused or held.", "state")
        self._members = self._gauge("members", "Members, summed over Services.", "health")
        self._none_healthy = self._gauge("no_healthy_backends", "Services with pods but no healthy member.")
        self._failing = self._gauge(
            "failing_backends", "Nodes that should pass their checks and do not, summed over Services."
        )
        self._backends = self._gauge("backends", "Desired backends, summed over Services.", "reason")
        self._held = self._gauge("held_removals", "Removals that a guard holds back.", "hold")
        self._stranded = self._gauge("stranded_endpoints", "Working Local endpoints that get no traffic.")
        ProcessCollector(registry=self.registry)

    def provider_call(self, method: str, outcome: str, seconds: float) -> None:
        self._calls.labels(method, outcome).inc()
        self._call_time.labels(method).observe(seconds)

    def render(self) -> bytes:
        tallies = list(self.tallies())
        for state in State:
            self._services.labels(state).set(sum(each.state is state for each in tallies))
        self._members.labels("healthy").set(sum(each.members.healthy for each in tallies))
        self._members.labels("unhealthy").set(sum(each.members.unhealthy for each in tallies))
        self._members.labels("unknown").set(sum(e.members.unknown + e.members.unread for e in tallies))
        self._none_healthy.set(sum(each.none_healthy for each in tallies))
        self._failing.set(sum(len(each.failing) for each in tallies))
        for reason in _BACKEND_REASONS:
            self._backends.labels(reason).set(sum(each.backends.get(reason, 0) for each in tallies))
        for hold in Hold:
            self._held.labels(hold).set(sum(countOf(each.held.values(), hold) for each in tallies))
        self._stranded.set(sum(each.stranded for each in tallies))
        return generate_latest(self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="lbsync", registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="lbsync", registry=self.registry)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(name, meaning, labels, namespace="lbsync", registry=self.registry, buckets=_SECONDS)
