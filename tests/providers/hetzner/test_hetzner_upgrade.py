"""first_release.json holds what commit f8385e2 made in the fake for these Services. Never regenerate it."""

import json
from pathlib import Path

import pytest

from lbsync.provider import HealthCheck, Refused
from lbsync_providers.hetzner.desired import PREFIX
from tests.providers.hetzner.fake import DEDICATED_IP, SERVERS
from tests.providers.rest import annotated, ids, named_owner, service_spec

LOCAL = service_spec(owner=named_owner("edge"), local=True, health_check=HealthCheck(32000))
SPECS = [
    service_spec(80, 443, owner=named_owner("web")),
    annotated(LOCAL, PREFIX, {"uses-proxyprotocol": "true", "use-private-ip": "true"}),
]


@pytest.fixture(autouse=True)
def stored(fake):
    stored = json.loads(Path(__file__).with_name("first_release.json").read_text())
    fake.balancers = {balancer["id"]: balancer for balancer in stored["load_balancers"]}


@pytest.mark.parametrize("spec", SPECS, ids=["Cluster", "Local"])
async def test_it_opens_whole_and_gains_only_a_label(provider, wire, spec):
    assert await provider.list_owned("prod", "lbsync.io/lb") == [each.owner for each in SPECS]
    for seen in (await provider.observe(spec), await provider.ensure(spec)):
        assert seen.owner == spec.owner and len(seen.ingress) == 3
        assert ids(seen.targets) == [DEDICATED_IP, f"hcloud://{SERVERS[0]}"]
        assert not seen.partial and ["preStop" in each for each in seen.warnings] == [True] * spec.local
    assert (await provider.observe(spec)).configured
    assert [list(json.loads(write.content)) for write in wire.writes] == [["labels"]]


async def test_one_that_was_already_annotated_as_private_serves_until_that_is_done_again(connect, fake, wire):
    provider, spec = await connect({"location": "fsn1"}), SPECS[0]
    private = annotated(spec, PREFIX, {"disable-public-network": "true"})
    with pytest.raises(Refused, match="STILL PUBLIC"):
        await provider.ensure(private)
    assert not wire.writes
    await provider.ensure(spec)
    with pytest.raises(Refused, match="is closed"):
        await provider.ensure(private)
    assert not fake.balancers[min(fake.balancers)]["services"]
