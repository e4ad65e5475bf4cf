"""Events, and their reasons. The reasons are public: see docs/reference.md."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

CHANGES_ANNOTATION = "lbsync.io/changes"
"""On an Event: its `NodeChange`s as a JSON list, for `lbsync history`."""
STEP_ANNOTATION = "lbsync.io/handover-step"
"""On an Event: its `HandoverStep` as JSON, likewise."""


class EventReason(StrEnum):
    CREATED = "Created"
    UPDATED = "Updated"
    DELETED = "Deleted"
    BACKENDS_CHANGED = "BackendsChanged"
    DRAINED = "Drained"
    BACKENDS_HELD = "BackendsHeld"
    STANDING_CHANGED = "StandingChanged"

    REFUSED = "Refused"
    INVALID_ANNOTATION = "InvalidAnnotation"
    UNKNOWN_ANNOTATION = "UnknownAnnotation"
    SYNC_FAILED = "SyncFailed"
    DELETE_FAILED = "DeleteFailed"
    TARGET_REJECTED = "TargetRejected"
    REMOVAL_HELD = "RemovalHeld"
    NO_BACKENDS = "NoBackends"
    STRANDED_ENDPOINTS = "StrandedEndpoints"
    OVER_TARGET_LIMIT = "OverTargetLimit"
    DRIFT_DETECTED = "DriftDetected"
    PAUSED = "Paused"
    UNMANAGED = "Unmanaged"
    ATTACH_REFUSED = "AttachRefused"
    ATTACH_NOT_FOUND = "AttachNotFound"
    ATTACH_CONFLICT = "AttachConflict"
    ATTACH_PENDING = "AttachPending"
    HEALTH_CHECK_MISMATCH = "HealthCheckMismatch"
    RECORD_LOST = "RecordLost"
    RECORD_IGNORED = "RecordIgnored"
    PROVIDER_WARNING = "ProviderWarning"
    NO_HEALTHY_BACKENDS = "NoHealthyBackends"
    UNHEALTHY_BACKENDS = "UnhealthyBackends"
    SHRINK_LIMIT_EXCEEDED = "ShrinkLimitExceeded"
    ADDRESS_NOT_PUBLISHED = "AddressNotPublished"


Notice = tuple[EventReason, str]
"""An Event's reason and message."""


class Subject(Struct, frozen=True):
    """The object of the core API group that an Event is about."""

    kind: str
    name: str
    uid: str
    namespace: str = ""


class NodeChange(Struct, frozen=True):
    time: str
    """In UTC, as RFC 3339 with microseconds."""
    node: str
    action: Literal["add", "remove", "hold"]
    reason: str
    message: str
    """Names the taint, label or condition behind it."""


class HandoverStep(Struct, frozen=True, kw_only=True):
    """The same on the pod's Event and on each of its Services'."""

    time: datetime
    namespace: str
    pod: str
    node: str
    services: tuple[str, ...]
    reason: str
    message: str


class Event(Struct, frozen=True):
    subject: Subject
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    changes: tuple[NodeChange, ...] = ()
    step: HandoverStep | None = None
