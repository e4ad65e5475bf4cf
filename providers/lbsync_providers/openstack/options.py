"""The operator's options, and the resources that they let a Service name."""

from collections.abc import Mapping
from uuid import UUID

from lbsync.provider import BalancerSpec, Options, Owner
from lbsync_providers._kit.allow import Allowed
from lbsync_providers._kit.annotations import Annotations, matching

PREFIX = "loadbalancer.openstack.org/"
ID_OPTIONS = ("subnet-id", "member-subnet-id", "floating-network-id", "flavor-id")
CLOSED_NODE_PORTS = (
    "the ovn driver keeps each client's address, so the nodes' security groups must admit the "
    "clients to the node ports; once they do, set --provider-option node-ports-open=true"
)
_OPTIONS = (
    *ID_OPTIONS, "availability-zone", "cloud", "clouds-file", "octavia-provider", "ip-family",
    "drain-timeout", "allow", "node-ports-open",
)  # fmt: skip


def parse_uuid(text: str) -> str:
    return str(UUID(matching("(-?[0-9a-fA-F]){32}", "a UUID")(text)))


class OpenStackOptions:
    """Raises ConfigError for a wrong option."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self.given = given = Options("openstack", options, known=_OPTIONS)
        self.family = given.choice("ip-family", ("IPv4", "IPv6"), "IPv4")
        self.drain_timeout = given.duration("drain-timeout", "2m")
        self.node_ports_open = given.flag("node-ports-open", False)
        self.defaults = {"availability-zone": given.text("availability-zone")}
        self.no_floating_ips = given.text("floating-network-id") == "none"
        self.allowed = Allowed(given)
        for name in filter(given.text, ID_OPTIONS):
            if not (name == "floating-network-id" and self.no_floating_ips):
                self.defaults[name] = given.parsed(name, parse_uuid)

    def resource(self, owner: Owner, given: Annotations, name: str) -> str:
        """The ID in the annotation `name`, else in that option; empty if neither has one."""
        usual = self.defaults.get(name, "")
        if (id_ := given.read(name, parse_uuid, usual)) != usual and name != "flavor-id":
            self.allowed.require(owner, f"annotation {PREFIX}{name}", id_)
        return id_

    def member_subnet(self, spec: BalancerSpec) -> str:
        return self.resource(spec.owner, Annotations(PREFIX, spec.annotations), "member-subnet-id")
