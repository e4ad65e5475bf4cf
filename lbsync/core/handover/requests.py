"""A request to let a pod go, and the answer that the pod's mark gives."""

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover.marks import Cause, Mark, Phase
from lbsync.core.handover.objects import Pod

WEBHOOK_PATH = "/admit/"
WEBHOOK_TIMEOUT = 3
REPLICA_SET_ACCOUNT = "system:serviceaccount:kube-system:replicaset-controller"
REPLICA_SET_USERS = (REPLICA_SET_ACCOUNT, "system:kube-controller-manager")
"""The second is every controller's name where they have no accounts of their own."""
CONTROLLER_USERS = (
    *REPLICA_SET_USERS,
    "system:serviceaccount:kube-system:statefulset-controller",
    "system:serviceaccount:kube-system:daemon-set-controller",
)
"""Those whose deletions the API server sends to the webhook."""

_NOTE_EVERY = 10.0
_LEADER_FIRST = 2.0  # at the deadline the leader releases the pod and reports it, unless there is none


class Request(Struct, frozen=True, kw_only=True):
    cause: Cause
    namespace: str
    name: str
    dry_run: bool = False
    pod: Pod | None = None
    """A deletion carries it."""
    user: str = ""


class Answer(Struct, frozen=True):
    held: bool
    detail: str
    """If held, what it waits for. Otherwise, why it is not held."""
    lossy: bool = False


def first_mark(pod: Pod, cause: Cause, waiting_for: str, now: float, timeout: float) -> Mark:
    return Mark(
        version=1,
        uid=pod.uid,
        cause=cause,
        phase=Phase.REPLACE,
        since=now,
        deadline=now + timeout,
        asked=now,
        waiting_for=waiting_for,
    )


def asked_again(mark: Mark, cause: Cause, now: float) -> Mark:
    """Most retries leave the mark as it is. Once its ReplicaSet deletes a pod, no budget applies to it."""
    if cause is Cause.DELETION:
        return replace(mark, cause=cause)
    return replace(mark, asked=now) if mark.cause is cause and now >= mark.asked + _NOTE_EVERY else mark


def answer_from(mark: Mark, now: float) -> Answer:
    if mark.phase is Phase.RELEASED:
        return Answer(False, "its handover is over")
    if now >= mark.deadline + _LEADER_FIRST:
        return Answer(False, "its handover has timed out", lossy=True)
    return Answer(True, mark.waiting_for)
