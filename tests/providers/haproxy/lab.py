"""A real HAProxy, and stand-ins for nodes. They use loopback addresses and high ports, so need no root."""

import asyncio
import csv
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import pytest

from tests.lab.processes import Process, eventually
from tests.providers.haproxy.versions import VARIABLE

BINARY = shutil.which(
    os.environ.get(VARIABLE, "haproxy"), path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"
)
needs_haproxy = pytest.mark.skipif(not BINARY, reason="haproxy is not installed: apt-get install haproxy")

BASE = """\
global
    maxconn 400
defaults
    mode tcp
    retries 0
    timeout connect {connect}
    timeout client 10m
    timeout server 10m
"""


def loopback_prefix():
    """A /24 of its own, so that tests in other processes can use the same ports."""
    pick = random.SystemRandom().randrange
    return f"127.{pick(2, 255)}.{pick(256)}"


class HAProxy:
    """An async context manager. It is read over its own socket, never through the provider."""

    def __init__(self, base=None, wrapper=()):
        self.folder = Path(tempfile.mkdtemp(prefix="haproxy-"))  # short enough for a socket's path
        self.socket = self.folder / "master.sock"
        self.base = self.folder / "base.cfg"
        self.config = self.folder / "lbsync.cfg"
        self.base.write_text(base or BASE.format(connect="5s"))
        self.config.touch()
        self.files = [self.base, self.config]
        self.options = {"master-socket": str(self.socket), "config": str(self.config)}
        self._wrapper = wrapper

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()
        shutil.rmtree(self.folder)

    async def start(self):
        files = [word for path in self.files for word in ("-f", path)]
        command = [*self._wrapper, BINARY, "-W", "-S", self.socket, *files]
        self.process = Process(command, self.folder / "haproxy.log")
        await self._worker()

    async def _worker(self):
        """The process ID of the worker that `@1` reaches."""
        return re.search(r"^Pid: (\d+)", await self.ask("@1 show info"), re.MULTILINE)[1]

    async def stop(self):
        self.process.signal(signal.SIGTERM)
        await eventually(lambda: not self.process.running, interval=0.005)

    async def ask(self, command):
        async def reply():
            if not self.process.running:
                raise RuntimeError(f"HAProxy has ended:\n{self.process.output()}")
            # The socket is closed during a reload, and HAProxy 3 may lose a command around one.
            with suppress(OSError, TimeoutError):
                reader, writer = await asyncio.open_unix_connection(self.socket)
                with closing(writer):
                    writer.write(f"{command};quit\n".encode())
                    first = (await asyncio.wait_for(reader.readline(), 2)).decode()
                    return "" if "find the target PID" in first else first + (await reader.read()).decode()

        return await eventually(reply, interval=0.01)

    async def reloads(self):
        return int((await self.ask("show proc")).splitlines()[1].split()[2])

    async def reload(self):
        """As an operator would."""
        before = await self._worker(), await self._failures()
        self.process.signal(signal.SIGUSR2)

        async def done():  # HAProxy 3.2 counts a reload as soon as it begins
            return await self._worker() != before[0] or await self._failures() > before[1]

        await eventually(done, interval=0.01)

    async def _failures(self):
        return int(re.search(r"failed: (\d+)", await self.ask("show proc"))[1])

    async def servers(self, service=""):
        rows = csv.DictReader((await self.ask("@1 show stat -1 4 -1")).removeprefix("# ").splitlines())
        return [row for row in rows if not service or f":{service}:" in row["pxname"]]

    async def states(self, service=""):
        """UP, DOWN, DRAIN or MAINT, by address."""
        rows = await self.servers(service)
        return {row["addr"].rpartition(":")[0].strip("[]"): row["status"].split()[0] for row in rows}

    async def by_hand(self, command, address):
        """Runs `command`, with {} standing for the server that has this address."""
        (row,) = [row for row in await self.servers() if row["svname"] == address]
        return await self.ask("@1 " + command.format(f"{row['pxname']}/{address}"))


class Node:
    """Greets each connection with its address and then echoes; answers health checks on another port."""

    def __init__(self, address):
        self.address = address
        self.healthy = True
        self.frozen = False
        self.checks = []
        self.checks_may_end = asyncio.Event()
        self.checks_may_end.set()
        self._servers = []

    async def listen(self, node_ports, health_ports):
        for ports, handler in ((node_ports, self._echo), (health_ports, self._health)):
            self._servers += [await asyncio.start_server(handler, self.address, port) for port in ports]
        return self

    def close(self):
        for server in self._servers:
            server.close()

    async def _echo(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            writer.write(f"{self.address} {writer.get_extra_info('sockname')[1]}\n".encode())
            while data := await reader.read(4096):
                writer.write(data)
        writer.close()

    async def _health(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            self.checks.append(await reader.readuntil(b"\r\n\r\n"))
            await self.checks_may_end.wait()
            if self.frozen:
                await reader.read()
            writer.write(b"HTTP/1.0 %d -\r\n\r\n" % (200 if self.healthy else 503))
        writer.close()


class Connection:
    """A client's connection. `node` is the address that greeted it, or None if it was turned away."""

    @classmethod
    async def open(cls, address, port, source=None):
        self = cls()
        self.node = self.writer = None
        with suppress(ConnectionError):
            local = (source, 0) if source else None
            self.reader, self.writer = await asyncio.open_connection(address, port, local_addr=local)
            if greeting := (await self.reader.readline()).decode().split():
                self.node, self.node_port = greeting[0], int(greeting[1])
        return self

    async def alive(self):
        with suppress(ConnectionError):
            self.writer.write(b"ping\n")
            return await self.reader.readline() == b"ping\n"
        return False

    def close(self):
        if self.writer:
            self.writer.close()


async def reached(address, port, source=None, times=6):
    """The nodes that new connections arrive at; None among them if any is turned away."""
    found = set()
    for _ in range(times):
        connection = await Connection.open(address, port, source)
        connection.close()
        found.add(connection.node)
    return found


def occupy(address, port):
    """Another program's listener."""
    return socket.create_server((address, port))


@asynccontextmanager
async def small_disk(haproxy):
    """Moves lbsync's file to a file system of its own. Yields a path there, for `fill`."""
    disk = haproxy.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        await haproxy.stop()
        haproxy.files[-1] = haproxy.config = disk / haproxy.config.name
        haproxy.options["config"] = str(haproxy.config)
        haproxy.config.touch()
        await haproxy.start()
        yield disk / "filler"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill(path):
    with pytest.raises(OSError, match="No space left"):
        path.write_bytes(bytes(2**20))
