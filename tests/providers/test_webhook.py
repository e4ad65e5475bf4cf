import gzip
import socket
import ssl
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web
from msgspec.structs import replace
from openapi_core import OpenAPI
from openapi_core.contrib.aiohttp import AIOHTTPOpenAPIWebRequest, AIOHTTPOpenAPIWebResponse

from lbsync.provider import (
    BalancerSpec,
    ConfigError,
    Health,
    HealthCheck,
    Listener,
    Owner,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
    Throttled,
)
from lbsync.testing import AttachContract, CheckContract, FaultContract, HealthContract, ProviderContract
from lbsync_providers.webhook import WebhookProvider
from tests.lab.webhook import WebhookServer

API = OpenAPI.from_file_path(str(Path(__file__).parents[2] / "docs/providers/webhook-openapi.yaml"))
OWNER = Owner(cluster="c", class_name="lbsync.io/lb", namespace="shop", name="web", uid="uid")
SPEC = BalancerSpec(owner=OWNER, listeners=(Listener("TCP", 80, 30080),), health_check=HealthCheck(10256))


@pytest.fixture
async def connect():
    made = []
    yield lambda url, **more: made.append(WebhookProvider({"url": url, **more})) or made[-1]
    for provider in made:
        await provider.close()


def answering(hook, status, body=None, **headers):
    async def answer(request):
        return web.json_response(body, status=status, headers=headers)

    hook.before = answer


class HookFaults:
    def __init__(self, hook):
        self._hook = hook

    def failing_adds(self):
        return self._failing(lambda request: request.method == "PATCH" and request.body["add"])

    def failing_reads(self, after):
        reads = count()
        return self._failing(lambda request: request.method == "GET" and next(reads) >= after)

    @contextmanager
    def _failing(self, fails):
        async def answer(request):
            return web.json_response({"error": "Down"}, status=503) if fails(request) else None

        self._hook.before = answer
        try:
            yield
        finally:
            self._hook.before = None


class TestContractAndOpenApiFile(
    ProviderContract, AttachContract, CheckContract, HealthContract, FaultContract
):
    @pytest.fixture
    async def hook(self):
        @web.middleware
        async def validate(http, handler):
            request = AIOHTTPOpenAPIWebRequest(http, body=await http.read())
            API.validate_request(request)
            response = await handler(http)
            API.validate_response(request, AIOHTTPOpenAPIWebResponse(response))
            return response

        server = WebhookServer()
        server.app.middlewares.append(validate)
        async with server:
            yield server

    @pytest.fixture
    def provider(self, hook, connect):
        return connect(hook.url)

    @pytest.fixture
    def pool(self, hook):
        hook.add_pool("made-elsewhere", "198.51.100.1")
        return "made-elsewhere"

    @pytest.fixture
    def missing_pool(self):
        return "nothing"

    @pytest.fixture
    def read_checks(self, hook):
        async def read(spec):
            check = hook.find("web")["healthCheck"]
            return [HealthCheck(check["port"], check.get("path", ""))]

        return read

    @pytest.fixture
    def set_health(self, hook):
        async def set_(spec, target, passes):
            hook.health[target.id] = "healthy" if passes else "unhealthy"

        return set_

    @pytest.fixture
    def faults(self, hook):
        return HookFaults(hook)


@pytest.mark.parametrize(
    ("status", "body", "kind", "cause"),
    [
        (404, {"error": "no route"}, ProviderError, "check the option url"),
        (404, None, ProviderError, "check the option url"),
        (200, {"id": "uid"}, ProviderError, "missing required field `backends`"),
        (200, [], ProviderError, "does not follow the protocol"),
        (200, {"id": "uid", "backends": [{"address": "a"}] * 50_001}, ProviderError, "length <= 50000"),
        (200, {"id": "uid", "backends": [], "ingress": [{}] * 101}, ProviderError, "length <= 100"),
        (302, None, ProviderError, "302"),
        (401, None, ConfigError, "token-file"),
        (429, None, Throttled, "429"),
        (503, {"message": "upgrading"}, ProviderError, "upgrading"),
    ],
)
async def test_a_failed_read_is_never_an_absence(hook, connect, status, body, kind, cause):
    answering(hook, status, body, **{"Retry-After": "7", "Location": hook.url})
    with pytest.raises(kind, match=cause) as caught:
        await connect(hook.url).observe(SPEC)
    assert caught.value.retry_after == (7 if status in (302, 429, 503) else None)


