"""The names and tags by which a Service's resources are found. Both are a stored format."""

import re
from collections.abc import Mapping, Sequence

from lbsync.provider import Owner, Refused
from lbsync_providers._kit.annotations import key_values
from lbsync_providers._kit.ownership import identity_hash
from lbsync_providers.aws.api import Api, lacking, unpair

NAME_PREFIX = "lbsync-"
_MAX_EXTRA_TAGS = 44  # AWS allows 50, and six are lbsync's
REWIRING_TAG = "lbsync.io/rewiring"
"""On a load balancer for as long as it may have target groups that no listener leads to."""

# Controllers find their resources by these, so setting one would hand a resource over, or pose as theirs.
_RESERVED = re.compile(r"aws:|eks:|KubernetesCluster$|([^/]*\.)?(lbsync\.io|kubernetes\.io|k8s\.aws)/", re.I)
_TAG_TEXT = re.compile(r"[\w .:/=+@-]*")


def name_of(owner: Owner) -> str:
    """Of the load balancer and its security group. AWS keeps names unique, so a repeat makes no twin."""
    return NAME_PREFIX + identity_hash(owner, 18)


def group_name(owner: Owner, protocol: str, node_port: int) -> str:
    letter = {"TCP": "t", "UDP": "u", "TCP_UDP": "b", "TLS": "s"}[protocol]
    return f"{name_of(owner)}-{letter}{node_port}"


def name_taken(kind: str, name: str) -> Refused:
    return Refused(f"aws: the {kind} {name} lacks this Service's lbsync.io tags; restore them, or delete it")


def extra_tags(text: str) -> dict[str, str]:
    """Reads the tags that someone asks for. Raises ValueError."""
    if len(tags := key_values(text)) > _MAX_EXTRA_TAGS:
        raise ValueError(f"give at most {_MAX_EXTRA_TAGS} tags")
    for key, value in tags.items():
        if _RESERVED.match(key):
            raise ValueError(f"the tag {key!r} is reserved for ownership; remove it")
        if len(key) > 128 or len(value) > 256 or not _TAG_TEXT.fullmatch(key + value):
            raise ValueError(
                f"the tag {key!r} is invalid; use letters, digits, spaces and _.:/=+@-, "
                "at most 128 in a key and 256 in a value"
            )
    return tags


async def read_tags(api: Api, arns: Sequence[str]) -> dict[str, dict[str, str]]:
    """By ARN. A resource that has been deleted since it was listed is left out."""
    found = await api.elb_existing("DescribeTags", "TagDescriptions", "ResourceArns", arns)
    return {item["ResourceArn"]: unpair(item.get("Tags", ())) for item in found}


async def add_tags(api: Api, arn: str, tags: dict[str, str], wanted: Mapping[str, str]) -> None:
    if changes := lacking(tags, wanted):
        await api.elb("AddTags", ResourceArns=[arn], Tags=changes)
        tags.update(wanted)
