"""Reading from the API server."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from lbsync.app.leader import find_leases
from lbsync.app.loading.controller import Controller, heard, unheard
from lbsync.app.loading.survey import Surveyor
from lbsync.app.published.config_map import find_config_maps
from lbsync.app.snapshot import BASICS, Progress, Snapshot
from lbsync.core.handover.names import OPT_IN_LABEL
from lbsync.diagnose.survey import Survey, Surveyed
from lbsync.engine.handover.inventory import Inventory, read_inventory
from lbsync.kube.access import Access, ApiError
from lbsync.kube.client import ApiReader, ApiWriter, Connection, connect
from lbsync.kube.listing import cluster_uid, list_all
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.opt_in import OPT_INS
from lbsync.settings.groups import Settings

_NAMESPACES: Resource[Any] = replace(OPT_INS, slim=lambda wire: wire.metadata.name)


class LiveCluster:
    """It reads no webhook configuration, since whoever may read one has handover's token."""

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

    async def snapshot(self, settings: Settings, progress: Progress) -> Snapshot:
        async def listed(kind: Resource[Any]) -> list[Any]:
            progress(f"Listing {kind.plural}")
            return (await list_all(self._api, kind, lambda n: progress(f"Listing {kind.plural}: {n}")))[0]

        snapshot = Snapshot(*[await listed(kind) for kind in BASICS], from_files=False)
        if settings.provider and not settings.scope.cluster:
            snapshot.cluster_uid = await cluster_uid(self._api)
        return snapshot

    async def handovers(
        self, controller: Controller, snapshot: Snapshot, notes: list[str]
    ) -> Inventory | None:
        """Also notes in `snapshot` which namespaces have handover."""
        class_name, options = controller.settings.scope.class_name, controller.settings.handover
        try:
            if options.address:
                labelled = {"labelSelector": f"{OPT_IN_LABEL}=enabled"}
                names, _ = await list_all(self._api, _NAMESPACES, selectors=labelled)
                snapshot.opted_in = {*(options.namespaces or names), options.sentinel_namespace} & {*names}
            return await read_inventory(self._api, class_name, options.namespaces, options.sentinel_namespace)
        except ApiError as error:
            if options.address or not controller.published:
                notes.append(f"Handovers are not shown: {error}")
            return None

    async def fill(self, survey: Survey, wanted: Surveyed, progress: Progress) -> None:
        await Surveyor(self._api, ApiWriter(self._connection, None), survey, wanted).read(progress)


@asynccontextmanager
async def open_cluster(access: Access) -> AsyncIterator[LiveCluster]:
    async with connect(access) as connection:
        yield LiveCluster(connection)
