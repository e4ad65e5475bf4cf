"""Fetches programs from conda-forge, once, into the user's cache."""

import asyncio
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

VERSION_VARIABLE = "LBSYNC_TEST_KUBERNETES"
KUBERNETES = os.environ.get(VERSION_VARIABLE) or "1.34.3"
_SERVER = f"kubernetes-server={KUBERNETES}"
PACKAGES = {
    "actionlint": "actionlint=1.7.12",
    "etcd": "etcd=3.4.16",
    "etcdctl": "etcd=3.4.16",
    "helm": "kubernetes-helm=4.2.0",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-proxy": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client={KUBERNETES}",
    "kubelet": _SERVER,
    "cnitool": "cni-plugins=1.3.0",
    "runc": "runc=1.4.1",
    "shellcheck": "shellcheck=0.11.0",
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lbsync"


def binary(name, package=None):
    """The path of a program. `package` asks for another conda-forge spec than the usual one."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and not package and (Path(assets) / name).exists():
        return Path(assets) / name
    package = package or PACKAGES[name]
    with cached(package.replace("=", "-")) as (prefix, complete):
        if not complete:
            print(f"Fetching {package} from conda-forge into {prefix} (first run only)", file=sys.stderr)
            with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                thread.submit(asyncio.run, _install(package, prefix)).result()
    return prefix / "bin" / name


@contextmanager
def cached(name):
    """Yields a cache folder, locked, and whether an earlier run filled it."""
    marker = CACHE / name / ".complete"
    if marker.exists():  # the sandbox can read the cache, but cannot take its locks
        yield marker.parent, True
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield marker.parent, marker.exists()
        marker.touch()


async def _install(package, prefix):
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())
