"""`lbsync history`."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import click

from lbsync.app.history.timeline import Entry, Query, parse_time
from lbsync.app.snapshot import service_key
from lbsync.cli.base import ALL, NAMESPACE, SettingsCommand
from lbsync.cli.grouping import NODE_ITSELF, Row, print_grouped
from lbsync.cli.output import print_json, print_notes, print_text
from lbsync.core.model.events import HandoverStep
from lbsync.settings.groups import Settings
from lbsync.settings.table import CLUSTER, OUTPUT
from lbsync.util.durations import parse_duration
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first


def history(
    settings: Settings,
    node: str | None,
    service: str | None,
    since: str | None,
    logs: Sequence[str],
    namespace: str | None,
    show_all: bool,
) -> int:
    """Show when nodes joined and left load balancers, and why, and each step of a handover.

    It reads the cluster's Events, which last about an hour, or with --log the controller's saved log.
    """
    query = Query(
        node=(node or "").removeprefix("node/"),
        namespace=namespace or "",
        service=service_key(service, namespace) if service else "",
        since=_start(since) if since else None,
    )
    if logs:
        from lbsync.app.history.logs import read_logs

        timeline = read_logs(logs, query)
    else:
        from lbsync.app.history.events import read_events

        timeline = asyncio.run(read_events(settings.access, query))
    entries, steps, notes = timeline.entries(), timeline.steps(), list(timeline.notes)
    if timeline.cut:
        notes.append(
            f"A record names only so many nodes, so large changes of {join_first(sorted(timeline.cut), 3)} "
            "may have been cut short. A node's own standing is always told."
        )
    if settings.as_json:
        changes = [entry for entry in entries if entry.service]
        standing = [entry for entry in entries if not entry.service]
        print_json({"changes": changes, "standing": standing, "handovers": steps, "notes": notes})
    elif rows := [*map(_row, entries), *(row for step in steps for row in _step_rows(step, query))]:
        header = "TIME (UTC)", "SERVICE", "NODE", "CHANGE", "WHY"
        print_grouped(header, sorted(rows, key=lambda row: row.time), _line, show_all=show_all)
    else:
        print_text("No changes found.")
    print_notes(notes)
    return 0


def _start(since: str) -> datetime:
    try:
        if ":" in since:
            return parse_time(since)
        return datetime.fromtimestamp(max(0, time.time() - parse_duration(since)), UTC)
    except ValueError:
        raise InputError(
            f"--since: write {since[:40]!r} as a duration like 48h, or a time like 2025-03-01T22:00:00Z"
        ) from None


def _line(row: Row) -> Sequence[str]:
    return f"{datetime.fromtimestamp(row.time, UTC):%F %T}", row.service_names(), row.node_names(), *row.cells


def _row(entry: Entry) -> Row:
    why = f"{entry.reason}: {entry.message}" if entry.message else entry.reason
    cells = entry.action if entry.service else "standing", why
    return Row([entry.service or NODE_ITSELF], [entry.node], cells, entry.time.timestamp())


def _step_rows(step: HandoverStep, query: Query) -> list[Row]:
    cells = "handover", f"{step.reason}: Pod {step.namespace}/{step.pod}: {step.message}"
    services = [query.service] if query.service else step.services or ["(the pod)"]
    return [Row([service], [step.node], cells, step.time.timestamp()) for service in services]


command = SettingsCommand(
    "history",
    history,
    (OUTPUT, CLUSTER),
    (
        click.Option(["--node"], metavar="NAME", help="Only this node's changes."),
        click.Option(["--service"], metavar="NAMESPACE/NAME", help="Only this Service's changes."),
        click.Option(["--since"], metavar="DURATION|TIME", help="Only since then, such as 2h."),
        click.Option(
            ["--log", "logs"],
            multiple=True,
            type=click.Path(allow_dash=True, readable=False),
            metavar="FILE",
            help="Read a saved JSON log, or - for standard input, instead of Events. Repeatable.",
        ),
        NAMESPACE,
        ALL,
    ),
    (
        "lbsync history --node node-7 --since 2h",
        "kubectl -n lbsync logs -l app.kubernetes.io/name=lbsync --tail=-1 --prefix | lbsync history --log -",
    ),
)
