"""Conditions, Events and passthrough addresses."""

from asyncio import sleep
from itertools import count

from lbsync.core.model.balancer import HealthCheck
from lbsync.core.model.objects import HEALTHY, SYNCED, Condition, Node, Slice
from lbsync.provider import Busy, ProviderError, Refused
from lbsync_providers.mock import MockBalancer

ATTACH = "lbsync.io/attach"


async def start(world, **fields):
    for name, ip in (("pool-1", "203.0.113.1"), ("pool-2", "203.0.113.2")):
        world.provider.balancers[name] = MockBalancer(
            ip=ip, passthrough=True, health_check=HealthCheck(10256)
        )
    world.provider.balancers["pool-3"] = MockBalancer(ip="203.0.113.3", health_check=HealthCheck(10256))
    world.add_service("s", **fields)
    world.start()
    await sleep(20)


def condition(world, kind):
    found = world.service("s").condition(kind)
    return found.status, found.reason


def addresses(world):
    return [each.ip for each in world.service("s").ingress]


async def test_conditions_change_only_when_the_state_does(world):
    await start(world, local=True)
    assert (condition(world, SYNCED), condition(world, HEALTHY)) == (
        ("True", "Synced"),
        ("Unknown", "HealthUnknown"),
    )
    version = world.service("s").version
    world.change_node("a", cordoned=True)
    world.add_nodes("d")
    await sleep(600)
    await world.stop()
    world.start()
    await sleep(600)
    assert world.service("s").version == version

    world.provider.fail = {"update_targets"}
    world.add_nodes("e")
    await sleep(600)
    assert condition(world, SYNCED) == ("False", "SyncFailed") and world.service("s").version == version + 1
    world.provider.fail = set()
    await sleep(60)
    assert condition(world, SYNCED) == ("True", "Synced")


async def test_a_paused_service_is_not_synced_and_a_released_one_has_no_conditions(world):
    await start(world)
    world.annotate("s", "lbsync.io/paused", "true")
    await sleep(1)
    assert condition(world, SYNCED) == ("False", "Paused")
    assert b'lbsync_services{state="frozen"} 1.0' in world.metrics.render()
    world.change_service("s", annotations={}, type="ClusterIP", class_name=None)
    await sleep(1)
    assert world.service("s").conditions == () and world.service("s").finalizers == ()


def fail(world, method, error):
    def before_call(call):
        if call.method == method:
            raise error()

    world.provider.before_call = before_call


async def test_a_refusal_whose_words_vary_is_written_once(world):
    numbers = count()
    fail(world, "ensure", lambda: Refused(f"over the quota (request {next(numbers)})"))
    await start(world)
    version = world.service("s").version
    await sleep(300)
    assert condition(world, SYNCED) == ("False", "Refused")
    assert world.service("s").version == version and next(numbers) < 20


async def test_one_failure_changes_no_condition_but_a_lasting_lock_does(world):
    await start(world)
    fail(world, "ensure", lambda: ProviderError("a blip"))
    world.annotate("s", "lbsync.io/health-check", "livez")
    await sleep(0.2)
    fail(world, "update_targets", lambda: Busy("PENDING_UPDATE"))
    world.change_node("a", cordoned=True)
    assert condition(world, SYNCED) == ("True", "Synced")
    await sleep(300)
    assert condition(world, SYNCED) == ("True", "Synced")
    await sleep(600)
    assert condition(world, SYNCED) == ("False", "SyncFailed")


async def test_a_long_wait_for_a_stale_watch_warns(world):
    await start(world)
    world.break_watch(Slice)
    world.change_node("a", cordoned=True)
    await sleep(60)
    assert "StaleWatch" in world.said("RemovalHeld")[0]


async def test_only_the_owners_class_speaks_for_a_service_that_is_no_longer_attached(world):
    await start(
        world, class_name="other", finalizers=("lbsync.io/owned-other",), annotations={ATTACH: "pool-3"}
    )
    theirs = (Condition(SYNCED, "False", "Paused", "The other instance's words."),)
    world.change_service("s", annotations={"lbsync.io/paused": "true"}, conditions=theirs)
    await sleep(5)
    world.annotate("s", "lbsync.io/paused", None)
    await sleep(5)
    assert world.members("pool-3") == "" and world.service("s").conditions == theirs


async def test_a_failing_add_does_not_keep_a_passthrough_address_back(world):
    fail(world, "update_targets", lambda: ProviderError("no"))
    await start(world, annotations={ATTACH: "pool-1"})
    assert addresses(world) == ["203.0.113.1"]


async def test_the_newest_event_never_misleads(world):
    await start(world)
    for flips in (3, 40):
        for _ in range(flips):
            world.change_node("b", cordoned=not world.truth[Node]["b"].cordoned)
            await sleep(1)
        await sleep(31)
        assert world.members("s") == "ac" and world.said("BackendsChanged")[-1] == "Removed b (Cordoned)."
        assert world.said("StandingChanged")[-1] == "Cordoned: It is cordoned."


async def test_a_node_gets_one_event_however_many_services_it_backs(world):
    world.add_service("other")
    await start(world)
    world.change_node("a", labels={"colour": "blue"})
    world.change_node("a", deleting=True)
    await sleep(1)
    assert [each for each in world.events if each[0] == "a"] == [
        ("a", "StandingChanged", "Departing: It is departing (it is being deleted).")
    ]


async def test_a_passthrough_address_is_published_and_follows_a_move(world):
    await start(world, annotations={ATTACH: "pool-1"})
    assert addresses(world) == ["203.0.113.1"]
    world.annotate("s", ATTACH, "pool-2")
    await sleep(5)
    assert addresses(world) == ["203.0.113.2"]
    world.annotate("s", ATTACH, "pool-3")
    await sleep(5)
    assert addresses(world) == []


async def test_an_owned_address_stays_until_the_passthrough_pool_has_taken_over(world):
    await start(world)
    seen = []
    world.provider.before_call = lambda call: call.method == "delete" and seen.append(addresses(world))
    world.annotate("s", ATTACH, "pool-1")
    await sleep(5)
    assert seen == [["203.0.113.1", "198.18.0.1"]] and addresses(world) == ["203.0.113.1"]


async def test_another_controllers_service_gets_no_node_until_it_has_the_address(world):
    await start(world, class_name=None, annotations={ATTACH: "pool-1"})
    assert addresses(world) == [] and "203.0.113.1" in world.said("AttachRefused")[0]
    assert world.members("pool-1") == ""
    world.change_service("s", external_ips=("203.0.113.1",))
    await sleep(1200)
    assert world.members("pool-1") == "abc" and not world.said("AddressNotPublished")
    world.change_service("s", external_ips=())
    world.change_node("a", cordoned=True)
    await sleep(1)
    assert world.members("pool-1") == "bc" and world.said("AddressNotPublished")
