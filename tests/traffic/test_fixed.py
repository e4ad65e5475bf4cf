"""Behind an HAProxy that lbsync cannot reach. `make traffic` runs the scenarios that are left out here."""

import pytest

from tests.traffic.scenarios import names_in

pytestmark = pytest.mark.timeout(900)

HARDER = "drain_in_rollout", "argo_canary", "drain_killed_in_drain_for_good"


@pytest.mark.parametrize("scenario", [*names_in("workloads"), *HARDER])
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario, "fixed")


def test_without_lbsync_a_drain_fails_requests(run):
    outcome = run("drain_lone_replica", "no-lbsync")
    assert outcome.failed > 0 and outcome.cut_by_exit["local"] > 0
