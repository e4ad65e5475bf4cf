"""The package as users install it, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.binaries import binary
from tests.lab.processes import isolated_env

ROOT = Path(__file__).parents[2]
PIP = sys.executable, "-m", "pip"

pytestmark = pytest.mark.lab  # it needs git, kubectl and a package index


def run(*command, check=True, **env):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, cwd="/", env=isolated_env(**env))
    assert not check or done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A venv of its own, with the wheel and no extras. Returns its bin folder."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    run(*PIP, "--python", folder / "venv/bin/python", "install", "--no-compile", *folder.glob("*.whl"))
    return folder / "venv/bin"


def test_the_wheel(installed):
    plan = run(
        installed / "lbsync",
        "plan",
        "-f",
        ROOT / "examples/cluster.yaml",
        "--provider=mock",
        "--cluster-name=c",
    )
    assert "node-a (HostsLocalEndpoints)" in plan.stdout
    assert run(installed / "lbsync", "--version").stdout.startswith("lbsync 0.")


@pytest.mark.parametrize("extra", ["aws", "hetzner", "openstack"])
def test_a_missing_extra_says_how_to_get_it(installed, extra):
    result = run(installed / "lbsync", "run", "--provider", extra, check=False)
    assert result.returncode == 2 and result.stderr.endswith(f"pip install '.[{extra}]'\n")


def test_the_kubectl_plugin(installed):
    helped = run(binary("kubectl"), "lbsync", "preflight", "--help", PATH=str(installed)).stdout
    assert helped.startswith("Usage: kubectl lbsync preflight") and "Examples:" in helped


def test_completion(installed):
    script = """source <(lbsync completion bash)
        COMP_WORDS=(lbsync plan --rules up); COMP_CWORD=3
        _lbsync_completion lbsync; echo "${COMPREPLY[@]}" """
    found = run(shutil.which("bash"), "-c", script, PATH=f"{installed}:/usr/bin:/bin")
    assert found.stdout.split() == ["upstream", "upstream-1.18"]


def test_pip_install_from_git(installed, tmp_path):
    run(*PIP, "install", "--no-deps", "--target", tmp_path, f"git+file://{ROOT}")
    code = "import lbsync_providers as p, lbsync.cli as c; print(p.__file__); c.main(['--help'])"
    output = run(installed / "python", "-c", code, PYTHONPATH=str(tmp_path)).stdout
    assert output.startswith(str(tmp_path)) and "wait-drained" in output
