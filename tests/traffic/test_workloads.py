import pytest

LOSE_REQUESTS = [("roll_daemon_set", "owned"), ("roll_stateful_set", "owned")]
"""Handover does not hold these rollouts."""


@pytest.mark.parametrize("scenario", ["drain_stateful_set", "roll_lone_replica", "drain_lone_replica"])
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario, "owned")


@pytest.mark.parametrize(("scenario", "variant"), [*LOSE_REQUESTS, ("drain_lone_replica", "no-lbsync")])
def test_requests_are_lost(run, scenario, variant):
    assert run(scenario, variant).failed > 0
