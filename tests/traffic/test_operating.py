"""Changes of the pools, incidents, and the chart."""

import pytest

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("scenario", ["swap_to_firewalled_nodes", "pair_host_dies", "passthrough_address"])
def test_nothing_is_lost(loses_nothing, scenario):
    loses_nothing(scenario)


def test_one_command_explains_each_of_three_incidents(loses_nothing):
    loses_nothing("three_incidents")


def test_the_chart_from_install_to_uninstall(loses_nothing):
    loses_nothing("chart", "fixed")
