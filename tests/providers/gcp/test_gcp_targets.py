import pytest
from msgspec.structs import replace

from lbsync.provider import Health, HealthCheck, Machine, ProviderError, Refused, Target, TargetRejected
from tests.providers.gcp.fake import INSTANCES, LINK, PROJECT, REGIONAL, ZONES, Failure
from tests.providers.rest import ids, service_spec

A, B, C, FOREIGN = (Target(f"{zone}/{name}") for name, zone in INSTANCES.items())
SPEC = service_spec(attach="theirs")


@pytest.fixture
def service(fake):
    return fake.made_elsewhere(80)


@pytest.mark.parametrize(
    "provider_id",
    [
        "",
        "aws:///eu-west-1a/i-1",
        f"gce://other/{A.id}",
        f"gce://{PROJECT}/europe-west12-a/a",
        f"gce://{PROJECT}/{A.id}/..",
    ],
)
async def test_a_node_from_elsewhere_has_no_target(provider, provider_id):
    assert provider.target(Machine(name="a", family="IPv4", provider_id=provider_id)) is None


async def test_every_spelling_names_one_pool(provider):
    path = f"{REGIONAL}/backendServices/web"
    assert {provider.pools(each) for each in (" web ", path, LINK + path)} == {("web",)}
    for bad in ("", "a,b", "../x", "Web", path.replace(PROJECT, "other"), "a" * 200_000):
        with pytest.raises(Refused, match="is not one backend service"):
            provider.pools(bad)


async def test_an_attached_one_gives_its_address_and_check(provider, service):
    seen = await provider.observe(SPEC)
    assert seen.passthrough and [(each.ip, each.ip_mode) for each in seen.ingress] == [("10.9.0.1", "VIP")]
    assert seen.health_checks == [HealthCheck(10256)] and not seen.warnings


async def test_only_rules_for_the_services_ports_give_an_address(provider, fake, service):
    rule = {"IPProtocol": "TCP", "loadBalancingScheme": "INTERNAL", "backendService": service["selfLink"]}
    fake.make("forwardingRules", name="other", IPAddress="10.9.0.2", ports=["81"], **rule)
    fake.make("forwardingRules", name="six", IPAddress="fd20::/96", allPorts=True, **rule)
    fake.make("forwardingRules", name="all", IPAddress="10.9.0.3", allPorts=True, **rule)
    assert [each.ip for each in (await provider.observe(SPEC)).ingress] == ["10.9.0.1", "10.9.0.3"]


async def test_what_will_not_work_is_a_warning(provider, fake):
    service = fake.made_elsewhere(
        81, connectionDraining={}, description='{"networking.gke.io/service-name":"a/b"}'
    )
    service["backends"].append({"group": fake.make_group(ZONES[0], "second"), "balancingMode": "CONNECTION"})
    warnings = (await provider.observe(SPEC)).warnings
    for warning, words in zip(
        warnings, ("80/TCP", "several groups", "--connection-draining-timeout"), strict=True
    ):
        assert words in warning
    assert "may undo" in (await provider.observe(replace(SPEC, listeners=()))).hazards["shared-pool"]


@pytest.mark.parametrize(
    ("kind", "settings", "check"),
    [
        ("HTTP", {"port": 10256}, HealthCheck(10256, "/")),
        ("HTTPS", {"port": 10256, "requestPath": "/healthz"}, HealthCheck(10256, "/healthz", "HTTPS")),
        ("SSL", {}, HealthCheck(443, "", "SSL")),
        ("TCP", {"port": 80}, HealthCheck(80, "")),
    ],
)
async def test_a_check_is_reported_as_it_is(provider, fake, service, kind, settings, check):
    fake.only("healthChecks").update({"type": kind, f"{kind.lower()}HealthCheck": settings})
    assert (await provider.observe(SPEC)).health_checks == [check]


async def test_a_zone_that_fails_stops_no_other(provider, connect, fake, wire, service):
    await provider.update_targets(SPEC, [A], ())
    await provider.observe(SPEC)
    wire.instead = lambda request: ZONES[0] in request.url.path and Failure(503, "backendError").response()
    seen = await provider.observe(SPEC)
    assert ids(seen.targets) == [A.id, FOREIGN.id] and seen.health.keys() == {FOREIGN.id}
    assert ZONES[0] in seen.warnings[0]
    for add, remove in (([B, C], ()), ((), [A, FOREIGN])):
        with pytest.raises(ProviderError, match="backendError"):
            await provider.update_targets(SPEC, add, remove)
    assert fake.members() == {"a", "c"}
    with pytest.raises(ProviderError, match="backendError"):
        await (await connect()).observe(SPEC)  # its members are not known, and may not read as absent


