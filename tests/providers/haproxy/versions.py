"""Fetches other HAProxy versions from Debian. `python -m tests.providers.haproxy.versions` tests each.

A version is unpacked into the user's cache with its release's libraries, and nothing is installed.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab.binaries import cached

SUITES = {"2.6": "bookworm", "3.0": "trixie", "3.2": "sid"}
"""Where Debian has each version."""
NEWEST = "3.0"
"""Of those in a stable release, which never moves to another. CI runs no newer one."""
VARIABLE = "LBSYNC_TEST_HAPROXY"
"""Names the HAProxy program that the tests run, in place of the one on the PATH."""
TESTS = Path(__file__).parent
ROOT = TESTS.parents[2]


def debian_mirror():
    """The one that apt uses on this machine, if any."""
    if not shutil.which("apt-get"):
        return None
    found = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    return found[0] if found else None


def program(version):
    with cached(f"haproxy-{version}") as (folder, complete):
        launcher = folder / "haproxy"
        if not complete:
            print(f"Fetching HAProxy {version} from Debian into {folder} (first run only)", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            _unpack(SUITES[version], folder)
            _write_launcher(launcher, folder / "root")
            if f"version {version}." not in (found := _run(launcher, "-v")):
                raise RuntimeError(f"Debian {SUITES[version]} has no HAProxy {version} any more: {found}")
    return launcher


def pytest_command(*paths):
    not_again = f"--ignore={TESTS / 'test_newest_version.py'}"
    return [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", not_again, *paths]


def _unpack(suite, folder):
    """apt works on a state of its own, in which nothing is installed, so it fetches every library too."""
    apt = folder / "apt"
    for name in ("lists/partial", "archives/partial", "empty"):
        (apt / name).mkdir(parents=True)
    (apt / "status").touch()
    if not (mirror := debian_mirror()):
        raise RuntimeError("apt knows no Debian mirror; this needs Debian, after apt-get update")
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} {suite} main\n")
    settings = {
        "Dir::State": apt,
        "Dir::State::status": apt / "status",
        "Dir::Cache": apt,
        "Dir::Etc::SourceList": apt / "sources.list",
        "Dir::Etc::SourceParts": apt / "empty",
        "Dir::Etc::PreferencesParts": apt / "empty",
        "Acquire::Languages": "none",
    }
    command = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    _run(*command, "update", "--error-on=any")
    _run(*command, "install", "--download-only", "--no-install-recommends", "haproxy")
    for package in (apt / "archives").glob("*.deb"):
        if package.name.startswith(("haproxy", "lib", "zlib")):
            _run("dpkg-deb", "--extract", package, folder / "root")
    shutil.rmtree(apt)


def _write_launcher(launcher, root):
    """HAProxy reloads by running its argv[0] again, so that must be the launcher."""
    loader = next(path for path in root.rglob("ld-linux*.so.*") if not path.is_symlink())
    libraries = ":".join(str(path) for path in (*root.glob("usr/lib/*-gnu*"), *root.glob("lib/*-gnu*")))
    words = loader, "--argv0", launcher, "--library-path", libraries, root / "usr/sbin/haproxy"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    launcher.chmod(0o755)


def _run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(versions):
    """Runs the provider's tests on the given versions, or on all."""
    if unknown := set(versions) - set(SUITES):
        sys.exit(f"Unknown HAProxy version {min(unknown)}; choose from {', '.join(SUITES)}")
    command = pytest_command(TESTS, *sorted(ROOT.glob("tests/e2e/test_haproxy*.py")))
    failed = []
    for version in versions or SUITES:
        haproxy = program(version)
        print(_run(haproxy, "-v").splitlines()[0], flush=True)
        if subprocess.run(command, cwd=ROOT, env=os.environ | {VARIABLE: str(haproxy)}).returncode:
            failed.append(version)
    sys.exit(f"Tests failed on HAProxy {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
