"""`lbsync uninstall`."""

import asyncio
from typing import TYPE_CHECKING

import click

from lbsync.cli.base import ALL, PLACES, SettingsCommand, only
from lbsync.cli.output import fold, note, print_folded, print_json, print_notes, print_table, print_text
from lbsync.settings.groups import Settings
from lbsync.settings.table import CLUSTER, OUTPUT
from lbsync.util.phrases import plural

if TYPE_CHECKING:
    from lbsync.app.uninstall import Cleanup


def uninstall(settings: Settings, yes: bool, handover_only: bool, show_all: bool) -> int:
    """Remove what lbsync stored in the cluster, and keep the load balancers.

    Without --yes it only lists it. It refuses while a leader is alive, so stop the controller first.
    It exits with 1 if it refuses, or if something could not be removed.
    """
    from lbsync.app import uninstall as removal

    cleanup = asyncio.run(
        removal.uninstall(settings, apply=yes or handover_only, handover_only=handover_only)
    )
    if settings.as_json:
        print_json(cleanup)
    else:
        _print(cleanup, show_all)
    print_notes(cleanup.notes)
    if cleanup.leader:
        verdict = "lbsync: refusing to remove anything" if yes else "Note: --yes would refuse"
        way_out = "Stop the controller first. If you just have, try again once its Lease has expired."
        note(f"{verdict} while the leader {cleanup.leader} is alive. {way_out}")
    return int(bool(yes and cleanup.leader) or any(item.error for item in cleanup.items))


def _print(cleanup: "Cleanup", show_all: bool) -> None:
    if not cleanup.items:
        print_text("There is nothing to remove.")
        return
    shown, folded = fold(
        cleanup.items, lambda item: item.kind == "Service" and not item.error, show_all=show_all
    )
    rows = [
        (item.kind, item.name, f"failed: {item.error}" if item.error else ", ".join(item.remove))
        for item in shown
    ]
    if rows:
        print_table(("KIND", "NAME", "REMOVED" if cleanup.removed else "TO REMOVE"), rows)
    if folded:
        verb = "were" if cleanup.removed else "would be"
        print_folded(
            f"lbsync's finalizers, records and conditions {verb} removed from {len(folded)} Services"
        )
    print()
    if failed := sum(bool(item.error) for item in cleanup.items):
        print_text(f"{plural(failed, 'object')} could not be cleaned. Mend the cause, and run this again.")
    elif cleanup.removed:
        print_text("Done. The load balancers and their addresses stay, but no longer follow the nodes.")
    else:
        print_text(
            "Nothing was changed. With --yes these go, and the load balancers and their addresses stay."
        )


command = SettingsCommand(
    "uninstall",
    uninstall,
    (
        OUTPUT,
        CLUSTER,
        only("load-balancer-class", title="Which controller"),
        PLACES,
    ),
    (
        click.Option(["-y", "--yes"], is_flag=True, help="Remove it, rather than list it."),
        click.Option(
            ["--handover-only"],
            is_flag=True,
            help="Remove only handover's marks and sentinels, at once and leader or not. For a Helm hook.",
        ),
        ALL,
    ),
    ("lbsync uninstall", "lbsync uninstall --yes --load-balancer-class example.com/edge"),
)
