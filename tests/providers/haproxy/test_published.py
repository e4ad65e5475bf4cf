"""A redundant pair: each HAProxy serves the addresses that the leader has published."""

import re
import shlex
import subprocess

import pytest
from msgspec.structs import replace

from lbsync.provider import Busy, Listener, Refused
from lbsync_providers.haproxy import claims
from tests.lab.processes import becomes
from tests.providers.haproxy.lab import needs_haproxy, reached
from tests.providers.haproxy.versions import ROOT

pytestmark = needs_haproxy


@pytest.fixture(autouse=True)
def no_wait_at_the_start(monkeypatch):
    monkeypatch.setattr(claims, "QUIET_SECONDS", 0)


async def address(provider, spec):
    balancer = await provider.ensure(spec)
    assert balancer.configured
    (ingress,) = balancer.ingress
    return ingress.ip


def with_port(spec, port):
    return replace(spec, listeners=(*spec.listeners, Listener("TCP", port, 30080)))


async def test_a_standby_serves_exactly_what_is_published(bench):
    spec = await bench.serving(bench.a, published=(bench.second,), standby=True, load_balancer_ip=bench.first)
    assert (await reached(bench.first, 8080), await reached(bench.second, 8080)) == ({None}, {bench.a.id})
    moved = replace(spec, published=(bench.first,))
    assert not (await bench.provider.observe(moved)).configured
    assert await address(bench.provider, moved) == bench.first
    assert (await reached(bench.first, 8080), await reached(bench.second, 8080)) == ({bench.a.id}, {None})
    for published in ((), ("0.0.0.0",), (f"{bench.prefix}.99",), (bench.first, bench.second), ("x\ny",)):
        with pytest.raises(Refused, match="give every replica the same addresses"):
            await bench.provider.ensure(replace(spec, published=published))


async def test_the_leader_prefers_what_is_published_but_follows_load_balancer_ip(bench):
    spec = replace(await bench.serving(bench.a), published=(bench.second,))
    assert await address(bench.provider, spec) == bench.second
    assert await address(bench.provider, replace(spec, load_balancer_ip=bench.first)) == bench.first


@pytest.mark.parametrize("standby", [True, False])
async def test_an_address_is_taken_over_from_a_stale_entry(bench, haproxy, monkeypatch, standby):
    await bench.serving(bench.a, name="deleted", ports=[8080, 8443], published=(bench.first,), standby=True)
    bench.provider, wanted = bench.restarted(), {"published": (bench.first,), "standby": standby}
    with monkeypatch.context() as patch, pytest.raises(Busy, match="still learning"):
        patch.setattr(claims, "QUIET_SECONDS", 60)
        await bench.provider.ensure(bench.spec("early", **wanted))

    await bench.serving(bench.b, **wanted)
    for _ in ("as reloaded", "as restarted"):
        await becomes(lambda: reached(bench.first, 8080), {bench.b.id})
        await becomes(lambda: reached(bench.first, 8443), {bench.a.id})
        await haproxy.stop()
        await haproxy.start()


async def test_an_entry_goes_stale_when_the_engine_forgets_its_service(bench):
    wanted = {"published": (bench.first,), "standby": True}
    deleted = bench.spec("deleted", **wanted)
    await bench.provider.ensure(deleted)
    with pytest.raises(Refused, match="used by Service shop/deleted"):
        await bench.provider.ensure(bench.spec(**wanted))
    bench.provider.forget(deleted.owner)
    assert await address(bench.provider, bench.spec(**wanted)) == bench.first


async def test_two_services_swap_addresses_on_a_standby(bench):
    web = await bench.serving(bench.a, published=(bench.first,), standby=True)
    api = await bench.serving(bench.b, name="api", published=(bench.second,), standby=True)
    web, api = replace(web, published=api.published), replace(api, published=web.published)
    await bench.provider.observe(api)
    assert [await address(bench.provider, spec) for spec in (web, api)] == [bench.second, bench.first]
    await becomes(lambda: reached(bench.first, 8080), {bench.b.id})
    assert await reached(bench.second, 8080) == {bench.a.id}


@pytest.mark.parametrize(
    ("standby", "holder"), [(True, "live"), (True, "another class's"), (False, "an orphan")]
)
async def test_a_tenant_gains_no_port_by_adding_it_to_a_published_service(bench, standby, holder):
    wanted = {"published": (bench.first,), "standby": standby}
    victim = await bench.serving(bench.a, class_name="other" if "class" in holder else "lb", **wanted)
    greedy = await bench.serving(bench.b, name="greedy", ports=[9090], **wanted)
    provider = bench.restarted()
    if holder == "live":
        await provider.observe(victim)
    with pytest.raises(Refused, match="used by Service shop/web"):
        await provider.ensure(with_port(greedy, 8080))
    assert await reached(bench.first, 8080) == {bench.a.id}
    assert await address(provider, replace(victim, source_ranges=("127.0.0.0/8",))) == bench.first


async def test_a_new_leader_hands_out_nothing_that_is_published_though_its_file_is_behind(bench):
    provider = bench.provider
    missed = bench.spec("missed", published=(bench.first,))
    grown = bench.spec("grown", [9090], published=(bench.first,))
    await provider.ensure(grown)
    assert await provider.observe(missed) is None
    with pytest.raises(Refused, match="used by Service shop/missed"):
        await provider.ensure(with_port(grown, 8080))
    await provider.observe(with_port(grown, 9091))

    assert await address(provider, bench.spec("new")) == bench.second
    assert await address(provider, bench.spec("newer", [9091])) == bench.second
    assert await address(provider, missed) == await address(provider, with_port(grown, 9091)) == bench.first
    await provider.delete(missed.owner)
    assert await address(provider, bench.spec("latest")) == bench.first


async def test_the_keepalived_example_notices_when_haproxy_ends(haproxy):
    example = (ROOT / "examples/haproxy/keepalived.conf").read_text()
    script = re.search(r'^ +script "(.*)"', example, re.MULTILINE)[1]
    check = shlex.split(script.replace("/run/haproxy-master.sock", str(haproxy.socket)))
    assert subprocess.run(check).returncode == 0
    await haproxy.reload()
    assert subprocess.run(check).returncode == 0
    await haproxy.stop()
    assert subprocess.run(check).returncode == 1


@pytest.mark.parametrize("standby", [True, False])
async def test_a_new_replica_on_an_old_cluster_serves_a_published_service_with_proxy_protocol(bench, standby):
    spec = bench.spec(annotations={"lbsync.io/proxy-protocol": "v2"}, ip_mode_works=False)
    with pytest.raises(Refused, match=r"before Kubernetes 1\.30"):
        await bench.provider.ensure(spec)
    serving = replace(spec, published=(bench.second,), standby=standby)
    assert await address(bench.provider, serving) == bench.second
