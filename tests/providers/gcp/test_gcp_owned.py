import json
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from lbsync.provider import Busy, HealthCheck, Listener, Owner, ProviderError, Refused, Target, TargetRejected
from lbsync_providers._kit import cache, polling
from tests.providers.gcp.fake import LINK, REGIONAL, ZONES, Failure
from tests.providers.rest import ids, service_spec, settled

A = Target(f"{ZONES[0]}/a")
TYPE = "networking.gke.io/load-balancer-type"
GLOBAL_ACCESS = "networking.gke.io/internal-load-balancer-allow-global-access"
TIER = "cloud.google.com/network-tier"
EXTERNAL = {TYPE: "External"}
DNS_TCP, DNS_UDP = Listener("TCP", 53, 30053), Listener("UDP", 53, 30053)


def firewall(fake, kind):
    [found] = [rule for rule in fake.all("firewalls") if rule["name"].endswith(kind)]
    return found


def open_ports(fake, ports):
    return [port for port in ports if fake.admits("192.0.2.1", "TCP", port)]


def changes(wire):
    return [request for request in wire.requests if not wire.is_read(request)]


async def test_it_is_internal_by_default_and_publishes_a_vip(provider, fake):
    seen = await provider.ensure(service_spec(80, 81, 443, source_ranges=("10.1.0.0/16", "fd00::/8")))
    ip = fake.only("addresses")["address"]
    assert [(each.ip, each.ip_mode) for each in seen.ingress] == [(ip, "VIP")]
    assert seen.passthrough and seen.target_limit == 250
    rule = fake.only("forwardingRules")
    assert rule["loadBalancingScheme"] == "INTERNAL" and rule["allPorts"], "UDP fragments need all ports"
    assert "is internal" in seen.warnings[0]
    clients, probes = firewall(fake, "clients"), firewall(fake, "probes")
    assert clients["allowed"] == [{"IPProtocol": "tcp", "ports": ["80-81", "443"]}]
    assert clients["sourceRanges"] == ["10.1.0.0/16"]
    assert clients["destinationRanges"] == probes["destinationRanges"] == [f"{ip}/32"]
    assert "35.191.0.0/16" in probes["sourceRanges"]
    assert fake.only("backendServices")["connectionDraining"] == {"drainingTimeoutSec": 60}


async def test_names_and_records_keep_their_stored_form(provider, fake):
    owner = Owner(cluster="prod", class_name="lbsync.io/lb", namespace="shop", name="web", uid="1234")
    await provider.ensure(service_spec(owner=owner))
    assert fake.only("healthChecks")["name"] == "lbsync-b4b14ed9821ca3e705081567"
    for path in fake.leftovers():
        assert json.loads(fake.resources[path]["description"]) == {
            "lbsync.io/format": "1",
            "lbsync.io/cluster": "prod",
            "lbsync.io/class": "lbsync.io/lb",
            "lbsync.io/uid": "1234",
            "lbsync.io/service": "shop/web",
        }


async def test_an_option_chooses_the_type_of_new_load_balancers_only(provider, connect, fake):
    await provider.ensure(old := service_spec())
    public = await connect({"load-balancer-type": "external"})
    assert (await public.observe(old)).configured
    for annotations, scheme in (
        ({}, "EXTERNAL"),
        ({TYPE: "Internal"}, "INTERNAL"),
        ({"cloud.google.com/load-balancer-type": "Internal"}, "INTERNAL"),
    ):
        seen = await public.ensure(service_spec(annotations=annotations))
        assert fake.all("forwardingRules")[-1]["loadBalancingScheme"] == scheme and not seen.warnings
        assert seen.target_limit == (3000 if scheme == "EXTERNAL" else 250)


