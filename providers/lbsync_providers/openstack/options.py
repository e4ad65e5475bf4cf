"""The operator's options, and the resources that they let a Service name."""

import re
from collections.abc import Mapping
from uuid import UUID

from lbsync.provider import BalancerSpec, Options
from lbsync_providers._kit.allow import Allowed
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers._kit.errors import unless_refused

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


def canonical_uuid(text: str) -> str | None:
    return str(UUID(text)) if re.fullmatch(r"(-?[0-9a-fA-F]){32}", text) else None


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
            if id_ := canonical_uuid(given.text(name)):
                self.defaults[name] = id_
            elif not (name == "floating-network-id" and self.no_floating_ips):
                raise given.invalid(name, f"{given.text(name)!r} is not a UUID")

    def resource(self, spec: BalancerSpec, name: str) -> str:
        """The ID in the annotation `name`, else in that option; empty if neither has one."""
        given = Annotations(PREFIX, spec.annotations)
        if not given.given(name):
            return self.defaults.get(name, "")
        if not (id_ := canonical_uuid(given.text(name))):
            raise given.invalid(name, "a UUID")
        if name != "flavor-id" and id_ != self.defaults.get(name):
            self.allowed.require(spec.owner, f"annotation {PREFIX}{name}", id_)
        return id_

    def member_subnet(self, spec: BalancerSpec) -> str:
        """Passes over an annotation that is refused, so that the members stay in step."""
        name = "member-subnet-id"
        return unless_refused(lambda: self.resource(spec, name)) or self.defaults.get(name, "")
