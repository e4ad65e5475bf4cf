"""`lbsync run`."""

import signal
import sys

from lbsync.cli.base import SettingsCommand
from lbsync.settings.groups import Settings
from lbsync.settings.table import (
    CLUSTER,
    COMPARE,
    CONTROLLER,
    ELECTION,
    HANDOVER,
    HANDOVER_FILES,
    LOGS,
    PROVIDER,
    RULES,
    SCOPE,
)
from lbsync.util.errors import InputError


def run(settings: Settings) -> int:
    """Run the controller.

    With --handover-address and no --provider, it runs handover alone, behind others' load balancers.
    It exits with 0 on SIGTERM, with 1 if it loses leadership, and with 2 for bad settings.
    """
    if settings.compare and not settings.dry_run:
        raise InputError("--compare only shows differences, so it needs --dry-run")
    if not (settings.compare or (settings.handover.address and not settings.dry_run)):
        settings.required_provider()
    if settings.handover.hold_nodes and not (settings.provider or settings.dry_run):
        raise InputError("--hold-nodes needs --provider, since it waits for the pools that lbsync writes")
    if (settings.handover.address or settings.handover.hold_nodes) and not settings.dry_run:
        from lbsync.app.handover_secrets import check_options

        check_options(settings.handover)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the event loop takes over
    import asyncio

    from lbsync.app import daemon
    from lbsync.app.logs import configure_logs

    configure_logs(settings.log_format, settings.log_level)
    return asyncio.run(daemon.run(settings))


command = SettingsCommand(
    "run",
    run,
    (PROVIDER, CONTROLLER, COMPARE, SCOPE, RULES, HANDOVER, HANDOVER_FILES, CLUSTER, ELECTION, LOGS),
    (),
    (
        "lbsync run --dry-run --compare upstream",
        "lbsync run --provider webhook --provider-option url=http://127.0.0.1:8080",
        "lbsync run --handover-address :10271 --handover-secrets /etc/lbsync/handover",
        "lbsync run --config /etc/lbsync/config.yaml",
    ),
    leading=("provider", "provider-option", "dry-run", "compare", "allow-attach", "handover-address"),
)
