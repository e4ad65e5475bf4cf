"""Reading from the API server. It reads no webhook configuration, since that holds handover's token."""

from typing import Any

from msgspec.structs import replace

from lbsync.app.loading.controller import Controller
from lbsync.app.snapshot import BASICS, Progress, Snapshot
from lbsync.core.handover.names import OPT_IN_LABEL
from lbsync.engine.handover.inventory import Inventory, read_inventory
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader
from lbsync.kube.listing import cluster_uid, list_all
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.opt_in import OPT_INS
from lbsync.settings.groups import Settings

_NAMESPACES: Resource[Any] = replace(OPT_INS, slim=lambda wire: wire.metadata.name)


async def read_snapshot(api: ApiReader, settings: Settings, progress: Progress = lambda _: None) -> Snapshot:
    async def listed(kind: Resource[Any]) -> list[Any]:
        progress(f"Listing {kind.plural}")
        return (await list_all(api, kind, lambda n: progress(f"Listing {kind.plural}: {n}")))[0]

    snapshot = Snapshot(*[await listed(kind) for kind in BASICS], from_files=False)
    if settings.provider and not settings.scope.cluster:
        snapshot.cluster_uid = await cluster_uid(api)
    return snapshot


async def read_handovers(api: ApiReader, controller: Controller, snapshot: Snapshot) -> Inventory | None:
    """Also notes in `snapshot` which namespaces have handover, and in `controller` why there is no result."""
    class_name, options = controller.settings.scope.class_name, controller.settings.handover
    try:
        if options.address:
            labelled = {"labelSelector": f"{OPT_IN_LABEL}=enabled"}
            names, _ = await list_all(api, _NAMESPACES, selectors=labelled)
            snapshot.opted_in = {*(options.namespaces or names), options.sentinel_namespace} & {*names}
        return await read_inventory(api, class_name, options.namespaces, options.sentinel_namespace)
    except ApiError as error:
        if options.address or not controller.published:
            controller.notes.append(f"Handovers are not shown: {error}")
        return None
