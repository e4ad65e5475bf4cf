"""One Service cannot stall the others, and a side failure does not block a removal."""

import json
from asyncio import sleep

import pytest

from lbsync.core.decide import intent
from lbsync.core.model.balancer import HealthCheck, Listener
from lbsync.core.model.objects import SYNCED, Node, Service
from lbsync.kube.access import ApiError
from lbsync.provider import Refused, TargetRejected
from lbsync_providers.mock import MockBalancer
from tests.lab.objects import EXCLUDE
from tests.simulation.world import SCOPE

ATTACH, RECORD = "lbsync.io/attach", SCOPE.names.record


def record(*pools):
    return json.dumps({"version": 1, "pools": pools})


async def start(world, **fields):
    world.provider.balancers["pool"] = MockBalancer(health_check=HealthCheck(10256))
    world.add_service("s", **fields)
    world.start()
    await sleep(20)
    world.provider.calls.clear()


@pytest.mark.parametrize(
    ("fields", "reason", "state", "cause"),
    [
        (
            {"annotations": {RECORD: record(*map(str, range(43_000)))}},
            "InvalidAnnotation",
            "frozen",
            "limit is 64",
        ),
        (
            {"annotations": {"lbsync.io/node-selector": "a" * 200_000}},
            "InvalidAnnotation",
            "frozen",
            "16,384",
        ),
        ({"annotations": {"lbsync.io/allow-empty": "perhaps"}}, "InvalidAnnotation", "frozen", "true"),
        ({"source_ranges": ("10.0.0.0/8",) * 15_000}, "Refused", "refused", "limit is 1000"),
        ({"listeners": (Listener("TCP", 80, 30080),) * 1001}, "Refused", "refused", "limit is 1000"),
        ({"annotations": {ATTACH: "secret"}}, "AttachRefused", "refused", "--allow-attach"),
    ],
)
async def test_past_a_limit_only_that_service_is_refused_and_that_shows(world, fields, reason, state, cause):
    world.add_service("tenant", **fields)
    await start(world)
    assert world.members("s") == "abc" and world.balancer("tenant") is None
    assert cause in world.said(reason)[0]
    assert f'lbsync_services{{state="{state}"}} 1.0'.encode() in world.metrics.render()
    assert world.service("tenant").condition(SYNCED).reason == reason


async def test_a_record_with_a_huge_number_is_refused(world):
    await start(world, annotations={RECORD: '{"version":1,"shrinkingFrom":1' + "0" * 400 + "}"})
    assert "shrinkingFrom" in world.said("InvalidAnnotation")[0]


async def test_a_bug_that_one_service_meets_stops_no_other(world, monkeypatch):
    def spec_for(scope, service, *rest):
        return 1 / 0 if service.name == "tenant" else usual(scope, service, *rest)

    usual = intent.spec_for
    monkeypatch.setattr(intent, "spec_for", spec_for)
    world.add_service("tenant")
    await start(world)
    assert world.members("s") == "abc" and "ZeroDivisionError" in world.said("SyncFailed")[0]
    world.events.clear()  # the World fails any test that met a bug


async def test_a_detach_that_waits_for_a_failing_heir_says_so(world):
    await start(world, annotations={ATTACH: "pool"})
    mark = world.mark

    async def too_long_for_the_heir(service, *change):
        if service.name == "heir":
            raise ApiError("metadata.annotations: Too long", 422)
        return await mark(service, *change)

    world.mark = too_long_for_the_heir
    world.add_service("heir", type="NodePort", annotations={ATTACH: "pool"})
    world.change_service("s", deleting=True)
    await sleep(600)
    assert "default/heir" in world.said("RemovalHeld")[0] and len(world.provider.calls) < 100
    world.mark = mark
    await sleep(11)
    assert world.service("s") is None and world.members("pool") == "abc"


async def test_an_annotation_that_names_too_many_pools_is_refused(world):
    world.provider.pools = lambda attach: attach.split(",")
    await start(world, annotations={ATTACH: ",".join(f"pool{n}" for n in range(65))})
    assert "limit is 64" in world.said("AttachRefused")[0]


@pytest.mark.parametrize("finalizer", [False, True])
async def test_a_forged_record_stalls_nothing_and_its_text_stays_text(world, finalizer):
    await start(world)
    finalizers = world.service("s").finalizers + ((SCOPE.names.attached,) if finalizer else ())
    world.change_service("s", annotations={RECORD: record("x\x1b[2J\nforged")}, finalizers=finalizers)
    world.change_node("a", cordoned=True)
    await sleep(5)
    assert world.members("s") == "bc"
    assert all(message.isprintable() for _, _, message in world.events)
    assert any("x\\x1b[2J" in message for _, _, message in world.events)

    world.annotate("s", RECORD, None)
    await sleep(5)
    assert world.service("s").annotations == {}
    world.change_service("s", deleting=True)
    await sleep(5)
    assert world.service("s") is None and world.balancer("s") is None


@pytest.mark.parametrize("text", ["False", "FALSE", "0", "f", " false\n"])
async def test_booleans_are_read_as_kubernetes_reads_them(world, text):
    await start(world, annotations={"lbsync.io/allow-empty": text, "lbsync.io/paused": text})
    assert world.members("s") == "abc" and not world.said("InvalidAnnotation")


