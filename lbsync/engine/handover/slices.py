"""Keeping the EndpointSlices of a namespace in step with the marks of its pods."""

from lbsync.core.handover.model import Pod
from lbsync.core.handover.timing import WEBHOOK_MISSING
from lbsync.core.model.objects import Slice
from lbsync.engine.handover.context import Context
from lbsync.engine.handover.interfaces import Pods
from lbsync.engine.handover.namespace import Namespace
from lbsync.kube.access import ApiError
from lbsync.kube.terminating import NO_WEBHOOK, uids_in


class Slices:
    def __init__(self, namespace: Namespace, context: Context, api: Pods) -> None:
        self._namespace, self._context, self._api = namespace, context, api
        self._failing_since: dict[str, float] = {}
        """By the pod's UID."""

    def outdated(self) -> dict[str, set[str]]:
        """By slice, the UIDs that it is to show as terminating, where it does not."""
        namespace, cluster = self._namespace, self._context.cluster
        shown: dict[str, dict[str, Pod]] = {}
        for pod in namespace.pods:
            if pod.mark and pod.mark.show and pod.uid not in namespace.not_shown:
                for service in pod.mark.drains:
                    shown.setdefault(f"{namespace.name}/{service}", {})[pod.name] = pod
        slices = [
            *self._context.services.annotated(namespace.name),
            *(s for k in shown for s in cluster.slices_of(k)),
        ]
        return {
            piece.key: uids
            for piece in slices
            if (uids := self._change(piece, shown.get(piece.service, {}))) is not None
        }

    async def write(self, key: str, uids: set[str]) -> None:
        """Raises ApiError. After a lasting failure, the planner learns of it through `not_shown`."""
        alive = {pod.uid for pod in self._namespace.pods if pod.alive}
        try:
            missed = await self._api.show(key, uids, alive)
        except ApiError as error:
            self._note_failure(set() if error.status in (404, 409) else uids, error)
            raise
        for uid in uids - missed:
            self._failing_since.pop(uid, None)
        if missed:
            self._note_failure(missed, ApiError(NO_WEBHOOK))
            raise ApiError(NO_WEBHOOK)

    def _change(self, piece: Slice, pods: dict[str, Pod]) -> set[str] | None:
        listed = [each for each in piece.endpoints if each.pod in pods]
        uids, annotation = (
            {pods[each.pod].uid for each in listed},
            dict(piece.shown).get(self._context.names.terminating),
        )
        in_step = uids == uids_in(annotation or "") and annotation != ""
        return (
            None if in_step and all(each.terminating or not pods[each.pod].alive for each in listed) else uids
        )

    def _note_failure(self, uids: set[str], error: ApiError) -> None:
        now = self._context.clock()
        for uid in uids:
            if now >= self._failing_since.setdefault(uid, now) + WEBHOOK_MISSING:
                self._namespace.not_shown[uid] = str(error)
