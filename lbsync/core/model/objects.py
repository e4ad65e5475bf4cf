"""Slim records of Kubernetes objects: only what a decision reads, so most events change nothing."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from lbsync.core.model.balancer import Family, Ingress, Listener
from lbsync.core.model.stored import Record, decode_record


class Taint(Struct, frozen=True, gc=False):
    key: str
    value: str = ""
    effect: str = ""


NETWORK_UNAVAILABLE = "NetworkUnavailable=True"
NOT_READY = "Ready=False"


class Node(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    deleting: bool = False
    ready: bool | None = True
    """None if it has conditions, but no `Ready` among them."""
    ipv4: str | None = None
    ipv6: str | None = None
    addresses: tuple[tuple[str, str], ...] = ()
    """Each type and IP. Empty in the usual case, where `ipv4` and `ipv6` are its only InternalIPs."""
    provider_id: str = ""
    kubelet_version: str = ""
    shutting_down: bool = False
    fault: str = ""
    """The condition that says that its network may be broken."""
    fault_since: float | None = None
    """In seconds since 1970, if the condition says."""
    network_down: bool = False
    """Set by ClusterState once the fault has lasted too long."""
    evicted: bool = False
    """Set by ClusterState while a drain evicts the node's sentinel pod."""

    @property
    def key(self) -> str:
        return self.name


class Condition(Struct, frozen=True, gc=False):
    """One of lbsync's own entries in a Service's `status.conditions`."""

    type: str
    status: str
    reason: str
    message: str
    since: str = ""


SYNCED = "lbsync.io/Synced"
HEALTHY = "lbsync.io/Healthy"


class Service(Struct, frozen=True, kw_only=True, gc=False):
    namespace: str
    name: str
    uid: str = ""
    version: int = 0
    created: str = ""
    deleting: bool = False
    finalizers: tuple[str, ...] = ()
    annotations: Mapping[str, str] = {}
    large_records: Mapping[str, Record] = {}
    """Decoded early, to share their targets. Their text is left out of `annotations`."""
    type: str = "LoadBalancer"
    class_name: str | None = None
    local: bool = False
    families: tuple[Family, ...] = ("IPv4",)
    listeners: tuple[Listener, ...] = ()
    port_names: Mapping[str, int] = {}
    selector: Mapping[str, str] = {}
    external_ips: tuple[str, ...] = ()
    health_port: int = 0
    source_ranges: tuple[str, ...] = ()
    session_affinity: str = "None"
    affinity_seconds: int = 10800
    load_balancer_ip: str | None = None
    ingress: tuple[Ingress, ...] = ()
    conditions: tuple[Condition, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def record(self, annotation: str) -> Record:
        """Raises ValueError."""
        return self.large_records.get(annotation) or decode_record(self.annotations.get(annotation))

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    @property
    def policy(self) -> str:
        return "Local" if self.local else "Cluster"


class Endpoint(Struct, frozen=True, gc=False):
    pod: str
    """Tells one pod from another, so that a pod in two slices counts once."""
    node: str
    """Empty if the endpoint names no node."""
    working: bool = True
    terminating: bool = False
    serving: bool = True
    """kube-proxy may send it traffic: it is ready, or it still serves while it terminates."""


class Slice(Struct, frozen=True, kw_only=True, gc=False):
    key: str
    service: str
    """The key of its Service."""
    endpoints: tuple[Endpoint, ...] = ()
    family: Family = "IPv4"
    ports: tuple[str, ...] | None = None
    """Each as NAME/PROTOCOL. None in a hand-written slice that names no ports."""
    shown: tuple[tuple[str, str], ...] = ()
    """The annotations in which a handover lists the pods to show as terminating."""


class Hosting(Struct, frozen=True, gc=False):
    """What one node runs of one Service."""

    working: int
    terminating: bool


Hosts = Mapping[str, Hosting]


def works(hosts: Hosts, node: str) -> bool:
    """Whether the node has a working endpoint."""
    return node in hosts and hosts[node].working > 0


def hosts_of(slices: Iterable[Slice]) -> dict[str, Hosting]:
    """Every node that any slice names, whatever the endpoint's conditions."""
    working: dict[str, set[str]] = {}
    terminating = set()
    for piece in slices:
        for endpoint in piece.endpoints:
            pods = working.setdefault(endpoint.node, set())
            if endpoint.working:
                pods.add(endpoint.pod)
            if endpoint.terminating:
                terminating.add(endpoint.node)
    return {node: Hosting(len(pods), node in terminating) for node, pods in working.items() if node}
