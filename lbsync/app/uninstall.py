"""Taking what lbsync stored out of a cluster. It has no provider, so the load balancers stay."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec import Struct

from lbsync.app.loading.controller import find_config_maps, find_leases
from lbsync.app.service_summary import is_reported_on
from lbsync.core.model.annotations import PREFIX
from lbsync.core.model.objects import Service
from lbsync.engine.handover.inventory import find_sentinel_namespace, read_inventory
from lbsync.engine.handover.removal import remove_handover
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader, ApiWriter, connect
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.kube.resources.leases import Lease, leases_in
from lbsync.kube.resources.services import SERVICES
from lbsync.settings.groups import Settings

_AT_ONCE = 16
_LONGEST_LISTEN = 15


class Item(Struct, omit_defaults=True):
    kind: str
    name: str
    remove: list[str]
    error: str = ""


class Cleanup(Struct):
    items: list[Item] = []
    removed: bool = False
    leader: str | None = None
    """Whoever is alive and leads, so that nothing may be removed."""
    notes: list[str] = []


async def uninstall(settings: Settings, *, apply: bool, handover_only: bool) -> Cleanup:
    async with connect(settings.access) as connection:
        job = _Uninstall(settings, ApiReader(connection), ApiWriter(connection, None), apply)
        await (job.handover() if handover_only else job.everything())
        return job.cleanup


class _Uninstall:
    def __init__(self, settings: Settings, api: ApiReader, writer: ApiWriter, apply: bool) -> None:
        self.cleanup = Cleanup(removed=apply)
        self._settings = settings
        self._scope = settings.scope
        self._api = api
        self._writer = writer
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def everything(self) -> None:
        cleanup = self.cleanup
        leases = await find_leases(self._api, self._settings)
        cleanup.leader = await self._leader(leases, listen=cleanup.removed)
        cleanup.removed = cleanup.removed and not cleanup.leader
        if not leases and not cleanup.removed:
            cleanup.notes.append(
                "There is no Lease. A controller with --leader-elect=false has none, so stop it too."
            )
        services, _ = await list_all(self._api, SERVICES)
        marked = [(each, item) for each in services if (item := self._item(each)).remove]
        await asyncio.gather(*(self._remove(item, partial(self._clean, each)) for each, item in marked))
        try:
            await self.handover()
        except ApiError as error:
            if error.status == 403:
                cleanup.notes.append(f"Handover's marks on pods, if any, were not looked for: {error}")
            else:
                cleanup.items.append(Item("Pod", "*", ["handover's marks"], str(error)))
        await self._published()
        for lease in leases:
            await self._remove(Item("Lease", lease.key, ["the Lease"]), partial(self._delete, lease))

    async def _leader(self, leases: Sequence[Lease], *, listen: bool) -> str | None:
        """A wrong clock can make a Lease look expired, so before a removal it must also stay unchanged."""
        for lease in leases:
            if lease.is_held(time.time()):
                return lease.holder
        for lease in leases:
            for _ in range(2 * min(lease.seconds, _LONGEST_LISTEN) if listen and lease.holder else 0):
                await asyncio.sleep(0.5)
                now = await get_one(self._api, leases_in(lease.namespace), lease.name)
                if now and now.holder and now.version != lease.version:
                    return now.holder
        return None

    async def handover(self) -> None:
        options, class_name, apply = self._settings.handover, self._scope.class_name, self.cleanup.removed
        sentinels = options.sentinel_namespace or await find_sentinel_namespace(self._api, class_name)
        where = class_name, options.namespaces
        inventory = await read_inventory(self._api, *where, sentinels)
        removals = await remove_handover(self._api, self._writer, *where, inventory, apply=apply)
        self.cleanup.items += [Item(each.kind, each.name, [each.action], each.error) for each in removals]

    async def _published(self) -> None:
        name = self._scope.names.lease
        try:
            namespaces = sorted(await find_config_maps(self._api, self._settings))
        except ApiError as error:
            self.cleanup.notes.append(f"The ConfigMap {name}, if there is one, was not looked for: {error}")
            return
        for namespace in namespaces:
            item = Item("ConfigMap", f"{namespace}/{name}", ["what the controller published"])
            path = f"{config_maps_in(namespace).path}/{name}"
            await self._remove(item, partial(self._writer.send, "DELETE", path, "delete configmaps", {}))

    async def _remove(self, item: Item, work: Callable[[], Awaitable[object]]) -> None:
        """Only lists it, unless this run removes."""
        self.cleanup.items.append(item)
        if self.cleanup.removed:
            try:
                async with self._slots:
                    await work()
            except ApiError as error:
                item.error = "" if error.status == 404 else str(error)

    async def _clean(self, service: Service) -> None:
        """The finalizers go last, so that a Service that fails halfway is found again by the next run."""
        names = self._scope.names
        if conditions := self._conditions(service):
            status = {"conditions": [{"type": kind, "$patch": "delete"} for kind in conditions]}
            await self._patch(service, "/status", {"status": status})
        if (finalizers := self._finalizers(service)) or names.record in service.annotations:
            change = {"$deleteFromPrimitiveList/finalizers": finalizers} if finalizers else {}
            metadata = {"uid": service.uid, "annotations": {names.record: None}, **change}
            await self._patch(service, "", {"metadata": metadata})

    async def _patch(self, service: Service, part: str, patch: object) -> None:
        path = f"/api/v1/namespaces/{service.namespace}/services/{service.name}{part}"
        kind = "application/strategic-merge-patch+json"
        await self._writer.send("PATCH", path, f"patch services{part}", patch, kind)

    async def _delete(self, lease: Lease) -> None:
        path = f"{leases_in(lease.namespace).path}/{lease.name}"
        try:
            unchanged = {"preconditions": {"resourceVersion": lease.version}}
            await self._writer.send("DELETE", path, "delete leases", unchanged)
        except ApiError as error:
            if error.status == 409:
                raise ApiError("a controller took the Lease meanwhile; stop it, and run this again") from None
            raise

    def _item(self, service: Service) -> Item:
        remove = [f"finalizer {name}" for name in self._finalizers(service)]
        if self._scope.names.record in service.annotations:
            remove.append(f"annotation {self._scope.names.record}")
        return Item("Service", service.key, remove + [f"condition {c}" for c in self._conditions(service)])

    def _finalizers(self, service: Service) -> list[str]:
        names = self._scope.names
        return [name for name in service.finalizers if name in (names.owned, names.attached)]

    def _conditions(self, service: Service) -> list[str]:
        """All classes use the same two, so they stay where another class looks after the Service."""
        ours = self._finalizers(service)
        shared = any(name.startswith(PREFIX) and name not in ours for name in service.finalizers)
        return [c.type for c in service.conditions if is_reported_on(service, self._scope) and not shared]
