import pytest
from msgspec.structs import replace

from lbsync.provider import Busy, HealthCheck, Listener, ProviderError, Refused, Target
from lbsync_providers._kit import polling
from lbsync_providers._kit.ownership import owner_labels
from lbsync_providers.openstack.model import as_tags
from lbsync_providers.openstack.options import PREFIX
from tests.providers.openstack.cloud import OTHER_SUBNET, PROJECT, SUBNET
from tests.providers.rest import annotated, ids, service_spec, settled

A, B = Target("10.0.0.1", "a"), Target("10.0.0.2", "b")
INTERNAL = {"service.beta.kubernetes.io/openstack-internal-load-balancer": "true"}


def asking(values, spec=None):
    return annotated(spec or service_spec(), PREFIX, values)


def made_for(cloud, owner, project=PROJECT, **labels):
    fields = {"vip_subnet_id": SUBNET, "project_id": project, "tags": as_tags(owner_labels(owner) | labels)}
    return cloud.by_hand("POST", "loadbalancers", loadbalancer=fields)["id"]


async def address(provider, spec):
    made = await settled(provider.ensure, spec)
    assert made.configured
    return made.ingress[0].ip


@pytest.fixture
async def spec(provider):
    """A Service whose load balancer is complete, with the target A."""
    await provider.ensure(spec := service_spec())
    await provider.update_targets(spec, [A], [])
    return spec


class TestCreation:
    async def test_it_is_busy_until_octavia_has_built_it(self, provider, cloud):
        cloud.lag, spec = 1000, service_spec()
        for _ in range(2):
            with pytest.raises(Busy, match="PENDING_CREATE"):
                await provider.ensure(spec)
            seen = await provider.observe(spec)
            assert not seen.configured and not seen.ingress
        with pytest.raises(Busy):
            await provider.update_targets(spec, [A], [])
        cloud.lag = 0
        cloud.finish()
        assert await address(provider, spec) == "203.0.113.1" and len(cloud.rows("load_balancer")) == 1

    async def test_no_lost_reply_makes_anything_twice(self, provider, cloud, wire):
        spec = service_spec()
        for _ in ("load balancer", "pool", "monitor", "listener", "floating IP"):
            wire.lose_reply_number(0)
            with pytest.raises(ProviderError, match="connection reset"):
                await provider.ensure(spec)
        assert (await provider.ensure(spec)).configured and len(cloud.leftovers()) == 5
        for _ in ("floating IP", "load balancer"):
            assert await provider.list_owned("prod", "lbsync.io/lb") == [spec.owner]
            wire.lose_reply_number(0)
            with pytest.raises(ProviderError, match="connection reset"):
                await provider.delete(spec.owner)
        await provider.delete(spec.owner)
        assert cloud.leftovers() == []

    async def test_a_twin_that_arrives_late_is_deleted(self, provider, cloud, spec):
        first = cloud.only("load_balancer")["id"]
        made_for(cloud, spec.owner)
        assert not (await provider.observe(spec)).configured
        await provider.ensure(spec)
        assert cloud.only("load_balancer")["id"] == first

    async def test_deletion_does_not_rest_on_a_lagging_read(self, provider, cloud):
        cloud.unlisted = True
        with pytest.raises(ProviderError, match="not listed yet"):
            await provider.ensure(spec := service_spec())
        await settled(provider.delete, spec.owner)
        cloud.finish()
        assert cloud.leftovers() == []

    @pytest.mark.parametrize(
        ("version", "spec", "message"),
        [
            ("v2.15", service_spec(Listener("UDP", 53, 30053)), "a UDP port needs Octavia's API 2.16"),
            ("v2.21", asking({"proxy-protocol": "v2"}), "version 2 of the PROXY protocol needs .* 2.22"),
            (
                "v2.22",
                service_spec(Listener("SCTP", 53, 30053)),
                "SCTP needs .* 2.23, and this cloud has 2.22",
            ),
            (None, asking({"proxy-protocol": "v2"}, service_spec(ip_mode_works=False)), "org/hostname"),
            (None, service_spec(*range(1, 102)), "101 ports, and the limit is 100"),
        ],
    )
    async def test_what_cannot_be_built_is_refused_before_any_write(
        self, connect, cloud, wire, version, spec, message
    ):
        cloud.version = version
        with pytest.raises(Refused, match=message):
            await (await connect({})).ensure(spec)
        assert cloud.leftovers() == []

    async def test_a_slow_cloud_gets_one_change_a_call(self, provider, monkeypatch):
        monkeypatch.setattr(polling, "WAIT_SECONDS", 0)
        with pytest.raises(Busy, match="more changes"):
            await provider.ensure(spec := service_spec())
        assert (await settled(provider.ensure, spec)).configured

    async def test_every_page_is_listed_with_its_filters(self, provider, cloud):
        owners = [replace(service_spec().owner, cluster=name) for name in ("EU, prod", "other") * 5]
        for owner in owners:
            made_for(cloud, owner)
        made_for(cloud, replace(owners[0], uid="copied"), project="another-project")
        assert set(await provider.list_owned("EU, prod", "lbsync.io/lb")) == set(owners[::2])

    async def test_a_later_format_is_not_touched(self, provider, cloud):
        spec = service_spec()
        made = made_for(cloud, spec.owner, **{"lbsync.io/format": "2"})
        for call in (provider.ensure(spec), provider.delete(spec.owner)):
            with pytest.raises(Refused, match="upgrade lbsync"):
                await call
        assert cloud.leftovers() == [made]

    async def test_attaching_shows_its_owner(self, provider, cloud, spec):
        assert (await provider.observe(service_spec(attach=cloud.only("pool")["id"]))).owner == spec.owner