async def test_replies_are_read_generously(hook, connect):
    backends = [{"address": "2001:DB8:0::1", "weight": 3}, {"address": "192.0.2.1", "state": "draining"}]
    answering(hook, 200, {"id": "pool", "owner": None, "listeners": None, "backends": backends, "new": {}})
    found = await connect(hook.url).observe(replace(SPEC, attach="pool"))
    assert (found.targets, found.draining) == ([Target("2001:db8::1")], [Target("192.0.2.1")])


async def test_health_is_read_and_any_other_word_is_unknown(hook, connect):
    hook.add_pool("pool", *"abcdef")
    hook.health = {"a": "healthy", "b": "unhealthy", "c": "Healthy"}
    found = await connect(hook.url).observe(replace(SPEC, attach="pool"))
    assert (len(found.targets), found.health) == (6, {"a": Health.HEALTHY, "b": Health.UNHEALTHY})


async def test_requests_are_those_that_the_first_release_sent(hook, connect):
    provider = connect(hook.url)
    await provider.ensure(SPEC)
    await provider.update_targets(SPEC, [Target("192.0.2.1", "a")], [Target("192.0.2.2")])
    assert [request.body for request in hook.requests] == [
        {
            "owner": {
                "cluster": "c",
                "class": "lbsync.io/lb",
                "namespace": "shop",
                "name": "web",
                "uid": "uid",
            },
            "listeners": [{"protocol": "TCP", "port": 80, "nodePort": 30080}],
            "healthCheck": {"port": 10256, "path": "/healthz"},
            "sourceRanges": [],
            "sessionAffinity": "None",
        },
        {"add": [{"address": "192.0.2.1", "node": "a"}], "remove": [{"address": "192.0.2.2"}]},
    ]
    assert provider.capabilities.annotation_prefixes == ()


async def test_a_tcp_check_has_no_path_and_may_come_back_with_an_empty_one(hook, connect):
    provider, spec = connect(hook.url), replace(SPEC, health_check=HealthCheck(30080, ""))
    assert (await provider.ensure(spec)).configured
    assert hook.find("web")["healthCheck"] == {"port": 30080}
    hook.find("web")["healthCheck"]["path"] = ""
    assert (await provider.observe(spec)).configured


async def test_proxy_protocol_is_sent_to_a_server_that_honours_it(hook, connect):
    provider = connect(hook.url, **{"proxy-protocol": "true"})
    assert provider.capabilities.proxy_protocol
    for value, sent in (("v1", "v1"), ("True", "v2"), ("false", None)):
        spec = replace(SPEC, annotations={"lbsync.io/proxy-protocol": value})
        assert (await provider.ensure(spec)).configured
        assert hook.find("web").get("proxyProtocol") == sent
    wrong = replace(SPEC, annotations={"lbsync.io/proxy-protocol": "v3"})
    assert not (await provider.observe(wrong)).configured
    with pytest.raises(Refused, match="/proxy-protocol: 'v3' is not"):
        await provider.ensure(wrong)


def test_options_declare_the_timing():
    def timing(options):
        can = WebhookProvider({"url": "http://127.0.0.1"} | options).capabilities
        return (
            can.health_poll,
            can.start_seconds,
            can.notice_seconds,
            can.stop_seconds,
            can.read_lag,
            can.traffic_before_check,
            can.fails_open,
        )

    assert timing({}) == (0.25, 20, 20, 20, 5, False, False)
    times = {"health-poll": "0s", "start-time": "1m", "notice-time": "3s", "stop-time": "4s"}
    traits = {"read-lag": "0s", "traffic-before-check": "true", "fails-open": "true"}
    assert timing(times | traits) == (None, 60, 3, 4, 0, True, True)


