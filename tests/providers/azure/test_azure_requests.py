import logging
import ssl
import time
from functools import partial

import httpx
import pytest
from aiohttp import web as http
from aiohttp.test_utils import RawTestServer

from lbsync.app.handover_secrets import fill_if_empty
from lbsync.provider import Busy, ConfigError, ProviderError, Target, Throttled, permits
from lbsync_providers.azure import credentials
from tests.providers.azure.fake import TOKEN, Failure
from tests.providers.rest import service_spec

IDENTITY = {"tenant-id": "tenant", "client-id": "client"}


@pytest.fixture
def web(fake):
    return service_spec(attach=fake.make_pool(80, 30080))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"credentials": ""}, "option credentials is required"),
        ({"credentials": "default"}, "not one of workload-identity, managed-identity"),
        ({"credentials-file": "/nowhere"}, "cannot read the credentials-file"),
        ({"credentials": "workload-identity"}, "tenant-id=VALUE, or set AZURE_TENANT_ID"),
        ({"credentials": "client-secret", **IDENTITY, "authority": "http://127.0.0.1:1"}, "https URL"),
        ({"virtual-network": "nodes"}, "not the resource ID"),
        ({"endpoint": f"http://me:{TOKEN}@127.0.0.1:1"}, "no user name, password"),
    ],
)
async def test_a_wrong_option_says_how_to_fix_it(connect, wrong, message):
    with pytest.raises(ConfigError, match=message) as error:
        await connect(wrong)
    assert TOKEN not in str(error.value)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (429, "TooManyRequests", Throttled),
        (429, "RetryableErrorDueToAnotherOperation", Busy),
        (409, "AnotherOperationInProgress", Busy),
        (403, "AuthorizationFailed", ConfigError),
        (404, "SubscriptionNotFound", ProviderError),
    ],
)
async def test_errors_are_told_apart_and_hold_no_token(provider, wire, web, status, code, kind):
    wire.instead = lambda request: Failure(status, code, f"sent {TOKEN}\n" + "x" * 9000).response()
    with pytest.raises(kind) as error:
        await provider.observe(web)
    assert TOKEN not in str(error.value) and len(str(error.value)) < 700


@pytest.mark.parametrize("last", ["web", "edge"])
@pytest.mark.parametrize(
    ("status", "text"), [(404, "<html>"), (503, ""), (200, "{}"), (200, "[]"), (302, "")]
)
async def test_a_failed_read_is_never_an_absence(provider, wire, web, last, status, text):
    wire.instead = lambda request: (
        request.url.path.lower().endswith(last) and httpx.Response(status, text=text)
    )
    with pytest.raises(ProviderError):
        await provider.observe(web)
    with pytest.raises(ProviderError):
        await provider.update_targets(web, (), [Target("10.0.0.1")])


async def test_the_token_goes_only_to_the_endpoint(provider, fake, wire, web):
    def pointing_elsewhere(request):
        response = fake(request)
        for name in {"location", "azure-asyncoperation"}.intersection(response.headers):
            response.headers[name] = response.headers[name].replace("127.0.0.1:1", "127.0.0.1:2")
        return response

    wire.instead = pointing_elsewhere
    await provider.update_targets(web, [Target("10.0.0.1")], ())
    assert (await provider.observe(web)).health
    assert {request.url.port for request in wire.requests} == {1}


async def test_only_a_put_needs_a_permit_to_write(provider, wire, web):
    asked = []

    async def issue(write):
        asked.append(write)

    token = permits.issuer.set(issue)
    await provider.update_targets(web, [Target("10.0.0.1")], ())
    await provider.observe(web)
    permits.issuer.reset(token)
    assert asked == [request.method == "PUT" for request in wire.requests] and True in asked


class TokenService:
    """Stands in for Microsoft Entra ID and for the metadata server."""

    def __init__(self):
        self.urls, self.forms, self.status = [], [], 200
        lifetime = {"expires_in": 3600, "expires_on": int(time.time()) + 3600, "resource": "arm"}
        self.reply = {"access_token": TOKEN, "token_type": "Bearer"} | lifetime

    async def answer(self, request):
        self.urls.append(request.rel_url)
        self.forms.append(await request.post())
        if not self.status:
            request.transport.abort()
        return http.json_response(self.reply, status=self.status or 200)

    def sent(self, field):
        return [form[field] for form in self.forms]


class TestCredentials:
    @pytest.fixture
    async def service(self, tmp_path, monkeypatch):
        (folder := tmp_path / "tls").mkdir()
        fill_if_empty(str(folder), "127.0.0.1")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        for name in ("ClientAssertionCredential", "ClientSecretCredential", "ManagedIdentityCredential"):
            trusting = partial(getattr(credentials, name), connection_verify=str(folder / "tls.crt"))
            monkeypatch.setattr(credentials, name, trusting)
        service = TokenService()
        server = RawTestServer(service.answer, host="127.0.0.1")
        await server.start_server(ssl=context)
        for name in ("AZURE_POD_IDENTITY_AUTHORITY_HOST", "AZURE_AUTHORITY_HOST"):
            monkeypatch.setenv(name, f"https://127.0.0.1:{server.port}")
        yield service
        await server.close()

    async def test_workload_identity_takes_what_its_webhook_injects(
        self, connect, service, web, tmp_path, monkeypatch
    ):
        (tmp_path / "projected").write_text("secret-jwt\n")
        monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
        monkeypatch.setenv("AZURE_CLIENT_ID", "client")
        monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "projected"))
        options = {"credentials": "workload-identity", "credentials-file": ""}
        assert await (await connect(options)).observe(web)
        assert [url.path for url in service.urls] == ["/tenant/oauth2/v2.0/token"]
        assert service.sent("client_assertion") + service.sent("client_id") == ["secret-jwt", "client"]
        assert service.sent("scope") == ["http://127.0.0.1:1/.default"]

        (tmp_path / "projected").unlink()
        with pytest.raises(ConfigError, match="cannot read the credentials-file"):
            await connect(options)

    async def test_managed_identity_uses_no_proxy(self, connect, service, web, monkeypatch):
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
        assert await (await connect({"credentials": "managed-identity", "client-id": "client"})).observe(web)
        [url] = service.urls
        assert (url.path, url.query["client_id"]) == ("/metadata/identity/oauth2/token", "client")

    async def test_a_client_secret_can_be_rotated(self, connect, service, wire, web, tmp_path):
        provider = await connect({"credentials": "client-secret", **IDENTITY})
        (tmp_path / "token").write_text("rotated")
        rejections = [Failure(401, "ExpiredAuthenticationToken").response()]
        wire.instead = lambda request: rejections and rejections.pop()
        assert await provider.observe(web)
        assert service.sent("client_secret") == [TOKEN, "rotated"]

    @pytest.mark.parametrize("kind", ["client-secret", "workload-identity", "managed-identity"])
    @pytest.mark.parametrize(("status", "fatal"), [(400, True), (200, True), (503, False), (0, False)])
    async def test_a_failure_quotes_no_secret(self, connect, service, caplog, kind, status, fatal):
        caplog.set_level(logging.DEBUG)
        service.status = status
        service.reply = {"error": "invalid_client", "error_description": f"AADSTS7000215: {TOKEN}"}
        with pytest.raises(ProviderError) as error:
            await connect({"credentials": kind, **IDENTITY})
        assert isinstance(error.value, ConfigError) == fatal
        assert not status or len(service.urls) == 1
        assert TOKEN not in str(error.value) + caplog.text
