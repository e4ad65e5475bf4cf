import httpx
import pytest
from msgspec.structs import replace

from lbsync.provider import (
    Busy,
    ConfigError,
    Health,
    HealthCheck,
    Listener,
    Machine,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
    Throttled,
    permits,
)
from lbsync.testing import AttachContract, CheckContract, FaultContract, HealthContract, ProviderContract
from lbsync_providers.hetzner.desired import PREFIX
from tests.providers.hetzner.fake import DEDICATED_IP, NETWORK, SERVERS, TOKEN, Failure
from tests.providers.rest import annotated, ids, service_spec, settled

NODES = [Target(f"hcloud://{id_}") for id_ in SERVERS]
A, B, C = NODES[:3]


def asking(values, spec=None):
    return annotated(spec or service_spec(), PREFIX, values)


def routes(balancer):
    return [target["use_private_ip"] for target in balancer["targets"] if target["type"] == "server"]


class TestContract(ProviderContract, AttachContract, CheckContract, HealthContract, FaultContract):
    @pytest.fixture
    def machines(self):
        return [Machine(name=f"n{id_}", family="IPv4", provider_id=f"hcloud://{id_}") for id_ in SERVERS[:3]]

    @pytest.fixture
    def pool(self, fake):
        return str(fake.made_elsewhere(8080)["id"])

    @pytest.fixture
    def missing_pool(self):
        return "404"

    @pytest.fixture
    def read_checks(self, fake):
        async def read(spec):
            checks = [service["health_check"] for service in fake.only["services"]]
            return [
                HealthCheck(c["port"], c["http"]["path"] if c["protocol"] == "http" else "") for c in checks
            ]

        return read

    @pytest.fixture
    def set_health(self, fake):
        async def set_(spec, target, passes):
            fake.health[int(target.id.removeprefix("hcloud://"))] = "healthy" if passes else "unhealthy"

        return set_

    @pytest.fixture
    def faults(self, wire):
        wire.is_add = lambda request: request.url.path.endswith("/add_target")
        return wire


class TestHealth:
    @pytest.mark.parametrize(
        ("status", "health"),
        [
            ("healthy", Health.HEALTHY),
            ("unknown", Health.UNHEALTHY),
            ({80: "healthy", 443: "unhealthy"}, Health.UNHEALTHY),
            ({80: "healthy"}, None),
            ("a later word", None),
        ],
    )
    async def test_it_takes_every_port_and_costs_no_request(self, provider, fake, wire, status, health):
        await provider.ensure(spec := service_spec(80, 443))
        await provider.update_targets(spec, [A], [])
        fake.health[SERVERS[0]] = status
        wire.requests.clear()
        assert (await provider.observe(spec)).health.get(A.id) == health
        assert len(wire.requests) == 1

    async def test_when_attached_only_the_service_s_ports_count(self, provider, fake):
        fake.servers[SERVERS[0]]["labels"] = {"role": "edge"}
        balancer = fake.made_elsewhere()
        fake.add_service(balancer, **balancer["services"][0] | {"listen_port": 22, "destination_port": 22})
        fake.add_target(balancer, type="label_selector", label_selector={"selector": "role=edge"})
        fake.health = {DEDICATED_IP: {80: "healthy", 22: "unhealthy"}, SERVERS[0]: "unhealthy"}
        seen = await provider.observe(service_spec(attach=str(balancer["id"])))
        assert seen.health == {
            DEDICATED_IP: Health.HEALTHY,
            f"{A.id} selected by role=edge": Health.UNHEALTHY,
        }

    @pytest.mark.parametrize("values", [{}, {"health-check-protocol": "http"}])
    async def test_a_tcp_check_asks_each_service_s_own_node_port(self, provider, fake, values):
        await provider.ensure(asking(values, service_spec(80, 443, health_check=HealthCheck(30080, ""))))
        checks = [service["health_check"] for service in fake.only["services"]]
        assert [(check["protocol"], check["port"]) for check in checks] == [("tcp", 30080), ("tcp", 30443)]

    async def test_an_http_check_sends_a_host_header(self, provider, fake):
        await provider.ensure(service_spec())
        assert fake.only["services"][0]["health_check"]["http"]["domain"]


