"""Load balancers as commit 15f0515 made them in the fake. Never write the fixture again."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from lbsync.provider import Listener, Refused, Target
from tests.providers.gcp.fake import ZONES, Failure
from tests.providers.rest import ids, named_owner, service_spec

STORED = Path(__file__).with_name("written_by_15f0515.json")
EXTERNAL = {"networking.gke.io/load-balancer-type": "External"}
SIX = (21, 80, 81, 443, 8080, 8443)
SERVICES = {
    "internal": ((80, 443), {}),
    "all-ports": (SIX, {}),
    "external": ((80, 443, Listener("UDP", 53, 30053)), EXTERNAL),
    "port-range": (SIX, EXTERNAL),
}
CLIENT = "192.0.2.1"


def restore(fake, name):
    stored, (ports, annotations) = json.loads(STORED.read_text())[name], SERVICES[name]
    fake.resources |= stored["resources"]
    fake.endpoints |= stored["endpoints"]
    return service_spec(*ports, owner=named_owner("web"), annotations=annotations)


@pytest.mark.parametrize("name", SERVICES)
async def test_it_opens_and_upgrades_with_no_cut(provider, fake, wire, name):
    spec, serving = restore(fake, name), []
    assert fake.admits(CLIENT, "TCP", 22) == (spec.listeners[0].port == 21), "a wide rule exposed the nodes"
    wire.instead = lambda request: serving.append(
        all(fake.admits(CLIENT, each.protocol, each.port) for each in spec.listeners)
    )
    assert await provider.list_owned("prod", "lbsync.io/lb") == [spec.owner]
    before = await provider.observe(spec)
    after = await provider.ensure(spec)
    assert after.configured and after.ingress == before.ingress and ids(after.targets) == [f"{ZONES[0]}/a"]
    assert not fake.admits(CLIENT, "TCP", 22)

    await provider.ensure(replace(spec, listeners=spec.listeners + service_spec(23, 9000).listeners))
    assert fake.admits(CLIENT, "TCP", 23) and fake.admits(CLIENT, "TCP", 9000)
    assert all(serving) and "DELETE" not in {request.method for request in wire.requests}
    await provider.delete(spec.owner)
    assert fake.leftovers() == []


async def test_without_the_firewall_a_wide_rule_stays_until_someone_deletes_it(connect, fake):
    provider, spec = await connect({"firewall": "false"}), restore(fake, "port-range")
    seen = await provider.ensure(spec)
    assert seen.configured and "21-8443" in seen.warnings[0]
    del fake.resources[next(path for path in fake.resources if "/forwardingRules/" in path)]
    assert not (await provider.ensure(spec)).warnings
    assert [port for port in (22, *SIX) if fake.admits(CLIENT, "TCP", port)] == list(SIX)


async def test_a_full_firewall_quota_leaves_it_serving_and_in_step(provider, fake):
    spec = restore(fake, "external")
    fake.late_failure = lambda method: "firewalls.insert" in method and Failure(403, "QUOTA_EXCEEDED")
    with pytest.raises(Refused, match="raise that quota"):
        await provider.ensure(spec)
    await provider.update_targets(spec, [Target(f"{ZONES[1]}/c")], [Target(f"{ZONES[0]}/a")])
    assert fake.members() == {"c"} and fake.admits(CLIENT, "TCP", 80)


@pytest.mark.parametrize("between", [EXTERNAL, {}], ids=["mended", "still refused"])
async def test_a_public_one_that_was_already_annotated_as_internal_serves_until_that_is_done_again(
    provider, fake, between
):
    spec = restore(fake, "external")
    internal = replace(spec, annotations=dict.fromkeys(EXTERNAL, "Internal"))
    with pytest.raises(Refused, match="STILL PUBLIC"):
        await provider.ensure(internal)
    await provider.update_targets(internal, [Target(f"{ZONES[1]}/c")], [Target(f"{ZONES[0]}/a")])
    assert fake.members() == {"c"} and fake.admits(CLIENT, "TCP", 80)

    with suppress(Refused):
        await provider.ensure(replace(spec, annotations=between))
    with pytest.raises(Refused, match="is closed"):
        await provider.ensure(internal)
    assert not fake.admits(CLIENT, "TCP", 80)