@pytest.mark.parametrize("walls", ["true", "false"])
async def test_a_public_address_forwards_only_the_services_ports(connect, fake, walls):
    provider, ports = await connect({"firewall": walls}), [21, 80, 81, 443, 8080, 8443, *range(9000, 9500)]
    seen = await provider.ensure(spec := service_spec(*ports, annotations=EXTERNAL | {TIER: "Standard"}))
    assert seen.configured and len(fake.all("forwardingRules")) == 3
    assert open_ports(fake, [22, 8999, 9500, *ports]) == ports
    assert not (await provider.ensure(replace(spec, listeners=spec.listeners[1:]))).warnings
    assert open_ports(fake, [21, 80]) == [80]
    await provider.delete(spec.owner)
    assert fake.leftovers() == []


@pytest.mark.parametrize("annotations", [{}, EXTERNAL])
async def test_a_change_of_ports_never_stops_the_others(provider, fake, wire, annotations):
    spec = service_spec(80, 443, annotations=annotations, source_ranges=("192.0.2.0/24",))
    await provider.ensure(spec)
    serving = []
    wire.instead = lambda request: serving.append(open_ports(fake, [22, 443]))
    for ports in ([80, 443, 8443], [443, 8443], [443]):
        assert (await provider.ensure(replace(spec, listeners=service_spec(*ports).listeners))).configured
        assert open_ports(fake, [80, 443, 8443]) == ports
    assert serving == [[443]] * len(serving) and len(fake.all("forwardingRules")) == 1
    assert not fake.admits("198.51.100.1", "TCP", 443)


async def test_an_internal_address_takes_ten_rules(connect, fake):
    provider, spec = await connect({"firewall": "false"}), service_spec()
    await provider.ensure(spec)
    await provider.ensure(replace(spec, listeners=service_spec(*range(80, 126)).listeners))
    with pytest.raises(Refused, match="at most 10 forwarding rules"):
        await provider.ensure(replace(spec, listeners=service_spec(*range(80, 127)).listeners))
    assert len(fake.all("forwardingRules")) == 10


@pytest.mark.parametrize(("ranges", "port"), [((), 80), (("10.0.0.0/8",), 30080)])
async def test_a_tcp_check_goes_to_the_services_port_if_probes_may(provider, fake, ranges, port):
    await provider.ensure(service_spec(health_check=HealthCheck(30080, ""), source_ranges=ranges))
    assert fake.only("healthChecks")["tcpHealthCheck"] == {"port": port}


async def test_a_group_that_another_replica_made_is_seen_at_once(provider, connect, monkeypatch):
    monkeypatch.setattr(cache, "ALWAYS_READ_UP_TO", 0)
    await provider.ensure(spec := service_spec())
    await (await connect()).update_targets(spec, [A], ())
    assert ids((await provider.observe(spec)).targets) == [A.id]


async def test_a_zone_gets_its_group_with_its_first_node(provider, fake, wire):
    wire.instead = lambda request: ZONES[1] in request.url.path and Failure(503, "backendError").response()
    await provider.ensure(spec := service_spec())
    with pytest.raises(TargetRejected) as rejection:
        await provider.update_targets(spec, [A, stuck := Target(f"{ZONES[1]}/c")], ())
    assert rejection.value.ids == {stuck.id}
    await provider.update_targets(spec, [A], ())
    assert ids((await provider.observe(spec)).targets) == [A.id]
    fake.only("backendServices").pop("backends")
    assert not (await provider.observe(spec)).targets
    await provider.update_targets(spec, [A], ())
    assert ids((await provider.observe(spec)).targets) == [A.id]


@pytest.mark.parametrize("annotations", [{}, EXTERNAL])
async def test_protocols_change_under_one_address(provider, fake, annotations):
    spec = service_spec(DNS_TCP, annotations=annotations)
    address, tcp = (await provider.ensure(spec)).ingress, fake.only("forwardingRules")
    await provider.ensure(replace(spec, listeners=(DNS_TCP, DNS_UDP)))
    assert tcp in fake.all("forwardingRules"), "adding UDP does not interrupt TCP"
    for listeners in ((DNS_UDP,), (DNS_TCP,), (DNS_UDP, DNS_TCP), (DNS_TCP,)):
        seen = await provider.ensure(replace(spec, listeners=listeners))
        assert seen.configured and seen.ingress == address
        assert {rule["IPProtocol"] for rule in fake.all("forwardingRules")} == {p.protocol for p in listeners}


