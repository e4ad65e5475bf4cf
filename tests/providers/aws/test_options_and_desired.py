"""Options, annotations and provider IDs: no request is made."""

import pytest

from lbsync.provider import ConfigError, HealthCheck, Machine, Refused
from lbsync_providers.aws import AwsProvider
from lbsync_providers.aws.desired import CROSS_ZONE, Desired
from lbsync_providers.aws.options import AwsOptions
from tests.providers.aws.specs import PREFIX, spec


def desired(annotations, options=None):
    return Desired(spec(annotations=annotations), AwsOptions(options or {}))


@pytest.mark.parametrize(
    ("provider_id", "instance"),
    [
        ("aws:///eu-west-1a/i-0abc", "i-0abc"),
        ("aws:////i-0abc", "i-0abc"),
        ("i-0abc", "i-0abc"),
        ("aws:///eu-west-1a/1f2e-3d/fargate-ip-10-0-0-1.eu-west-1.compute.internal", None),
        ("eks-hybrid:///eu-west-1/test/mi-0abc", None),
        ("gce://project/zone/i-0abc", None),
        ("", None),
    ],
)
def test_only_ec2_instances_are_targets(provider_id, instance):
    target = AwsProvider({}).target(
        Machine(name="a", family="IPv4", address="10.0.0.1", provider_id=provider_id)
    )
    assert (target and target.id) == instance


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("subnets", "private-a"),
        ("scheme", "public"),
        ("cross-zone", "yes"),
        ("deregistration-delay", "2h"),
        ("deregistration-delay", "1500ms"),
        ("tags", "team"),
        ("tags", "lbsync.io/uid=1"),
        ("backend-security-group", "nodes"),
        ("target-quota", "0"),
        ("allow", "shop"),
        ("region", "eu-west-1"),
    ],
)
def test_a_wrong_option_is_named(name, value):
    with pytest.raises(ConfigError, match=f"option '?{name}"):
        AwsProvider({name: value})


@pytest.mark.parametrize(
    ("annotations", "default", "scheme"),
    [
        ({}, "internet-facing", "internet-facing"),
        ({"scheme": "internet-facing"}, "internal", "internet-facing"),
        ({"scheme": "internal", "internal": "false"}, "internet-facing", "internal"),
        ({"internal": "True"}, "internet-facing", "internal"),
        ({"internal": "0.0.0.0/0"}, "internet-facing", "internal"),
        ({"internal": "false"}, "internal", "internet-facing"),
    ],
)
def test_scheme(annotations, default, scheme):
    assert desired(annotations, {"scheme": default}).scheme == scheme


@pytest.mark.parametrize(
    "annotations",
    [
        {"ssl-cert": "my-certificate"},
        {"security-groups": "sg-1"},
        {"security-group-prefix-lists": "pl-1"},
        {"proxy-protocol-per-target-group": "80"},
        {"eip-allocations": "eipalloc-1"},
        {"private-ipv4-addresses": "10.0.0.9"},
        {"alpn-policy": "HTTP2Only"},
        {"scheme": "private"},
        {"internal": "yes"},
        {"scheme": "internet-facing", "internal": "true"},
        {"proxy-protocol": "true"},
        {"attributes": "load_balancing.cross_zone.enabled=maybe"},
        {"target-group-attributes": "deregistration_delay.timeout_seconds=3601"},
        {"target-group-attributes": "proxy_protocol_v2.enabled"},
        {"healthcheck-timeout": "11"},
        {"healthcheck-interval": "\N{SUPERSCRIPT TWO}"},
        {"additional-resource-tags": "lbsync.io/uid=theirs"},
        {"additional-resource-tags": "elbv2.k8s.aws/cluster=test"},
        {"additional-resource-tags": "kubernetes.io/service-name=shop/cart"},
        {"additional-resource-tags": "a=<b>"},
    ],
    ids=str,
)
def test_unsafe_or_invalid_annotations_are_refused_by_name(annotations):
    with pytest.raises(Refused, match=PREFIX + next(iter(annotations))):
        desired(annotations)