@pytest.mark.parametrize("may_list_operations", [True, False])
async def test_a_drain_that_a_restart_hides_can_be_cancelled(
    provider, connect, fake, wire, service, may_list_operations
):
    await provider.update_targets(SPEC, [A], ())
    fake.health["a"] = "UNHEALTHY"
    assert not (await (await connect()).observe(SPEC)).partial, "without a drain there is no doubt"
    await provider.update_targets(SPEC, (), [A])
    if not may_list_operations:
        wire.instead = lambda r: r.url.path.endswith("/operations") and Failure(403, "forbidden").response()
    restarted = await connect()
    for _ in range(2):
        assert ids((await restarted.observe(SPEC)).partial) == [A.id]
    await restarted.update_targets(SPEC, [A], ())
    fake.end_drains()
    assert ids((await restarted.observe(SPEC)).targets) == [A.id, FOREIGN.id]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"loadBalancingScheme": "INTERNAL_MANAGED"}, "not that of a passthrough"),
        ({"backends": []}, "no zonal"),
    ],
)
async def test_an_unusable_one_refuses_adds_but_can_be_detached(provider, fake, fields, message):
    fake.made_elsewhere(80, **fields)
    assert message in (await provider.observe(SPEC)).warnings[0]
    with pytest.raises(Refused, match=message):
        await provider.update_targets(SPEC, [A], ())
    await provider.update_targets(SPEC, (), [FOREIGN])
    assert fake.members() == {"foreign"}


async def test_a_zone_without_a_group_rejects_only_its_nodes(provider, fake):
    fake.made_elsewhere(80, zones=ZONES[1:])
    with pytest.raises(TargetRejected, match=f"no endpoint group in {ZONES[0]}") as rejection:
        await provider.update_targets(SPEC, [A, C], [FOREIGN])
    assert rejection.value.ids == {A.id} and fake.members() == {"foreign"}
    await provider.update_targets(SPEC, (), [A, FOREIGN])
    assert fake.members() == set()


async def test_a_missing_instance_is_named(provider, fake, service):
    del fake.instances["b"]
    with pytest.raises(TargetRejected) as rejection:
        await provider.update_targets(SPEC, [A, B], ())
    assert rejection.value.ids == {B.id}


async def test_an_attach_that_fails_late_removes_nothing(provider, fake, service):
    fake.late_failure = lambda method: Failure(400, "INVALID_USAGE", "not in the subnetwork")
    with pytest.raises(TargetRejected, match="not in the subnetwork"):
        await provider.update_targets(SPEC, [A], [FOREIGN])
    assert fake.members() == {"foreign"}


async def test_a_batch_that_is_partly_done_is_finished(provider, fake, service):
    await provider.update_targets(SPEC, [A], ())
    await provider.update_targets(SPEC, [A, B], ())
    assert fake.members() == {"a", "b", "foreign"}
    fake.drop("a")
    await provider.update_targets(SPEC, (), [A, B])
    assert fake.members() == {"foreign"}


async def test_a_removal_needs_no_other_zone_and_no_list(provider, fake, wire, service):
    await provider.update_targets(SPEC, [A], ())
    wire.instead = lambda r: (
        (ZONES[1] in r.url.path or "/list" in r.url.path) and Failure(503, "x").response()
    )
    await provider.update_targets(SPEC, (), [A])
    assert fake.members() == {"foreign"}


async def test_a_drain_shows_until_it_is_over(provider, connect, fake, service):
    await provider.update_targets(SPEC, [A, B], ())
    fake.health["b"] = "UNHEALTHY"
    await provider.update_targets(SPEC, (), [A, B])
    assert ids((await provider.observe(SPEC)).draining) == [A.id, B.id]
    assert ids((await (await connect()).observe(SPEC)).draining) == [A.id], (
        "Google shows only the healthy one"
    )
    await provider.update_targets(SPEC, [B], ())
    fake.end_drains()
    seen = await provider.observe(SPEC)
    assert not seen.draining and ids(seen.targets) == [B.id, FOREIGN.id]


async def test_a_removal_that_fails_late_is_a_member_again_with_a_warning(provider, fake, service):
    await provider.update_targets(SPEC, (), [FOREIGN])
    fake.end_drains(Failure(503, "INTERNAL_ERROR", "try again"))
    seen = await provider.observe(SPEC)
    assert ids(seen.targets) == [FOREIGN.id] and "try again" in seen.warnings[0]


async def test_health_before_the_first_check_and_where_none_is_reported(provider, fake, service):
    await provider.update_targets(SPEC, [A, B], ())
    fake.health |= {"a": "UNKNOWN", "b": None}
    wanted = {A.id: Health.UNHEALTHY, B.id: Health.UNHEALTHY, FOREIGN.id: Health.HEALTHY}
    assert (await provider.observe(SPEC)).health == wanted
    fake.health |= {"a": None, "foreign": None}
    assert (await provider.observe(SPEC)).health == {}


async def test_a_large_group_is_read_in_pages(provider, fake, service):
    fake.page_size = 500
    fake.instances |= {f"n{n}": ZONES[0] for n in range(600)}
    many = [Target(f"{ZONES[0]}/n{n}") for n in range(600)]
    for start in (0, provider.capabilities.batch_size):
        await provider.update_targets(SPEC, many[start : start + 500], ())
    assert ids((await provider.observe(SPEC)).targets) == ids([*many, FOREIGN])
