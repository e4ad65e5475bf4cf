from pathlib import Path

import pytest

from tests.lab.nodes.sandbox import why_unavailable
from tests.traffic.runner import Runner
from tests.traffic.scenarios import SCENARIOS


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """A file's tests share a cluster."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with Runner(tmp_path_factory.mktemp("traffic")) as runner:
        yield runner


@pytest.fixture
def run(runner):
    """Runs a scenario under a variant, and returns its outcome."""

    def run(name, variant):
        outcome = runner.run(name, variant)
        print(Path(outcome.folder, "timeline.log").read_text())
        print(f"The client was at most {outcome.longest_stall:.1f} s late.")
        assert not outcome.problems, "\n".join(outcome.problems)
        assert outcome.requests >= 200 and outcome.held > 0
        return outcome

    return run


@pytest.fixture
def loses_nothing(run):
    def check(name, variant=None):
        variant = variant or SCENARIOS[name].variants[-1]
        assert SCENARIOS[name].faults(variant, run(name, variant)) == []

    return check
