"""Owned load balancers whose Service is gone."""

import asyncio
import random
from typing import NoReturn

import structlog

from lbsync.core.decide.proof import orphan_is_ours
from lbsync.core.decide.spec import spec_for
from lbsync.core.model.balancer import Owner
from lbsync.core.model.objects import Service
from lbsync.engine.gateway.rate_limit import Priority
from lbsync.engine.services.controller import Reconciler
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.write_check import WriteBlocked
from lbsync.provider import ProviderError

log = structlog.get_logger()
_RESYNCS_PER_SEARCH = 5


class OrphanSearch:
    def __init__(self, read: ReadSide, reconciler: Reconciler) -> None:
        self._read = read
        self._reconciler = reconciler
        self._delete = read.options.delete_orphans
        self._reported: set[str] = set()

    async def run(self) -> NoReturn:
        resync_period = self._read.options.resync_period
        while True:
            periods = _RESYNCS_PER_SEARCH if await self._search() else 1
            await asyncio.sleep(resync_period * periods * random.uniform(0.8, 1.0))

    async def _search(self) -> bool:
        """Returns whether it got through."""
        scope, before = self._read.scope, self._known()
        try:
            owners = await self._read.provider.list_owned(scope.cluster, scope.class_name)
        except ProviderError as error:
            log.warning("orphans.search_failed", error=str(error))
            return False
        if self._read.stale():
            return False
        known = before | self._known()
        orphans = {owner.uid: owner for owner in owners if owner.uid not in known}
        for uid in orphans.keys() - self._reported:
            service = f"{orphans[uid].namespace}/{orphans[uid].name}"
            fix = "" if self._delete else "; delete it by hand, or run with --delete-orphans"
            log.warning("balancer.orphaned", service=service, uid=uid, message=f"Its Service is gone{fix}.")
        self._reported = set(orphans)
        self._read.metrics.orphans.set(len(orphans))
        if not self._delete:
            return True
        complete = True
        for owner in orphans.values():
            try:
                if await self._is_ours(owner) and owner.uid not in self._known():
                    await self._reconciler.delete_orphan(owner)
            except (ProviderError, WriteBlocked) as error:
                log.warning("orphans.delete_failed", uid=owner.uid, error=str(error))
                complete = False
        return complete

    async def _is_ours(self, owner: Owner) -> bool:
        read, service = self._read, Service(namespace=owner.namespace, name=owner.name, uid=owner.uid)
        spec = spec_for(read.scope, service, None, read.provider.capabilities)
        observed = await read.observer.read(spec, Priority.BACKGROUND)
        if orphan_is_ours(observed.draining.union(observed.members), read.cluster.nodes.ids):
            return True
        message = (
            "None of its members is a node of this cluster, so it is not deleted. "
            "Does another cluster have the same --cluster-name?"
        )
        log.warning("balancer.orphan_kept", service=service.key, uid=owner.uid, message=message)
        return False

    def _known(self) -> set[str]:
        return self._read.store.load_balancer_uids | self._read.store.by_uid.keys()
