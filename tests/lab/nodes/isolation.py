"""Runs a command as root of a user namespace, with a network, mounts and processes of its own.

A kubelet changes machine-wide settings if it can. Root inside is an unprivileged user of the machine, so the
kernel itself refuses. This file is also the script that `isolated` starts, as the machine's root.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

_FIRST_ID = 1_000_000
_ID_MAP = f"0 {_FIRST_ID} 65536"  # lbsync's pods run as 65532, and pause as 65535
_UNSHARE = "unshare --net --mount --pid --ipc --uts --cgroup --fork --kill-child --mount-proc"


def isolated(command, folder, readable):
    """The command line that does it. Inside, `folder` can be written. Killing the process ends everything."""
    os.chown(folder, _FIRST_ID, _FIRST_ID)
    folders = json.dumps([str(each) for each in (folder, *readable)])
    return ["unshare", "--mount", "--propagation=private", sys.executable, "-I", __file__, folders, *command]


def is_isolated():
    return Path("/proc/self/uid_map").read_text().split() == _ID_MAP.split()


def furnish():
    """The first step inside. The cgroups are version 2 and read-only, whatever the machine has."""
    _run("mount", "-t", "cgroup2", "-o", "ro", "none", "/sys/fs/cgroup")
    for folder in ("/run", "/dev/shm"):
        _run("mount", "-t", "tmpfs", "none", folder)
    if os.path.exists("/etc/resolv.conf"):  # its servers are out of reach, and asking would only hang
        _run("mount", "--bind", os.devnull, "/etc/resolv.conf")


def _run(*command):
    subprocess.run(command, check=True)


def _expose(folders):
    """Covers each closed folder on the way to these, such as root's home, with one that holds only them."""
    hidden = {}
    for folder in sorted({Path(each).resolve() for each in folders}):
        if closed := [parent for parent in folder.parents if not parent.stat().st_mode & 0o001]:
            hidden[folder] = closed[-1], os.open(folder, os.O_PATH)
    for closed in {closed for closed, _ in hidden.values()}:
        _run("mount", "-t", "tmpfs", "-o", "mode=755", "none", closed)
    for folder, (_, handle) in hidden.items():
        if not folder.exists():
            folder.mkdir(parents=True)
            _run("mount", "--no-canonicalize", "--bind", f"/proc/{os.getpid()}/fd/{handle}", folder)


def _user_namespace():
    """A handle on a new one. Root makes it, so AppArmor's limit on unprivileged users does not apply."""
    command = ["unshare", "--user", "sh", "-c", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(_ID_MAP)
        handle = os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
    os.set_inheritable(handle, True)
    return handle


def _enter(folders, *command):
    if os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt"):
        sys.exit("this changes mounts, so it runs only through isolated()")
    os.umask(0o022)
    _run("umount", "--recursive", "/sys/fs/cgroup")  # inside, inherited mounts could not be removed
    _expose(json.loads(folders))
    os.execvp(
        "nsenter", ["nsenter", f"--user=/proc/self/fd/{_user_namespace()}", *_UNSHARE.split(), *command]
    )


if __name__ == "__main__":
    _enter(*sys.argv[1:])
