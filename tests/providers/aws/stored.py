"""An account in memory, which starts from what commit f8385e2 made in moto. moto is too slow for a fleet.

`written_by_f8385e2.json` holds the Describe replies for the three Services in `STORED`, on two instances.
"""

import asyncio
import copy
import json
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from botocore.exceptions import ClientError
from msgspec.structs import replace

from lbsync.provider import HealthCheck
from lbsync.util.token_bucket import TokenBucket
from lbsync_providers.aws import AwsProvider
from lbsync_providers.aws.api import Api, pairs, unpair
from lbsync_providers.aws.ownership import name_of
from tests.providers.aws.specs import OWNER, spec

_TEXT = Path(__file__).with_name("written_by_f8385e2.json").read_text()


def _owner(name):
    return replace(OWNER, name=name, uid=f"uid-{name}")


STORED = {
    "plain": spec(owner=_owner("plain")),
    "proxy": spec(("TCP", 80, 30081), owner=_owner("proxy"), annotations={"proxy-protocol": "*"}),
    "tuned": spec(
        ("TCP", 443, 30443),
        ("TCP", 53, 30053),
        ("UDP", 53, 30053),
        owner=_owner("tuned"),
        local=True,
        health_check=HealthCheck(32000),
        source_ranges=("10.1.0.0/16",),
        session_affinity="ClientIP",
        annotations={
            "scheme": "internet-facing",
            "healthcheck-timeout": "10",
            "additional-resource-tags": "team=shop",
            "cross-zone-load-balancing-enabled": "true",
        },
    ),
}


