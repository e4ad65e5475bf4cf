"""Writing to a Service: its finalizers, its record and its status. A standby only remembers."""

from collections.abc import Awaitable, Sequence

from msgspec.structs import replace

from lbsync.core.model.balancer import Ingress
from lbsync.core.model.objects import Condition, Service
from lbsync.core.model.stored import NO_RECORD, Record
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.services.state import ServiceState
from lbsync.engine.services.write_check import Blocked, WriteBlocked
from lbsync.kube.access import ApiError
from lbsync.kube.writer import ServicePatcher
from lbsync.util.addresses import canonical_ip


class ServiceWriter:
    def __init__(self, read: ReadSide, patcher: ServicePatcher) -> None:
        self.names = read.scope.names
        self._read = read
        self._patcher = patcher

    def remember(self, state: ServiceState) -> None:
        """Takes in what is stored on the Service, in case someone wipes it."""
        state.durable = self._read.shared.durable(state)

    def forget_pools(self, state: ServiceState) -> None:
        state.durable = replace(state.durable, record=NO_RECORD)

    def released(self, state: ServiceState) -> None:
        state.durable = replace(state.durable, released=True)

    async def save(self, state: ServiceState, record: Record, *, add: str = "", remove: str = "") -> bool:
        """Stores the record, and adds or removes a finalizer. Returns whether that took a request."""
        service = state.service
        adds = [add] if add and add not in service.finalizers else []
        removes = [remove] if remove in service.finalizers else []
        bound = (
            record
            if record == NO_RECORD
            else replace(record, cluster=self._read.scope.cluster, uid=service.uid)
        )
        needed = bool(adds or removes or bound != state.seen.stored) and self._may_write(state)
        if needed:
            notes = {} if bound == state.seen.stored else {self.names.record: bound.encode()}
            reply = await self._write(state, self._patcher.mark(service, adds, removes, notes))
            lost_finalizer = add and add not in reply.finalizers
            if lost_finalizer or (notes and not _has_record(reply, self.names.record, bound)):
                raise ApiError(
                    "the Service did not keep lbsync's finalizer or annotation; is a webhook removing it?"
                )
        elif state.seen.vanished and add:
            raise WriteBlocked(Blocked.SERVICE_CHANGED)
        may_own = add == self.names.owned or (state.durable.may_own and remove != self.names.owned)
        state.durable = replace(state.durable, record=record, may_own=may_own)
        return needed

    async def publish(self, state: ServiceState, ingress: Sequence[Ingress]) -> None:
        wanted = [_as_kubernetes_takes_it(each) for each in ingress if each.ip or each.hostname]
        shown = state.service.ingress
        if not self._may_write(state) or (len(shown) == len(wanted) and all(map(_shows, shown, wanted))):
            return
        await self._write(state, self._patcher.publish(state.service, wanted))

    async def set_conditions(
        self, state: ServiceState, put: Sequence[Condition], drop: Sequence[str]
    ) -> None:
        if self._may_write(state):
            await self._write(state, self._patcher.set_conditions(state.service, put, drop))

    def _may_write(self, state: ServiceState) -> bool:
        return not (state.seen.vanished or self._read.standby)

    async def _write(self, state: ServiceState, request: Awaitable[Service]) -> Service:
        try:
            reply = await request
        except ApiError as error:
            raise WriteBlocked(Blocked.SERVICE_CHANGED) if _is_overtaken(error) else error from None
        self._read.store.written(state, reply)
        return reply


def _has_record(service: Service, annotation: str, record: Record) -> bool:
    try:
        return service.record(annotation) == record
    except ValueError:
        return False


def _is_overtaken(error: ApiError) -> bool:
    """The Service changed or went, and the watch is about to say so."""
    replaced = "metadata.uid" in str(error) or "being deleted" in str(error)
    return error.status in (404, 409) or (error.status == 422 and replaced)


def _as_kubernetes_takes_it(ingress: Ingress) -> Ingress:
    if not ingress.ip:
        return Ingress(hostname=ingress.hostname)
    ip = canonical_ip(ingress.ip) or ingress.ip  # the API server's refusal names it, and becomes an Event
    return Ingress(ip=ip, hostname=ingress.hostname or None, ip_mode=ingress.ip_mode or None)


def _shows(shown: Ingress, wanted: Ingress) -> bool:
    """The API server defaults `ipMode` to VIP, or before 1.30 drops it."""
    same_mode = shown.ip_mode is None or shown.ip_mode == (wanted.ip_mode or "VIP")
    return (shown.ip, shown.hostname) == (wanted.ip, wanted.hostname) and same_mode