async def test_settings_change_without_a_new_forwarding_rule(provider, fake, wire):
    spec = service_spec()
    await provider.ensure(spec)
    changed = replace(
        spec,
        session_affinity="ClientIP",
        source_ranges=("192.0.2.0/24",),
        annotations={GLOBAL_ACCESS: "true"},
    )
    assert (await provider.ensure(changed)).configured
    assert fake.only("backendServices")["sessionAffinity"] == "CLIENT_IP"
    assert fake.only("forwardingRules")["allowGlobalAccess"]
    assert "DELETE" not in {request.method for request in wire.requests}


async def test_probes_reach_both_ports_while_the_check_moves(provider, fake, wire):
    spec = service_spec()
    await provider.ensure(spec)
    wire.requests.clear()
    await provider.ensure(replace(spec, local=True, health_check=HealthCheck(32000)))
    bodies = [json.loads(request.content) for request in changes(wire)]
    steps = [body["allowed"][0]["ports"] if "allowed" in body else "check" for body in bodies]
    assert steps == [["10256", "32000"], "check", ["32000"]]


@pytest.mark.parametrize(
    "drift",
    [
        lambda fake: firewall(fake, "clients").update(disabled=True),
        lambda fake: firewall(fake, "clients").update(sourceTags=["everyone"]),
        lambda fake: firewall(fake, "deny").update(priority=2000),
        lambda fake: fake.only("healthChecks").update(checkIntervalSec=60),
        lambda fake: fake.resources.pop(fake.only("forwardingRules")["selfLink"].removeprefix(LINK)),
    ],
)
async def test_drift_is_seen_and_mended(provider, fake, drift):
    spec = service_spec()
    address = (await provider.ensure(spec)).ingress
    drift(fake)
    seen = await provider.observe(spec)
    assert not seen.configured and seen.ingress == address
    assert (await provider.ensure(spec)).configured


async def test_a_shared_vpc_has_the_firewall_rules_in_its_own_project(connect, fake):
    host = "projects/host/regions/europe-west1/subnetworks/nodes"
    provider = await connect({"subnetwork": host, "node-tags": "k8s", "zones": ZONES[1]})
    await provider.ensure(spec := service_spec())
    await provider.update_targets(spec, [Target(f"{ZONES[1]}/c")], ())
    with pytest.raises(TargetRejected):
        await provider.update_targets(spec, [A], ())
    assert all(
        "/projects/host/" in r["selfLink"] and r["targetTags"] == ["k8s"] for r in fake.all("firewalls")
    )
    assert ZONES[1] in fake.only("networkEndpointGroups")["selfLink"]


async def test_firewall_rules_can_be_left_to_others(connect, fake, wire):
    wire.instead = lambda request: "/firewalls" in request.url.path and Failure(403, "forbidden").response()
    provider, spec = await connect({"firewall": "false"}), service_spec()
    assert (await provider.ensure(spec)).configured
    await provider.delete(spec.owner)
    assert fake.leftovers() == []


async def test_firewall_rules_from_before_they_were_left_to_others_are_deleted(provider, connect, fake):
    await provider.ensure(spec := service_spec())
    await (await connect({"firewall": "false"})).delete(spec.owner)
    assert fake.leftovers() == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"annotations": EXTERNAL}, "is Internal, and a change would lose its address"),
        ({"annotations": {TYPE: "x" * 8000}}, "is not one of internal, external"),
        ({"annotations": {TIER: "Standard"}}, "always Premium"),
        ({"annotations": {GLOBAL_ACCESS: "maybe"}}, "true or false"),
        ({"load_balancer_ip": "10.0.0.9"}, "add shop=10.0.0.9 to the provider option allow"),
        ({"listeners": service_spec(*range(2, 204, 2)).listeners}, "at most 100 ports"),
    ],
)
async def test_a_refusal_changes_nothing_and_targets_stay_in_step(provider, wire, change, message):
    spec = service_spec()
    address = (await provider.ensure(spec)).ingress
    wire.requests.clear()
    with pytest.raises(Refused, match=message) as refusal:
        await provider.ensure(bad := replace(spec, **change))
    assert len(str(refusal.value)) < 350 and not changes(wire)
    await provider.update_targets(bad, [A], ())
    seen = await provider.observe(bad)
    assert not seen.configured and seen.ingress == address and ids(seen.targets) == [A.id]


