"""What a provider call asks the writer to do."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from lbsync.provider import BalancerSpec, Target
from lbsync_providers.haproxy.records import Settings


@dataclass
class Change:
    key: str
    error: Exception | None = field(default=None, init=False)
    """Set by the writer if this change failed. The others in its batch may have succeeded."""


@dataclass
class Configure(Change):
    spec: BalancerSpec
    settings: Settings


@dataclass
class Delete(Change):
    pass


@dataclass
class Admit(Change):
    targets: Sequence[Target]


@dataclass
class Drain(Change):
    targets: Collection[str]
    seconds: float


@dataclass
class EndDrain(Change):
    """Starts the clock of each drain, and ends those that are idle or overdue."""

    targets: Collection[str]
    idle: Collection[str]
