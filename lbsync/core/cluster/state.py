"""The cluster, updated one event at a time. Each update returns the keys of the Services it may affect."""

import math
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from itertools import chain
from operator import ior

from msgspec.structs import replace

from lbsync.core.cluster.candidates import Candidates
from lbsync.core.cluster.node_rules import Rules
from lbsync.core.cluster.nodes import NodeTargets, TargetOf, target_by_address
from lbsync.core.model.annotations import ServiceOptions, read_options
from lbsync.core.model.balancer import Family
from lbsync.core.model.objects import Hosting, Hosts, Node, Service, Slice, hosts_of
from lbsync.core.model.selectors import Selector


class Followed:
    def __init__(self, service: Service, options: ServiceOptions, candidates: list[Candidates]) -> None:
        self.service = service
        self.options = options
        self.candidates = candidates
        self.hosts: dict[str, Hosting] | None = None
        self.works: bool | None = None
        """Whether it has a working endpoint. None until someone has asked."""


class ClusterState:
    """Holds every Node and EndpointSlice, but only the Services that it is told to follow."""

    def __init__(
        self, rules: Rules, target_of: TargetOf = target_by_address, clock: Callable[[], float] = lambda: 0.0
    ) -> None:
        """`clock` gives seconds since 1970. Without one, no node's fault ever times out."""
        self.rules = rules
        self.nodes = NodeTargets(target_of, rules.addresses)
        self.handovers: dict[str, frozenset[str]] = {}
        """By Service: the nodes that a pod's handover has taken out of its pool."""
        self.on_node_change: Callable[[Node, Node], None] = lambda before, after: None
        self._clock = clock
        self._down_at: dict[str, float] = {}
        self._evicted: set[str] = set()
        self.slices: dict[str, Slice] = {}
        self._slices_by_service: dict[str, dict[str, Slice]] = {}
        self.followed: dict[str, Followed] = {}
        self._candidates: dict[tuple[Selector, Family], Candidates] = {}

    def load(
        self, nodes: Iterable[Node], services: Iterable[Service], slices: Iterable[Slice]
    ) -> "ClusterState":
        for node in nodes:
            self.put_node(node)
        for service in services:
            self.put_service(service)
        for piece in slices:
            self.put_slice(piece)
        return self

    def put_node(self, node: Node) -> set[str]:
        return set(self._put_node(node))

    def _put_node(self, node: Node) -> Iterable[str]:
        before, node = self.nodes.by_name.get(node.name), self._judged(node)
        if before == node:
            return ()
        self.nodes.put(node)
        if before:
            self.on_node_change(before, node)
        changed = [
            v for v in self._candidates.values() if v.put(node, self.nodes.target(node.name, v.family))
        ]
        if before is None or _addresses(before) != _addresses(node):
            return self.followed  # whose a target is matters even where the node is no candidate
        return (key for each in changed for key in each.services)

    def put_evicted(self, name: str, evicted: bool) -> set[str]:
        (self._evicted.add if evicted else self._evicted.discard)(name)
        return self.put_node(self.nodes.by_name[name]) if name in self.nodes.by_name else set()

    def put_handover(self, key: str, nodes: frozenset[str]) -> set[str]:
        before = self.handovers.pop(key, frozenset())
        if nodes:
            self.handovers[key] = nodes
        return {key} if nodes != before and key in self.followed else set()

    def seconds_to_next_timeout(self) -> float:
        waiting = (at for name, at in self._down_at.items() if not self.nodes.by_name[name].network_down)
        return min(waiting, default=math.inf) - self._clock()

    def timed_out(self) -> list[Node]:
        """The nodes whose fault has just lasted too long. Put them again."""
        nodes, now = self.nodes.by_name, self._clock()
        return [
            nodes[name] for name, at in self._down_at.items() if at <= now and not nodes[name].network_down
        ]

    def drop_node(self, name: str) -> set[str]:
        if name not in self.nodes.by_name:
            return set()
        self.nodes.drop(name)
        self._down_at.pop(name, None)
        for each in self._candidates.values():
            each.drop(name)
        return set(self.followed)

    def put_slice(self, piece: Slice) -> set[str]:
        before = self.slices.get(piece.key)
        if before == piece:
            return set()
        if before and before.service != piece.service:
            return self.drop_slice(piece.key) | self.put_slice(piece)
        self.slices[piece.key] = piece
        self._slices_by_service.setdefault(piece.service, {})[piece.key] = piece
        return self._endpoints_changed(piece.service)

    def drop_slice(self, key: str) -> set[str]:
        piece = self.slices.pop(key, None)
        if piece is None:
            return set()
        siblings = self._slices_by_service[piece.service]
        del siblings[key]
        if not siblings:
            del self._slices_by_service[piece.service]
        return self._endpoints_changed(piece.service)

    def replace_nodes(self, nodes: Collection[Node]) -> set[str]:
        gone = self.nodes.by_name.keys() - {node.name for node in nodes}
        affected = _union(map(self.drop_node, gone))
        for keys in map(self._put_node, nodes):
            if len(affected) < len(self.followed):  # or a list would cost nodes times Services
                affected.update(keys)
        return affected

    def replace_slices(self, slices: Collection[Slice]) -> set[str]:
        gone = self.slices.keys() - {piece.key for piece in slices}
        return _union(chain(map(self.drop_slice, gone), map(self.put_slice, slices)))

    def put_service(self, service: Service) -> None:
        options = read_options(service.annotations)
        candidates = [self._candidates_for(options.selector, family) for family in service.families]
        before = self.followed.get(service.key)
        self.followed[service.key] = Followed(service, options, candidates)
        for each in candidates:
            each.services.add(service.key)
        if before:
            self._leave(service.key, [each for each in before.candidates if each not in candidates])

    def drop_service(self, key: str) -> None:
        if followed := self.followed.pop(key, None):
            self._leave(key, followed.candidates)

    def slices_of(self, key: str) -> Iterable[Slice]:
        return self._slices_by_service.get(key, {}).values()

    def hosts(self, key: str) -> Hosts:
        """Of a followed Service; empty unless it is Local."""
        followed = self.followed[key]
        if followed.hosts is None:
            followed.hosts = hosts_of(self.slices_of(key)) if followed.service.local else {}
        return followed.hosts

    def has_working_endpoint(self, key: str) -> bool:
        followed = self.followed[key]
        if followed.works is None:
            followed.works = any(each.working for piece in self.slices_of(key) for each in piece.endpoints)
        return followed.works

    def _judged(self, node: Node) -> Node:
        down = False
        if node.fault:
            now, timeout = self._clock(), self.rules.not_ready_timeout
            since = now if node.fault_since is None else min(now, node.fault_since)
            self._down_at[node.name] = min(self._down_at.get(node.name, math.inf), since + timeout)
            down = now >= self._down_at[node.name]
        else:
            self._down_at.pop(node.name, None)
        evicted = node.name in self._evicted
        same = (node.network_down, node.evicted) == (down, evicted)
        return node if same else replace(node, network_down=down, evicted=evicted)

    def _endpoints_changed(self, key: str) -> set[str]:
        followed = self.followed.get(key)
        if followed is None:
            return set()
        before = followed.hosts if followed.service.local else {}, followed.works
        followed.hosts = followed.works = None
        after = self.hosts(key), None if before[1] is None else self.has_working_endpoint(key)
        return set() if before == after else {key}

    def _candidates_for(self, selector: Selector, family: Family) -> Candidates:
        if (selector, family) not in self._candidates:
            each = self._candidates[selector, family] = Candidates(self.rules, selector, family)
            for node in self.nodes.by_name.values():
                each.put(node, self.nodes.target(node.name, family))
        return self._candidates[selector, family]

    def _leave(self, key: str, candidates: list[Candidates]) -> None:
        for each in candidates:
            each.services.discard(key)
        if any(not each.services for each in candidates):
            self._candidates = {shape: each for shape, each in self._candidates.items() if each.services}


def _union(sets: Iterable[set[str]]) -> set[str]:
    return reduce(ior, sets, set())


def _addresses(node: Node) -> tuple[object, ...]:
    return node.ipv4, node.ipv6, node.addresses, node.provider_id
