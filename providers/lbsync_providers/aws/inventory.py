"""One listing of the account after a start, so that a large fleet need not be read piece by piece.

A full read of a load balancer costs nine requests or more, and a node change concerns every Service. With the
listing, a Service's first read costs one request for each target group. What AWS cannot list in bulk, such
as attributes and listeners, is read later, one load balancer at a time.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from lbsync.provider import Owner, ProviderError, Throttled
from lbsync.util.token_bucket import TokenBucket
from lbsync_providers._kit.cache import ALWAYS_READ_UP_TO, SECONDS_PER_FULL_READ
from lbsync_providers._kit.resources import Json, batches
from lbsync_providers.aws.api import ARNS_BATCH, Api
from lbsync_providers.aws.firewall import Rule, rules_in
from lbsync_providers.aws.network import Network
from lbsync_providers.aws.ownership import NAME_PREFIX, name_of, read_tags
from lbsync_providers.aws.stack import PAGE_SIZE, Stack, own_groups

_GOOD_FOR_SECONDS = 600
_ATTEMPTS = 3


@dataclass
class _TagBatch:
    """Resources whose tags one request reads, when the first of them is needed."""

    arns: list[str]
    tags: dict[str, dict[str, str]] | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Listing:
    """What it lacks may exist all the same."""

    def __init__(
        self,
        api: Api,
        balancers: Sequence[Json],
        groups: Sequence[Json],
        security_groups: Sequence[Json],
        subnets: Sequence[Json],
    ) -> None:
        self._api = api
        self.subnets = subnets
        self.groups = {group["TargetGroupArn"]: group for group in groups}
        self.security_groups = {group["GroupName"]: group for group in security_groups}
        self.rules_from: defaultdict[str, set[Rule]] = defaultdict(set)
        """The rules of the VPC, by their source."""
        for security_group in security_groups:
            for rule in rules_in(security_group):
                self.rules_from[rule.source].add(rule)
        self._balancers = {
            name: b for b in balancers if (name := b["LoadBalancerName"]).startswith(NAME_PREFIX)
        }
        self._behind: defaultdict[str, list[Json]] = defaultdict(list)
        for group in groups:
            for arn in set(group.get("LoadBalancerArns", ())):
                self._behind[arn].append(group)
        # Sorted by name, a load balancer and its groups mostly share a batch.
        named = [(name, balancer["LoadBalancerArn"]) for name, balancer in self._balancers.items()]
        named += [(group["TargetGroupName"], arn) for arn, group in self.groups.items()]
        tag_batches = map(_TagBatch, batches([arn for _, arn in sorted(named)], ARNS_BATCH))
        self._batch_of = {arn: batch for batch in tag_batches for arn in batch.arns}

    async def tags(self, arns: Sequence[str]) -> dict[str, dict[str, str]]:
        found = {}
        for arn in arns:
            batch = self._batch_of[arn]
            async with batch.lock:
                if batch.tags is None:
                    batch.tags = await read_tags(self._api, batch.arns)
            if arn in batch.tags:
                found[arn] = batch.tags[arn]
        return found

    async def stack(self, owner: Owner) -> Stack | None:
        """By name alone, and without its listeners or members."""
        if (balancer := self._balancers.get(name_of(owner))) is None:
            return None
        arn = balancer["LoadBalancerArn"]
        described = self._behind[arn]
        tags = await self.tags([arn, *(group["TargetGroupArn"] for group in described)])
        return Stack(balancer, tags.get(arn, {}), groups=own_groups(owner, described, tags), skimmed=True)


class Inventory:
    def __init__(self, api: Api, network: Network) -> None:
        self._api = api
        self._network = network
        self._lock = asyncio.Lock()
        self._attempts_left = _ATTEMPTS
        self._listing: Listing | None = None
        self._listed_at = 0.0
        self._outdated: set[tuple[str, str, str]] = set()
        self._full_reads = TokenBucket(rate=1 / SECONDS_PER_FULL_READ, burst=3)

    async def listing_for(self, owner: Owner) -> Listing | None:
        """None if the account is small, or the listing is too old for this owner."""
        if owner.identity in self._outdated:
            return None
        async with self._lock:
            if self._attempts_left:
                await self._list()
        if monotonic() - self._listed_at > _GOOD_FOR_SECONDS:
            self._listing, self._outdated = None, set()
        return self._listing

    def outdate(self, owner: Owner) -> None:
        """Once the owner's resources have been read or written, the listing is no longer used for them."""
        if self._listing or self._attempts_left:
            self._outdated.add(owner.identity)

    def take_turn(self) -> bool:
        """Whether a load balancer that was only skimmed may be read in full now."""
        if due := monotonic() >= self._full_reads.ready_at:
            self._full_reads.spend(monotonic())
        return due

    async def _list(self) -> None:
        api, vpc = self._api, self._network.vpc
        try:
            balancers = await api.elb_list("DescribeLoadBalancers", "LoadBalancers", PageSize=PAGE_SIZE)
            groups = await api.elb_list("DescribeTargetGroups", "TargetGroups", PageSize=PAGE_SIZE)
            if len(groups) > ALWAYS_READ_UP_TO:
                security_groups, subnets = [], []
                if vpc:
                    in_vpc: dict[str, Sequence[str]] = {"vpc-id": [vpc]}
                    security_groups = await api.ec2_list("DescribeSecurityGroups", "SecurityGroups", in_vpc)
                    subnets = await api.ec2_list("DescribeSubnets", "Subnets", in_vpc)
                self._listing = Listing(api, balancers, groups, security_groups, subnets)
        except Throttled:
            raise
        except (ProviderError, asyncio.CancelledError):  # an account that cannot be listed can still be read
            self._attempts_left -= 1
            raise
        self._attempts_left, self._listed_at = 0, monotonic()