class TestChanges:
    async def test_requests_for_a_resync_and_for_a_node(self, provider, wire, spec):
        for call, reads, writes in (
            (provider.observe(spec), 6, 0),
            (provider.update_targets(spec, [B], []), 5, 1),
            (provider.update_targets(spec, [], [B]), 4, 1),
        ):
            wire.requests.clear()
            await call
            assert (len(wire.requests), len(wire.writes)) == (reads + writes, writes)

    async def test_a_new_node_port_never_leaves_the_listener_empty(self, provider, cloud, spec):
        await provider.update_targets(spec, [B], [])
        await provider.update_targets(spec, [], [B])
        history = []
        cloud.after_operation = lambda: history.append(cloud.routes())
        moved = replace(spec, listeners=(Listener("TCP", 80, 31000),), health_check=HealthCheck(32000))
        await provider.ensure(asking({"proxy-protocol": "v2"}, moved))
        assert all(history) and history[-1] == {(80, A.id, 31000)}
        assert (cloud.only("pool")["protocol"], cloud.only("member")["monitor_port"]) == ("PROXYV2", 32000)
        assert (await provider.observe(asking({"proxy-protocol": "v2"}, moved))).ingress[0].ip_mode == "Proxy"

    async def test_each_protocol_is_checked_over_http(self, provider, cloud):
        ports = [Listener(protocol, 53, 30053) for protocol in ("TCP", "UDP", "SCTP")]
        await provider.ensure(spec := service_spec(*ports, session_affinity="ClientIP"))
        await provider.update_targets(spec, [A], [])
        assert sorted(row["protocol"] for row in cloud.rows("pool")) == ["SCTP", "TCP", "UDP"]
        assert [(row["type"], row["url_path"]) for row in cloud.rows("health_monitor")] == [
            ("HTTP", "/healthz")
        ] * 3
        assert [row["monitor_port"] for row in cloud.rows("member")] == [10256] * 3

    async def test_settings_apply_and_revert_in_place(self, provider, cloud, spec):
        pool = f"pools/{cloud.only('pool')['id']}"
        listener = f"listeners/{cloud.only('listener')['id']}"
        values = {"lb-method": "LEAST_CONNECTIONS", "connection-limit": "500", "health-monitor-delay": "9"}
        ranges = ("192.0.2.0/24", "10.0.0.0/8", "2001:db8::/32")
        changed = asking(values | {"timeout-client-data": "90000"}, spec)
        for wanted, expected in (
            (
                replace(changed, source_ranges=ranges, session_affinity="ClientIP"),
                ("LEAST_CONNECTIONS", True, 500, ["10.0.0.0/8", "192.0.2.0/24"], 9),
            ),
            (spec, ("ROUND_ROBIN", False, -1, [], 5)),
        ):
            assert not (await provider.observe(wanted)).configured
            assert ids((await provider.ensure(wanted)).targets) == [A.id]
            p, li = cloud.by_hand("GET", pool), cloud.by_hand("GET", listener)
            limits = li["connection_limit"], sorted(li["allowed_cidrs"] or ())
            delay = cloud.only("health_monitor")["delay"]
            assert (p["lb_algorithm"], bool(p["session_persistence"]), *limits, delay) == expected
            assert (li["timeout_client_data"], li["timeout_member_data"]) == (90000, 600000), "the cloud's"

    async def test_what_is_deleted_by_hand_comes_back_and_what_is_added_stays(self, provider, cloud, spec):
        cloud.by_hand("DELETE", f"healthmonitors/{cloud.only('health_monitor')['id']}")
        cloud.by_hand("DELETE", f"listeners/{cloud.only('listener')['id']}")
        cloud.floating_ips[next(iter(cloud.floating_ips))]["port_id"] = None
        theirs = {
            "protocol": "TCP",
            "protocol_port": 9100,
            "loadbalancer_id": cloud.only("load_balancer")["id"],
        }
        cloud.by_hand("POST", "listeners", listener=theirs)
        assert await address(provider, spec) == "203.0.113.1"
        assert cloud.routes() == {(80, A.id, 30080)} and cloud.only("health_monitor")
        assert len(cloud.rows("listener")) == 2

    async def test_ovn_gets_only_what_it_can_do(self, connect, cloud):
        provider = await connect({"node-ports-open": "true"})
        cloud.ovn = True
        await provider.ensure(spec := service_spec())
        await provider.update_targets(spec, [A, B], [])
        await provider.update_targets(spec, [], [B])
        assert (cloud.only("pool")["lb_algorithm"], cloud.only("health_monitor")["type"]) == (
            "SOURCE_IP_PORT",
            "TCP",
        )
        assert cloud.only("member")["monitor_port"] is None
        with pytest.raises(Refused, match="ovn driver cannot do loadBalancerSourceRanges"):
            await provider.ensure(replace(spec, source_ranges=("10.0.0.0/8",)))
        with pytest.raises(Refused, match="ovn driver cannot do health checks for SCTP"):
            await provider.ensure(replace(spec, listeners=(Listener("SCTP", 80, 30080),)))

    async def test_a_tcp_check_of_a_udp_port_asks_a_tcp_port_if_there_is_one(self, provider, cloud):
        udp = Listener("UDP", 53, 30053)
        spec = service_spec(udp, 80, health_check=HealthCheck(30053, ""))
        await provider.ensure(spec)
        await provider.update_targets(spec, [A], [])
        assert [row["type"] for row in cloud.rows("health_monitor")] == ["TCP", "TCP"]
        ports = {row["protocol_port"]: row["monitor_port"] for row in cloud.rows("member")}
        assert ports == {30053: 30080, 30080: None}
        await provider.ensure(replace(spec, listeners=(udp,)))
        assert cloud.only("health_monitor")["type"] == "UDP-CONNECT"


