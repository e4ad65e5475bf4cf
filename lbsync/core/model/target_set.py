"""Sets of target IDs, stored as small differences from a base that many Services share."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, filterfalse

from msgspec import Struct

Ids = frozenset[str]
EMPTY: Ids = frozenset()
_LARGE = 200


class TargetSet(Struct, frozen=True, eq=False):
    """`base | plus - minus`, where `plus` is outside the base and `minus` inside it."""

    base: Ids = EMPTY
    plus: Ids = EMPTY
    minus: Ids = EMPTY

    def __contains__(self, target: str) -> bool:
        return target in self.plus or (target in self.base and target not in self.minus)

    def __len__(self) -> int:
        return len(self.base) + len(self.plus) - len(self.minus)

    def __iter__(self) -> Iterator[str]:
        return chain(filterfalse(self.minus.__contains__, self.base), self.plus)

    def __sub__(self, other: "TargetSet") -> Ids:
        other = other.rebased(self.base)
        return (self.plus - other.plus) | (other.minus - self.minus)

    def __or__(self, other: "TargetSet") -> "TargetSet":
        absent = other.lacking(self.minus) | self.lacking(other.minus)
        return TargetSet(_union(self.base, other.base)).changed(self.plus | other.plus, absent)

    def lacking(self, targets: Ids) -> Ids:
        """Those of `targets` that are not in this set."""
        return (targets - self.base - self.plus) | (targets & self.minus)

    def having(self, targets: Ids) -> Ids:
        """Those of `targets` that are in this set."""
        return targets - self.lacking(targets)

    def changed(self, add: Iterable[str] = (), remove: Iterable[str] = ()) -> "TargetSet":
        added, removed = frozenset(add), frozenset(remove)
        plus = (self.plus | (added - self.base)) - removed
        minus = (self.minus - added) | (removed & self.base)
        return TargetSet(self.base, shared(plus), shared(minus))

    def rebased(self, base: Ids) -> "TargetSet":
        """The same members, as a difference from `base`."""
        if base is self.base:
            return self
        if not self.base:  # as after a read
            return TargetSet(base, *map(shared, _delta(self.plus, base)))
        dropped, gained = _delta(self.base, base)
        plus = (self.plus - base) | (dropped - self.minus)
        minus = (self.minus & base) | (gained - self.plus)
        return TargetSet(base, shared(plus), shared(minus))


@lru_cache(16)
def _delta(old: Ids, new: Ids) -> tuple[Ids, Ids]:
    """One node change moves every Service from the same old base to the same new one."""
    return old - new, new - old


@lru_cache(8)
def _union(first: Ids, second: Ids) -> Ids:
    return first | second


def shared(targets: Ids) -> Ids:
    """The first equal set that was seen lately, so that it is stored once and compared by identity."""
    return EMPTY if not targets else _small(targets) if len(targets) < _LARGE else _large(targets)


@lru_cache(256)
def _small(targets: Ids) -> Ids:
    return targets


@lru_cache(16)
def _large(targets: Ids) -> Ids:
    return targets
