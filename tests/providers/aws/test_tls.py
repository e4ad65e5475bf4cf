"""TLS listeners, from the annotations that ingress-nginx's manifests for AWS use."""

import pytest
from msgspec.structs import replace

from lbsync.provider import HealthCheck, ProviderError, Refused
from lbsync_providers.aws.desired import Desired
from lbsync_providers.aws.options import AwsOptions
from tests.providers.aws.front import Failure
from tests.providers.aws.specs import PREFIX, build, certificate, on, spec

ONE, TWO, THREE = map(certificate, ("one", "two", "three"))
PORTS = (("TCP", 80, 30080), ("TCP", 443, 30443))
STOCK = {"type": "nlb", "cross-zone-load-balancing-enabled": "true"}
STOCK_PLAIN = STOCK | {"backend-protocol": "tcp"}
STOCK_TLS = STOCK | {"ssl-cert": ONE, "ssl-ports": "https", "connection-idle-timeout": "60"}


def ingress(annotations, ports=PORTS):
    names = {"http": 80, "https": 443}
    return spec(
        *ports, annotations=annotations, port_names=names, local=True, health_check=HealthCheck(32000)
    )


async def test_the_stock_manifests_of_ingress_nginx(aws, connect, nodes):
    provider = await connect({"scheme": "internet-facing"})
    groups = set()
    for annotations, protocol in ((STOCK_TLS, "TLS"), (STOCK_PLAIN, "TCP"), (STOCK_TLS, "TLS")):
        await build(provider, ingress(annotations), nodes)
        seen = await provider.observe(ingress(annotations))
        assert seen.configured and not seen.warnings
        assert aws.wiring() == {("TCP", 80): on(30080), (protocol, 443): on(30443)}
        groups |= {(group["TargetGroupArn"], group["Protocol"]) for group in aws.groups()}
    assert [protocol for _, protocol in groups] == ["TCP", "TCP"]
    assert aws.clients() == {(80, "0.0.0.0/0"), (443, "0.0.0.0/0")}


async def test_certificates_and_the_policy_change_in_place(aws, front, provider):
    async def apply(annotations):
        wanted = ingress(annotations, PORTS[1:])
        seen = await provider.observe(wanted)
        assert not (seen and seen.configured)
        await provider.ensure(wanted)
        assert (await provider.observe(wanted)).configured
        (listener,) = aws.listeners()
        default = listener["Certificates"][0]["CertificateArn"]
        return default, front.certificates[listener["ListenerArn"]] - {default}, listener["SslPolicy"]

    usual, strict = "ELBSecurityPolicy-TLS13-1-2-2021-06", "ELBSecurityPolicy-TLS13-1-3-2021-06"
    assert await apply({"ssl-cert": f"{ONE}, {TWO},{THREE}"}) == (ONE, {TWO, THREE}, usual)
    assert await apply({"ssl-cert": f"{ONE},{TWO}"}) == (ONE, {TWO}, usual)
    assert await apply({"ssl-cert": f"{TWO},{ONE}"}) == (TWO, {ONE}, usual)
    assert await apply({"ssl-cert": TWO, "ssl-negotiation-policy": strict}) == (TWO, set(), strict)
    front.fail("ModifyListener", "UnsupportedProtocol")
    with pytest.raises(ProviderError):
        await provider.ensure(ingress({}, PORTS[1:]))
    assert "DeleteListener" not in front.writes


async def test_tls_to_the_nodes(aws, provider, nodes):
    wanted = ingress(STOCK_TLS | {"backend-protocol": "ssl"})
    await build(provider, wanted, nodes[:1])
    assert {group["Port"]: group["Protocol"] for group in aws.groups()} == {30080: "TCP", 30443: "TLS"}
    assert {rule[1:4] for rule in aws.node_rules()} == {("tcp", 30080, 32000)}
    assert (await provider.observe(wanted)).configured


async def test_a_missing_certificate_never_opens_a_plain_port(aws, front, provider):
    front.fail("CreateListener", "CertificateNotFound", "not found")
    with pytest.raises(Refused, match="ssl-cert"):
        await provider.ensure(ingress(STOCK_TLS, PORTS[1:]))
    assert aws.listeners() == []


@pytest.mark.parametrize(
    ("ports", "expected"), [("", {80, 443}), ("*", {80, 443}), ("443", {443}), ("http, 443", {80, 443})]
)
def test_which_ports_end_tls(ports, expected):
    wanted = ingress({"ssl-cert": ONE, "ssl-ports": ports}, (*PORTS, ("UDP", 53, 30053)))
    assert Desired(wanted, AwsOptions({})).tls.ports == expected


@pytest.mark.parametrize(
    ("annotations", "ports"),
    [
        ({"ssl-ports": "htps"}, PORTS),
        ({"ssl-ports": "443,8443"}, PORTS),
        ({"ssl-ports": ","}, PORTS),
        ({"ssl-ports": "443"}, (("UDP", 443, 30443),)),
        ({"ssl-ports": "*"}, (*PORTS, ("UDP", 443, 30443))),
        ({"ssl-cert": " "}, PORTS),
        ({"ssl-cert": "arn:aws:acm:us-west-2:XXXXXXXX:certificate/XXXXXX"}, PORTS),
        ({"ssl-cert": ",".join(certificate(number) for number in range(27))}, PORTS),
        ({"ssl-negotiation-policy": "a b"}, PORTS),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_would_leave_a_port_without_tls_is_refused(annotations, ports):
    with pytest.raises(Refused, match=PREFIX + next(iter(annotations))):
        Desired(ingress({"ssl-cert": ONE} | annotations, ports), AwsOptions({}))


@pytest.mark.parametrize("annotations", [{"ssl-ports": "443"}, {"ssl-negotiation-policy": "Strict"}])
def test_asking_for_tls_without_a_certificate_is_refused(annotations):
    with pytest.raises(Refused, match=f"{PREFIX}{next(iter(annotations))}: it needs ssl-cert"):
        Desired(ingress(annotations), AwsOptions({}))


async def test_affinity_is_refused_only_with_tls_to_the_nodes(aws, front, provider):
    with pytest.raises(Refused, match=r"backend-protocol: .*sticky"):
        await provider.ensure(
            replace(ingress(STOCK_TLS | {"backend-protocol": "ssl"}), session_affinity="ClientIP")
        )
    assert not front.writes
    assert (await provider.ensure(replace(ingress(STOCK_TLS), session_affinity="ClientIP"))).configured


async def test_a_tls_port_that_fails_holds_up_no_plain_one(aws, front, provider):
    def before(action):
        if action == "CreateListener" and aws.plain.listeners():
            raise Failure("InvalidConfigurationRequest")

    front.before = before
    with pytest.raises(ProviderError):
        await provider.ensure(ingress(STOCK_TLS, PORTS[::-1]))
    assert [listener["Port"] for listener in aws.listeners()] == [80]
