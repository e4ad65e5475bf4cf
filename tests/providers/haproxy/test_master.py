"""Where HAProxy versions differ: around a reload."""

import asyncio
import os
import signal

import pytest

from lbsync_providers.haproxy.master import Master, Unreachable
from lbsync_providers.haproxy.replies import Processes, parse_processes
from tests.lab.processes import becomes
from tests.providers.haproxy.lab import Connection, needs_haproxy, reached

pytestmark = needs_haproxy


@pytest.mark.parametrize(
    ("failed", "rest", "expected"),
    [
        (0, "# workers\n9 worker 0 0s\n# old workers\n7 worker 2 0s\n8 worker 1 0s\n", (9, (8, 7))),
        (1, "# workers\n# old workers\n7 worker 2 0s\n8 worker 1 0s\n", (8, (7,))),
        (0, "# workers\n# old workers\n8 worker 1 0s\n", None),
        (1, "# workers\n", None),
    ],
)
def test_which_worker_serves(failed, rest, expected):
    listing = f"#<PID> <type> <reloads> <uptime>\n5 master 3 [failed: {failed}] 0s\n{rest}\n"
    assert parse_processes(listing) == (expected and Processes(5, 3, *expected))


async def test_the_operators_failed_reload_wedges_nothing(bench, haproxy):
    spec = await bench.serving(bench.a, bench.b)
    held = await Connection.open(bench.first, 8080)
    await haproxy.reload()
    base = haproxy.base.read_text()
    haproxy.base.write_text("nonsense\n")
    await haproxy.reload()
    await bench.provider.update_targets(spec, (), [bench.a])
    await becomes(lambda: reached(bench.first, 8080), {bench.b.id})
    haproxy.base.write_text(base)
    assert (await bench.provider.ensure(bench.spec("other", [9090]))).configured
    assert await held.alive()


async def test_every_reload_ends_cleanly(bench, haproxy):
    """Each asks a worker that is just ending, which HAProxy 3 often leaves unanswered."""
    await bench.serving(bench.a)
    for port in range(9000, 9012):
        assert (await bench.provider.ensure(bench.spec("other", [port]))).configured
        saved = (haproxy.folder / "lbsync.cfg.state").read_text().splitlines()[1:]
    assert {line.split()[5] for line in saved} == {"0"}  # down, for the next restart


async def test_commands_to_workers_that_end_do_not_use_up_the_socket(bench, haproxy):
    """The master socket takes ten connections, and here twelve are left without an answer."""
    await bench.serving(bench.a)
    master, held = Master(haproxy.socket), []
    for _ in range(3):
        held.append(await Connection.open(bench.first, 8080))
        await haproxy.reload()
    for worker in (await master.processes()).old_workers:
        os.kill(worker, signal.SIGSTOP)
        asking = asyncio.gather(*(master.show(worker, "info") for _ in range(4)), return_exceptions=True)
        await master.processes()
        os.kill(worker, signal.SIGTERM)
        os.kill(worker, signal.SIGCONT)
        assert all(isinstance(result, list | Unreachable) for result in await asking)
    await becomes(lambda: bench.provider.list_owned("lab", "none"), [])


async def test_a_read_that_gets_no_answer_is_sent_again(haproxy):
    lost = []

    async def lose_the_first(reader, writer):
        command = (await reader.readline()).decode().removesuffix(";quit\n")
        if command.startswith("@") and not lost:
            lost.append(command)
            await reader.read()
        else:
            writer.write((await haproxy.ask(command)).encode())
        writer.close()

    async with await asyncio.start_unix_server(lose_the_first, haproxy.folder / "lossy.sock"):
        master = Master(haproxy.folder / "lossy.sock")
        assert "Stopping: 0" in await master.show((await master.processes()).worker, "info") and lost
