"""The provider's options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from lbsync.provider import Options
from lbsync_providers._kit.allow import Allowed
from lbsync_providers._kit.annotations import key_values
from lbsync_providers.aws.ownership import check_extra_tags

SCHEMES = ("internal", "internet-facing")
_KNOWN = (
    "subnets", "scheme", "cross-zone", "deregistration-delay", "tags", "backend-security-group",
    "target-quota", "allow",
)  # fmt: skip
_TARGETS_PER_GROUP = 1000


@dataclass(frozen=True)
class AwsOptions:
    subnets: tuple[str, ...]
    scheme: str | None
    cross_zone: bool | None
    """This and `scheme` are None unless the operator chose."""
    deregistration_delay: int
    tags: dict[str, str]
    backend_security_group: str
    target_quota: int
    allowed: Allowed

    def target_limit(self, groups: int) -> int:
        """A node counts against its load balancer's quota once for each target group."""
        return max(1, min(_TARGETS_PER_GROUP, self.target_quota // max(1, groups)))


def read_options(options: Mapping[str, str]) -> AwsOptions:
    given = Options("aws", options, known=_KNOWN)
    subnets = tuple(given.items("subnets"))
    if malformed := [subnet for subnet in subnets if not re.fullmatch(r"subnet-[0-9a-f]+", subnet)]:
        raise given.invalid("subnets", f"{malformed[0]!r} is not a subnet ID like subnet-0a1b2c3d")
    backend_group = given.text("backend-security-group")
    if backend_group and not re.fullmatch(r"sg-[0-9a-f]+", backend_group):
        raise given.invalid("backend-security-group", f"{backend_group!r} is not an ID like sg-0a1b2c3d")
    delay = given.duration("deregistration-delay", "300s")
    if delay > 3600 or delay != int(delay):
        raise given.invalid("deregistration-delay", "must be whole seconds, from 0s to 1h")
    quota = given.integer("target-quota", 500)
    if quota == 0:
        raise given.invalid("target-quota", "must be 1 or more")
    try:
        tags = key_values(given.text("tags"))
        check_extra_tags(tags)
    except ValueError as error:
        raise given.invalid("tags", str(error)) from None
    return AwsOptions(
        subnets=subnets,
        scheme=given.choice("scheme", SCHEMES, "") if given.text("scheme") else None,
        cross_zone=given.flag("cross-zone", False) if given.text("cross-zone") else None,
        deregistration_delay=int(delay),
        tags=tags,
        backend_security_group=backend_group,
        target_quota=quota,
        allowed=Allowed(given),
    )
