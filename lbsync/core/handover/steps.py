"""What the leader is to write next about one held pod or sentinel."""

import math

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover.gates import Wait
from lbsync.core.handover.mark import LONGEST_SENTENCE, Mark, Phase
from lbsync.core.handover.model import OwnerReference, Pod
from lbsync.core.handover.reasons import HandoverReason
from lbsync.util.durations import format_duration

Note = tuple[HandoverReason, str]
"""An Event's reason and message."""


class Step(Struct, frozen=True, kw_only=True):
    pod: Pod
    mark: Mark | None
    """None calls the handover off."""
    notes: tuple[Note, ...] = ()
    adopter: OwnerReference | None = None
    """The Deployment that takes the pod over from its ReplicaSet."""
    lifetime: int | None = None
    """Its `activeDeadlineSeconds`, so that the kubelet ends an isolated pod even if lbsync is gone."""
    remove: bool = False
    """lbsync evicts or deletes the pod."""
    again_at: float = math.inf

    @property
    def writes(self) -> bool:
        return self.mark != self.pod.mark or self.lifetime is not None

    def saying(self, reason: HandoverReason, message: str) -> "Step":
        return replace(self, notes=(*self.notes, (reason, message)))


def waiting(step: Step, gate: str, wait: Wait, now: float) -> Step:
    mark = step.mark
    assert mark
    since = mark.obstacle_at if (mark.gate, mark.obstacle) == (gate, wait.obstacle) else now
    sentence = wait.waiting_for[:LONGEST_SENTENCE]
    if wait.warning and sentence != mark.waiting_for:
        step = step.saying(HandoverReason.NO_REPLACEMENT, f"{wait.warning} It waits for {sentence}.")
    noted = replace(mark, gate=gate, waiting_for=sentence, obstacle=wait.obstacle, obstacle_at=since)
    times = (wait.until, wait.look_at, mark.deadline)
    return replace(step, mark=noted, again_at=min((at for at in times if at > now), default=math.inf))


def finished(step: Step, now: float, reason: HandoverReason, message: str) -> Step:
    assert step.mark
    forced = reason is not HandoverReason.RELEASED
    mark = replace(step.mark.to(Phase.FINISH, now), forced=forced, waiting_for="the pod to go")
    return replace(step, mark=mark).saying(reason, message)


def timed_out(step: Step, now: float) -> Step:
    assert step.mark
    limit = format_duration(round(step.mark.deadline - step.mark.since))
    message = (
        f"It may go after {limit}, which can lose requests. It still waited for {step.mark.waiting_for}."
    )
    return finished(step, now, HandoverReason.TIMED_OUT, message)


def called_off(pod: Pod, why: str) -> Step:
    return Step(pod=pod, mark=None).saying(
        HandoverReason.UNDONE, f"The handover is called off, because {why}."
    )
