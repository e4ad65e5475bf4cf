"""Which tier a test is in: `make test`, or `make test-lab` if it needs root or a program from outside pip."""

from pathlib import Path

import pytest

from tests.lab import binaries

_TESTS = Path(__file__).parent
_LAB_FOLDERS = [_TESTS / name for name in ("deploy", "e2e", "lab", "providers/haproxy", "traffic")]
_LAB_FIXTURES = {"control_plane", "octavia"}


def pytest_itemcollected(item):
    if any(map(item.path.is_relative_to, _LAB_FOLDERS)) or _LAB_FIXTURES & set(item.fixturenames):
        item.add_marker(pytest.mark.lab)
    if "runner" in item.fixturenames:
        item.add_marker(pytest.mark.nodes)


@pytest.fixture(autouse=True)
def _only_the_lab_fetches(request, monkeypatch):
    if not request.node.get_closest_marker("lab"):
        problem = "this test needs a program that pip does not bring, so it needs @pytest.mark.lab"
        monkeypatch.setattr(binaries, "cached", lambda _: pytest.fail(problem))
