"""Members, mostly in pools that someone else made."""

import asyncio
import time

import httpx
import pytest
from msgspec.structs import replace

from lbsync.provider import (
    Busy,
    ConfigError,
    Health,
    HealthCheck,
    Listener,
    Machine,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
)
from lbsync_providers._kit import polling
from lbsync_providers.openstack.options import PREFIX
from tests.providers.openstack.cloud import FOREIGN, OTHER_SUBNET, SUBNET
from tests.providers.rest import annotated, ids, service_spec, settled

NODES = [Target(f"10.0.0.{n}", f"node-{n}") for n in range(1, 10)]
A, B = NODES[:2]


@pytest.fixture
def spec(cloud):
    return service_spec(attach=cloud.made_elsewhere((80, 30080))[0])


def member(cloud, target):
    [row] = [row for row in cloud.rows("member") if row["ip_address"] == target.id]
    return row


def test_every_spelling_names_one_pool(provider):
    assert provider.pools(f"{SUBNET.upper()}, {OTHER_SUBNET},{SUBNET.replace('-', '')}") == [
        SUBNET,
        OTHER_SUBNET,
    ]
    for value in ("", "web", f"{SUBNET},", f"{SUBNET}/members", f"{SUBNET} {OTHER_SUBNET}"):
        with pytest.raises(Refused, match="Octavia pool IDs"):
            provider.pools(value)


async def test_one_address_family_is_used(provider, connect):
    machine = Machine(name="a", family="IPv6", address="2001:db8::1")
    assert provider.target(machine) is None
    assert (await connect({"ip-family": "IPv6"})).target(machine).id == "2001:db8::1"


async def test_a_batch_is_one_write_and_foreign_members_are_never_written(connect, cloud, wire, spec):
    provider = await connect({"drain-timeout": "1ns"})
    foreign = cloud.only("member")
    wire.requests.clear()
    await provider.update_targets(spec, NODES, [])
    assert len(wire.writes) == 1 and len((await provider.observe(spec)).targets) == 10
    await provider.update_targets(spec, NODES, [])
    assert len(wire.writes) == 1, "an unchanged batch would still lock the load balancer"
    await provider.update_targets(spec, [], NODES)
    assert len(wire.writes) == 2
    assert await settled(provider.finish_drains, spec, [*NODES, Target(FOREIGN["address"])]) == []
    assert cloud.only("member") == foreign


async def test_a_drain_keeps_its_start_across_restarts(provider, connect, cloud, spec, monkeypatch):
    await provider.update_targets(spec, [A, B], [])
    await provider.update_targets(spec, [], [A])
    assert (member(cloud, A)["weight"], member(cloud, A)["monitor_port"]) == (0, 10256)
    started, restarted = time.time(), await connect({})
    assert ids((await restarted.observe(spec)).draining) == [A.id]

    monkeypatch.setattr(time, "time", lambda: started + 60)
    await restarted.update_targets(spec, [], [A])
    assert await restarted.finish_drains(spec, [A]) == [A]
    monkeypatch.setattr(time, "time", lambda: started + 121)
    assert await restarted.finish_drains(spec, [A, B]) == []
    assert sorted(row["ip_address"] for row in cloud.rows("member")) == [B.id, FOREIGN["address"]]


async def test_with_no_drain_timeout_removal_deletes(connect, cloud, spec):
    provider = await connect({"drain-timeout": "0s"})
    await provider.update_targets(spec, [A], [])
    await provider.update_targets(spec, [], [A])
    assert cloud.only("member")["name"] == "legacy"


