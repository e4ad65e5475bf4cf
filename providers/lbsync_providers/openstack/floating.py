"""The floating IP in front of an owned load balancer. Only one that lbsync made is ever deleted."""

from msgspec import to_builtins

from lbsync.provider import Owner, Refused
from lbsync_providers._kit.errors import ignoring
from lbsync_providers._kit.ownership import FORMAT, identity_labels
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.openstack.desired import Desired
from lbsync_providers.openstack.model import FloatingIp, LoadBalancer
from lbsync_providers.openstack.session import Session


def is_wanted(current: FloatingIp | None, desired: Desired) -> bool:
    if desired.internal:
        return current is None
    if pinned := desired.spec.load_balancer_ip:
        return current is not None and current.address == pinned
    if current:
        desired.require_floating_network(current.floating_network_id)
    return current is not None or not desired.floating_network_id


class FloatingIps:
    """Those of one Service."""

    def __init__(self, session: Session, owner: Owner) -> None:
        self._session = session
        self._owner = owner
        # Neutron takes a description in the request that creates. Tags may need a second one.
        self._mark = " ".join([f"lbsync/{FORMAT}", *identity_labels(owner).values()])

    async def on(self, balancer: LoadBalancer | None) -> FloatingIp | None:
        if not (balancer and balancer.vip_port_id):
            return None
        return next(iter(await self._list(port_id=balancer.vip_port_id)), None)

    async def pinned(self, desired: Desired) -> FloatingIp | None:
        """The free floating IP that `loadBalancerIP` names. Raises Refused unless the Service may have it."""
        if desired.internal or not (address := desired.spec.load_balancer_ip):
            return None
        found = next(iter(await self._list(floating_ip_address=address)), None)
        if not (found and found.description == self._mark):
            desired.options.allowed.require(desired.spec.owner, "loadBalancerIP", address)
        if found is None:
            raise Refused(f"loadBalancerIP: the project has no floating IP {address}; allocate it first")
        if found.port_id:
            raise Refused(f"loadBalancerIP: floating IP {address} is in use; free it, or choose another")
        return found

    async def connect(self, balancer: LoadBalancer, pinned: FloatingIp | None, desired: Desired) -> None:
        fields = {"port_id": balancer.vip_port_id}
        loose = [ip for ip in await self._made() if not ip.port_id]
        if chosen := pinned or next(iter(loose), None):
            await self._update(chosen, fields)
        else:
            fields |= {"floating_network_id": desired.floating_network_id, "description": self._mark}
            await self._session.request("network", "POST", "floatingips", {"floatingip": fields})

    async def disconnect(self, ip: FloatingIp, *, keep: bool) -> None:
        if ip.description == self._mark and not keep:
            with ignoring(404):
                await self._session.request("network", "DELETE", f"floatingips/{ip.id}")
        else:
            await self._update(ip, {"port_id": None})

    async def release(self, balancers: list[LoadBalancer], *, keep: bool) -> None:
        """Before the load balancers go. Neutron itself frees any other floating IP when their ports do."""
        ports = {None, *(balancer.vip_port_id for balancer in balancers)}
        for ip in await self._made():
            if keep or ip.port_id not in ports:  # someone has put it to another use
                await self._update(
                    ip, {"description": f"Kept from {self._owner.namespace}/{self._owner.name}"}
                )
            else:
                await self.disconnect(ip, keep=False)

    async def _made(self) -> list[FloatingIp]:
        return await self._list(description=self._mark)

    async def _update(self, ip: FloatingIp, fields: Json) -> None:
        await self._session.request("network", "PUT", f"floatingips/{ip.id}", {"floatingip": fields})

    async def _list(self, **filters: str) -> list[FloatingIp]:
        if "network" not in self._session.roots:
            return []
        project_id = self._session.project_id
        found = await self._session.list(
            "network", "floatingips", list[FloatingIp], project_id=project_id, **filters
        )
        # Neutron can be set to ignore filters that it does not know.
        return [ip for ip in found if holds(to_builtins(ip), filters)]
