"""Container images, written as `docker save` does, since the lab has no registry."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
from pathlib import Path

from tests.lab.binaries import cached
from tests.lab.debian import unpacked

PAUSE = "registry.k8s.io/pause:3.10"  # the name that the sentinels ask for
NGINX = "nginx:lab"
NGINX_PORT = 8080

_PAUSE_SOURCE = """
#include <signal.h>
#include <unistd.h>
static void end(int number) { _exit(0); }
int main(void) { signal(SIGTERM, end); signal(SIGINT, end); signal(SIGCHLD, SIG_IGN); for (;;) pause(); }
"""
_NGINX_FILES = {
    "/etc/nginx/nginx.conf": f"""
        daemon off; pid /dev/shm/nginx.pid; user nobody nogroup; events {{}}
        http {{ access_log off; server {{ listen {NGINX_PORT}; return 200 "$hostname\\n"; }} }}
    """,
    "/etc/passwd": "root:x:0:0::/:\nnobody:x:65534:65534::/:\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/var/lib/nginx/.keep": "",
}


def pause_program():
    """It does nothing, but reaps orphans and ends at SIGTERM."""
    with cached(f"pause-{hashlib.sha256(_PAUSE_SOURCE.encode()).hexdigest()[:8]}") as (folder, complete):
        if not complete:
            folder.mkdir(exist_ok=True)
            command = ["gcc", "-Os", "-static", "-s", "-x", "c", "-o", folder / "pause", "-"]
            subprocess.run(command, input=_PAUSE_SOURCE, text=True, check=True)
    return folder / "pause"


def write_pause(archive):
    return write_image(archive, PAUSE, {"/pause": pause_program()}, Entrypoint=["/pause"], User="65535:65535")


def write_nginx(archive):
    """It answers with its pod's name, and is stopped by SIGQUIT as the official image is."""
    nginx = unpacked("nginx") / "usr/sbin/nginx"
    files = {"/bin/nginx": nginx} | _NGINX_FILES | libraries(nginx)
    return write_image(archive, NGINX, files, Cmd=["/bin/nginx", "-e", "stderr"], StopSignal="SIGQUIT")


def libraries(*programs):
    """The shared libraries that these need, as files for `write_image`."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {path: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def write_image(archive, name, files, **config):
    """An image of one layer. Each of `files` is a Path to copy, or its content."""
    layer = _tar(files)
    settings = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    parts = {"layer.tar": layer, "config.json": json.dumps(settings), "manifest.json": json.dumps(manifest)}
    archive.write_bytes(_tar(parts))
    return archive


def _tar(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            if isinstance(content, Path):
                entry.mtime = int(content.stat().st_mtime)  # or Python would ignore its compiled files
                content = content.read_bytes()
            elif isinstance(content, str):
                content = content.encode()
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()