class TestOvn:
    @pytest.fixture(autouse=True)
    def ovn(self, cloud):
        cloud.ovn = True

    @pytest.fixture
    async def provider(self, connect):
        return await connect({"node-ports-open": "true"})

    async def test_checks_go_on_after_a_pool_is_replaced(self, provider, cloud, spec):
        assert cloud.only("pool")["id"] in cloud.ovn_checked_pools
        await provider.ensure(replace(spec, listeners=(Listener("TCP", 80, 31000),)))
        assert cloud.only("pool")["id"] in cloud.ovn_checked_pools and cloud.routes() == {(80, A.id, 31000)}

    async def test_a_check_that_an_earlier_release_lost_is_made_again(self, provider, cloud, spec):
        cloud.by_hand(
            "PUT", f"healthmonitors/{cloud.only('health_monitor')['id']}", healthmonitor={"tags": []}
        )
        cloud.age(10, "pool")
        assert (await provider.observe(spec)).configured, "its pool was made before its listener"
        cloud.age(60, "listener")
        cloud.ovn_checked_pools.clear()
        assert (await provider.ensure(spec)).configured
        assert cloud.ovn_checked_pools == {cloud.only("pool")["id"]}

    async def test_unconfirmed_security_groups_stop_only_creation(self, provider, connect, cloud, spec):
        untold = await connect({})
        assert not (await provider.observe(spec)).warnings and (await untold.ensure(spec)).configured
        for each in (spec, service_spec(attach=cloud.only("pool")["id"])):
            [warning] = (await untold.observe(each)).warnings
            assert "must admit the clients" in warning
        with pytest.raises(Refused, match="node-ports-open=true"):
            await untold.ensure(service_spec())
        assert len(cloud.rows("listener")) == 1

    async def test_a_udp_check_is_not_trusted(self, provider, cloud):
        spec = service_spec(Listener("UDP", 53, 30053), local=True, health_check=HealthCheck(32000))
        await provider.ensure(spec)
        cloud.unhealthy = set()
        await provider.update_targets(spec, [A], [])
        seen = await provider.observe(spec)
        assert seen.configured and seen.blind_check and not seen.warnings
        assert (await provider.observe(replace(spec, attach=cloud.only("pool")["id"]))).blind_check
        assert seen.health == {}, "ONLINE means nothing for UDP"


