"""Backing up and restoring the lab's etcd, as an administrator would."""

import asyncio
import shutil
import subprocess

from tests.lab.binaries import binary
from tests.lab.processes import isolated_env


def save_snapshot(plane):
    snapshot = plane.folder / "snapshot.db"
    _etcdctl(f"--endpoints={plane._etcd_url}", "snapshot", "save", snapshot)
    return snapshot


async def restore(plane, snapshot):
    """Stops the control plane, and starts it on the snapshot; with None, on empty storage."""
    await asyncio.to_thread(_restore, plane, snapshot)


def _restore(plane, snapshot):
    plane.__exit__()
    shutil.rmtree(plane.folder / "etcd")
    if snapshot:
        _etcdctl("snapshot", "restore", snapshot, f"--data-dir={plane.folder / 'etcd'}")
    plane.__enter__()


def _etcdctl(*arguments):
    command = [binary("etcdctl"), *map(str, arguments)]
    subprocess.run(command, env=isolated_env(ETCDCTL_API="3"), check=True, capture_output=True)
