import itertools
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from lbsync.provider import Busy, HealthCheck, ProviderError, Refused, Target, TargetRejected
from lbsync_providers.aws.ownership import name_of
from tests.providers.aws.account import FOREIGN_RULE, PATH_MTU
from tests.providers.aws.front import Failure
from tests.providers.aws.specs import OWNER, build, certificate, ids, on, spec

WEB = spec()
MOVED = spec(("TCP", 80, 31080))
DNS = spec(("TCP", 53, 30053), ("UDP", 53, 30053))


def lose_reply(front, number):
    """The nth write from now takes effect, but its caller sees a failure."""
    writes = itertools.count(1)

    def after(action):
        if not action.startswith("Describe") and next(writes) == number:
            raise Failure("InternalFailure", status=500)

    front.after = after


async def test_defaults(aws, provider, nodes):
    await build(provider, WEB, nodes)
    balancer, (group,), own = aws.balancer(), aws.groups(), aws.own_group()["GroupId"]
    assert (balancer["Type"], balancer["Scheme"], balancer["SecurityGroups"]) == (
        "network",
        "internal",
        [own],
    )
    assert aws.wiring() == {("TCP", 80): on(30080)}
    assert [group[f"HealthCheck{key}"] for key in ("Protocol", "Port", "Path")] == [
        "HTTP",
        "10256",
        "/healthz",
    ]
    attributes = aws.attributes(group["TargetGroupArn"])
    assert attributes["target_health_state.unhealthy.connection_termination.enabled"] == "false"
    assert attributes["target_health_state.unhealthy.draining_interval_seconds"] == "300"
    assert aws.rules(own) == {("tcp", 80, 80, "0.0.0.0/0"), PATH_MTU}
    assert aws.node_rules() == {(g, "tcp", 10256, 30080, own) for g in (aws.node_group, aws.tagged_group)}
    assert aws.tags(balancer["LoadBalancerArn"]) == {
        "lbsync.io/format": "1",
        "lbsync.io/cluster": "test",
        "lbsync.io/class": "lbsync.io/lb",
        "lbsync.io/uid": "1234",
        "lbsync.io/service": "shop/web",
    }
    assert (
        balancer["LoadBalancerName"] == "lbsync-08a100af793aaf6051"
    )  # existing load balancers are found by this
    assert [each.hostname for each in (await provider.observe(WEB)).ingress] == [balancer["DNSName"]]


async def test_settings_reach_aws_and_are_undone(aws, connect, nodes):
    provider = await connect({"tags": "team=platform", "deregistration-delay": "1m"})
    await build(provider, WEB, nodes)
    annotations = {
        "cross-zone-load-balancing-enabled": "true",
        "proxy-protocol": "*",
        "target-group-attributes": "deregistration_delay.timeout_seconds=20",
        "additional-resource-tags": "team=mine,karpenter.sh/discovery=test",
        "healthcheck-interval": "5",
        "subnets": f"zone-2,{aws.subnets[0]}",
    }
    tuned = spec(
        annotations=annotations, session_affinity="ClientIP", source_ranges=("10.1.0.0/16", "fd00::/8")
    )

    async def apply(wanted):
        assert not (await provider.observe(wanted)).configured
        await provider.ensure(wanted)
        assert (await provider.observe(wanted)).configured
        balancer, (group,) = aws.balancer(), aws.groups()
        attributes = aws.attributes(group["TargetGroupArn"]) | aws.attributes(balancer["LoadBalancerArn"])
        keys = ("load_balancing.cross_zone", "proxy_protocol_v2", "stickiness")
        return (
            {attributes[f"{key}.enabled"] for key in keys},
            attributes["deregistration_delay.timeout_seconds"],
            group["HealthCheckIntervalSeconds"],
            {aws.subnets.index(zone["SubnetId"]) for zone in balancer["AvailabilityZones"]},
            {cidr for _, cidr in aws.clients()},
        )

    assert await apply(tuned) == ({"true"}, "20", 5, {0, 2}, {"10.1.0.0/16"})
    assert await apply(WEB) == ({"false"}, "60", 10, {0, 1, 2}, {"0.0.0.0/0"})
    tags = aws.tags(aws.balancer()["LoadBalancerArn"])
    assert (tags["team"], tags["karpenter.sh/discovery"]) == ("platform", "test")


async def test_a_tenants_tags_stay_off_the_security_group(aws, provider):
    await provider.ensure(spec(annotations={"additional-resource-tags": "karpenter.sh/discovery=test"}))
    assert all(tag["Key"].startswith("lbsync.io/") for tag in aws.own_group()["Tags"])