class TestSetUp:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"region": "x"}, "unknown option 'region'"),
            (
                {"location": "mars1"},
                "option location: there is no 'mars1'; this project has: fsn1, nbg1, ash",
            ),
            ({"network-zone": "eu"}, "'eu' is not one of eu-central, us-east"),
            ({"location": "fsn1", "network-zone": "eu-central"}, "either it or location"),
            ({"type": "lb1"}, "lb11, lb21, lb31"),
            ({"network": "other"}, "this project has: nodes"),
            ({"use-private-ip": "yes"}, "not one of true, false"),
            ({"disable-public-network": "true"}, "option network is required"),
            ({"token-file": "/nowhere/token"}, "cannot read the token-file: No such file"),
            ({"endpoint": "api.example"}, "must look like https://HOST/PATH"),
            ({"endpoint": f"http://me:{TOKEN}@127.0.0.1:1/v1"}, "no user name, password"),
            ({"endpoint": "http://127.0.0.1:1"}, "check the endpoint, http://127.0.0.1:1"),
        ],
    )
    async def test_a_wrong_option_says_how_to_fix_it(self, connect, options, message):
        with pytest.raises(ConfigError, match=message) as caught:
            await connect(options)
        assert TOKEN not in str(caught.value)

    @pytest.mark.parametrize(
        ("token", "message"),
        [
            ("", "set HCLOUD_TOKEN or --provider-option token-file"),
            (f"{TOKEN}x", "put a Read & Write API token in HCLOUD_TOKEN"),
            (f"{TOKEN}\nmore", "HCLOUD_TOKEN must give a token and nothing else"),
        ],
    )
    async def test_a_bad_token_is_never_quoted(self, connect, monkeypatch, token, message):
        monkeypatch.setenv("HCLOUD_TOKEN", token)
        with pytest.raises(ConfigError, match=message) as caught:
            await connect({})
        assert TOKEN not in str(caught.value)

    async def test_a_wrong_endpoint_variable_is_named(self, connect, monkeypatch):
        monkeypatch.setenv("HCLOUD_ENDPOINT", "api.example")
        with pytest.raises(ConfigError, match=r"HCLOUD_ENDPOINT: .*must look like"):
            await connect({})

    async def test_the_token_file_wins_and_may_be_rotated(self, connect, fake, tmp_path):
        fake.token, file = "first", tmp_path / "token"
        file.write_text("first\n")
        provider = await connect({"token-file": str(file)})
        fake.token = "second"
        file.write_text("second\n")
        assert await provider.observe(service_spec()) is None

    async def test_an_outage_at_start_up_is_not_fatal(self, connect, wire):
        wire.instead = lambda request: httpx.Response(502, text="<html>")
        with pytest.raises(ProviderError, match="HTTP 502") as caught:
            await connect({})
        assert not isinstance(caught.value, ConfigError)


