"""One run of the command: consent, signals, and the report."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from lbsync.app.loading.cluster import read_snapshot
from lbsync.app.snapshot import Snapshot
from lbsync.app.verify_provider.scratch import CLASS, TrialOptions, design
from lbsync.app.verify_provider.steps import Report, Steps
from lbsync.app.verify_provider.trial import Trial, clean_up
from lbsync.engine.report.metrics import Metrics
from lbsync.engine.services.read_side import ReadSide
from lbsync.kube.client import ApiReader, connect
from lbsync.provider import load_provider
from lbsync.settings.groups import Settings
from lbsync.util.errors import InputError

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def verify(
    settings: Settings,
    snapshot: Snapshot | None,
    request: TrialOptions | None,
    show: Callable[[str], None],
    *,
    confirmed: bool,
    step_timeout: float,
) -> Report:
    """Without a request, it only deletes what earlier runs left. Without a snapshot, it lists the cluster."""
    if snapshot is None:
        async with connect(settings.access) as connection:
            snapshot = await read_snapshot(ApiReader(connection), settings)
    provider = load_provider(settings.required_provider(), settings.provider_options)
    try:
        cluster = settings.scope.cluster or snapshot.cluster_uid or "unnamed"
        scope = replace(settings.scope, cluster=cluster, class_name=CLASS)
        read = ReadSide(provider, settings.rules, scope, settings.engine, Metrics(), stale=lambda: False)
        read.cluster.replace_nodes(snapshot.nodes)
        scratch = design(request, snapshot, read) if request else None
        cleaning = f"delete each load balancer of the class {CLASS} in the cluster {cluster}."
        plan = scratch.plan if scratch else cleaning
        if not confirmed:
            raise InputError(f"this would {plan} Nothing has been done. To go ahead, add --yes.")
        show(f"This will {plan}")

        steps = Steps(provider, read, step_timeout, show)
        work = Trial(steps, scratch).run() if scratch else clean_up(steps, cluster)
        steps.report.signal = await _until_signalled(work, steps.stop, show)
        return steps.report
    finally:
        await provider.close()


async def _until_signalled(
    work: Coroutine[Any, Any, None], stop: asyncio.Event, show: Callable[[str], None]
) -> int | None:
    """The first signal skips to the clean-up, and a further Ctrl-C gives up on the step under way."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    caught: list[int] = []

    def on_signal(number: int) -> None:
        if not caught:
            stop.set()
            show("Stopping, and cleaning up. Press Ctrl-C again to give up on the step under way.")
        elif number == signal.SIGINT:
            task.cancel()
        caught.append(number)

    for number in _SIGNALS:
        loop.add_signal_handler(number, on_signal, number)
    try:
        with suppress(asyncio.CancelledError):
            await task
    finally:
        for number in _SIGNALS:
            loop.remove_signal_handler(number)
    return next(iter(caught), None)
