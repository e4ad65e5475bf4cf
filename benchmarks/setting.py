"""The hardware and the versions that a run had."""

import os
import platform
import re
import subprocess
from pathlib import Path

from benchmarks.contenders import peer_binary
from tests.lab.binaries import binary


def describe(with_peer: bool) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    commit = _first_line("git", "describe", "--always", "--dirty")
    peer = (
        {"Peer": f"kube-controller-manager, {_first_line(peer_binary(), '--version')}"} if with_peer else {}
    )
    return {
        "Processor": f"{len(os.sched_getaffinity(0))} cores, {model[1] if model else platform.machine()}",
        "Memory": f"{memory:.0f} GiB",
        "System": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}",
        "Load average before the run": f"{os.getloadavg()[0]:.2f}",
        "lbsync": f"{commit}, Python {platform.python_version()}",
        **peer,
        "API server": _first_line(binary("kube-apiserver"), "--version"),
    }


def _first_line(*command: object) -> str:
    try:
        output = subprocess.run([*map(str, command)], capture_output=True, text=True).stdout
    except OSError:
        output = ""
    return output.partition("\n")[0] or "unknown"
