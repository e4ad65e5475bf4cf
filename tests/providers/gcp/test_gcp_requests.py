import json
from pathlib import Path
from urllib.parse import parse_qs

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth.compute_engine import _metadata

from lbsync.provider import Busy, ConfigError, ProviderError, Refused, Throttled
from lbsync_providers._kit import replies
from tests.providers.gcp.fake import TOKEN, Failure
from tests.providers.rest import served, service_spec

SPEC = service_spec(attach="theirs")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"credentials": ""}, "option credentials is required"),
        ({"credentials": "default"}, "not one of metadata, external-account"),
        ({"credentials-file": ""}, "option credentials-file is required"),
        ({"credentials-file": "/nowhere"}, "cannot read the credentials-file"),
        ({"credentials": "service-account"}, 'not a complete JSON file with "type": "service_account"'),
        ({"project": "12345"}, "not a project's ID"),
        ({"region": "mars1"}, "option region: there is no"),
        ({"subnetwork": "other"}, "option subnetwork: there is no"),
        (
            {"subnetwork": "projects/host/regions/us-east1/subnetworks/a"},
            "regions/europe-west1/subnetworks/NAME",
        ),
        ({"zones": "b"}, "not one of europe-west1-b, europe-west1-c"),
        ({"node-tags": "A B"}, "not a tag"),
        ({"drain-timeout": "2h"}, "at most 1h"),
        ({"allow": "shop"}, "NAMESPACE=VALUE"),
        ({"endpoint": "http://127.0.0.1:1"}, "check the options endpoint"),
        ({"endpoint": f"http://me:{TOKEN}@127.0.0.1:1"}, "no user name, password"),
    ],
)
async def test_a_wrong_option_says_how_to_fix_it(connect, wrong, message):
    with pytest.raises(ConfigError, match=message) as error:
        await connect(wrong)
    assert TOKEN not in str(error.value)


@pytest.mark.parametrize(
    ("status", "reason", "kind"),
    [
        (429, "rateLimitExceeded", Throttled),
        (403, "rateLimitExceeded", Throttled),
        (403, "quotaExceeded", Refused),
        (403, "forbidden", ConfigError),
        (400, "resourceNotReady", Busy),
        (412, "conditionNotMet", Busy),
        (503, "backendError", ProviderError),
    ],
)
async def test_errors_are_told_apart_and_hold_no_token(provider, wire, status, reason, kind):
    wire.instead = lambda request: Failure(status, reason, f"sent {TOKEN}\n" + "x" * 9000).response()
    with pytest.raises(kind) as error:
        await provider.observe(SPEC)
    assert TOKEN not in str(error.value) and len(str(error.value)) < 600


async def test_a_vm_without_the_access_scope_is_told_so(provider, wire):
    failure = Failure(403, "insufficientPermissions", "Request had insufficient authentication scopes.")
    wire.instead = lambda request: failure.response()
    with pytest.raises(ConfigError, match="needs the access scope"):
        await provider.observe(SPEC)


@pytest.mark.parametrize("part", ["/backendServices/", "/listNetworkEndpoints", "/forwardingRules"])
@pytest.mark.parametrize(
    ("status", "text"),
    [(404, "<html>"), (404, '{"error": {}}'), (200, "{}"), (200, "[]"), (200, ""), (302, "")],
)
async def test_a_reply_that_is_not_googles_is_never_an_absence(provider, fake, wire, part, status, text):
    fake.made_elsewhere(80)
    wire.instead = lambda request: part in request.url.path and httpx.Response(status, text=text)
    with pytest.raises(ProviderError):
        await provider.observe(SPEC)


async def test_an_endless_list_ends(provider, wire, monkeypatch):
    monkeypatch.setattr(replies, "MAX_PAGES", 5)
    wire.instead = lambda request: httpx.Response(200, json={"kind": "list", "nextPageToken": "again"})
    with pytest.raises(ProviderError, match="longer than the limit"):
        await provider.list_owned("prod", "lbsync.io/lb")


