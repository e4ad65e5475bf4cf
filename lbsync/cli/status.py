"""`lbsync status`."""

import asyncio
import sys
import time
from collections.abc import Sequence

import click
from msgspec.structs import replace

from lbsync.app.loading import Loader, Wanted, open_loader
from lbsync.app.reported import is_reported_on
from lbsync.app.snapshot import Snapshot
from lbsync.app.status_report import StatusReport, status_report
from lbsync.cli.base import ALL, NAMESPACE, READ_ONLY, SettingsCommand, only
from lbsync.cli.choosing import find_services
from lbsync.cli.output import note, print_json, print_notes, progress
from lbsync.cli.status_tables import print_report
from lbsync.core.model.objects import Service
from lbsync.kube.access import ApiError
from lbsync.settings.groups import Settings
from lbsync.util.errors import InputError

_REST_FACTOR = 4


def status(settings: Settings, key: str | None, namespace: str | None, show_all: bool, watch: bool) -> int:
    """Show the leader, and whether each Service is synced and healthy.

    It names the members that fail their checks, and the removals and drains that wait. It
    exits with 1 if a Service is not well.
    """

    def choose(settings: Settings, snapshot: Snapshot) -> Wanted:
        return Wanted(_chosen(settings, snapshot, key, namespace), every_balancer=True)

    async def look(loader: Loader) -> StatusReport:
        with progress() as show:
            return status_report(await loader.load(choose, show))

    async def run() -> int:
        async with open_loader(settings) as loader:
            started, report = time.monotonic(), await look(loader)
            _show(settings, report, show_all=show_all, watching=watch)
            up_to_date = True
            while watch:
                # Each look lists the cluster, so a large one is asked less often.
                rest = (time.monotonic() - started) * _REST_FACTOR if up_to_date else 0
                await asyncio.sleep(max(settings.interval, rest))
                started, before = time.monotonic(), _timeless(report) if up_to_date else None
                try:
                    report, up_to_date = await look(loader), True
                except (ApiError, InputError) as error:
                    note(f"Out of date, and trying again: {error}")
                    up_to_date = False
                redraws = sys.stdout.isatty() and not settings.as_json
                if up_to_date and (redraws or _timeless(report) != before):
                    _show(settings, report, show_all=show_all, watching=True)
            return int(not all(each.is_well for each in report.services))

    return asyncio.run(run())


def _timeless(report: StatusReport) -> StatusReport:
    """A newer reading that says the same is no change."""
    services = [replace(each, pool=each.pool and replace(each.pool, read_at=0)) for each in report.services]
    return replace(report, services=services)


def _chosen(
    settings: Settings, snapshot: Snapshot, key: str | None, namespace: str | None
) -> Sequence[Service]:
    def is_shown(service: Service) -> bool:
        return is_reported_on(service, settings.scope) or snapshot.has_handover(service)

    if not key:
        return [each for each in snapshot.services if namespace in (None, each.namespace) and is_shown(each)]
    [service] = find_services(snapshot, [key], namespace)
    if not is_shown(service):
        raise InputError(
            f"lbsync does not look after {service.key} as the class {settings.scope.class_name}; pass "
            f"--load-balancer-class, or see what it would decide with: lbsync explain {service.key}"
        )
    return [service]


def _show(settings: Settings, report: StatusReport, *, show_all: bool, watching: bool) -> None:
    if settings.as_json:
        print_json(report)
    else:
        if watching:
            click.clear()
            print(f"--- {time.strftime('%FT%TZ', time.gmtime())}")
        print_report(report, settings.scope.class_name, show_all=show_all)
    sys.stdout.flush()
    print_notes(report.notes)


command = SettingsCommand(
    "status",
    status,
    (*READ_ONLY, only("interval", title="With --watch")),
    (
        click.Argument(["key"], required=False, metavar="[NAMESPACE/NAME]"),
        NAMESPACE,
        ALL,
        click.Option(["-w", "--watch"], is_flag=True, help="Keep looking, and show each change."),
    ),
    ("lbsync status", "lbsync status shop/web", "lbsync status -n shop --watch"),
)
