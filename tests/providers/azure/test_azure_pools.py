import asyncio
import json
from copy import deepcopy

import httpx
import pytest
from msgspec.structs import replace

from lbsync.provider import (
    Busy,
    Health,
    HealthCheck,
    Listener,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
)
from lbsync.testing import AttachContract
from lbsync_providers._kit import polling
from lbsync_providers.azure import health, writer
from lbsync_providers.azure import provider as provider_module
from tests.providers.azure.fake import BALANCER, FOREIGN, NETWORK, PUBLIC_IP, Failure
from tests.providers.rest import ids, service_spec, settled

A, B = Target("10.0.0.1"), Target("10.0.0.2")
MEMBERS = "loadBalancerBackendAddresses"


@pytest.fixture
def web(pool):
    return service_spec(Listener("TCP", 8080, 30080), attach=pool)


def puts(wire):
    return [request for request in wire.requests if request.method == "PUT"]


class TestContract(AttachContract):
    @pytest.fixture(params=["backendAddressPools", "loadBalancers", "resourceGroups"])
    def missing_pool(self, request, pool):
        return pool.replace(f"/{request.param}/", f"/{request.param}/no-")


async def test_an_owned_service_is_refused_and_can_be_deleted(provider, wire):
    spec = service_spec()
    assert await provider.observe(spec) is None
    with pytest.raises(Refused, match=r"only one public and one internal.*examples/azure/main\.tf"):
        await provider.ensure(spec)
    await provider.delete(spec.owner)
    assert await provider.list_owned("prod", "lbsync.io/lb") == [] and not wire.requests


async def test_every_spelling_names_one_pool(provider, pool):
    assert provider.pools(f" {pool} ") == provider.pools(pool.upper()) == (pool.lower(),)
    for bad in (BALANCER, f"{pool},{pool}", f"{pool}?x=1", pool.replace("Edge", ".."), pool + "x" * 200_000):
        with pytest.raises(Refused, match="is not the resource ID of one backend pool"):
            provider.pools(bad)


class TestMembers:
    async def test_foreign_members_and_unknown_fields_survive(self, provider, fake, wire, web, pool):
        def newer_api(request):
            """The fake knows only the fields of today."""
            if request.method == "PUT":
                sent.append(json.loads(request.content))
                return httpx.Response(200, json=sent[-1])
            return request.url.path == pool.lower() and httpx.Response(200, json=found)

        found, sent = deepcopy(fake.pools[pool.lower()]) | {"etag": 'W/"7"', "future": [1]}, []
        found["properties"][MEMBERS][0]["properties"] |= {"adminState": "Down", "weight": {"a": None}}
        wire.instead = newer_api
        await provider.update_targets(web, [A], ())
        added = sent[0]["properties"][MEMBERS].pop()
        assert sent == [found] and puts(wire)[0].headers["If-Match"] == 'W/"7"'
        assert added["properties"] == {"ipAddress": A.id, "virtualNetwork": {"id": NETWORK.lower()}}

    async def test_repeats_write_nothing(self, provider, wire, web):
        for _ in range(2):
            await provider.update_targets(web, [A], [B, Target(FOREIGN)])
        assert len(puts(wire)) == 2

    async def test_names_stay_distinct_and_ipv6_has_one_spelling(self, provider, fake, web, pool):
        fake.properties(pool)[MEMBERS][0] |= {"name": "LBSYNC-FD00--1"}
        fake.properties(pool)[MEMBERS][0]["properties"]["ipAddress"] = "FD00:0::9"
        await provider.update_targets(web, [Target("fd00::9"), Target("fd00::1")], ())
        assert ids((await provider.observe(web)).targets) == ["fd00::1", "fd00::9"]

    async def test_a_pool_keeps_the_case_of_its_name(self, provider, fake, web, pool):
        await provider.update_targets(replace(web, attach=pool.lower()), [A], ())
        assert fake.pools[pool.lower()]["name"] == "Web"

    async def test_a_pool_takes_only_its_frontends_family(self, provider, connect, wire, web):
        both = replace(web, families=("IPv6", "IPv4"))
        seen = await provider.observe(both)
        assert seen.families == ["IPv4"] and "only IPv4" in seen.warnings[0]
        forbidden = Failure(403, "AuthorizationFailed")
        wire.instead = lambda request: request.url.path == PUBLIC_IP.lower() and forbidden.response()
        assert not (await (await connect()).observe(both)).families

    @pytest.mark.parametrize("source", ["pool", "subnet", "frontend", "option"])
    async def test_the_virtual_network_is_found(self, connect, fake, web, pool, source):
        subnet, properties = {"id": f"{NETWORK}/subnets/a"}, fake.properties(pool)
        properties[MEMBERS] = []
        if source == "pool":
            properties["virtualNetwork"] = {"id": NETWORK}
        elif source == "subnet":
            properties[MEMBERS] = [{"name": "x", "properties": {"ipAddress": FOREIGN, "subnet": subnet}}]
        elif source == "frontend":
            fake.frontend = {"subnet": subnet, "privateIPAddress": "10.0.5.5"}
        provider = await connect({"virtual-network": NETWORK.lower() if source == "option" else ""})
        await provider.update_targets(web, [A], ())
        named = fake.properties(pool)[MEMBERS][-1]["properties"].get("virtualNetwork")
        assert named == (None if source == "pool" else {"id": NETWORK.lower()})

    @pytest.mark.parametrize(
        ("spoil", "message"),
        [
            (lambda fake, pool: fake.sku.update(name="Basic"), "regional Standard"),
            (lambda fake, pool: pool.update(syncMode="Automatic"), "Automatic.*make a new pool"),
            (lambda fake, pool: pool[MEMBERS][0]["properties"].pop("ipAddress"), "not IP addresses"),
            (lambda fake, pool: pool[MEMBERS].clear(), "names no virtual network"),
        ],
    )
    async def test_only_adds_are_refused(self, provider, fake, wire, web, pool, spoil, message):
        spoil(fake, fake.properties(pool))
        with pytest.raises(Refused, match=message):
            await provider.update_targets(web, [A], [Target(FOREIGN)])
        assert not puts(wire)
        await provider.update_targets(web, (), [Target(FOREIGN)])
        assert not (await provider.observe(web)).targets

    @pytest.mark.parametrize("late", [False, True])
    async def test_a_failed_add_removes_nothing(self, provider, fake, web, pool, late):
        fake.late_failure = late and Failure(500, "InternalServerError")
        with pytest.raises(ProviderError if late else TargetRejected):
            await provider.update_targets(web, [A if late else Target("192.0.2.1")], [Target(FOREIGN)])
        assert fake.states(pool)[FOREIGN] == "None"

    async def test_a_failed_pool_is_written_again(self, provider, fake, web):
        fake.late_failure = Failure(500, "InternalServerError", "try later")
        with pytest.raises(ProviderError, match="try later"):
            await provider.update_targets(web, [A], ())
        seen = await provider.observe(web)
        assert ids(seen.partial) == [A.id, FOREIGN] and "last change" in seen.warnings[0]
        fake.late_failure = None
        await provider.update_targets(web, [A], ())
        assert ids((await provider.observe(web)).targets) == [A.id, FOREIGN]


