"""Finding the Lease of a class from outside the controller."""

from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.leases import Lease, leases_in
from lbsync.settings.groups import Settings


async def find_leases(api: ApiReader, settings: Settings) -> list[Lease]:
    """There is one for each namespace that a controller of this class has led from. Raises ApiError."""
    name = settings.scope.names.lease
    if namespace := settings.election and settings.election.namespace:
        lease = await get_one(api, leases_in(namespace), name)
        return [lease] if lease else []
    try:  # RBAC allows a list by name to a role that is limited to that name
        return (await list_all(api, leases_in(""), selectors={"fieldSelector": f"metadata.name={name}"}))[0]
    except ApiError as error:
        if error.status != 403:
            raise
        raise ApiError(f"{error}; or say where the Lease is with --leader-elect-namespace", 403) from None
