"""Target groups that someone else made. Nothing but their members is written."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from lbsync.provider import Balancer, BalancerSpec, HealthCheck, Listener, Owner, ProviderError, Refused
from lbsync.util.phrases import join_first
from lbsync_providers._kit.annotations import comma_list
from lbsync_providers._kit.cache import Cache
from lbsync_providers._kit.errors import ignoring, one_line
from lbsync_providers._kit.ownership import tagged_owner
from lbsync_providers._kit.resources import Json
from lbsync_providers.aws.api import Api
from lbsync_providers.aws.checks import LATE_SIGNAL
from lbsync_providers.aws.desired import PROXY_PROTOCOL, RESET_UNHEALTHY
from lbsync_providers.aws.groups import (
    Group,
    change_members,
    describe_groups,
    forwards_to,
    membership,
    still_in_use,
)
from lbsync_providers.aws.inventory import Inventory
from lbsync_providers.aws.options import AwsOptions
from lbsync_providers.aws.ownership import read_tags

_ITEM = re.compile(
    r"(arn:aws[a-z-]*:elasticloadbalancing:[a-z0-9-]+:\d{12}:targetgroup/[A-Za-z0-9-]{1,32}/[0-9a-f]+)"
    r"(?:\s*=\s*(\d{1,5}))?",
    re.ASCII,
)
_CARRIES = {"UDP": {"UDP"}, "QUIC": {"UDP"}, "TCP_UDP": {"TCP", "UDP"}, "TCP_QUIC": {"TCP", "UDP"}}


def parse_attach(value: str) -> dict[str, int | None]:
    """Each target group's ARN, with the Service port if one is written after it."""
    found: dict[str, int | None] = {}
    for item in comma_list(value) or [value]:
        if not (match := _ITEM.fullmatch(item)):
            raise Refused(
                f"aws: {one_line(item, 200)!r} is not a target group ARN; lbsync.io/attach takes a "
                "comma-separated list of arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID, "
                "each with an optional =PORT"
            )
        port = int(match[2]) if match[2] else None
        if found.setdefault(match[1], port) != port:
            raise Refused(f"aws: lbsync.io/attach gives {match[1]} two ports; name it once")
    return found


@dataclass
class _Attachment:
    spec: BalancerSpec
    groups: list[Group] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """Why some group cannot take new members."""
    missing: list[str] = field(default_factory=list)
    owner: Owner | None = None
    checks: list[HealthCheck] = field(default_factory=list)
    """Those that the engine is to judge."""
    advice: list[str] = field(default_factory=list)
    blind_check: bool = False
    skimmed: bool = False
    """It comes from the account's listing, so the groups' attributes are still to be read."""


