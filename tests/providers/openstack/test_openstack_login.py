import asyncio
import os
import ssl
from datetime import timedelta

import certifi
import httpx
import pytest
import yaml

from lbsync.provider import ConfigError, Options, ProviderError, Throttled, permits
from lbsync_providers.openstack.credentials import Credentials
from tests.providers.openstack.cloud import CREDENTIAL_ID, PUBLIC_NETWORK, SECRET, SUBNET
from tests.providers.rest import forget_variables, service_spec

AUTH = {"auth_url": "http://127.0.0.1:1/identity", "application_credential_id": CREDENTIAL_ID}


def write_clouds(path, **clouds):
    path.write_text(yaml.safe_dump({"clouds": clouds}))
    return str(path)


async def refusal(connect, options):
    with pytest.raises(ConfigError) as caught:
        await connect(options)
    assert SECRET not in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subnet": "x"}, "unknown option 'subnet'"),
        ({"subnet-id": "private"}, "'private' is not a UUID"),
        ({"subnet-id": PUBLIC_NETWORK}, "is not in `openstack subnet list`"),
        ({"floating-network-id": SUBNET}, "is not in `openstack network list`"),
        ({"drain-timeout": "5"}, "write it like 500ms"),
        ({"ip-family": "4"}, "not one of IPv4, IPv6"),
        ({"allow": "203.0.113.1"}, "write it as NAMESPACE=VALUE"),
        ({"clouds-file": "/nowhere/clouds.yaml"}, "cannot read /nowhere/clouds.yaml"),
    ],
)
async def test_a_wrong_option_says_how_to_fix_it(connect, options, message):
    assert message in await refusal(connect, options)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OS_AUTH_URL", "", "no auth_url in the OS_* variables; set OS_CLOUD"),
        ("OS_AUTH_URL", f"http://me:{SECRET}@127.0.0.1:1", "no user name, password"),
        ("OS_AUTH_URL", "http://127.0.0.1:1/wrong", "HTTP 404 from http://127.0.0.1:1/wrong/v3/auth/tokens"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "", "openstack application credential create"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", f"{SECRET}x", "it may have expired"),
        ("OS_REGION_NAME", "two", "no load-balancer endpoint for this region"),
        ("OS_CACERT", os.devnull, "cannot load cacert"),
    ],
)
async def test_bad_credentials_say_how_to_fix_them(connect, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    assert message in await refusal(connect, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"clouds:\n  a:\n    auth: [{SECRET}: }}", "is not valid YAML at line 3"),
        (f"- {SECRET}", "must map `clouds:`"),
        ("", "must map `clouds:`"),
        ("clouds: {a: {}, b: {}}", "it has: a, b"),
        (
            f"clouds: {{a: {{auth: {{auth_url: 'http://127.0.0.1:1', password: {SECRET}}}}}}}",
            "credential create",
        ),
    ],
)
async def test_a_bad_clouds_file_is_never_quoted(connect, tmp_path, text, message):
    (tmp_path / "clouds.yaml").write_text(text)
    assert message in await refusal(connect, {"clouds-file": str(tmp_path / "clouds.yaml")})


async def test_clouds_yaml_is_found_and_joined_with_secure_yaml(connect, cloud, monkeypatch, tmp_path):
    forget_variables(monkeypatch, "OS_")
    monkeypatch.setenv("OS_CLOUD", "prod")
    monkeypatch.chdir(tmp_path)
    cloud.regions = ["two", "one"]
    write_clouds(tmp_path / "clouds.yaml", test={}, prod={"auth": AUTH})
    write_clouds(tmp_path / "secure.yaml", prod={"auth": {"application_credential_secret": SECRET}})
    assert "set region_name in cloud prod of clouds.yaml: one, two" in await refusal(connect, {})
    write_clouds(tmp_path / "clouds.yaml", test={}, prod={"auth": AUTH, "region_name": "one"})
    assert await (await connect({})).observe(service_spec()) is None


