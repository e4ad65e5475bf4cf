"""Asking the commands and the cluster, as an operator does."""

import asyncio
import io
import json
import os
import re
import subprocess
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import click
import msgspec

from lbsync.cli import main, root
from lbsync.core.handover.mark import Cause, Mark, Phase
from lbsync.core.handover.names import HandoverNames
from tests.lab.binaries import binary
from tests.lab.command import LBSYNC, without_progress
from tests.lab.objects import CLASS
from tests.lab.processes import isolated_env


async def in_this_process(*words):
    """Spares the start-up of `lbsync`. It borrows stdout, so only one may run at a time."""
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        code = await asyncio.to_thread(main, [str(word) for word in words])
    stdout, stderr = (each.buffer.getvalue().decode() for each in (out, err))
    return subprocess.CompletedProcess(words, code, stdout, without_progress(stderr))


def command_as(kubeconfig, run=in_this_process):
    async def command(*words, code=0):
        done = await run(*words, f"--kubeconfig={kubeconfig}")
        assert done.returncode == code, done.stdout + done.stderr
        text = " ".join(done.stdout.split())
        return SimpleNamespace(
            out=done.stdout, text=text, err=done.stderr, json=lambda: json.loads(done.stdout)
        )

    return command


async def condition(cluster, name, kind):
    conditions = (await cluster.get("Service", name))["status"].get("conditions", ())
    return next((each["status"] for each in conditions if each["type"] == f"lbsync.io/{kind}"), None)


async def held_pod(cluster, name, phase=Phase.WAIT, **fields):
    """A pod on node a, marked as the controller marks one whose eviction it holds."""
    spec = {"nodeName": "a", "containers": [{"name": "main", "image": "app"}]}
    pod = await cluster.create({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
    now, key = time.time(), HandoverNames(CLASS).mark
    times = {"since": now, "asked": now, "deadline": now + 600}
    fields = times | {"waiting_for": "a replacement"} | fields
    mark = Mark(version=2, uid=pod["metadata"]["uid"], cause=Cause.EVICTION, phase=phase, **fields)
    marks = {"labels": {key: "true"}, "annotations": {key: msgspec.json.encode(mark).decode()}}
    await cluster.patch("Pod", name, {"metadata": marks})


def printed_commands(output):
    """The kubectl commands that stand on lines of their own, as a person would copy them."""
    return re.findall(r"^ +(kubectl [^\n]*\\\n.*?}'|kubectl [^\n]*)", output, re.DOTALL | re.MULTILINE)


def kubectl_examples():
    """By command, the line of its --help that runs kubectl."""
    helps = {name: command.get_help(click.Context(command)) for name, command in root.commands.items()}
    lines = ((name, line.strip()) for name, text in helps.items() for line in text.splitlines())
    return {name: line for name, line in lines if re.search(r"^kubectl .* lbsync |\| kubectl ", line)}


async def paste(command, kubeconfig):
    """Into a shell, with the real kubectl. Returns what it printed."""
    environment = isolated_env() | {
        "PATH": f"{binary('kubectl').parent}:{Path(LBSYNC).parent}:{os.defpath}",
        "KUBECONFIG": str(kubeconfig),
    }
    options = {"env": environment, "capture_output": True, "text": True, "cwd": Path(kubeconfig).parent}
    done = await asyncio.to_thread(subprocess.run, ["sh", "-c", command], **options)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout
