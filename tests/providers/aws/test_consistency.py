"""AWS shows a change, and lets go of a resource, only after a while."""

import pytest

from lbsync.provider import Busy, ConfigError, ProviderError, Refused
from tests.providers.aws.front import Failure
from tests.providers.aws.specs import OWNER, build, on, spec

WEB = spec()
LISTS = ("DescribeLoadBalancers", "DescribeTargetGroups", "DescribeSecurityGroups", "DescribeTags")


@pytest.mark.parametrize("unseen", [LISTS, *((each,) for each in LISTS)], ids="+".join)
async def test_deletion_does_not_trust_a_read_that_lacks_what_was_just_made(aws, front, provider, unseen):
    await provider.ensure(WEB)
    front.unseen = set(unseen)
    with pytest.raises(Busy):
        await provider.delete(OWNER)
    front.unseen = set()
    assert await provider.list_owned(OWNER.cluster, OWNER.class_name) == [OWNER]
    await provider.delete(OWNER)
    assert aws.leftovers() == []


async def test_a_creation_with_no_reply_is_waited_for_but_not_for_ever(front, provider, monkeypatch):
    def lose_reply(action):
        if action == "CreateSecurityGroup":
            raise Failure("InternalFailure", status=500)

    front.after, front.unseen = lose_reply, {"DescribeSecurityGroups"}
    with pytest.raises(ProviderError):
        await provider.ensure(WEB)
    with pytest.raises(Busy):
        await provider.delete(OWNER)
    monkeypatch.setattr("lbsync_providers.aws.consistency.LAG_SECONDS", 0)
    await provider.delete(OWNER)


async def test_a_creation_that_aws_denied_is_not_waited_for(aws, front, provider):
    front.fail("CreateLoadBalancer", "AccessDenied")
    with pytest.raises(ConfigError):
        await provider.ensure(WEB)
    await provider.delete(OWNER)
    assert aws.leftovers() == []


async def test_a_new_security_group_may_be_unknown_for_a_moment(front, provider):
    front.fail("CreateLoadBalancer", "InvalidSecurityGroup")
    with pytest.raises(Busy):
        await provider.ensure(WEB)
    assert (await provider.ensure(WEB)).configured


@pytest.mark.parametrize(
    ("action", "code", "cause"),
    [
        ("DeleteLoadBalancer", "ResourceInUse", "endpoint service"),
        ("DeleteSecurityGroup", "DependencyViolation", "network interface"),
    ],
)
async def test_a_wait_names_what_may_hold_it_up(front, provider, action, code, cause):
    await provider.ensure(WEB)
    front.fail(action, code)
    with pytest.raises(Busy, match=cause) as busy:
        await provider.delete(OWNER)
    assert busy.value.retry_after is None


async def test_a_subnet_is_swapped_within_its_zone_in_two_steps(aws, front, provider, nodes):
    def subnets():
        return {zone["SubnetId"] for zone in aws.balancer()["AvailabilityZones"]}

    def using(*ids):
        return spec(annotations={"subnets": ",".join(ids)})

    twins = [aws.make_subnet(aws.vpc, number) for number in (3, 4, 5)]
    await build(provider, using(*aws.subnets), nodes)
    with pytest.raises(Refused, match="keep one of its subnets"):
        await provider.ensure(using(*twins))
    assert subnets() == set(aws.subnets)

    swapped, front.slow_zones = using(twins[0], *aws.subnets[1:]), True
    for _ in range(2):
        with pytest.raises(Busy) as busy:
            await provider.ensure(swapped)
        assert busy.value.retry_after is None  # which would hold up the targets too
        assert subnets() == set(aws.subnets[1:])
    await provider.update_targets(swapped, (), nodes[:1])
    assert aws.wiring() == {("TCP", 80): on(30080, "bc")}
    front.leaving_zones.clear()
    await provider.ensure(swapped)
    assert subnets() == {twins[0], *aws.subnets[1:]}
