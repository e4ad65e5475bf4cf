"""`Pods`, over a real API server."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from lbsync.core.handover.names import HandoverNames
from lbsync.engine.options import HandoverOptions
from lbsync.kube.client import ApiReader, ApiWriter
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.pod_writer import MERGE_PATCH, PodWriter
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.sentinel_pod import sentinel_manifest
from lbsync.kube.terminating import can_show_terminating, show_terminating
from lbsync.kube.watch import Store, Watch

T = TypeVar("T")


class ApiPods(PodWriter):
    def __init__(
        self, api: ApiReader, writer: ApiWriter, names: HandoverNames, options: HandoverOptions
    ) -> None:
        super().__init__(writer, names.mark)
        self._reader, self._writer, self._names, self._options = api, writer, names, options

    def watch(
        self, resource: Resource[T], store: Store[T], on_synced: Callable[[], None], **selectors: str
    ) -> Watch[T]:
        return Watch(self._reader, resource, store, on_synced, selectors)

    async def get(self, resource: Resource[T], name: str) -> T | None:
        return await get_one(self._reader, resource, name)

    async def find(self, resource: Resource[T], **selectors: str) -> list[T]:
        return (await list_all(self._reader, resource, selectors=selectors))[0]

    async def show(self, piece: str, uids: Collection[str], alive: Collection[str]) -> set[str]:
        return await show_terminating(self._reader, self._writer, piece, self._names.terminating, uids, alive)

    async def can_show(self, piece: str) -> bool:
        return await can_show_terminating(self._reader, self._writer, piece, self._names.terminating)

    async def create_sentinel(self, node: str, deployment_uid: str, daemon_set_uid: str) -> None:
        options = self._options
        image = options.sentinel_image, options.sentinel_pull_secrets
        manifest = sentinel_manifest(node, self._names, *image, deployment_uid, daemon_set_uid)
        await self._writer.send("POST", pods_in(options.sentinel_namespace, "").path, "create pods", manifest)

    async def record_drained(self, change: Mapping[str, str | None]) -> None:
        path = f"{config_maps_in(self._options.sentinel_namespace).path}/{self._names.owner}"
        await self._writer.send("PATCH", path, "patch configmaps", {"data": change}, MERGE_PATCH)
