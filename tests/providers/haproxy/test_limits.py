"""No Service, and no reply, may cost the others much."""

import asyncio
import itertools
import os
import time

import pytest
from msgspec.structs import replace

from lbsync.provider import ConfigError, Listener, ProviderError, Refused, Target, TargetRejected
from lbsync_providers.haproxy import addresses, limits, listeners, pacing
from lbsync_providers.haproxy.master import Master
from tests.lab.processes import becomes
from tests.providers.haproxy.lab import Connection, HAProxy, needs_haproxy, reached

pytestmark = needs_haproxy


def ranges(count):
    return tuple(f"198.18.{n // 256}.{n % 256}/32" for n in range(count))


def flips(spec):
    return (replace(spec, annotations={"lbsync.io/proxy-protocol": v}) for v in itertools.cycle(("v1", "v2")))


async def old_workers(haproxy):
    return (await haproxy.ask("show proc")).count(" worker ") - 1


async def test_ports_times_source_ranges_is_small_or_refused(bench, haproxy):
    spec = bench.spec(ports=range(9000, 9200), source_ranges=ranges(100))
    assert (await bench.provider.ensure(spec)).configured
    written, reloads = haproxy.config.read_bytes(), await haproxy.reloads()
    assert len(written) < limits.MIB
    for count in (101, 15_000):
        with pytest.raises(Refused, match=f"200 ports times {count:,} source ranges .* limit of 20,000"):
            await bench.provider.ensure(replace(spec, source_ranges=ranges(count)))
    assert (haproxy.config.read_bytes(), await haproxy.reloads()) == (written, reloads)


async def test_ports_times_nodes_is_limited(bench):
    provider, spec = bench.restarted(check_interval="1h"), bench.spec(ports=[8080, 8443])
    assert (await provider.ensure(spec)).target_limit == 10_000
    await provider.update_targets(spec, [Target(f"{bench.prefix}.{n}") for n in range(20, 41)], ())
    wide = replace(spec, listeners=tuple(Listener("TCP", port, 30080) for port in range(9000, 10_000)))
    with pytest.raises(Refused, match="1,000 ports times 21 nodes"):
        await provider.ensure(wide)
    assert len((await provider.observe(wide)).targets) == 21


async def test_no_service_can_take_the_descriptors_that_haproxy_needs_to_start(bench):
    as_a_user = ["setpriv", "--bounding-set=-sys_resource"] if os.geteuid() == 0 else []
    async with HAProxy(wrapper=["prlimit", "--nofile=2000", *as_a_user]) as bench.haproxy:
        provider, spec = bench.restarted(check_interval="1h"), bench.spec(ports=range(9000, 9050))
        targets = [Target(f"{bench.prefix}.{n}") for n in range(20, 30)]
        await provider.ensure(spec)
        await provider.update_targets(spec, targets[:9], ())
        with pytest.raises(TargetRejected, match=r"1,050 file descriptors.* limit of 2,000"):
            await provider.update_targets(spec, targets[9:], ())
        with pytest.raises(Refused, match="file descriptors"):
            await provider.ensure(bench.spec("other", range(9100, 9151)))
        assert (await provider.ensure(bench.spec("small"))).configured
        await provider.update_targets(spec, (), targets[:1])
        await provider.update_targets(spec, targets[9:], ())


async def test_a_large_add_lets_another_services_removal_in(bench, monkeypatch):
    web, wide = await bench.serving(bench.a, bench.b), bench.spec("wide", range(9000, 9010))
    await bench.provider.ensure(wide)
    monkeypatch.setattr(limits, "SERVERS_AT_ONCE", 10)
    targets = [Target(f"{bench.prefix}.{n}") for n in range(20, 25)]
    adding = asyncio.create_task(bench.provider.update_targets(wide, targets, ()))
    await asyncio.sleep(0)
    await bench.provider.update_targets(web, (), [bench.a])
    assert not adding.done()
    await adding
    assert list((await bench.provider.observe(wide)).targets) == targets


async def test_a_drain_on_many_ports_waits_for_its_own_connections_only(bench):
    await bench.serving(bench.a, bench.b, name="other")
    others = [await Connection.open(bench.first, 8080) for _ in range(2)]
    spec = await bench.serving(bench.a, bench.b, ports=range(9000, 9012))
    await becomes(lambda: reached(bench.first, 9011), {bench.a.id, bench.b.id})
    held = {c.node: c for c in [await Connection.open(bench.first, 9011) for _ in range(2)]}
    held[bench.b.id].close()
    await bench.provider.update_targets(spec, (), [bench.a, bench.b])
    await becomes(lambda: bench.provider.finish_drains(spec, [bench.a, bench.b]), [bench.a])
    assert all([await connection.alive() for connection in (*others, held[bench.a.id])])


