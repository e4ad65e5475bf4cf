"""Everything that a command reads: from files or from the API server, and from the provider if one is named.

A command reads the Nodes, Services and slices first. Then it asks for what it needs of the Services that it
has chosen, so that a large cluster is not listed whole.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lbsync.app.loading.files import Files
from lbsync.app.service_summary import ServiceSummary, is_reported_on, summary_of
from lbsync.app.snapshot import Progress, Snapshot
from lbsync.core.model.objects import Service
from lbsync.diagnose.handover import Outlook
from lbsync.diagnose.survey import Namespace, Survey, Surveyed
from lbsync.settings.groups import Settings

if TYPE_CHECKING:  # the client and the engine are slow to import, and files alone need neither
    from lbsync.app.loading.provider import ProviderSession
    from lbsync.app.published.document import Published
    from lbsync.engine.handover.inventory import InHandover, Inventory
    from lbsync.kube.client import Connection
    from lbsync.kube.resources.leases import Lease


class Loader:
    """One event loop, one connection and one provider, which stay open until `close`."""

    def __init__(self, settings: Settings, files: Files | None = None) -> None:
        self.settings = self._given = settings
        """After `read`, with the controller's where the command was given none."""
        self.leases: Sequence[Lease] | None = None
        self.published: Published | None = None
        self.handovers: Inventory | None = None
        """Each of these three is None if it could not be read."""
        self.held: list[InHandover] = []
        self.notes: list[str] = []
        """What could not be read, each as a sentence."""
        self._files = files
        self._connection: Connection | None = None
        self._session: ProviderSession | None = None
        self._runner, self._stack = asyncio.Runner(), AsyncExitStack()

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._stack.aclose())

    def read(self, progress: Progress) -> None:
        """Forgets what it has read before."""
        self._progress = progress
        self.snapshot = self._files.snapshot if self._files else self._runner.run(self._read_cluster())

    def wait(self, seconds: float) -> None:
        """The event loop runs meanwhile, so that it notices a connection that the server closes."""
        self._runner.run(asyncio.sleep(seconds))

    def summaries(self, services: Sequence[Service], *, every_balancer: bool = False) -> list[ServiceSummary]:
        """With `every_balancer`, the provider is asked about frozen ones too, and a failure is no error."""
        return self._runner.run(self._summaries(services, every_balancer))

    def survey(self, services: Sequence[Service], wanted: Surveyed) -> Survey:
        summaries = self.summaries(services)
        survey = replace(
            self._bare_survey(),
            members={each.service.key: each.decision.members for each in summaries if each.pool},
            failing={each.service.key: each.failing for each in summaries},
            none_healthy={each.service.key for each in summaries if each.none_healthy},
            namespaces={name: Namespace() for name in wanted.namespaces},
        )
        if self._files:
            self._files.fill(survey, wanted)
        elif self._connection:
            from lbsync.app.loading.survey import Surveyor

            self._runner.run(Surveyor(self._connection, survey, wanted, self._progress).read())
        return survey

    async def _read_cluster(self) -> Snapshot:
        from lbsync.app.loading.cluster import read_handovers, read_snapshot
        from lbsync.app.loading.controller import find_controller
        from lbsync.kube.client import ApiReader, connect

        if self._connection is None:
            self._connection = await self._stack.enter_async_context(connect(self._given.access))
        api = ApiReader(self._connection)
        controller = await find_controller(api, self._given)
        self.settings, self.leases, self.published, self.notes = controller
        snapshot = await read_snapshot(api, self.settings, self._progress)
        self.handovers = await read_handovers(api, controller, snapshot)
        self.held = self.handovers.held() if self.handovers else []
        return snapshot

    async def _summaries(self, services: Sequence[Service], every_balancer: bool) -> list[ServiceSummary]:
        settings, snapshot = self.settings, self.snapshot
        session = await self._provider() if settings.provider else None
        cluster = self.cluster = session.read.cluster if session else snapshot.state(settings.rules)
        cluster.load((), [each for each in services if each.key not in cluster.followed], ())
        if self.handovers:
            self.handovers.apply(cluster)
        read = await session.summaries(services, every_balancer, self._progress) if session else {}
        outlook = Outlook(cluster, self._bare_survey())
        return [
            replace(
                read.get(each.key) or summary_of(cluster, each, self.published),
                ours=is_reported_on(each, settings.scope),
                times=outlook.times(each) if snapshot.has_handover(each) else None,
            )
            for each in services
        ]

    def _bare_survey(self) -> Survey:
        settings, told = self.settings, self._session or self.published
        return Survey(
            scope=settings.scope,
            timing=settings.handover.timing,
            now=time.time(),
            services=self.snapshot.services,
            own_times=told.balancer_times if told else None,
            sentinels=self.handovers.sentinels if self.handovers and settings.handover.hold_nodes else None,
        )

    async def _provider(self) -> "ProviderSession":
        from lbsync.app.loading.provider import open_session

        if self._session:
            self._session.start_over(self.snapshot)
        else:
            self._session = await self._stack.enter_async_context(open_session(self.settings, self.snapshot))
        return self._session
