"""Telling people about handovers: the log, Events and counters."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import structlog

from lbsync.core.handover.mark import Phase
from lbsync.core.handover.model import Pod
from lbsync.core.handover.reasons import WARNINGS, HandoverReason
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.steps import Step
from lbsync.core.model.events import HandoverStep, Subject
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.report.events import Notifier, subject_of

log = structlog.get_logger()
_REMEMBERED_FOR = 600.0


class HandoverReporter:
    def __init__(self, events: Notifier, metrics: HandoverMetrics) -> None:
        self._events = events
        self._metrics = metrics
        self._troubles: set[str] = set()

    def say(self, pod: Pod, services: Sequence[ServiceView], reason: HandoverReason, message: str) -> None:
        warns, keys = reason in WARNINGS, tuple(each.service.key for each in services)
        fields: dict[str, Any] = {
            "namespace": pod.namespace,
            "pod": pod.name,
            "node": pod.node,
            "services": keys,
        }
        step = HandoverStep(time=datetime.now(UTC), reason=reason, message=message, **fields)
        (log.warning if warns else log.info)("handover.step", reason=reason, **fields, message=message)
        about = {subject_of(each.service): f"Pod {pod.name}: {message}" for each in services}
        if pod.uid:
            about[Subject("Pod", pod.name, pod.uid, pod.namespace)] = message
        for subject, text in about.items():
            if self._events.say(subject, "Warning" if warns else "Normal", reason, text, step):
                asyncio.get_running_loop().call_later(_REMEMBERED_FOR, self._events.forget, subject.uid)

    def step(self, kind: str, step: Step, services: Sequence[ServiceView]) -> None:
        for reason, message in step.notes:
            self.say(step.pod, services, reason, message)
        before = step.pod.mark.phase if step.pod.mark else None
        if step.mark is None:
            self.finished(kind, "undone")
        elif any(reason is HandoverReason.TIMED_OUT for reason, _ in step.notes):
            self._metrics.timeouts.labels(kind).inc()
            self.finished(kind, "timeout")
        elif step.mark.phase is Phase.FINISH and before is not Phase.FINISH:
            self.finished(kind, "forced" if step.mark.forced else "completed")

    def finished(self, kind: str, outcome: str) -> None:
        self._metrics.finished.labels(kind, outcome).inc()

    def trouble(self, error: str) -> None:
        """Logs a lasting failure once a minute."""
        if error not in self._troubles:
            log.warning("handover.failed", error=error)
            self._troubles.add(error)
            asyncio.get_running_loop().call_later(60, self._troubles.discard, error)
