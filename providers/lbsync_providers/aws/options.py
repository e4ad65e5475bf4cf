"""The provider's options."""

from collections.abc import Mapping

from lbsync.provider import Options
from lbsync_providers._kit.allow import Allowed
from lbsync_providers._kit.annotations import comma_list, matching
from lbsync_providers.aws.ownership import extra_tags

SCHEMES = ("internal", "internet-facing")
_KNOWN = (
    "subnets", "scheme", "cross-zone", "deregistration-delay", "tags", "backend-security-group",
    "target-quota", "allow",
)  # fmt: skip
_TARGETS_PER_GROUP = 1000
_subnet = matching("subnet-[0-9a-f]+", "a subnet ID like subnet-0a1b2c3d")
_group = matching("(sg-[0-9a-f]+)?", "an ID like sg-0a1b2c3d")


class AwsOptions:
    """Raises ConfigError for a wrong option. `scheme` and `cross_zone` are None unless the operator chose."""

    def __init__(self, options: Mapping[str, str]) -> None:
        given = Options("aws", options, known=_KNOWN)
        self.subnets = given.parsed("subnets", lambda text: list(map(_subnet, comma_list(text))))
        self.backend_security_group = given.parsed("backend-security-group", _group)
        delay = given.duration("deregistration-delay", "300s")
        if delay > 3600 or delay != int(delay):
            raise given.invalid("deregistration-delay", "must be whole seconds, from 0s to 1h")
        self.deregistration_delay = int(delay)
        self._target_quota = given.integer("target-quota", 500)
        if self._target_quota == 0:
            raise given.invalid("target-quota", "must be 1 or more")
        self.tags = given.parsed("tags", extra_tags)
        self.scheme = given.choice("scheme", SCHEMES, "") if given.text("scheme") else None
        self.cross_zone = given.flag("cross-zone", False) if given.text("cross-zone") else None
        self.allowed = Allowed(given)

    def target_limit(self, groups: int) -> int:
        """A node counts against its load balancer's quota once for each target group."""
        return max(1, min(_TARGETS_PER_GROUP, self._target_quota // max(1, groups)))
