"""The operator's options."""

from collections.abc import Mapping

from lbsync.provider import Options
from lbsync_providers._kit.allow import Allowed
from lbsync_providers._kit.annotations import comma_list, matching
from lbsync_providers._kit.http import base_url

NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
"""What Google takes as the name of a resource."""
_PROJECT = rf"(?:[-a-z0-9.]{{1,100}}:)?{NAME}"
TYPES = ("internal", "external")
_OPTIONS = (
    "project", "region", "credentials", "credentials-file", "endpoint", "subnetwork", "zones", "firewall",
    "node-tags", "drain-timeout", "propagation-time", "allow", "load-balancer-type",
)  # fmt: skip


class GcpOptions:
    """Raises ConfigError for what is wrong without asking the API."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self.given = given = Options("gcp", options, known=_OPTIONS)
        given.required("project", "ID")
        given.required("region", "europe-west1")
        self.project = given.parsed("project", matching(_PROJECT, "a project's ID"))
        self.region = given.parsed("region", matching(NAME, "a region"))
        self.regional = f"projects/{self.project}/regions/{self.region}"
        self.endpoint = given.parsed("endpoint", base_url, "https://compute.googleapis.com/compute/v1")
        self.subnetwork = self._subnetwork()
        self.zones = given.items("zones")
        self.type = given.text("load-balancer-type") and given.choice("load-balancer-type", TYPES, "")
        self.firewall = given.flag("firewall", True)
        tag = matching(NAME, "a tag")
        self.node_tags = given.parsed("node-tags", lambda text: sorted({*map(tag, comma_list(text))}))
        self.drain_timeout = round(given.duration("drain-timeout", "1m"))
        if self.drain_timeout > 3600:
            raise given.invalid("drain-timeout", "Google allows at most 1h")
        self.propagation_time = given.duration("propagation-time", "20s")
        self.allowed = Allowed(given)
        self.region_zones: list[str] = []
        self.network = ""
        """These two are filled in by the provider's `open`."""

    def _subnetwork(self) -> str:
        """Its path. Empty if lbsync may only attach."""
        form = f"((projects/{_PROJECT}/regions/{self.region}/subnetworks/)?{NAME})?"
        what = f"NAME or projects/ID/regions/{self.region}/subnetworks/NAME"
        text = self.given.parsed("subnetwork", matching(form, what))
        return text if "/" in text or not text else f"{self.regional}/subnetworks/{text}"
