"""Sorting a load balancer's members into the full, partial and draining targets of an observation."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import chain

from lbsync.provider import Balancer, Health, Target
from lbsync.util.addresses import canonical_ip


class State(Enum):
    """What a target is on one port."""

    SERVING = auto()
    OUTDATED = auto()
    """It is there, but needs a change: it has an old node port, for example."""
    DRAINING = auto()


def classify(
    ports: Sequence[Mapping[str, State]],
    nodes: Mapping[str, str] | None = None,
    health: Sequence[Mapping[str, Health]] = (),
    in_use: Sequence[Mapping[str, State]] | None = None,
) -> Balancer:
    """Just the targets and their health, from each port's states, the node names and each port's health.

    A target is full if it serves on every port, and draining if it drains on every port that has it.
    All three are by target ID. Leave a target out of a port's health where that is unknown.
    If only some ports carry traffic, give their states as `in_use`: the others have no say in health.
    """
    full: list[Target] = []
    partial: list[Target] = []
    draining: list[Target] = []
    overall = {}
    for id_ in dict.fromkeys(chain(*ports)):
        states, reports = {port.get(id_) for port in ports}, {port.get(id_) for port in health}
        if states == {State.SERVING}:
            group = full
        else:
            group = draining if states <= {State.DRAINING, None} else partial
        group.append(Target(id_, nodes.get(id_, "") if nodes else ""))
        # Healthy takes every port's word. One port that fails, drains or lacks the target makes it unhealthy.
        carrying = states if in_use is None else {port.get(id_) for port in in_use}
        if Health.UNHEALTHY in reports or (any(reports) and carrying & {State.DRAINING, None}):
            overall[id_] = Health.UNHEALTHY
        elif reports == {Health.HEALTHY}:
            overall[id_] = Health.HEALTHY
    return Balancer(targets=full, partial=partial, draining=draining, health=overall)


def canonical_address(address: str) -> str:
    """An IPv6 address has many spellings, and a target's ID must not depend on the cloud's."""
    return (canonical_ip(address) or address) if ":" in address else address
