"""The engine and the adapter start on a large fleet, on virtual time, with the default request budget."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from lbsync.core.decide.scope import Scope
from lbsync.core.model.objects import Node
from lbsync.util.token_bucket import TokenBucket
from tests.providers.aws.specs import OWNER, spec
from tests.providers.aws.stored import StoredAccount
from tests.simulation.world import World

pytestmark = pytest.mark.looptime(noop_cycles=0)
SCOPE = Scope(cluster=OWNER.cluster, allow_attach=(("default", "*"),))


@pytest.fixture
def account(monkeypatch):
    for module in ("_kit.cache", "aws.inventory"):
        monkeypatch.setattr(f"lbsync_providers.{module}.monotonic", now)
    return StoredAccount(latency=0.1)


def now():
    return asyncio.get_running_loop().time()


@asynccontextmanager
async def restarted(account, monkeypatch, services, *, attached=False):
    """Nodes a and b are the targets of every Service."""
    async with World(await account.open(monkeypatch, scheme="internal"), scope=SCOPE) as world:
        for number, (name, instance) in enumerate(zip("ab", account.instances, strict=True), 1):
            world.put(Node(name=name, ipv4=f"10.0.0.{number}", provider_id=instance))
        account.fill(SCOPE.owner(world.add_service(f"web-{number}")) for number in range(services))
        for number, group in enumerate(account.state["TargetGroups"] if attached else ()):
            account.state["Tags"][group["TargetGroupArn"]] = {}
            world.annotate(f"web-{number}", "lbsync.io/attach", group["TargetGroupArn"])
        account.calls.clear()
        world.start()
        yield world


async def seconds_to_remove_a(account, world):
    """From the first load balancer, and from the last."""
    started = now()
    world.change_node("a", cordoned=True)
    while len(account.removed_at) < len(account.state["TargetGroups"]) and now() < started + 1000:
        await asyncio.sleep(5)
    assert all(len(targets) == 1 for targets in account.state["Targets"].values())
    waits = [at - started for at in account.removed_at.values()]
    return min(waits), max(waits)


@pytest.mark.parametrize("attached", [False, True])
async def test_a_node_leaves_600_services_without_waiting_for_their_settings(account, monkeypatch, attached):
    async with restarted(account, monkeypatch, 600, attached=attached) as world:
        await asyncio.sleep(1)
        first, last = await seconds_to_remove_a(account, world)
    # The writes alone take 75 s of the budget, and so does each round of reading the groups' targets.
    assert first < 15 and last < 240
    assert account.writes == {"deregister_targets": 600}


async def test_throttled_writes_cause_no_full_reads(account, monkeypatch):
    account.target_writes = TokenBucket(rate=2, burst=20)
    async with restarted(account, monkeypatch, 120) as world:
        await asyncio.sleep(40)
        account.calls.clear()
        _, last = await seconds_to_remove_a(account, world)
    assert account.calls["deregister_targets"] > 120
    assert account.calls["describe_listeners"] <= 3 + last / 4


async def test_what_the_listing_cannot_show_is_read_in_turn(account, monkeypatch):
    async with restarted(account, monkeypatch, 60):
        for arn, attributes in account.state["Attributes"].items():
            if ":loadbalancer/" in arn:
                attributes["load_balancing.cross_zone.enabled"] = "true"
        await asyncio.sleep(600)
    assert account.calls["modify_load_balancer_attributes"] == 60


async def test_a_change_that_the_listing_shows_is_seen_by_the_first_read(account, monkeypatch):
    owners = [replace(OWNER, uid=str(number)) for number in range(60)]
    account.fill(owners)
    provider = await account.open(monkeypatch)
    assert (await provider.observe(spec(owner=owners[0]))).configured
    assert not account.calls["describe_listeners"]
    changes = [
        lambda owner: spec(("TCP", 81, 30080), owner=owner),
        lambda owner: spec(("TCP", 80, 31080), owner=owner),
        lambda owner: spec(owner=owner, source_ranges=("10.0.0.0/8",)),
        lambda owner: spec(owner=owner, annotations={"proxy-protocol": "*"}),
        lambda owner: spec(owner=owner, annotations={"scheme": "internet-facing"}),
        lambda owner: spec(owner=owner, annotations={"additional-resource-tags": "a=b"}),
        lambda owner: spec(owner=owner, annotations={"subnets": account.state["Subnets"][0]["SubnetId"]}),
    ]
    for change, owner in zip(changes, owners[1:], strict=False):
        assert not (await provider.observe(change(owner))).configured
    assert await provider.observe(spec()) is None
