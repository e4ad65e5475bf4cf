"""The ConfigMap's content. This is a stored format: see docs/guarantees.md before changing it."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from lbsync.core.handover.balancers import BalancerTimes

VERSION = 1
KEY = "status.json"
MOST_BYTES = 240 << 10
MOST_NAMES = 200
HEARTBEAT = 30
"""Seconds after which it is written again, though nothing has changed."""
STALE_AFTER = 4 * HEARTBEAT
TIMES = ("start_seconds", "notice_seconds", "stop_seconds")
Moment = Annotated[int, Meta(ge=0, le=1 << 34)]
"""Seconds since the epoch."""


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class NodeSet(Part, frozen=True, kw_only=True):
    names: tuple[str, ...] = ()
    all_but: bool = False


class PoolStatus(Part, frozen=True, kw_only=True):
    """One load balancer, as it was last read. The counts are whole, but a list of names may be cut short."""

    read_at: Moment
    members: int
    healthy: int = 0
    unknown: int = 0
    failing: int = 0
    """The nodes that should pass their health check, and do not. A Local Service's idle ones are not."""
    failing_nodes: tuple[str, ...] = ()
    held: int = 0
    held_nodes: dict[str, str] = {}
    """The nodes that the rules let go, each with the guard that holds it."""
    node_set: int | None = None
    """Its members, as a place in `Published.node_sets`, since most Services have the same."""


class Published(Part, frozen=True, kw_only=True):
    version: int
    written_at: Moment
    settings: dict[str, list[str]] = {}
    """As they would be written after their flags."""
    provider: str = ""
    times: dict[str, float] = {}
    """How long the provider's load balancers need, by the names that `Capabilities` has."""
    pools: dict[str, PoolStatus] = {}
    """By Service."""
    node_sets: tuple[NodeSet, ...] = ()
    left_out: int = 0
    """The Services for which there was no room."""

    @property
    def balancer_times(self) -> BalancerTimes | None:
        if not set(TIMES) <= self.times.keys():
            return None
        start, notice, stop = (self.times[name] for name in TIMES)
        return BalancerTimes(start=start, notice=notice, stop=stop, source="the provider")

    def nodes_of(self, pool: PoolStatus) -> NodeSet | None:
        place = pool.node_set
        return self.node_sets[place] if place is not None and 0 <= place < len(self.node_sets) else None


class _Versioned(Struct):
    version: int


def decode(text: str) -> Published:
    """Raises ValueError."""
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
            raise ValueError(f"it has format version {version}, and this release reads {VERSION}")
        return msgspec.json.decode(text, type=Published)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it cannot be read ({error})") from None


def encode(whole: Published) -> bytes:
    """Within `MOST_BYTES`. Names go first, and then Services, those in trouble last."""
    for most_names in (MOST_NAMES, 20, 3, 0):
        short = _with_fewer_names(whole, most_names)
        if len(encoded := msgspec.json.encode(short)) <= MOST_BYTES:
            return encoded
    pools = sorted(short.pools.items(), key=lambda pair: not (pair[1].failing or pair[1].held))
    while len(encoded) > MOST_BYTES and pools:
        pools = pools[: len(pools) * MOST_BYTES // len(encoded)]
        short = replace(short, pools=dict(pools), left_out=len(whole.pools) - len(pools))
        encoded = msgspec.json.encode(short)
    return encoded


def _with_fewer_names(whole: Published, most: int) -> Published:
    places: dict[NodeSet, int] = {}

    def shorter(pool: PoolStatus) -> PoolStatus:
        nodes = whole.nodes_of(pool)
        return replace(
            pool,
            failing_nodes=pool.failing_nodes[:most],
            held_nodes=dict(list(pool.held_nodes.items())[:most]),
            node_set=places.setdefault(nodes, len(places)) if nodes and len(nodes.names) <= most else None,
        )

    pools = {key: shorter(pool) for key, pool in whole.pools.items()}
    return replace(whole, pools=pools, node_sets=tuple(places))
