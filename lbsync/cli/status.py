"""`lbsync status`."""

import sys
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import click
from msgspec.structs import replace

from lbsync.app.loading import Loader
from lbsync.app.service_summary import is_reported_on
from lbsync.app.status_report import StatusReport, status_report
from lbsync.cli.base import ALL, NAMESPACE, READ_ONLY, SettingsCommand, only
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
    show = partial(_show, settings, show_all=show_all, watching=watch)
    redraws = sys.stdout.isatty() and not settings.as_json
    with closing(Loader(settings)) as loader:
        started = time.monotonic()
        show(report := _look(loader, key, namespace))
        shown: StatusReport | None = _timeless(report)
        while watch:
            # Each look lists the cluster, so a large one is asked less often.
            loader.wait(max(settings.interval, (time.monotonic() - started) * _REST_FACTOR if shown else 0))
            started = time.monotonic()
            try:
                report = _look(loader, key, namespace)
            except (ApiError, InputError) as error:
                note(f"Out of date, and trying again: {error}")
                shown = None
                continue
            if redraws or _timeless(report) != shown:
                show(report)
                shown = _timeless(report)
    return int(not all(each.is_well for each in report.services))


def _look(loader: Loader, key: str | None, namespace: str | None) -> StatusReport:
    with progress() as show:
        loader.read(show)
        return status_report(loader, loader.summaries(_chosen(loader, key, namespace), every_balancer=True))


def _timeless(report: StatusReport) -> StatusReport:
    """A newer reading that says the same is no change."""
    services = [replace(each, pool=each.pool and replace(each.pool, read_at=0)) for each in report.services]
    return replace(report, services=services)


def _chosen(loader: Loader, key: str | None, namespace: str | None) -> Sequence[Service]:
    scope, snapshot = loader.settings.scope, loader.snapshot

    def is_shown(service: Service) -> bool:
        return is_reported_on(service, scope) or snapshot.has_handover(service)

    if not key:
        return [each for each in snapshot.services if namespace in (None, each.namespace) and is_shown(each)]
    if not is_shown(service := snapshot.service(key, namespace)):
        raise InputError(
            f"lbsync does not look after {service.key} as the class {scope.class_name}; pass "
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
