"""Addresses, reloads, and what a Service can ask for."""

import asyncio
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from lbsync.provider import (
    ConfigError,
    HealthCheck,
    Ingress,
    Listener,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
)
from lbsync_providers.haproxy import listeners, pacing
from tests.lab.processes import becomes, free_port
from tests.providers.haproxy.lab import Connection, HAProxy, Node, needs_haproxy, occupy, reached

pytestmark = needs_haproxy


def addresses(balancer):
    return [ingress.ip for ingress in balancer.ingress]


async def test_services_share_an_address_while_their_ports_differ(bench):
    web, api, rival = bench.spec("web"), bench.spec("api", [9090]), bench.spec("rival")
    assert list((await bench.provider.ensure(web)).ingress) == [Ingress(ip=bench.first, ip_mode="Proxy")]
    assert addresses(await bench.provider.ensure(api)) == [bench.first]
    assert addresses(await bench.provider.ensure(rival)) == [bench.second]
    with pytest.raises(Refused, match=r"no IPv4 address is free.*shop/web.*option addresses"):
        await bench.provider.ensure(bench.spec("late"))
    with pytest.raises(Refused, match="used by Service shop/web"):
        await bench.provider.ensure(replace(api, listeners=web.listeners))

    await bench.provider.delete(web.owner)
    assert addresses(await bench.restarted().ensure(rival)) == [bench.second]
    assert addresses(await bench.provider.ensure(bench.spec("late"))) == [bench.first]


async def test_load_balancer_ip(bench):
    spec = replace(await bench.serving(bench.a), load_balancer_ip=bench.second)
    assert not (await bench.provider.observe(spec)).configured
    assert addresses(await bench.provider.ensure(spec)) == [bench.second]
    assert await reached(bench.second, 8080) == {bench.a.id}
    assert await reached(bench.first, 8080) == {None}
    with pytest.raises(Refused, match="used by Service shop/web"):
        await bench.provider.ensure(bench.spec("rival", load_balancer_ip=bench.second))
    with pytest.raises(Refused, match="within the option addresses"):
        await bench.provider.ensure(bench.spec("outside", load_balancer_ip=f"{bench.prefix}.99"))


async def test_a_burst_reloads_once(bench, haproxy, monkeypatch):
    gone = await bench.serving(bench.a)
    before, waiting, turn = await haproxy.reloads(), asyncio.Event(), pacing.ReloadPace.turn
    with monkeypatch.context() as patch:  # a deletion reads first, so it must not miss the burst
        patch.setattr(pacing, "QUIET_SECONDS", 3600)
        patch.setattr(pacing, "_LONGEST_BURST", 3600)
        patch.setattr(pacing.ReloadPace, "turn", lambda self: waiting.set() or turn(self))
        deletion = asyncio.create_task(bench.provider.delete(gone.owner))
        await waiting.wait()
    ensures = [bench.provider.ensure(bench.spec(f"web{n}", [9000 + n])) for n in range(30)]
    _, *made = await asyncio.gather(deletion, *ensures)
    assert all(balancer.configured for balancer in made)
    assert await haproxy.reloads() == before + 1


async def test_a_taken_port_is_refused_without_a_failed_reload(bench, haproxy):
    with occupy(bench.first, 9090):
        blocked = bench.spec("blocked", [9090], load_balancer_ip=bench.first)
        specs = blocked, bench.spec("fine"), bench.spec("anywhere", [9090])
        refusal, fine, anywhere = await asyncio.gather(
            *map(bench.provider.ensure, specs), return_exceptions=True
        )
        assert isinstance(refusal, Refused) and f"{bench.first}:9090 cannot be bound" in str(refusal)
        assert fine.configured and addresses(anywhere) == [bench.second]
        assert await bench.provider.observe(blocked) is None
        assert "Loading failure" not in haproxy.process.output()
    assert (await bench.provider.ensure(blocked)).configured


async def test_the_operators_own_frontend_is_not_shared(bench, haproxy):
    haproxy.base.write_text(f"{haproxy.base.read_text()}frontend own\n    bind {bench.first}:8080\n")
    await haproxy.reload()
    assert addresses(await bench.provider.ensure(bench.spec())) == [bench.second]


async def test_an_address_that_the_host_lacks_is_refused(bench):
    with pytest.raises(Refused, match="not on this host"):
        await bench.restarted(addresses="2001:db8::/64").ensure(bench.spec(families=("IPv6",)))


