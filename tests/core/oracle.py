"""The rule table as docs/how-it-decides.md states it, from scratch and with no thought for speed.

It shares no logic with the product, so the property tests and the simulation can judge the product by it.
"""

import math

from lbsync.core.cluster.node_rules import stable_hash
from tests.lab.objects import AUTOSCALER, EXCLUDE

SHUT_DOWN = "node.kubernetes.io/out-of-service"
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


def _tainted(node, key):
    return any(taint.key == key for taint in node.taints)


def _labelled(node):
    return node.labels.get(EXCLUDE) not in (None, "false")


def _ready(node):
    return node.ready and not _tainted(node, UNINITIALIZED)


def _departing(node):
    return node.deleting or node.labels.get(EXCLUDE) == "karpenter" or _tainted(node, AUTOSCALER)


def _barred(node, address, service):
    pool = service.annotations.get("lbsync.io/node-selector", "").removeprefix("pool=")
    if not address:
        return "NoAddress"
    if pool and node.labels.get("pool") != pool:
        return "SelectorMismatch"
    if _labelled(node) and node.labels[EXCLUDE] != "karpenter":
        return "Excluded"
    return "ShutDown" if _tainted(node, SHUT_DOWN) else None


def verdicts(nodes, service, slices, members=None, family="IPv4", serving=None):
    """{node name: (is a backend, reason)}. `members` are addresses; None counts every node as one.

    `serving` are the addresses that serve, or would at once. Without it, those of the Ready nodes.
    """
    address = {node.name: node.ipv4 if family == "IPv4" else node.ipv6 for node in nodes}
    endpoints = [e for piece in slices if piece.service == service.key for e in piece.endpoints]
    keep = service.annotations.get("lbsync.io/cordoned-nodes") == "keep"

    def is_member(node):
        return members is None or address[node.name] in members

    def hosts(node):
        return service.local and any(e.node == node.name for e in endpoints)

    def working(among):
        return len({(e.node, e.pod) for e in endpoints if e.working and e.node in {n.name for n in among}})

    result = {n.name: (False, why) for n in nodes if (why := _barred(n, address[n.name], service))}
    passing = [node for node in nodes if node.name not in result]
    staying = [node for node in passing if not _departing(node)]
    depends = working(staying) == 0 or working(staying) < working(passing) / 2
    row_5 = [
        node
        for node in passing
        if _departing(node) and hosts(node)
        if depends or any(e.terminating and e.node == node.name for e in endpoints)
    ]
    nobody_else = working(staying + [node for node in row_5 if is_member(node)]) == 0

    for node in passing:
        if node in row_5 and (is_member(node) or (nobody_else and not _labelled(node))):
            result[node.name] = True, "HostsLocalEndpoints"
        elif _departing(node):
            result[node.name] = False, "Departing"
        elif node.cordoned and hosts(node):
            result[node.name] = True, "HostsLocalEndpoints"
        elif node.cordoned and not keep:
            result[node.name] = False, "Cordoned"
        elif not _ready(node):
            result[node.name] = is_member(node) or hosts(node), "NotReady"
        else:
            result[node.name] = True, "Eligible"

    if not service.local:
        row_8 = [node.name for node in staying if result[node.name][1] == "Cordoned"]
        shortfall = math.ceil(len(staying) / 2) - (len(staying) - len(row_8))
        for name in sorted(row_8, key=stable_hash)[: max(0, shortfall)]:
            result[name] = True, "MinBackends"
        if not any(result[node.name][0] and _ready(node) for node in passing):
            for node in passing:
                if _ready(node) and (is_member(node) or not _labelled(node)):
                    result[node.name] = True, "MinBackends"
        if members is not None:
            _keep_serving_members(result, nodes, staying, address, members, serving)
    return result


def _keep_serving_members(result, nodes, staying, address, members, serving):
    if serving is None:
        serving = {address[node.name] for node in nodes if _ready(node)}
    shortfall = math.ceil(len(staying) / 2) - len({address[n] for n in result if result[n][0]} & serving)
    spare = [n.name for n in staying if result[n.name][1] == "Cordoned" and _ready(n)]
    useful = [name for name in sorted(spare, key=stable_hash) if address[name] in serving & members]
    for name in useful[: max(0, shortfall)]:
        result[name] = True, "MinBackends"


def addresses(nodes, service, slices, members=None, serving=None):
    """The addresses that should be in the load balancer."""
    return {
        node.ipv4 if family == "IPv4" else node.ipv6
        for family in service.families
        for decided in [verdicts(nodes, service, slices, members, family, serving)]
        for node in nodes
        if decided[node.name][0]
    }


def addresses_of_last_resort(nodes, service, slices):
    """Those that row 5 would add if no other host could be a backend."""
    return addresses([node for node in nodes if _departing(node)], service, slices, set())


def shut_down(nodes):
    return {address for node in nodes if _tainted(node, SHUT_DOWN) for address in (node.ipv4, node.ipv6)}


def serving(nodes, service, slices, health):
    """The nodes' addresses that serve, given the health of those for which it is known."""
    hosts = {e.node for piece in slices if piece.service == service.key for e in piece.endpoints if e.working}
    return {
        address
        for node in nodes
        for address in (node.ipv4, node.ipv6)
        if address and (health[address] == "healthy" if address in health else _ready(node))
        if node.name in hosts or not service.local
    }