async def test_tcp_and_udp_share_a_port(aws, provider, nodes):
    await build(provider, spec(("TCP", 53, 30053)), nodes[:2])
    await provider.ensure(DNS)
    own = aws.own_group()["GroupId"]
    assert aws.wiring() == {("TCP_UDP", 53): on(30053, "ab")}
    assert [group["Protocol"] for group in aws.groups()] == ["TCP_UDP"]
    assert aws.rules(own) == {("tcp", 53, 53, "0.0.0.0/0"), ("udp", 53, 53, "0.0.0.0/0"), PATH_MTU}
    assert {rule[1:4] for rule in aws.node_rules()} == {("tcp", 10256, 30053), ("udp", 30053, 30053)}
    assert (await provider.observe(DNS)).configured


async def test_a_node_port_change_survives_a_crash_at_every_write(aws, front, connect, provider, nodes):
    await build(provider, WEB, nodes[:2])
    for number, (wanted, port) in enumerate(itertools.cycle([(MOVED, 31080), (WEB, 30080)]), 1):
        lose_reply(front, number)
        try:
            await provider.ensure(wanted)
            break
        except ProviderError:
            (serving,) = aws.wiring().values()
        assert serving in (on(30080, "ab"), on(31080, "ab"))
        assert any(low <= min(serving)[1] <= high for _, _, low, high, _ in aws.node_rules())
        provider = await connect()
        if not (await provider.observe(wanted)).configured:
            await provider.ensure(wanted)
        assert aws.wiring() == {("TCP", 80): on(port, "ab")}
        assert len(aws.groups()) == len(aws.node_rules()) == 1
    assert number > 8


@pytest.mark.parametrize("then", ["resume", "delete"])
async def test_creation_survives_a_lost_reply_at_every_write(aws, front, provider, then):
    for number in itertools.count(1):
        lose_reply(front, number)
        try:
            await provider.ensure(WEB)
            break
        except ProviderError:
            assert await provider.list_owned(OWNER.cluster, OWNER.class_name) == [OWNER]
        if then == "resume":
            await provider.ensure(WEB)
            assert len(aws.balancers()) == len(aws.groups()) == len(aws.listeners()) == 1
        await provider.delete(OWNER)
        assert aws.plain.leftovers() == []
    assert number > 7


async def test_a_half_filled_group_catches_up_before_it_serves(aws, front, provider, nodes):
    await build(provider, WEB, nodes[:2])
    front.fail("ModifyListener", "InternalFailure")
    with pytest.raises(ProviderError):
        await provider.ensure(MOVED)
    await provider.update_targets(MOVED, nodes[2:], nodes[:1])
    assert aws.wiring() == {("TCP", 80): on(30080, "bc")}
    await provider.ensure(MOVED)
    assert aws.wiring() == {("TCP", 80): on(31080, "bc")}


async def test_a_stopped_instance_holds_up_nothing(aws, front, provider, nodes):
    await build(provider, WEB, nodes)
    front.running.remove(nodes[0].id)
    await provider.ensure(MOVED)
    assert aws.wiring() == {("TCP", 80): on(31080, "bc")}
    with pytest.raises(TargetRejected) as rejected:
        await provider.update_targets(MOVED, nodes[:2], nodes[2:])
    assert rejected.value.ids == {nodes[0].id}
    assert aws.wiring() == {("TCP", 80): on(31080, "bc")}


async def test_target_states(aws, front, provider, nodes):
    both = spec(("TCP", 80, 30080), ("TCP", 443, 30443))
    await build(provider, both, nodes)
    await provider.update_targets(both, (), nodes[:1])
    http, https = (front.targets[group["TargetGroupArn"]] for group in aws.groups())
    http[nodes[1].id, 30080] = "unhealthy.draining"
    https[nodes[1].id, 30443] = "unused"
    del https[nodes[2].id, 30443]
    seen = await provider.observe(both)
    assert [ids(each) for each in (seen.draining, seen.targets, seen.partial)] == [{n.id} for n in nodes]
    assert "a subnet in each zone" in seen.warnings[0]
    assert seen.target_limit == 250
    front.finish_drains()
    assert not (await provider.observe(both)).draining


async def test_the_limit_falls_before_a_port_is_added(connect):
    provider = await connect({"target-quota": "3000"})
    assert (await provider.ensure(WEB)).target_limit == 1000
    assert (await provider.observe(spec(*(("TCP", n, 30000 + n) for n in range(1, 7))))).target_limit == 500


