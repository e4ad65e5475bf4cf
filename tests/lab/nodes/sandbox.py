"""Starts a Python module where a `Fleet` may run. Nothing leaves that sandbox, or outlives it."""

import compileall
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.lab.binaries import CACHE, VERSION_VARIABLE, binary
from tests.lab.debian import unpacked
from tests.lab.nodes import lbsync_image
from tests.lab.nodes.images import pause_program
from tests.lab.nodes.isolation import isolated

ROOT = Path(__file__).parents[3]
# A starved kube-proxy or client would look like a fault of lbsync's, so the lab goes before other work.
_NICENESS = "-10"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_PASSED_ON = (VERSION_VARIABLE, lbsync_image.VARIABLE, "KUBEBUILDER_ASSETS")
_FETCHED = ("cnitool", "etcd", "helm", "kube-apiserver", "kubectl", "kubelet", "runc")
_DEBIAN_PACKAGES = {
    "conntrack": "conntrack",
    "gcc": "gcc libc6-dev",
    "haproxy": "haproxy",
    "ip": "iproute2",
    "iptables": "iptables",
    "keepalived": "keepalived",
    "sysctl": "procps",
}


def why_unavailable():
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("apt-get"):
        return "the lab's nodes need root, on Debian or Ubuntu"
    if missing := [each for name, each in _DEBIAN_PACKAGES.items() if not shutil.which(name, path=_PATH)]:
        return f"the lab's nodes need: apt-get install {' '.join(missing)}"
    trial = subprocess.run(
        ["unshare", "--mount", "unshare", "--user", "true"], capture_output=True, text=True
    )
    return (
        f"the lab's nodes need a privileged container: {trial.stderr.strip()}" if trial.returncode else None
    )


def start(module, folder, *arguments, **streams):
    """Runs `python -m MODULE FOLDER ARGUMENTS`, and returns its Popen."""
    programs = _fetch()
    for package in ("lbsync", "providers"):  # inside, each start of lbsync would compile them again
        compileall.compile_dir(ROOT / package, quiet=2)
    env = {
        "PATH": _PATH,
        "HOME": str(folder),
        "TMPDIR": "/dev/shm",
        "XDG_CACHE_HOME": str(CACHE.parent),
        "PYTHONPATH": str(ROOT),
        **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
    }
    command = ["env", f"--chdir={folder}", sys.executable, "-m", module, folder, *arguments]
    readable = ROOT, CACHE, sys.prefix, sys.base_prefix, *programs
    process = subprocess.Popen(
        ["nice", f"--adjustment={_NICENESS}", *isolated(command, folder, readable)],
        env=env,
        text=True,
        start_new_session=True,
        **streams,
    )
    with suppress(OSError):  # only some kernels share the CPU out by session first
        Path(f"/proc/{process.pid}/autogroup").write_text(_NICENESS)
    return process


def _fetch():
    """While there is still a network to fetch from. Returns the programs' folders."""
    pause_program()
    return [unpacked("containerd"), unpacked("nginx"), *(binary(name).parent for name in _FETCHED)]
