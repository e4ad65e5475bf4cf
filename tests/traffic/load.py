"""The client: 100 new connections a second, and some that stay open. It never retries."""

import asyncio
import itertools
import time
from dataclasses import dataclass

RATE = 100
_HELD_AT_ONCE = 12
_TIMEOUT = 6


class Call:
    """A context manager for one connection."""

    def __init__(self, address, port, timeout=_TIMEOUT):
        self.timed_out = False
        self._peer = address, port
        self._timeout = timeout
        self._writer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._writer:
            self._writer.close()

    async def ask(self):
        """The name of the pod that answers; empty if none does."""
        try:
            async with asyncio.timeout(self._timeout):
                if not self._writer:
                    self._reader, self._writer = await asyncio.open_connection(*self._peer)
                self._writer.write(b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n")
                head = await self._reader.readuntil(b"\r\n\r\n")
                body = await self._reader.readuntil(b"\n")
                return body.decode().strip() if head.startswith(b"HTTP/1.1 200") else ""
        except (OSError, asyncio.IncompleteReadError) as error:
            self.timed_out = isinstance(error, TimeoutError)
            return ""


async def answers(address, port):
    with Call(address, port, timeout=1) as call:
        return await call.ask()


@dataclass(frozen=True)
class Loss:
    """A request that failed or, if it names a pod, a held connection to that pod that broke."""

    port: int
    began: float
    ended: float
    timed_out: bool
    pod: str = ""


class Load:
    """Spread evenly over `ports`. A held connection is replaced after `hold` seconds, or when it breaks."""

    def __init__(self, address, ports, hold):
        self.address, self.ports = address, ports
        self.requests = self.held = 0
        self.losses = []
        self.longest_stall = 0
        """The most seconds by which a request was sent late: a sign that the machine is short of CPU."""
        self._hold = hold
        self.stopped = False
        self._task = asyncio.create_task(self._run())

    async def stop(self):
        self.stopped = True
        await self._task

    async def _run(self):
        async with asyncio.TaskGroup() as group:
            for number in range(_HELD_AT_ONCE):
                group.create_task(self._keep_holding(number))
            start = time.monotonic()
            for number, port in enumerate(itertools.cycle(self.ports)):
                due = start + number / RATE
                await asyncio.sleep(due - time.monotonic())
                self.longest_stall = max(self.longest_stall, time.monotonic() - due)
                if self.stopped:
                    break
                group.create_task(self._request(port))

    async def _request(self, port):
        with Call(self.address, port) as call:
            await self._first_answer(call, port)

    async def _first_answer(self, call, port):
        began = time.time()
        pod = await call.ask()
        self.requests += 1
        if not pod:
            self.losses.append(Loss(port, began, time.time(), call.timed_out))
        return pod

    async def _keep_holding(self, number):
        port = self.ports[number % len(self.ports)]
        # The first lives differ, so that from then on connections of every age are open.
        life = self._hold * (number + 1) / _HELD_AT_ONCE
        while not self.stopped:
            with Call(self.address, port) as call:
                if pod := await self._first_answer(call, port):
                    await self._hold_open(call, port, pod, time.monotonic() + life)
                else:
                    await asyncio.sleep(1)
            life = self._hold

    async def _hold_open(self, call, port, pod, until):
        self.held += 1
        last_round = False
        while not last_round:
            began = time.time()
            await asyncio.sleep(0.2)
            last_round = self.stopped or time.monotonic() > until
            if await call.ask() != pod:
                self.losses.append(Loss(port, began, time.time(), call.timed_out, pod))
                return
