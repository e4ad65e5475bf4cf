"""Reading a Service's annotations. A parser raises ValueError, which says what is wrong with a value."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from lbsync.provider import BalancerSpec, Refused
from lbsync.util.booleans import parse_bool
from lbsync.util.phrases import printable
from lbsync_providers._kit.errors import one_line

T = TypeVar("T")
D = TypeVar("D")

PROXY_PROTOCOL = "lbsync.io/proxy-protocol"
_MAX_LENGTH = 8192
_MAX_WARNINGS = 20
_HOSTNAME = r"(?=.{1,253}$)(?![\d.]+$)([a-z0-9]([a-z0-9-]*[a-z0-9])?(\.(?!$)|$))+"


class Annotations:
    """A Service's annotations under one prefix. Each reader raises Refused for a bad value.

    It notes what is read, so that what is left over is what lbsync does not support.
    """

    def __init__(self, prefix: str, values: Mapping[str, str], defaults: Mapping[str, str] = {}) -> None:
        self.prefix = prefix
        self._given = {k.removeprefix(prefix): v.strip() for k, v in values.items() if k.startswith(prefix)}
        self._defaults = defaults
        self._unread = {name for name, value in self._given.items() if value}
        self._unread_keys: list[str] = []

    def given(self, name: str) -> bool:
        self._unread.discard(name)
        return bool(self._given.get(name))

    def text(self, name: str, limit: int = _MAX_LENGTH) -> str:
        text = self._given[name] if self.given(name) else self._defaults.get(name, "")
        if len(text) > limit:
            raise self.invalid(name, f"it is longer than {limit} characters")
        return text

    def read(self, name: str, parse: Callable[[str], T], default: D) -> T | D:
        try:
            return parse(text) if (text := self.text(name)) else default
        except ValueError as error:
            raise self.invalid(name, str(error)) from None

    def flag(self, name: str) -> bool | None:
        return self.read(name, parse_bool, None)

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        return self.read(name, one_of(*choices), default)

    def integer(self, name: str, lowest: int, highest: int, default: int, *, unit: str = "") -> int:
        return self.read(name, whole_number(lowest, highest, unit), default)

    def attributes(self, name: str, known: Mapping[str, Callable[[str], object]]) -> dict[str, str]:
        """For a value like `a=1,b=2`, with a parser for each key that is supported."""

        def parse(text: str) -> dict[str, str]:
            found = key_values(text)
            self._unread_keys += [f"{key[:100]} in {self.prefix}{name}" for key in found if key not in known]
            return {key: str(known[key](value)) for key, value in found.items() if key in known}

        return self.read(name, parse, dict[str, str]())

    def hostname(self) -> str:
        return self.read("hostname", matching(_HOSTNAME, "a DNS name in lower case"), "")

    def require_no_bypass(self, spec: BalancerSpec, name: str) -> None:
        """Call it before turning PROXY protocol on, with the annotation that asks for it."""
        if not (spec.ip_mode_works or self.hostname()):
            raise self.invalid(
                name,
                "before Kubernetes 1.30, pods bypass the load balancer and send no PROXY header; "
                f"set {self.prefix}hostname to a DNS name for its address",
            )

    def invalid(self, name: str, why: str) -> Refused:
        """`why` may start by quoting a long value, so its end is what is kept."""
        line = one_line(why, len(why))
        short = line if len(line) <= 260 else f"{line[:60]}...{line[-200:]}"
        return Refused(f"annotation {self.prefix}{name}: {short}")

    def unsupported(self, name: str, way_out: str) -> Refused:
        return Refused(f"annotation {self.prefix}{name} is not supported, and not safe to ignore: {way_out}")

    def refuse_any(self, ways_out: Mapping[str, str]) -> None:
        for name in filter(self.given, ways_out):
            raise self.unsupported(name, ways_out[name])

    def warnings(self, hints: Mapping[str, str] = {}) -> list[str]:
        """One for each annotation, or key in one, that nothing has read."""
        found = [f"{printable(key)} is not supported, and is ignored" for key in self._unread_keys]
        for name in sorted(self._unread):
            hint = f": {hints[name]}" if name in hints else ""
            found.append(f"annotation {self.prefix}{name} is not supported, and is ignored{hint}")
        if (more := len(found) - _MAX_WARNINGS) > 0:
            found[_MAX_WARNINGS:] = [f"{more} more annotations under {self.prefix} are ignored too"]
        return found


def proxy_version(annotations: Mapping[str, str]) -> int | None:
    """What `lbsync.io/proxy-protocol` asks for: 1, 2, or 0 for off. None if it is not set. Raises Refused."""
    return Annotations("", annotations).read(PROXY_PROTOCOL, parse_proxy, None)


def parse_proxy(text: str, if_true: int = 2) -> int:
    word = text.lower()
    try:
        return int(word[1]) if word in ("v1", "v2") else if_true * parse_bool(word)
    except ValueError:
        raise ValueError(f'{text!r} is not "v1", "v2", "true" or "false"') from None


def matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    """A parser that takes these lower-case words in any case."""

    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse


def whole_number(lowest: int, highest: int, unit: str = "") -> Callable[[str], int]:
    """A parser for which the unit is optional."""

    def parse(text: str) -> int:
        digits = text.removesuffix(unit)
        if not re.fullmatch(r"-?[0-9]{1,10}", digits) or not lowest <= int(digits) <= highest:
            raise ValueError(f"{text!r} is not a whole number from {lowest}{unit} to {highest}{unit}")
        return int(digits)

    return parse


def comma_list(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]


def key_values(text: str) -> dict[str, str]:
    """Reads `a=1,b=2`. Raises ValueError."""
    found = {}
    for item in comma_list(text):
        key, equals, value = item.partition("=")
        if not (key and equals):
            raise ValueError(f"{item!r} is not KEY=VALUE")
        found[key.strip()] = value.strip()
    return found