async def test_a_provider_that_rejects_everything_is_not_flooded(world):
    await start(world)

    def reject(call):
        if call.add:
            raise TargetRejected("HTTP 400")

    world.provider.before_call = reject
    for n in range(300):
        world.put(Node(name=f"n{n}", ipv4=f"10.0.{n // 250}.{n % 250}"))
        await sleep(0.01)
    world.change_node("a", labels={EXCLUDE: ""})
    await sleep(12)
    assert len(world.provider.calls) < 120 and world.members("s") == "bc"
    world.provider.before_call = lambda call: None
    await sleep(60)
    assert len(world.balancer("s").targets) == 302


async def test_a_long_run_of_rejected_targets_does_not_starve_the_rest(world):
    await start(world)

    def reject(call):
        if any(address.startswith("10.") for address in call.add):
            raise TargetRejected("HTTP 400")

    world.provider.before_call = reject
    for n in range(40):
        world.put(Node(name=f"bad{n}", ipv4=f"10.0.0.{n}"))
    world.add_nodes("defghijklm")
    await sleep(7200)
    assert world.members("s") == "abcdefghijklm"


async def test_a_detach_sleeps_while_a_watch_is_stale_and_says_so(world):
    await start(world, annotations={ATTACH: "pool"})
    world.break_watch(Node)
    world.change_service("s", deleting=True)
    await sleep(600)
    assert [call for call in world.provider.calls if call.method != "list_owned"] == []
    assert "StaleWatch" in world.said("RemovalHeld")[0]
    assert b'lbsync_services{state="held"} 1.0' in world.metrics.render()
    world.relist(Node)
    await sleep(0.1)
    assert world.members("pool") == "" and world.service("s") is None


async def test_removals_go_on_when_the_record_cannot_grow(world):
    await start(world, annotations={ATTACH: "pool"})

    def too_long():
        raise ApiError("metadata.annotations: Too long: may not be more than 262144 bytes", 422)

    world.api_fault = too_long
    world.add_nodes("d")
    await sleep(30)
    world.change_node("a", cordoned=True)
    await sleep(1)
    assert world.members("pool") == "bc" and "Too long" in world.said("SyncFailed")[0]
    world.api_fault = lambda: None
    await sleep(15)
    assert world.members("pool") == "bcd"


async def test_a_failing_add_does_not_block_a_safe_removal_nor_allow_an_unsafe_one(world):
    await start(world)

    def refuse(call):
        if call.add:
            raise Refused("a target group is ambiguous")

    world.provider.before_call = refuse
    world.add_nodes("d")
    world.change_node("a", labels={EXCLUDE: ""})
    await sleep(1)
    assert world.members("s") == "bc" and world.said("Refused")
    for name in "bc":
        world.change_node(name, labels={EXCLUDE: ""})
    await sleep(600)
    assert world.members("s") == "bc"


async def test_proxy_protocol_that_the_provider_cannot_send_stops_only_a_creation(world):
    await start(world)
    world.add_service("new", annotations={"lbsync.io/proxy-protocol": "v2"})
    world.annotate("s", "lbsync.io/proxy-protocol", "v2")
    world.add_nodes("d")
    await sleep(1)
    assert "cannot honour lbsync.io/proxy-protocol" in world.said("Refused")[0]
    assert world.members("s") == "abcd" and not world.service("new").ingress


@pytest.mark.parametrize(
    "name",
    [
        "service.beta.kubernetes.io/aws-load-balancer-target-node-labels",
        "load-balancer.hetzner.cloud/node-selector",
        "loadbalancer.openstack.org/node-selector",
    ],
)
async def test_a_clouds_own_node_filter_holds(world, name):
    world.add_nodes("de", labels={"pool": "edge", "zone": "x"})
    world.add_nodes("f", labels={"pool": "edge"})
    await start(world, annotations={ATTACH: "pool", name: "pool=edge", "lbsync.io/node-selector": "zone"})
    assert world.members("pool") == "de"


async def test_many_services_that_name_one_pool_wake_few(world):
    for n in range(200):
        world.add_service(f"t{n}", type="NodePort", annotations={ATTACH: "pool"})
    await start(world)
    woken = []
    world.engine.read.store.on_change = woken.append
    world.annotate("t150", "colour", "blue")
    await sleep(1)
    assert 0 < len(woken) < 6 and len(world.truth[Service]) == 201


async def test_a_burst_of_joins_costs_an_attached_service_three_writes_and_a_removal_none(world):
    world.add_nodes("defghijklmnopqrstuvwxyz")
    await start(world, annotations={ATTACH: "pool"})
    before = world.service("s").version
    for n in range(100):
        world.put(Node(name=f"n{n}", ipv4=f"10.0.0.{n}"))
        await sleep(0.1)
    await sleep(15)
    assert len(world.balancer("pool").targets) == 126 and world.service("s").version == before + 3
    world.change_node("a", cordoned=True)
    await sleep(5)
    assert len(world.balancer("pool").targets) == 125 and world.service("s").version == before + 3
