"""Where a load balancer or a Service is set up so that the plain rules would lose traffic or expose it."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from lbsync.core.model.balancer import HealthCheck, Ingress, Listener
from lbsync.core.model.objects import HEALTHY, SYNCED, Endpoint, Node, Service
from lbsync.core.plan.observed import Membership
from lbsync.provider import ProviderError
from lbsync_providers.mock import MockBalancer
from tests.lab.objects import EXCLUDE
from tests.simulation.provider import LaggingProvider
from tests.simulation.world import SCOPE, World

ATTACH = {"lbsync.io/attach": "pool"}
DESPITE = "lbsync.io/attach-despite"
SHARED = {"shared-pool": "Others use it."}


@pytest.fixture
async def world():
    async with World(LaggingProvider(health=True)) as world:
        world.add_nodes("abc")
        world.provider.balancers["pool"] = MockBalancer(health_check=HealthCheck(10256))
        yield world


async def start(world, *hosts, **fields):
    world.add_service("s", **fields)
    world.place("s", *hosts or "a")
    world.start()
    await sleep(10)


async def restart(world):
    await world.stop()
    world.start()


def able(world, **capabilities):
    world.provider.capabilities = replace(world.provider.capabilities, **capabilities)


async def test_a_hazard_refuses_a_new_attachment_until_it_is_named(world):
    world.provider.extras = {"hazards": SHARED}
    world.provider.balancers["pool"].targets["192.0.2.1"] = "a"
    await start(world, annotations=ATTACH)
    assert world.members("pool") == "a" and f'{DESPITE}: "shared-pool"' in world.said("AttachRefused")[0]
    assert not world.service("s").finalizers
    world.annotate("s", DESPITE, "other, shared-pool")
    await sleep(1)
    assert world.members("pool") == "abc" and world.service("s").condition(SYNCED).status == "True"


async def test_a_new_hazard_neither_freezes_nor_empties_a_pool_that_is_served(world):
    await start(world, annotations=ATTACH)
    world.provider.extras = {"hazards": SHARED}
    world.change_node("a", cordoned=True)
    await restart(world)
    await sleep(10)
    assert world.members("pool") == "bc" and "Others use it." in world.said("ProviderWarning")[0]
    world.change_service("s", deleting=True)
    await sleep(1)
    assert world.members("pool") == "bc" and not world.service("s")


@pytest.mark.parametrize(("had", "gets"), [({}, ""), ({"192.0.2.1": "a"}, "abc")])
async def test_source_ranges_keep_an_empty_attached_pool_empty(world, had, gets):
    world.provider.balancers["pool"].targets.update(had)
    await start(world, annotations=ATTACH, source_ranges=("10.0.0.0/8",))
    assert world.members("pool") == gets and world.service("s").condition(SYNCED).status == "False"
    world.annotate("s", DESPITE, "source-ranges")
    await sleep(1)
    assert world.members("pool") == "abc" and world.service("s").condition(SYNCED).status == "True"


async def test_a_passthrough_address_is_published_before_the_first_node_is_added(world):
    world.provider.balancers["pool"] = MockBalancer(ip="203.0.113.1", passthrough=True)
    seen = []
    world.provider.before_call = lambda call: call.add and seen.append(world.service("s").ingress)
    await start(world, annotations=ATTACH)
    assert seen == [(Ingress(ip="203.0.113.1"),)]


@pytest.mark.parametrize(
    ("local", "check", "members", "warns"),
    [
        (False, HealthCheck(10256, "/livez"), "abc", False),
        (False, HealthCheck(10256, "/"), "abc", True),
        (False, HealthCheck(10256, protocol="HTTPS"), "abc", True),
        (False, HealthCheck(30080, "/", "HTTPS"), "abc", False),
        (True, HealthCheck(32000, "/"), "abc", False),
        (True, HealthCheck(30080, ""), "abc", True),
        (True, HealthCheck(32000, ""), "a", True),
        (True, HealthCheck(32000, protocol="HTTPS"), "a", True),
        (True, HealthCheck(10256), "a", True),
        (True, None, "a", True),
    ],
)
async def test_the_check_of_an_attached_pool(world, local, check, members, warns):
    world.provider.balancers["pool"].health_check = check
    await start(world, annotations=ATTACH, local=local)
    assert (world.members("pool"), bool(world.said("HealthCheckMismatch"))) == (members, warns)


async def test_under_a_blind_check_members_follow_the_working_pods_at_once(world):
    world.provider.extras = {"blind_check": True}
    await start(world, "a", Endpoint("new", "b", working=False), local=True)
    assert world.members("s") == "a"
    ending = Endpoint("old", "a", working=False, terminating=True)
    for endpoints, members in [([ending], "a"), ([ending, "b"], "b"), (["c"], "c"), ([], "c")]:
        world.place("s", *endpoints)
        await sleep(2)
        assert world.members("s") == members
    world.annotate("s", "lbsync.io/local-targets", "all")
    await sleep(2)
    assert world.members("s") == "abc"


async def test_a_load_balancer_that_fails_open_keeps_only_the_hosts_while_none_is_healthy(world):
    able(world, fails_open=True)
    world.provider.unhealthy = set("abc")
    await start(world, "b", local=True)
    assert world.members("s") == "abc"
    await sleep(15)
    assert world.members("s") == "b"
    world.provider.calls.clear()
    await restart(world)
    await sleep(300)
    assert not any(call.writes for call in world.provider.calls)
    world.provider.unhealthy = set("ac")
    await sleep(60)
    assert world.members("s") == "abc"


@pytest.mark.parametrize("fails_open", [False, True])
async def test_a_pool_that_never_passes_falls_back_to_the_node_port_for_good(world, fails_open):
    able(world, fails_open=fails_open)
    world.provider.unhealthy = set("abc")
    await start(world)
    await sleep(15)
    assert world.balancer("s").health_check == HealthCheck(30080, "")
    assert "lbsync.io/health-check: kube-proxy" in world.said("HealthCheckMismatch")[0]
    world.provider.unhealthy = set()
    await restart(world)
    await sleep(10)
    assert world.balancer("s").health_check.port == 30080
    assert world.service("s").condition(HEALTHY).status == "True"
    world.annotate("s", "lbsync.io/health-check", "kube-proxy")
    await sleep(1)
    assert world.balancer("s").health_check == HealthCheck(10256)


async def test_a_pool_that_has_passed_keeps_its_check_and_is_seen_to_fail_soon(world):
    able(world, idle_poll=1, start_seconds=2)
    await start(world)
    world.provider.unhealthy = set("abc")
    await sleep(3.1)
    assert world.service("s").condition(HEALTHY).status == "False"
    await sleep(600)
    assert world.balancer("s").health_check == HealthCheck(10256)


@pytest.mark.parametrize(
    ("local", "advice"), [(True, "enable-health-check-loadbalancer-ip"), (False, "the Service's own port")]
)
async def test_a_passthrough_load_balancer_that_fails_its_checks_gets_its_own_advice(world, local, advice):
    world.provider.balancers["pool"] = MockBalancer(ip="203.0.113.1", passthrough=True)
    world.provider.unhealthy = set("abc")
    await start(world, annotations=ATTACH, local=local)
    await sleep(60)
    assert advice in world.said("NoHealthyBackends")[0]


async def test_failing_hosts_are_named_apart_from_idle_nodes(world):
    able(world, idle_poll=1)
    world.add_nodes("de")
    world.provider.unhealthy = set("de")
    await start(world, *"abc", local=True)
    world.provider.unhealthy = set("bcde")
    await sleep(19)
    assert not world.said("UnhealthyBackends")
    await sleep(3)
    assert world.said("UnhealthyBackends")[0].startswith("b, c fail the health check")
    assert b"lbsync_failing_backends 2.0" in world.metrics.render()
    world.provider.unhealthy = set("de")
    await sleep(2)
    assert b"lbsync_failing_backends 0.0" in world.metrics.render()


async def test_a_refused_port_does_not_freeze_the_source_ranges(world):
    able(world, protocols=frozenset({"TCP"}))
    await start(world)
    tcp = world.service("s").listeners
    world.change_service("s", listeners=(*tcp, Listener("UDP", 53, 30053)), source_ranges=("10.0.0.0/8",))
    await sleep(1)
    assert (world.balancer("s").listeners, world.balancer("s").source_ranges) == (tcp, ("10.0.0.0/8",))
    world.change_service("s", source_ranges=("nonsense",))
    await sleep(1)
    assert world.balancer("s").source_ranges == ("10.0.0.0/8",) and len(world.said("Refused")) == 2


async def test_nodes_that_pass_stay_despite_their_conditions_until_another_serves(world):
    world.provider.unhealthy = {"c"}
    await start(world)
    for name in "ab":
        world.change_node(name, ready=False, fault="Ready=False")
    await sleep(100)
    assert world.members("s") == "abc"
    world.provider.unhealthy = set()
    await sleep(20)
    assert world.members("s") == "c"


async def test_another_controllers_address_is_replaced_only_on_request(world):
    world.scope = replace(SCOPE, default_class=True)
    theirs = world.add_service("s", class_name=None, ingress=(Ingress(ip="203.0.113.9"),))
    world.start()
    await sleep(200)
    assert world.service("s") == theirs and not world.balancer("s")
    assert "lbsync.io/take-over" in world.said("Unmanaged")[0]
    world.annotate("s", "lbsync.io/take-over", "true")
    await sleep(1)
    assert world.service("s").ingress == (Ingress(ip=world.balancer("s").ip),)

    await world.stop()  # after an uninstall, lbsync still knows its own address
    world.change_service("s", finalizers=(), annotations={})
    world.start()
    await sleep(1)
    assert world.service("s").finalizers


async def test_a_lagging_read_after_a_restart_does_not_empty_the_pool(world):
    world.provider.read_lag = 4
    world.change_node("c", labels={EXCLUDE: ""})
    await start(world)
    await sleep(10)
    world.change_node("a", labels={EXCLUDE: ""})
    await sleep(1)
    await world.stop()
    world.change_node("a", labels={})
    world.change_node("b", labels={EXCLUDE: ""})
    world.start()
    for _ in range(50):
        await sleep(1)
        assert world.members("s")
    assert world.members("s") == "a"


async def test_one_family_keeps_its_last_serving_member_and_a_provider_may_take_only_one(world):
    world.change_node("a", ipv6="2001:db8::1")
    await start(world, families=("IPv4", "IPv6"))
    world.change_node("a", labels={EXCLUDE: ""})
    await sleep(10)
    assert world.balancer("s").targets.keys() == {"2001:db8::1", "192.0.2.2", "192.0.2.3"}
    world.provider.extras = {"families": ("IPv4",)}
    world.change_node("b", ipv6="2001:db8::2")
    await restart(world)
    await sleep(10)
    assert world.balancer("s").targets.keys() == {"192.0.2.2", "192.0.2.3"}


async def test_a_drain_waits_only_for_pods_that_carry_traffic(world):
    await start(world, *"abc", local=True)
    world.add_service("broken", local=True)
    world.place("broken", *(Endpoint(name, name, working=False) for name in "abc"))
    for names in ("ab", "c"):
        await sleep(10)
        for name in names:
            world.change_node(name, cordoned=True)
            world.engine.controller.affect(world.engine.read.cluster.put_evicted(name, True))
        await sleep(40)
        assert world.members("s") == world.members("broken") == "c"


async def test_the_provider_hears_of_old_nodes_and_of_a_service_that_is_gone(world):
    forgotten = []
    world.provider.forget = lambda owner: forgotten.append(owner.name)
    world.change_node("a", kubelet_version="v1.29.3+k3s1")
    await start(world)
    assert not world.engine.readings.get("default/s").observed.spec.ip_mode_works
    world.change_node("a", kubelet_version="v1.30.0", cordoned=True)
    await sleep(1)
    assert world.engine.readings.get("default/s").observed.spec.ip_mode_works and not forgotten
    world.remove(Service, "default/s")
    await sleep(1)
    assert forgotten == ["s"]


async def test_a_watched_service_is_read_at_the_health_pace_and_says_what_fails(world):
    await start(world)
    readings, changes = world.engine.readings, []
    readings.on_change = changes.append
    ids = world.engine.read.cluster.nodes.ids_of("a")
    readings.watch("default/s")
    await sleep(5.5)
    world.provider.unhealthy = {"a"}
    await sleep(1)
    assert len(changes) == 7 and readings.get("default/s").observed.health_of(ids) == "unhealthy"
    readings.unwatch("default/s")
    await sleep(2)
    world.provider.calls.clear()
    await sleep(60)
    assert not world.provider.calls

    def fail(call):
        raise ProviderError("away")

    world.provider.before_call = fail
    world.remove(Node, "a")
    await sleep(10)
    reading = readings.get("default/s")
    assert reading.unreadable == "away" and reading.failing_since == pytest.approx(78.5, abs=0.1)
    assert reading.observed.place_of(ids) is Membership.MEMBER


async def test_overwriting_an_attached_service_keeps_its_passthrough_address(world):
    world.provider.balancers["pool"] = MockBalancer(ip="203.0.113.1", passthrough=True)
    await start(world, annotations=ATTACH)
    world.change_service("s", annotations={}, finalizers=())
    await sleep(200)
    assert world.service("s").ingress == (Ingress(ip="203.0.113.1"),) and not world.balancer("s")
    assert world.service("s").condition(SYNCED).reason == "Unmanaged"


async def test_a_read_that_began_before_the_watch_is_followed_by_another_at_once(world):
    able(world, health_poll=10)
    await start(world)
    world.provider.latency, readings = 1, world.engine.readings
    readings.watch("default/s")
    await sleep(0.5)
    readings.unwatch("default/s")
    readings.watch("default/s")
    await sleep(2)
    assert readings.get("default/s").observed.read_began > 10.5
