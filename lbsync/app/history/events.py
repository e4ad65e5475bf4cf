"""A timeline from the cluster's Events."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from lbsync.app.history.timeline import Entry, Query, Timeline, parse_time
from lbsync.core.model.events import CHANGES_ANNOTATION, STEP_ANNOTATION, HandoverStep, NodeChange
from lbsync.kube.access import Access, ApiError
from lbsync.kube.client import ApiReader, connect
from lbsync.kube.listing import list_all
from lbsync.kube.resources.past_events import PastEvent, events_in
from lbsync.util.phrases import plural

_NODE_EVENTS_IN = "default"
_MOST_AT_ONCE = 20
_MOST_IN_AN_EVENT = 100
_USUAL_LIFETIME = timedelta(hours=1)
_CHANGES = msgspec.json.Decoder(list[NodeChange])


async def read_events(access: Access, query: Query) -> Timeline:
    timeline = Timeline(query)
    namespace = query.service.partition("/")[0] or query.namespace
    async with connect(access) as connection:
        api = ApiReader(connection)
        events = await _list_events(api, namespace)
        if query.node and namespace not in ("", _NODE_EVENTS_IN):
            try:
                events += await _list_events(api, _NODE_EVENTS_IN, "involvedObject.kind=Node")
            except ApiError as error:
                if error.status != 403:
                    raise
                timeline.notes.append(f"The node's own Events are left out: {error}")
    unreadable = 0
    for event in events:
        try:
            _add_changes(timeline, event)
            _add_step(timeline, event)
        except (msgspec.DecodeError, ValueError, RecursionError):
            unreadable += 1
    if unreadable:
        timeline.notes.append(f"{plural(unreadable, 'Event')} could not be read.")
    if not query.since or query.since < datetime.now(UTC) - _USUAL_LIFETIME - timedelta(minutes=1):
        oldest = min((event.time for event in events), default=None)
        left = f"the oldest of lbsync's is from {oldest}" if oldest else "none of lbsync's is left"
        timeline.notes.append(
            f"Events expire, by default after an hour, and {left}. "
            "For anything earlier, give the controller's saved log with --log FILE."
        )
    return timeline


async def _list_events(api: ApiReader, namespace: str, *fields: str) -> list[PastEvent]:
    selector = ",".join(("source=lbsync", *fields))
    return (await list_all(api, events_in(namespace), selectors={"fieldSelector": selector}))[0]


def _add_changes(timeline: Timeline, event: PastEvent) -> None:
    if event.kind == "Service":
        service = f"{event.namespace}/{event.name}"
    elif (event.kind, event.namespace) == ("Node", _NODE_EVENTS_IN):
        service = None
    else:
        return
    changes = _CHANGES.decode(event.annotations.get(CHANGES_ANNOTATION) or "[]")
    entries = [Entry(parse_time(c.time), service, c.node, c.action, c.reason, c.message) for c in changes]
    for entry in entries:
        timeline.add(entry)
    at_once = Counter((each.time, each.action) for each in changes)
    if service and (len(changes) >= _MOST_IN_AN_EVENT or _MOST_AT_ONCE in at_once.values()):
        timeline.mark_cut(service, min(entry.time for entry in entries))


def _add_step(timeline: Timeline, event: PastEvent) -> None:
    if text := event.annotations.get(STEP_ANNOTATION):
        step = msgspec.json.decode(text, type=HandoverStep)
        # Anyone who may write Events in one namespace must not be able to speak for another.
        if {step.namespace, *(key.partition("/")[0] for key in step.services)} == {event.namespace}:
            timeline.add_step(replace(step, time=parse_time(step.time.isoformat())))
