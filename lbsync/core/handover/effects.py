"""What marks mean for the pools that lbsync writes. The controller and the commands share this."""

from collections.abc import Collection, Iterable

from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.facts import is_deleted, is_going, leaves
from lbsync.core.handover.model import Pod


def nodes_out(cluster: ClusterState, pods: Iterable[Pod]) -> dict[str, frozenset[str]]:
    """By Service: the nodes that drain, which they do only while no other working pod stays on them."""
    going: set[tuple[str, str]] = set()
    draining: dict[tuple[str, str], set[str]] = {}
    for pod in filter(is_going, pods):
        if pod.alive:  # a StatefulSet's next pod has the same name
            going.add((pod.namespace, pod.name))
        for name in pod.mark.drains if pod.mark else ():
            draining.setdefault((pod.namespace, name), set()).add(pod.node)
    found = {}
    for (namespace, name), nodes in draining.items():
        key = f"{namespace}/{name}"
        if (followed := cluster.followed.get(key)) and followed.service.local:
            endpoints = (each for piece in cluster.slices_of(key) for each in piece.endpoints if each.working)
            nodes.difference_update(each.node for each in endpoints if (namespace, each.pod) not in going)
            if nodes:
                found[key] = frozenset(nodes)
    return found


def evicted_nodes(
    cluster: ClusterState, sentinels: Iterable[Pod], drained: Collection[str], pods: Iterable[Pod]
) -> set[str]:
    """The nodes that depart because their sentinel is asked to go, or has gone.

    Not while one of `pods` waits for its turn there: departing would take it out of service past its budget.
    """
    waiting = {pod.node for pod in pods if pod.mark and pod.alive and not (is_going(pod) or is_deleted(pod))}
    asked = {pod.node: bool(pod.mark) and pod.node not in waiting for pod in sentinels}
    names = (name for name in {*asked, *drained} if asked.get(name, True))
    return {name for name in names if leaves(cluster.nodes.by_name.get(name), cluster.rules)}
