"""Reading the customary AWS annotations, within limits, and saying which of them have no effect."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from lbsync.provider import Refused
from lbsync.util.phrases import printable
from lbsync_providers._kit.annotations import key_values
from lbsync_providers._kit.errors import one_line

T = TypeVar("T")

PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"
_MAX_LENGTH = 8192
_MAX_WARNINGS = 10
_UNSAFE_TO_IGNORE = {
    "security-groups": "clients that those groups keep out would get in",
    "security-group-prefix-lists": "clients outside those lists would get in",
    "proxy-protocol-per-target-group": "clients could forge the PROXY header",
    "alpn-policy": "clients that need HTTP/2 could not connect",
    **dict.fromkeys(("eip-allocations", "private-ipv4-addresses"), "clients would have the wrong address"),
}
_HINTS = {
    "name": "lbsync names load balancers itself",
    "connection-idle-timeout": "it is for Classic Load Balancers",
    "backend-protocol": "it needs ssl-cert",
    **dict.fromkeys(("type", "nlb-target-type"), "lbsync makes an NLB with instance targets"),
    **dict.fromkeys(
        ("healthcheck-port", "healthcheck-path", "healthcheck-protocol"), "use lbsync.io/health-check"
    ),
}
_ALREADY_SO = {
    "type": ("nlb", "external"),
    "nlb-target-type": ("instance",),
    "ip-address-type": ("ipv4",),
    "backend-protocol": ("tcp",),
    "alpn-policy": ("none",),
    "connection-idle-timeout": ("60",),  # the default, which ingress-nginx's manifest spells out
    "enable-tcp-udp-listener": ("true",),
    "manage-backend-security-group-rules": ("true",),
}


class Given:
    """Hands out each annotation once, so that what is left over is what lbsync does not support."""

    def __init__(self, annotations: Mapping[str, str]) -> None:
        self._left = {
            key.removeprefix(PREFIX): value.strip()
            for key, value in annotations.items()
            # An unset chart value gives an empty one, which must not turn TLS off.
            if key.startswith(PREFIX) and (value.strip() or key == f"{PREFIX}ssl-cert")
        }
        self._left.pop("target-node-labels", None)  # the engine honours it
        self._ignored_keys: list[str] = []

    def refuse_unsafe(self) -> None:
        for name, harm in _UNSAFE_TO_IGNORE.items():
            if name in self._left and self._left[name].lower() not in _ALREADY_SO.get(name, ()):
                raise Refused(
                    f"aws: {PREFIX}{name} is not supported, and if it were ignored {harm}; remove it, "
                    "or make the load balancer elsewhere and use lbsync.io/attach"
                )

    def take(self, name: str, parse: Callable[[str], T], default: T) -> T:
        if (text := self._left.pop(name, None)) is None:
            return default
        if len(text) > _MAX_LENGTH:
            raise invalid(name, f"it is longer than {_MAX_LENGTH} characters")
        try:
            return parse(text)
        except ValueError as error:
            raise invalid(name, str(error)) from None

    def attributes(self, name: str, known: Mapping[str, Callable[[str], object]]) -> dict[str, str]:
        def parse(text: str) -> dict[str, str]:
            given = key_values(text)
            self._ignored_keys += [
                f"{printable(key[:100])} in {PREFIX}{name}" for key in given if key not in known
            ]
            return {key: str(known[key](value)) for key, value in given.items() if key in known}

        return self.take(name, parse, {})

    def warnings(self) -> list[str]:
        found = [f"{key} is not supported, and is ignored" for key in self._ignored_keys]
        for name, value in sorted(self._left.items()):
            if value.lower() not in _ALREADY_SO.get(name, ()):
                hint = f": {_HINTS[name]}" if name in _HINTS else ""
                found.append(f"{PREFIX}{name} is not supported, and is ignored{hint}")
        if (more := len(found) - _MAX_WARNINGS) > 0:
            found[_MAX_WARNINGS:] = [f"{more} more AWS annotations or attributes are ignored too"]
        return found


def invalid(name: str, why: str) -> Refused:
    """`why` may start by quoting a long value, so its end is what is kept."""
    line = one_line(why, len(why))
    return Refused(f"aws: {PREFIX}{name}: {line if len(line) <= 300 else f'{line[:60]}...{line[-200:]}'}")