async def test_a_port_that_is_taken_everywhere_is_tried_once_an_address(bench, monkeypatch):
    tried = []
    monkeypatch.setattr(
        listeners, "bind_obstacle", lambda bind: tried.append(bind) or (bind[1] == 9999 and "no")
    )
    monkeypatch.setattr(addresses, "_MOST_TRIED", 100)
    with pytest.raises(Refused, match="no IPv4 address is free"):
        await bench.restarted(addresses=f"{bench.prefix}.0/24").ensure(bench.spec(ports=range(9000, 10_000)))
    assert len(tried) <= 1000 + 100


async def test_a_large_file_refuses_growth_but_not_membership(bench, haproxy, monkeypatch):
    spec = await bench.serving(bench.a, ports=[8080, 8443])
    monkeypatch.setattr(limits, "ROOMY_FILE_BYTES", 100)
    with pytest.raises(Refused, match="would grow past"):
        await bench.provider.ensure(bench.spec("other", [9090]))
    spec = replace(spec, listeners=spec.listeners[:1])
    assert (await bench.provider.ensure(spec)).configured

    monkeypatch.setattr(limits, "MOST_FILE_BYTES", haproxy.config.stat().st_size)
    await bench.provider.update_targets(spec, [bench.b], ())
    await becomes(lambda: reached(bench.first, 8080), {bench.a.id, bench.b.id})
    assert "would be larger than the limit" in (await bench.provider.observe(spec)).warnings[0]
    await bench.restarted().open()


async def test_a_file_past_the_limit_is_not_read(bench, haproxy):
    with haproxy.config.open("wb") as file:
        file.truncate(limits.MOST_FILE_BYTES + 1)
    with pytest.raises(ConfigError, match="is larger than the limit of 128 MiB"):
        await bench.provider.open()


async def test_an_endless_reply_is_cut_off(bench, haproxy, monkeypatch):
    async def flood(_, writer):
        while not writer.is_closing():
            writer.write(b"x" * 65536)
            await asyncio.sleep(0)

    monkeypatch.setattr(limits, "MOST_REPLY_BYTES", 2 * limits.MIB)
    async with await asyncio.start_unix_server(flood, haproxy.folder / "flood.sock"):
        with pytest.raises(ProviderError, match="larger than the limit of 2 MiB"):
            await bench.restarted(master_socket=str(haproxy.folder / "flood.sock")).open()


async def test_reloads_are_paced_and_membership_does_not_wait_for_them(bench, monkeypatch):
    spec, flipped = await bench.serving(bench.a, bench.b), flips(bench.spec("flipped", [9090]))
    monkeypatch.setattr(pacing, "LEAST_GAP", 0.3)
    starts, reload = [], Master.reload
    monkeypatch.setattr(Master, "reload", lambda self: starts.append(time.monotonic()) or reload(self))
    await bench.provider.ensure(next(flipped))
    await bench.provider.ensure(next(flipped))
    assert starts[1] - starts[0] >= 0.3

    monkeypatch.setattr(pacing, "LEAST_GAP", 3600)
    monkeypatch.setattr(pacing, "_LONGEST_GAP", 3600)
    await bench.provider.ensure(next(flipped))
    waiting = asyncio.create_task(bench.provider.ensure(next(flipped)))
    await asyncio.sleep(0)
    await bench.provider.update_targets(spec, (), [bench.a])
    assert len(starts) == 3 and waiting.cancel()


async def test_old_workers_are_bounded_and_one_namespace_gets_half(bench, haproxy):
    bench.provider = provider = bench.restarted(max_old_workers="4")
    spec, held = await bench.serving(bench.a, bench.b), []

    def tenant(namespace, port):
        made = bench.spec(namespace, [port])
        return flips(replace(made, owner=replace(made.owner, namespace=namespace)))

    async def change(changes):
        await becomes(lambda: old_workers(haproxy), len(held))
        held.append(await Connection.open(bench.first, 8080))
        await provider.ensure(next(changes))

    noisy, quiet = tenant("noisy", 9090), tenant("quiet", 9091)
    await change(noisy)
    await change(noisy)
    wanted = next(noisy)
    with pytest.raises(ProviderError, match=r"2 old workers from changes in this namespace.*hard-stop-after"):
        await provider.ensure(wanted)
    await change(quiet)
    await change(quiet)
    with pytest.raises(ProviderError, match="4 old workers still hold"):
        await provider.ensure(next(tenant("third", 9092)))
    assert await old_workers(haproxy) == 4

    await provider.update_targets(spec, [bench.c], [bench.a])
    await becomes(lambda: reached(bench.first, 8080), {bench.b.id, bench.c.id})
    assert all([await connection.alive() for connection in held])
    held[0].close()
    await becomes(lambda: old_workers(haproxy), 3)
    assert (await provider.ensure(wanted)).configured
