"""What the adapter asks of AWS: how much, with which permissions, and what a failure says."""

import re
import socket
from pathlib import Path

import pytest
from msgspec.structs import replace

import lbsync_providers.aws
from lbsync.provider import ConfigError, HealthCheck, ProviderError, Refused, Throttled, permits
from lbsync_providers._kit import cache
from tests.providers.aws.front import ALLOWED, DEPENDENT, POLICY
from tests.providers.aws.specs import OWNER, build, certificate, ids, on, spec

WEB = spec()
READ_TARGETS = "elasticloadbalancing:DescribeTargetHealth"


async def test_the_policy_covers_exactly_the_calls_made_and_each_has_a_permit(aws, front, connect, nodes):
    issued = []

    async def issue(write):
        issued.append(write)

    token = permits.issuer.set(issue)
    try:
        tls = {"ssl-cert": f"{certificate('a')},{certificate('b')}"}
        await build(await connect(), spec(("TCP", 80, 30080), ("TCP", 81, 30081), annotations=tls), nodes)
        provider = await connect({"backend-security-group": aws.node_group, "cross-zone": "true"})
        annotations = {"subnets": "zone-1,zone-2", "ssl-cert": certificate("a")}
        changed = spec(("TCP", 80, 30081), annotations=annotations, health_check=HealthCheck(32000))
        await provider.ensure(changed)
        await provider.update_targets(changed, (), nodes[:1])
        await provider.delete(OWNER)
    finally:
        permits.issuer.reset(token)
    dependent = (DEPENDENT.get(call.partition(":")[2], ()) for call in front.calls)
    assert set(front.calls).union(*dependent) == ALLOWED
    assert issued == [":Describe" not in call for call in front.calls]

    source = "".join(path.read_text() for path in Path(lbsync_providers.aws.__file__).parent.glob("*.py"))
    in_source = re.findall(r'\.(elb|ec2)(?:_list|_existing)?\(\s*"(\w+)"', source)
    assert {f"{api.replace('elb', 'elasticloadbalancing')}:{name}" for api, name in in_source} == set(
        front.calls
    )


async def test_two_statements_are_enough_to_attach(aws, front, connect, nodes):
    kept = [each for each in POLICY["Statement"] if each["Sid"] in ("Read", "AttachedTargets")]
    front.allowed = {action for statement in kept for action in statement["Action"]}
    provider, arn = await connect({"subnets": None}), aws.make_group(foreign=False)
    attached = spec(attach=arn, local=True, health_check=HealthCheck(32000))
    await provider.observe(attached)
    await provider.update_targets(attached, nodes, ())
    await provider.update_targets(attached, (), nodes[:1])
    assert aws.serving(arn) == on(30080, "bc")
    assert await provider.list_owned(OWNER.cluster, OWNER.class_name) == []


async def test_paging_ends(front, provider, monkeypatch):
    monkeypatch.setattr("lbsync_providers._kit.replies.MAX_PAGES", 5)
    front.canned["DescribeLoadBalancers"] = "<NextMarker>1</NextMarker>"
    with pytest.raises(ProviderError, match="5 pages"):
        await provider.observe(WEB)
    front.canned.clear()
    assert await provider.observe(WEB) is None


async def test_paging_in_ec2_ends_too(front, provider, monkeypatch):
    monkeypatch.setattr("lbsync_providers._kit.replies.MAX_PAGES", 5)
    front.canned["DescribeSecurityGroups"] = "<nextToken>1</nextToken>"
    with pytest.raises(ProviderError, match="5 pages"):
        await provider.list_owned(OWNER.cluster, OWNER.class_name)


@pytest.mark.parametrize(("attach", "full_read"), [(False, 9), (True, 4)])
async def test_request_counts(aws, front, provider, nodes, attach, full_read):
    wanted = spec(attach=aws.make_group()) if attach else WEB
    if not attach:
        await provider.ensure(wanted)
    await provider.update_targets(wanted, nodes, ())
    front.calls.clear()
    await provider.observe(wanted)
    assert len(front.calls) == full_read and not front.writes
    front.calls.clear()
    await provider.update_targets(wanted, (), nodes[:1])
    await provider.update_targets(wanted, nodes[:1], ())
    assert len(front.calls) == 2


