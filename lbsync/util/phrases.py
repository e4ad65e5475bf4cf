"""Pieces of messages."""

from collections.abc import Collection, Hashable, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def join_first(names: Collection[str], most: int = 5, total: int | None = None) -> str:
    """A list for a message: the first few, and a count of the rest."""
    shown, rest = ", ".join(islice(names, most)), (total or len(names)) - min(most, len(names))
    return f"{shown} and {rest} more" if rest else shown


def gathered(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values under each key, so that what holds for many is said once."""
    found: dict[K, list[V]] = {}
    for key, value in pairs:
        found.setdefault(key, []).append(value)
    return found


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of an error message. Empty if nothing is close."""
    return "".join(f"; did you mean {close}?" for close in get_close_matches(word, known, 1))


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """With control characters spelled out, so that a user's text cannot forge a line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
