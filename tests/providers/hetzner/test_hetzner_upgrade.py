"""first_release.json holds what commit f8385e2 made in the fake for these Services. Never regenerate it."""

import json
from pathlib import Path

import pytest

from lbsync.provider import HealthCheck
from lbsync_providers.hetzner.desired import PREFIX
from tests.providers.hetzner.fake import DEDICATED_IP, SERVERS
from tests.providers.rest import annotated, ids, named_owner, service_spec

LOCAL = service_spec(owner=named_owner("edge"), local=True, health_check=HealthCheck(32000))
SPECS = [
    service_spec(80, 443, owner=named_owner("web")),
    annotated(LOCAL, PREFIX, {"uses-proxyprotocol": "true", "use-private-ip": "true"}),
]


@pytest.mark.parametrize("spec", SPECS, ids=["Cluster", "Local"])
async def test_it_opens_whole_and_needs_no_write(provider, fake, wire, spec):
    stored = json.loads(Path(__file__).with_name("first_release.json").read_text())
    fake.balancers = {balancer["id"]: balancer for balancer in stored["load_balancers"]}
    assert await provider.list_owned("prod", "lbsync.io/lb") == [each.owner for each in SPECS]
    for seen in (await provider.observe(spec), await provider.ensure(spec)):
        assert seen.configured and seen.owner == spec.owner and len(seen.ingress) == 3
        assert ids(seen.targets) == [DEDICATED_IP, f"hcloud://{SERVERS[0]}"]
        assert not seen.partial and ["preStop" in each for each in seen.warnings] == [True] * spec.local
    assert not wire.writes
