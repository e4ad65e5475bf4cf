"""Which endpoints get a Service's traffic, as kube-proxy chooses them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lbsync.core.model.balancer import Family
from lbsync.core.model.objects import Endpoint, Service, Slice

CILIUM_PLACEHOLDER = "192.192.192.192"


class Port(NamedTuple):
    """kube-proxy picks endpoints for each port and family apart, so one can fail while the rest work."""

    family: Family
    number: int
    protocol: str

    def __str__(self) -> str:
        return f"port {self.number}/{self.protocol} over {self.family}"


def endpoints_by_port(service: Service, slices: Iterable[Slice]) -> dict[Port, list[Endpoint]]:
    """The ready endpoints of each port, or else those that still serve while they terminate.

    Topology hints are left out: kube-proxy drops them rather than leave a node with no endpoint.
    """
    found: dict[Port, list[Endpoint]] = {}
    for piece in slices:
        if piece.family in service.families:
            for port in _ports(service, piece):
                found.setdefault(port, []).extend(each for each in piece.endpoints if each.serving)
    return {
        port: [each for each in serving if not each.terminating] or serving
        for port, serving in found.items()
        if serving
    }


def distinct(by_port: dict[Port, list[Endpoint]]) -> list[Endpoint]:
    """One endpoint for each pod."""
    return list({each.pod: each for endpoints in by_port.values() for each in endpoints}.values())


def _ports(service: Service, piece: Slice) -> Iterator[Port]:
    """A slice's port belongs to the Service's port with the same name and protocol."""
    listening = {(each.port, each.protocol) for each in service.listeners}
    if not listening:  # a hand-written Service
        yield Port(piece.family, 0, "TCP")
    elif piece.ports is None:
        yield from (Port(piece.family, *pair) for pair in listening)
    else:
        numbers = service.port_names or {"": service.listeners[0].port}
        for name, _, protocol in (text.rpartition("/") for text in piece.ports):
            if name in numbers and (numbers[name], protocol) in listening:
                yield Port(piece.family, numbers[name], protocol)
