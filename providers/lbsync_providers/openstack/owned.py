"""The life of one Service's own load balancer."""

from msgspec.structs import replace

from lbsync.provider import Balancer, BalancerSpec, Owner, ProviderError, Refused
from lbsync_providers._kit.errors import unless_refused
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL, with_exposure
from lbsync_providers._kit.ownership import identity_labels, require_known_format
from lbsync_providers._kit.polling import Patience
from lbsync_providers._kit.resources import holds
from lbsync_providers.openstack.desired import (
    KEEP_FLOATING_IP,
    Desired,
    allowed_cidrs,
    asks_internal,
    ingress,
)
from lbsync_providers.openstack.floating import FloatingIps, is_wanted
from lbsync_providers.openstack.layout import Layout, tagging
from lbsync_providers.openstack.members import membership
from lbsync_providers.openstack.model import FloatingIp, Listener, LoadBalancer, as_tags
from lbsync_providers.openstack.octavia import Change, Octavia
from lbsync_providers.openstack.options import OpenStackOptions
from lbsync_providers.openstack.session import Session


class Owned:
    """Made anew for each call of the engine."""

    def __init__(self, session: Session, octavia: Octavia, options: OpenStackOptions, owner: Owner) -> None:
        self._octavia = octavia
        self._options = options
        self._owner = owner
        self._api = session.octavia_version
        self._floating = FloatingIps(session, owner)
        self._patience = Patience()

    async def find(self) -> list[LoadBalancer]:
        """The one in use comes first. There are more only if a request that timed out took effect late."""
        found = await self._octavia.tagged(identity_labels(self._owner))
        for balancer in found:
            require_known_format(balancer.labels, f"openstack: load balancer {balancer.id}")
        return sorted(found, key=lambda balancer: (balancer.is_bare, balancer.created_at, balancer.id))

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        if not (found := await self.find()):
            return None
        layout = await Layout.read(self._octavia, found[0])
        seen = self._describe(spec, layout, await self._floating.on(found[0]))
        return replace(seen, configured=False) if any(twin.is_bare for twin in found[1:]) else seen

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        found = await self.find()
        try:
            return await self._build(spec, found)
        except Refused as refusal:
            raise (await self._shut_out_clients(spec, found[0], refusal) if found else refusal) from None

    async def _shut_out_clients(
        self, spec: BalancerSpec, balancer: LoadBalancer, refusal: Refused
    ) -> Refused:
        """A refusal holds up every setting but these."""
        internal = unless_refused(lambda: asks_internal(spec))
        marked = holds(balancer.labels, CLOSE_IF_INTERNAL)
        exposed = await self._floating.on(balancer) if internal else None
        if exposed and marked:
            await self._floating.disconnect(exposed, keep=True)
        family = self._options.family
        ranges = None if balancer.is_ovn else unless_refused(lambda: allowed_cidrs(spec, family))
        listeners = await self._octavia.children(balancer, "listeners", list[Listener]) if ranges else ()
        changes = [
            Change("PUT", f"listeners/{listener.id}", {"listener": {"allowed_cidrs": ranges}})
            for listener in listeners
            if listener.made_by_lbsync and sorted(listener.allowed_cidrs or ()) != ranges
        ]
        if not (internal or marked):
            changes.append(tagging(balancer, [*(balancer.tags or ()), *as_tags(CLOSE_IF_INTERNAL)]))
        for change in changes:
            await self._octavia.change(balancer.id, change, self._patience)
        return with_exposure(refusal, closed=marked) if exposed else refusal

    async def _build(self, spec: BalancerSpec, found: list[LoadBalancer]) -> Balancer:
        balancer = next(iter(found), None)
        desired = self._desired(spec, balancer)
        floating = await self._floating.on(balancer)
        pinned = None if is_wanted(floating, desired) else await self._floating.pinned(desired)
        # Whatever state Octavia is in, an internal load balancer stops being public at once.
        if floating and desired.internal:
            await self._floating.disconnect(floating, keep=desired.keep_floating_ip)
            floating = None
        if balancer is None:
            await self._octavia.create(self._owner, desired.creation())
            if not (found := await self.find()):
                raise ProviderError("openstack: the new load balancer is not listed yet")
            desired = self._desired(spec, found[0])  # only now is the cloud's default driver known
        elif balancer.failed and balancer.is_bare and not floating:
            await self._octavia.delete(balancer, self._patience)
            raise ProviderError(
                f"openstack: Octavia failed to build load balancer {balancer.id}, so lbsync deleted it and "
                "will try again; if this repeats, check the subnet and flavor, or ask the cloud's operator"
            )
        layout = await self._lay_out(found[0].id, desired)
        # Last, so that it never leads to a listener that still lacks its source ranges.
        if not is_wanted(floating, desired):
            if floating:
                await self._floating.disconnect(floating, keep=desired.keep_floating_ip)
            await self._floating.connect(layout.balancer, pinned, desired)
            floating = await self._floating.on(layout.balancer)
        for twin in found[1:]:
            if twin.is_bare:
                await self._octavia.delete(twin, self._patience)
        return self._describe(spec, layout, floating)

    async def delete(self) -> None:
        # The floating IP goes first: while the load balancer exists, `list_owned` reports what is left.
        found = await self.find()
        await self._floating.release(found, keep=any(KEEP_FLOATING_IP in (lb.tags or ()) for lb in found))
        for balancer in found:
            await self._octavia.delete(balancer, self._patience)
        await self._octavia.delete_unlisted(self._owner, self._patience)

    def _desired(self, spec: BalancerSpec, balancer: LoadBalancer | None) -> Desired:
        return Desired(spec, self._options, balancer, self._api)

    async def _lay_out(self, balancer_id: str, desired: Desired) -> Layout:
        made: list[Change] = []
        while True:
            balancer = await self._octavia.settled(balancer_id, self._patience)
            layout = await Layout.read(self._octavia, balancer)
            if not (changes := list(layout.changes(desired))):
                return layout
            for change in changes:
                if change in made:
                    raise ProviderError(
                        f"openstack: Octavia accepted {change.method} {change.path} but failed to carry it "
                        f"out; see: openstack loadbalancer status show {balancer_id}"
                    )
                await self._octavia.change(balancer_id, change, self._patience)
                made.append(change)

    def _describe(self, spec: BalancerSpec, layout: Layout, floating: FloatingIp | None) -> Balancer:
        balancer = layout.balancer
        desired = unless_refused(lambda: self._desired(spec, balancer))
        configured = desired and unless_refused(
            lambda: (
                balancer.status in ("ACTIVE", "PENDING_UPDATE")
                and is_wanted(floating, desired)
                and not any(layout.changes(desired))
            )
        )
        # The private address is not to be published in place of a floating IP that is yet to come.
        awaited = balancer.is_bare or (desired and desired.floating_network_id and not desired.internal)
        address = floating.address if floating else None if awaited else balancer.vip_address
        proxied = any(b.pool.listeners and b.pool.protocol.startswith("PROXY") for b in layout.backends)
        return replace(
            membership(layout.backends),
            owner=self._owner,
            configured=bool(configured),
            ingress=[ingress(spec, address, proxied=proxied)] if address else [],
            warnings=list(desired.warnings(balancer)) if desired else (),
        )
