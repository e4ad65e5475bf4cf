"""The resources of one owned load balancer: their names, and the record of their owner."""

from itertools import count

import msgspec

from lbsync.provider import Owner
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL
from lbsync_providers._kit.ownership import identity_hash, owner_tags, tagged_owner
from lbsync_providers._kit.resources import Json
from lbsync_providers.gcp.options import GcpOptions

PROTOCOLS = ("TCP", "UDP")
Stack = dict[str, Json]
"""The resources that exist, by path."""


class Paths:
    """Names are stored in the cloud, so their form may not change."""

    def __init__(self, owner: Owner, options: GcpOptions) -> None:
        self.name = name = f"lbsync-{identity_hash(owner, 24)}"
        self.check = f"{options.regional}/healthChecks/{name}"
        self.address = f"{options.regional}/addresses/{name}"
        self.service = f"{options.regional}/backendServices/{name}"
        self.rules = f"{options.regional}/forwardingRules"
        self.groups = {
            zone: f"projects/{options.project}/zones/{zone}/networkEndpointGroups/{name}"
            for zone in options.region_zones
        }
        # On a shared VPC, firewall rules belong to the network's project.
        firewalls = f"{options.network.partition('/global/')[0]}/global/firewalls"
        self.firewalls = [f"{firewalls}/{name}-{job}" for job in ("deny", "clients", "probes")]
        self.deny, self.clients, self.probes = self.firewalls

    def free_rule(self, protocol: str, stack: Stack) -> str:
        first = f"{self.rules}/{self.name}-{protocol.lower()}"
        return next(path for n in count(1) if (path := f"{first}-{n}" if n > 1 else first) not in stack)


def rules_of(stack: Stack) -> Stack:
    return {path: resource for path, resource in stack.items() if "/forwardingRules/" in path}


def description(owner: Owner, *, marked: bool = False) -> str:
    return msgspec.json.encode(owner_tags(owner) | (CLOSE_IF_INTERNAL if marked else {})).decode()


def owner_of(resource: Json) -> Owner | None:
    return tagged_owner(record_of(resource))


def record_of(resource: Json) -> dict[str, str]:
    try:
        record = msgspec.json.decode(resource.get("description", ""), type=Json)
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {key: str(value) for key, value in record.items()}
