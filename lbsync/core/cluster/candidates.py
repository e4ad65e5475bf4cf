"""The part of a decision that Services with one selector and address family share."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

from msgspec import Struct

from lbsync.core.cluster.node_rules import LEAVING, Reason, Rules, is_ready, stable_hash
from lbsync.core.model.balancer import Family, Target
from lbsync.core.model.objects import NETWORK_UNAVAILABLE, Node
from lbsync.core.model.selectors import Selector
from lbsync.core.model.target_set import Ids, shared


class Candidate(Struct, frozen=True, gc=False):
    """A node that has an address and passes the selectors."""

    target: str
    standing: Reason
    ready: bool
    labelled: bool
    """It has the exclusion label, so it may stay in a pool but is never added."""
    cordoned: bool
    evicted: bool
    unreachable: bool
    rank: int


class BaseBackends:
    """The backends before any Service's endpoints or present members are considered."""

    def __init__(self, candidates: dict[str, Candidate], rules: Rules, local: bool, keep: bool) -> None:
        self._candidates = candidates
        self.backends: dict[str, Reason] = {
            n: c.standing for n, c in candidates.items() if c.standing is Reason.ELIGIBLE
        }
        self.members_only: set[str] = set()
        """Backends that stay if they are members, but are not added."""
        self.floor = 0
        self.spare: list[str] = []
        """The cordoned nodes that the floor could still keep, in the order in which it would."""
        if rules.reads_endpoints:
            others = {name: candidates[name] for name in candidates.keys() - self.backends.keys()}
            self._keep_unready_and_cordoned(others, keep)
            if not local:
                self._fill_floor(others, rules)
                self._last_resort(others)
                self.spare = [name for name in self.spare if name not in self.backends]
        self.targets: Ids = shared(frozenset([candidates[name].target for name in self.backends]))
        self.members_only_targets: Ids = frozenset(candidates[name].target for name in self.members_only)
        if self.members_only and len(self.targets) < len(self.backends):  # some nodes share an address
            addable = self.backends.keys() - self.members_only
            self.members_only_targets -= {candidates[name].target for name in addable}

    def around(self, rank: int) -> Iterator[str]:
        """Backends in hash order, from `rank` on: each Service takes its own arc of one ring."""
        start = bisect_left(self._ring, rank, key=self._rank)
        return chain(islice(self._ring, start, None), islice(self._ring, start))

    @cached_property
    def sorted_backends(self) -> list[str]:
        return sorted(self.backends)

    @cached_property
    def kept_for_floor(self) -> list[str]:
        return [name for name, reason in self.backends.items() if reason is Reason.MIN_BACKENDS]

    @cached_property
    def count_by_reason(self) -> Counter[Reason]:
        return Counter(self.backends.values())

    @cached_property
    def _ring(self) -> list[str]:
        return sorted(self.backends, key=self._rank)

    def _rank(self, name: str) -> int:
        return self._candidates[name].rank

    def _keep_unready_and_cordoned(self, others: dict[str, Candidate], keep: bool) -> None:
        for name, candidate in others.items():
            if candidate.standing is Reason.NOT_READY or (keep and candidate.standing is Reason.CORDONED):
                self.backends[name] = Reason.ELIGIBLE if candidate.ready else Reason.NOT_READY
                if not candidate.ready:
                    self.members_only.add(name)

    def _fill_floor(self, others: dict[str, Candidate], rules: Rules) -> None:
        spare = [n for n, c in others.items() if c.standing is Reason.CORDONED and n not in self.backends]
        self.floor = rules.floor.rounded_up(len(self.backends) + len(spare))
        self.spare = sorted(spare, key=self._rank)
        for name in self.spare[: max(0, self.floor - len(self.backends))]:
            self.backends[name] = Reason.MIN_BACKENDS
            if others[name].unreachable:
                self.members_only.add(name)

    def _last_resort(self, others: dict[str, Candidate]) -> None:
        if any(self._candidates[name].ready for name in self.backends):
            return
        for name, candidate in others.items():
            if candidate.ready and candidate.standing in LEAVING:
                self.backends[name] = Reason.MIN_BACKENDS
                if candidate.labelled:
                    self.members_only.add(name)


class Candidates:
    """Updated one node at a time. The base backends are rebuilt on first use after a change."""

    def __init__(self, rules: Rules, selector: Selector, family: Family) -> None:
        self.family = family
        self.by_name: dict[str, Candidate] = {}
        self.unusual: set[str] = set()
        """The few candidates that are not simply eligible: only for those does hosting matter."""
        self.services: set[str] = set()
        self._rules = rules
        self._selector = selector
        self._bases: dict[tuple[bool, bool], BaseBackends] = {}

    def put(self, node: Node, target: Target | None) -> bool:
        """Returns whether anything that a decision reads has changed."""
        if not (target and self._rules.selector.matches(node.labels) and self._selector.matches(node.labels)):
            return self.drop(node.name)
        standing = self._rules.standing(node)
        candidate = Candidate(
            target.id,
            standing,
            ready=is_ready(node),
            labelled=self._rules.never_adds(node),
            cordoned=node.cordoned and self._rules.reads_endpoints,
            evicted=node.evicted,
            unreachable=node.fault == NETWORK_UNAVAILABLE,
            rank=stable_hash(node.name),
        )
        if self.by_name.get(node.name) == candidate:
            return False
        self.by_name[node.name] = candidate
        (self.unusual.discard if standing is Reason.ELIGIBLE else self.unusual.add)(node.name)
        self._bases.clear()
        return True

    def drop(self, name: str) -> bool:
        if self.by_name.pop(name, None) is None:
            return False
        self.unusual.discard(name)
        self._bases.clear()
        return True

    def base(self, local: bool, keep_cordoned: bool) -> BaseBackends:
        if (local, keep_cordoned) not in self._bases:
            self._bases[local, keep_cordoned] = BaseBackends(self.by_name, self._rules, local, keep_cordoned)
        return self._bases[local, keep_cordoned]
