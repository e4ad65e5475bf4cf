"""Writes the plain manifests in deploy/dry-run and deploy/live from the chart."""

import subprocess
from pathlib import Path

from tests.lab.binaries import binary
from tests.lab.processes import isolated_env

DEPLOY = Path(__file__).parent.parent / "deploy"
CHART = DEPLOY / "helm" / "lbsync"
MODES = ("dry-run", "live")
_HEAD = """\
# Generated from deploy/helm/lbsync by `make manifests`. Make your changes in kustomization.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: lbsync
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
"""
# Helm does not manage these objects, and kustomization.yaml names the provider.
_LEFT_OUT = ("# Source: ", "app.kubernetes.io/managed-by: ", "- --provider=")


def render(mode: str) -> str:
    values = (
        f"dryRun={str(mode == 'dry-run').lower()}",
        "provider.name=mock",
        "credentials.secretName=lbsync-credentials",
        "credentials.optional=true",
    )
    command = [binary("helm"), "template", "lbsync", CHART, "--namespace=lbsync", "--no-hooks"]
    command.append(f"--set={','.join(values)}")
    lines = subprocess.check_output(command, text=True, env=isolated_env()).splitlines(keepends=True)
    return _HEAD + "".join(line for line in lines if line.strip() and not line.lstrip().startswith(_LEFT_OUT))


if __name__ == "__main__":
    for mode in MODES:
        (DEPLOY / mode / "lbsync.yaml").write_text(render(mode))
