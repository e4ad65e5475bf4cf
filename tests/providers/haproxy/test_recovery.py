"""Crashes, cancellation, other processes, and damage to the file."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from lbsync.provider import ConfigError, Listener, ProviderError, Refused, permits
from lbsync_providers.haproxy import HAProxyProvider
from lbsync_providers.haproxy.master import Master
from tests.lab.processes import becomes, eventually
from tests.providers.haproxy.lab import BINARY, needs_haproxy, occupy, reached

pytestmark = needs_haproxy


class Crash(Exception):
    pass


@pytest.fixture
def crash(monkeypatch):
    """Ends a call after the file is written and before HAProxy hears of it."""

    async def die(*_):
        raise Crash

    async def during(call):
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(Master, "run", die)
            patch.setattr(Master, "reload", die)
            await call

    return during


@pytest.mark.parametrize("wanted", [True, False])
async def test_crash_in_a_change_of_membership(bench, haproxy, crash, wanted):
    spec = await bench.serving(bench.a, bench.b)
    await crash(bench.provider.update_targets(spec, [bench.c], ()))
    await crash(bench.provider.update_targets(spec, (), [bench.b]))
    provider = bench.restarted()
    seen = await provider.observe(spec)
    assert (list(seen.targets), list(seen.partial), list(seen.draining)) == (
        [bench.a],
        [bench.b, bench.c],
        [],
    )

    await provider.update_targets(spec, *((seen.partial, ()) if wanted else ((), seen.partial)))
    expected = {bench.a.id, bench.b.id, bench.c.id} if wanted else {bench.a.id}
    await becomes(lambda: reached(bench.first, 8080), expected)
    await haproxy.reload()
    assert set(await haproxy.states()) == expected


@pytest.mark.parametrize("next_call", ["ensure", "update_targets"])
async def test_crash_before_a_reload(bench, crash, next_call):
    spec = replace(await bench.serving(bench.a), listeners=(Listener("TCP", 8443, 30080),))
    await crash(bench.provider.ensure(spec))
    provider = bench.restarted()
    assert not (await provider.observe(spec)).configured
    await (provider.ensure(spec) if next_call == "ensure" else provider.update_targets(spec, [bench.a], ()))
    assert (await provider.observe(spec)).configured
    assert await reached(bench.first, 8443) == {bench.a.id}
    assert await reached(bench.first, 8080) == {None}


async def test_crash_in_a_deletion(bench, crash):
    spec = await bench.serving(bench.a)
    await crash(bench.provider.delete(spec.owner))
    provider = bench.restarted()
    assert await provider.observe(spec) is not None
    await provider.delete(spec.owner)
    assert await provider.observe(spec) is None
    assert await reached(bench.first, 8080) == {None}


async def test_a_port_taken_after_a_crash_spoils_no_reload(bench, haproxy, crash):
    spec = await bench.serving(bench.a)
    spec = replace(spec, listeners=(*spec.listeners, Listener("TCP", 8443, 30080)))
    await crash(bench.provider.ensure(spec))
    provider = bench.restarted()
    with occupy(bench.first, 8443):
        assert (await provider.ensure(bench.spec("other", [9090]))).configured
        assert await reached(bench.first, 8080) == {bench.a.id}
        assert not (await provider.observe(spec)).configured
        with pytest.raises(Refused, match="cannot be bound"):
            await provider.ensure(spec)
    assert (await provider.ensure(spec)).configured
    assert "Loading failure" not in haproxy.process.output()


async def test_cancellation_leaves_nothing_half_done(bench, haproxy):
    spec = bench.spec()
    call = asyncio.create_task(bench.provider.ensure(spec))
    await eventually(lambda: haproxy.config.read_text(), interval=0.001)
    call.cancel()
    assert (await bench.provider.observe(spec)).configured


async def test_a_denied_or_cancelled_call_is_left_out_of_its_batch(bench):
    async def ensure(spec, on_write):
        async def issue(write):
            if write:
                await on_write()

        permits.issuer.set(issue)
        return await bench.provider.ensure(spec)

    async def deny():
        raise Crash

    async def cancel():
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    specs = [bench.spec(name, [8080 + n]) for n, name in enumerate(("denied", "cancelled", "allowed"))]
    calls = ensure(specs[0], deny), ensure(specs[1], cancel), bench.provider.ensure(specs[2])
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(result) for result in results[:2]] == [Crash, asyncio.CancelledError]
    assert await bench.provider.list_owned("lab", "lb") == [specs[2].owner]


async def test_a_stopped_haproxy_is_an_error_and_never_an_absence(bench, haproxy):
    spec = await bench.serving(bench.a)
    written, provider = haproxy.config.read_text(), bench.provider
    await haproxy.stop()
    for result in await asyncio.gather(
        provider.open(),
        provider.observe(spec),
        provider.observe(bench.spec("unknown")),
        provider.list_owned("lab", "lb"),
        provider.delete(spec.owner),
        provider.update_targets(spec, (), [bench.a]),
        provider.finish_drains(spec, [bench.a]),
        return_exceptions=True,
    ):
        assert isinstance(result, ProviderError) and not isinstance(result, ConfigError)
        assert "is HAProxy running" in str(result)
    assert haproxy.config.read_text() == written


async def test_a_reader_writes_nothing_and_sees_through_reloads(bench, haproxy):
    def files():
        return {
            path.name: path.stat().st_mtime_ns for path in haproxy.folder.iterdir() if path.suffix != ".log"
        }

    spec = await bench.serving(bench.a, bench.b)
    await bench.provider.update_targets(spec, (), [bench.b])
    before, reader = files(), bench.restarted()
    await reader.open()
    first = await reader.observe(spec)
    assert await reader.list_owned("lab", "lb") == [spec.owner]
    await reader.close()
    assert files() == before

    for port in (9090, 9091, 9092):
        write = asyncio.create_task(bench.provider.ensure(bench.spec("other", [port])))
        while not write.done():
            assert await reader.observe(spec) == first
        await write


async def test_two_classes_share_one_file(bench):
    providers = bench.provider, bench.restarted(check_interval="200ms")
    specs = bench.spec(class_name="one"), bench.spec(class_name="two")
    for provider in providers:
        await provider.open()

    async def build(provider, spec, target):
        address = (await provider.ensure(spec)).ingress[0].ip
        await provider.update_targets(spec, [target], ())
        await becomes(lambda: reached(address, 8080), {target.id})
        return address

    made = await asyncio.gather(*map(build, providers, specs, (bench.a, bench.b)))
    assert sorted(made) == [bench.first, bench.second]
    for provider, spec in zip(providers, specs, strict=True):
        assert (await provider.observe(spec)).configured
        assert await provider.list_owned("lab", spec.owner.class_name) == [spec.owner]


async def test_a_standby_takes_over_with_what_the_leader_wrote(bench):
    standby = bench.restarted()
    await standby.open()
    spec = await bench.serving(bench.a)
    await standby.ensure(bench.spec("other", [9090]))
    await standby.update_targets(spec, [bench.b], ())
    await becomes(lambda: reached(bench.first, 8080), {bench.a.id, bench.b.id})


async def test_an_edit_is_undone(bench, haproxy):
    spec = await bench.serving(bench.a, source_ranges=(f"{bench.prefix}.100/32",))
    written = haproxy.config.read_text()
    haproxy.config.write_text(written.replace("reject unless", "accept unless"))
    await haproxy.reload()
    assert not (await bench.provider.observe(spec)).configured
    assert (await bench.provider.ensure(spec)).configured
    assert haproxy.config.read_text() == written
    assert await reached(bench.first, 8080, f"{bench.prefix}.200") == {None}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_deleted_file_is_rebuilt_with_the_same_addresses(bench, haproxy, restart):
    web, rival = await bench.serving(bench.a), await bench.serving(bench.b, name="rival")
    haproxy.config.unlink()
    provider = bench.restarted() if restart else bench.provider
    assert not (await provider.observe(rival)).configured
    await asyncio.gather(*map(provider.ensure, (rival, web) if restart else (rival,)))
    assert await reached(bench.first, 8080) == {bench.a.id}
    assert await reached(bench.second, 8080) == {bench.b.id}


@pytest.mark.parametrize("next_call", ["ensure", "update_targets"])
async def test_a_lost_record_does_not_end_its_load_balancer(bench, haproxy, next_call):
    web, rival = await bench.serving(bench.a), await bench.serving(bench.b, name="rival")
    lines = haproxy.config.read_text().splitlines(keepends=True)
    haproxy.config.write_text("".join(line for line in lines if web.owner.uid not in line))
    provider = bench.provider
    await (provider.ensure(rival) if next_call == "ensure" else provider.update_targets(rival, [bench.b], ()))
    assert (await provider.observe(web)).configured
    assert await reached(bench.first, 8080) == {bench.a.id}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frontend mine\n", "did not write"),
        ("# lbsync-format: 2\n", "has format 2"),
        ("# lbsync-format: 1\n# lbsync-record: {\n", "line 2 is damaged"),
        ("# lbsync-format: 1\n# lbsync-record: {}\n", "line 2 is damaged"),
    ],
)
async def test_a_file_that_is_not_understood_is_kept(bench, haproxy, text, message):
    haproxy.config.write_text(text)
    with pytest.raises(ConfigError, match=message):
        await bench.provider.open()
    with pytest.raises(ConfigError, match=message):
        await bench.provider.ensure(bench.spec())
    assert haproxy.config.read_text() == text


async def test_a_stats_socket_is_not_the_master_socket(bench, haproxy):
    stats = haproxy.folder / "stats.sock"
    haproxy.base.write_text(f"global\n    stats socket {stats} level admin\n")
    await haproxy.reload()
    with pytest.raises(ConfigError, match="is a stats socket"):
        await bench.restarted(master_socket=str(stats)).open()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("master-socket", ""),
        ("config", "no/such/folder/lbsync.cfg"),
        ("config", "."),
        ("config", "it's.cfg"),
        ("addresses", ","),
        ("addresses", "example"),
        ("addresses", "192.0.2.1/24"),
        ("addresses", "0.0.0.0"),
        ("addresses", "fe80::1%eth0"),
        ("check-interval", "0s"),
        ("drain-timeout", "5"),
        ("max-old-workers", "1"),
        ("max-old-workers", "500"),
    ],
)
def test_a_bad_option_is_named(tmp_path, monkeypatch, option, value):
    monkeypatch.chdir(tmp_path)
    options = {"master-socket": "master.sock", "config": "lbsync.cfg", "addresses": "127.0.0.1"}
    with pytest.raises(ConfigError, match=f"option {option}"):
        HAProxyProvider(options | {option: value})


async def test_the_example_base_file_goes_with_the_generated_one(bench, haproxy):
    await bench.serving(bench.a, session_affinity="ClientIP", source_ranges=("127.0.0.0/8",))
    (haproxy.folder / "lbsync.cfg.state").write_text("1\n")  # or it warns of each server that starts down
    base = Path(__file__).parents[3] / "examples/haproxy/base.cfg"
    check = subprocess.run([BINARY, "-c", "-f", base, "-f", haproxy.config], capture_output=True, text=True)
    assert check.returncode == 0 and not check.stderr
