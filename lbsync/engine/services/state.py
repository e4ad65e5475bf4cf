"""What the engine remembers of one Service. Each part has one writer, and a restart rebuilds all."""

import math
from dataclasses import dataclass, field

from msgspec import Struct

from lbsync.core.decide.known import Durable, Seen
from lbsync.core.model.balancer import BalancerSpec
from lbsync.core.model.objects import Service
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.timers import Timers
from lbsync.engine.report.log import Reported
from lbsync.engine.services.cache import Cache


class Retry(Struct, frozen=True):
    failures: int = 0
    at: float = -math.inf
    error: Exception | None = None


class Rejections(Struct, kw_only=True):
    targets: Ids = EMPTY
    retry: Retry = Retry()
    misses: int = 0
    """Rejected writes in a row."""
    message: str = ""


@dataclass(slots=True, eq=False, weakref_slot=True)
class ServiceState:
    seen: Seen
    """Written by store.py."""
    cache: Cache
    durable: Durable = field(default_factory=Durable)
    """Written by service_writer.py."""
    read_error: tuple[type[Exception], str] | None = None
    """Written by observe.py."""
    failing_since: float = math.inf
    """Written by controller.py."""
    timers: Timers | None = None
    """Written during a turn, by the reconciler that acts on the plan."""
    rejections: Rejections = field(default_factory=Rejections)
    """Written by rejections.py."""
    record_pace: Retry = field(default_factory=Retry)
    """Written by recording.py."""
    poll_drains_at: float = -math.inf
    """Written by drains.py."""
    configure: Retry = field(default_factory=Retry)
    configuring: BalancerSpec | None = None
    """Written by configure.py: the retries, and the spec that they are for."""
    awaits_heir_since: float = math.inf
    """Written by teardown.py."""
    conditions_cleared: bool = False
    """Written by publishing.py."""
    reported: Reported = field(default_factory=Reported)
    """Written by report/log.py."""

    @property
    def service(self) -> Service:
        return self.seen.service
