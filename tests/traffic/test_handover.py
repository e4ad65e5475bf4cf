import pytest


@pytest.mark.parametrize(
    "scenario", ["two_drains_with_budget", "leader_killed_in_drain", "drain_and_power_off"]
)
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario)
