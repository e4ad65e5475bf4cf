"""Behind an HAProxy that lbsync writes. `make traffic` runs the scenarios that are left out here."""

import pytest

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize(
    "scenario",
    [
        "roll_lone_replica",
        "drain_lone_replica",
        "two_drains_with_budget",
        "drain_and_power_off",
        "drain_killed_in_drain_with_a_standby",
        "three_incidents",
        "swap_to_firewalled_nodes",
        "pair_host_dies",
        "passthrough_address",
    ],
)
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario)


@pytest.mark.parametrize("scenario", ["roll_daemon_set", "roll_stateful_set"])
def test_rollouts_that_handover_does_not_hold_lose_requests(run, scenario):
    assert run(scenario, "owned").failed > 0


def test_the_upstream_rule_cuts_connections_at_a_power_off(run):
    outcome = run("cordon_then_power_off", "upstream")
    assert outcome.failed > 0 and outcome.cut > 0
