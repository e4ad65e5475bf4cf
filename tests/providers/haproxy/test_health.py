"""The kinds of check, and the health that the provider reports."""

import asyncio

import pytest
from msgspec.structs import replace

from lbsync.provider import Health, HealthCheck, Listener
from lbsync_providers.haproxy import records
from tests.lab.processes import becomes, eventually
from tests.providers.haproxy.lab import needs_haproxy, reached

pytestmark = needs_haproxy


async def healthy(bench, spec):
    seen = await bench.provider.observe(spec)
    assert seen.health.keys() == {target.id for target in (*seen.targets, *seen.partial, *seen.draining)}
    return {target for target, health in seen.health.items() if health is Health.HEALTHY}


async def test_health_follows_the_checks_and_a_removal(bench):
    spec = await bench.serving(bench.a, bench.b)
    assert await healthy(bench, spec) == {bench.a.id, bench.b.id}
    bench.nodes["b"].healthy = False
    await becomes(lambda: healthy(bench, spec), {bench.a.id})
    await bench.provider.update_targets(spec, (), [bench.a])
    assert await healthy(bench, spec) == set()


@pytest.mark.parametrize("command", ["state drain", "weight 0", "health down"])
async def test_a_target_is_healthy_only_on_every_port(bench, haproxy, command):
    spec = await bench.serving(bench.a, bench.b, ports=[8080, 8443])
    await becomes(lambda: healthy(bench, spec), {bench.a.id, bench.b.id})
    bench.nodes["a"].frozen = True
    await haproxy.ask(f"@1 set server {(await haproxy.servers())[-1]['pxname']}/{bench.a.id} {command}")
    assert await healthy(bench, spec) == {bench.b.id}


@pytest.mark.parametrize("how", ["restart", "reload by hand"])
async def test_only_checked_servers_get_traffic_after_a_restart_and_no_client_is_lost(
    bench, haproxy, monkeypatch, how
):
    spec = await bench.serving(bench.a)
    monkeypatch.setattr(
        records, "_LONGEST_HOLD", 5
    )  # the clients wait this long, which outlasts a busy machine
    bench.provider = bench.restarted(check_interval="60s")
    await bench.provider.ensure(spec)
    bench.nodes["b"].healthy, bench.nodes["c"].frozen = False, True
    await bench.provider.update_targets(spec, [bench.b, bench.c], ())
    bench.nodes["a"].checks_may_end.clear()
    if how == "restart":
        await haproxy.stop()
        await haproxy.start()
    else:
        await haproxy.reload()
    clients = [await asyncio.open_connection(bench.first, 8080) for _ in range(9)]
    assert set((await haproxy.states()).values()) == {"DOWN"}
    bench.nodes["a"].checks_may_end.set()
    assert {await reader.readline() for reader, _ in clients} == {f"{bench.a.id} 30080\n".encode()}
    assert await reached(bench.first, 8080) == {bench.a.id}
    for _, writer in clients:
        writer.close()


async def test_a_new_server_gets_no_traffic_across_reloads(bench):
    spec = await bench.serving(bench.a)
    bench.nodes["b"].frozen = True
    await bench.provider.update_targets(spec, [bench.b], ())
    for fields in (
        {"listeners": (*spec.listeners, Listener("TCP", 8443, 30080))},
        {"health_check": HealthCheck(30256, "/livez")},
        {"health_check": HealthCheck(30257)},
    ):
        spec = replace(spec, **fields)
        await bench.provider.ensure(spec)
        assert await reached(bench.first, 8080) == await reached(bench.first, 8443) == {bench.a.id}
        await becomes(lambda spec=spec: healthy(bench, spec), {bench.a.id})


async def test_a_pass_of_the_old_check_does_not_count_for_a_new_one(bench):
    spec = replace(await bench.serving(bench.a), health_check=HealthCheck(30256, "/livez"))
    node = bench.nodes["a"]
    node.frozen = True
    assert (await bench.provider.ensure(spec)).health == {bench.a.id: Health.UNHEALTHY}
    assert await reached(bench.first, 8080) == {bench.a.id}
    await eventually(lambda: any(check.startswith(b"GET /livez ") for check in node.checks))


async def test_an_empty_path_is_a_tcp_check_whatever_the_defaults_say(bench, haproxy):
    haproxy.base.write_text(f"{haproxy.base.read_text()}    option httpchk GET /\n")
    spec = await bench.serving(bench.a, bench.b, health_check=HealthCheck(30080, ""))
    assert await healthy(bench, spec) == {bench.a.id, bench.b.id}
    assert not bench.nodes["a"].checks
    bench.nodes["b"].close()
    await becomes(lambda: healthy(bench, spec), {bench.a.id})


async def test_the_declared_times_follow_the_check_interval(bench):
    capabilities = bench.restarted(check_interval="5s").capabilities
    assert (capabilities.start_seconds, capabilities.notice_seconds) == (15, 15)
