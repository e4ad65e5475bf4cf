"""Driving the installed `lbsync` command."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp

from tests.lab.binaries import binary
from tests.lab.processes import PATIENCE, Process, eventually, free_port, isolated_env

LBSYNC = Path(sys.executable).with_name("lbsync")


def provider_flags(name, options=None):
    return [f"--provider={name}", *(f"--provider-option={k}={v}" for k, v in (options or {}).items())]


def without_progress(stderr):
    """Those lines come only on a slow machine."""
    return re.sub(r"^(Listing|Reading|Probing) .*\n", "", stderr, flags=re.MULTILINE)


async def lbsync(*arguments, stdin=b"", env=None):
    """Runs a command to its end. Returns a CompletedProcess with text output."""
    command = [str(word) for word in (LBSYNC, *arguments)]
    done = await asyncio.to_thread(
        subprocess.run,
        command,
        input=stdin,
        capture_output=True,
        env=isolated_env(**(env or {})),
        timeout=120,
    )
    stderr = without_progress(done.stderr.decode())
    return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(), stderr)


class Kubectl(Process):
    """The real kubectl, in the background. `await it.succeeds()` returns what it printed."""

    def __init__(self, kubeconfig, folder, *arguments):
        handle, log = tempfile.mkstemp(".log", "kubectl-", folder)
        os.close(handle)
        flags = f"--kubeconfig={kubeconfig}", f"--cache-dir={folder}/kubectl-cache"
        super().__init__([binary("kubectl"), *flags, *arguments], log)

    async def succeeds(self, timeout=120):
        try:
            assert await self.exit_code(timeout) == 0
        except AssertionError:
            self.kill()
            raise AssertionError(f"kubectl failed, or took over {timeout} s:\n{self.output()}") from None
        return self.output()


class Controller(Process):
    """`lbsync run`. Of two flags with one name the later wins, so `flags` can override these."""

    def __init__(self, kubeconfig, folder, *flags, env=None, wrapper=(), address=None):
        self.address = address or f"127.0.0.1:{free_port()}"
        usual = [f"--kubeconfig={kubeconfig}", f"--http-address={self.address}", "--leader-elect=false"]
        log = Path(folder) / f"lbsync-{self.address.replace(':', '-')}.log"
        super().__init__([*wrapper, LBSYNC, "run", *usual, *flags], log, env)

    async def get(self, path):
        """The status and body of a probe or of the metrics; status 0 if nothing listens."""
        try:
            async with aiohttp.request("GET", f"http://{self.address}{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientError:
            return 0, ""

    async def ready(self, timeout=PATIENCE):
        async def answers():
            if not self.running:
                raise RuntimeError(f"lbsync exited with {self.popen.returncode}:\n{self.output()}")
            return (await self.get("/readyz"))[0] == 200

        await eventually(answers, timeout)
        return self

    async def metric(self, sample):
        """The value of one sample, written as /metrics prints it; 0 if it is absent."""
        lines = (await self.get("/metrics"))[1].splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{sample} ")), 0)

    def records(self, event=None):
        whole_lines = self.output().split("\n")[:-1]
        records = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [record for record in records if event in (None, record["event"])]

    async def stop(self):
        """SIGTERM. Returns the exit code."""
        self.signal(signal.SIGTERM)
        return await self.exit_code()