class TestDrains:
    @pytest.fixture
    def clock(self, monkeypatch):
        now = [0]
        monkeypatch.setattr(provider_module, "monotonic", lambda: now[0])
        return now

    async def test_a_member_is_down_until_the_time_is_over(self, provider, fake, web, pool, clock):
        await provider.update_targets(web, [A, B], ())
        await provider.update_targets(web, (), [A, Target(FOREIGN)])
        assert ids((await provider.observe(web)).draining) == [A.id, FOREIGN]
        for clock[0], left in ((0, [A]), (119, [A]), (120, [])):
            assert await provider.finish_drains(web, [A, B]) == left
        assert fake.states(pool) == {FOREIGN: "Down", B.id: "None"}

    async def test_a_return_or_a_restart_begins_the_drain_again(
        self, provider, connect, fake, web, pool, clock
    ):
        await provider.update_targets(web, [A], [A])
        await provider.finish_drains(web, [A])
        await provider.update_targets(web, [A], ())
        assert fake.states(pool)[A.id] == "None"
        await provider.update_targets(web, (), [A])
        clock[0] = 200
        assert await provider.finish_drains(web, [A]) == [A]
        clock[0] = 400
        assert await (await connect()).finish_drains(web, [A]) == [A]

    async def test_a_drain_ends_on_a_pool_whose_last_change_failed(self, provider, fake, web, pool, clock):
        await provider.update_targets(web, [A], [A])
        fake.properties(pool)["provisioningState"] = "Failed"
        for clock[0], left in ((0, [A]), (1, [A]), (121, [])):
            assert await provider.finish_drains(web, [A]) == left

    @pytest.mark.parametrize(("probe", "timeout"), [(False, "2m"), (True, "0s")])
    async def test_without_a_probe_or_a_timeout_it_goes_at_once(self, connect, fake, probe, timeout):
        pool = fake.make_pool(80, 30080, probe=probe)
        provider = await connect({"drain-timeout": timeout})
        await provider.update_targets(service_spec(attach=pool), [A], [Target(FOREIGN)])
        assert fake.states(pool) == {A.id: "None"}

    async def test_beside_an_inbound_nat_rule_it_goes_at_once(self, provider, fake, web, pool):
        fake.properties(pool)["inboundNatRules"] = [{"id": f"{BALANCER}/inboundNatRules/ssh"}]
        await provider.update_targets(web, [A], [Target(FOREIGN)])
        assert fake.states(pool) == {A.id: "None"}
        assert "cannot drain" in (await provider.observe(web)).warnings[0]

    async def test_a_pool_that_has_gone_holds_nothing(self, provider, fake, web):
        fake.pools.clear()
        await provider.update_targets(web, (), [A])
        assert await provider.finish_drains(web, [A]) == []
        with pytest.raises(ProviderError, match="does not exist"):
            await provider.update_targets(web, [A], ())
        assert not fake.pools


