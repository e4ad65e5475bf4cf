"""Runs the tests that depend most on the version on a newer HAProxy too."""

import os
import platform
import subprocess

import pytest

from tests.providers.haproxy import versions

FILES = "test_contract.py", "test_health.py", "test_master.py", "test_membership.py"
# Only Debian's apt can fetch it. Elsewhere, the other tests run on that system's own version.
__test__ = platform.system() == "Linux" and platform.freedesktop_os_release()["ID"] == "debian"


@pytest.mark.timeout(900)
def test_the_provider_on_a_newer_haproxy():
    command = versions.pytest_command(*(versions.TESTS / name for name in FILES))
    environment = os.environ | {versions.VARIABLE: str(versions.program(versions.NEWEST))}
    done = subprocess.run(command, cwd=versions.ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
