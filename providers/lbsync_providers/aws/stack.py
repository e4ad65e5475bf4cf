"""Reading and deleting the Elastic Load Balancing resources of one Service."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lbsync.provider import Owner, ProviderError
from lbsync_providers._kit.errors import ignoring
from lbsync_providers._kit.ownership import belongs_to
from lbsync_providers._kit.resources import Json
from lbsync_providers.aws.api import Api
from lbsync_providers.aws.groups import Group, describe_groups, forwards_to
from lbsync_providers.aws.ownership import name_of, name_taken, read_tags

PAGE_SIZE = 400


@dataclass
class Stack:
    balancer: Json
    tags: dict[str, str]
    listeners: list[Json] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    """Those that a listener leads to."""
    open_node_groups: set[str] = field(default_factory=set)
    """Security groups of nodes that are known to admit the load balancer."""
    skimmed: bool = False
    """It comes from the account's listing, so its listeners and attributes are still to be read."""

    @property
    def arn(self) -> str:
        return str(self.balancer["LoadBalancerArn"])

    @property
    def subnets(self) -> dict[str, str]:
        """By zone."""
        return {zone["ZoneName"]: zone["SubnetId"] for zone in self.balancer["AvailabilityZones"]}


async def find_balancer(api: Api, owner: Owner) -> Json | None:
    """By name alone: its tags are still to be checked."""
    with ignoring("LoadBalancerNotFound"):
        found = await api.elb_list("DescribeLoadBalancers", "LoadBalancers", Names=[name_of(owner)])
        return found[0]
    return None


async def read_stack(api: Api, owner: Owner) -> Stack | None:
    if (balancer := await find_balancer(api, owner)) is None:
        return None
    arn = balancer["LoadBalancerArn"]
    listeners = await api.elb_list("DescribeListeners", "Listeners", LoadBalancerArn=arn)
    arns = sorted({group for listener in listeners for group in forwards_to(listener)})
    tags = await read_tags(api, [arn, *arns])
    if arn not in tags:
        return None
    if not belongs_to(owner, tags[arn]):
        raise name_taken("load balancer", name_of(owner))
    described = await describe_groups(api, arns)
    if len(described) < len(arns) or tags.keys() < {arn, *arns}:  # AWS deletes no group that is in use
        raise ProviderError(f"aws: a listener of {name_of(owner)} leads to a target group that is not shown")
    groups = own_groups(owner, described, tags)
    for group in groups:
        await group.refresh(api)
    return Stack(balancer, tags[arn], listeners, groups)


async def search_groups(api: Api, owner: Owner) -> list[Group]:
    """All of the owner's target groups, even those behind no listener. Their members are not read."""
    everything = await api.elb_list("DescribeTargetGroups", "TargetGroups", PageSize=PAGE_SIZE)
    prefix = name_of(owner)
    named = [group for group in everything if group["TargetGroupName"].startswith(prefix)]
    return own_groups(owner, named, await read_tags(api, [group["TargetGroupArn"] for group in named]))


async def delete_groups(api: Api, groups: Iterable[Group]) -> None:
    for group in groups:
        with ignoring("TargetGroupNotFound"):
            await api.elb("DeleteTargetGroup", TargetGroupArn=group.arn)
            api.creations.gone("target group", group.name)


def own_groups(owner: Owner, described: Iterable[Json], tags: dict[str, dict[str, str]]) -> list[Group]:
    groups = (Group(item, item.get("Port"), tags.get(item["TargetGroupArn"], {})) for item in described)
    return [group for group in groups if belongs_to(owner, group.tags)]