async def test_a_large_fleet_reads_only_targets_until_a_hint_or_its_turn(
    aws, front, provider, nodes, monkeypatch
):
    monkeypatch.setattr(cache, "ALWAYS_READ_UP_TO", 0)
    monkeypatch.setattr(cache, "monotonic", lambda: 0)
    await build(provider, WEB, nodes)
    (entries,) = front.targets.values()

    async def reads_only_targets(wanted=WEB):
        front.calls.clear()
        await provider.observe(wanted)
        return front.calls == [READ_TARGETS]

    del entries[nodes[0].id, 30080]
    assert await reads_only_targets()
    assert ids((await provider.observe(WEB)).targets) == ids(nodes[1:])
    monkeypatch.setattr(cache, "monotonic", lambda: cache.SECONDS_PER_FULL_READ)
    assert [await reads_only_targets() for _ in range(2)] == [False, True]
    assert not await reads_only_targets(spec(source_ranges=("10.0.0.0/8",)))
    assert [await reads_only_targets() for _ in range(2)] == [False, True]

    aws.elb.delete_load_balancer(LoadBalancerArn=aws.balancer()["LoadBalancerArn"])
    entries.update(dict.fromkeys(entries, "unused"))
    assert await provider.observe(WEB) is None


def test_600_services_resync_within_the_default_budget(monkeypatch):
    remembered, requests = cache.Cache(), []
    specs = [spec(owner=replace(OWNER, uid=str(number))) for number in range(600)]
    for now in range(0, 7200, 120):
        monkeypatch.setattr(cache, "monotonic", lambda now=now: now)
        for each in specs:
            if remembered.trusted(each):
                requests.append(1)
            else:
                requests.append(9)
                remembered.keep(each, "read", settled=True)
    assert requests.count(9) == 3 * 600
    assert sum(requests) / 7200 < lbsync_providers.aws.AwsProvider.capabilities.rate


@pytest.mark.parametrize(
    ("code", "status", "kind", "text"),
    [
        ("Throttling", 400, Throttled, "throttled"),
        ("ThrottlingException", 400, Throttled, "throttled"),
        ("RequestLimitExceeded", 503, Throttled, "throttled"),
        ("ServiceUnavailable", 503, ProviderError, "ServiceUnavailable: details"),
        ("TooManyTargets", 400, Refused, "details; lower the option target-quota"),
        ("AccessDenied", 403, ConfigError, "elasticloadbalancing:DescribeLoadBalancers; grant"),
        ("SignatureDoesNotMatch", 403, ConfigError, "credentials were rejected"),
    ],
)
async def test_a_failure_is_one_request_and_never_absence(front, provider, code, status, kind, text):
    front.fail("DescribeLoadBalancers", code, "details\n", status, times=5)
    front.calls.clear()
    with pytest.raises(kind, match=text) as failure:
        await provider.observe(WEB)
    assert len(front.calls) == 1
    assert "\n" not in str(failure.value) and (kind is not ConfigError or "details" not in str(failure.value))


async def test_a_denial_names_the_action_that_aws_names(front, provider):
    front.fail("CreateLoadBalancer", "AccessDenied", "User: x is not authorized to perform: ec2:DescribeVpcs")
    text = (
        "not allowed to call ec2:DescribeVpcs; grant the role that action, which AWS needs for .*CreateLoadB"
    )
    with pytest.raises(ConfigError, match=text):
        await provider.ensure(WEB)


@pytest.mark.parametrize(
    ("env", "text"),
    [
        ({"AWS_REGION": None}, "set AWS_REGION"),
        ({"AWS_REGION": "eu west"}, "malformed"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1"}, "malformed"),
        ({"AWS_PROFILE": "nobody"}, "AWS_PROFILE"),
        ({"AWS_ACCESS_KEY_ID": None}, "no complete credentials"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "no complete credentials"),
    ],
    ids=str,
)
async def test_a_bad_environment_says_what_to_set(connect, env, text):
    with pytest.raises(ConfigError, match=text):
        await connect(**env)


async def test_options_are_checked_against_the_account(aws, connect):
    for options, text in (
        ({"subnets": "subnet-0123"}, "'subnet-0123' names 0 subnets in eu-west-1"),
        ({"subnets": f"{aws.subnets[1]},{aws.other_subnet}"}, "one VPC"),
        ({"backend-security-group": "sg-0123"}, "there is no sg-0123"),
    ):
        with pytest.raises(ConfigError, match=text):
            await connect(options)


async def test_an_unreachable_endpoint_is_worth_retrying_and_leaks_nothing(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ProviderError, match="no usable reply") as failure:
            await connect(AWS_ENDPOINT_URL=f"http://127.0.0.1:{closed.getsockname()[1]}/hunter2")
    assert not isinstance(failure.value, ConfigError) and "hunter2" not in str(failure.value)
