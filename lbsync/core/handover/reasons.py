"""The reasons of handover's Events. They are public: see docs/drains.md."""

from enum import StrEnum


class HandoverReason(StrEnum):
    STARTED = "HandoverStarted"
    SURGING = "HandoverSurging"
    DRAINING = "HandoverDraining"
    RELEASED = "HandoverReleased"
    UNDONE = "HandoverUndone"

    NO_REPLACEMENT = "HandoverNoReplacement"
    INTERRUPTED = "HandoverInterrupted"
    TIMED_OUT = "HandoverTimedOut"
    FAILED = "HandoverFailed"


WARNINGS = frozenset(
    {
        HandoverReason.NO_REPLACEMENT,
        HandoverReason.INTERRUPTED,
        HandoverReason.TIMED_OUT,
        HandoverReason.FAILED,
    }
)
