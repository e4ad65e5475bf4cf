"""The nodes, and which provider target stands for which."""

import re
from collections.abc import Callable, KeysView, Sequence

from lbsync.core.cluster.addresses import ADDRESS_TYPES, Preference, usable_addresses
from lbsync.core.cluster.node_rules import is_ready
from lbsync.core.model.balancer import Family, Machine, Target
from lbsync.core.model.objects import Node
from lbsync.core.model.target_set import Ids, TargetSet, shared

TargetOf = Callable[[Machine], Target | None]
_REMEMBERED = 10_000
_LARGE = 200
_BEFORE_IP_MODE = re.compile(r"v1\.[12]?\d\.")


def target_by_address(machine: Machine) -> Target | None:
    return Target(machine.address, machine.name, machine.provider_id) if machine.address else None


class NodeTargets:
    def __init__(self, target_of: TargetOf, preferences: Sequence[Preference] = ADDRESS_TYPES) -> None:
        self.by_name: dict[str, Node] = {}
        self.unwell: set[str] = set()
        """The IDs of the targets that may have a node which is not ready."""
        self.without_ip_mode: set[str] = set()
        """The nodes that are older than 1.30, whose kube-proxy ignores `ipMode`."""
        self.alternates: dict[str, Target] = {}
        """A node's target, by the ID that another of its equally preferred addresses would have."""
        self._id_set: Ids | None = None
        self._preferences = preferences
        self._alternates_of: dict[str, list[str]] = {}
        self._target_of = target_of
        self._targets: dict[Family, dict[str, Target]] = {"IPv4": {}, "IPv6": {}}
        self._by_id: dict[str, tuple[Target, ...]] = {}
        self._former: dict[str, Target] = {}

    @property
    def ids(self) -> KeysView[str]:
        return self._by_id.keys()

    @property
    def id_set(self) -> Ids:
        """The same object for as long as it is equal, so that differences from it can be cached."""
        if self._id_set is None:
            self._id_set = shared(frozenset(self._by_id))
        return self._id_set

    def unknown(self, ids: frozenset[str]) -> frozenset[str]:
        """Cached for a large set, which many load balancers are likely to share."""
        return ids.difference(self._by_id) if len(ids) < _LARGE else TargetSet(ids) - TargetSet(self.id_set)

    def put(self, node: Node) -> None:
        before = {family: targets.get(node.name) for family, targets in self._targets.items()}
        self.drop(node.name)
        self.by_name[node.name] = node
        if _BEFORE_IP_MODE.match(node.kubelet_version):
            self.without_ip_mode.add(node.name)
        for family, targets in self._targets.items():
            choices = self._choices(node, family)
            if not choices:
                continue
            # The order in which a node lists its addresses means nothing, so it does not move a target.
            target = targets[node.name] = next(
                (each for each in choices if each == before[family]), choices[0]
            )
            self._by_id[target.id] = (*self.sharing(target.id), target)
            self._former.pop(target.id, None)
            if not is_ready(node):
                self.unwell.add(target.id)
            if others := [each.id for each in choices if each.id != target.id]:
                self.alternates |= dict.fromkeys(others, target)
                self._alternates_of.setdefault(node.name, []).extend(others)

    def _choices(self, node: Node, family: Family) -> list[Target]:
        addresses: Sequence[str | None] = usable_addresses(node, family, self._preferences) or (None,)
        machines = (
            Machine(name=node.name, family=family, address=address, provider_id=node.provider_id)
            for address in addresses
        )
        return [Target(t.id, node.name, t.provider_id) for t in map(self._target_of, machines) if t]

    def drop(self, name: str) -> None:
        self.by_name.pop(name, None)
        self.without_ip_mode.discard(name)
        self._id_set = None
        for alternate in self._alternates_of.pop(name, ()):
            self.alternates.pop(alternate, None)
        for targets in self._targets.values():
            if target := targets.pop(name, None):
                if others := tuple(t for t in self._by_id.pop(target.id, ()) if t.node != name):
                    self._by_id[target.id] = others
                else:
                    self._former[target.id] = target
                    self.unwell.discard(target.id)
        while len(self._former) > _REMEMBERED:
            del self._former[next(iter(self._former))]

    def target(self, name: str, family: Family) -> Target | None:
        return self._targets[family].get(name)

    def ids_of(self, name: str) -> Ids:
        """Every ID under which the node may be in a pool."""
        own = (targets[name].id for targets in self._targets.values() if name in targets)
        return frozenset(own).union(self._alternates_of.get(name, ()))

    def sharing(self, target_id: str) -> tuple[Target, ...]:
        """The present nodes' targets with this ID: two, while a new node has an old one's address."""
        return self._by_id.get(target_id, ())

    def behind(self, target_id: str) -> list[Node]:
        return [self.by_name[each.node] for each in self.sharing(target_id)]

    def names_behind(self, *target_ids: str) -> set[str]:
        return {each.node for target_id in target_ids for each in self.sharing(target_id)}

    def is_of_family(self, family: Family, target_id: str) -> bool:
        return any(self.target(each.node, family) == each for each in self.sharing(target_id))

    def former(self, target_id: str) -> Target | None:
        """The target of a recently deleted node, so that its removal can still be logged by name."""
        return self._former.get(target_id)
