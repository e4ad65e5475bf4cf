"""What is in handover, for the commands."""

from lbsync.core.handover.names import HandoverNames
from lbsync.engine.handover.inventory import Inventory, read_inventory
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader
from lbsync.settings.groups import Settings

_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


async def read_handovers(api: ApiReader, settings: Settings) -> Inventory:
    options = settings.handover
    return await read_inventory(
        api, settings.scope.class_name, options.namespaces, options.sentinel_namespace or None
    )


async def read_handovers_in_progress(api: ApiReader, settings: Settings) -> Inventory:
    """Where handover is not set up, it is no error that pods may not be read."""
    try:
        return await read_handovers(api, settings)
    except ApiError as refusal:
        name = HandoverNames(settings.scope.class_name).configuration
        try:
            await api.get(f"{_WEBHOOKS}/{name}", "get validatingwebhookconfigurations")
        except ApiError as error:
            if error.status == 404:
                return Inventory()
        raise refusal from None