DRIFT = {
    "listener": lambda aws: aws.elb.delete_listener(ListenerArn=aws.listeners()[0]["ListenerArn"]),
    "load balancer": lambda aws: aws.elb.delete_load_balancer(
        LoadBalancerArn=aws.balancer()["LoadBalancerArn"]
    ),
    "node rules": lambda aws: aws.revoke_node_rules(),
    "open door": lambda aws: aws.allow(aws.own_group()["GroupId"], "tcp", 0, 999, "0.0.0.0/0"),
    "security groups": lambda aws: aws.elb.set_security_groups(
        LoadBalancerArn=aws.balancer()["LoadBalancerArn"], SecurityGroups=[aws.node_group]
    ),
    "health check": lambda aws: aws.elb.modify_target_group(
        TargetGroupArn=aws.groups()[0]["TargetGroupArn"], HealthCheckPort="1"
    ),
}


@pytest.mark.parametrize("drift", DRIFT)
async def test_drift_is_repaired(aws, front, provider, nodes, drift):
    def state():
        own, check = aws.own_group()["GroupId"], aws.groups()[0]["HealthCheckPort"]
        return aws.wiring(), aws.node_rules(), aws.rules(own), aws.balancer()["SecurityGroups"], check

    await build(provider, WEB, nodes)
    before = state()
    DRIFT[drift](aws)
    front.calls.clear()
    seen = await provider.observe(WEB)
    assert not (seen and seen.configured) and not front.writes
    await provider.ensure(WEB)
    assert state() == before


async def test_only_icmp_for_path_mtu_discovery_is_kept(aws, provider):
    await provider.ensure(WEB)
    own = aws.own_group()["GroupId"]
    aws.allow(own, "icmp", 3, 4, "10.0.0.0/8")
    assert (await provider.observe(WEB)).configured
    aws.allow(own, "icmp", 8, -1, "0.0.0.0/0")
    await provider.ensure(WEB)
    assert aws.rules(own) == {("tcp", 80, 80, "0.0.0.0/0"), ("icmp", 3, 4, "10.0.0.0/8"), PATH_MTU}


async def test_icmp_does_not_take_a_security_groups_last_rule(aws, provider):
    await provider.ensure(spec(source_ranges=tuple(f"10.0.{n}.0/24" for n in range(60))))
    assert len(aws.rules(aws.own_group()["GroupId"])) == len(aws.clients()) == 60


async def test_the_default_scheme_warns_until_someone_chooses(connect, provider):
    (warning,) = (await provider.ensure(WEB)).warnings
    assert "no scheme was chosen" in warning
    assert not (await provider.observe(spec(annotations={"internal": "true"}))).warnings
    assert not (await (await connect({"scheme": "internal"})).observe(WEB)).warnings


async def test_the_subnets_option_adds_zones_and_only_the_annotation_drops_one(aws, connect, provider):
    def subnets():
        return {aws.subnets.index(zone["SubnetId"]) for zone in aws.balancer()["AvailabilityZones"]}

    await provider.ensure(WEB)
    with pytest.raises(Refused, match="keep one of its subnets"):
        await provider.ensure(spec(annotations={"subnets": "zone-2"}))
    provider = await connect({"subnets": ",".join(aws.subnets[1:]), "scheme": "internal"})
    await provider.ensure(WEB)
    seen = await provider.observe(WEB)
    assert subnets() == {0, 1, 2} and seen.configured and aws.subnets[0] in seen.warnings[0]
    await provider.ensure(spec(annotations={"subnets": "zone-1,zone-2"}))
    assert subnets() == {1, 2} and not (await provider.observe(WEB)).warnings


async def test_what_the_options_do_not_name_needs_a_rule_unless_it_is_in_use(aws, front, connect):
    strict, one, two = await connect({"allow": "other=*"}), certificate("one"), certificate("two")
    asked = {"scheme": "internet-facing", "subnets": aws.subnets[2], "ssl-cert": one}
    for name, value in asked.items():
        with pytest.raises(Refused, match=f"add shop={value} to the provider option allow"):
            await strict.ensure(spec(annotations={name: value}))
    assert not front.writes

    asked["ssl-cert"] = f"{one},{two}"
    lenient = await connect({"allow": "shop=internet-facing,s*=subnet-*,shop=arn:aws:iam:*"})
    await lenient.ensure(spec(annotations=asked))
    assert (await strict.ensure(spec(("TCP", 80, 31080), annotations=asked))).configured
    with pytest.raises(Refused, match="may not use"):
        await strict.ensure(spec(annotations=asked | {"ssl-cert": certificate("three")}))


