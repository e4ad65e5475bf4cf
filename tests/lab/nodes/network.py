"""A bridge with no way out, and on it one network namespace for each machine."""

import asyncio
import subprocess
from pathlib import Path

from tests.lab.nodes.images import pause_program
from tests.lab.processes import Process, eventually

BRIDGE = "10.200.0.1"
"""The control plane, the client and, unless there is a pair of them, HAProxy and lbsync."""
VIRTUAL_IP = "10.200.0.100"
FLOATING_IP = "10.200.0.101"
NODE_NAMES = "abcdef"


def _run(script, enter=()):
    done = subprocess.run([*enter, "sh", "-ec", script], input="", capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{script}\n{done.stdout}{done.stderr}")
    return done.stdout


async def shell(*commands, enter=()):
    return await asyncio.to_thread(_run, "\n".join(commands), enter)


def prepare():
    _run(f"""
        sysctl -qew net.ipv4.ip_forward=0 net.bridge.bridge-nf-call-iptables=0
        ip link set lo up
        ip link add name lab address 02:00:00:00:00:01 type bridge
        ip address add {BRIDGE}/24 dev lab
        ip address add {VIRTUAL_IP}/32 dev lo
        ip link set lab up
        {"; ".join(pod_routes())}
    """)


def address(number):
    return f"10.200.0.{10 + number}"


def pod_range(number):
    return f"10.244.{number}.0/24"


def pod_routes(own=None):
    """Nothing masquerades, so whoever answers a pod needs them."""
    numbers = range(1, len(NODE_NAMES) + 1)
    return [f"ip route add {pod_range(n)} via {address(n)}" for n in numbers if n != own]


class Machine:
    """`enter` is the prefix that runs a command on it. Its programs' logs go to `folder`."""

    UNSHARE = ("--net",)
    ENTER = (("net", "net"),)

    def __init__(self, name, number, folder):
        self.name, self.number = name, number
        self.address = address(number)
        self.enter = []
        self.folder = folder
        self._processes = []

    async def plug_in(self):
        pid = self.start("init", "unshare", *self.UNSHARE, pause_program()).pid
        await eventually(lambda: _runs_pause(pid))
        self.enter = ["nsenter", *(f"--{flag}=/proc/{pid}/ns/{file}" for flag, file in self.ENTER)]
        await shell(
            f"ip link add name veth-{self.name} type veth peer name eth0 netns {pid}",
            f"ip link set veth-{self.name} master lab up",
            f"ip neighbour flush to {self.address}",
        )
        await self.run(
            "ip link set lo up",
            f"ip link set eth0 address 02:00:00:00:01:{self.number:02} up",
            f"ip address add {self.address}/24 dev eth0",
        )

    async def run(self, *commands):
        return await shell(*commands, enter=self.enter)

    def start(self, name, *command, env=None):
        self._processes.append(Process([*self.enter, *command], self.folder / f"{self.name}-{name}.log", env))
        return self._processes[-1]

    @property
    def powered(self):
        return bool(self._processes)

    async def power_off(self):
        """The link goes first, so that nobody is told."""
        if self.powered:
            await shell(f"ip link delete veth-{self.name}")
        while self._processes:
            self._processes.pop(0).kill()


def _runs_pause(pid):
    """Whether `unshare` has made its namespaces, and has become or started the program."""
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return any(Path(f"/proc/{each}/comm").read_text() == "pause\n" for each in family)
