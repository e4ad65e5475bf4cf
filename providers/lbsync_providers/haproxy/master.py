"""A client for HAProxy's master socket."""

import asyncio
import re
import socket
import struct
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lbsync.provider import ConfigError, ProviderError
from lbsync_providers._kit.resources import batches
from lbsync_providers.haproxy import limits
from lbsync_providers.haproxy.replies import Processes, parse_processes, parse_table

T = TypeVar("T")

_REPLY_TIMEOUT = 10
_RELOAD_TIMEOUT = 25
_READ_PATIENCE = 2
_FIRST_TRIES = (0.5, 2)  # seconds; HAProxy 3.2 may lose a command to a worker that has just started
_FIRST_LOOK = 0.05
_COMMANDS_A_LINE = 40  # a line must fit one of HAProxy's buffers
_CAP_NET_BIND_SERVICE = 1 << 10
_CAP_SYS_RESOURCE = 1 << 24


class Unreachable(ProviderError):
    """HAProxy is down, or in the middle of a reload."""


class WorkerGone(Unreachable):
    def __init__(self) -> None:
        super().__init__("haproxy: its worker ended while lbsync was talking to it")


class _Silence(ProviderError):
    pass


class Master:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._pid = 0
        # The socket takes ten connections, from all clients together. Commands that wait for a worker
        # must leave some for asking whether it still exists.
        self._to_workers = asyncio.Semaphore(4)
        self._to_master = asyncio.Semaphore(1)

    async def processes(self) -> Processes:
        reply = await self._read("show proc")
        if reply.startswith("Unknown command"):
            raise ConfigError(
                f"haproxy: {self.path} is a stats socket; master-socket must be the one given to haproxy -S"
            )
        if processes := parse_processes(reply):
            return processes
        raise Unreachable(f"haproxy: {self.path} reports no running worker; see HAProxy's log")

    async def show(self, worker: int, what: str) -> list[str]:
        async def lines(seconds: float) -> list[str]:
            reply = await self._read(f"@!{worker} show {what}", worker, seconds)
            return [line for line in reply.split("\n") if line]

        for seconds in _FIRST_TRIES:
            with suppress(_Silence):
                return await lines(seconds)
        return await lines(_REPLY_TIMEOUT)

    async def table(self, worker: int, what: str, columns: Sequence[str]) -> Iterator[list[str]]:
        return parse_table(what, await self.show(worker, what), columns)

    async def run(self, worker: int, commands: Sequence[str]) -> str:
        """Returns the replies as one line. They have no status, so read the state again to see the effect."""
        replies: list[str] = []
        for batch in batches(commands, _COMMANDS_A_LINE):
            line = ";".join(f"@!{worker} {command}" for command in batch)
            replies += (await self._exchange(line, worker, _REPLY_TIMEOUT)).split("\n")
        return " ".join(dict.fromkeys(filter(None, replies)))[:300]

    async def reload(self) -> bool:
        """Whether a new worker took over. After a failure the old one carries on."""

        async def request() -> Processes:
            before = await patiently(self.processes)
            try:
                while "Another reload is still" in await self._exchange("reload", None, _RELOAD_TIMEOUT):
                    await asyncio.sleep(_FIRST_LOOK)
                    before = await patiently(self.processes)
            except Unreachable as error:
                if not isinstance(error.__cause__, ConnectionResetError):
                    raise
            return before

        try:
            before = await asyncio.wait_for(request(), _RELOAD_TIMEOUT)
        except TimeoutError:
            raise ProviderError(f"haproxy: the reload did not end in {_RELOAD_TIMEOUT} s") from None

        async def outcome() -> bool:
            after = await self.processes()
            if (after.master, after.reloads) == (before.master, before.reloads):
                raise Unreachable("haproxy: the reload did not happen; is the master socket of level admin?")
            if after.worker == before.worker:
                return False
            # Until the old worker has let go of its listeners, their ports would look taken.
            with suppress(WorkerGone):
                if "Stopping: 1" not in await self.show(before.worker, "info"):
                    raise Unreachable("haproxy: the old worker did not stop listening after the reload")
            return True

        return await patiently(outcome, _RELOAD_TIMEOUT)

    def lacks_privilege(self, port: int) -> bool:
        """Whether HAProxy certainly may not bind this port."""
        try:
            if port >= int(Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").read_text()):
                return False
        except OSError:
            return False
        return self._lacks(_CAP_NET_BIND_SERVICE)

    def most_open_files(self) -> int | None:
        """HAProxy's hard limit, if that is known and HAProxy cannot raise it."""
        limit = self._from_proc("limits", r"^Max open files +\d+ +(\d+)")
        return int(limit) if limit and self._lacks(_CAP_SYS_RESOURCE) else None

    def _lacks(self, capability: int) -> bool:
        held = self._from_proc("status", r"^CapEff:\s+(\w+)")
        return held is not None and not int(held, 16) & capability

    def _from_proc(self, name: str, pattern: str) -> str | None:
        try:
            text = Path(f"/proc/{self._pid}/{name}").read_text(errors="replace")
        except OSError:
            return None
        found = re.search(pattern, text, re.MULTILINE)
        return found[1] if found else None

    async def _read(self, command: str, worker: int | None = None, seconds: float = _REPLY_TIMEOUT) -> str:
        reply = await self._exchange(command, worker, seconds)
        if not reply.endswith("\n\n") and reply != "\n":
            raise Unreachable(f"haproxy: the reply from {self.path} was cut short")
        return reply

    async def _exchange(self, line: str, worker: int | None, seconds: float) -> str:
        """`seconds` is how long the reply may take to begin."""
        slot = self._to_master if worker is None else self._to_workers
        try:
            async with slot, asyncio.timeout(seconds) as limit:
                reader, writer = await asyncio.open_unix_connection(self.path)
                try:
                    self._pid = _peer_pid(writer.get_extra_info("socket"))
                    # After a half-close, HAProxy 3 would never free the connection of a lost command.
                    writer.write(f"{line};quit\n".encode())
                    reply = bytearray()
                    while part := await self._next_part(reader, worker):
                        if not reply:
                            limit.reschedule(asyncio.get_running_loop().time() + _REPLY_TIMEOUT)
                        reply += part
                        if b"Can't find the target PID" in reply[-100:]:  # HAProxy 3 does not quit after it
                            raise WorkerGone
                        if len(reply) > limits.MOST_REPLY_BYTES:
                            raise ProviderError(
                                f"haproxy: the reply from {self.path} is larger than the limit of "
                                f"{limits.MOST_REPLY_BYTES // limits.MIB} MiB"
                            )
                    return reply.decode(errors="replace")
                finally:
                    writer.close()
        except TimeoutError:
            raise _Silence(f"haproxy: no reply from {self.path} in {seconds:g} s") from None
        except PermissionError:
            raise ConfigError(
                f"haproxy: no permission to use {self.path}; start HAProxy with -S PATH,mode,660,group,GROUP"
            ) from None
        except OSError as error:
            raise Unreachable(
                f"haproxy: cannot reach {self.path}: {error.strerror or error}; "
                f"is HAProxy running with -W -S {self.path}?"
            ) from error

    async def _next_part(self, reader: asyncio.StreamReader, worker: int | None) -> bytes:
        """HAProxy 3 never answers for a worker that ends meanwhile, so look whether it is still there."""
        pause = _FIRST_LOOK
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(None if worker is None else pause):
                    return await reader.read(limits.MIB)
            if worker not in (await self.processes()).workers:
                raise WorkerGone
            pause = min(pause * 2, 1)


async def patiently(read: Callable[[], Awaitable[T]], seconds: float = _READ_PATIENCE) -> T:
    """Waits out a reload, during which the master socket is closed."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while True:
        try:
            return await read()
        except Unreachable:
            if clock() > deadline:
                raise
        await asyncio.sleep(0.02)


def _peer_pid(connection: socket.socket) -> int:
    """0 where the system does not tell."""
    if not hasattr(socket, "SO_PEERCRED"):
        return 0
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])
