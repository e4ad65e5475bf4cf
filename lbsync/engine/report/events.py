"""Telling people about an object, in the log and as Events, without repeating and without waiting."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from itertools import count
from typing import Literal, NoReturn

import structlog
from msgspec.structs import replace

from lbsync.core.model.events import Event, EventReason, HandoverStep, NodeChange, Subject
from lbsync.core.model.objects import Service
from lbsync.kube.access import ApiError
from lbsync.util.phrases import join_first, printable
from lbsync.util.token_bucket import TokenBucket

log = structlog.get_logger()
Publish = Callable[[Event], None]

_REPEAT_AFTER = 600.0
_PER_REASON = 10
_EVENTS_PER_SECOND = 20
_LONGEST_MESSAGE = 1024
_MOST_CHANGES = 100
_MOST_WAITING = 10_000
_VERBS = {"add": "Added", "remove": "Removed", "hold": "Holding"}


def subject_of(service: Service) -> Subject:
    return Subject("Service", service.name, service.uid, service.namespace)


def describe(changes: Sequence[NodeChange], totals: dict[str, int] | None = None) -> str:
    """The last change of each node. `totals` counts by action, where `changes` are only the first few."""
    latest = {change.node: change for change in changes}.values() if totals is None else changes
    sentences = []
    for action, verb in _VERBS.items():
        if names := [f"{each.node} ({each.reason})" for each in latest if each.action == action]:
            sentences.append(f"{verb} {join_first(names, total=(totals or {}).get(action))}.")
    return printable(" ".join(sentences))[:_LONGEST_MESSAGE]


def _merged(earlier: Event | None, later: Event) -> Event:
    if earlier is None:
        return later
    changes = (earlier.changes + later.changes)[-_MOST_CHANGES:]
    return replace(
        later, message=describe(changes) if later.subject.namespace else later.message, changes=changes
    )


class _History:
    __slots__ = ("pace", "said", "waiting")

    def __init__(self) -> None:
        self.said: list[tuple[str, float]] = []
        self.pace = TokenBucket(rate=1 / 30, burst=_PER_REASON)
        self.waiting: Event | None = None


class Notifier:
    """Says the same thing at most every ten minutes, which keeps a lasting warning from expiring."""

    def __init__(self, publish: Publish = lambda event: None) -> None:
        self._publish = publish
        self._histories: dict[str, dict[str, _History]] = {}
        self._loop = asyncio.get_running_loop()

    def warn(self, service: Service, reason: EventReason, message: str) -> None:
        if self.say(subject_of(service), "Warning", reason, message):
            log.warning("service.warning", service=service.key, reason=reason, message=_clean(message))

    def say(
        self,
        subject: Subject,
        kind: Literal["Normal", "Warning"],
        reason: str,
        message: str,
        step: HandoverStep | None = None,
    ) -> bool:
        """Returns whether it was news."""
        now, history, message = self._loop.time(), self._history(subject, reason), _clean(message)
        if now < history.pace.ready_at or any(text == message and now < end for text, end in history.said):
            return False
        history.pace.spend(now)
        history.said = [*history.said[1 - _PER_REASON :], (message, now + _REPEAT_AFTER)]
        self._publish(Event(subject, kind, reason, message, step=step))
        return True

    def changed(self, event: Event) -> None:
        """A change is never left out, or the newest Event would mislead. Too many are sent as one, later."""
        history = self._history(event.subject, event.reason)
        due, history.waiting = history.waiting is None, _merged(history.waiting, event)
        if due and self._loop.time() >= history.pace.ready_at:
            self._flush(history)
        elif due:
            self._loop.call_at(history.pace.ready_at, self._flush, history)

    def forget(self, uid: str) -> None:
        self._histories.pop(uid, None)

    def _flush(self, history: _History) -> None:
        event, history.waiting = history.waiting, None
        if event:
            history.pace.spend(self._loop.time())
            self._publish(event)

    def _history(self, subject: Subject, reason: str) -> _History:
        histories = self._histories.setdefault(subject.uid, {})
        return histories.get(reason) or histories.setdefault(reason, _History())


def _clean(message: str) -> str:
    return printable(message[:_LONGEST_MESSAGE])[:_LONGEST_MESSAGE]


class EventRecorder:
    """Sends Events in the background, warnings first. When it falls far behind, a Service's changes merge."""

    def __init__(self, send: Callable[[Event], Awaitable[None]]) -> None:
        self._send = send
        self._warnings: deque[Event] = deque(maxlen=1000)
        self._others: OrderedDict[Hashable, Event] = OrderedDict()
        self._numbers = count()
        self._arrived = asyncio.Event()

    def publish(self, event: Event) -> None:
        if event.type == "Warning":
            self._warnings.append(event)
        elif event.changes and event.subject.namespace and len(self._others) > _EVENTS_PER_SECOND:
            key = event.subject.uid, event.reason
            self._others[key] = _merged(self._others.pop(key, None), event)
        else:
            self._others[next(self._numbers)] = event
        if len(self._others) > _MOST_WAITING:
            self._others.popitem(last=False)
        self._arrived.set()

    async def run(self) -> NoReturn:
        last_status = None
        while True:
            await self._arrived.wait()
            await asyncio.sleep(1 / _EVENTS_PER_SECOND)  # first, so that a sync's own writes go ahead
            event = self._warnings.popleft() if self._warnings else self._others.popitem(last=False)[1]
            if not (self._warnings or self._others):
                self._arrived.clear()
            try:
                await self._send(event)
                last_status = None
            except ApiError as error:
                if error.status != last_status:
                    log.warning("event.failed", about=event.subject.name, error=str(error))
                last_status = error.status
