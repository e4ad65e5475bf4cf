"""Target health, and the checks that decide it."""

import pytest

from lbsync.core.decide.checks import health_check_mismatch
from lbsync.provider import Health, HealthCheck
from tests.providers.aws.account import RESETS
from tests.providers.aws.specs import build, ids, spec

TWO_PORTS = (("TCP", 80, 30080), ("TCP", 443, 30443))
LOCAL = {"local": True, "health_check": HealthCheck(32000)}


def checks(aws):
    return {group["Port"]: (group["HealthCheckProtocol"], group["HealthCheckPort"]) for group in aws.groups()}


async def test_a_target_is_healthy_only_when_every_group_says_so(aws, front, provider, nodes):
    both, a = spec(*TWO_PORTS), nodes[0].id
    await build(provider, both, nodes[:2])
    https = front.targets[aws.groups()[1]["TargetGroupArn"]]
    for state, expected in {
        "healthy": Health.HEALTHY,
        "initial": Health.UNHEALTHY,
        "unhealthy": Health.UNHEALTHY,
        "unhealthy.draining": Health.UNHEALTHY,
        "unused": Health.UNHEALTHY,
        "unused Target.InvalidState": Health.UNHEALTHY,
        "draining": Health.UNHEALTHY,
        "unavailable": None,
    }.items():
        https[a, 30443] = state
        health = (await provider.observe(both)).health
        assert (health.get(a), health[nodes[1].id]) == (expected, Health.HEALTHY), state


async def test_a_group_that_gets_no_traffic_has_no_say(aws, front, provider, nodes):
    used, spare = aws.make_group("used", foreign=False), aws.make_group("spare", foreign=False)
    attached, a = spec(attach=f"{used},{spare}"), nodes[0].id
    await provider.update_targets(attached, nodes[:1], ())
    front.targets[spare][a, 30080] = "unused"
    assert (await provider.observe(attached)).health == {a: Health.HEALTHY}
    front.targets[used][a, 30080] = "unused"
    assert (await provider.observe(attached)).health == {a: Health.UNHEALTHY}


async def test_an_old_node_port_says_nothing_for_the_new_one(aws, provider, nodes):
    arn = aws.make_group(foreign=False)
    await provider.update_targets(spec(attach=arn), nodes[:1], ())
    seen = await provider.observe(spec(("TCP", 80, 31080), attach=arn))
    assert seen.health == {nodes[0].id: Health.UNHEALTHY}


async def test_a_deregistered_target_that_also_fails_its_check_is_draining(aws, front, provider, nodes):
    arn = aws.make_group(foreign=False)
    front.targets[arn][nodes[0].id, 30080] = "unhealthy.draining Target.DeregistrationInProgress"
    seen = await provider.observe(spec(attach=arn))
    assert (ids(seen.targets), ids(seen.draining)) == (set(), {nodes[0].id})


async def test_a_load_balancer_that_is_starting_is_not_blamed(aws, front, provider, nodes):
    wanted, front.new_state = spec(annotations={"scheme": "internal"}), "unused"
    await build(provider, wanted, nodes)
    front.provisioning = True
    seen = await provider.observe(wanted)
    assert not seen.warnings and not seen.health
    front.provisioning = False
    assert "a subnet in each zone" in (await provider.observe(wanted)).warnings[0]


async def test_each_kind_of_check(aws, provider, nodes):
    ports = (*TWO_PORTS, ("UDP", 53, 30053))
    for check, expected in (
        (HealthCheck(10256, "/livez"), dict.fromkeys((30080, 30443, 30053), ("HTTP", "10256"))),
        (HealthCheck(30080, ""), {30080: ("TCP", "30080"), 30443: ("TCP", "30443"), 30053: ("TCP", "30080")}),
        (HealthCheck(10256), dict.fromkeys((30080, 30443, 30053), ("HTTP", "10256"))),
    ):
        wanted = spec(*ports, health_check=check)
        await build(provider, wanted, nodes[:1])
        assert checks(aws) == expected
        assert not check.path or {group["HealthCheckPath"] for group in aws.groups()} == {check.path}
        lowest = min(int(port) for _, port in expected.values())
        assert {rule[1:4] for rule in aws.node_rules()} == {("tcp", lowest, 30443), ("udp", 30053, 30053)}
        assert (await provider.observe(wanted)).configured


async def test_proxy_protocol_leaves_targets_healthy_at_every_step(aws, front, provider, nodes):
    await build(provider, spec(*TWO_PORTS, **LOCAL), nodes)
    failing = []
    front.after = lambda action: failing.extend(filter(front.fails_every_check, list(front.targets)))
    proxied = spec(*TWO_PORTS, annotations={"proxy-protocol": "*"}, **LOCAL)
    await provider.ensure(proxied)
    seen = await provider.observe(proxied)
    assert seen.configured and set(seen.health.values()) == {Health.HEALTHY}
    assert checks(aws) == {30080: ("TCP", "30080"), 30443: ("TCP", "30443")}
    assert any("preStop" in warning for warning in seen.warnings)
    await provider.ensure(spec(*TWO_PORTS, **LOCAL))
    assert set(checks(aws).values()) == {("HTTP", "32000")} and not failing


@pytest.mark.parametrize(
    ("check", "advice"),
    [
        (
            {"HealthCheckProtocol": "HTTP", "HealthCheckPort": "32000", "HealthCheckPath": "/healthz"},
            "fails every check",
        ),
        ({"HealthCheckProtocol": "TCP"}, "preStop"),
    ],
)
async def test_an_attached_group_with_proxy_protocol_is_not_sent_to_kube_proxy(aws, provider, check, advice):
    arn = aws.make_group(**check)
    aws.set_attribute(arn, "proxy_protocol_v2.enabled", "true")
    aws.set_attribute(arn, RESETS, "false")
    attached = spec(attach=arn, **LOCAL)
    seen = await provider.observe(attached)
    assert [advice in warning for warning in seen.warnings] == [True]
    assert health_check_mismatch(attached, seen) is None and seen.blind_check == (advice != "preStop")


async def test_an_attached_group_that_resets_connections_is_named(aws, provider):
    arn = aws.make_group()
    aws.set_attribute(arn, RESETS, "true")
    (warning,) = (await provider.observe(spec(attach=arn))).warnings
    assert f"{RESETS}=false" in warning


async def test_proxy_protocol_with_only_udp_leaves_the_choice_of_hosts_to_lbsync(provider):
    udp, proxied = ("UDP", 53, 30053), {"annotations": {"proxy-protocol": "*"}}
    assert not (await provider.ensure(spec(udp, **LOCAL))).blind_check
    assert (await provider.ensure(spec(udp, **proxied, **LOCAL))).blind_check
    assert not (await provider.ensure(spec(udp, TWO_PORTS[0], **proxied, **LOCAL))).blind_check


@pytest.mark.parametrize(("protocol", "path"), [("HTTP", "/"), ("HTTPS", "/healthz")])
async def test_an_attached_check_is_reported_whole(aws, provider, protocol, path):
    arn = aws.make_group(HealthCheckProtocol=protocol, HealthCheckPort="10256", HealthCheckPath=path)
    assert (await provider.observe(spec(attach=arn))).health_checks == [HealthCheck(10256, path, protocol)]