async def test_a_pool_may_say_how_it_differs_from_the_usual(hook, connect):
    hook.add_pool("pool")
    hook.find("pool").update(
        healthCheck={"port": 443, "path": "/up", "protocol": "HTTPS"},
        passthrough=True,
        blindCheck=True,
        hazards={"shared-pool": "Others\nuse it."},
    )
    found = await connect(hook.url).observe(replace(SPEC, attach="pool"))
    assert found.health_checks == [HealthCheck(443, "/up", "HTTPS")]
    assert found.passthrough and found.blind_check and found.hazards == {"shared-pool": "Others use it."}


@pytest.mark.parametrize("packed", [False, True])
async def test_a_reply_has_a_size_limit(hook, connect, packed):
    async def answer(request):
        body = b'{"id": "pool", "backends": []' + b" " * (1 << 20) + b"}"
        headers = {"Content-Encoding": "gzip"} if packed else {}
        return web.Response(body=gzip.compress(body) if packed else body, headers=headers)

    hook.before, spec = answer, replace(SPEC, attach="pool")
    assert (await connect(hook.url).observe(spec)).targets == []
    with pytest.raises(ProviderError, match="larger than the limit of 1 MiB"):
        await connect(hook.url, **{"max-reply-mib": "1"}).observe(spec)


async def test_deletion_does_not_rest_on_a_lagging_read(hook, connect):
    async def lag(request):
        return web.json_response({"error": "NotFound"}, status=404) if request.method == "GET" else None

    provider, hook.before = connect(hook.url), lag
    await provider.ensure(SPEC)
    await provider.delete(replace(OWNER, cluster="restored-copy"))
    assert hook.balancers, "it sends no blind DELETE for what it never made"
    await provider.delete(OWNER)
    assert not hook.balancers


async def test_odd_fields_beside_not_found_are_ignored(hook, connect):
    answering(hook, 404, {"error": "NotFound", "message": None, "rejected": 7})
    assert await connect(hook.url).observe(SPEC) is None


async def test_rejected_backends_are_named(hook, connect):
    answering(hook, 422, {"error": "Invalid", "rejected": ["192.0.2.2"]})
    with pytest.raises(TargetRejected) as caught:
        await connect(hook.url).update_targets(SPEC, [Target("192.0.2.1"), Target("192.0.2.2")], [])
    assert caught.value.ids == {"192.0.2.2"}


async def test_an_id_cannot_change_the_path(hook, connect):
    provider = connect(hook.url + "/")
    assert await provider.observe(replace(SPEC, attach="../x/backends?a#b")) is None
    assert hook.requests[0].id == "../x/backends?a#b"
    with pytest.raises(Refused):
        provider.pools("..")


async def test_the_token_is_reread_and_never_repeated(hook, connect, tmp_path):
    token = tmp_path / "token"
    token.write_text("first\r\n")
    provider = connect(hook.url, **{"token-file": str(token)})
    await provider.observe(SPEC)
    token.write_text("second")
    answering(hook, 500, {"message": "I do not know second"})
    with pytest.raises(ProviderError, match=r"I do not know \*\*\*"):
        await provider.observe(SPEC)
    assert [request.authorization for request in hook.requests] == ["Bearer first", "Bearer second"]


async def test_tls_is_verified_against_the_ca_file(control_plane, connect):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(control_plane.ca_file, control_plane.ca_file.with_suffix(".key"))
    async with WebhookServer(tls) as hook:
        assert await connect(hook.url, **{"ca-file": str(control_plane.ca_file)}).observe(SPEC) is None
        with pytest.raises(ProviderError, match=r"(?i)certificate"):
            await connect(hook.url).observe(SPEC)


async def test_a_closed_port_is_an_error_without_the_password(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ProviderError, match="failed") as caught:
            await connect(f"http://user:hunter2@127.0.0.1:{closed.getsockname()[1]}").observe(SPEC)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "option url is required"),
        ({"url": "127.0.0.1:80"}, "must be http://"),
        ({"url": "http://127.0.0.1", "tokenfile": "x"}, "unknown option 'tokenfile'"),
        ({"url": "http://127.0.0.1", "token-file": "/nonexistent"}, "cannot read token-file"),
        ({"url": "https://127.0.0.1", "ca-file": "/nonexistent"}, "cannot load /nonexistent"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises(ConfigError, match=cause):
        WebhookProvider(options)