class TestErrorStates:
    async def test_a_failed_build_starts_over(self, provider, cloud):
        cloud.failing, spec = ("load_balancer",), service_spec()
        with pytest.raises(ProviderError, match="ERROR"):
            await provider.ensure(spec)
        cloud.failing = ()
        with pytest.raises(ProviderError, match="deleted it and will try again"):
            await provider.ensure(spec)
        assert (await provider.ensure(spec)).configured and len(cloud.rows("load_balancer")) == 1

    async def test_one_that_has_served_is_kept_until_the_service_goes(self, provider, cloud, spec):
        cloud.break_all("load_balancer")
        seen = await provider.observe(spec)
        assert not seen.configured and seen.ingress[0].ip == "203.0.113.1"
        with pytest.raises(ProviderError, match="openstack loadbalancer failover"):
            await provider.ensure(spec)
        assert cloud.routes() == {(80, A.id, 30080)}
        await provider.delete(spec.owner)
        assert cloud.leftovers() == []

    @pytest.mark.parametrize("table", ["listener", "pool", "health_monitor"])
    async def test_a_failed_part_is_repaired(self, provider, cloud, spec, table):
        cloud.break_all(table)
        assert not (await provider.observe(spec)).configured
        await provider.ensure(spec)
        assert cloud.only(table)["provisioning_status"] == "ACTIVE" and cloud.routes() == {(80, A.id, 30080)}

    async def test_pools_that_keep_failing_do_not_pile_up(self, provider, cloud, spec):
        cloud.failing = ("pool",)
        for _ in range(2):
            with pytest.raises(ProviderError, match="failed to carry it out"):
                await provider.ensure(replace(spec, listeners=(Listener("TCP", 80, 31000),)))
        assert len(cloud.rows("pool")) == 1 and cloud.routes() == {(80, A.id, 30080)}


class TestFloatingIps:
    async def test_internal_has_none_and_may_choose_its_address(self, provider, cloud):
        spec = service_spec(annotations=INTERNAL, load_balancer_ip="10.0.9.9")
        assert await address(provider, spec) == "10.0.9.9" and not cloud.floating_ips
        with pytest.raises(Refused, match="the internal address is"):
            await provider.ensure(replace(spec, load_balancer_ip="10.0.9.8"))

    async def test_with_no_network_for_them_a_new_one_is_refused_until_someone_chooses(self, connect, cloud):
        unset, spec = await connect({"floating-network-id": ""}), service_spec()
        with pytest.raises(Refused, match="floating-network-id"):
            await unset.ensure(spec)
        assert cloud.leftovers() == []
        private = await address(await connect({"floating-network-id": "none"}), spec)
        assert await address(unset, spec) == private and not cloud.floating_ips

    async def test_ipv6_has_none(self, connect, cloud):
        provider = await connect({"ip-family": "IPv6"})
        ranges, node = ("10.0.0.0/8", "2001:db8::/32"), Target("2001:db8::a")
        spec = service_spec(families=("IPv6",), load_balancer_ip="2001:db8::1", source_ranges=ranges)
        assert await address(provider, spec) == "2001:db8::1" and not cloud.floating_ips
        await provider.update_targets(spec, [node], [])
        assert ids((await provider.observe(spec)).targets) == [node.id]

    async def test_turning_internal_does_not_wait_for_octavia(self, provider, cloud, spec):
        cloud.break_all("load_balancer")
        with pytest.raises(ProviderError, match="ERROR"):
            await provider.ensure(replace(spec, annotations=INTERNAL))
        assert not cloud.floating_ips

    async def test_someone_else_s_needs_leave_and_is_never_deleted(self, provider, connect, cloud, spec):
        free, taken = cloud.allocate(), cloud.allocate(port_id="of-a-server")
        pinned = replace(spec, load_balancer_ip=free["floating_ip_address"])
        with pytest.raises(Refused, match=r"add shop=203\.0\.113\.2 to the provider option allow"):
            await provider.ensure(pinned)
        provider = await connect({"allow": "other=*, shop=203.0.113.?"})
        for ip, why in ((taken["floating_ip_address"], "is in use"), ("203.0.113.9", "allocate it first")):
            with pytest.raises(Refused, match=why):
                await provider.ensure(replace(spec, load_balancer_ip=ip))
        assert await address(provider, spec) == "203.0.113.1", "a refusal costs no address"

        assert await address(provider, pinned) == await address(provider, spec) == "203.0.113.2"
        await provider.ensure(replace(spec, annotations=INTERNAL))
        assert free["port_id"] is None
        await provider.ensure(pinned)
        await provider.delete(spec.owner)
        assert cloud.leftovers() == [free["id"], taken["id"]] and taken["port_id"] == "of-a-server"

    @pytest.mark.parametrize("how", ["annotation", "moved by hand"])
    async def test_its_own_can_be_kept(self, provider, cloud, spec, how):
        [ip] = cloud.floating_ips.values()
        if how == "annotation":
            await provider.ensure(asking({"keep-floatingip": "true"}, spec))
        else:
            ip["port_id"] = "of-a-server"
        for _ in range(2):
            await provider.delete(spec.owner)
        assert cloud.leftovers() == [ip["id"]] and ip["description"] == "Kept from shop/web"