async def test_a_node_s_existing_member_is_taken_over_whole(provider, cloud, wire):
    theirs = FOREIGN | {"address": A.id, "monitor_port": 32000, "subnet_id": OTHER_SUBNET}
    spec = service_spec(attach=cloud.made_elsewhere((80, 30080), members=[theirs])[0])
    before, seen = member(cloud, A), await provider.observe(spec)
    assert ids(seen.targets) == [A.id] and HealthCheck(32000) in seen.health_checks
    await provider.update_targets(spec, [B], [A])
    assert member(cloud, B)["subnet_id"] == OTHER_SUBNET, "new members follow those that are there"
    await provider.update_targets(spec, [A], [])
    assert member(cloud, A) == before | {"weight": 1, "updated_at": member(cloud, A)["updated_at"]}
    assert cloud.by_hand("GET", f"pools/{spec.attach}/members/{before['id']}")["tags"] == ["terraform"]


@pytest.mark.parametrize("port", [8080, 31000])
async def test_another_port_of_a_node_is_foreign(connect, cloud, port):
    provider = await connect({"drain-timeout": "0s"})
    spec = service_spec(attach=cloud.made_elsewhere((80, port), members=[{"address": A.id}])[0])
    await provider.update_targets(spec, [A], [])
    seen = await provider.observe(spec)
    assert ids(seen.targets) == [A.id, f"{A.id}:{port}"] and "which lbsync did not add" in seen.warnings[0]
    await provider.update_targets(replace(spec, listeners=()), [], [A])
    assert cloud.routes() == {(80, A.id, port)}


async def test_a_detach_does_not_guess_at_members_that_lbsync_did_not_make(provider, cloud):
    pool = cloud.made_elsewhere((80, 31000), members=[{"address": A.id}, {"address": B.id}])[0]
    await provider.update_targets(replace(service_spec(attach=pool), listeners=()), [], [A, B])
    assert cloud.routes() == {(80, A.id, 31000), (80, B.id, 31000)}
    ambiguous = service_spec(Listener("TCP", 81, 31000), 82, attach=pool)
    await provider.update_targets(ambiguous, [], [A])
    assert cloud.routes() == {(80, B.id, 31000)}, "the Service's own node port is no guess"


async def test_changed_ports_and_hand_edits_are_repaired(provider, cloud, spec):
    await provider.update_targets(spec, [A], [])
    moved = replace(spec, listeners=(Listener("TCP", 80, 31000),))
    local = replace(moved, local=True, health_check=HealthCheck(32000))
    for changed, edit in (
        (moved, {}),
        (local, {}),
        (local, {"weight": 0}),
        (local, {"admin_state_up": False}),
    ):
        if edit:
            cloud.by_hand("PUT", f"pools/{spec.attach}/members/{member(cloud, A)['id']}", member=edit)
        assert ids((await provider.observe(changed)).partial) == [A.id]
        await provider.update_targets(changed, [A], [])
        assert (80, A.id, 31000) in cloud.routes()
        assert member(cloud, A)["monitor_port"] == changed.health_check.port


async def test_each_pool_gets_the_node_port_of_its_listener(provider, cloud):
    pools = cloud.made_elsewhere((443, 30443), (80, 30080), members=())
    spec = service_spec(80, 443, attach=",".join([*pools, SUBNET]))
    await provider.update_targets(spec, [A], [])
    assert cloud.routes() == {(80, A.id, 30080), (443, A.id, 30443)}
    assert list((await provider.observe(spec)).warnings) == [
        f"pool {SUBNET} does not exist; take it out of lbsync.io/attach"
    ]
    with pytest.raises(TargetRejected, match=f"pool {pools[0]} matches no single port"):
        await provider.update_targets(service_spec(80, 8443, attach=spec.attach), [B], [])
    assert len(cloud.rows("member")) == 2


