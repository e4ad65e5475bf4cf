import asyncio
from contextlib import suppress

import pytest

from tests.e2e.cloud_story import NODE_PORT, CloudStory
from tests.lab import objects
from tests.lab.command import provider_flags
from tests.lab.processes import becomes, eventually
from tests.providers.aws.account import moto_account
from tests.providers.aws.specs import PREFIX, certificate


class Cloud:
    def __init__(self, aws):
        self.aws = aws
        self.flags = provider_flags("aws", aws.options)
        self.env = aws.env
        self.nodes = [
            objects.node(name, f"10.0.0.{number}", provider_id=aws.provider_id(name))
            for number, name in enumerate("abc", 10)
        ]

    async def wiring(self):
        while True:  # a group may be replaced between the reads of its listener and of its targets
            with suppress(self.aws.elb.exceptions.TargetGroupNotFoundException):
                return await asyncio.to_thread(self.aws.wiring)

    async def members(self):
        return {name for name, port in (await self.wiring()).get(("TCP", 80), ()) if port == NODE_PORT}

    async def drop(self, node):
        (group,) = self.aws.groups()
        targets = [self.aws.target(node, NODE_PORT)]
        self.aws.elb.deregister_targets(TargetGroupArn=group["TargetGroupArn"], Targets=targets)

    async def make_pool(self):
        arn = self.aws.make_group(port=NODE_PORT)
        self.aws.make_balancer("theirs", ("TCP", 80, arn))
        return arn

    async def leftovers(self):
        return await asyncio.to_thread(self.aws.leftovers)


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    with moto_account(tmp_path_factory.mktemp("moto")) as account:
        yield account


@pytest.fixture
def emptied(account):
    """Emptied before the test, since the last one's controller may outlive its fixtures."""
    account.plain.clear()
    account.front.reset()
    return account


class TestPlainMoto(CloudStory):
    @pytest.fixture
    def cloud(self, emptied):
        return Cloud(emptied.plain)


async def test_a_node_port_change_behind_the_fakes(cluster, run_controller, emptied):
    """One Service owns port 81 and one attaches to port 80, on targets that start `initial`, and drain."""
    cloud, front = Cloud(emptied), emptied.front
    annotations = {"lbsync.io/attach": await cloud.make_pool()}
    ignored = {"service.beta.kubernetes.io/aws-load-balancer-name": "mine"}
    await cluster.create(
        cloud.nodes[0],
        objects.service("attached", ports=[{"port": 80, "nodePort": NODE_PORT}], annotations=annotations),
        objects.service("owned", ports=[{"port": 81, "nodePort": 30081}], annotations=ignored),
    )
    await run_controller("--provider-rate=0", "--allow-attach=default=*", *cloud.flags, env=cloud.env)

    async def expect(attached_ports, owned_port):
        attached = {("foreign", NODE_PORT), *(("a", port) for port in attached_ports)}
        await becomes(cloud.wiring, {("TCP", 80): attached, ("TCP", 81): {("a", owned_port)}})

    await expect([NODE_PORT], 30081)
    await eventually(lambda: cluster.events("owned", "ProviderWarning"))
    front.new_state = "initial"
    for name, port in (("attached", 80), ("owned", 81)):
        await cluster.patch("Service", name, {"spec": {"ports": [{"port": port, "nodePort": 31000 + port}]}})
    await expect([NODE_PORT, 31080], 31081)
    front.targets[annotations["lbsync.io/attach"]][emptied.instances["a"], 31080] = "healthy"
    await expect([31080], 31081)


async def test_an_ambiguous_group_blocks_no_safe_removal(cluster, run_controller, emptied):
    """The second group has no port that lbsync can match, so node c cannot be added to it."""
    cloud = Cloud(emptied)
    clear, ambiguous = emptied.make_group("clear", foreign=False), emptied.make_group("odd", 1, foreign=False)
    for arn, port in ((clear, NODE_PORT), (ambiguous, 30443)):
        emptied.elb.register_targets(TargetGroupArn=arn, Targets=[emptied.target(n, port) for n in "ab"])
    ports = [{"name": "a", "port": 80, "nodePort": NODE_PORT}, {"name": "b", "port": 443, "nodePort": 30443}]
    annotations = {"lbsync.io/attach": f"{clear},{ambiguous}"}
    await cluster.create(*cloud.nodes, objects.service("web", ports=ports, annotations=annotations))
    await run_controller("--provider-rate=0", "--allow-attach=default=*", *cloud.flags, env=cloud.env)
    await eventually(lambda: cluster.events("web", "Refused"))
    excluded = {"node.kubernetes.io/exclude-from-external-load-balancers": ""}
    await cluster.patch("Node", "a", {"metadata": {"labels": excluded}})
    await becomes(lambda: asyncio.to_thread(emptied.serving, ambiguous), {("b", 30443)})
    assert emptied.serving(clear) == {("b", NODE_PORT), ("c", NODE_PORT)}


async def test_tls_on_a_named_port_and_a_swap_that_waits_for_health(cluster, run_controller, emptied):
    cloud, front = Cloud(emptied), emptied.front
    ports = [{"name": "https", "port": 443, "nodePort": 30443}]
    annotations = {f"{PREFIX}ssl-cert": certificate("web"), f"{PREFIX}ssl-ports": "https"}
    await cluster.create(cloud.nodes[0], objects.service("web", ports=ports, annotations=annotations))
    flags = ("--provider-rate=0", "--resync-period=2s", *cloud.flags)
    controller = await run_controller(*flags, env=cloud.env)
    await becomes(cloud.wiring, {("TLS", 443): {("a", 30443)}})

    front.new_state = "initial"
    await cluster.create(cloud.nodes[1])
    both = {("TLS", 443): {("a", 30443), ("b", 30443)}}
    await becomes(cloud.wiring, both)
    await cluster.cordon("a")
    await eventually(lambda: [r for r in controller.records("node.standing") if r["reason"] == "Cordoned"])
    front.calls.clear()
    await eventually(lambda: front.calls.count("elasticloadbalancing:DescribeTargetHealth") >= 2)
    assert await cloud.wiring() == both
    (entries,) = front.targets.values()
    entries[emptied.instances["b"], 30443] = "healthy"
    await becomes(cloud.wiring, {("TLS", 443): {("b", 30443)}})