async def test_an_unreadable_secure_yaml_is_named(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("OS_CLIENT_SECURE_FILE", "x" * 300)
    file = write_clouds(tmp_path / "clouds.yaml", prod={"auth": AUTH})
    assert f"cannot read {'x' * 300}: File name too long" in await refusal(connect, {"clouds-file": file})


async def test_the_search_for_clouds_yaml_passes_an_unreadable_folder(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("OS_CLOUD", "prod")
    monkeypatch.setenv("XDG_CONFIG_HOME", "x" * 300)
    monkeypatch.setattr("lbsync_providers.openstack.credentials._SYSTEM_FOLDER", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert "found no clouds.yaml" in await refusal(connect, {})


async def test_a_credential_by_name_and_an_endpoint_override(connect, cloud, monkeypatch):
    cloud.regions = []
    monkeypatch.delenv("OS_APPLICATION_CREDENTIAL_ID")
    monkeypatch.setenv("OS_APPLICATION_CREDENTIAL_NAME", "lbsync")
    monkeypatch.setenv("OS_USERNAME", "ops")
    monkeypatch.setenv("OS_USER_DOMAIN_NAME", "Default")
    monkeypatch.setenv("OS_LOAD_BALANCER_ENDPOINT_OVERRIDE", "http://127.0.0.1:1/octavia/v2.0/")
    assert "the catalog has no network service" in await refusal(connect, {})
    provider = await connect({"subnet-id": "", "floating-network-id": ""})
    assert await provider.observe(service_spec()) is None


def test_certificates_are_verified_unless_that_is_turned_off(cloud, monkeypatch):
    def tls():
        return Credentials(Options("openstack", {}, known=())).tls()

    assert tls() is True
    monkeypatch.setenv("OS_CACERT", certifi.where())
    assert tls().verify_mode == ssl.CERT_REQUIRED and tls().check_hostname and tls().get_ca_certs()
    monkeypatch.setenv("OS_INSECURE", "true")
    assert tls().verify_mode == ssl.CERT_NONE


async def test_a_token_is_renewed_before_it_runs_out(connect, cloud):
    cloud.lifetime = timedelta(0)
    provider = await connect({})
    cloud.lifetime, issued = timedelta(hours=1), len(cloud.tokens)
    for _ in range(2):
        await provider.observe(service_spec())
        assert len(cloud.tokens) == issued + 1


async def test_a_revoked_token_is_replaced_once_with_the_rotated_secret(connect, cloud, tmp_path):
    def rotate(secret):
        cloud.secret = secret
        cloud.tokens.clear()
        return write_clouds(
            tmp_path / "clouds.yaml", a={"auth": AUTH | {"application_credential_secret": secret}}
        )

    async def reads_only(write):
        assert not write, "logging in changes nothing, so a dry run may do it"
        await asyncio.sleep(0)

    permits.issuer.set(reads_only)
    provider = await connect({"clouds-file": rotate("first")})
    rotate("0123")
    assert await asyncio.gather(*(provider.observe(service_spec()) for _ in range(3))) == [None] * 3
    assert len(cloud.tokens) == 1


async def test_an_outage_at_start_up_is_not_fatal(connect, wire):
    wire.instead = lambda request: httpx.Response(503)
    with pytest.raises(ProviderError, match="HTTP 503") as caught:
        await connect({})
    assert not isinstance(caught.value, ConfigError)


async def test_an_old_octavia_and_a_missing_role_are_fatal(connect, wire):
    old = httpx.Response(200, json={"versions": [{"id": "v2.9"}, {"id": "v2.10"}]})
    wire.instead = lambda request: request.url.path == "/octavia/" and old
    assert "API 2.12" in await refusal(connect, {})
    denied = httpx.Response(403, json={"faultstring": "Policy does not allow this request to be performed."})
    wire.instead = lambda request: "lbaas" in request.url.path and denied
    assert "needs the role member" in await refusal(connect, {})


async def test_a_token_that_octavia_refuses_is_named_as_the_cause(provider, wire):
    refused = httpx.Response(401, json={"error": {"code": 401, "title": "Unauthorized"}})
    wire.instead = lambda request: "lbaas" in request.url.path and refused
    with pytest.raises(ProviderError, match="refuses a token that Keystone has just issued"):
        await provider.observe(service_spec())


@pytest.mark.parametrize("attach", [None, SUBNET])
async def test_a_bad_reply_is_never_absence(provider, wire, attach):
    for status in (200, 302, 401, 404, 500):
        wire.instead = lambda request, s=status: (
            "lbaas" in request.url.path and httpx.Response(s, text="<html>")
        )
        with pytest.raises(ProviderError):
            await provider.observe(service_spec(attach=attach))
    wire.instead = lambda request: httpx.Response(429, headers={"Retry-After": "7"})
    with pytest.raises(Throttled) as caught:
        await provider.observe(service_spec(attach=attach))
    assert caught.value.retry_after == 7
