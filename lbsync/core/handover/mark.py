"""The mark: all the state of one handover, stored as JSON in an annotation on the held pod.

docs/drains.md draws the phases. This is a stored format: see docs/guarantees.md before changing it.
"""

from enum import StrEnum
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lbsync.util.phrases import printable

LONGEST_SENTENCE = 400
_PHASES_OF_VERSION_1 = {"replace": "wait", "drain": "drain", "released": "finish"}


class Cause(StrEnum):
    EVICTION = "eviction"
    DELETION = "deletion"


class Phase(StrEnum):
    WAIT = "wait"
    DRAIN = "drain"
    FINISH = "finish"


class Isolation(Struct, frozen=True):
    """What it takes to give a pod back to its ReplicaSet."""

    template_hash: str
    replica_set: str
    replica_set_uid: str


class Mark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Times are seconds since the epoch."""

    version: Literal[2]
    uid: str
    cause: Cause
    phase: Phase
    since: float
    deadline: float
    asked: float
    """The latest request, roughly."""
    generation: int = 0
    """Of the pod's controller, when that asked for the deletion."""
    grace: int | None = None
    """The grace period that an eviction asked for, which lbsync's own eviction repeats."""
    drainer: bool = False
    """Beside its controller, a drainer has asked for it too."""
    cordoned: bool = False
    """The node has been seen leaving, so an uncordon calls the handover off."""
    phase_at: float = 0.0

    gate: str = ""
    waiting_for: str = ""
    obstacle: str = ""
    """The object that is in the way, as kind/name."""
    obstacle_at: float = 0.0

    drains: tuple[str, ...] = ()
    """The names of the Services whose traffic is moved off the pod."""
    out_at: float | None = None
    """When the node had left the pools that lbsync writes."""
    show: bool = False
    """The EndpointSlices of `drains` are to show the pod as terminating."""
    shown_at: float | None = None

    forced: bool = False
    """It goes although that may lose requests."""
    isolation: Isolation | None = None
    replaced: dict[str, str | None] = {}
    """The annotations that lbsync has overwritten, with their earlier values."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def to(self, phase: Phase, now: float) -> "Mark":
        moved = replace(self, phase=phase, phase_at=now, gate="", obstacle="", obstacle_at=0.0)
        if phase is Phase.WAIT:
            return replace(moved, drains=(), out_at=None, show=False, shown_at=None)
        return moved

    def clamped(self, first_seen: float, timeout: float) -> "Mark":
        """A tenant can write any times, but cannot make a wait or a drain outlast the time-out."""
        since, waits = min(self.since, first_seen), 1 if self.phase is Phase.WAIT else 2
        return replace(self, since=since, deadline=min(self.deadline, since + waits * timeout))


def new_mark(uid: str, cause: Cause, now: float, timeout: float) -> Mark:
    return Mark(
        version=2, uid=uid, cause=cause, phase=Phase.WAIT, since=now, deadline=now + timeout, asked=now
    )


def read_mark(text: str | None, uid: str) -> Mark | None:
    """None unless it was written for this very pod, and not copied from a template or a backup."""
    try:
        mark = msgspec.convert(_migrated(msgspec.json.decode(text or "", type=dict[str, Any])), Mark)
    except (msgspec.DecodeError, RecursionError):
        return None
    if mark.uid != uid:
        return None
    texts = {
        name: printable(getattr(mark, name))[:LONGEST_SENTENCE]
        for name in ("gate", "waiting_for", "obstacle")
    }
    return replace(mark, **texts)


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had other names for the phases, and did not note when one began."""
    if fields.get("version") != 1:
        return fields
    phase = _PHASES_OF_VERSION_1.get(str(fields.get("phase")))
    return fields | {"version": 2, "phase": phase, "phase_at": fields.get("asked")}
