"""What lbsync stores on a pod that it holds: one label to watch for, and one annotation.

These are stored formats. See docs/compatibility.md before changing anything here.
"""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.model.annotations import PREFIX
from lbsync.core.model.stored import StoredNames
from lbsync.util.phrases import printable

OPT_IN_LABEL = f"{PREFIX}handover"
SENTINEL_NAMESPACE_ANNOTATION = f"{PREFIX}sentinel-namespace"
LONGEST_SENTENCE = 400


class HandoverNames:
    """The names that one class uses, so that two instances can hold the same pod."""

    def __init__(self, class_name: str) -> None:
        suffix = StoredNames(class_name).lease.removeprefix("lbsync-")
        self.mark = f"{PREFIX}handover-{suffix}"
        """Both the label and the annotation."""
        self.terminating = f"{PREFIX}terminating-{suffix}"
        """On an EndpointSlice: the UIDs of the pods to show as terminating, joined with commas."""
        self.sentinel = f"{PREFIX}sentinel-{suffix}"
        self.configuration = f"lbsync-handover-{suffix}"
        self.owner = f"lbsync-sentinel-{suffix}"
        """The Deployment and the DaemonSet that own the sentinels, and the ConfigMap of drained nodes."""


class Cause(StrEnum):
    EVICTION = "eviction"
    DELETION = "deletion"


class Phase(StrEnum):
    REPLACE = "replace"
    DRAIN = "drain"
    RELEASED = "released"


class Isolation(Struct, frozen=True):
    """What it takes to give a pod back to its ReplicaSet."""

    template_hash: str
    replica_set: str
    replica_set_uid: str


class Mark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Times are seconds since the epoch."""

    version: Literal[1]
    uid: str
    cause: Cause
    phase: Phase
    since: float
    deadline: float
    asked: float
    """The latest request, to within a few seconds."""
    waiting_for: str = ""
    cordoned: bool = False
    """The node has been seen cordoned, so an uncordon calls the handover off."""
    drains: tuple[str, ...] = ()
    """The names of the Services whose pools the node is to leave."""
    out_at: float | None = None
    """When it had left them all."""
    forced: bool = False
    """It was released although that may lose requests."""
    abandoned: bool = False
    """Nobody asks for this isolated pod any more, so it falls to lbsync to evict it."""
    isolation: Isolation | None = None
    replaced: dict[str, str | None] = {}
    """The annotations that lbsync has overwritten, with their earlier values."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def clamped(self, first_seen: float, timeout: float) -> "Mark":
        """A tenant can write any times, but cannot make a hold outlast the time-out."""
        since = min(self.since, first_seen)
        deadline = min(self.deadline, since + timeout)
        return replace(self, since=since, deadline=deadline)


_MARKS = msgspec.json.Decoder(Mark)


def read_mark(text: str | None, uid: str) -> Mark | None:
    """None unless it was written for this very pod, and not copied from a template or a backup."""
    try:
        mark = _MARKS.decode(text or "")
    except (msgspec.DecodeError, RecursionError):
        return None
    if mark.uid != uid:
        return None
    return replace(mark, waiting_for=printable(mark.waiting_for)[:LONGEST_SENTENCE])