@pytest.mark.parametrize("change", [{"annotations": {TYPE: "Internal"}}, {"source_ranges": ("fd00::/8",)}])
async def test_a_service_that_wants_no_public_client_is_closed_and_keeps_its_address(provider, fake, change):
    address = (await provider.ensure(spec := service_spec(annotations=EXTERNAL))).ingress
    with pytest.raises(Refused, match="closed"):
        await provider.ensure(replace(spec, **change))
    assert open_ports(fake, [80]) == []
    assert (await provider.ensure(spec)).ingress == address and open_ports(fake, [80]) == [80]


@pytest.mark.parametrize("annotations", [{}, {TYPE: "typo"}])
async def test_source_ranges_apply_during_a_refusal_and_never_lapse(provider, fake, annotations):
    await provider.ensure(spec := service_spec(annotations=EXTERNAL))
    for ranges in (("10.0.0.0/8",), ()):
        with pytest.raises(Refused):
            await provider.ensure(replace(spec, annotations=annotations, source_ranges=ranges))
        assert open_ports(fake, [80]) == [] and fake.admits("10.0.0.1", "TCP", 80)


@pytest.mark.parametrize("name", ["load-balancer-ip-addresses", "internal-load-balancer-subnet"])
async def test_an_annotation_that_chooses_the_address_stops_only_a_creation(provider, fake, name):
    spec = service_spec(annotations={TYPE: "Internal", f"networking.gke.io/{name}": "other"})
    with pytest.raises(Refused, match=f"{name} is not supported, and not safe to ignore"):
        await provider.ensure(spec)
    assert fake.leftovers() == []
    await provider.ensure(replace(spec, annotations={"networking.gke.io/load-balancer-subnet": "nodes"}))
    seen = await provider.ensure(spec)
    assert seen.configured and name in seen.warnings[0]


async def test_ignored_annotations_warn_within_a_limit(provider):
    seen = await provider.ensure(
        service_spec(annotations=EXTERNAL | {f"networking.gke.io/x{n}": "1" for n in range(5000)})
    )
    assert "networking.gke.io/x0 is not supported" in seen.warnings[0] and len(seen.warnings) == 21


class TestLoadBalancerIP:
    @pytest.fixture
    async def provider(self, connect):
        return await connect({"allow": "shop=*"})

    async def test_a_reserved_address_is_used_and_never_released(self, provider, fake):
        theirs = fake.make("addresses", name="theirs", address="198.51.100.7")
        spec = service_spec(annotations=EXTERNAL)
        await provider.ensure(spec)
        seen = await provider.ensure(spec := replace(spec, load_balancer_ip="198.51.100.7"))
        assert [each.ip for each in seen.ingress] == ["198.51.100.7"] and fake.only("addresses") == theirs
        assert (await provider.ensure(replace(spec, listeners=(DNS_UDP,)))).ingress == seen.ingress
        await provider.delete(spec.owner)
        assert fake.leftovers() == [f"{REGIONAL}/addresses/theirs"]

    async def test_naming_its_own_address_needs_no_permission(self, connect):
        provider, spec = await connect(), service_spec()
        [own] = (await provider.ensure(spec)).ingress
        assert (await provider.observe(replace(spec, load_balancer_ip=own.ip))).configured

    async def test_one_that_cannot_work_is_refused_before_the_old_rule_goes(self, provider, fake, wire):
        spec = service_spec()
        await provider.ensure(spec)
        [neighbour] = (await provider.ensure(service_spec())).ingress
        fake.made_elsewhere(80)
        fake.make("addresses", name="busy", address="10.9.0.1", addressType="INTERNAL")
        fake.make("addresses", name="public", address="198.51.100.7")
        subnetwork = f"{LINK}{REGIONAL}/subnetworks/nodes"
        fake.make("addresses", name="one", address="10.9.0.2", addressType="INTERNAL", subnetwork=subnetwork)
        spec = replace(spec, listeners=(DNS_TCP, DNS_UDP))
        wire.requests.clear()
        for ip, why in (
            ("10.9.0.2", "SHARED_LOADBALANCER_VIP"),
            ("10.0.0.9", "is not reserved"),
            (neighbour.ip, "for another Service"),
            ("10.9.0.1", "in use by theirs"),
            ("198.51.100.7", "is External"),
        ):
            with pytest.raises(Refused, match=why):
                await provider.ensure(replace(spec, load_balancer_ip=ip))
        assert not changes(wire)