async def test_a_refused_service_can_still_shut_clients_out_but_lets_no_more_in(aws, connect):
    provider = await connect({"scheme": "internet-facing"})

    async def clients(provider, annotations, *ranges):
        with pytest.raises(Refused):
            await provider.ensure(spec(annotations=annotations, source_ranges=ranges))
        return {cidr for _, cidr in aws.clients()}

    await provider.ensure(WEB)
    assert await clients(await connect(), {}) == {"0.0.0.0/0"}, "a lost option closes nothing"
    unsafe = {"security-groups": "sg-1"}
    assert await clients(provider, unsafe, "10.0.0.0/8", "fd00::/8") == {"10.0.0.0/8"}
    assert await clients(provider, unsafe, "10.1.0.0/16", "192.0.2.0/24") == {"10.1.0.0/16"}
    assert await clients(provider, unsafe) == {"10.1.0.0/16"}
    assert await clients(provider, unsafe | {"internal": "true"}) == set()
    await provider.ensure(WEB)
    assert aws.clients() == {(80, "0.0.0.0/0")}


async def test_someone_elses_target_group_is_unhooked_but_untouched(aws, provider, nodes):
    await build(provider, WEB, nodes)
    theirs = aws.make_group()
    aws.listen(aws.balancer()["LoadBalancerArn"], "TCP", 81, theirs)
    assert ids((await provider.observe(WEB)).targets) == ids(nodes)
    await provider.ensure(WEB)
    assert aws.wiring() == {("TCP", 80): on(30080)}
    await provider.delete(OWNER)
    assert aws.leftovers() == ["web"] and aws.serving(theirs) == {("foreign", 30080)}


@pytest.mark.parametrize(
    ("annotations", "message"),
    [({}, "still internet-facing.*recreate"), ({"ssl-cert": ""}, "without TLS")],
)
async def test_targets_follow_while_the_spec_is_refused(aws, front, provider, nodes, annotations, message):
    await build(provider, spec(annotations={"scheme": "internet-facing"}), nodes[:1])
    refused = spec(annotations=annotations)
    front.calls.clear()
    assert not (await provider.observe(refused)).configured
    with pytest.raises(Refused, match=message):
        await provider.ensure(refused)
    assert not front.writes
    await provider.update_targets(refused, nodes[2:], nodes[:1])
    assert aws.wiring() == {("TCP", 80): on(30080, "c")}
    assert aws.tagged_group in {rule[0] for rule in aws.node_rules()}


async def test_subnets_must_be_given_and_in_the_operators_vpc(aws, front, connect, provider):
    with pytest.raises(Refused, match=f"names 0 subnets in {aws.vpc}"):
        await provider.ensure(spec(annotations={"subnets": aws.other_subnet}))
    with pytest.raises(Refused, match="--provider-option subnets="):
        await (await connect({"subnets": None})).ensure(WEB)
    assert not front.writes


async def test_a_name_alone_is_not_ownership(aws, front, provider):
    aws.make_balancer(name_of(OWNER))
    aws.make_group(f"{name_of(OWNER)}-t30080")
    aws.make_security_group(name_of(OWNER))
    for call in (provider.observe, provider.ensure):
        with pytest.raises(Refused, match="lacks this Service's"):
            await call(WEB)
    await provider.delete(OWNER)
    assert not front.writes
    assert await provider.list_owned(OWNER.cluster, OWNER.class_name) == []


async def test_an_unknown_format_is_left_alone(aws, front, provider):
    await provider.ensure(WEB)
    arn = aws.balancer()["LoadBalancerArn"]
    aws.elb.add_tags(ResourceArns=[arn], Tags=[{"Key": "lbsync.io/format", "Value": "2"}])
    front.calls.clear()
    for call in (provider.observe(WEB), provider.ensure(WEB), provider.delete(OWNER)):
        with pytest.raises(Refused, match="format=2"):
            await call
    assert not front.writes


async def test_a_clones_rule_in_an_unknown_format_is_passed_over(aws, provider, nodes):
    await build(provider, spec(("TCP", 80, 30081), owner=replace(OWNER, cluster="clone")), nodes)
    rules = aws.ec2.describe_security_group_rules()["SecurityGroupRules"]
    tagged = [rule["SecurityGroupRuleId"] for rule in rules if rule.get("Tags")]
    aws.ec2.create_tags(Resources=tagged, Tags=[{"Key": "lbsync.io/format", "Value": "2"}])
    await build(provider, WEB, nodes)
    assert len((await provider.observe(WEB)).targets) == len(nodes)