class Attached:
    def __init__(self, api: Api, options: AwsOptions, inventory: Inventory) -> None:
        self._api = api
        self._options = options
        self._inventory = inventory
        self._cache: Cache[_Attachment] = Cache()

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        found = self._cache.trusted(spec)
        if found and found.skimmed and self._inventory.take_turn():
            found = None
        if not (found and await still_in_use(self._api, found.groups)):
            found = await self._read(spec)
        if found is None:
            return None
        held = membership(found.groups)
        sharing = Counter(arn for g in found.groups for arn in set(g.described.get("LoadBalancerArns", ())))
        missing = [f"{arn} does not exist; remove it from lbsync.io/attach" for arn in found.missing]
        return replace(
            held,
            owner=found.owner,
            target_limit=self._options.target_limit(max(sharing.values(), default=1)),
            blind_check=found.blind_check,
            health_checks=list(dict.fromkeys(found.checks)),
            warnings=[*found.obstacles, *missing, *held.warnings, *dict.fromkeys(found.advice)],
        )

    async def update(self, spec: BalancerSpec, add: Sequence[str], remove: set[str]) -> None:
        found = self._cache.last(spec.owner)
        if found is None or found.spec != spec:
            found = await self._read(spec)
        if found is None:
            raise ProviderError("aws: no target group in lbsync.io/attach exists; correct the annotation")
        with self._cache.forgetting_on_failure(spec.owner):
            if add and (found.obstacles or not spec.listeners):
                await change_members(self._api, [g for g in found.groups if g.node_port], add, set())
                raise Refused(f"aws: {next(iter(found.obstacles), 'the Service has no node port')}")
            await change_members(self._api, found.groups, add, remove)

    async def _read(self, spec: BalancerSpec) -> _Attachment | None:
        self._cache.forget(spec.owner)
        ports = parse_attach(spec.attach or "")
        if elsewhere := [arn for arn in ports if arn.split(":")[3] != self._api.region]:
            raise Refused(
                f"aws: {elsewhere[0]} is not in {self._api.region}, where lbsync works; correct the ARN"
            )
        listing = await self._inventory.listing_for(spec.owner)
        self._inventory.outdate(spec.owner)
        if listing and ports.keys() <= listing.groups.keys():
            with ignoring("TargetGroupNotFound"):
                tags = await listing.tags(list(ports))
                if len(tags) == len(ports):
                    return await self._examine(_Attachment(spec, skimmed=True), ports, listing.groups, tags)
        described = {each["TargetGroupArn"]: each for each in await describe_groups(self._api, list(ports))}
        tags = await read_tags(self._api, list(described))
        return await self._examine(_Attachment(spec), ports, described, tags) if described else None

    async def _examine(
        self,
        found: _Attachment,
        ports: Mapping[str, int | None],
        described: Mapping[str, Json],
        tags: Mapping[str, Mapping[str, str]],
    ) -> _Attachment:
        spec = found.spec
        found.missing = [arn for arn in ports if arn not in tags]
        for arn in tags:
            group = Group(described[arn], None)
            # Unusable groups are not even read, so that detaching removes nothing from them.
            if owner := tagged_owner(tags[arn]):
                found.owner = owner
                found.obstacles.append(f"target group {group.name} is owned by lbsync; attach another")
                continue
            if (kind := group.described.get("TargetType")) != "instance":
                found.obstacles.append(f"target group {group.name} has target type {kind}; use instance")
                continue
            group.node_port = await self._node_port(group, spec.listeners, ports[arn], len(ports) == 1)
            if group.node_port is None and spec.listeners:
                found.obstacles.append(_no_port(group, spec.listeners))
            await group.refresh(self._api)
            found.groups.append(group)
            if group.node_port:
                await self._note_check(found, group)
        self._cache.keep(spec, found, settled=not (found.obstacles or found.missing))
        return found

    async def _note_check(self, found: _Attachment, group: Group) -> None:
        """The engine advises kube-proxy's check, which PROXY protocol fails, so those are judged here."""
        spec, check = found.spec, _health_check(group)
        later = found.skimmed and not spec.local  # a Local Service's members depend on the check
        attributes = {} if later else await group.attributes(self._api)
        if attributes.get(RESET_UNHEALTHY) == "true":
            found.advice.append(
                f"target group {group.name} resets open connections when a node fails its check, as one does "
                f"that is being drained; set its attribute {RESET_UNHEALTHY}=false"
            )
        on_node_port = check.port in {listener.node_port for listener in spec.listeners}
        proxied = attributes.get(PROXY_PROTOCOL) == "true"
        found.checks.append(spec.health_check if proxied or later else check)
        if proxied and not on_node_port:
            found.blind_check = True
            fault = "fails every check by HTTP" if check.path else "cannot say more than that it runs"
            found.advice.append(
                f"target group {group.name} has PROXY protocol on, under which kube-proxy {fault}; "
                "set its health check to TCP on the traffic port"
            )
        elif proxied and spec.local:
            found.advice.append(LATE_SIGNAL)

    async def _node_port(
        self, group: Group, listeners: Sequence[Listener], written: int | None, only_group: bool
    ) -> int | None:
        """The first of the documented rules that applies. A wrong guess would misroute, so doubt is None."""
        usable = _usable_ports(group, listeners)
        if written is not None or not usable:
            return usable.get(written or 0)
        if group.described["Port"] in usable.values():
            return int(group.described["Port"])
        if only_group and len(usable) == 1:
            return next(iter(usable.values()))
        hints = {group.described["Port"]}
        for balancer in set(group.described.get("LoadBalancerArns", ())):
            with ignoring("LoadBalancerNotFound"):
                for front in await self._api.elb_list(
                    "DescribeListeners", "Listeners", LoadBalancerArn=balancer
                ):
                    # A listener that ends TLS on 443 says nothing about the port behind it.
                    if group.arn in forwards_to(front) and front["Protocol"] not in ("TLS", "HTTPS"):
                        hints.add(front["Port"])
        matches = {usable[port] for port in hints if port in usable}
        return matches.pop() if len(matches) == 1 else None


def _usable_ports(group: Group, listeners: Sequence[Listener]) -> dict[int, int]:
    """The node port of each Service port that has every protocol that the group carries."""
    needed = _CARRIES.get(group.described["Protocol"], {"TCP"})
    offered = {(each.port, each.node_port, each.protocol) for each in listeners if each.node_port}
    return {
        port: node_port
        for port, node_port, _ in offered
        if all((port, node_port, protocol) in offered for protocol in needed)
    }


def _no_port(group: Group, listeners: Sequence[Listener]) -> str:
    if ports := sorted(_usable_ports(group, listeners)):
        return (
            f"cannot tell which Service port target group {group.name} serves; in lbsync.io/attach, "
            f"write one of {join_first([f'={port}' for port in ports], 10)} after its ARN"
        )
    return f"target group {group.name} is {group.described['Protocol']}, and no Service port is; add one"


def _health_check(group: Group) -> HealthCheck:
    port = str(group.described.get("HealthCheckPort", ""))
    protocol = group.described.get("HealthCheckProtocol", "TCP")
    check = HealthCheck(int(port) if port.isdigit() else group.node_port or 0, "")
    if protocol == "TCP":
        return check
    return HealthCheck(check.port, group.described.get("HealthCheckPath") or "/", protocol)