class TestOneWriter:
    async def test_services_of_one_load_balancer_take_turns(self, provider, fake, wire):
        pools = [fake.make_pool(80 + n, 30080 + n, f"p{n}") for n in range(10)]
        await asyncio.gather(*(provider.update_targets(service_spec(attach=pool), [A], ()) for pool in pools))
        assert len(puts(wire)) == 10 and all(A.id in fake.states(pool) for pool in pools)

    async def test_a_long_queue_is_busy(self, provider, fake, web, monkeypatch):
        monkeypatch.setattr(writer, "QUEUE_SECONDS", 0.01)
        fake.polls = float("inf")
        first = asyncio.create_task(provider.update_targets(web, [A], ()))
        while not fake.operations:
            await asyncio.sleep(0)
        with pytest.raises(Busy, match="other Services"):
            await provider.update_targets(web, [B], ())
        first.cancel()

    async def test_a_slow_change_is_waited_for_before_the_next(self, provider, fake, wire, web, monkeypatch):
        other, fake.polls = service_spec(attach=fake.make_pool(81, 30081, "other")), 3
        monkeypatch.setattr(polling, "WAIT_SECONDS", -1)
        with pytest.raises(Busy, match="still running"):
            await provider.update_targets(web, [A], ())
        await settled(provider.update_targets, other, [B], ())
        assert len(puts(wire)) == 2

    async def test_someone_elses_operation_is_busy_and_not_throttling(self, provider, fake, web):
        fake.properties(fake.make_pool(81, 30081, "other"))["provisioningState"] = "Updating"
        with pytest.raises(Busy, match="RetryableError"):
            await provider.update_targets(web, [A], ())

    async def test_a_write_between_read_and_write_is_not_undone(self, provider, fake, wire, web, pool):
        theirs = {"name": "new", "properties": {"ipAddress": "10.0.9.8", "virtualNetwork": {"id": NETWORK}}}
        wire.instead = lambda request: request.method == "PUT" and fake.set_members(pool, [theirs])
        with pytest.raises(Busy, match="PreconditionFailed"):
            await provider.update_targets(web, [A], ())
        wire.instead = lambda request: None
        await provider.update_targets(web, [A], ())
        assert fake.states(pool).keys() == {"10.0.9.8", A.id}

    async def test_a_lost_reply_makes_no_twin(self, provider, fake, wire, web, pool):
        fake.polls = 0
        wire.lose_reply_number(0)
        with pytest.raises(ProviderError, match="connection reset"):
            await provider.update_targets(web, [A], ())
        await provider.update_targets(web, [A], ())
        assert len(puts(wire)) == 1 and fake.states(pool).keys() == {FOREIGN, A.id}


