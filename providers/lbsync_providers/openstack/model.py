"""The parts of Octavia's and Neutron's replies that lbsync reads."""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct, field

from lbsync_providers._kit.ownership import FORMAT, FORMAT_LABEL


def as_tags(labels: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in labels.items()]


MADE_BY_LBSYNC = f"{FORMAT_LABEL}={FORMAT}"


class Reference(Struct, kw_only=True):
    id: str


class Resource(Reference, kw_only=True):
    status: str = field(name="provisioning_status")
    created_at: datetime
    name: str | None = ""
    admin_state_up: bool = True
    tags: list[str] | None = None

    @property
    def labels(self) -> dict[str, str]:
        """Its tags of the form KEY=VALUE."""
        return {key: value for key, _, value in (tag.partition("=") for tag in self.tags or ())}

    @property
    def made_by_lbsync(self) -> bool:
        return FORMAT_LABEL in self.labels

    @property
    def failed(self) -> bool:
        return self.status == "ERROR"

    @property
    def age(self) -> float:
        """In seconds."""
        return (datetime.now(UTC) - self.created_at.replace(tzinfo=UTC)).total_seconds()


class LoadBalancer(Resource, kw_only=True):
    provider: str
    listeners: list[Reference]
    pools: list[Reference]
    vip_address: str | None = None
    vip_port_id: str | None = None
    vip_subnet_id: str | None = None
    flavor_id: str | None = None
    availability_zone: str | None = None

    @property
    def is_bare(self) -> bool:
        return not (self.listeners or self.pools)

    @property
    def is_ovn(self) -> bool:
        """OVN has no weights, HTTP monitors, monitor ports, source ranges or PROXY protocol."""
        return self.provider == "ovn"


class Listener(Resource, kw_only=True):
    protocol: str
    protocol_port: int
    default_pool_id: str | None = None
    allowed_cidrs: list[str] | None = None
    connection_limit: int | None = None
    timeout_client_data: int | None = None
    timeout_member_connect: int | None = None
    timeout_member_data: int | None = None
    timeout_tcp_inspect: int | None = None


class Pool(Resource, kw_only=True):
    protocol: str
    lb_algorithm: str
    loadbalancers: list[Reference]
    listeners: list[Reference]
    healthmonitor_id: str | None = None
    session_persistence: dict[str, object] | None = None


class Monitor(Resource, kw_only=True):
    type: str
    delay: int
    timeout: int
    max_retries: int
    max_retries_down: int
    url_path: str | None = None
    http_method: str | None = None
    expected_codes: str | None = None


class Member(Resource, kw_only=True):
    address: str
    protocol_port: int
    weight: int
    operating_status: str = ""
    backup: bool = False
    subnet_id: str | None = None
    monitor_address: str | None = None
    monitor_port: int | None = None


class FloatingIp(Reference, kw_only=True):
    address: str = field(name="floating_ip_address")
    floating_network_id: str
    port_id: str | None = None
    description: str | None = ""