class TestTargets:
    @pytest.mark.parametrize(
        ("provider_id", "family", "expected"),
        [
            ("hcloud://5000000001", "IPv4", "hcloud://5000000001"),
            ("hcloud://5000000001", "IPv6", "hcloud://5000000001"),
            ("hrobot://7", "IPv4", DEDICATED_IP),
            ("hcloud://bm-7", "IPv4", DEDICATED_IP),
            ("hrobot://7", "IPv6", None),
            *((other, "IPv4", None) for other in ("", "hcloud://", "hcloud://x1", "hcloud://0", "k3s://a")),
        ],
    )
    def test_ids(self, provider, provider_id, family, expected):
        target = provider.target(
            Machine(name="n", family=family, address=DEDICATED_IP, provider_id=provider_id)
        )
        assert (target and target.id) == expected

    async def test_a_dedicated_server_is_an_ip_target(self, provider, fake):
        await provider.ensure(spec := service_spec())
        await provider.update_targets(spec, [Target(DEDICATED_IP)], [])
        assert fake.only["targets"] == [{"type": "ip", "ip": {"ip": DEDICATED_IP}}]
        await provider.update_targets(spec, [], [Target(DEDICATED_IP)])
        assert fake.only["targets"] == []

    @pytest.mark.parametrize("bad", [Target("hcloud://1"), Target("192.0.2.200")])
    async def test_a_rejected_add_is_named_and_removes_nothing(self, provider, bad):
        await provider.ensure(spec := service_spec())
        await provider.update_targets(spec, [A], [])
        with pytest.raises(TargetRejected) as caught:
            await provider.update_targets(spec, [bad], [A])
        assert caught.value.ids == {bad.id}
        assert ids((await provider.observe(spec)).targets) == [A.id]

    async def test_an_outage_of_robot_concerns_only_the_dedicated_server(self, provider, fake):
        await provider.ensure(spec := service_spec())
        fake.robot_is_up = False
        with pytest.raises(TargetRejected, match="robot_unavailable") as caught:
            await provider.update_targets(spec, [Target(DEDICATED_IP)], [])
        assert caught.value.ids == {DEDICATED_IP}

    async def test_a_failed_action_removes_nothing(self, provider, fake):
        await provider.ensure(spec := service_spec())
        await provider.update_targets(spec, [A], [])
        fake.failing_actions = {"add_target"}
        with pytest.raises(ProviderError, match="action_failed"):
            await provider.update_targets(spec, [B], [A])
        assert ids((await provider.observe(spec)).targets) == [A.id]

    async def test_a_long_action_and_its_lock_are_busy(self, provider, fake):
        await provider.ensure(spec := service_spec())
        fake.polls_per_action = 8
        with pytest.raises(Busy, match="still running"):
            await provider.update_targets(spec, [A], [])
        fake.polls_per_action = 1
        with pytest.raises(Busy, match="locked"):
            await provider.update_targets(spec, [B], [])
        await settled(provider.update_targets, spec, [B], [])
        assert ids((await provider.observe(spec)).targets) == ids([A, B])

    async def test_a_deleted_server_counts_as_removed_only_once_it_is_unlisted(self, provider, fake):
        await provider.ensure(spec := service_spec())
        await provider.update_targets(spec, [A], [])
        del fake.servers[SERVERS[0]]
        with pytest.raises(ProviderError, match="invalid_input"):
            await provider.update_targets(spec, [], [A])
        fake.only["targets"].clear()
        await provider.update_targets(spec, [], [A])

    async def test_a_load_balancer_deleted_by_hand_is_not_blamed_on_the_target(self, provider, fake):
        await provider.ensure(spec := service_spec())
        fake.balancers.clear()
        for add, remove in (([A], []), ([], [A])):
            with pytest.raises(ProviderError, match="no longer exists"):
                await provider.update_targets(spec, add, remove)

    async def test_the_limit_is_the_type_s(self, provider):
        spec = service_spec()
        assert (await provider.ensure(spec)).target_limit == 25
        await provider.update_targets(spec, NODES[:25], [])
        with pytest.raises(TargetRejected, match="resource_limit_exceeded"):
            await provider.update_targets(spec, NODES[25:26], [])
        assert (await provider.ensure(asking({"type": "lb21"}, spec))).target_limit == 75
        await provider.update_targets(spec, NODES[25:], [])
        assert (await provider.observe(spec)).configured, "with no type asked for, it keeps its size"
        with pytest.raises(Refused, match="invalid_load_balancer_type"):
            await provider.ensure(asking({"type": "lb11"}, spec))