@pytest.mark.parametrize(
    ("monitor", "checks"),
    [
        (None, []),
        ({"type": "TCP"}, [HealthCheck(30080, "")]),
        ({"type": "HTTP", "url_path": "/ready"}, [HealthCheck(30080, "/ready")]),
        ({"type": "HTTPS", "url_path": "/healthz"}, [HealthCheck(30080, "/healthz", "HTTPS")]),
    ],
)
async def test_a_monitor_that_is_not_for_kube_proxy_stays_on_the_node_port(provider, cloud, monitor, checks):
    monitor = monitor and monitor | {"delay": 5, "timeout": 3, "max_retries": 1}
    spec = service_spec(attach=cloud.made_elsewhere((80, 30080), monitor=monitor)[0])
    await provider.update_targets(spec, [A], [])
    seen = await provider.observe(spec)
    assert member(cloud, A)["monitor_port"] is None and list(seen.health_checks) == checks
    assert any("no health monitor" in warning for warning in seen.warnings) == (monitor is None)


async def test_services_that_share_a_load_balancer_take_turns(provider, cloud, wire):
    pools = cloud.made_elsewhere((80, 30080), (81, 30081), (82, 30082), members=())
    specs = [service_spec(80 + n, attach=pool) for n, pool in enumerate(pools)]
    cloud.lag = 1
    wire.requests.clear()

    async def add(spec):
        await provider.update_targets(spec, [A], [])

    await asyncio.gather(*map(add, specs))
    assert len(cloud.routes()) == 3 and len(wire.writes) == 3, "no write met the lock"


async def test_someone_else_s_lock_is_busy(provider, cloud, spec, monkeypatch):
    monkeypatch.setattr(polling, "WAIT_SECONDS", 0)
    cloud.octavia.send("PUT", f"/v2/lbaas/pools/{spec.attach}", b'{"pool": {"name": "renamed"}}')
    assert len((await provider.observe(spec)).targets) == 1
    with pytest.raises(Busy, match="PENDING_UPDATE"):
        await provider.update_targets(spec, [A], [])
    cloud.finish()
    await provider.update_targets(spec, [A], [])
    assert (80, A.id, 30080) in cloud.routes()


async def test_a_failed_add_removes_nothing_and_is_tried_again(provider, cloud, spec):
    await provider.update_targets(spec, [A], [])
    cloud.failing = ("member",)
    with pytest.raises(TargetRejected) as caught:
        await provider.update_targets(spec, [B], [A])
    seen = await provider.observe(spec)
    assert caught.value.ids == {B.id} and ids(seen.partial) == [B.id] and A.id in ids(seen.targets)
    await provider.update_targets(spec, [B], [A])
    assert member(cloud, B)["provisioning_status"] == "ACTIVE"
    with pytest.raises(TargetRejected, match="address"):
        await provider.update_targets(spec, [Target("10.0.0.256")], [B])
    assert (80, B.id, 30080) in cloud.routes()


async def test_a_member_that_fails_every_batch_blocks_no_removal(provider, cloud, spec):
    await provider.update_targets(spec, [A], [])
    cloud.unpluggable = B.id
    with pytest.raises(TargetRejected):
        await provider.update_targets(spec, [B], [])
    await provider.update_targets(spec, [], [A])
    assert A.id not in [row["ip_address"] for row in cloud.rows("member")], "a failed drain stops no traffic"


async def test_a_drain_that_failed_is_not_reported_as_one(provider, cloud, spec):
    await provider.update_targets(spec, [A], [])
    cloud.unpluggable = FOREIGN["address"]
    await provider.update_targets(spec, [], [A])
    assert A.id in ids((await provider.observe(spec)).partial)
    await provider.update_targets(spec, [], [A])
    assert cloud.only("member")["name"] == "legacy"


async def test_a_broken_pool_blocks_no_removal_from_another(provider, cloud):
    pools = cloud.made_elsewhere((80, 30080), (443, 30443), members=())
    await provider.update_targets(spec := service_spec(80, 443, attach=",".join(pools)), [A], [])
    cloud.octavia.sql("UPDATE pool SET provisioning_status = 'ERROR' WHERE id = ?", pools[0])
    with pytest.raises(ProviderError, match="re-created"):
        await provider.update_targets(spec, [], [A])
    assert cloud.routes() == {(80, A.id, 30080)}


