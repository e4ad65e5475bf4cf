"""What the live reconciler's steps share, beyond the read side."""

from dataclasses import dataclass

from lbsync.core.decide.intent import Intent
from lbsync.core.model.events import Notice
from lbsync.engine.gateway.calls import ProviderWriter
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.report.log import Reporter
from lbsync.engine.runtime.scheduler import Work
from lbsync.engine.services.pool_locks import PoolLocks
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.service_writer import ServiceWriter
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.write_check import WriteCheck


def priority_of(work: Work) -> Priority:
    return Priority.CHANGE if work.urgent else Priority.BACKGROUND


@dataclass(frozen=True, slots=True)
class WriteSide:
    read: ReadSide
    provider: ProviderWriter
    services: ServiceWriter
    locks: PoolLocks
    check: WriteCheck
    reporter: Reporter


@dataclass(frozen=True, slots=True)
class Turn:
    """One worker's visit to one Service."""

    state: ServiceState
    work: Work
    intent: Intent
    read: ReadSide
    write: WriteSide
    check: WriteCheck
    """Raises once the intent no longer holds."""

    @property
    def priority(self) -> Priority:
        return priority_of(self.work)

    def warn(self, *notices: Notice) -> None:
        self.write.reporter.warn(self.state.reported, self.state.service, notices)