class TestPrivateNetworks:
    async def test_an_internal_one_is_never_public(self, provider, fake, wire):
        spec = asking({"disable-public-network": "true"})
        made = await provider.ensure(spec)
        assert len(wire.writes) == 1 and not fake.only["public_net"]["enabled"]
        assert [ingress.ip for ingress in made.ingress] == [fake.only["private_net"][0]["ip"]]
        await provider.update_targets(spec, [A], [])
        assert routes(fake.only) == [True]

    async def test_only_an_explicit_false_turns_it_public(self, provider, fake):
        await provider.ensure(spec := asking({"disable-public-network": "true"}))
        assert "stays off" in (await provider.ensure(asking({}, spec))).warnings[0]
        assert not fake.only["public_net"]["enabled"]
        await provider.ensure(asking({"disable-public-network": "false"}, spec))
        assert fake.only["public_net"]["enabled"]

    async def test_turning_internal_moves_the_targets_first(self, connect, fake):
        before = await connect({"location": "fsn1"})
        await before.ensure(spec := service_spec())
        await before.update_targets(spec, [A, B], [])
        provider = await connect({"network": str(NETWORK), "disable-public-network": "true"})
        seen = await provider.observe(spec)
        assert ids(seen.partial) == ids([A, B]) and not seen.configured
        with pytest.raises(ProviderError, match="stays public until"):
            await provider.ensure(spec)
        await provider.update_targets(spec, seen.partial, [])
        assert ids((await provider.ensure(spec)).targets) == ids([A, B])
        assert routes(fake.only) == [True, True] and not fake.only["public_net"]["enabled"]

    @pytest.mark.parametrize("private", [True, False])
    async def test_a_target_that_cannot_move_stays(self, provider, fake, private):
        await provider.ensure(spec := asking({"use-private-ip": str(not private)}))
        await provider.update_targets(spec, [A], [])
        fake.servers[SERVERS[0]] |= {"private_net": [], "public_net": {"ipv4": None}}
        with pytest.raises(TargetRejected, match="keeps its present route"):
            await provider.update_targets(asking({"use-private-ip": str(private)}, spec), [A], [])
        assert routes(fake.only) == [not private]

    async def test_the_last_healthy_target_moves_only_after_the_others_are_checked(self, provider, fake):
        await provider.ensure(spec := asking({"use-private-ip": "false"}))
        await provider.update_targets(spec, [A, B], [])
        await provider.update_targets(spec := asking({"use-private-ip": "true"}, spec), [A], [])
        b, a = fake.only["targets"]
        b["health_status"] = [{"listen_port": 80, "status": "healthy"}]
        a["health_status"] = [{"listen_port": 80, "status": "unknown"}]
        with pytest.raises(TargetRejected, match="only healthy target"):
            await provider.update_targets(spec, [B], [])
        a["health_status"] = b["health_status"]
        await provider.update_targets(spec, [B], [])
        assert routes(fake.only) == [True, True]

    @pytest.mark.parametrize(("first", "private"), [({}, True), ({"use-private-ip": "false"}, False)])
    async def test_the_first_target_uses_the_network_and_others_follow(self, provider, fake, first, private):
        await provider.ensure(spec := asking(first))
        await provider.update_targets(spec, [A], [])
        spec = asking({}, spec)
        assert not (await provider.observe(spec)).partial
        await provider.update_targets(spec, [B], [])
        assert routes(fake.only) == [private, private]

    async def test_a_variable_that_asks_for_privacy_stops_only_creation(self, provider, fake, monkeypatch):
        await provider.ensure(spec := service_spec())
        monkeypatch.setenv("HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK", "true")
        assert (await provider.ensure(service_spec(81, owner=spec.owner))).configured
        await provider.delete(spec.owner)
        with pytest.raises(Refused, match="--provider-option disable-public-network=true"):
            await provider.ensure(spec)
        assert not fake.balancers
        assert (await provider.ensure(asking({"disable-public-network": "true"}))).configured

    async def test_a_refused_change_to_private_closes_it_until_that_is_mended(self, connect, fake):
        provider = await connect({"location": "fsn1"})
        made = await provider.ensure(spec := service_spec(80, 443))
        await provider.update_targets(spec, [A], [])
        with pytest.raises(Refused, match=r"needs a private network.*is closed"):
            await provider.ensure(asking({"disable-public-network": "true"}, spec))
        assert not fake.only["services"]
        seen = await provider.ensure(spec)
        assert (
            len(fake.only["services"]) == 2 and seen.ingress == made.ingress and ids(seen.targets) == [A.id]
        )

    async def test_another_refusal_does_not_keep_it_public_or_stop_private_clients(self, provider, fake):
        await provider.ensure(spec := service_spec())
        await provider.update_targets(spec, [A], [])
        with pytest.raises(Refused, match="protocol"):
            await provider.ensure(asking({"disable-public-network": "true", "protocol": "https"}, spec))
        assert fake.only["services"] and not fake.only["public_net"]["enabled"]

    async def test_internal_needs_a_network(self, connect, fake):
        provider = await connect({"location": "fsn1"})
        with pytest.raises(Refused, match="--provider-option network=NAME"):
            await provider.ensure(asking({"disable-public-network": "true"}))
        assert not fake.balancers


