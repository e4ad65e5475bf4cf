"""What goes into a Service's status: its address, and lbsync's conditions."""

from lbsync.core.model.annotations import ATTACH
from lbsync.core.model.balancer import Balancer
from lbsync.core.model.events import EventReason
from lbsync.core.model.stored import OWNED_PREFIX
from lbsync.core.plan.balancers import may_be_anothers, passthrough_address
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.status import changed_conditions
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.turn import Turn, WriteSide
from lbsync.engine.services.write_check import WriteBlocked
from lbsync.kube.access import ApiError

_NO_IP_MODE = (
    "The API server dropped ipMode: Proxy, as it does before Kubernetes 1.30. Clients in the cluster will "
    "bypass the load balancer, which breaks the PROXY protocol."
)


async def publish_owned(turn: Turn, balancer: Balancer) -> None:
    await turn.write.services.publish(turn.state, balancer.ingress)
    wants_proxy = any(each.ip_mode == "Proxy" for each in balancer.ingress)
    if wants_proxy and any(each.ip and not each.ip_mode for each in turn.state.service.ingress):
        turn.warn((EventReason.PROVIDER_WARNING, _NO_IP_MODE))


async def publish_passthrough(turn: Turn, observed: Observed) -> None:
    """kube-proxy takes such a load balancer's packets only for an address in the Service's status."""
    service, intent, address = turn.state.service, turn.intent, passthrough_address(observed)
    if address and turn.read.scope.has_class(service):
        ips = {each.ip for each in address}
        # The address that it had before still gets traffic until that load balancer is let go.
        earlier = [
            each for each in service.ingress if each.ip not in ips and (intent.delete or intent.detach)
        ]
        await turn.write.services.publish(turn.state, [*address, *earlier])


async def publish_conditions(state: ServiceState, write: WriteSide) -> None:
    seen, status = state.seen, state.reported.status
    served = write.read.scope.serves(seen.service, seen.options) and not seen.leaving
    checked = status.problem or status.health is not None
    other_class = seen.service.class_name not in (None, write.read.scope.class_name)
    wanted = _speaks_for(state, write) and (served or (status.problem and not other_class)) and checked
    if not seen.service.conditions and may_be_anothers(seen, state.durable, write.read.scope):
        return
    if wanted and (changed := changed_conditions(seen.service, status)):
        try:
            await write.services.set_conditions(state, changed, ())
            state.conditions_cleared = False
        except WriteBlocked:
            pass  # the Service has changed, and that brings another turn
        except ApiError as error:
            write.reporter.events.warn(seen.service, EventReason.SYNC_FAILED, str(error))


async def clear_conditions(state: ServiceState, write: WriteSide) -> None:
    """Before the finalizer goes, or a crash would leave them behind. Only once: the next may be another's."""
    service = state.service
    if (
        service.conditions
        and not (state.seen.leaving or state.conditions_cleared)
        and _speaks_for(state, write)
    ):
        try:
            await write.services.set_conditions(state, (), [each.type for each in service.conditions])
            state.conditions_cleared = True
        except ApiError as error:
            write.reporter.events.warn(service, EventReason.SYNC_FAILED, str(error))


def _speaks_for(state: ServiceState, write: WriteSide) -> bool:
    """While a Service moves between classes, two instances look after it. The one that it names speaks."""
    if ATTACH in state.service.annotations:
        return state.seen.options.attach_class == write.read.scope.class_name
    owners = {each for each in state.service.finalizers if each.startswith(OWNED_PREFIX)}
    return not owners or write.services.names.owned in owners
