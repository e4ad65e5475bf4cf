"""Subnets, and the security group of each node: facts that all load balancers share."""

from collections.abc import Collection, Mapping, Sequence
from time import monotonic

from lbsync.provider import ConfigError, Refused
from lbsync_providers._kit.resources import Json, batches
from lbsync_providers.aws.annotations import invalid
from lbsync_providers.aws.api import Api, unpair
from lbsync_providers.aws.options import AwsOptions

_CACHE_SECONDS = 600
_FILTER_VALUES = 200


class Network:
    def __init__(self, api: Api, options: AwsOptions) -> None:
        self._api = api
        self._options = options
        self._group_of: dict[str, str] = {}
        self._cached_at = monotonic()
        self._usual_subnets: dict[str, str] = {}
        self.vpc = ""

    async def open(self) -> None:
        """Checks the options against the account."""
        if not (wanted := self._options.subnets):
            return
        subnets = await self._api.ec2_list("DescribeSubnets", "Subnets", {"subnet-id": wanted})
        try:
            chosen = _pick(wanted, subnets, self._api.region)
        except ValueError as error:
            raise ConfigError(f"aws: option subnets: {error}") from None
        self.vpc, self._usual_subnets = chosen[0]["VpcId"], _by_zone(chosen)
        if group := self._options.backend_security_group:
            filters: dict[str, Sequence[str]] = {"group-id": [group], "vpc-id": [self.vpc]}
            if not await self._api.ec2_list("DescribeSecurityGroups", "SecurityGroups", filters):
                raise ConfigError(f"aws: option backend-security-group: there is no {group} in {self.vpc}")

    async def subnets(
        self, asked: Sequence[str], present: Mapping[str, str], listed: Sequence[Json] = ()
    ) -> dict[str, str]:
        """By zone. Dropping a subnet cuts its connections, so only a Service's annotation does that."""
        if not self.vpc:
            raise Refused(
                "aws: to create load balancers, lbsync needs --provider-option subnets=subnet-A,subnet-B"
            )
        if not asked:
            return {**self._usual_subnets, **present}
        subnets = listed or await self._api.ec2_list("DescribeSubnets", "Subnets", {"vpc-id": [self.vpc]})
        try:
            return _by_zone(_pick(asked, subnets, self.vpc))
        except ValueError as error:
            raise invalid("subnets", str(error)) from None

    async def node_groups(self, instances: Collection[str]) -> set[str]:
        """One security group of each instance. A rule in any one admits the load balancer."""
        if monotonic() - self._cached_at > _CACHE_SECONDS:
            self._group_of, self._cached_at = {}, monotonic()
        known = self._group_of
        for batch in batches(sorted(set(instances) - known.keys()), _FILTER_VALUES):
            found = await self._api.ec2_list("DescribeInstances", "Reservations", {"instance-id": batch})
            choices = {i["InstanceId"]: _groups_of(i) for each in found for i in each["Instances"]}
            tagged = await self._cluster_groups({g for gs in choices.values() if len(gs) > 1 for g in gs})
            for instance, groups in choices.items():
                known[instance] = min(groups & tagged or groups, default="")
        return {group for instance in instances if (group := known.get(instance))}

    async def _cluster_groups(self, candidates: set[str]) -> set[str]:
        return {
            group["GroupId"]
            for batch in batches(sorted(candidates), _FILTER_VALUES)
            for group in await self._api.ec2_list(
                "DescribeSecurityGroups", "SecurityGroups", {"group-id": batch}
            )
            if any(key.startswith("kubernetes.io/cluster/") for key in unpair(group.get("Tags", ())))
        }


def _by_zone(subnets: Sequence[Json]) -> dict[str, str]:
    return {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in subnets}


def _groups_of(instance: Json) -> set[str]:
    """Traffic for an instance target arrives on its primary interface."""
    interfaces = instance.get("NetworkInterfaces", ())
    primary = [each for each in interfaces if each.get("Attachment", {}).get("DeviceIndex") == 0]
    groups = (primary and primary[0].get("Groups")) or instance.get("SecurityGroups", ())
    return {group["GroupId"] for group in groups}


def _pick(wanted: Sequence[str], subnets: Sequence[Json], place: str) -> list[Json]:
    """By ID or by Name tag. Raises ValueError."""
    chosen = {}
    for name in wanted:
        matches = [s for s in subnets if name in (s["SubnetId"], unpair(s.get("Tags", ())).get("Name"))]
        if len(matches) != 1:
            raise ValueError(f"{name!r} names {len(matches)} subnets in {place}; give the ID of one there")
        chosen[matches[0]["SubnetId"]] = matches[0]
    picked = list(chosen.values())
    if len({s["VpcId"] for s in picked}) > 1 or len({s["AvailabilityZone"] for s in picked}) < len(picked):
        raise ValueError("give subnets of one VPC, and at most one in each zone")
    return picked
