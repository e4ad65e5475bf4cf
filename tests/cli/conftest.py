import json
import os
from types import SimpleNamespace

import pytest

from lbsync.cli import main
from tests.lab.command import without_progress


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, with no cluster in reach."""
    for name in [name for name in os.environ if name.startswith(("LBSYNC_", "KUBE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)

    def run(*arguments):
        code = main([str(word) for word in arguments])
        out, err = capsys.readouterr()
        err = without_progress(err)
        if code == 2:
            assert out == "" and err.startswith("lbsync: ") and err.count("\n") == 1
        return SimpleNamespace(code=code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture
def save(tmp_path):
    """Writes objects, text or bytes to a new file, and returns its path."""

    def save(content, name="dump"):
        if not isinstance(content, str | bytes):
            content = json.dumps({"apiVersion": "v1", "kind": "List", "items": content})
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture(autouse=True)
def usual_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
