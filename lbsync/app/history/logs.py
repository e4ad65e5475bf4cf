"""A timeline from the controller's JSON log, however it was saved."""

import re
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from lbsync.app.history.timeline import Action, Entry, Query, Timeline, parse_time
from lbsync.core.model.events import HandoverStep
from lbsync.util.errors import InputError
from lbsync.util.files import read_bytes, to_text
from lbsync.util.phrases import plural

# kubectl, journalctl and container runtimes put their own words before a record.
_RECORD = re.compile(r'\{\s*"')
_POD = re.compile(r"\[pod/[^\]\s]{1,400}\]")
_OF_INTEREST = re.compile(
    r'"(?:backends\.(?:diff|held|no_diff)|balancer\.diff|node\.standing|handover\.step|started)"'
)


class _Listed(Struct, frozen=True):
    node: str
    reason: str
    hold: str = ""


class _Record(Struct, kw_only=True):
    event: str
    timestamp: str
    dry_run: bool | None = None
    service: str = ""
    add: list[_Listed] = []
    remove: list[_Listed] = []
    held: list[_Listed] = []
    add_count: int = 0
    remove_count: int = 0
    held_count: int = 0
    causes: dict[str, str] = {}
    node: str = ""
    action: str = ""
    reason: str = ""
    message: str = ""
    namespace: str = ""
    pod: str = ""
    services: tuple[str, ...] = ()


_RECORDS = msgspec.json.Decoder(_Record, strict=False)
_ACTIONS: dict[str, Action] = {"add": "add", "remove": "remove", "hold": "hold"}


def read_logs(names: Sequence[str], query: Query) -> Timeline:
    timeline = Timeline(query)
    for name in names:
        _LogReader(timeline, "standard input" if name == "-" else name).read(to_text(read_bytes(name)))
    return timeline


class _LogReader:
    def __init__(self, timeline: Timeline, name: str) -> None:
        self._timeline = timeline
        self._name = name
        self._dry_run: dict[str, bool] = {}
        """By pod. Not every record says, so the latest that did stands for the rest."""
        self._left_out = 0

    def read(self, text: str) -> None:
        broken, is_a_log = [], False
        for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
            start = _RECORD.search(line)
            is_a_log = is_a_log or bool(start and '"event"' in line and '"timestamp"' in line)
            if _OF_INTEREST.search(line) and (start or '"backends.' in line):
                try:
                    record = _RECORDS.decode(line[start.start() if start else 0 : line.rfind("}") + 1])
                    pod = _POD.search(line, 0, start.start() if start else 0)
                    self._take(record, parse_time(record.timestamp), pod[0] if pod else "")
                except (msgspec.DecodeError, ValueError, KeyError, RecursionError):
                    broken.append(number)
        if text.strip() and not is_a_log:
            raise InputError(
                f"{self._name} has no record of lbsync's JSON log, which has one on each line. "
                "Save what `lbsync run --log-format json` writes, as with kubectl logs or journalctl -o cat"
            )
        notes = self._timeline.notes
        if not is_a_log:
            notes.append(f"{self._name} is empty.")
        if broken:
            notes.append(
                f"{self._name}: {plural(len(broken), 'record')} could not be read, "
                f"the first on line {broken[0]}."
            )
        if self._left_out:
            notes.append(
                f"{self._name}: left out {plural(self._left_out, 'dry-run record')}, which changed nothing."
            )

    def _take(self, record: _Record, time: datetime, pod: str) -> None:
        if record.dry_run is not None or record.event == "backends.no_diff":
            self._dry_run[pod] = record.dry_run is not False
        if record.event not in ("backends.diff", "backends.held", "node.standing", "handover.step"):
            return
        if self._dry_run.get(pod):
            self._left_out += 1
        elif record.event == "node.standing":
            action = _ACTIONS[record.action]
            self._timeline.add(Entry(time, None, record.node, action, record.reason, record.message))
        elif record.event == "handover.step":
            self._timeline.add_step(_step(record, time))
        elif not record.service:
            raise ValueError("no service")
        else:
            self._take_backends(record, time)

    def _take_backends(self, record: _Record, time: datetime) -> None:
        lists: dict[Action, list[_Listed]] = {"add": record.add, "remove": record.remove, "hold": record.held}
        for action, listed in lists.items():
            for each in listed:
                cause = record.causes.get(each.node) or (each.hold and f"It would leave as {each.reason}.")
                self._timeline.add(
                    Entry(time, record.service, each.node, action, each.hold or each.reason, cause)
                )
        counted = record.add_count + record.remove_count + record.held_count
        if counted > len(record.add) + len(record.remove) + len(record.held):
            self._timeline.mark_cut(record.service, time)


def _step(record: _Record, time: datetime) -> HandoverStep:
    namespace, _, pod = record.pod.rpartition("/")  # release 0.2 logged both as one, and no node or Service
    return HandoverStep(
        time=time,
        namespace=record.namespace or namespace,
        pod=pod,
        node=record.node,
        services=record.services,
        reason=record.reason,
        message=record.message,
    )
