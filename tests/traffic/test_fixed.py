"""Behind an HAProxy that lbsync cannot reach. `make traffic` runs the scenarios that are left out here."""

import pytest

pytestmark = pytest.mark.timeout(900)


def test_without_lbsync_a_drain_fails_requests(run):
    outcome = run("drain_lone_replica", "no-lbsync")
    assert outcome.failed > 0 and outcome.cut_by_exit["local"] > 0
