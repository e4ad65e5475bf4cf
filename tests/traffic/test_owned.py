"""Behind an HAProxy that lbsync writes. `make traffic` runs the scenarios that are left out here."""

import pytest

from tests.traffic.scenarios import names_in

pytestmark = pytest.mark.timeout(900)

HANDOVER = "two_drains_with_budget", "drain_and_power_off", "roll_host_port"
POOLS = "swap_to_firewalled_nodes", "pair_host_dies", "passthrough_address"


@pytest.mark.parametrize("scenario", [*names_in("workloads"), *HANDOVER, *POOLS])
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario)


def test_one_command_explains_each_of_three_incidents(loses_nothing):
    loses_nothing("three_incidents")


def test_the_upstream_rule_cuts_connections_at_a_power_off(run):
    outcome = run("cordon_then_power_off", "upstream")
    assert outcome.failed > 0 and outcome.cut > 0
