"""The operator's options, and the form of a resource's ID."""

import re
from collections.abc import Mapping

from lbsync.provider import Options
from lbsync_providers._kit.http import base_url

NAME = r"\w[\w.-]{0,79}"
NETWORKING = r"/subscriptions/[0-9a-f-]{36}/resourcegroups/[\w.()-]{0,89}[\w()-]/providers/microsoft\.network"
"""How the ID of a network resource starts, in lower case."""
_OPTIONS = (
    "credentials", "credentials-file", "tenant-id", "client-id", "authority", "endpoint", "virtual-network",
    "drain-timeout", "health-timeout", "propagation-time",
)  # fmt: skip


class AzureOptions:
    """Raises ConfigError for a wrong option."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self.given = given = Options("azure", options, known=_OPTIONS)
        self.endpoint = given.parsed("endpoint", base_url, "https://management.azure.com")
        self.network = given.text("virtual-network")
        if self.network and not re.fullmatch(f"{NETWORKING}/virtualnetworks/{NAME}", self.network.lower()):
            raise given.invalid("virtual-network", "it is not the resource ID of a virtual network")
        self.drain_timeout = given.duration("drain-timeout", "2m")
        self.health_timeout = given.duration("health-timeout", "10s")
        self.propagation_time = given.duration("propagation-time", "20s")
