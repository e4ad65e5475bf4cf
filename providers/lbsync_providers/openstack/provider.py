"""The adapter itself."""

import time
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Busy,
    Capabilities,
    ConfigError,
    Machine,
    Owner,
    Provider,
    ProviderError,
    Target,
    TargetRejected,
)
from lbsync_providers._kit.errors import ApiError, ApiRefusal, unless_refused
from lbsync_providers._kit.ownership import instance_labels, owners_in, recorded_owner
from lbsync_providers._kit.polling import Patience
from lbsync_providers.openstack import attached
from lbsync_providers.openstack.desired import INTERNAL
from lbsync_providers.openstack.layout import owned_backends
from lbsync_providers.openstack.members import Backend, draining_since, membership
from lbsync_providers.openstack.model import Reference
from lbsync_providers.openstack.octavia import Change, Octavia
from lbsync_providers.openstack.options import PREFIX, OpenStackOptions
from lbsync_providers.openstack.owned import Owned
from lbsync_providers.openstack.session import Session

_OLDEST_API = (2, 12)  # for `additive_only` and `allowed_cidrs`


class OpenStackProvider(Provider):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = OpenStackOptions(options)
        self._session = Session(self._options.given)
        self._octavia = Octavia(self._session)
        self.capabilities = Capabilities(
            protocols=frozenset({"TCP", "UDP", "SCTP"}),
            source_ranges=True,
            session_affinity=True,
            load_balancer_ip=True,
            attach=True,
            annotation_prefixes=(PREFIX, INTERNAL),
            rate=10,
            burst=100,
            drain_poll=min(max(self._options.drain_timeout / 4, 0.5), 15),
            health_poll=5,
            start_seconds=40,
            notice_seconds=25,
            traffic_before_check=True,
        )

    async def open(self) -> None:
        await self._session.read_octavia_version()
        if (self._session.octavia_version or _OLDEST_API) < _OLDEST_API:
            raise ConfigError("openstack: lbsync needs Octavia's API 2.12 (OpenStack Train) or later")
        try:
            await self._session.request("load-balancer", "GET", "loadbalancers", query={"limit": 1})
            for option, kind in (
                ("subnet-id", "subnet"),
                ("member-subnet-id", "subnet"),
                ("floating-network-id", "network"),
            ):
                id_ = self._options.defaults.get(option)
                if id_ and not await self._session.get("network", f"{kind}s/{id_}", kind, Reference):
                    raise self._options.given.invalid(option, f"{id_} is not in `openstack {kind} list`")
        except ApiRefusal as error:
            raise ConfigError(str(error)) from None

    async def close(self) -> None:
        await self._session.close()

    def target(self, machine: Machine) -> Target | None:
        return super().target(machine) if machine.family == self._options.family else None

    def pools(self, attach: str) -> Sequence[str]:
        return attached.pool_ids(attach)

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        if not spec.attach:
            return await self._owned(spec.owner).observe(spec)
        if not (backends := await attached.attached_backends(self._octavia, spec)):
            return None
        owners = (
            recorded_owner(b.balancer.labels, spec.owner.cluster, spec.owner.class_name) for b in backends
        )
        return replace(
            membership(backends),
            owner=next(filter(None, owners), None),
            health_checks=attached.health_checks(backends),
            warnings=list(attached.misfits(backends, spec, self._options)),
        )

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        return await self._owned(spec.owner).ensure(spec)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        patience = Patience()
        backends = await self._backends(spec)
        if add:
            await self._add(spec, backends, add, patience)
        ids = {target.id for target in remove}
        for backend in _sound_first(backends):
            await self._remove(backend, ids, patience)

    async def finish_drains(self, spec: BalancerSpec, targets: Sequence[Target]) -> Sequence[Target]:
        patience = Patience()
        ids, waiting = {target.id for target in targets}, set()
        for backend in _sound_first(await self._backends(spec)):
            over = []
            for member in backend.named(ids):
                if (since := draining_since(member)) is None:
                    continue
                if time.time() - since >= self._options.drain_timeout:
                    over.append(member)
                else:
                    waiting.add(backend.target_id(member))
            await self._apply(backend, backend.deleting(over), patience)
        return [target for target in targets if target.id in waiting]

    async def delete(self, owner: Owner) -> None:
        await self._owned(owner).delete()

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        found = await self._octavia.tagged(instance_labels(cluster, class_name))
        return owners_in((recorded_owner(b.labels, cluster, class_name) for b in found), cluster, class_name)

    def _owned(self, owner: Owner) -> Owned:
        return Owned(self._session, self._octavia, self._options, owner)

    async def _backends(self, spec: BalancerSpec) -> list[Backend]:
        """Always read afresh: a batch needs whole members, and others may have changed them."""
        if spec.attach:
            if backends := await attached.attached_backends(self._octavia, spec):
                return backends
        elif found := await self._owned(spec.owner).find():
            return await owned_backends(self._octavia, found[0])
        raise ProviderError(f"openstack: {'the pool' if spec.attach else 'the load balancer'} does not exist")

    async def _add(
        self, spec: BalancerSpec, backends: list[Backend], add: Sequence[Target], patience: Patience
    ) -> None:
        if not backends:
            raise Busy("openstack: the load balancer has no pools yet", retry_after=5)
        asked = unless_refused(lambda: self._options.member_subnet(spec))  # the members must stay in step
        subnet_id = asked or self._options.defaults.get("member-subnet-id", "")
        ids = {target.id for target in add}
        for backend in backends:
            if backend.node_port is None:  # as a rejection, this holds up no removal
                raise TargetRejected(f"openstack: {attached.unmatched(backend)}", ids)
        for backend in backends:
            try:
                written = await self._apply(backend, backend.adding(add, subnet_id), patience)
            except ApiError as error:
                # A bad address, one that the driver cannot reach, or no quota: none may hold up removals.
                rejected = error.status in (400, 501) or (error.status == 403 and "Quota" in str(error))
                raise (TargetRejected(str(error)) if rejected else error) from None
            if written:
                backend.members = await self._octavia.members(backend.pool.id)
            if failed := sorted(backend.target_id(m) for m in backend.named(ids) if m.failed):
                raise TargetRejected(
                    f"openstack: Octavia failed to add {', '.join(failed[:5])} to pool {backend.pool.id}; "
                    "check that it can reach the members' subnet (option member-subnet-id)",
                    failed,
                )
            # The old node port takes no new connections, so there is nothing to drain.
            outdated = [m for m in backend.named(ids) if m.protocol_port != backend.node_port]
            await self._apply(backend, backend.deleting(outdated), patience)

    async def _remove(self, backend: Backend, ids: set[str], patience: Patience) -> None:
        doomed = backend.named(ids)
        if self._options.drain_timeout and not backend.balancer.is_ovn:
            written = await self._apply(backend, backend.draining(ids, time.time()), patience)
            # A batch takes in every member of the pool, so one that cannot be added may fail a drain too.
            # A deletion concerns one member only.
            if written and any(member.failed for member in backend.members):
                backend.members = await self._octavia.members(backend.pool.id)
            doomed = [member for member in backend.named(ids) if member.failed]
        await self._apply(backend, backend.deleting(doomed), patience)

    async def _apply(self, backend: Backend, changes: Iterable[Change], patience: Patience) -> bool:
        """Returns whether there were any."""
        written = False
        for change in changes:
            if backend.pool.failed:
                raise ProviderError(f"openstack: pool {backend.pool.id} is in ERROR; it has to be re-created")
            await self._octavia.change(backend.balancer.id, change, patience)
            written = True
        return written


def _sound_first(backends: list[Backend]) -> list[Backend]:
    """So that a pool which takes no changes holds up no other."""
    return sorted(backends, key=lambda backend: backend.pool.failed or backend.balancer.failed)