async def test_a_port_that_haproxy_may_not_bind(bench):
    wrapper = ["setpriv", "--bounding-set=-net_bind_service"] if os.geteuid() == 0 else []
    anyone_may = int(Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").read_text()) <= 81
    async with HAProxy(wrapper=wrapper) as bench.haproxy:
        attempt = bench.restarted().ensure(bench.spec(ports=[81]))
        if anyone_may:
            assert (await attempt).configured
        else:
            with pytest.raises(Refused, match="CAP_NET_BIND_SERVICE"):
                await attempt
        assert "Loading failure" not in bench.haproxy.process.output()


async def test_a_service_that_fails_the_reload_is_singled_out(bench, haproxy, monkeypatch):
    monkeypatch.setattr(listeners, "bind_obstacle", lambda bind: None)  # as if taken just after the check
    bad, good = bench.spec("bad", [9090]), bench.spec("good")
    with occupy(bench.first, 9090):
        refusal, made = await asyncio.gather(*map(bench.provider.ensure, (bad, good)), return_exceptions=True)
        assert isinstance(refusal, Refused) and made.configured
        assert ":9090" not in haproxy.config.read_text()
        reloads = await haproxy.reloads()
        with pytest.raises(Refused, match="failed to reload"):
            await bench.provider.ensure(bad)
        assert await haproxy.reloads() == reloads


async def test_a_broken_base_file_blames_no_service_and_stops_no_membership(bench, haproxy):
    spec = await bench.serving(bench.a)
    base, written, other = haproxy.base.read_text(), haproxy.config.read_text(), bench.spec("other", [9090])
    haproxy.base.write_text(f"{base}nonsense\n")
    with pytest.raises(ProviderError, match="even without this change") as failure:
        await bench.provider.ensure(other)
    assert not isinstance(failure.value, Refused)
    assert haproxy.config.read_text() == written
    await bench.provider.update_targets(spec, [bench.b], [bench.a])
    await becomes(lambda: reached(bench.first, 8080), {bench.b.id})
    haproxy.base.write_text(base)
    assert (await bench.provider.ensure(other)).configured


async def test_a_file_that_haproxy_does_not_load(bench, haproxy):
    provider, spec = bench.restarted(config=str(haproxy.folder / "unloaded.cfg")), bench.spec()
    with pytest.raises(ConfigError, match=r"does not load .*unloaded.cfg"):
        await provider.ensure(spec)
    assert await provider.observe(spec) is None


async def test_source_ranges(bench):
    inside, outside = f"{bench.prefix}.100", f"{bench.prefix}.200"
    many = [f"198.18.{n}.0/24" for n in range(100)]
    spec = await bench.serving(bench.a, source_ranges=(*many, f"{bench.prefix}.96/28", "::/0"))
    assert await reached(bench.first, 8080, inside) == {bench.a.id}
    assert await reached(bench.first, 8080, outside) == {None}
    await bench.provider.ensure(replace(spec, source_ranges=("::/0",)))
    assert await reached(bench.first, 8080, inside) == {None}
    await bench.provider.ensure(replace(spec, source_ranges=()))
    assert await reached(bench.first, 8080, outside) == {bench.a.id}


async def test_client_ip_affinity_outlasts_a_reload_and_a_new_node(bench, haproxy):
    async def placement():
        return [await reached(bench.first, 8080, f"{bench.prefix}.{n}", times=2) for n in range(100, 140)]

    spec = await bench.serving(bench.b, bench.a, session_affinity="ClientIP")
    before = await placement()
    assert set(map(frozenset, before)) == {frozenset([bench.a.id]), frozenset([bench.b.id])}
    await bench.provider.ensure(bench.spec("other", [9090]))
    assert await placement() == before
    await bench.provider.update_targets(spec, [bench.c], ())
    await becomes(haproxy.states, dict.fromkeys([bench.a.id, bench.b.id, bench.c.id], "UP"))
    assert await placement() == before


@pytest.mark.parametrize(
    ("value", "start"),
    [
        ("v1", b"PROXY TCP4 "),
        ("v2", b"\r\n\r\n\0\r\nQUIT"),
        ("true", b"\r\n\r\n\0\r\nQUIT"),
        ("false", b"hi"),
        ("True", b"\r\n\r\n\0\r\nQUIT"),
        ("0", b"hi"),
    ],
)
async def test_proxy_protocol(bench, haproxy, value, start):
    await bench.serving(bench.a, annotations={"lbsync.io/proxy-protocol": value})
    for _ in ("added at run time", "loaded from the file"):
        connection = await Connection.open(bench.first, 8080)
        connection.writer.write(b"hi")
        assert await connection.reader.readexactly(len(start)) == start
        await haproxy.reload()
    assert all(check.startswith(b"GET ") for check in bench.nodes["a"].checks)


async def test_dual_stack(bench, haproxy):
    port, node_port, health_port = free_port(), free_port(), free_port()
    nodes = [await Node(address).listen([node_port], [health_port]) for address in ("::1", bench.a.id)]
    spec = bench.spec(
        families=("IPv6", "IPv4"),
        listeners=(Listener("TCP", port, node_port),),
        health_check=HealthCheck(health_port),
    )
    single = await bench.provider.ensure(spec)
    assert addresses(single) == [bench.first] and "no IPv6 address" in single.warnings[0]
    await bench.provider.update_targets(spec, [Target("::1"), bench.a], ())

    provider = bench.restarted(addresses=f"{bench.first},::1")
    assert not (await provider.observe(spec)).configured
    assert addresses(await provider.ensure(spec)) == ["::1", bench.first]
    await becomes(lambda: reached("::1", port), {"::1"})
    await becomes(lambda: reached(bench.first, port), {bench.a.id})

    await provider.update_targets(spec, (), [Target("::1")])
    await becomes(lambda: provider.finish_drains(spec, [Target("::1")]), [])
    await provider.update_targets(spec, [Target("::1")], ())
    await becomes(lambda: reached("::1", port), {"::1"})
    for node in nodes:
        node.close()


async def test_odd_text_reaches_neither_the_configuration_nor_the_socket(bench, haproxy):
    odd = "x'\" #$HOME\\; show info\r\nbackend smuggled\n\u2028\0"
    spec = await bench.serving(bench.a)
    for fields, message in (
        ({"source_ranges": (f"fe80::%{odd}/64",)}, "not a CIDR"),
        ({"load_balancer_ip": f"{bench.first}\n{odd}"}, "loadBalancerIP"),
        ({"health_check": HealthCheck(30256, f"/{odd}")}, "path"),
        ({"annotations": {"lbsync.io/proxy-protocol": odd}}, 'proxy-protocol: .* is not "v1"'),
        ({"listeners": (Listener("UDP", 53, 30053),)}, "only TCP"),
        ({"listeners": (Listener("TCP", 8080, 0),)}, "node ports"),
        ({"families": ("IPv6",)}, "no IPv6 address"),
    ):
        with pytest.raises(Refused, match=message) as refusal:
            await bench.provider.ensure(replace(spec, **fields))
        assert "\n" not in str(refusal.value)
        seen = await bench.provider.observe(replace(spec, **fields))
        assert not seen.configured and list(seen.targets) == [bench.a]
    with pytest.raises(TargetRejected):
        await bench.provider.update_targets(spec, [Target(f"fe80::1%{odd}")], ())
    await bench.provider.update_targets(spec, (), [Target(odd)])

    other = bench.spec(ports=[9090])
    other = replace(other, owner=replace(other.owner, cluster=odd, namespace=odd, name=odd, uid=odd))
    await bench.provider.ensure(other)
    await bench.provider.update_targets(other, [Target(bench.b.id, odd)], ())
    await haproxy.reload()
    seen = await bench.restarted().observe(other)
    assert seen.configured and seen.owner == other.owner and seen.targets[0].node == odd
    assert "smuggled" not in (await haproxy.ask("@1 show backend")).split()
    assert "Loading failure" not in haproxy.process.output()


@pytest.mark.parametrize(
    "refused",
    [
        {"listeners": (Listener("TCP", 8443, 30080),)},
        {"load_balancer_ip": "192.0.2.1"},
        {"annotations": {"lbsync.io/proxy-protocol": "v2"}, "ip_mode_works": False},
    ],
)
async def test_source_ranges_apply_though_the_rest_of_a_change_is_refused(bench, refused):
    friend, stranger = f"{bench.prefix}.100", f"{bench.prefix}.200"
    spec = replace(await bench.serving(bench.a), source_ranges=(f"{friend}/32",), **refused)
    with occupy(bench.first, 8443), pytest.raises(Refused):
        await bench.provider.ensure(spec)
    assert await reached(bench.first, 8080, friend) == {bench.a.id}
    assert await reached(bench.first, 8080, stranger) == {None}


async def test_proxy_protocol_that_is_in_use_stays_on_an_old_cluster(bench):
    spec = bench.spec(annotations={"lbsync.io/proxy-protocol": "v2"})
    await bench.provider.ensure(spec)
    assert (await bench.provider.ensure(replace(spec, ip_mode_works=False))).configured
