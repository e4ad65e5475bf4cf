"""The scenarios. Each module is one table, and each docstring the title of a row."""

from tests.traffic.scenarios import faults, handover, health, imitations, pair, passthrough, rules, workloads
from tests.traffic.scenarios.base import SCENARIOS

GROUPS = {
    module.__name__.rpartition(".")[2]: module.__doc__
    for module in (workloads, handover, imitations, health, pair, passthrough, rules, faults)
}

__all__ = ["GROUPS", "SCENARIOS"]