class TestObserving:
    @pytest.mark.parametrize(
        ("probe", "check"),
        [
            ({"protocol": "Http", "port": 32000, "requestPath": "/healthz"}, HealthCheck(32000)),
            ({"protocol": "Http", "port": 10256, "requestPath": "/livez"}, HealthCheck(10256, "/livez")),
            ({"protocol": "Https", "port": 10256, "requestPath": "/"}, HealthCheck(10256, "/", "HTTPS")),
            ({"protocol": "Tcp", "port": 30080}, HealthCheck(30080, "")),
        ],
    )
    async def test_each_kind_of_check_is_reported(self, provider, fake, web, probe, check):
        fake.probes[0]["properties"] = probe
        seen = await provider.observe(web)
        assert seen.health_checks == [check] and not (seen.warnings or seen.passthrough or seen.ingress)

    async def test_floating_ip_is_passthrough(self, provider, connect, fake, wire):
        spec = service_spec(attach=fake.make_pool(80, 80, enableFloatingIP=True))
        seen = await provider.observe(spec)
        assert seen.passthrough and [(each.ip, each.ip_mode) for each in seen.ingress] == [
            ("203.0.113.5", "VIP")
        ]

        wire.instead = lambda request: request.url.path == PUBLIC_IP.lower() and httpx.Response(503)
        assert (await provider.observe(spec)).ingress == seen.ingress
        with pytest.raises(ProviderError, match="HTTP 503"):
            await (await connect()).observe(spec)

        fake.frontend = {"privateIPAddress": "10.0.5.5"}
        assert [each.ip for each in (await provider.observe(spec)).ingress] == ["10.0.5.5"]

    async def test_what_will_not_work_is_a_warning(self, provider, fake):
        pool = fake.make_pool(80, 80, probe=False)
        warnings = (await provider.observe(service_spec(attach=pool))).warnings
        for warning, words in zip(warnings, ("must be 30080", "no probe"), strict=True):
            assert words in warning

    async def test_a_rule_that_also_gives_outbound_access_is_a_hazard(self, provider, fake):
        spec = service_spec(attach=fake.make_pool(80, 30080, disableOutboundSnat=False))
        assert "disableOutboundSnat" in (await provider.observe(spec)).hazards["outbound-rule"]
        fake.frontend = {"privateIPAddress": "10.0.5.5"}
        assert not (await provider.observe(spec)).hazards

    async def test_an_internal_frontend_needs_floating_ip(self, provider, fake, web):
        fake.frontend = {"privateIPAddress": "10.0.5.5"}
        assert "turn on floating IP" in (await provider.observe(web)).warnings[0]
        floating = service_spec(attach=fake.make_pool(80, 80, "other", enableFloatingIP=True))
        assert not (await provider.observe(floating)).warnings

    async def test_a_pool_that_others_rely_on_has_hazards_also_when_detaching(
        self, provider, fake, web, pool
    ):
        assert not (await provider.observe(web)).hazards
        fake.make_rule(pool, f"a{'0f' * 15}1-TCP-443", 443, 443, None)
        assert "shared-pool" in (await provider.observe(web)).hazards
        fake.rules.pop()
        fake.tags["aks-managed-cluster-name"] = "shop"
        fake.properties(pool)["outboundRules"] = [{"id": f"{BALANCER}/outboundRules/out"}]
        seen = await provider.observe(replace(web, listeners=()))
        assert seen.hazards.keys() == {"shared-pool", "outbound-rule"} and not seen.warnings

    async def test_the_limit_counts_every_rule_of_the_frontend(self, provider, fake, web, pool):
        assert (await provider.observe(web)).target_limit == 5000
        fake.make_pool(81, 30081, "other")
        for port in range(82, 85):
            fake.make_rule(pool, f"p{port}", port, 30000 + port, None)
        assert (await provider.observe(web)).target_limit == (10_000 - 1) // 4

    async def test_health_needs_every_probe(self, provider, fake, web, pool):
        fake.make_rule(pool, "tls", 443, 30443, {"protocol": "Tcp", "port": 30443})
        spec = replace(web, listeners=(*web.listeners, Listener("TCP", 443, 30443)))
        await provider.update_targets(spec, [Target(f"10.0.0.{n}") for n in range(1, 5)], ())
        fake.reports = {
            (B.id, 30443): {"state": "Down"},
            "10.0.0.3": {"reason": "Up_Probe_AllDownIsUp"},
            "10.0.0.4": {"ipAddress": "", "state": ""},
        }
        seen = await provider.observe(spec)
        assert {id_ for id_, found in seen.health.items() if found is Health.HEALTHY} == {A.id, FOREIGN}
        assert len(seen.health) == len(seen.targets) == 5

    @pytest.mark.parametrize("slow", [False, True])
    async def test_health_that_cannot_be_read_is_unknown(self, connect, fake, wire, web, monkeypatch, slow):
        provider = await connect({"health-timeout": "100ms" if slow else "10s"})
        fake.polls = float("inf") if slow else 0
        wire.instead = lambda r: (
            not slow and r.method == "POST" and Failure(403, "AuthorizationFailed").response()
        )
        for _ in range(2):
            seen = await provider.observe(web)
            assert ids(seen.targets) == [FOREIGN] and not seen.health
            assert ("health-timeout" if slow else "AuthorizationFailed") in seen.warnings[0]
        assert len(wire.writes) == 1, "it rests after a failure"
        if not slow:
            wire.instead = lambda request: None
            monkeypatch.setattr(health, "REST_SECONDS", 0)
            assert (await provider.observe(web)).health == {FOREIGN: Health.HEALTHY}

    async def test_the_cost_in_requests(self, provider, connect, fake, wire, web):
        fake.polls = 0
        blind = await connect({"health-timeout": "0s"})
        assert blind.capabilities.health_poll is None
        for call, cost in (
            (blind.observe(web), 2),
            (provider.observe(web), 4),
            (provider.update_targets(web, [A], ()), 4),
        ):
            wire.requests.clear()
            await call
            assert len(wire.requests) == cost
