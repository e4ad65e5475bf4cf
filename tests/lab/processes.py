"""Starting, awaiting and ending child processes."""

import asyncio
import inspect
import os
import random
import socket
import subprocess
import time
from pathlib import Path

PATIENCE = 90
"""Seconds. Only a failure takes so long, but CI's machine is busy."""
_handed_out = set()


def free_port(host="127.0.0.1"):
    """From below the ephemeral range, so that no outgoing connection takes it in the meantime."""
    while True:
        port = random.SystemRandom().randrange(12000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind((host, port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def isolated_env(**extra):
    """The environment without anything that could lead to the user's own cluster or cloud."""
    theirs = ("KUBE", "LBSYNC_", "AWS_", "OS_", "HCLOUD_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    blocked = ("KUBECONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
    guards = {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*", "NO_PROXY": "*"}
    return kept | dict.fromkeys(blocked, os.devnull) | guards | extra


class Process:
    """A child whose output goes to a file."""

    def __init__(self, command, log, env=None):
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=isolated_env(**(env or {})),
            )
        self.pid = self.popen.pid

    @property
    def running(self):
        return self.popen.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def signal(self, number):
        self.popen.send_signal(number)

    async def exit_code(self, timeout=PATIENCE):
        await eventually(lambda: not self.running, timeout)
        return self.popen.returncode

    def kill(self):
        self.popen.kill()
        self.popen.wait()


async def eventually(check, timeout=PATIENCE, interval=0.05):
    """Repeats `check`, plain or async, until it returns something true without failing an assertion."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(interval)


async def becomes(read, expected, timeout=PATIENCE):
    """Waits until `read()`, plain or async, equals `expected`."""

    async def check():
        value = read()
        value = await value if inspect.isawaitable(value) else value
        assert value == expected, f"{value!r} != {expected!r}"
        return True

    await eventually(check, timeout)
