"""first_release.json holds Octavia's rows for these Services, from commit f8385e2. Never regenerate it."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from lbsync.provider import HealthCheck, Listener, Refused, Target
from lbsync_providers.openstack.desired import INTERNAL
from lbsync_providers.openstack.options import PREFIX
from tests.providers.openstack.cloud import FOREIGN
from tests.providers.rest import annotated, ids, named_owner, service_spec

CLUSTER = service_spec(
    80,
    Listener("UDP", 53, 30053),
    owner=named_owner("web"),
    source_ranges=("192.0.2.0/24",),
    session_affinity="ClientIP",
)
LOCAL = annotated(
    service_spec(owner=named_owner("edge"), local=True, health_check=HealthCheck(32000)),
    PREFIX,
    {"proxy-protocol": "true"},
)
A, B = Target("10.0.0.1", "a"), Target("10.0.0.2", "b")


@pytest.fixture
def stored(provider, cloud, wire):
    stored = json.loads(Path(__file__).with_name("first_release.json").read_text())
    cloud.floating_ips = {ip["id"]: ip for ip in stored.pop("floating_ips")}
    for table, rows in stored.items():
        cloud.octavia.sql(f"DELETE FROM {table}")
        for row in rows:
            columns, marks = ", ".join(row), ", ".join("?" * len(row))
            cloud.octavia.sql(f"INSERT INTO {table} ({columns}) VALUES ({marks})", *row.values())
    wire.requests.clear()
    return stored


async def test_it_opens_whole_and_gains_only_a_tag_and_longer_idle_time_outs(provider, stored, wire):
    assert set(await provider.list_owned("prod", "lbsync.io/lb")) == {CLUSTER.owner, LOCAL.owner}
    for spec, address in ((CLUSTER, "203.0.113.1"), (LOCAL, "203.0.113.2")):
        for seen in (await provider.observe(spec), await provider.ensure(spec)):
            assert seen.ingress[0].ip == address and not seen.warnings
            assert (seen.targets, seen.partial, seen.draining) == ([A], [], [B])
        assert seen.configured
    attached = service_spec(attach=next(pool["id"] for pool in stored["pool"] if pool["name"] == "80"))
    seen = await provider.observe(attached)
    assert (ids(seen.targets), seen.partial, seen.draining) == ([A.id, FOREIGN["address"]], [], [B])
    idle = {"listener": {"timeout_client_data": 350_000, "timeout_member_data": 350_000}}
    bodies = [json.loads(write.content) for write in wire.writes]
    assert (
        bodies[::2] == [idle, idle]
        and [list(body["loadbalancer"]) for body in bodies[1::2]] == [["tags"]] * 2
    )


async def test_a_refused_one_that_was_already_annotated_as_internal_serves_until_that_is_done_again(
    provider, stored, cloud
):
    refused = annotated(CLUSTER, PREFIX, {"class": "internal"})
    internal = replace(refused, annotations=refused.annotations | {INTERNAL: "true"})
    for spec, outcome in (
        (internal, "STILL PUBLIC"),
        (refused, "floating-network-id$"),
        (internal, "is closed"),
    ):
        assert all(ip["port_id"] for ip in cloud.floating_ips.values())
        with pytest.raises(Refused, match=outcome):
            await provider.ensure(spec)
    assert sum(ip["port_id"] is None for ip in cloud.floating_ips.values()) == 1
