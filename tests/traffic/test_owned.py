"""Behind an HAProxy that lbsync writes. `make traffic` runs the scenarios that are left out here."""

import pytest

from tests.traffic.scenarios import names_in

pytestmark = pytest.mark.timeout(900)

HANDOVER = "two_drains_with_budget", "drain_and_power_off", "roll_host_port"


@pytest.mark.parametrize("scenario", [*names_in("workloads"), *HANDOVER])
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario)


def test_the_upstream_rule_cuts_connections_at_a_power_off(run):
    outcome = run("cordon_then_power_off", "upstream")
    assert outcome.failed > 0 and outcome.cut > 0
