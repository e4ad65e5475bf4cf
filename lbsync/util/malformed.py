"""The error for a file that cannot be read, which shows the line at fault."""

import re
from collections.abc import Mapping
from typing import Self

from lbsync.util.phrases import printable

_MOST_SHOWN = 80
_UP_TO_THE_VALUE = re.compile(r"\W*(?:[a-zA-Z_-]{1,40}\"?:\s+)?")


class Malformed(Exception):
    def __init__(self, problem: str, lines: Mapping[int, str] | None = None) -> None:
        super().__init__(problem)
        self._problem = problem
        self._lines = lines or {}

    @classmethod
    def at(cls, text: str, first: int, last: int, what: str, cause: str) -> Self:
        """`first` and `last` count from 0. A line with an invisible character is the likelier culprit."""
        span = dict(enumerate(text.splitlines()[first : last + 1], first + 1))
        ends = [number for number in dict.fromkeys((first + 1, last + 1)) if number in span]
        shown = [number for number in ends if not span[number].isprintable()][:1] or ends
        where = " or ".join(map(str, shown)) or first + 1
        return cls(f"{what} at line {where}: {cause}", {number: span[number] for number in shown})

    def __str__(self) -> str:
        return self._with(self._lines)

    def without_values(self) -> str:
        """For a file that holds credentials."""
        starts = {number: _UP_TO_THE_VALUE.findall(line)[0] for number, line in self._lines.items()}
        return self._with({number: f"{start}..." for number, start in starts.items()})

    def _with(self, lines: Mapping[int, str]) -> str:
        quoted = (
            f'line {number} is "{printable(line[:_MOST_SHOWN])}{"..." if line[_MOST_SHOWN:] else ""}"'
            for number, line in lines.items()
        )
        return "; ".join((self._problem, *quoted))