class TestAnnotations:
    @pytest.mark.parametrize(
        "values",
        [
            {"protocol": "https"},
            {"protocol": "http"},
            {"http-certificates": "shop"},
            {"certificate-type": "managed"},
            {"http-redirect-http": "true"},
            {"disable-public-network": "yes"},
            {"use-private-ip": "false", "disable-public-network": "true"},
            {"location": "fsn1", "network-zone": "eu-central"},
            {"algorithm-type": "random"},
            {"health-check-interval": "soon"},
            {"health-check-timeout": "6s"},
            {"health-check-retries": "0"},
            {"health-check-retries": "6"},
            {"name": "x" * 129},
            {"type": "x" * 200_000},
            {"location": "x" * 200_000},
            {"hostname": "no spaces"},
            {"hostname": "192.0.2.1"},
        ],
    )
    async def test_refusal_names_it_and_leaves_targets_in_step(self, provider, wire, values):
        with pytest.raises(Refused, match=PREFIX + next(iter(values))):
            await provider.ensure(asking(values))
        assert not wire.writes
        made = await provider.ensure(spec := service_spec())
        seen = await provider.observe(asking(values, spec))
        assert not seen.configured and seen.ingress == made.ingress
        await provider.update_targets(asking(values, spec), [A], [])
        assert ids((await provider.observe(spec)).targets) == [A.id]

    async def test_the_unsupported_warn(self, provider):
        made = await provider.ensure(asking({"http-sticky-sessions": "true"}))
        assert made.configured and list(made.warnings) == [
            f"annotation {PREFIX}http-sticky-sessions is not supported, and is ignored",
        ]

    async def test_a_name_adopts_nothing(self, provider, fake):
        theirs = repr(fake.made_elsewhere())
        with pytest.raises(Refused, match="another load balancer has the name"):
            await provider.ensure(spec := asking({"name": "terraform"}))
        await provider.delete(spec.owner)
        assert repr(fake.only) == theirs

    async def test_changes_apply_in_place(self, provider, fake):
        await provider.ensure(spec := service_spec())
        values = {"name": "shop", "algorithm-type": "least_connections", "health-check-interval": "15s"}
        made = await provider.ensure(asking(values | {"location": "ash", "hostname": "lb.example.com"}, spec))
        assert (fake.only["name"], fake.only["algorithm"]["type"]) == ("shop", "least_connections")
        assert fake.only["services"][0]["health_check"]["interval"] == 15
        assert [ingress.hostname for ingress in made.ingress] == ["lb.example.com"]
        assert made.configured and "cannot move from fsn1 to ash" in made.warnings[0]

    async def test_addresses_can_be_left_out_of_the_status(self, provider, fake):
        spec = service_spec()
        assert len((await provider.ensure(spec)).ingress) == 3
        seen = await provider.observe(asking({"ipv6-disabled": "true", "disable-private-ingress": "1"}, spec))
        assert [(i.ip, i.ip_mode) for i in seen.ingress] == [(fake.only["public_net"]["ipv4"]["ip"], "Proxy")]

    async def test_the_place_comes_from_the_service_first(self, provider, connect, fake):
        await provider.ensure(asking({"network-zone": "us-east"}))
        assert fake.only["location"]["name"] == "ash"
        with pytest.raises(Refused, match="no location"):
            await (await connect({})).ensure(service_spec())

    @pytest.mark.parametrize(
        ("values", "protocol", "port"),
        [
            ({}, "http", 32000),
            ({"health-check-protocol": "tcp"}, "tcp", 30080),
            ({"uses-proxyprotocol": "true"}, "tcp", 30080),
            ({"uses-proxyprotocol": "true", "health-check-protocol": "http"}, "http", 32000),
        ],
    )
    async def test_the_check_uses_the_health_check_node_port(self, provider, fake, values, protocol, port):
        made = await provider.ensure(
            asking(values, service_spec(local=True, health_check=HealthCheck(32000)))
        )
        assert ("preStop" in str(made.warnings)) == (values == {"uses-proxyprotocol": "true"})
        [service] = fake.only["services"]
        assert (service["health_check"]["protocol"], service["health_check"]["port"]) == (protocol, port)
        assert service["proxyprotocol"] == ("uses-proxyprotocol" in values)

    async def test_without_ip_mode_turning_proxy_protocol_on_needs_a_hostname(self, provider):
        plain = service_spec(ip_mode_works=False)
        proxied = asking({"uses-proxyprotocol": "true"}, plain)
        for _ in ("new", "running"):
            with pytest.raises(Refused, match=f"set {PREFIX}hostname"):
                await provider.ensure(proxied)
            await provider.ensure(plain)
        await provider.ensure(asking({"uses-proxyprotocol": "true", "hostname": "lb.example.com"}, plain))
        assert (await provider.ensure(proxied)).configured, "one that already sends the header goes on"


