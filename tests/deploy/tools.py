"""helm, kubectl and promtool, kept away from the user's own clusters."""

import re
import shutil
import subprocess

import pytest
import yaml

from scripts.render_manifests import CHART, DEPLOY
from tests.lab.binaries import CACHE, binary
from tests.lab.command import LBSYNC
from tests.lab.debian import unpacked
from tests.lab.processes import isolated_env

ROOT = DEPLOY.parent
CONFIGURATIONS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"


def run(*command, kubeconfig=None, cwd=ROOT, check=True):
    """With helm, kubectl and lbsync on the PATH. Without a kubeconfig, no cluster can be reached."""
    env = isolated_env(KUBECACHEDIR=str(CACHE / "kubectl-cache"), HELM_CACHE_HOME=str(CACHE / "helm-cache"))
    env["PATH"] = f"{binary('helm').parent}:{binary('kubectl').parent}:{LBSYNC.parent}:{env['PATH']}"
    if kubeconfig:
        env |= {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(kubeconfig.parent / "kubectl-cache")}
    done = subprocess.run(
        list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True, timeout=120
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def rendered(*flags, release="lbsync", namespace="lbsync", chart=CHART):
    output = run("helm", "template", release, chart, f"--namespace={namespace}", *flags).stdout
    return [item for item in yaml.safe_load_all(output) if item]


def template(*flags, **where):
    """The chart's objects by kind. Of several, the last stays, so the ClusterRole is the controller's."""
    return {item["kind"]: item for item in rendered(*flags, **where)}


def manual(heading, page="install.md"):
    """The first shell block under a heading of the manual."""
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def promtool():
    """conda-forge's Prometheus lacks it. Debian's is unpacked, since installing it would start a server."""
    if not shutil.which("apt-get"):
        pytest.skip("promtool comes from Debian or Ubuntu, through apt")
    split_off = run("apt-cache", "show", "promtool", check=False).stdout
    folder = unpacked("promtool" if split_off else "prometheus")
    return folder / "usr" / "bin" / "promtool"
