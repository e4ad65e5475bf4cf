"""Reading a Service's annotations. The plain functions raise ValueError for a bad value."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from lbsync.provider import BalancerSpec, Refused
from lbsync.util.booleans import parse_bool
from lbsync_providers._kit.errors import one_line

T = TypeVar("T")
D = TypeVar("D")

PROXY_PROTOCOL = "lbsync.io/proxy-protocol"
_MAX_WARNINGS = 20
_HOSTNAME = re.compile(r"(?=.{1,253}$)(?![\d.]+$)([a-z0-9]([a-z0-9-]*[a-z0-9])?(\.(?!$)|$))+", re.ASCII)


class Annotations:
    """A Service's annotations under one prefix. Each reader raises Refused for a bad value."""

    def __init__(self, prefix: str, values: Mapping[str, str], defaults: Mapping[str, str] | None = None):
        self.prefix = prefix
        self._given = {k.removeprefix(prefix): v.strip() for k, v in values.items() if k.startswith(prefix)}
        self._defaults = defaults or {}

    def given(self, name: str) -> bool:
        return bool(self._given.get(name))

    def text(self, name: str) -> str:
        return self._given.get(name) or self._defaults.get(name, "")

    def short_text(self, name: str, limit: int) -> str:
        """For a value that goes to the cloud, or into a message, as it is."""
        if len(self.text(name)) > limit:
            raise self.invalid(name, f"a text of at most {limit} characters")
        return self.text(name)

    def parsed(self, name: str, parse: Callable[[str], T], default: D, accepted: str) -> T | D:
        """`accepted` says what a good value is, should `parse` raise ValueError."""
        try:
            return parse(self.text(name)) if self.text(name) else default
        except ValueError:
            raise self.invalid(name, accepted) from None

    def flag(self, name: str) -> bool | None:
        return self.parsed(name, parse_bool, None, '"true" or "false"')

    def proxy_version(self, name: str, *, if_true: int) -> int | None:
        def parse(text: str) -> int:
            word = text.lower()
            return int(word[1]) if word in ("v1", "v2") else if_true * parse_bool(word)

        return self.parsed(name, parse, None, '"v1", "v2", "true" or "false"')

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        return self.parsed(name, one_of(*choices), default, f"one of {', '.join(choices)}")

    def integer(self, name: str, lowest: int, highest: int, default: T, *, unit: str = "") -> int | T:
        accepted = f"a whole number from {lowest}{unit} to {highest}{unit}"
        return self.parsed(name, whole_number(lowest, highest, unit), default, accepted)

    def hostname(self) -> str:
        if self.text("hostname") and not _HOSTNAME.fullmatch(self.text("hostname")):
            raise self.invalid("hostname", "a DNS name in lower case")
        return self.text("hostname")

    def require_no_bypass(self, spec: BalancerSpec, name: str) -> None:
        """Call it before turning PROXY protocol on, with the annotation that asks for it."""
        if not (spec.ip_mode_works or self.hostname()):
            raise Refused(
                f"annotation {self.prefix}{name}: before Kubernetes 1.30, pods bypass the load balancer "
                f"and send no PROXY header; set {self.prefix}hostname to a DNS name for its address"
            )

    def invalid(self, name: str, accepted: str) -> Refused:
        return Refused(f"annotation {self.prefix}{name}: {one_line(self.text(name), 60)!r} is not {accepted}")

    def unsupported(self, name: str, way_out: str) -> Refused:
        return Refused(f"annotation {self.prefix}{name} is not supported, and not safe to ignore: {way_out}")

    def warnings(self, known: Collection[str], *, attached: bool) -> list[str]:
        """One for each annotation that has no effect. On an attached load balancer, its maker obeys them."""
        # The engine honours the node selector, for every provider.
        unknown = [] if attached else sorted(self._given.keys() - {*known, "node-selector"})
        warnings = [f"annotation {self.prefix}{name} is not supported, and is ignored" for name in unknown]
        if (more := len(warnings) - _MAX_WARNINGS) > 0:
            warnings[_MAX_WARNINGS:] = [f"{more} more annotations under {self.prefix} are ignored too"]
        return warnings


def proxy_version(annotations: Mapping[str, str]) -> int | None:
    """What `lbsync.io/proxy-protocol` asks for: 1, 2, or 0 for off. None if it is not set. Raises Refused."""
    return Annotations("", annotations).proxy_version(PROXY_PROTOCOL, if_true=2)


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
