"""Everything that a command reads: from files or from the API server, and from the provider if one is named.

A command calls `load`, which uses one event loop and one connection. It chooses what it needs once it has
seen the Services, so that a large cluster is not listed whole.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from msgspec import Struct

from lbsync.app.loading.controller import Controller
from lbsync.app.loading.files import Files
from lbsync.app.service_summary import ServiceSummary, summary_of
from lbsync.app.snapshot import Progress, Snapshot
from lbsync.core.cluster.state import ClusterState
from lbsync.core.model.objects import Service
from lbsync.diagnose.survey import Namespace, Survey, Surveyed
from lbsync.settings.groups import Settings

if TYPE_CHECKING:  # the client and the engine are slow to import, and files alone need neither
    from lbsync.app.loading.cluster import LiveCluster
    from lbsync.app.loading.provider import ProviderSession
    from lbsync.engine.handover.inventory import Inventory


class Wanted(Struct, frozen=True):
    services: Sequence[Service]
    every_balancer: bool = False
    """Also read the frozen ones, and go on past one that the provider cannot read."""
    survey: Surveyed | None = None


Choose = Callable[[Settings, Snapshot], Wanted]


class Loaded(Struct, frozen=True):
    settings: Settings
    """The command's own, and the controller's where it was given none."""
    snapshot: Snapshot
    controller: Controller
    cluster: ClusterState
    summaries: list[ServiceSummary]
    handovers: "Inventory | None"
    survey: Survey
    notes: list[str]
    """What could not be read, each as a sentence."""


class Loader:
    """Each `load` reads everything anew, but keeps the connection and the provider open."""

    def __init__(self, settings: Settings, source: "Files | LiveCluster", stack: AsyncExitStack) -> None:
        self._given = settings
        self._source = source
        self._stack = stack
        self._session: ProviderSession | None = None

    async def load(self, choose: Choose, progress: Progress) -> Loaded:
        source, notes = self._source, list[str]()
        if isinstance(source, Files):
            controller, snapshot, handovers = Controller(self._given), source.snapshot, None
        else:
            controller = await source.controller(self._given)
            snapshot = await source.snapshot(controller.settings, progress)
            notes += controller.notes
            handovers = await source.handovers(controller, snapshot, notes)
        settings = controller.settings
        wanted = choose(settings, snapshot)

        session = await self._provider(settings, snapshot) if settings.provider else None
        cluster = session.read.cluster if session else _cluster_of(settings, snapshot)
        cluster.load((), [each for each in wanted.services if each.key not in cluster.followed], ())
        if handovers:
            handovers.apply(cluster)
        read = await session.summaries(wanted.services, wanted.every_balancer, progress) if session else {}
        summaries = [read.get(s.key) or summary_of(cluster, s, controller.current) for s in wanted.services]

        survey = Survey(
            scope=settings.scope,
            timing=settings.handover.timing,
            now=time.time(),
            services=snapshot.services,
            own_times=session.times if session else controller.times,
            sentinels=handovers.sentinels if handovers and settings.handover.hold_nodes else None,
            members={each.service.key: each.decision.members for each in summaries if each.pool},
            failing={each.service.key: each.failing for each in summaries},
            none_healthy={each.service.key for each in summaries if each.none_healthy},
        )
        if wanted.survey:
            survey.namespaces = {name: Namespace() for name in wanted.survey.namespaces}
            await source.fill(survey, wanted.survey, progress)
        return Loaded(settings, snapshot, controller, cluster, summaries, handovers, survey, notes)

    async def _provider(self, settings: Settings, snapshot: Snapshot) -> "ProviderSession":
        from lbsync.app.loading.provider import open_session

        if self._session:
            self._session.start_over(snapshot)
        else:
            self._session = await self._stack.enter_async_context(open_session(settings, snapshot))
        return self._session


@asynccontextmanager
async def open_loader(settings: Settings, files: Files | None = None) -> AsyncIterator[Loader]:
    async with AsyncExitStack() as stack:
        if files:
            yield Loader(settings, files, stack)
        else:
            from lbsync.app.loading.cluster import open_cluster

            yield Loader(settings, await stack.enter_async_context(open_cluster(settings.access)), stack)


def load(settings: Settings, files: Files | None, choose: Choose, progress: Progress) -> Loaded:
    """The files are read before the event loop starts, so that Ctrl-C ends a read of standard input."""

    async def once() -> Loaded:
        async with open_loader(settings, files) as loader:
            return await loader.load(choose, progress)

    return asyncio.run(once())


def _cluster_of(settings: Settings, snapshot: Snapshot) -> ClusterState:
    return ClusterState(settings.rules, clock=time.time).load(snapshot.nodes, (), snapshot.slices)
