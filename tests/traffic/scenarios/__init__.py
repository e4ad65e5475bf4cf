"""The scenarios. Each module is one table, and each docstring the title of a row."""

from importlib import import_module

from tests.traffic.scenarios.base import SCENARIOS

_MODULES = "workloads handover imitations argo kills chart health pair passthrough rules faults on_call"
GROUPS = {name: import_module(f"{__name__}.{name}").__doc__ for name in _MODULES.split()}


def names_in(group):
    return [name for name, each in SCENARIOS.items() if each.group == group]
