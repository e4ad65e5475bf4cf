"""Google's own client on the fake, and the fake's checks themselves."""

import asyncio
import re
from pathlib import Path

import httpx
import pytest
from google.oauth2.credentials import Credentials
from googleapiclient.discovery import build_from_document
from googleapiclient.errors import HttpError

from lbsync.provider import HealthCheck, Target
from lbsync_providers.gcp import GcpProvider
from tests.providers.gcp import discovery
from tests.providers.gcp.fake import PROJECT, REGION, REGIONAL, TOKEN, ZONES, FakeCompute
from tests.providers.rest import ids, opened, served, service_spec


async def test_each_client_reads_what_the_other_wrote(fake, options):
    spec, fake.polls = service_spec(), 0
    with served(fake) as url:
        endpoint = {"api_endpoint": f"{url}/compute/v1/"}
        async with opened(GcpProvider(options | {"endpoint": endpoint["api_endpoint"]})) as provider:
            [address] = (await provider.ensure(spec)).ingress
            await provider.update_targets(spec, [Target(f"{ZONES[0]}/a")], ())
            sdk = build_from_document(
                discovery.document(), credentials=Credentials(TOKEN), client_options=endpoint
            )
            with sdk:
                assert await asyncio.to_thread(drive, sdk) == address.ip
            seen = await provider.observe(spec)
            assert ids(seen.targets) == [f"{ZONES[0]}/b"] and ids(seen.draining) == [f"{ZONES[0]}/a"]
            assert not seen.configured
            await provider.delete(spec.owner)
    assert fake.leftovers() == []


def drive(sdk):
    where = {"project": PROJECT, "region": REGION}
    [rule] = sdk.forwardingRules().list(**where).execute()["items"]
    services, groups = sdk.regionBackendServices(), sdk.networkEndpointGroups()
    name = rule["backendService"].rpartition("/")[2]
    change = {"sessionAffinity": "CLIENT_IP", "fingerprint": "AA=="}
    with pytest.raises(HttpError, match="412"):
        services.patch(**where, backendService=name, body=change).execute()
    change["fingerprint"] = services.get(**where, backendService=name).execute()["fingerprint"]
    operation = services.patch(**where, backendService=name, body=change).execute()
    assert sdk.regionOperations().get(**where, operation=operation["name"]).execute()["status"] == "DONE"

    group = {"project": PROJECT, "zone": ZONES[0], "networkEndpointGroup": name}
    [member] = groups.listNetworkEndpoints(**group, body={"healthStatus": "SHOW"}).execute()["items"]
    groups.attachNetworkEndpoints(**group, body={"networkEndpoints": [{"instance": "b"}]}).execute()
    groups.detachNetworkEndpoints(**group, body={"networkEndpoints": [member["networkEndpoint"]]}).execute()
    return rule["IPAddress"]


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("healthCheck", {}, "the API has no POST"),
        ("healthChecks?force=1", {}, "no parameter force"),
        ("healthChecks", {"name": "a", "interval": 3}, "'interval' was unexpected"),
        ("healthChecks", {"name": "a", "type": "UDP"}, "is not one of"),
        ("healthChecks", {"name": "a", "tcpHealthCheck": {"port": "80"}}, "not of type 'integer'"),
        ("healthChecks", {"name": "A_"}, "does not match"),
    ],
)
def test_the_fake_rejects_what_the_document_does_not_allow(path, body, message):
    with pytest.raises(AssertionError, match=message):
        FakeCompute()(httpx.Request("POST", f"http://127.0.0.1:1/compute/v1/{REGIONAL}/{path}", json=body))


async def test_the_documented_role_covers_every_method_that_is_called(provider, fake):
    spec = service_spec()
    await provider.ensure(spec)
    access = {"networking.gke.io/internal-load-balancer-allow-global-access": "true"}
    await provider.ensure(
        service_spec(
            owner=spec.owner, annotations=access, health_check=HealthCheck(1), session_affinity="ClientIP"
        )
    )
    await provider.update_targets(spec, [Target(f"{ZONES[0]}/a")], [Target(f"{ZONES[0]}/b")])
    fake.health["a"] = "UNHEALTHY"
    await provider.observe(spec)
    await provider.list_owned("prod", "lbsync.io/lb")
    await provider.delete(spec.owner)
    page = (Path(__file__).parents[3] / "docs/providers/gcp.md").read_text()
    verbs = {"insert": "create", "patch": "update", "listNetworkEndpoints": "get"}
    needed = {f"{kind}.{verbs.get(verb, verb)}" for kind, verb in (m.rsplit(".", 1) for m in fake.called)}
    granted = {
        f"compute.{kind}.{verb}"
        for kinds, listed in re.findall(r"compute\.\{?([\w,]+)\}?\.\{?([\w,]+)", page)
        for kind in kinds.split(",")
        for verb in listed.split(",")
    }
    assert needed <= granted
