"""Load balancers that lbsync creates and deletes."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from lbsync.provider import Balancer, BalancerSpec, Busy, Ingress, Owner, ProviderError, Refused
from lbsync_providers._kit.cache import Cache
from lbsync_providers._kit.errors import raising
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL, with_exposure
from lbsync_providers._kit.ownership import belongs_to, owners_in, tagged_owner
from lbsync_providers._kit.resources import holds
from lbsync_providers.aws.annotations import PREFIX
from lbsync_providers.aws.api import Api, WouldWrite, unpair
from lbsync_providers.aws.builder import Builder
from lbsync_providers.aws.checks import is_blind
from lbsync_providers.aws.consistency import patiently
from lbsync_providers.aws.desired import Desired, asks_internal, ipv4_ranges
from lbsync_providers.aws.firewall import Firewall, node_rules
from lbsync_providers.aws.groups import change_members, membership, still_in_use
from lbsync_providers.aws.inventory import Inventory
from lbsync_providers.aws.network import Network
from lbsync_providers.aws.options import AwsOptions
from lbsync_providers.aws.ownership import NAME_PREFIX, add_tags, name_of, read_tags
from lbsync_providers.aws.stack import (
    PAGE_SIZE,
    Stack,
    delete_groups,
    find_balancer,
    read_stack,
    search_groups,
)

_INTERNAL = (
    "the load balancer is internal, so only its VPC can reach it, because no scheme was chosen; set "
    f"{PREFIX}scheme to internal, or recreate the Service with internet-facing, or set the option scheme"
)


class Owned:
    def __init__(self, api: Api, options: AwsOptions, network: Network, inventory: Inventory) -> None:
        self._api = api
        self._options = options
        self._network = network
        self._inventory = inventory
        self._cache: Cache[Stack] = Cache()

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        stack = self._cache.trusted(spec)
        if stack and stack.skimmed and self._inventory.take_turn():
            stack = None
        if (stack and await still_in_use(self._api, stack.groups)) or (stack := await self._skim(spec)):
            return self._describe(stack, Desired(spec, self._options), configured=True)
        self._forget(spec.owner)
        if (stack := await read_stack(self._api, spec.owner)) is None:
            return None
        desired, configured = None, False
        with suppress(Refused, WouldWrite):
            desired = Desired(spec, self._options)
            await Builder(self._api.read_only(), self._network, desired).build(stack)
            configured = True
        if not configured:
            stack.open_node_groups = set()
        self._cache.keep(spec, stack, settled=configured)
        return self._describe(stack, desired, configured=configured)

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        self._forget(spec.owner)
        with patiently():
            stack = await read_stack(self._api, spec.owner)
            try:
                desired = Desired(spec, self._options)
                stack = await Builder(self._api, self._network, desired).build(stack)
            except Refused as refusal:
                raise (await self._shut_out_clients(spec, stack, refusal) if stack else refusal) from None
        self._cache.keep(spec, stack, settled=True)
        return self._describe(stack, desired, configured=True)

    async def update(self, spec: BalancerSpec, add: Sequence[str], remove: set[str]) -> None:
        if (stack := self._cache.last(spec.owner)) is None:
            if (stack := await read_stack(self._api, spec.owner)) is None:
                raise ProviderError(f"aws: there is no load balancer {name_of(spec.owner)}")
            self._cache.keep(spec, stack, settled=False)
        with self._cache.forgetting_on_failure(spec.owner):
            if add and not stack.groups:
                raise Busy(f"aws: {name_of(spec.owner)} has no listener yet", retry_after=5)
            await self._open_nodes(spec.owner, stack, add)
            await change_members(self._api, stack.groups, add, remove)

    async def delete(self, owner: Owner) -> None:
        """The security group is the first thing made and the last to go, so a half-made set is listed."""
        self._forget(owner)
        with patiently():
            if balancer := await find_balancer(self._api, owner):
                await self._delete_balancer(owner, balancer["LoadBalancerArn"])
            self._api.creations.require_gone("load balancer", name_of(owner))
            await delete_groups(self._api, await search_groups(self._api, owner))
            self._api.creations.require_gone("target group", name_of(owner))
            await Firewall(self._api, owner).delete()

    async def list(self, cluster: str, class_name: str) -> Sequence[Owner]:
        balancers = await self._api.elb_list("DescribeLoadBalancers", "LoadBalancers", PageSize=PAGE_SIZE)
        groups = await self._api.ec2_list(
            "DescribeSecurityGroups", "SecurityGroups", {"group-name": [f"{NAME_PREFIX}*"]}
        )
        tag_sets = [unpair(group.get("Tags", ())) for group in groups]
        named = {group["GroupName"] for group in groups}  # their tags cost no further request
        without_group = [
            balancer["LoadBalancerArn"]
            for balancer in balancers
            if balancer["LoadBalancerName"].startswith(NAME_PREFIX)
            and balancer["LoadBalancerName"] not in named
        ]
        tag_sets += (await read_tags(self._api, without_group)).values()
        return owners_in(map(tagged_owner, tag_sets), cluster, class_name)

    def _forget(self, owner: Owner) -> None:
        self._cache.forget(owner)
        self._inventory.outdate(owner)

    async def _skim(self, spec: BalancerSpec) -> Stack | None:
        """A first read from the account's listing. None at any doubt, which a full read then settles."""
        if (listing := await self._inventory.listing_for(spec.owner)) is None:
            return None
        with suppress(Refused):
            builder = Builder(self._api.read_only(), self._network, Desired(spec, self._options))
            stack = await listing.stack(spec.owner)
            if stack and await builder.skim(stack, listing) and await still_in_use(self._api, stack.groups):
                self._inventory.outdate(spec.owner)
                self._cache.keep(spec, stack, settled=True)
                return stack
        return None

    async def _shut_out_clients(self, spec: BalancerSpec, stack: Stack, refusal: Refused) -> Refused:
        """A refusal holds up every setting but this."""
        public = stack.balancer["Scheme"] == "internet-facing"
        exposed = public and asks_internal(spec)
        closed = exposed and any(holds(group.tags, CLOSE_IF_INTERNAL) for group in stack.groups)
        firewall = Firewall(self._api, spec.owner)
        if own_group := await firewall.find_group(stack.balancer["VpcId"]):
            await firewall.narrow_clients(own_group, () if closed else ipv4_ranges(spec))
        for group in stack.groups if public and not exposed else ():
            await add_tags(self._api, group.arn, group.tags, CLOSE_IF_INTERNAL)
        return with_exposure(refusal, closed=closed) if exposed else refusal

    async def _delete_balancer(self, owner: Owner, arn: str) -> None:
        if not belongs_to(owner, (await read_tags(self._api, [arn])).get(arn, {})):
            return
        protected = ProviderError(f"aws: {name_of(owner)} has deletion protection; turn it off")
        with raising(lambda _: protected, "OperationNotPermitted"):
            await self._api.elb("DeleteLoadBalancer", LoadBalancerArn=arn)
        self._api.creations.gone("load balancer", name_of(owner))

    async def _open_nodes(self, owner: Owner, stack: Stack, instances: Sequence[str]) -> None:
        """For the ports that the load balancer has now, which may not be the Service's yet."""
        if self._options.backend_security_group:
            return
        if not (closed := await self._network.node_groups(instances) - stack.open_node_groups):
            return
        firewall = Firewall(self._api, owner)
        if own_group := await firewall.find_group(stack.balancer["VpcId"]):
            described = [group.described for group in stack.groups]
            ports = [(group["Protocol"], group["Port"]) for group in described]
            checks = [int(port) for group in described if (port := group["HealthCheckPort"]).isdigit()]
            await firewall.add_node_rules(node_rules(closed, own_group["GroupId"], ports, checks))
            stack.open_node_groups |= closed

    def _describe(self, stack: Stack, desired: Desired | None, *, configured: bool) -> Balancer:
        held = membership(stack.groups)
        state = stack.balancer.get("State", {}).get("Code")
        if state == "provisioning" and all(group.idle for group in stack.groups):  # nothing is checked yet
            held = replace(held, health={}, warnings=())
        warnings = [*(desired.warnings if desired else ()), *held.warnings]
        if desired and desired.internal_by_default and stack.balancer["Scheme"] == "internal":
            warnings.append(_INTERNAL)
        kept = sorted(set(stack.subnets.values()).difference(self._options.subnets))
        if desired and kept and not desired.subnets:
            warnings.append(
                f"the load balancer keeps {', '.join(kept)}, which the option subnets does not list; to drop "
                f"a subnet, and cut its connections, list the others in {PREFIX}subnets"
            )
        if state in ("failed", "active_impaired"):
            warnings.append(f"AWS reports the load balancer as {state}; look at it in the EC2 console")
        # Counting ports still to be made lets the engine shed targets first, if they would not fit.
        groups = max(len(stack.groups), len(desired.routes) if desired else 0)
        return replace(
            held,
            owner=tagged_owner(stack.tags),
            configured=configured,
            ingress=[Ingress(hostname=stack.balancer["DNSName"])],
            target_limit=self._options.target_limit(groups),
            warnings=warnings,
            blind_check=is_blind([group.described for group in stack.groups]),
        )