class TokenService:
    def __init__(self):
        self.requests, self.status, self.reply = [], 200, {"access_token": TOKEN, "expires_in": 3600}

    def __call__(self, request):
        self.requests.append(request)
        reply = {"email": "lbsync@example.test"} if request.url.path.endswith("/default/") else self.reply
        return httpx.Response(self.status, json=reply)


class TestCredentials:
    @pytest.fixture
    def service(self, monkeypatch):
        with served(service := TokenService()) as url:
            service.url = f"{url}/token"
            monkeypatch.setattr(_metadata, "_GCE_METADATA_HOST", url.removeprefix("http://"))
            yield service

    @pytest.fixture
    def federated(self, service, tmp_path):
        (tmp_path / "projected").write_text("secret-jwt")
        info = {
            "type": "external_account",
            "audience": "//iam.example.test/pool",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": service.url,
            "credential_source": {"file": str(tmp_path / "projected")},
        }
        (tmp_path / "federated.json").write_text(json.dumps(info))
        return {"credentials": "external-account", "credentials-file": str(tmp_path / "federated.json")}

    async def test_metadata(self, connect, service, monkeypatch):
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
        await connect({"credentials": "metadata"})
        assert service.requests[-1].url.path == "/computeMetadata/v1/instance/service-accounts/default/token"
        assert {(r.url.host, r.headers["Metadata-Flavor"]) for r in service.requests} == {
            ("127.0.0.1", "Google")
        }

    async def test_a_service_accounts_key(self, connect, service, tmp_path):
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        info = {"type": "service_account", "client_email": "a@example.test", "token_uri": service.url}
        options = {"credentials": "service-account", "credentials-file": str(tmp_path / "key.json")}
        (tmp_path / "key.json").write_text(json.dumps(info | {"private_key": key.decode()}))
        await connect(options)
        assert [str(request.url) for request in service.requests] == [service.url]

        (tmp_path / "key.json").write_text(json.dumps(info | {"private_key": key.decode()[:200]}))
        with pytest.raises(ConfigError, match="not a complete JSON file") as error:
            await connect(options)
        assert "PRIVATE" not in str(error.value)

    async def test_federation_keeps_its_token_until_it_is_refused(
        self, connect, wire, service, federated, tmp_path
    ):
        provider = await connect(federated)
        (tmp_path / "projected").write_text("rotated")
        wire.instead = lambda request: Failure(401, "authError").response()
        with pytest.raises(ConfigError):
            await provider.observe(SPEC)
        wire.instead = lambda request: None
        assert await provider.observe(SPEC) is None
        sent = [parse_qs(request.content.decode())["subject_token"] for request in service.requests]
        assert sent == [["secret-jwt"], ["rotated"]]

    @pytest.mark.parametrize(
        ("status", "reply", "fatal", "message"),
        [
            (400, {"error": "invalid_grant", "error_description": "secret-jwt"}, True, "400 .invalid_grant"),
            (200, {"id_token": "secret-jwt"}, True, "token"),
            (503, {"echo": "secret-jwt"}, False, "HTTP 503"),
        ],
    )
    async def test_a_failure_quotes_no_secret(
        self, connect, service, federated, status, reply, fatal, message
    ):
        service.status, service.reply = status, reply
        with pytest.raises(ProviderError, match=message) as error:
            await connect(federated)
        assert isinstance(error.value, ConfigError) == fatal and "secret-jwt" not in str(error.value)

    async def test_a_token_service_that_is_down_does_not_end_the_process(self, connect, service, federated):
        file = Path(federated["credentials-file"])
        file.write_text(file.read_text().replace(service.url, "http://127.0.0.1:1/token"))
        with pytest.raises(ProviderError, match="cannot reach") as error:
            await connect(federated)
        assert not isinstance(error.value, ConfigError)
