"""One life of one controller, and the timing of what it does."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from benchmarks import contenders, machines
from benchmarks.cloud.state import Call
from benchmarks.results import Failure
from benchmarks.scale import PAUSE
from benchmarks.site import Site
from benchmarks.usage import cpu_seconds
from tests.lab.processes import Process

_POLL = 0.1  # only ends a trial: its time comes from the cloud's log
_IDLE_SHARE = 0.2
_COMPLAINTS = {"wrong": "have the wrong members", "unread": "were never read"}
_READS_MEMBERS = ("GET", "DescribeLoadBalancers")


class Session:
    restart: float
    """From starting the process until the cloud has shown it every load balancer."""

    def __init__(self, site: Site, process: Process) -> None:
        self._site = site
        self.process = process

    async def time_restart(self, started: float) -> None:
        await self._until_none("unread", self._site.scale.timeout)
        calls = await self.settle()
        first_reads = {call.balancer: call.at for call in reversed(calls) if call.action in _READS_MEMBERS}
        self.restart = max(first_reads.values()) - started

    async def exclude(self) -> float:
        """A node that runs no pod of a Service. From just before the PATCH until the cloud's last write."""
        site, node = self._site, self._site.next_to_exclude
        await site.cloud.ask("expect", members=machines.addresses(site.members - {node}))
        started = time.monotonic()
        await site.exclude(node)
        await self._until_none("wrong", site.scale.timeout)
        return max(call.at for call in await self.settle() if call.write) - started

    async def settle(self) -> list[Call]:
        """Waits for a pause with no write and little CPU, so that late ones count too. Returns the calls."""
        deadline = time.monotonic() + self._site.scale.timeout
        writes, cpu = await self._activity()
        while True:
            await asyncio.sleep(PAUSE)
            writes_before, cpu_before = writes, cpu
            writes, cpu = await self._activity()
            if writes == writes_before and cpu - cpu_before < _IDLE_SHARE * PAUSE:
                break
            if time.monotonic() > deadline:
                raise Failure(f"it was still at work after {self._site.scale.timeout:g} s")
        await self._until_none("wrong", 0)
        return await self._site.cloud.calls()

    async def _until_none(self, kind: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            await asyncio.sleep(min(_POLL, timeout))
            self._check_running()
            status = await self._site.cloud.ask("status")
            if status["refused"]:  # the retries would be timed too
                raise Failure(f"the cloud answered {status['refused']} with an error")
            if not (left := status[kind]):
                return
            if time.monotonic() > deadline:
                when = f"after {timeout:g} s" if timeout else "at the end"
                raise Failure(f"{when}, {left} load balancers {_COMPLAINTS[kind]}")

    async def _activity(self) -> tuple[int, float]:
        self._check_running()
        cpu = cpu_seconds(self.process.pid)
        return (await self._site.cloud.ask("status"))["writes"], cpu

    def _check_running(self) -> None:
        if not self.process.running:
            raise Failure(f"it exited with {self.process.popen.returncode}; see {self.process.log.name}")


@asynccontextmanager
async def running(site: Site, who: str, delay: float = 0, *, handover: bool = True) -> AsyncIterator[Session]:
    """Starts a controller on a cloud that is already right, and waits until it has seen that."""
    await site.restore()
    await site.seed_cloud(delay)
    flags, started = site.handover.flags if handover else [], time.monotonic()
    process = contenders.start(who, site.cluster.kubeconfig, site.cloud.url, flags, site.folder)
    try:
        session = Session(site, process)
        await session.time_restart(started)
        yield session
    finally:
        process.signal(signal.SIGTERM)  # lbsync then gives up its Lease, as in a rolling update
        with suppress(AssertionError):
            await process.exit_code(timeout=10)
        process.kill()
