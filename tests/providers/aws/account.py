"""An AWS account in a moto server, as its administrator sees it: through boto3, never the adapter."""

import copy
import os
import socket
import sys
import time
from contextlib import contextmanager
from unittest import mock

import boto3

from tests.lab.processes import Process, free_port, isolated_env
from tests.providers.aws.front import ADMIN_KEY, Front

REGION = "eu-west-1"
# Collecting garbage among moto's large API models is much of its start-up and request time.
_MOTO = "import gc; gc.set_threshold(200_000); from moto.server import main; main()"
FOREIGN_RULE = ("tcp", 22, 22, "10.9.0.0/16")
PATH_MTU = ("icmp", 3, 4, "0.0.0.0/0")
RESETS = "target_health_state.unhealthy.connection_termination.enabled"


@contextmanager
def moto_account(folder):
    """Yields the account behind the fakes. Its `plain` is the same account with nothing in front."""
    port = free_port()
    command = [sys.executable, "-c", _MOTO, "-H", "127.0.0.1", "-p", port]
    moto = Process(command, folder / "moto.log", {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"})
    try:
        while not _listens(port):
            assert moto.running, moto.output()
            time.sleep(0.05)
        plain = Account(f"http://127.0.0.1:{port}")
        front = Front(port, plain)
        account = copy.copy(plain)
        account.connect(front.url)
        account.front, account.plain = front, plain
        try:
            yield account
        finally:
            front.close()
    finally:
        moto.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Account:
    """A VPC with three zones. Instances a, b and foreign share a security group; c has two others."""

    def __init__(self, url):
        self._session = boto3.Session(ADMIN_KEY, "secret", region_name=REGION)
        self.connect(url)
        self.vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [self.make_subnet(self.vpc, n) for n in range(3)]
        self.other_subnet = self.make_subnet(self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"], 0)
        self.node_group = self.make_security_group("nodes")
        # The cluster's tag, not the lowest ID, must decide between these two.
        ssh, self.tagged_group = sorted(self.make_security_group(name) for name in ("one", "two"))
        tag = {"Key": "kubernetes.io/cluster/test", "Value": "owned"}
        self.ec2.create_tags(Resources=[self.tagged_group], Tags=[tag])
        self.allow(self.node_group, *FOREIGN_RULE)
        groups = dict.fromkeys(("a", "b", "foreign"), (self.node_group,)) | {"c": (ssh, self.tagged_group)}
        self.instances = {name: self._run(ids) for name, ids in groups.items()}
        self._first_groups = {group["GroupId"] for group in self._security_groups()}

    def connect(self, url):
        self.url = url
        with mock.patch.dict(os.environ, isolated_env(), clear=True):
            self.elb, self.ec2 = (self._session.client(name, endpoint_url=url) for name in ("elbv2", "ec2"))

    @property
    def env(self):
        keys = {"AWS_ACCESS_KEY_ID": "lbsync", "AWS_SECRET_ACCESS_KEY": "s3cret-key"}
        return keys | {"AWS_ENDPOINT_URL": self.url, "AWS_REGION": REGION}

    @property
    def options(self):
        return {"subnets": ",".join(self.subnets[:2]), "allow": "*=*"}

    def provider_id(self, name):
        return f"aws:///{REGION}a/{self.instances[name]}"

    def make_subnet(self, vpc, number):
        """Numbers that are three apart share a zone."""
        name = [{"ResourceType": "subnet", "Tags": [{"Key": "Name", "Value": f"zone-{number}"}]}]
        zone, cidr = REGION + "abc"[number % 3], f"10.0.{number}.0/24"
        made = self.ec2.create_subnet(
            VpcId=vpc, CidrBlock=cidr, AvailabilityZone=zone, TagSpecifications=name
        )
        return made["Subnet"]["SubnetId"]

    def make_security_group(self, name):
        return self.ec2.create_security_group(GroupName=name, Description=name, VpcId=self.vpc)["GroupId"]

    def make_group(self, name="web", port=30080, protocol="TCP", foreign=True, **settings):
        made = self.elb.create_target_group(
            Name=name, Protocol=protocol, Port=port, VpcId=self.vpc, **settings
        )
        arn = made["TargetGroups"][0]["TargetGroupArn"]
        if foreign:
            self.elb.register_targets(TargetGroupArn=arn, Targets=[self.target("foreign", port)])
        return arn

    def make_balancer(self, name, *listeners):
        """Each listener is a protocol, a port and a group's ARN."""
        made = self.elb.create_load_balancer(
            Name=name, Type="network", Scheme="internal", Subnets=self.subnets
        )
        arn = made["LoadBalancers"][0]["LoadBalancerArn"]
        for protocol, port, group in listeners:
            self.listen(arn, protocol, port, group)
        return arn

    def listen(self, balancer, protocol, port, group):
        actions = [{"Type": "forward", "TargetGroupArn": group}]
        self.elb.create_listener(
            LoadBalancerArn=balancer, Protocol=protocol, Port=port, DefaultActions=actions
        )

    def allow(self, group, protocol, low, high, source):
        by = (
            {"IpRanges": [{"CidrIp": source}]}
            if "/" in source
            else {"UserIdGroupPairs": [{"GroupId": source}]}
        )
        permission = {"IpProtocol": protocol, "FromPort": low, "ToPort": high, **by}
        self.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[permission])

    def set_attribute(self, arn, key, value):
        self.elb.modify_target_group_attributes(TargetGroupArn=arn, Attributes=[{"Key": key, "Value": value}])

    def target(self, name, port):
        return {"Id": self.instances[name], "Port": port}

    def balancers(self):
        return self.elb.describe_load_balancers()["LoadBalancers"]

    def balancer(self):
        (only,) = self.balancers()
        return only

    def listeners(self):
        arns = [balancer["LoadBalancerArn"] for balancer in self.balancers()]
        return [
            each for arn in arns for each in self.elb.describe_listeners(LoadBalancerArn=arn)["Listeners"]
        ]

    def groups(self):
        return self.elb.get_paginator("describe_target_groups").paginate().build_full_result()["TargetGroups"]

    def serving(self, arn):
        """The instance name and port of each target that is not draining."""
        names = {instance: name for name, instance in self.instances.items()}
        return {
            (names[item["Target"]["Id"]], item["Target"]["Port"])
            for item in self.elb.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
            if item["TargetHealth"]["State"] != "draining"
        }

    def wiring(self):
        """Where each protocol and port leads."""
        return {
            (each["Protocol"], each["Port"]): self.serving(each["DefaultActions"][0]["TargetGroupArn"])
            for each in self.listeners()
        }

    def attributes(self, arn):
        if ":targetgroup/" in arn:
            reply = self.elb.describe_target_group_attributes(TargetGroupArn=arn)
        else:
            reply = self.elb.describe_load_balancer_attributes(LoadBalancerArn=arn)
        return {item["Key"]: item["Value"] for item in reply["Attributes"]}

    def tags(self, arn):
        (described,) = self.elb.describe_tags(ResourceArns=[arn])["TagDescriptions"]
        return {tag["Key"]: tag["Value"] for tag in described["Tags"]}

    def own_group(self):
        (only,) = (group for group in self._security_groups() if group["GroupName"].startswith("lbsync-"))
        return only

    def rules(self, group):
        return {_summary(rule) for rule in self._ingress() if rule["GroupId"] == group}

    def clients(self):
        """Each port and range that the load balancer admits."""
        return {(rule[1], rule[3]) for rule in self.rules(self.own_group()["GroupId"]) - {PATH_MTU}}

    def node_rules(self):
        return {(rule["GroupId"], *_summary(rule)) for rule in self._added_node_rules()}

    def leftovers(self):
        groups = [g["GroupName"] for g in self._security_groups() if g["GroupId"] not in self._first_groups]
        return [
            *(balancer["LoadBalancerName"] for balancer in self.balancers()),
            *(group["TargetGroupName"] for group in self.groups()),
            *groups,
            *self.node_rules(),
        ]

    def clear(self):
        for balancer in self.balancers():
            self.elb.delete_load_balancer(LoadBalancerArn=balancer["LoadBalancerArn"])
        for group in self.groups():
            self.elb.delete_target_group(TargetGroupArn=group["TargetGroupArn"])
        added = {group["GroupId"] for group in self._security_groups()} - self._first_groups
        if added:  # tests add to the nodes' groups only rules that refer to these
            self.revoke_node_rules()
        for group in added:
            self.ec2.delete_security_group(GroupId=group)

    def revoke_node_rules(self):
        for rule in self._added_node_rules():
            ids = [rule["SecurityGroupRuleId"]]
            self.ec2.revoke_security_group_ingress(GroupId=rule["GroupId"], SecurityGroupRuleIds=ids)

    def _added_node_rules(self):
        return [
            r for r in self._ingress() if r["GroupId"] in self._first_groups and _summary(r) != FOREIGN_RULE
        ]

    def _ingress(self):
        rules = self.ec2.describe_security_group_rules()["SecurityGroupRules"]
        return [rule for rule in rules if not rule["IsEgress"]]

    def _security_groups(self):
        return self.ec2.describe_security_groups()["SecurityGroups"]

    def _run(self, groups):
        place = {"SubnetId": self.subnets[0], "SecurityGroupIds": groups}
        made = self.ec2.run_instances(ImageId="ami-12345678", MinCount=1, MaxCount=1, **place)
        return made["Instances"][0]["InstanceId"]


def _summary(rule):
    source = rule.get("CidrIpv4") or rule["ReferencedGroupInfo"]["GroupId"]
    return rule["IpProtocol"], rule["FromPort"], rule["ToPort"], source