class StoredAccount:
    """Stands in for both of the SDK's clients. Only some writes take effect."""

    meta = SimpleNamespace(region_name="eu-west-1")

    def __init__(self, latency=0):
        self.state = json.loads(_TEXT)
        self.instances = [instance["InstanceId"] for instance in self.state["Instances"]]
        self.calls = Counter()
        self.removed_at = {}
        """By target group, when it last lost a target."""
        self.target_writes = TokenBucket(rate=float("inf"), burst=1)
        self._latency = latency

    async def open(self, monkeypatch, **options):
        async def connect(_cleanup):
            return Api({"elbv2": self, "ec2": self})

        monkeypatch.setattr(Api, "connect", connect)
        subnets = ",".join(subnet["SubnetId"] for subnet in self.state["Subnets"])
        provider = AwsProvider({"subnets": subnets} | options)
        await provider.open()
        return provider

    @property
    def writes(self):
        return {name: count for name, count in self.calls.items() if not name.startswith("describe")}

    def fill(self, owners):
        """Leaves a copy of the plain Service's resources for each owner, with today's defaults."""
        state, name = self.state, name_of(STORED["plain"].owner)
        nodes, own = (
            next(group for group in state["SecurityGroups"] if group["GroupName"] == wanted)
            for wanted in ("nodes", name)
        )

        def part(items):
            listed = items.items() if isinstance(items, dict) else items
            return type(items)(item for item in listed if re.search(f"{name}|{own['GroupId']}", str(item)))

        own["IpPermissions"].append(
            {"IpProtocol": "icmp", "FromPort": 3, "ToPort": 4, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
        )
        for attributes in state["Attributes"].values():
            attributes["preserve_client_ip.enabled"] = "false"
        shared = ("Subnets", "Instances")
        model = {key: part(items) for key, items in state.items() if key not in shared}
        model |= {"SecurityGroups": [own], "NodePermissions": part(nodes["IpPermissions"])}
        state |= {key: type(items)() for key, items in model.items()}
        nodes["IpPermissions"] = state["NodePermissions"]
        state["SecurityGroups"].append(nodes)
        for number, owner in enumerate(owners):
            text = json.dumps(model).replace(name, name_of(owner)).replace(own["GroupId"], f"sg-{number:x}")
            text = text.replace("uid-plain", owner.uid).replace(
                "shop/plain", f"{owner.namespace}/{owner.name}"
            )
            for key, items in json.loads(text).items():
                (state[key].update if isinstance(items, dict) else state[key].extend)(items)

    def __getattr__(self, operation):
        if operation.startswith("_"):
            raise AttributeError(operation)

        async def call(**query):
            self.calls[operation] += 1
            await asyncio.sleep(self._latency)
            return copy.deepcopy(getattr(self, f"_{operation}", lambda **_: {})(**query))

        return call

    def _page(self, key, items, PageSize=400, Marker=0):
        end = int(Marker) + PageSize
        return {key: items[int(Marker) : end], "NextMarker": str(end) if end < len(items) else None}

    def _describe_load_balancers(self, Names=None, **paging):
        found = [
            each for each in self.state["LoadBalancers"] if not Names or each["LoadBalancerName"] in Names
        ]
        if Names and not found:
            raise ClientError({"Error": {"Code": "LoadBalancerNotFound"}}, "DescribeLoadBalancers")
        return self._page("LoadBalancers", found, **paging)

    def _describe_target_groups(self, TargetGroupArns=None, **paging):
        groups = self.state["TargetGroups"]
        found = [each for each in groups if not TargetGroupArns or each["TargetGroupArn"] in TargetGroupArns]
        return self._page("TargetGroups", found, **paging)

    def _describe_listeners(self, LoadBalancerArn):
        return {"Listeners": [e for e in self.state["Listeners"] if e["LoadBalancerArn"] == LoadBalancerArn]}

    def _describe_tags(self, ResourceArns):
        assert len(ResourceArns) <= 20
        tags = self.state["Tags"]
        return {"TagDescriptions": [{"ResourceArn": arn, "Tags": pairs(tags[arn])} for arn in ResourceArns]}

    def _add_tags(self, ResourceArns, Tags):
        self.state["Tags"][ResourceArns[0]].update(unpair(Tags))

    def _describe_load_balancer_attributes(self, **query):
        (arn,) = query.values()
        return {"Attributes": pairs(self.state["Attributes"][arn])}

    _describe_target_group_attributes = _describe_load_balancer_attributes

    def _modify_load_balancer_attributes(self, Attributes, **query):
        (arn,) = query.values()
        self.state["Attributes"][arn].update(unpair(Attributes))

    _modify_target_group_attributes = _modify_load_balancer_attributes

    def _authorize_security_group_ingress(self, GroupId, IpPermissions, **_):
        (group,) = (each for each in self.state["SecurityGroups"] if each["GroupId"] == GroupId)
        group["IpPermissions"] += IpPermissions

    def _describe_target_health(self, TargetGroupArn):
        targets = self.state["Targets"][TargetGroupArn]
        return {
            "TargetHealthDescriptions": [{"Target": t, "TargetHealth": {"State": "healthy"}} for t in targets]
        }

    def _register_targets(self, TargetGroupArn, Targets):
        self.state["Targets"][TargetGroupArn] += Targets

    def _deregister_targets(self, TargetGroupArn, Targets):
        now = asyncio.get_running_loop().time()
        if now < self.target_writes.ready_at:
            raise ClientError({"Error": {"Code": "ThrottlingException"}}, "DeregisterTargets")
        self.target_writes.spend(now)
        targets = self.state["Targets"]
        targets[TargetGroupArn] = [target for target in targets[TargetGroupArn] if target not in Targets]
        self.removed_at[TargetGroupArn] = now

    def _describe_subnets(self, **_):
        return {"Subnets": self.state["Subnets"]}

    def _describe_instances(self, **_):
        return {"Reservations": [{"Instances": self.state["Instances"]}]}

    def _describe_security_groups(self, Filters, **_):
        ((name, (value,)),) = ((each["Name"], each["Values"]) for each in Filters)
        matches = {
            "vpc-id": lambda group: True,
            "group-name": lambda group: group["GroupName"].startswith(value.rstrip("*")),
            "ip-permission.group-id": lambda group: f"'{value}'" in str(group["IpPermissions"]),
        }[name]
        return {"SecurityGroups": list(filter(matches, self.state["SecurityGroups"]))}

    def _describe_security_group_rules(self, Filters, **_):
        tag = {"Key": Filters[0]["Name"].removeprefix("tag:"), "Value": Filters[0]["Values"][0]}
        return {
            "SecurityGroupRules": [rule for rule in self.state["SecurityGroupRules"] if tag in rule["Tags"]]
        }
