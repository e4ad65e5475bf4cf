"""Reading from the API server."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from lbsync.app.held import read_handovers_in_progress
from lbsync.app.leader import find_leases
from lbsync.app.loading.controller import Controller, heard, unheard
from lbsync.app.loading.survey import Surveyor, opted_in
from lbsync.app.published.config_map import find_config_maps
from lbsync.app.snapshot import BASICS, Progress, Snapshot
from lbsync.diagnose.survey import Survey, Surveyed
from lbsync.engine.handover.inventory import Inventory
from lbsync.kube.access import Access, ApiError
from lbsync.kube.client import ApiReader, ApiWriter, Connection, connect
from lbsync.kube.listing import cluster_uid, list_all
from lbsync.kube.resources.base import Resource
from lbsync.settings.groups import Settings


class LiveCluster:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._api = ApiReader(connection)

    async def controller(self, settings: Settings) -> Controller:
        leases, why_no_leases = None, ""
        try:
            leases = await find_leases(self._api, settings)
        except ApiError as error:
            if not error.status:  # no other request would be answered either
                raise
            why_no_leases = str(error)
        try:
            found = heard(settings, await find_config_maps(self._api, settings), leases or (), time.time())
        except ApiError as error:
            found = unheard(settings, f"What the controller publishes cannot be read: {error}")
        return replace(found, leases=leases, why_no_leases=why_no_leases)

    async def snapshot(self, progress: Progress) -> Snapshot:
        async def listed(kind: Resource[Any]) -> list[Any]:
            progress(f"Listing {kind.plural}")
            return (await list_all(self._api, kind, lambda n: progress(f"Listing {kind.plural}: {n}")))[0]

        return Snapshot(*[await listed(kind) for kind in BASICS], from_files=False)

    async def cluster_uid(self) -> str:
        return await cluster_uid(self._api)

    async def handovers(self, settings: Settings, notes: list[str]) -> Inventory | None:
        try:
            return await read_handovers_in_progress(self._api, settings)
        except ApiError as error:
            notes.append(f"Handovers are not shown: {error}")
            return None

    async def opted_in(self, notes: list[str]) -> list[str]:
        try:
            return await opted_in(self._api)
        except ApiError as error:
            notes.append(f"The Services that only handover protects are not shown: {error}")
            return []

    async def fill(self, survey: Survey, wanted: Surveyed, progress: Progress) -> None:
        await Surveyor(self._api, ApiWriter(self._connection, None), survey, wanted).read(progress)


@asynccontextmanager
async def open_cluster(access: Access) -> AsyncIterator[LiveCluster]:
    async with connect(access) as connection:
        yield LiveCluster(connection)