def test_other_unsupported_annotations_are_warnings():
    harmless = {
        "type": "external",
        "nlb-target-type": "instance",
        "alpn-policy": "None",
    }
    ignored = {
        "name": "theirs",
        "attributes": "access_logs.s3.enabled=true,load_balancing.cross_zone.enabled=true",
    }
    drawn = desired(harmless | ignored)
    assert drawn.balancer_attributes == {CROSS_ZONE: "true"}
    assert [warning.partition(" is not")[0] for warning in drawn.warnings] == [
        f"access_logs.s3.enabled in {PREFIX}attributes",
        f"annotation {PREFIX}name",
    ]


@pytest.mark.parametrize(
    ("annotations", "limit"),
    [
        ({"scheme": "x" * 200_000}, "8192 characters"),
        ({"scheme": "x\n" * 4000}, "not one of"),
        ({"subnets": ",".join(f"s{n}" for n in range(21))}, "at most 20"),
        ({"additional-resource-tags": ",".join(f"k{n}=v" for n in range(45))}, "at most 44"),
    ],
    ids=["length", "text", "subnets", "tags"],
)
def test_an_annotation_past_its_limit_gets_a_short_refusal(annotations, limit):
    with pytest.raises(Refused, match=limit) as refusal:
        desired(annotations)
    assert len(str(refusal.value)) < 500 and str(refusal.value).isprintable()


def test_a_service_past_the_limits_of_an_nlb_is_refused_before_any_request():
    ports = [("TCP", n, 30000 + n) for n in range(1, 52)]
    with pytest.raises(Refused, match="at most 50"):
        Desired(spec(*ports), AwsOptions({}))
    ranges = tuple(f"10.0.{n}.0/24" for n in range(21))
    with pytest.raises(Refused, match="at most 1000"):
        Desired(spec(*ports[:50], source_ranges=ranges), AwsOptions({}))


def test_warnings_are_few_and_plain():
    keys = ",".join(f"k\x1b\n{n}=v" for n in range(500))
    warnings = desired({f"unknown-{n}": "x" for n in range(5000)} | {"attributes": keys}).warnings
    assert len(warnings) == 21 and "5480 more" in warnings[-1] and all(map(str.isprintable, warnings))


def test_a_timeout_is_sent_below_its_interval():
    drawn = desired({"healthcheck-timeout": "10"})
    assert drawn.health_checks[30080]["HealthCheckTimeoutSeconds"] == 9


def test_a_node_port_check_of_a_service_with_only_udp_warns():
    drawn = Desired(spec(("UDP", 53, 30053), health_check=HealthCheck(30053, "")), AwsOptions({}))
    check = drawn.health_checks[30053]
    assert (check["HealthCheckProtocol"], check["HealthCheckPort"]) == ("TCP", "30053")
    assert "cannot check a UDP port" in drawn.warnings[0]


def test_udp_groups_get_no_attribute_that_is_for_tcp_alone():
    drawn = desired({"target-group-attributes": "preserve_client_ip.enabled=false"})
    assert drawn.attributes("TCP")["preserve_client_ip.enabled"] == "false"
    assert not [key for key in drawn.attributes("TCP_UDP") if key.startswith(("preserve", "target_health"))]


def test_ipv6_source_ranges_alone_admit_nobody():
    drawn = Desired(spec(source_ranges=("fd00::/8",)), AwsOptions({}))
    assert drawn.source_ranges == () and "no client can connect" in drawn.warnings[0]


def test_tcp_and_udp_on_one_port_need_one_node_port():
    with pytest.raises(Refused, match="the same nodePort"):
        Desired(spec(("TCP", 53, 30053), ("UDP", 53, 31053)), AwsOptions({}))


@pytest.mark.parametrize(
    ("fields", "options", "cross_zone", "client_ip"),
    [
        ({}, {}, "false", "false"),
        ({}, {"scheme": "internet-facing"}, "false", "true"),
        ({"session_affinity": "ClientIP"}, {}, "false", "true"),
        ({"annotations": {"target-group-attributes": "preserve_client_ip.enabled=1"}}, {}, "false", "true"),
        ({"local": True}, {}, "true", "true"),
        ({"local": True}, {"cross-zone": "false"}, "false", "true"),
    ],
)
def test_defaults_that_follow_the_service(fields, options, cross_zone, client_ip):
    drawn = Desired(spec(**fields), AwsOptions(options))
    assert drawn.balancer_attributes[CROSS_ZONE] == cross_zone
    assert drawn.attributes("TCP")["preserve_client_ip.enabled"] == client_ip