class TestAnnotations:
    async def test_refusal_names_it_and_leaves_targets_in_step(self, provider, cloud, wire, spec):
        wire.requests.clear()
        for name, value in {
            "default-tls-container-ref": "https://barbican.example/v1/containers/1",
            "x-forwarded-for": "true",
            "load-balancer-id": cloud.only("load_balancer")["id"],
            "port-id": SUBNET,
            "network-id": SUBNET,
            "class": "internal",
            "floating-subnet": "dmz",
            "subnet-id": OTHER_SUBNET,
            "floating-network-id": OTHER_SUBNET,
            "flavor-id": "../small",
            "proxy-protocol": "v3",
            "availability-zone": "x" * 256,
            "health-monitor-max-retries": "11",
        }.items():
            with pytest.raises(Refused, match=PREFIX + name):
                await provider.ensure(asking({name: value}))
        with pytest.raises(Refused, match="openstack-internal-load-balancer: 'yes'"):
            await provider.ensure(service_spec(annotations=dict.fromkeys(INTERNAL, "yes")))
        with pytest.raises(Refused, match="no IPv4 range"):
            await provider.ensure(service_spec(source_ranges=("2001:db8::/32",)))
        with pytest.raises(Refused, match="has no IPv4"):
            await provider.ensure(service_spec(families=("IPv6",)))
        assert not wire.writes

        refused = asking({"class": "internal"}, spec)
        seen = await provider.observe(refused)
        assert not seen.configured and seen.ingress[0].ip == "203.0.113.1"
        await provider.update_targets(refused, [B], [A])
        assert cloud.routes() == {(80, B.id, 30080)}

    async def test_a_refused_service_can_still_shut_clients_out(self, provider, cloud, spec):
        refused = asking({"class": "internal"}, spec)
        listener = f"listeners/{cloud.only('listener')['id']}"
        closing = replace(refused, source_ranges=("10.0.0.0/8",), annotations=refused.annotations | INTERNAL)
        for each in (closing, refused):
            with pytest.raises(Refused, match="class"):
                await provider.ensure(each)
            assert cloud.by_hand("GET", listener)["allowed_cidrs"] == ["10.0.0.0/8"]
            assert [ip["port_id"] for ip in cloud.floating_ips.values()] == [None]

    async def test_an_allowed_subnet_is_used_but_cannot_change(self, connect, cloud):
        provider = await connect({"allow": f"shop={OTHER_SUBNET}"})
        spec = asking({"subnet-id": OTHER_SUBNET, "hostname": "lb.example.com", "made-up": "1"})
        made = await provider.ensure(replace(spec, families=("IPv4", "IPv6")))
        assert made.ingress[0].hostname == "lb.example.com"
        assert "made-up is not supported" in made.warnings[0] and "serves only IPv4" in made.warnings[1]
        with pytest.raises(Refused, match=f"is on subnet {OTHER_SUBNET}"):
            await provider.ensure(asking({"subnet-id": SUBNET}, spec))

    async def test_without_ip_mode_turning_proxy_protocol_on_needs_a_hostname(self, provider, cloud, spec):
        old = replace(spec, ip_mode_works=False)
        with pytest.raises(Refused, match=f"set {PREFIX}hostname"):
            await provider.ensure(asking({"proxy-protocol": "1"}, old))
        await provider.ensure(asking({"proxy-protocol": "1", "hostname": "lb.example.com"}, old))
        assert cloud.only("pool")["protocol"] == "PROXY"
        assert (await provider.ensure(asking({"proxy-protocol": "1"}, old))).configured

    async def test_owning_needs_a_subnet(self, connect):
        with pytest.raises(Refused, match="--provider-option subnet-id"):
            await (await connect({"subnet-id": ""})).ensure(service_spec())
