"""What the ovn driver needs from the operator, for owned and attached load balancers alike."""

from collections.abc import Iterator

from lbsync.provider import BalancerSpec
from lbsync_providers.openstack.options import OpenStackOptions

BLIND_TO_HOSTS = (
    "the ovn driver cannot tell which nodes host a Local Service's UDP port, so traffic would be lost"
)
CLOSED_NODE_PORTS = (
    "the ovn driver keeps each client's address, so the nodes' security groups must admit the "
    "clients to the node ports; once they do, set --provider-option node-ports-open=true"
)


def is_blind_to_hosts(spec: BalancerSpec) -> bool:
    """Its UDP check takes silence for success, and a node without the pod drops packets silently."""
    return spec.local and any(port.protocol == "UDP" for port in spec.listeners)


def ovn_warnings(spec: BalancerSpec, options: OpenStackOptions) -> Iterator[str]:
    if is_blind_to_hosts(spec):
        yield f"{BLIND_TO_HOSTS}; use externalTrafficPolicy: Cluster, or lbsync.io/local-targets: hosts"
    if not options.node_ports_open:
        yield CLOSED_NODE_PORTS
