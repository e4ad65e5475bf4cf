"""Reading Octavia, and changing it under its rule of one change at a time for each load balancer."""

import asyncio
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from lbsync.provider import Busy, Owner, ProviderError
from lbsync_providers._kit.errors import ApiError, ignoring, raising
from lbsync_providers._kit.ownership import identity_labels
from lbsync_providers._kit.polling import Patience, growing_pauses
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.openstack.model import LoadBalancer, Member, Reference, Resource, as_tags
from lbsync_providers.openstack.session import Session

R = TypeVar("R", bound=Reference)


class Change(NamedTuple):
    method: str
    path: str
    body: Json | None = None
    query: Json | None = None


class Octavia:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._created: dict[tuple[str, str, str], str] = {}

    async def get(self, kind: str, id_: str, shape: type[R]) -> R | None:
        found = await self._session.get("load-balancer", f"{kind}s/{id_}", kind, shape)
        return None if isinstance(found, Resource) and found.status == "DELETED" else found

    async def require(self, kind: str, id_: str, shape: type[R]) -> R:
        if found := await self.get(kind, id_, shape):
            return found
        raise Busy(f"openstack: {kind} {id_} has just been deleted", retry_after=1)

    async def children(self, balancer: LoadBalancer, kind: str, shape: type[list[R]]) -> list[R]:
        return await self._session.list("load-balancer", kind, shape, loadbalancer_id=balancer.id)

    async def members(self, pool_id: str) -> list[Member]:
        members = await self._session.list("load-balancer", f"pools/{pool_id}/members", list[Member])
        return [member for member in members if member.status not in ("PENDING_DELETE", "DELETED")]

    async def tagged(self, labels: dict[str, str]) -> list[LoadBalancer]:
        filters = {"tags": ",".join(as_tags(labels)), "project_id": self._session.project_id}
        found = await self._session.list("load-balancer", "loadbalancers", list[LoadBalancer], **filters)
        # The database may compare tags without regard to case.
        return [
            balancer for balancer in found if holds(balancer.labels, labels) and balancer.status != "DELETED"
        ]

    async def create(self, owner: Owner, fields: Json) -> None:
        body = {"loadbalancer": fields | {"project_id": self._session.project_id}}
        reply = await self._session.request("load-balancer", "POST", "loadbalancers", body)
        self._created[owner.identity] = reply.member("loadbalancer", Reference).id

    async def change(self, balancer_id: str, change: Change, patience: Patience) -> None:
        """Makes one change, and waits until the load balancer has taken it."""
        patience.begin_change("openstack")
        # Attached Services may share a load balancer. Taking turns spares them each other's 409s.
        lock = self._locks.setdefault(balancer_id, asyncio.Lock())
        async with lock:
            for attempts_left in (2, 1, 0):
                try:
                    await self._send(change)
                    break
                except ApiError as error:
                    if error.status != 409 or "immutable" not in str(error):
                        raise
                    await self.settled(balancer_id, patience)
                    if not attempts_left:
                        raise Busy(str(error), retry_after=2) from None
            await self.settled(balancer_id, patience)

    async def settled(self, balancer_id: str, patience: Patience) -> LoadBalancer:
        balancer = await self._idle(balancer_id, patience)
        if balancer is None:
            raise ProviderError(f"openstack: load balancer {balancer_id} no longer exists")
        if balancer.failed:
            raise ProviderError(f"openstack: {failure(balancer)}")
        return balancer

    async def delete(self, balancer: LoadBalancer, patience: Patience) -> None:
        """With its listeners, pools, monitors and members. Returns once it is gone."""
        if balancer.status.startswith("PENDING") and not await self._idle(balancer.id, patience):
            return
        await self._start_deleting(balancer.id)
        if await self._idle(balancer.id, patience):
            raise ProviderError(
                f"openstack: Octavia failed to delete load balancer {balancer.id}; see its log"
            )
        self._created = {key: id_ for key, id_ in self._created.items() if id_ != balancer.id}

    async def delete_unlisted(self, owner: Owner, patience: Patience) -> None:
        """Reads may not show yet what this process created. If it has other tags, it was given away."""
        if balancer_id := self._created.get(owner.identity):
            balancer = await self.get("loadbalancer", balancer_id, LoadBalancer)
            if balancer is None:
                await self._start_deleting(balancer_id)
            elif holds(balancer.labels, identity_labels(owner)):
                await self.delete(balancer, patience)
            self._created.pop(owner.identity, None)

    async def _start_deleting(self, balancer_id: str) -> None:
        with raising(partial(Busy, retry_after=2), 409):
            await self._send(Change("DELETE", f"loadbalancers/{balancer_id}", query={"cascade": "true"}))

    async def _send(self, change: Change) -> None:
        method, path, body, query = change
        with ignoring(404) if method == "DELETE" else nullcontext():
            await self._session.request("load-balancer", method, path, body, query=query)

    async def _idle(self, balancer_id: str, patience: Patience) -> LoadBalancer | None:
        look = partial(self.get, "loadbalancer", balancer_id, LoadBalancer)
        balancer = await patience.poll(await look(), look, _is_worth_waiting_for, growing_pauses(0.2, 2))
        if balancer and balancer.status.startswith("PENDING"):
            raise Busy(
                f"openstack: load balancer {balancer.id} is {balancer.status}; if this lasts, ask the "
                "cloud's operator",
                retry_after=5 if balancer.status == "PENDING_CREATE" else 2,
            )
        return balancer


def _is_worth_waiting_for(balancer: LoadBalancer | None) -> bool:
    """Creation takes minutes, which no worker should sit out."""
    status = balancer.status if balancer else ""
    return status.startswith("PENDING") and status != "PENDING_CREATE"


def failure(balancer: LoadBalancer) -> str:
    return (
        f"load balancer {balancer.id} is in ERROR and takes no changes; to repair it, "
        f"an administrator runs: openstack loadbalancer failover {balancer.id}"
    )
