"""The parts of the API's replies that lbsync reads."""

from typing import Any

from msgspec import Struct, ValidationError, convert


class Named(Struct):
    id: int
    name: str

    def is_called(self, name_or_id: str) -> bool:
        return name_or_id in (self.name, str(self.id))


class Location(Named):
    network_zone: str


class BalancerType(Named):
    max_targets: int
    max_services: int


class Address(Struct):
    ip: str | None = None


class PublicNet(Struct):
    enabled: bool = True
    ipv4: Address | None = None
    ipv6: Address | None = None


class PrivateNet(Struct):
    network: int
    ip: str


class ServerRef(Struct):
    id: int


class Server(Struct):
    public_net: PublicNet
    private_net: list[PrivateNet]


class Selector(Struct):
    selector: str


class PortHealth(Struct):
    listen_port: int
    status: str


class Member(Struct):
    """What the API calls a target."""

    type: str
    server: ServerRef | None = None
    ip: Address | None = None
    label_selector: Selector | None = None
    use_private_ip: bool = False
    targets: "list[Member] | None" = None
    health_status: list[PortHealth] | None = None

    def has_health(self, status: str) -> bool:
        return any(health.status == status for health in self.health_status or ())


class LoadBalancer(Named):
    labels: dict[str, str]
    load_balancer_type: BalancerType
    location: Location
    algorithm: dict[str, Any]
    protection: dict[str, Any]
    public_net: PublicNet
    private_net: list[PrivateNet]
    services: list[dict[str, Any]]
    targets: list[Member]

    @property
    def has_public_targets(self) -> bool:
        return any(member.type != "ip" and not member.use_private_ip for member in self.targets)


class WrongField(Struct):
    name: str
    messages: list[str] = []


class Details(Struct):
    fields: list[WrongField] | None = None


class Failure(Struct):
    code: str
    message: str = ""
    details: Any = None
    """Its shape depends on the code."""

    def describe(self) -> str:
        try:
            fields = convert(self.details, Details).fields or ()
        except ValidationError:
            fields = ()
        return "; ".join([self.message, *(f"{field.name}: {' '.join(field.messages)}" for field in fields)])


class Action(Struct):
    id: int
    command: str
    status: str
    error: Failure | None = None


class Pagination(Struct):
    next_page: int | None


class Meta(Struct):
    pagination: Pagination