class TestFailures:
    @pytest.mark.parametrize("lost", range(7))
    @pytest.mark.parametrize("then", ["ensure", "delete"])
    async def test_a_lost_reply_leaves_no_twin_and_no_remains(self, connect, fake, wire, lost, then):
        spec, fake.polls = service_spec(), 0
        wire.lose_reply_number(lost)
        with pytest.raises(ProviderError, match="connection reset"):
            await (await connect()).ensure(spec)
        wire.lose_reply = lambda request: False
        restarted = await connect()
        assert await restarted.list_owned("prod", "lbsync.io/lb") == [spec.owner]
        if then == "ensure":
            assert (await restarted.ensure(spec)).configured and len(fake.leftovers()) == 7
        await restarted.delete(spec.owner)
        assert fake.leftovers() == []

    async def test_slow_operations_are_carried_from_call_to_call(self, provider, fake, wire, monkeypatch):
        spec = service_spec()
        for call, argument, left in ((provider.ensure, spec, 7), (provider.delete, spec.owner, 0)):
            monkeypatch.setattr(polling, "WAIT_SECONDS", -1)
            for _ in range(3):
                with pytest.raises(Busy, match="still running"):
                    await call(argument)
            monkeypatch.setattr(polling, "WAIT_SECONDS", 20)
            await settled(call, argument)
            assert len(fake.leftovers()) == left
        assert len(fake.operations) == 14, "each resource is made once and deleted once"

    async def test_a_quota_that_fails_an_operation_after_its_call_is_a_refusal(
        self, provider, fake, monkeypatch
    ):
        spec = service_spec()
        fake.late_failure = lambda method: Failure(403, "QUOTA_EXCEEDED", "Quota 'HEALTH_CHECKS' exceeded.")
        monkeypatch.setattr(polling, "WAIT_SECONDS", -1)
        with pytest.raises(Busy):
            await provider.ensure(spec)
        monkeypatch.setattr(polling, "WAIT_SECONDS", 20)
        with pytest.raises(Refused, match=r"HEALTH_CHECKS.*raise that quota"):
            await provider.ensure(spec)
        assert len(fake.operations) == 1

    async def test_an_organisation_policy_is_a_refusal(self, provider, fake):
        message = (
            "Constraint constraints/compute.restrictLoadBalancerCreationForTypes violated for projects/a."
        )
        fake.late_failure = lambda method: (
            "forwardingRules" in method and Failure(412, "CONDITION_NOT_MET", message)
        )
        with pytest.raises(Refused, match="restrictLoadBalancerCreationForTypes"):
            await provider.ensure(service_spec())

    async def test_deletion_does_not_rest_on_a_read(self, provider, fake, wire):
        spec = service_spec()
        await provider.ensure(spec)
        wire.instead = lambda request: (
            request.method == "GET" and "/lbsync-" in request.url.path and Failure(404, "notFound").response()
        )
        await provider.delete(spec.owner)
        assert fake.leftovers() == []

    async def test_deletion_waits_for_a_creation_under_way(self, provider, fake, monkeypatch):
        spec = service_spec()
        monkeypatch.setattr(polling, "WAIT_SECONDS", -1)
        with pytest.raises(Busy):
            await provider.ensure(spec)
        monkeypatch.setattr(polling, "WAIT_SECONDS", 20)
        await provider.delete(spec.owner)
        assert fake.leftovers() == []
        assert {operation["shown"]["status"] for operation in fake.operations.values()} == {"DONE"}

    @pytest.mark.parametrize("slow", ["ensure", "delete"])
    async def test_only_a_deletions_late_failure_stops_a_deletion(self, provider, fake, monkeypatch, slow):
        spec = service_spec()
        if slow == "delete":
            await provider.ensure(spec)
        monkeypatch.setattr(polling, "WAIT_SECONDS", -1)
        with pytest.raises(Busy):
            await (provider.ensure(spec) if slow == "ensure" else provider.delete(spec.owner))
        monkeypatch.setattr(polling, "WAIT_SECONDS", 20)
        fake.late_failure = lambda method: Failure(503, "INTERNAL_ERROR")
        with pytest.raises(ProviderError, match="INTERNAL_ERROR") if slow == "delete" else nullcontext():
            await provider.delete(spec.owner)
        assert len(fake.operations) == (8 if slow == "delete" else 1)

    async def test_a_forgotten_operation_is_not_a_finished_deletion(self, provider, fake, wire):
        spec = service_spec()
        await provider.ensure(spec)
        wire.instead = lambda request: (
            "/operations/" in request.url.path and Failure(404, "notFound").response()
        )
        with pytest.raises(Busy, match="not known"):
            await provider.delete(spec.owner)

    async def test_a_deletion_that_someone_blocks_says_who_and_stays_listed(self, provider, fake):
        spec = service_spec()
        await provider.ensure(spec)
        fake.made_elsewhere(80, healthChecks=[fake.only("healthChecks")["selfLink"]])
        with pytest.raises(ProviderError, match=r"being used by .*backendServices/theirs"):
            await provider.delete(spec.owner)
        assert await provider.list_owned("prod", "lbsync.io/lb") == [spec.owner]

    async def test_a_newer_format_is_left_alone(self, provider, fake, wire):
        spec = service_spec()
        await provider.ensure(spec)
        service = fake.only("backendServices")
        service["description"] = service["description"].replace('format":"1"', 'format":"2"')
        wire.requests.clear()
        for call in (
            provider.ensure(spec),
            provider.delete(spec.owner),
            provider.update_targets(spec, [A], ()),
        ):
            with pytest.raises(Refused, match=r"format=2.*upgrade lbsync"):
                await call
        assert not changes(wire)

    async def test_a_resource_with_another_description_is_left_alone(self, provider, fake):
        spec = service_spec()
        await provider.ensure(spec)
        firewall(fake, "clients")["description"] = "[" * 2000
        with pytest.raises(Refused, match="does not name this Service"):
            await provider.ensure(spec)
        await provider.delete(spec.owner)
        assert [path.rpartition("-")[2] for path in fake.leftovers()] == ["clients"]

    async def test_without_a_subnetwork_it_only_attaches(self, connect, wire):
        provider, spec = await connect({"subnetwork": ""}), service_spec()
        assert await provider.observe(spec) is None
        with pytest.raises(Refused, match="need the provider option subnetwork"):
            await provider.ensure(spec)
        await provider.delete(spec.owner)
        assert not changes(wire)


async def test_the_cost_in_requests(provider, fake, wire, monkeypatch):
    spec, fake.page_size = service_spec(), 500
    await provider.ensure(spec)
    await provider.update_targets(spec, [Target(f"{ZONES[0]}/b"), Target(f"{ZONES[1]}/c")], ())

    async def cost(call):
        wire.requests.clear()
        await call
        return len(wire.requests)

    assert await cost(provider.observe(spec)) == 7 + len(ZONES)
    assert await cost(provider.update_targets(spec, [A], ())) == 3
    monkeypatch.setattr(cache, "ALWAYS_READ_UP_TO", 0)
    assert await cost(provider.observe(spec)) == len(ZONES)
    assert await cost(provider.update_targets(spec, (), [A])) == 2