class TestOwned:
    async def test_a_lost_reply_makes_no_second_one(self, provider, fake, wire):
        wire.lose_reply_number(0)
        with pytest.raises(ProviderError, match="connection reset"):
            await provider.ensure(spec := service_spec())
        assert (await settled(provider.ensure, spec)).configured and len(fake.balancers) == 1

    async def test_a_full_set_of_ports_can_be_swapped(self, provider, fake):
        await provider.ensure(spec := service_spec(1, 2, 3, 4, 5))
        await provider.ensure(replace(spec, listeners=service_spec(2, 3, 4, 5, 6).listeners))
        assert [service["listen_port"] for service in fake.only["services"]] == [2, 3, 4, 5, 6]
        with pytest.raises(Refused, match="room for 5 ports"):
            await provider.ensure(replace(spec, listeners=service_spec(*range(1, 7)).listeners))

    async def test_ipv6_alone_is_refused(self, provider):
        with pytest.raises(Refused, match="over IPv4"):
            await provider.ensure(service_spec(families=("IPv6",)))
        assert (await provider.ensure(service_spec(families=("IPv6", "IPv4")))).configured

    async def test_a_refusal_names_the_field(self, provider, wire):
        wrong = {"name": "health_check.interval", "messages": ["Must be at least 3."]}
        wire.instead = lambda request: request.method == "POST" and Failure("invalid_input", wrong).response()
        with pytest.raises(Refused, match=r"health_check\.interval: Must be at least 3"):
            await provider.ensure(service_spec())

    async def test_deletion_does_not_rest_on_a_lagging_read(self, provider, fake):
        fake.unlisted = range(10**10)
        with pytest.raises(ProviderError, match="does not exist"):
            await provider.ensure(spec := service_spec())
        assert fake.balancers
        await provider.delete(spec.owner)
        assert not fake.balancers

    async def test_one_whose_labels_were_taken_off_is_not_deleted(self, provider, fake):
        await provider.ensure(spec := service_spec())
        fake.only["labels"] = {}
        await provider.delete(spec.owner)
        assert fake.balancers

    async def test_protection_holds_up_deletion(self, provider, fake):
        await provider.ensure(spec := service_spec())
        fake.change_protection(fake.only, delete=True)
        with pytest.raises(Refused, match=f"disable-protection {fake.only['id']} delete"):
            await provider.delete(spec.owner)

    async def test_a_later_format_is_not_touched(self, provider, fake, wire):
        await provider.ensure(spec := service_spec())
        fake.only["labels"]["lbsync.io/format"] = "2"
        for call in (
            provider.observe(spec),
            provider.update_targets(spec, [A], []),
            provider.delete(spec.owner),
        ):
            with pytest.raises(Refused, match="upgrade lbsync"):
                await call
        assert len(wire.writes) == 1

    async def test_a_list_that_never_ends_is_an_error(self, provider, wire, monkeypatch):
        monkeypatch.setattr("lbsync_providers._kit.replies.MAX_PAGES", 3)
        page = {"load_balancers": [], "meta": {"pagination": {"next_page": 1}}}
        wire.instead = lambda request: httpx.Response(200, json=page)
        with pytest.raises(ProviderError, match="longer than the limit"):
            await provider.observe(service_spec())

    async def test_every_page_is_listed_under_any_cluster_name(self, provider):
        owners = [replace(service_spec().owner, cluster="EU, prod/" + "x" * 70) for _ in range(51)]
        for owner in owners:
            await provider.ensure(service_spec(owner=owner))
        assert await provider.list_owned(owners[0].cluster, "lbsync.io/lb") == owners
        assert await provider.list_owned(owners[0].cluster + "y", "lbsync.io/lb") == []

    @pytest.mark.parametrize(
        "reply",
        [
            httpx.Response(404, text="Not Found"),
            httpx.Response(200, text="<html>"),
            httpx.Response(200, json={"load_balancers": []}),
            httpx.Response(302, headers={"Location": "/login"}),
            Failure("maintenance").response(),
        ],
    )
    @pytest.mark.parametrize("attach", [None, "7"])
    async def test_a_bad_reply_is_never_absence(self, provider, wire, reply, attach):
        wire.instead = lambda request: reply
        with pytest.raises(ProviderError):
            await provider.observe(service_spec(attach=attach))


