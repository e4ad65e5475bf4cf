"""What lbsync and a provider say to each other. `lbsync.provider` publishes these names."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Literal

from msgspec import Struct

Family = Literal["IPv4", "IPv6"]


class Machine(Struct, frozen=True, kw_only=True):
    """A node, as seen for one address family."""

    name: str
    family: Family
    address: str | None = None
    """A valid IP of that family, in canonical form. `--node-address` picks it; the default is InternalIP."""
    provider_id: str = ""


class Target(Struct, frozen=True, gc=False):
    """One member of a load balancer, on all of its ports. Only `id` is ever compared."""

    id: str
    node: str = ""
    provider_id: str = ""


class Owner(Struct, frozen=True, kw_only=True):
    """The Service behind a load balancer. `namespace` and `name` are for people, not for matching."""

    cluster: str
    class_name: str
    namespace: str
    name: str
    uid: str

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.cluster, self.class_name, self.uid


class Listener(Struct, frozen=True):
    protocol: str
    port: int
    node_port: int


class HealthCheck(Struct, frozen=True):
    """HTTP `GET path` on `port` of each target. An empty path is a plain TCP check of that port."""

    port: int
    path: str = "/healthz"
    protocol: str = "HTTP"
    """What an attached load balancer speaks there, if it is not plain HTTP or TCP: HTTPS, HTTP2, GRPC..."""


class Health(StrEnum):
    HEALTHY = "healthy"
    """It gets traffic now, on every port."""
    UNHEALTHY = "unhealthy"
    """It does not: its check fails, or has yet to pass."""


class BalancerSpec(Struct, frozen=True, kw_only=True):
    """What a Service asks for, apart from its targets.

    When lbsync detaches from a Service that has lost its ports, `listeners` is empty.
    """

    owner: Owner
    listeners: tuple[Listener, ...]
    health_check: HealthCheck
    attach: str | None = None
    """Names someone else's load balancer or pool, of which only the targets may be written."""
    local: bool = False
    families: tuple[Family, ...] = ("IPv4",)
    source_ranges: tuple[str, ...] = ()
    """Valid CIDRs in canonical form. Empty means anywhere."""
    session_affinity: str = "None"
    affinity_seconds: int = 10800
    load_balancer_ip: str | None = None
    annotations: Mapping[str, str] = {}
    """The Service's annotations, as a tenant wrote them: validate before use."""
    published: tuple[str, ...] = ()
    """Only under `--standby-sync`: the IPs in the Service's status, which every replica must serve."""
    standby: bool = False
    """Only under `--standby-sync`: this replica does not lead, so it must not choose an address."""
    port_names: Mapping[str, int] = {}
    """The Service's named ports, for annotations that refer to a port by name."""
    ip_mode_works: bool = True
    """False before Kubernetes 1.30: pods then bypass the load balancer at any IP that is published."""


class Ingress(Struct, frozen=True, kw_only=True):
    ip: str | None = None
    hostname: str | None = None
    ip_mode: str | None = None


class Balancer(Struct, frozen=True, kw_only=True):
    """What the provider holds now. The three lists of targets do not overlap."""

    owner: Owner | None = None
    """The lbsync ownership recorded on it, if any."""
    configured: bool = True
    """False if `ensure` would change anything. Always true when attached."""
    ingress: Sequence[Ingress] = ()
    targets: Sequence[Target] = ()
    """Members on every port, whatever their health. Includes foreign ones."""
    partial: Sequence[Target] = ()
    """Members on only some ports, or with outdated settings. lbsync adds them again, or removes them."""
    draining: Sequence[Target] = ()
    """Removed, but still allowed to finish open connections."""
    target_limit: int | None = None
    health_checks: Sequence[HealthCheck] = ()
    """When attached: the checks in force, so that lbsync can warn if they do not suit the Service."""
    warnings: Sequence[str] = ()
    """Sentences for Warning Events on the Service."""
    health: Mapping[str, Health] = {}
    """By target ID. The health of a target that is left out is unknown."""
    passthrough: bool = False
    """Packets reach the node still addressed to `ingress`, so fill that in when attached too."""
    families: Sequence[Family] = ()
    """If its members can be of only some of the Service's address families: those."""
    blind_check: bool = False
    """Its check cannot tell a Local Service's hosts from other nodes, so only the hosts may be members."""
    hazards: Mapping[str, str] = {}
    """When attached: why a write would harm others, as a sentence under a short name like `shared-pool`.

    lbsync starts on such a pool only if `lbsync.io/attach-despite` lists each name, and never empties it.
    """


class Capabilities(Struct, frozen=True, kw_only=True):
    """lbsync refuses, with an Event, an owned Service that asks for more than this."""

    protocols: frozenset[str] = frozenset({"TCP"})
    families: frozenset[Family] = frozenset({"IPv4", "IPv6"})
    source_ranges: bool = False
    session_affinity: bool = False
    load_balancer_ip: bool = False
    attach: bool = False
    annotation_prefixes: tuple[str, ...] = ("",)
    """Only these annotations reach the provider, so that a change to any other costs no call."""
    batch_size: int | None = None
    """The most adds plus removals in one `update_targets`."""
    rate: float | None = None
    """The default budget, in requests a second. `--provider-rate` overrides it."""
    burst: int = 1
    drain_poll: float | None = None
    """Seconds between calls of `finish_drains`; None if drains end by themselves."""
    health_poll: float | None = None
    """Seconds between reads while lbsync waits on health. Set it if `Balancer.health` is filled in."""
    idle_poll: float | None = None
    """Seconds between reads at all other times, where reads are too cheap to wait for a resync."""
    start_seconds: float = 20
    """The longest that a new target which works needs to become healthy."""
    notice_seconds: float = 20
    """The longest from a target's first failing check until it gets no new connections."""
    stop_seconds: float = 0
    """The longest from a target's removal until it gets no new connections."""
    read_lag: float = 5
    """The longest that a read may fail to show a write that has returned."""
    fails_open: bool = False
    """While no member is healthy, all of them get traffic."""
    drains_at_once: bool = False
    """A removal is cheap, and stops new connections at once while open ones go on.

    The deadline of such a drain must run from the first `finish_drains` that names the target.
    """
    traffic_before_check: bool = False
    """A new target gets traffic before its first check has passed."""
    proxy_protocol: bool = False
    """It honours the annotation `lbsync.io/proxy-protocol`."""
    per_replica: bool = False
    """Each replica may have a load balancer of its own, which honours `BalancerSpec.published`."""