async def test_health_waits_for_a_check_and_a_heartbeat(provider, cloud, spec):
    cloud.age(3600, "health_monitor")
    for status, age, health in (
        ("ONLINE", 0, Health.UNHEALTHY),
        ("ONLINE", 40, Health.HEALTHY),
        ("ERROR", 40, Health.UNHEALTHY),
        ("DRAINING", 40, Health.UNHEALTHY),
        ("OFFLINE", 40, Health.UNHEALTHY),
        ("OFFLINE", 3600, None),
        ("NO_MONITOR", 40, None),
    ):
        cloud.octavia.sql("UPDATE member SET operating_status = ?", status)
        cloud.age(age, "member")
        assert (await provider.observe(spec)).health.get(FOREIGN["address"]) == health, (status, age)


async def test_another_kind_of_check_does_not_break_an_attached_monitor(provider, cloud, spec):
    await provider.update_targets(spec, [A], [])
    for check, new in ((HealthCheck(10256, "/livez"), B), (HealthCheck(30080, ""), NODES[2])):
        changed = replace(spec, health_check=check)
        assert not (await provider.observe(changed)).partial
        await provider.update_targets(changed, [new], [])
        assert member(cloud, new)["monitor_port"] == 10256


async def test_a_full_quota_or_an_unreachable_member_is_a_rejection(provider, wire, spec):
    for status, why in ((403, "Quota has been met for resources: Member"), (501, "Subnet is required")):
        reply = httpx.Response(status, json={"faultstring": why})
        wire.instead = lambda request, reply=reply: request.method == "PUT" and reply
        with pytest.raises(TargetRejected, match=why):
            await provider.update_targets(spec, [A], [])


async def test_a_list_past_the_limit_is_an_error(provider, spec, monkeypatch):
    await provider.update_targets(spec, NODES, [])
    monkeypatch.setattr("lbsync_providers._kit.replies.MAX_PAGES", 2)
    with pytest.raises(ProviderError, match="members: the list is longer than the limit"):
        await provider.observe(spec)


async def test_a_missing_role_is_a_fault_of_the_credential(provider, wire, spec):
    wire.instead = lambda request: httpx.Response(403, json={"faultstring": "Policy does not allow this"})
    with pytest.raises(ConfigError, match="load-balancer_member"):
        await provider.update_targets(spec, [A], [])


@pytest.mark.parametrize(("table", "message"), [("load_balancer", "failover"), ("pool", "re-created")])
async def test_an_error_state_names_the_remedy(provider, cloud, spec, table, message):
    cloud.break_all(table)
    assert len((await provider.observe(spec)).targets) == 1
    with pytest.raises(ProviderError, match=message) as caught:
        await provider.update_targets(spec, [A], [])
    assert not isinstance(caught.value, Busy)


async def test_a_member_subnet_must_be_allowed(provider, connect, cloud, spec):
    spec = annotated(spec, PREFIX, {"member-subnet-id": OTHER_SUBNET})
    assert (
        f"add shop={OTHER_SUBNET} to the provider option allow" in (await provider.observe(spec)).warnings[0]
    )
    await provider.update_targets(spec, [A], [])
    await (await connect({"allow": f"s*={OTHER_SUBNET}"})).update_targets(spec, [B], [])
    assert (member(cloud, A)["subnet_id"], member(cloud, B)["subnet_id"]) == (None, OTHER_SUBNET)


async def test_a_member_of_a_later_format_is_not_touched(provider, cloud):
    later = {"address": A.id, "tags": ["lbsync.io/format=2"]}
    spec = service_spec(attach=cloud.made_elsewhere((80, 30080), members=[later])[0])
    with pytest.raises(Refused, match="upgrade lbsync"):
        await provider.update_targets(spec, [], [A])
    assert cloud.routes() == {(80, A.id, 30080)}
