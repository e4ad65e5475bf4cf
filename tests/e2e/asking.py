"""Asking the commands and the cluster, as an operator does."""

import json
import time
from types import SimpleNamespace

import msgspec

from lbsync.core.handover.mark import Cause, Mark, Phase
from lbsync.core.handover.names import HandoverNames
from tests.lab.command import lbsync
from tests.lab.objects import CLASS


def command_as(kubeconfig):
    async def command(*words, code=0):
        done = await lbsync(*words, f"--kubeconfig={kubeconfig}")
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
    mark = Mark(
        version=2,
        uid=pod["metadata"]["uid"],
        cause=Cause.EVICTION,
        phase=phase,
        waiting_for="a replacement",
        **times,
        **fields,
    )
    marks = {"labels": {key: "true"}, "annotations": {key: msgspec.json.encode(mark).decode()}}
    await cluster.patch("Pod", name, {"metadata": marks})
