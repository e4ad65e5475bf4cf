"""The files that the releases wrote for `SPECS`, with a and b as members, and c draining from the last."""

import asyncio
from pathlib import Path

import pytest

from lbsync.provider import BalancerSpec, HealthCheck, Listener, Owner
from tests.lab.processes import becomes
from tests.providers.haproxy.lab import Connection, needs_haproxy, reached

pytestmark = needs_haproxy

FIXTURES = Path(__file__).parent / "fixtures"
PREFIX, FOLDER = "127.1.0", "/var/lib/lbsync"


def spec(name, ports, **fields):
    owner = Owner(cluster="lab", class_name="lb", namespace="shop", name=name, uid=f"uid-{name}")
    listeners = tuple(Listener("TCP", port, 30080) for port in ports)
    return BalancerSpec(owner=owner, listeners=listeners, **{"health_check": HealthCheck(30256)} | fields)


SPECS = (
    spec("web", [8080, 8443], source_ranges=("127.0.0.0/8", "2001:db8::/32")),
    spec("sticky", [8080], session_affinity="ClientIP", annotations={"lbsync.io/proxy-protocol": "true"}),
    spec("local", [9090], local=True, health_check=HealthCheck(30257)),
)


@pytest.fixture(params=["f8385e2", "15f0515"])
def stored(request, bench):
    text = (FIXTURES / f"{request.param}.cfg").read_text()
    return text.replace(PREFIX, bench.prefix).replace(FOLDER, str(bench.haproxy.folder))


async def test_it_opens_whole_and_the_upgrade_cuts_nothing(bench, haproxy, stored):
    haproxy.config.write_text(stored)
    await haproxy.reload()
    held, reloads = await Connection.open(bench.first, 8443), await haproxy.reloads()

    await bench.provider.open()
    for each, address in zip(SPECS, (bench.first, bench.second, bench.first), strict=True):
        seen = await bench.provider.observe(each)
        assert seen.owner == each.owner and seen.ingress[0].ip == address
        assert list(seen.targets) == [bench.a, bench.b] and not (seen.partial or seen.warnings)
        await bench.provider.update_targets(each, [bench.a], ())
    assert list(seen.draining) == [bench.c]
    assert await bench.provider.list_owned("lab", "lb") == [each.owner for each in SPECS]
    assert (haproxy.config.read_text(), await haproxy.reloads()) == (stored, reloads)

    assert all(seen.configured for seen in await asyncio.gather(*map(bench.provider.ensure, SPECS)))
    assert await haproxy.reloads() == reloads + 1 and await held.alive()
    assert await reached(bench.first, 8443) == {bench.a.id, bench.b.id}


async def test_a_drain_from_before_the_upgrade_keeps_its_deadline(bench, haproxy, stored):
    await bench.provider.ensure(SPECS[-1])
    await bench.provider.update_targets(SPECS[-1], [bench.c], ())
    await becomes(haproxy.states, {bench.c.id: "UP"})
    held = await Connection.open(bench.first, 9090)
    haproxy.config.write_text(stored)
    await haproxy.reload()
    await becomes(lambda: bench.restarted().finish_drains(SPECS[-1], [bench.c]), [])
    assert not await held.alive()