class TestAttached:
    def test_every_spelling_names_one_pool(self, provider):
        assert provider.pools(" 0042 ") == provider.pools("42") == ("42",)
        for value in ("", "web", "0", "1,2", "-1", "42/actions", "\uff14\uff12"):
            with pytest.raises(Refused, match="numeric ID"):
                provider.pools(value)

    async def test_selected_servers_are_foreign_and_count(self, provider, fake):
        for id_ in SERVERS[:24]:
            fake.servers[id_]["labels"] = {"role": "edge"}
        selector = {"type": "label_selector", "label_selector": {"selector": "role=edge"}}
        spec = service_spec(attach=str(fake.made_elsewhere(targets=[selector])["id"]))
        seen = await provider.observe(spec)
        assert len(seen.targets) == 24 and not set(ids(seen.targets)) & set(ids(NODES)) and not seen.warnings
        await provider.update_targets(spec, [A], [])
        seen = await provider.observe(spec)
        assert len(seen.targets) == seen.target_limit and "narrow that label selector" in seen.warnings[0]
        await provider.update_targets(spec, [], [A])
        assert [target["type"] for target in fake.only["targets"]] == ["label_selector"]

    async def test_new_targets_follow_those_that_are_there(self, connect, fake):
        first = {"type": "server", "server": {"id": SERVERS[0]}, "use_private_ip": True}
        spec = service_spec(attach=str(fake.made_elsewhere(network=NETWORK, targets=[first])["id"]))
        provider = await connect({"use-private-ip": "false"})
        assert ids((await provider.observe(spec)).targets) == [A.id]
        await provider.update_targets(spec, [A, B], [])
        assert routes(fake.only) == [True, True]

    async def test_it_reports_checks_rivals_and_wrong_ports(self, provider, fake):
        spec = service_spec(attach=str(fake.made_elsewhere(labels={"hcloud-ccm/service-uid": "u"})["id"]))
        seen = await provider.observe(asking({"protocol": "https", "location": "ash"}, spec))
        assert list(seen.health_checks) == [HealthCheck(30080, "")]
        assert "Hetzner's controller may undo" in seen.hazards["shared-pool"] and not seen.warnings
        assert (await provider.observe(replace(spec, listeners=()))).hazards
        fake.only["services"][0]["health_check"] |= {"protocol": "http", "http": {"path": "", "tls": True}}
        assert list((await provider.observe(spec)).health_checks) == [HealthCheck(30080, "/", "HTTPS")]
        seen = await provider.observe(replace(spec, listeners=(Listener("TCP", 80, 31000),)))
        assert "node port of the Service (31000)" in seen.warnings[0]

    async def test_it_shows_when_lbsync_owns_it(self, provider, fake):
        await provider.ensure(theirs := service_spec())
        assert (await provider.observe(service_spec(attach=str(fake.only["id"])))).owner == theirs.owner


class TestQuota:
    async def test_an_hour_of_default_resyncs_takes_a_sixth_of_it(self, provider, fake, wire):
        specs = [service_spec(80, 443) for _ in range(20)]  # a project's default limit
        for spec in specs:
            await provider.ensure(spec)
            await provider.update_targets(spec, NODES[:25], [])
        fake.quota, writes = 3600, len(wire.writes)
        for minute in range(0, 60, 2):
            assert all([(await provider.observe(spec)).configured for spec in specs])
            if minute % 10 == 0:
                assert len(await provider.list_owned("prod", "lbsync.io/lb")) == 20
        assert (3600 - fake.quota, len(wire.writes)) == (606, writes)
        assert provider.capabilities.rate * 3600 / 2 > 606, "changes have most of lbsync's own budget"

    def test_the_budget_leaves_room_for_other_tools(self, provider):
        assert provider.capabilities.burst + provider.capabilities.rate * 3600 <= 0.6 * 3600

    async def test_a_node_change_is_one_write_and_one_poll_each_with_a_permit(self, provider, wire):
        await provider.ensure(spec := service_spec())
        wire.requests.clear()
        asked = []

        async def issue(write):
            asked.append(write)

        permits.issuer.set(issue)
        await provider.update_targets(spec, [A], [])
        assert [request.method for request in wire.requests] == ["POST", "GET"] and asked == [True, False]

    async def test_exhaustion_is_a_short_wait(self, provider, fake):
        fake.quota = 0
        with pytest.raises(Throttled) as caught:
            await provider.observe(service_spec())
        assert caught.value.retry_after == 5
