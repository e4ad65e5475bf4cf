"""The guards that go by health, on a provider that reports it."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Profile, Rules
from lbsync.core.model.objects import HEALTHY, SYNCED, Endpoint, Node, Taint
from lbsync.provider import ProviderError
from tests.lab.objects import AUTOSCALER, EXCLUDE
from tests.simulation.provider import LaggingProvider
from tests.simulation.world import World

EXCLUDED = {EXCLUDE: "true"}
TWENTY = "abcdefghijklmnopqrst"


@pytest.fixture
async def world():
    async with World(LaggingProvider(health=True)) as world:
        yield world


async def start(world, nodes, hosts="", **fields):
    world.add_nodes(nodes)
    world.add_service("s", local=bool(hosts), **fields)
    world.place("s", *(hosts or "a"))
    world.start()
    await sleep(20)
    world.provider.calls.clear()


def change(world, names, **fields):
    for name in names:
        world.change_node(name, **fields)


def calls(world):
    return [call.method for call in world.provider.calls if call.method != "list_owned"]


def able(world, **capabilities):
    world.provider.capabilities = replace(world.provider.capabilities, **capabilities)


async def test_cordoned_nodes_stay_while_the_new_ones_fail_their_checks(world):
    await start(world, "ab")
    world.provider.unhealthy = {"c", "d"}
    world.add_nodes("cd")
    change(world, "ab", cordoned=True)
    await sleep(10)
    assert world.members("s") == "abcd" and not world.said("RemovalHeld")
    await sleep(600)
    assert world.members("s") == "abcd" and "only 2 of the 4 backends serve" in world.said("RemovalHeld")[0]
    assert b'lbsync_services{state="held"} 1.0' in world.metrics.render()
    assert world.service("s").condition(SYNCED).reason == "RemovalHeld"
    assert len(calls(world)) < 90  # the polls slow down

    world.provider.unhealthy = {"d"}
    await sleep(70)
    assert len(world.members("s")) == 3
    world.provider.unhealthy = set()
    await sleep(80)
    assert world.members("s") == "cd" and world.service("s").condition(SYNCED).status == "True"


async def test_old_nodes_go_as_soon_as_the_new_ones_pass(world):
    await start(world, "ab")
    world.provider.start_delay = 10
    world.add_nodes("cd")
    await sleep(2)
    change(world, "ab", cordoned=True)
    await sleep(7)
    assert world.members("s") == "abcd"
    await sleep(2.5)
    assert world.members("s") == "cd" and not world.said("RemovalHeld")


@pytest.mark.parametrize("leaves", [{"labels": EXCLUDED}, {"taints": (Taint(AUTOSCALER),)}])
async def test_the_last_serving_member_stays_unless_allowed(world, leaves):
    await start(world, "abc")
    world.provider.unhealthy = {"b", "c"}  # after the last read
    world.change_node("a", **leaves)
    await sleep(60)
    assert world.members("s") == "abc" and "LastServing: 0 of the 2" in world.said("RemovalHeld")[0]
    assert b'lbsync_held_removals{hold="LastServing"} 1.0' in world.metrics.render()
    world.annotate("s", "lbsync.io/allow-empty", "True")
    await sleep(1)
    assert world.members("s") == "bc"


@pytest.mark.parametrize(
    ("unhealthy", "leaves"),
    [("bc", {"taints": (Taint("node.kubernetes.io/out-of-service"),)}), ("abc", {"labels": EXCLUDED})],
)
async def test_health_holds_no_node_that_is_shut_down_or_serves_nothing(world, unhealthy, leaves):
    await start(world, "abc")
    world.provider.unhealthy = set(unhealthy)
    world.change_node("a", **leaves)
    await sleep(1)
    assert world.members("s") == "bc"


async def test_a_member_removed_by_hand_does_not_lead_to_an_empty_pool(world):
    await start(world, "ab")
    del world.balancer("s").targets["192.0.2.2"]
    sizes = []
    world.provider.after_call = lambda call: sizes.append(len(world.balancer("s").targets))
    world.change_node("a", labels=EXCLUDED)
    await sleep(60)
    assert world.members("s") == "b" and min(sizes) == 1


@pytest.mark.parametrize("local", [False, True])
async def test_a_routine_removal_costs_one_write_and_no_read(world, local):
    for n in range(100):
        world.put(Node(name=f"n{n}", ipv4=f"10.0.0.{n}"))
    await start(world, "a", "a" if local else "")
    version = world.service("s").version
    world.change_node("n7", labels=EXCLUDED)
    await sleep(60)
    assert calls(world) == ["update_targets"] and world.service("s").version == version


async def test_many_routine_removals_add_up_to_a_read(world):
    await start(world, TWENTY)
    for name in "bcdef":
        world.change_node(name, cordoned=True)
        await sleep(1)
    assert calls(world) == ["update_targets"] * 4 + ["observe", "update_targets"]


async def test_with_nothing_waiting_health_costs_no_call_beyond_the_resync(world):
    world.provider.unhealthy = {"b"}
    await start(world, "abc", "a")
    await sleep(1200)
    assert set(calls(world)) == {"observe"} and len(calls(world)) <= 1200 / 96


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_former_host_waits_for_a_healthy_replacement(world, restarts):
    await start(world, "abc", "a")
    world.provider.unhealthy = {"a", "b", "c"}
    world.change_node("a", cordoned=True)
    world.place("s", "b")
    await sleep(300)
    if restarts:
        await world.stop()
        world.start()
        await sleep(60)
    assert world.members("s") == "abc" and "AwaitingReplacement" in world.said("RemovalHeld")[0]
    world.provider.unhealthy = {"a", "c"}
    await sleep(40)
    assert world.members("s") == "bc"


async def test_a_local_service_with_no_working_endpoint_adds_no_wait(world):
    await start(world, "abc", "a")
    world.provider.unhealthy = {"a", "b", "c"}
    world.change_node("a", cordoned=True)
    world.place("s")
    await sleep(31)
    assert world.members("s") == "bc" and not world.said("NoHealthyBackends")
    assert world.service("s").condition(HEALTHY).reason == "NoEndpoints"


async def test_no_healthy_backends_names_the_check_and_the_remedy(world):
    world.provider.unhealthy = {"a", "b"}
    world.add_nodes("ab")
    world.add_service("s", annotations={"lbsync.io/health-check": "kube-proxy"})
    world.start()
    await sleep(60)
    assert not world.said("NoHealthyBackends")
    world.place("s", "a")
    await sleep(19)
    assert not world.said("NoHealthyBackends")
    await sleep(2)
    [message] = world.said("NoHealthyBackends")
    assert "/healthz on port 10256" in message and "--health-check node-port" in message
    assert b"lbsync_no_healthy_backends 1.0" in world.metrics.render()
    assert world.service("s").condition(HEALTHY).reason == "NoHealthyBackends"

    world.provider.unhealthy = set()
    world.annotate("s", "lbsync.io/health-check", "node-port")
    await sleep(5)
    assert (world.balancer("s").health_check.port, world.balancer("s").health_check.path) == (30080, "")
    assert world.service("s").condition(HEALTHY).status == "True"


@pytest.mark.parametrize("pause", [0, 2])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_wrong_label_on_18_of_20_stops_at_10_until_the_limit_is_raised(world, pause, restarts):
    await start(world, TWENTY)
    for name in TWENTY[2:]:
        world.change_node(name, labels=EXCLUDED)
        await sleep(pause)
        if restarts and name in "gl":
            await sleep(1)
            await world.stop()
            world.start()
    await sleep(3600)
    assert len(world.members("s")) == 10
    assert "ShrinkLimit: the pool had 20 members, has 10" in world.said("RemovalHeld")[-1]
    world.annotate("s", "lbsync.io/max-shrink", "100%")
    await sleep(1)
    assert world.members("s") == "ab"
    await sleep(900)
    assert world.service("s").annotations == {"lbsync.io/max-shrink": "100%"}


async def test_a_wrong_label_on_all_but_a_dead_node_keeps_half_of_the_living(world):
    world.provider.unhealthy = {"a"}
    await start(world, TWENTY)
    change(world, TWENTY[1:], labels=EXCLUDED)
    await sleep(600)
    assert len(world.members("s")) == 1 + 10


async def test_the_window_passes_and_adds_make_room(world):
    await start(world, TWENTY)
    change(world, TWENTY[:10], labels=EXCLUDED)
    await sleep(320)
    change(world, TWENTY[10:17], labels=EXCLUDED)
    await sleep(5)
    assert len(world.members("s")) == 5
    world.add_nodes("uv")
    await sleep(5)
    assert world.members("s") == "rstuv"


async def test_the_hosts_of_a_local_service_go_last(world):
    world.provider.reports_health = False
    await start(world, TWENTY, "ab")
    change(world, TWENTY[:18], labels=EXCLUDED)
    await sleep(5)
    assert world.members("s").startswith("ab") and len(world.members("s")) == 10


async def test_deleted_nodes_are_limited_only_while_their_machines_are_healthy(world):
    await start(world, TWENTY)
    for name in TWENTY[2:]:
        world.remove(Node, name)
    await sleep(60)
    assert len(world.members("s")) == 10
    world.provider.unhealthy = set(TWENTY[2:])
    await sleep(10)
    assert world.members("s") == "ab"


async def test_departing_nodes_are_never_held_but_a_fall_warns(world):
    await start(world, TWENTY)
    change(world, TWENTY[2:], taints=(Taint(AUTOSCALER),))
    await sleep(5)
    assert world.members("s") == "ab" and "from 20 members to 2" in world.said("ShrinkLimitExceeded")[-1]


@pytest.mark.parametrize("fault", ["Ready=False", "NetworkUnavailable=True"])
async def test_a_node_whose_network_stays_down_leaves_but_a_host_or_a_flap_does_not(world, fault):
    world.add_service("local", local=True)
    world.place("local", "a")
    await start(world, "abc")
    change(world, "ab", fault=fault, ready=fault != "Ready=False")
    await sleep(29)
    world.change_node("b", fault="", ready=True)
    assert world.members("s") == "abc"
    await sleep(2)
    assert (world.members("s"), world.members("local")) == ("bc", "abc")
    assert f"NetworkDown: It has had the condition {fault}" in world.said("StandingChanged")[-1]


async def test_a_node_whose_network_is_unavailable_is_never_added(world):
    await start(world, "a")
    world.add_nodes("b", fault="NetworkUnavailable=True")
    world.add_nodes("cde", fault="NetworkUnavailable=True", cordoned=True)
    await sleep(10)
    assert world.members("s") == "a"


async def test_hosts_only(world):
    await start(world, "abc", "a", annotations={"lbsync.io/local-targets": "hosts"})
    assert world.members("s") == "a"
    world.place("s", "b")
    await sleep(29)
    assert world.members("s") == "ab"
    await sleep(2)
    assert world.members("s") == "b" and world.said("BackendsChanged")[-1] == "Removed a (NoLocalEndpoints)."
    world.place("s")
    world.change_node("b", cordoned=True)
    await sleep(31)
    assert world.members("s") == "" and not world.said("NoBackends")


async def test_a_provider_that_sends_traffic_before_a_check_gets_only_working_hosts(world):
    able(world, traffic_before_check=True)
    await start(world, "abc", "a")
    world.place("s", "a", Endpoint("new", "b", working=False))
    await sleep(5)
    assert world.members("s") == "a"
    world.place("s", "b")
    await sleep(600)
    assert world.members("s") == "ab"


async def test_a_node_whose_endpoints_terminate_is_drained_once_another_host_is_healthy(world):
    able(world, drains_at_once=True, drain_poll=1)
    finished = []

    async def finish_drains(spec, targets):
        finished.extend(target.node for target in targets)
        return ()

    world.provider.finish_drains = finish_drains
    world.provider.unhealthy = {"b"}
    await start(world, "abc", "a")
    world.place("s", Endpoint("old", "a", working=False, terminating=True), "b")
    await sleep(5)
    assert world.members("s") == "abc"
    world.provider.unhealthy = set()
    await sleep(1.5)
    assert world.members("s") == "bc" and finished == []
    world.place("s", "b")
    await sleep(1)
    assert finished == ["a"] and world.members("s") == "abc"


async def test_turning_local_drains_the_other_nodes_until_their_checks_have_failed(world):
    able(world, drains_at_once=True)
    await start(world, "abc")
    world.change_service("s", local=True)
    await sleep(1)
    assert world.members("s") == "a"
    await sleep(20)
    assert world.members("s") == "abc"


@pytest.mark.parametrize("departing", [False, True])
async def test_a_handover_takes_a_node_out_of_one_pool_with_no_delay(world, departing):
    world.add_service("other", local=True)
    await start(world, "abc", "ab")
    world.change_node("a", deleting=departing)
    await sleep(1)
    engine = world.engine
    engine.controller.affect(engine.read.cluster.put_handover("default/s", frozenset("a")))
    await sleep(0.1)
    assert (world.members("s"), world.members("other")) == ("bc", "abc")
    engine.controller.affect(engine.read.cluster.put_handover("default/s", frozenset("ab")))
    await sleep(1)
    assert world.members("s") == "bc"  # the last serving host stays


def two_addresses(world, *last_bytes):
    addresses = tuple(("InternalIP", f"10.0.0.{each}") for each in last_bytes)
    world.put(Node(name="m", ipv4=addresses[0][1], addresses=addresses))


@pytest.mark.parametrize("restarts", [False, True])
async def test_the_order_of_a_nodes_addresses_moves_no_target_that_works(world, restarts):
    two_addresses(world, 1, 2)
    await start(world, "a")
    if restarts:
        await world.stop()
    two_addresses(world, 2, 1)
    if restarts:
        world.start()
    await sleep(600)
    assert set(calls(world)) == {"observe"}
    two_addresses(world, 2)
    await sleep(60)
    assert world.balancer("s").targets == {"192.0.2.1": "a", "10.0.0.2": "m"}


async def test_a_member_under_its_other_address_is_removed_by_that_address(world):
    two_addresses(world, 1, 2)
    await start(world, "a")
    await world.stop()
    two_addresses(world, 2, 1)
    world.change_node("m", labels=EXCLUDED)
    world.start()
    await sleep(6)
    assert world.members("s") == "a"


async def test_the_upstream_rules_do_not_go_by_health(world):
    world.rules = Rules(profile=Profile.UPSTREAM)
    await start(world, "ab")
    world.provider.unhealthy = {"b"}
    world.change_node("a", labels=EXCLUDED)
    await sleep(1)
    assert world.members("s") == "b"


async def start_dual_stack(world, count):
    for n in range(count):
        world.put(Node(name=f"n{n}", ipv4=f"10.0.0.{n + 1}", ipv6=f"fd00::{n + 1}"))
    await start(world, "", families=("IPv4", "IPv6"))


async def test_both_families_shrink_alike(world):
    await start_dual_stack(world, 20)
    change(world, [f"n{n}" for n in range(2, 20)], labels=EXCLUDED)
    await sleep(60)
    assert sorted("." in address for address in world.balancer("s").targets) == [False] * 10 + [True] * 10


async def test_each_family_keeps_its_last_serving_member(world):
    world.provider.unhealthy = {"10.0.0.2"}
    await start_dual_stack(world, 2)
    world.change_node("n0", labels=EXCLUDED)
    await sleep(60)
    assert world.balancer("s").targets.keys() == {"10.0.0.1", "10.0.0.2", "fd00::2"}


@pytest.mark.parametrize("taint", [AUTOSCALER, "node.kubernetes.io/out-of-service"])
async def test_an_exclusion_label_does_not_hide_that_a_machine_is_going(world, taint):
    await start(world, TWENTY)
    change(world, TWENTY[2:], labels=EXCLUDED)
    await sleep(10)
    change(world, TWENTY[2:], taints=(Taint(taint),))
    await sleep(1)
    assert world.members("s") == "ab"


async def test_the_wait_of_a_terminating_host_backs_off(world):
    able(world, drains_at_once=True, drain_poll=1, health_poll=0.5)
    world.provider.unhealthy = {"b"}
    await start(world, "abc", "a")
    world.place("s", Endpoint("old", "a", working=False, terminating=True), "b")
    await sleep(900)
    assert 40 < len(calls(world)) < 150


async def test_the_last_former_host_goes_with_its_node(world):
    await start(world, "abc", "a", annotations={"lbsync.io/local-targets": "hosts"})
    world.place("s")
    await sleep(60)
    assert world.members("s") == "a" and world.service("s").condition(HEALTHY).reason == "NoEndpoints"
    world.remove(Node, "a")
    await sleep(1)
    assert world.members("s") == ""


async def test_a_failing_add_hides_no_health_and_delays_no_removal(world):
    def fail(call):
        if call.add:
            raise ProviderError("no")

    await start(world, "abc", "b")
    world.provider.before_call = fail
    world.add_nodes("d")
    await sleep(400)
    world.change_node("a", cordoned=True)
    await sleep(31)
    assert world.members("s") == "bc"
    world.provider.unhealthy = {"b", "c"}
    await sleep(300)
    assert world.said("NoHealthyBackends")
