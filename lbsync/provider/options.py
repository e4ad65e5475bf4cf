"""Reading `--provider-option` values, with errors that say how to fix them."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar, overload

from lbsync.provider.errors import ConfigError
from lbsync.util.durations import parse_duration

T = TypeVar("T")


class Options:
    """Every method raises ConfigError for a bad value."""

    def __init__(self, provider: str, values: Mapping[str, str], *, known: Collection[str]) -> None:
        self._provider = provider
        self._values = values
        if unknown := sorted(set(values) - set(known)):
            accepted = ", ".join(sorted(known)) or "none"
            raise ConfigError(f"{provider}: unknown option {unknown[0]!r}; its options are: {accepted}")

    def text(self, name: str, default: str = "") -> str:
        return self._values.get(name, "").strip() or default

    def required(self, name: str, example: str) -> str:
        if value := self.text(name):
            return value
        raise ConfigError(f"{self._provider}: option {name} is required: --provider-option {name}={example}")

    def items(self, name: str) -> list[str]:
        """A comma-separated list."""
        return [item for part in self.text(name).split(",") if (item := part.strip())]

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        value = self.text(name, default)
        if value not in choices:
            raise self.invalid(name, f"{value!r} is not one of {', '.join(choices)}")
        return value

    def flag(self, name: str, default: bool) -> bool:
        return self.choice(name, ("true", "false"), str(default).lower()) == "true"

    def duration(self, name: str, default: str) -> float:
        """Seconds."""
        return self.parsed(name, parse_duration, default)

    def parsed(self, name: str, parse: Callable[[str], T], default: str = "") -> T:
        """`parse` raises ValueError, which says what is wrong."""
        try:
            return parse(self.text(name, default))
        except ValueError as error:
            raise self.invalid(name, str(error)) from None

    @overload
    def integer(self, name: str, default: int) -> int: ...
    @overload
    def integer(self, name: str, default: None) -> int | None: ...
    def integer(self, name: str, default: int | None) -> int | None:
        """Zero or more."""
        return self._not_negative(name, int, "a whole number") if self.text(name) else default

    def number(self, name: str, default: float) -> float:
        """Zero or more."""
        return self._not_negative(name, float, "a number") if self.text(name) else default

    def invalid(self, name: str, why: str) -> ConfigError:
        return ConfigError(f"{self._provider}: option {name}: {why}")

    def _not_negative(self, name: str, convert: Callable[[str], T], kind: str) -> T:
        text = self.text(name)
        try:
            if 0 <= float(text) < math.inf:
                return convert(text)
        except ValueError:
            pass
        raise self.invalid(name, f"{text!r} is not {kind} of 0 or more")
