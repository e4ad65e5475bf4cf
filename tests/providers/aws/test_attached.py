from contextlib import suppress

import pytest

from lbsync.provider import Busy, HealthCheck, Refused
from lbsync_providers.aws import AwsProvider
from tests.providers.aws.account import RESETS
from tests.providers.aws.specs import OWNER, build, ids, on, spec

ARN = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/gone/0123456789abcdef"
TWO_PORTS = (("TCP", 80, 30080), ("TCP", 443, 30443))


def test_every_spelling_names_the_same_pools():
    other = ARN.replace("gone", "other")
    assert AwsProvider({}).pools(f" {ARN}=80 , {other},{other},") == (ARN, other)


@pytest.mark.parametrize(
    "value", ["", ",", "web", f"{ARN}=http", f"{ARN}=80,{ARN}=81", ARN.replace("targetgroup", "loadbalancer")]
)
def test_malformed_values_are_refused(value):
    with pytest.raises(Refused, match=r"lbsync\.io/attach"):
        AwsProvider({}).pools(value)


@pytest.mark.parametrize(
    ("ports", "group", "listener", "suffix", "expected"),
    [
        (TWO_PORTS, ("TCP", 30080), None, "=443", 30443),
        (TWO_PORTS, ("TCP", 30443), ("TCP", 80), "", 30443),
        (TWO_PORTS[:1], ("HTTP", 1), None, "", 30080),
        (TWO_PORTS, ("TCP", 1), ("TCP", 443), "", 30443),
        (TWO_PORTS, ("TCP", 80), ("TLS", 443), "", 30080),
        ((("TCP", 53, 30053), ("UDP", 53, 31053)), ("UDP", 53), None, "", 31053),
        (TWO_PORTS, ("TCP", 1), ("TLS", 443), "", "write one of =80, =443"),
        (TWO_PORTS, ("TCP", 80), ("TCP", 443), "", "write one of =80, =443"),
        (TWO_PORTS, ("TCP", 30080), None, "=81", "write one of =80, =443"),
        (TWO_PORTS, ("TCP_UDP", 30080), None, "", "is TCP_UDP, and no Service port is"),
    ],
)
async def test_which_node_port_a_group_gets(aws, provider, nodes, ports, group, listener, suffix, expected):
    arn = aws.make_group(protocol=group[0], port=group[1], foreign=False)
    if listener:
        aws.make_balancer("theirs", (*listener, arn))
    attached = spec(*ports, attach=arn + suffix)
    if isinstance(expected, int):
        await provider.update_targets(attached, nodes, ())
        assert aws.serving(arn) == on(expected)
    else:
        assert expected in (await provider.observe(attached)).warnings[0]
        with pytest.raises(Refused, match=expected):
            await provider.update_targets(attached, nodes, ())
        assert aws.serving(arn) == set()


async def test_several_groups(aws, front, provider, nodes):
    http = aws.make_group(
        "http", HealthCheckProtocol="HTTP", HealthCheckPort="32000", HealthCheckPath="/healthz"
    )
    https = aws.make_group("https", 30443, foreign=False)
    aws.make_balancer("theirs", ("TCP", 80, http), ("TCP", 443, https))
    for arn in (http, https):
        aws.set_attribute(arn, RESETS, "false")
    attached = spec(*TWO_PORTS, attach=f"{http},{https},{ARN}")
    await provider.update_targets(attached, nodes, ())
    assert (aws.serving(http), aws.serving(https)) == (on(30080) | {("foreign", 30080)}, on(30443))
    seen = await provider.observe(attached)
    assert (ids(seen.targets), ids(seen.partial)) == (ids(nodes), {aws.instances["foreign"]})
    assert list(seen.health_checks) == [HealthCheck(32000), HealthCheck(30443, "")]
    assert seen.target_limit == 250
    assert seen.warnings == [f"{ARN} does not exist; remove it from lbsync.io/attach"]

    # A dropped Service port must not send its group's traffic to the port that is left.
    shrunk = spec(TWO_PORTS[0], attach=attached.attach)
    with pytest.raises(Refused, match="https"):
        await provider.update_targets(shrunk, nodes, nodes[:1])
    assert aws.serving(https) == on(30443)
    await provider.update_targets(shrunk, (), nodes)
    assert (aws.serving(http), aws.serving(https)) == ({("foreign", 30080)}, set())
    assert set(front.writes) == {"RegisterTargets", "DeregisterTargets"}


async def test_the_old_node_port_stays_until_the_new_one_is_checked(aws, front, connect, provider, nodes):
    arn, foreign = aws.make_group(), {("foreign", 30080)}
    await provider.update_targets(spec(attach=arn), nodes, ())
    moved = spec(("TCP", 80, 31080), attach=arn)
    front.new_state = "initial"
    with pytest.raises(Busy):
        await provider.update_targets(moved, nodes[:2], nodes[2:])
    assert aws.serving(arn) == on(30080, "ab") | on(31080, "ab") | foreign

    front.targets[arn].update({(node.id, 31080): "healthy" for node in nodes[:2]})
    restarted = await connect()
    assert ids((await restarted.observe(moved)).partial) >= ids(nodes[:2])
    await restarted.update_targets(moved, nodes[:2], ())
    assert aws.serving(arn) == on(31080, "ab") | foreign
    seen = await restarted.observe(moved)
    assert (ids(seen.targets), ids(seen.draining)) == (ids(nodes[:2]), ids(nodes[2:]))


async def test_a_full_group_changes_node_port_in_steps(aws, front, provider, nodes):
    arn, front.quota = aws.make_group(foreign=False), 3
    await provider.update_targets(spec(attach=arn), nodes, ())
    moved, front.new_state = spec(("TCP", 80, 31080), attach=arn), "initial"
    for attempt in range(1, 20):
        seen = await provider.observe(moved)
        with suppress(Busy, Refused):
            await provider.update_targets(moved, [n for n in nodes if n.id not in ids(seen.targets)], ())
        assert "healthy" in front.targets[arn].values()
        if attempt % 3 == 0:  # AWS is slower than the retries
            front.finish_drains()
            front.targets[arn] = dict.fromkeys(front.targets[arn], "healthy")
    assert aws.serving(arn) == on(31080)


async def test_a_node_port_change_does_not_empty_plain_moto(aws, connect, nodes):
    provider, arn = await connect(AWS_ENDPOINT_URL=aws.plain.url), aws.plain.make_group(foreign=False)
    for port in (30080, 31080):
        await provider.update_targets(spec(("TCP", 80, port), attach=arn), nodes, ())
        assert aws.plain.serving(arn) == on(port)


async def test_a_group_that_lbsync_owns_cannot_be_captured_or_emptied(aws, front, provider, nodes):
    await build(provider, spec(), nodes[:2])
    thief = spec(("TCP", 80, 31080), attach=aws.groups()[0]["TargetGroupArn"])
    front.calls.clear()
    assert (await provider.observe(thief)).owner == OWNER
    with pytest.raises(Refused, match="owned by lbsync"):
        await provider.update_targets(thief, nodes, ())
    await provider.update_targets(thief, (), nodes)
    assert not front.writes


async def test_other_target_types_and_regions_are_refused(aws, provider, nodes):
    with pytest.raises(Refused, match="target type ip"):
        await provider.update_targets(spec(attach=aws.make_group(foreign=False, TargetType="ip")), nodes, ())
    with pytest.raises(Refused, match="not in eu-west-1"):
        await provider.observe(spec(attach=ARN.replace("eu-west-1", "us-east-2")))