@pytest.mark.parametrize("action", ["DescribeTargetGroups", "DescribeTags"])
async def test_a_group_that_a_lagging_read_misses_is_no_empty_pool(aws, front, provider, nodes, action):
    await build(provider, WEB, nodes)
    (group,), serve = aws.groups(), getattr(front, f"_{action}")

    def lagging(query, forward):
        if group["TargetGroupArn"] in query.values():
            raise Failure("TargetGroupNotFound")
        return serve(query, forward)

    front.calls.clear()
    with patch.object(front, f"_{action}", lagging), pytest.raises(ProviderError, match="is not shown"):
        await provider.ensure(WEB)
    assert not front.writes


async def test_deletion_takes_only_its_own_rules(aws, provider, nodes):
    other = spec(("TCP", 80, 30081), owner=replace(OWNER, uid="other"))
    await build(provider, other, nodes)
    others_rules = aws.node_rules()
    await build(provider, WEB, nodes)
    await provider.delete(OWNER)
    assert aws.node_rules() == others_rules
    await provider.delete(other.owner)
    assert aws.leftovers() == [] and aws.rules(aws.node_group) == {FOREIGN_RULE}


async def test_an_identical_foreign_rule_serves_and_survives(aws, provider, nodes):
    await provider.ensure(WEB)
    aws.allow(aws.node_group, "tcp", 10256, 30080, aws.own_group()["GroupId"])
    theirs = aws.node_rules()
    await provider.update_targets(WEB, nodes, ())
    assert (await provider.observe(WEB)).configured
    with pytest.raises(ProviderError, match=f"a rule in {aws.node_group}") as failure:
        await provider.delete(OWNER)
    assert not isinstance(failure.value, Busy)
    assert aws.node_rules() == theirs


async def test_a_backend_group_replaces_node_rules(aws, connect, provider, nodes):
    await build(provider, WEB, nodes[:2])
    shared = aws.make_security_group("shared")
    provider = await connect({"backend-security-group": shared})
    await build(provider, spec(health_check=HealthCheck(32000)), nodes)
    assert set(aws.balancer()["SecurityGroups"]) == {shared, aws.own_group()["GroupId"]}
    assert aws.node_rules() == set()
    await provider.delete(OWNER)
    assert aws.leftovers() == ["shared"]


@pytest.mark.parametrize(
    ("action", "code"),
    [("DeleteTargetGroup", "ResourceInUse"), ("DeleteSecurityGroup", "DependencyViolation")],
)
async def test_deletion_waits_for_aws_to_let_go(aws, front, provider, nodes, action, code):
    await build(provider, WEB, nodes)
    front.fail(action, code)
    with pytest.raises(Busy):
        await provider.delete(OWNER)
    await provider.delete(OWNER)
    assert aws.leftovers() == []


async def test_deletion_protection_keeps_everything(aws, provider, nodes):
    await build(provider, spec(annotations={"attributes": "deletion_protection.enabled=true"}), nodes)
    await provider.ensure(WEB)  # it takes an explicit "false" to turn it off
    before = aws.leftovers()
    with pytest.raises(ProviderError, match="deletion protection; turn it off"):
        await provider.delete(OWNER)
    assert aws.leftovers() == before


async def test_many_ports_and_targets_are_batched_and_paged(aws, front, provider):
    many = [Target(f"i-{number:017x}") for number in range(450)]
    front.running |= ids(many)
    front.page_size = 8
    await build(provider, WEB, many)
    assert ids((await provider.observe(WEB)).targets) == ids(many)
    await provider.update_targets(WEB, (), many[1:])
    assert [front.writes.count(action) for action in ("RegisterTargets", "DeregisterTargets")] == [3, 3]
    wide = spec(*(("TCP", n, 30000 + n) for n in range(1, 23)))
    await provider.ensure(wide)
    seen = await provider.observe(wide)
    assert seen.configured and ids(seen.targets) == ids(many[:1])
    await provider.delete(OWNER)
    assert aws.leftovers() == []


async def test_listing_reads_every_page_and_needs_no_security_group(aws, provider, monkeypatch):
    monkeypatch.setattr("lbsync_providers.aws.owned.PAGE_SIZE", 1)
    aws.make_balancer("first")
    await provider.ensure(WEB)
    aws.plain.ec2.delete_security_group(GroupId=aws.own_group()["GroupId"])
    assert await provider.list_owned(OWNER.cluster, OWNER.class_name) == [OWNER]
