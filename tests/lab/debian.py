"""Unpacks programs from the machine's apt sources into the user's cache. Installing would start servers."""

import platform
import shutil
import subprocess
import sys

from tests.lab.binaries import cached

# A point release drops the exact version from the archive, but keeps the upstream one.
_VERSIONS = {"bookworm": {"containerd": "1.6.20", "nginx": "1.22.1", "prometheus": "2.42.0"}}


def unpacked(package):
    """The root of the package's files. A release that is not listed above gives the version that it has."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    version = _VERSIONS.get(release, {}).get(package)
    with cached(f"{package}-{release}") as (folder, complete):
        if not complete:
            print(f"Fetching {package} with apt into {folder} (first run only)", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            wanted = f"{package}={version}*" if version else package
            done = subprocess.run(["apt-get", "download", wanted], cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"apt cannot fetch {wanted}; try apt-get update:\n{done.stderr}")
            (archive,) = folder.glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
            archive.unlink()
    return folder
