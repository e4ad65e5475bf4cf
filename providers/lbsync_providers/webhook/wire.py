"""The JSON of the webhook protocol, version 1. webhook-openapi.yaml describes the same shapes."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field


class _Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Owner(_Wire, frozen=True):
    cluster: str
    class_name: str = field(name="class")
    namespace: str
    name: str
    uid: str


class Listener(_Wire, frozen=True):
    protocol: str
    port: int
    node_port: int


class HealthCheck(_Wire, frozen=True):
    port: int
    path: str | None = None
    protocol: str | None = None


class Ingress(_Wire, frozen=True):
    ip: str | None = None
    hostname: str | None = None
    ip_mode: str | None = None


class Backend(_Wire, frozen=True):
    address: str
    node: str | None = None
    provider_id: str | None = field(default=None, name="providerID")
    state: str | None = None
    health: str | None = None


class Settings(_Wire, frozen=True):
    owner: Owner
    listeners: list[Listener]
    health_check: HealthCheck
    source_ranges: list[str]
    session_affinity: str
    proxy_protocol: str | None = None


class Summary(_Wire, frozen=True):
    id: str
    owner: Owner | None = None


class Balancer(Summary, frozen=True, kw_only=True):
    # Required, though it may be null: a reply that leaves it out must not read as an empty pool.
    backends: Annotated[list[Backend], Meta(max_length=50_000)] | None
    listeners: list[Listener] | None = None
    health_check: HealthCheck | None = None
    source_ranges: list[str] | None = None
    session_affinity: str | None = None
    proxy_protocol: str | None = None
    ingress: Annotated[list[Ingress], Meta(max_length=100)] | None = None
    passthrough: bool | None = None
    blind_check: bool | None = None
    hazards: Annotated[dict[str, str], Meta(max_length=10)] | None = None


class Listing(_Wire, frozen=True):
    items: list[Summary] | None


class Change(_Wire, frozen=True):
    add: list[Backend]
    remove: list[Backend]


class Problem(_Wire, frozen=True):
    """Any shape is taken: an odd optional field must not hide the `error` beside it."""

    error: Any = None
    message: Any = None
    rejected: Any = None
