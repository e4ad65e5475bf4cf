"""Choosing the addresses that a load balancer listens on."""

import errno
import socket
from collections.abc import Callable, Collection, Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from itertools import islice

from lbsync.provider import BalancerSpec, Family, Options, Refused
from lbsync.util.addresses import canonical_ip
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers.haproxy.records import Bind, family_of
from lbsync_providers.haproxy.sections import endpoint

_MOST_TRIED = 4096  # of one CIDR: an IPv6 range has no practical end

Obstacle = Callable[[Bind], str | None]
"""Why an address and port cannot be had, if it cannot."""


class Pool:
    def __init__(self, options: Options) -> None:
        options.required("addresses", "192.0.2.10,192.0.2.16/28")
        self._networks = [_network(options, item) for item in options.items("addresses")]
        if not self._networks:
            raise options.invalid("addresses", "it names no address")
        self._text = ",".join(options.items("addresses"))

    def __contains__(self, address: str) -> bool:
        return any(ip_address(address) in network for network in self._networks)

    def families(self, spec: BalancerSpec) -> list[Family]:
        """The Service's families that there are addresses for."""
        offered = {family_of(str(network)) for network in self._networks}
        return [family for family in spec.families if family in offered]

    def suits(self, spec: BalancerSpec, addresses: Sequence[str]) -> bool:
        return bool(unless_refused(lambda: [*self._required(spec, addresses).values()] == [*addresses]))

    def choose(self, spec: BalancerSpec, present: Collection[str], obstacle: Obstacle) -> tuple[str, ...]:
        """One address for each family. An address in use is kept or refused, never swapped for another."""
        required = self._required(spec, present)
        ports = [listener.port for listener in spec.listeners]

        def problem(address: str) -> str | None:
            for position, port in enumerate(ports):
                if why := obstacle((address, port)):
                    ports.insert(0, ports.pop(position))  # it may be taken on thousands of addresses
                    return f"{endpoint(address, port)} {why}"
            return None

        def choose_one(family: Family) -> str:
            if fixed := required[family]:
                if why := problem(fixed):
                    raise Refused(f"haproxy: {why}; use another port, or another address by loadBalancerIP")
                return fixed
            if free := next((address for address in self._hosts(family) if not problem(address)), None):
                return free
            raise Refused(
                f"haproxy: no {family} address is free for the Service's ports "
                f"({problem(next(self._hosts(family)))}); use other ports, or add to the option addresses"
            )

        return tuple(map(choose_one, required))

    def _required(self, spec: BalancerSpec, present: Collection[str]) -> dict[Family, str | None]:
        """The address that each family must have, or None where any will do."""
        published = published_addresses(spec)
        if spec.standby:
            exactly: dict[Family, str | None] = {family_of(a): a for a in published if a in self}
            if not exactly or len(exactly) < len(spec.published):
                raise Refused(
                    f"haproxy: the Service's status has {','.join(spec.published)[:100]!r}, which is not one "
                    f"address for each family within the option addresses ({self._text}); "
                    "give every replica the same addresses"
                )
            return exactly
        if not (families := self.families(spec)):
            raise Refused(
                f"haproxy: the option addresses ({self._text}) has no {' or '.join(spec.families)} address"
            )
        fixed = {family_of(address): address for address in (*present, *published) if address in self}
        if spec.load_balancer_ip:
            asked = canonical_ip(spec.load_balancer_ip)
            if not asked or asked not in self or family_of(asked) not in families:
                raise Refused(
                    f"haproxy: loadBalancerIP {spec.load_balancer_ip[:60]!r} is not an "
                    f"{' or '.join(families)} address within the option addresses ({self._text})"
                )
            fixed[family_of(asked)] = asked
        return {family: fixed.get(family) for family in families}

    def _hosts(self, family: Family) -> Iterator[str]:
        for network in self._networks:
            if family_of(str(network)) == family:
                yield from map(str, islice(network.hosts(), _MOST_TRIED))


def published_addresses(spec: BalancerSpec) -> list[str]:
    return [address for address in map(canonical_ip, spec.published) if address]


def bind_obstacle(bind: Bind) -> str | None:
    """Tries the bind here first, since HAProxy stops every listener for two seconds when one fails."""
    in_use = "cannot be bound: another program, or a frontend of your own, is using it"
    try:
        with socket.socket(socket.AF_INET6 if family_of(bind[0]) == "IPv6" else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(bind)
            except PermissionError:
                # HAProxy may bind low ports where lbsync may not. The address is local, so this is instant.
                probe.settimeout(0.1)
                return in_use if probe.connect_ex(bind) == 0 else None
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            return "cannot be bound: the address is not on this host"
        return in_use if error.errno == errno.EADDRINUSE else f"cannot be bound: {error.strerror}"
    return None


def _network(options: Options, text: str) -> IPv4Network | IPv6Network:
    try:
        network = ip_network(text)
    except ValueError as error:
        raise options.invalid("addresses", f"{error}; write IPs or CIDRs, like 192.0.2.16/28") from None
    if "%" in text or network.network_address.is_unspecified or network.is_multicast:
        raise options.invalid("addresses", f"{text!r} is not an address that clients can connect to")
    return network
