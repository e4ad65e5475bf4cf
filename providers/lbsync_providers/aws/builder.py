"""Bringing one owned load balancer to what its Service asks for.

Each step compares before it writes, and leaves a state from which a new process can carry on. On a
read-only Api the same code says whether anything would change, so `observe` and `ensure` cannot disagree.
"""

from collections.abc import Iterable, Mapping

from lbsync.provider import Busy, Listener, Refused
from lbsync_providers._kit.errors import raising
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL
from lbsync_providers._kit.ownership import owner_tags
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.aws.annotations import PREFIX
from lbsync_providers.aws.api import Api, lacking, pairs, unpair
from lbsync_providers.aws.checks import has_check
from lbsync_providers.aws.desired import Desired
from lbsync_providers.aws.firewall import Firewall, Rule, client_rule_changes, node_rules
from lbsync_providers.aws.groups import Group, forwards_to, members
from lbsync_providers.aws.inventory import Listing
from lbsync_providers.aws.listeners import Listeners
from lbsync_providers.aws.network import Network
from lbsync_providers.aws.ownership import REWIRING_TAG, add_tags, name_of, name_taken
from lbsync_providers.aws.stack import Stack, delete_groups, search_groups


class Builder:
    def __init__(self, api: Api, network: Network, desired: Desired) -> None:
        self._api = api
        self._options = desired.options
        self._network = network
        self._desired = desired
        self._owner = desired.owner
        self._firewall = Firewall(api, desired.owner)
        self._listeners = Listeners(api, desired.tls)
        self._tags = desired.tags | owner_tags(desired.owner)
        # The mark is on the groups, since the load balancer may have no room for another tag.
        self._group_tags = self._tags | (CLOSE_IF_INTERNAL if desired.scheme == "internet-facing" else {})

    async def build(self, stack: Stack | None) -> Stack:
        subnets = await self._network.subnets(self._desired.subnets, stack.subnets if stack else {})
        if stack:
            self._refuse_replacement(stack.balancer)
        await self._require_allowed(stack, subnets.values())
        own_group = await self._security_group()
        security_groups = self._security_groups(own_group)
        stack = stack or await self._create_balancer(set(subnets.values()), security_groups)
        await self._configure_balancer(stack, security_groups)

        # New ports open before traffic moves to them, and old ones close after.
        had = await self._firewall.own_node_rules()
        stack.open_node_groups = set()
        if not self._options.backend_security_group:
            in_use = await self._network.node_groups(members(stack.groups))
            stack.open_node_groups = in_use | {rule.group for rule in had}  # draining nodes need theirs
        wanted = self._node_rules(stack.open_node_groups, own_group)
        await self._firewall.add_node_rules(wanted - had.keys())
        await self._wire(stack)
        await self._firewall.remove_node_rules({rule: had[rule] for rule in had.keys() - wanted})

        if stack.subnets != subnets:
            await self._move(stack, subnets)
        return stack

    async def skim(self, stack: Stack, listing: Listing) -> bool:
        """Whether all that the listing shows is right. Notes the nodes' groups that it shows to be open."""
        desired = self._desired
        if (own_group := listing.security_groups.get(name_of(self._owner))) is None:
            return False
        own_id = own_group["GroupId"]
        rules = listing.rules_from[own_id]
        stack.open_node_groups = {r.group for r in rules if self._node_rules({r.group}, own_id) <= rules}
        return (
            (stack.balancer["Scheme"], stack.balancer["VpcId"]) == (desired.scheme, self._network.vpc)
            and stack.subnets == await self._network.subnets(desired.subnets, stack.subnets, listing.subnets)
            and set(stack.balancer.get("SecurityGroups", ())) == self._security_groups(own_id)
            and bool(stack.open_node_groups) != bool(self._options.backend_security_group)
            and not any(client_rule_changes(own_group, desired.routes, desired.source_ranges))
            and REWIRING_TAG not in stack.tags
            and holds(stack.tags, self._tags)
            and all(holds(group.tags, self._group_tags) for group in stack.groups)
            and {group.name for group in stack.groups} == set(map(desired.group_name, desired.routes))
            and all(has_check(g.described, desired.health_checks[g.described["Port"]]) for g in stack.groups)
        )

    def _security_groups(self, own_group: str) -> set[str]:
        return {own_group, self._options.backend_security_group} - {""}

    def _node_rules(self, groups: set[str], own_group: str) -> set[Rule]:
        ports = [(route.protocol, route.node_port) for route in self._desired.routes]
        checked = [int(check["HealthCheckPort"]) for check in self._desired.health_checks.values()]
        return node_rules(groups, own_group, ports, checked)

    async def _move(self, stack: Stack, subnets: Mapping[str, str]) -> None:
        """A zone takes another subnet only once its old one is gone, which takes minutes.

        Busy has no `retry_after` here, since that would hold up the targets too.
        """
        had = stack.subnets
        swapped = {zone for zone, subnet in subnets.items() if had.get(zone, subnet) != subnet}
        if not had.items() & subnets.items():
            raise Refused(
                "aws: a new subnet takes minutes to serve, and no other would be left meanwhile; "
                "change the load balancer in steps, which each keep one of its subnets"
            )
        ids = sorted(subnet for zone, subnet in subnets.items() if zone not in swapped)
        with raising(Busy, "InvalidConfigurationRequest", "ResourceInUse"):
            await self._api.elb("SetSubnets", LoadBalancerArn=stack.arn, Subnets=ids)
        if swapped:
            raise Busy(f"aws: the old subnet of {', '.join(sorted(swapped))} is being removed")

    def _refuse_replacement(self, balancer: Json) -> None:
        for key, wanted in (("Scheme", self._desired.scheme), ("VpcId", self._network.vpc)):
            if balancer[key] != wanted:
                raise Refused(
                    f"aws: the load balancer is still {balancer[key]}, since AWS cannot change that to "
                    f"{wanted} in place; undo the change, or recreate the Service, which gets a new address"
                )

    async def _require_allowed(self, stack: Stack | None, subnets: Iterable[str]) -> None:
        """What the load balancer already has needs no rule, so that its other settings stay in step."""
        desired, allowed = self._desired, self._options.allowed
        named = dict.fromkeys(subnets, "subnets") | dict.fromkeys(desired.tls.certificates, "ssl-cert")
        named[desired.scheme] = "scheme"
        free = {"internal", self._options.scheme, *self._options.subnets}
        unlisted = {value for value in named.keys() - free if not allowed.permits(self._owner, value)}
        if stack:
            unlisted -= {stack.balancer["Scheme"], *stack.subnets.values()}
            for listener in stack.listeners:
                if unlisted and listener["Protocol"] == "TLS":
                    found = await self._listeners.certificates(listener["ListenerArn"])
                    unlisted -= {each["CertificateArn"] for each in found}
        for value in sorted(unlisted):
            allowed.require(self._owner, f"aws: {PREFIX}{named[value]}", value)

    async def _security_group(self) -> str:
        # Without the Service's tags: tools such as Karpenter choose groups for nodes by tag.
        vpc, tags = self._network.vpc, self._options.tags
        group = await self._firewall.find_group(vpc) or await self._firewall.create_group(vpc, tags)
        await self._firewall.admit_clients(group, self._desired.routes, self._desired.source_ranges)
        return str(group["GroupId"])

    async def _create_balancer(self, subnets: set[str], security_groups: set[str]) -> Stack:
        tags = self._tags | {REWIRING_TAG: "true"}
        reply = await self._api.elb(
            "CreateLoadBalancer",
            Name=name_of(self._owner),
            Type="network",
            Scheme=self._desired.scheme,
            IpAddressType="ipv4",
            Subnets=sorted(subnets),
            SecurityGroups=sorted(security_groups),
            Tags=pairs(tags),
        )
        return Stack(reply["LoadBalancers"][0], tags)

    async def _configure_balancer(self, stack: Stack, security_groups: set[str]) -> None:
        this = {"LoadBalancerArn": stack.arn}
        if set(stack.balancer.get("SecurityGroups", ())) != security_groups:
            await self._api.elb("SetSecurityGroups", **this, SecurityGroups=sorted(security_groups))
        attributes = unpair((await self._api.elb("DescribeLoadBalancerAttributes", **this))["Attributes"])
        if changes := lacking(attributes, self._desired.balancer_attributes):
            await self._api.elb("ModifyLoadBalancerAttributes", **this, Attributes=changes)
        await add_tags(self._api, stack.arn, stack.tags, self._tags)

    async def _configure_group(self, group: Group) -> None:
        """PROXY protocol fails an HTTP check, so the two are never in force together."""
        check = self._desired.health_checks[group.described["Port"]]
        if check["HealthCheckProtocol"] == "TCP":
            await self._set_check(group, check)
        wanted = self._desired.attributes(group.described["Protocol"])
        if lacking(await group.attributes(self._api), wanted):
            everything = pairs(wanted)  # AWS checks some against each other
            await self._api.elb(
                "ModifyTargetGroupAttributes", TargetGroupArn=group.arn, Attributes=everything
            )
        await self._set_check(group, check)
        await add_tags(self._api, group.arn, group.tags, self._group_tags)

    async def _set_check(self, group: Group, check: Json) -> None:
        if not has_check(group.described, check):
            await self._api.elb("ModifyTargetGroup", TargetGroupArn=group.arn, **check)
            group.described |= check

    def _is_wired(self, stack: Stack) -> bool:
        arns = {group.name: group.arn for group in stack.groups}
        wanted = {route.port: {arns.get(self._desired.group_name(route))} for route in self._desired.routes}
        present = {each["Port"]: forwards_to(each) for each in stack.listeners}
        return present == wanted and REWIRING_TAG not in stack.tags

    async def _wire(self, stack: Stack) -> None:
        """A group's port is fixed, so a new node port gets a new group, filled before its listener turns."""
        live, spare = {group.name: group for group in stack.groups}, {}
        if rewiring := not self._is_wired(stack):
            await add_tags(self._api, stack.arn, stack.tags, {REWIRING_TAG: "true"})
            spare = {g.name: g for g in await search_groups(self._api, self._owner) if g.name not in live}
        for group in spare.values():
            await group.refresh(self._api)
        instances = members(live.values() or spare.values())
        listeners = {listener["Port"]: listener for listener in stack.listeners}
        unused, used = spare | live, []
        for route in self._desired.routes:
            name = self._desired.group_name(route)
            group = unused.pop(name) if name in unused else await self._create_group(route)
            await self._configure_group(group)
            if name not in live:
                await group.register_those_running(self._api, sorted(instances - group.instances))
                await group.remove(self._api, group.instances - instances)
            await self._listeners.listen(stack.arn, listeners.pop(route.port, None), route, group.arn)
            used.append(group)
        stack.groups = used
        for listener in listeners.values():
            await self._api.elb("DeleteListener", ListenerArn=listener["ListenerArn"])
        await delete_groups(self._api, unused.values())
        if rewiring:
            await self._api.elb("RemoveTags", ResourceArns=[stack.arn], TagKeys=[REWIRING_TAG])

    async def _create_group(self, route: Listener) -> Group:
        name = self._desired.group_name(route)
        with raising(lambda _: name_taken("target group", name), "DuplicateTargetGroupName"):
            reply = await self._api.elb(
                "CreateTargetGroup",
                Name=name,
                Protocol=self._desired.group_protocol(route),
                Port=route.node_port,
                VpcId=self._network.vpc,
                TargetType="instance",
                Tags=pairs(self._group_tags),
                **self._desired.health_checks[route.node_port],
            )
        return Group(reply["TargetGroups"][0], route.node_port, dict(self._group_tags))
