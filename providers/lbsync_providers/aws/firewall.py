"""A load balancer's own security group, and the rules that let it reach the nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from ipaddress import ip_network
from typing import NamedTuple

from lbsync.provider import Listener, Owner, ProviderError
from lbsync_providers._kit.errors import ApiError, ignoring
from lbsync_providers._kit.ownership import UID_LABEL, belongs_to, owner_tags
from lbsync_providers._kit.resources import Json
from lbsync_providers.aws.api import Api, pairs, unpair
from lbsync_providers.aws.ownership import name_of, name_taken

_SOURCES = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "PrefixListIds": "PrefixListId",
    "UserIdGroupPairs": "GroupId",
}
_USUAL_RULE_QUOTA = 60


class Span(NamedTuple):
    protocol: str
    low: int
    high: int


class Rule(NamedTuple):
    group: str
    span: Span
    kind: str
    source: str

    def permission(self, **extra: str) -> Json:
        protocol, low, high = self.span
        ports = {} if protocol == "-1" else {"FromPort": low, "ToPort": high}
        return {"IpProtocol": protocol, **ports, self.kind: [{_SOURCES[self.kind]: self.source, **extra}]}


def node_rules(
    groups: Iterable[str], source: str, node_ports: Collection[tuple[str, int]], health_ports: Iterable[int]
) -> set[Rule]:
    """One rule for each protocol, since a group holds few. The source sends only to the ports in use."""
    ports = {
        "tcp": [*health_ports, *(port for protocol, port in node_ports if protocol != "UDP")],
        "udp": [port for protocol, port in node_ports if "UDP" in protocol],
    }
    spans = [Span(protocol, min(used), max(used)) for protocol, used in ports.items() if used]
    return {Rule(group, span, "UserIdGroupPairs", source) for group in groups for span in spans}


def client_rule_changes(
    group: Json, routes: Iterable[Listener], ranges: Collection[str]
) -> tuple[set[Rule], set[Rule]]:
    """The missing and the extra rules. The group is lbsync's alone, so any other rule in it is drift.

    The exception is ICMP type 3, which an NLB passes on for path MTU discovery and which opens no port.
    """
    wanted = {
        Rule(group["GroupId"], Span(protocol, route.port, route.port), "IpRanges", cidr)
        for route in routes
        for protocol in route.protocol.lower().split("_")
        for cidr in ranges
    }
    present = _client_rules(group)
    return wanted - present, present - wanted


def _client_rules(group: Json) -> set[Rule]:
    return {rule for rule in rules_in(group) if (rule.span.protocol, rule.span.low) != ("icmp", 3)}


class Firewall:
    def __init__(self, api: Api, owner: Owner) -> None:
        self._api = api
        self._owner = owner
        self._name = name_of(owner)

    async def find_group(self, vpc: str) -> Json | None:
        groups = [group for group in await self._groups("group-name", self._name) if group["VpcId"] == vpc]
        if groups and not self._is_ours(groups[0]):
            raise name_taken("security group", self._name)
        return groups[0] if groups else None

    async def create_group(self, vpc: str, tags: Mapping[str, str]) -> Json:
        return await self._api.ec2(
            "CreateSecurityGroup",
            GroupName=self._name,
            Description=f"lbsync load balancer of Service {self._owner.namespace}/{self._owner.name}",
            VpcId=vpc,
            TagSpecifications=self._tagged("security-group", tags),
        )

    async def admit_clients(self, group: Json, routes: Iterable[Listener], ranges: Collection[str]) -> None:
        missing, extra = client_rule_changes(group, routes, ranges)
        present = set(rules_in(group))
        if len(present | missing) < _USUAL_RULE_QUOTA:  # it must not take the place of a client's rule
            # "Fragmentation needed" comes from any router on the way, so source ranges do not apply.
            missing |= {Rule(group["GroupId"], Span("icmp", 3, 4), "IpRanges", "0.0.0.0/0")} - present
        await self._change(group, missing, extra)

    async def narrow_clients(self, group: Json, ranges: Collection[str]) -> None:
        """Leaves in only the clients that are both admitted now and within `ranges`."""
        present = {rule for rule in _client_rules(group) if rule.kind == "IpRanges"}
        wanted = {
            rule._replace(source=max(rule.source, cidr, key=lambda each: ip_network(each).prefixlen))
            for rule in present
            for cidr in ranges
            if ip_network(cidr).overlaps(ip_network(rule.source))
        }
        await self._change(group, wanted - present, present - wanted)

    async def _change(self, group: Json, missing: set[Rule], extra: set[Rule]) -> None:
        add, remove = ([rule.permission() for rule in sorted(rules)] for rules in (missing, extra))
        if add:
            await self._api.ec2("AuthorizeSecurityGroupIngress", GroupId=group["GroupId"], IpPermissions=add)
        if remove:
            await self._api.ec2("RevokeSecurityGroupIngress", GroupId=group["GroupId"], IpPermissions=remove)

    async def own_node_rules(self) -> dict[Rule, str]:
        """With their IDs. Only a tag makes a rule lbsync's; an identical one without it is someone else's."""
        found = await self._api.ec2_list(
            "DescribeSecurityGroupRules", "SecurityGroupRules", {f"tag:{UID_LABEL}": [self._owner.uid]}
        )
        rules = {}
        for item in found:
            if self._is_ours(item):
                source = item.get("ReferencedGroupInfo", {}).get("GroupId", "")
                rule = Rule(item["GroupId"], _span(item), "UserIdGroupPairs", source)
                rules[rule] = item["SecurityGroupRuleId"]
        return rules

    async def add_node_rules(self, rules: set[Rule]) -> None:
        for source in {rule.source for rule in rules}:
            referring = await self._groups("ip-permission.group-id", source)
            rules = rules.difference(*map(rules_in, referring))
        description = f"lbsync {self._owner.namespace}/{self._owner.name}"
        for rule in sorted(rules):
            with ignoring("InvalidPermission.Duplicate"):
                await self._api.ec2(
                    "AuthorizeSecurityGroupIngress",
                    GroupId=rule.group,
                    IpPermissions=[rule.permission(Description=description)],
                    TagSpecifications=self._tagged("security-group-rule", {}),
                )

    async def remove_node_rules(self, rules: Mapping[Rule, str]) -> None:
        for rule, rule_id in rules.items():
            with ignoring("InvalidPermission.NotFound", "InvalidSecurityGroupRuleId.NotFound"):
                await self._api.ec2(
                    "RevokeSecurityGroupIngress", GroupId=rule.group, SecurityGroupRuleIds=[rule_id]
                )

    async def delete(self) -> None:
        await self.remove_node_rules(await self.own_node_rules())
        for group in filter(self._is_ours, await self._groups("group-name", self._name)):
            try:
                with ignoring("InvalidGroup.NotFound"):
                    await self._api.ec2("DeleteSecurityGroup", GroupId=group["GroupId"])
                    self._api.creations.gone("security group", self._name)
            except ApiError as error:
                if error.code == "DependencyViolation":
                    await self._name_foreign_references(group["GroupId"])
                raise
        self._api.creations.require_gone("security group", self._name)

    async def _name_foreign_references(self, group_id: str) -> None:
        referring = {group["GroupId"] for group in await self._groups("ip-permission.group-id", group_id)}
        if others := sorted(referring - {group_id}):
            raise ProviderError(
                f"aws: cannot delete security group {group_id} while a rule in {', '.join(others)} "
                "refers to it; lbsync removes only its own rules, so remove that one"
            )

    async def _groups(self, key: str, value: str) -> list[Json]:
        return await self._api.ec2_list("DescribeSecurityGroups", "SecurityGroups", {key: [value]})

    def _is_ours(self, resource: Json) -> bool:
        return belongs_to(self._owner, unpair(resource.get("Tags", ())))

    def _tagged(self, kind: str, extra: Mapping[str, str]) -> list[Json]:
        return [{"ResourceType": kind, "Tags": pairs({**extra, **owner_tags(self._owner)})}]


def _span(permission: Json) -> Span:
    return Span(permission["IpProtocol"], permission.get("FromPort", -1), permission.get("ToPort", -1))


def rules_in(group: Json) -> Iterator[Rule]:
    for permission in group.get("IpPermissions", ()):
        for kind, key in _SOURCES.items():
            for source in permission.get(kind, ()):
                yield Rule(group["GroupId"], _span(permission), kind, source[key])
