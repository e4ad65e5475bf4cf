"""`lbsync wait-drained`."""

import asyncio
import time
from collections.abc import Sequence

import click

from lbsync.cli.base import SettingsCommand
from lbsync.cli.output import note, print_advice, print_json, print_text
from lbsync.settings.groups import Settings
from lbsync.settings.table import CLUSTER, OUTPUT, PROVIDER, RULES, SCOPE, WAITING
from lbsync.util.phrases import join_first, plural, printable

_REPEAT_EVERY = 10.0


def wait_drained(settings: Settings, node: str) -> int:
    """Wait until no load balancer holds or drains a node.

    Run it between kubectl drain and the power-off, with the controller's provider options.
    It exits with 0 when the node is out, and with 1 at the time-out.
    """
    settings.required_provider()
    from lbsync.app.wait_drained import wait_until_drained
    from lbsync.core.plan.blockers import Blocker

    started = shown_at = time.monotonic()
    shown = ""

    def show(blockers: Sequence[Blocker]) -> None:
        nonlocal shown, shown_at
        waiting_for, now = (
            join_first([f"{each.service} ({each.reason})" for each in blockers]),
            time.monotonic(),
        )
        if waiting_for != shown or now > shown_at + _REPEAT_EVERY:
            note(f"{now - started:4.0f}s  waiting for {waiting_for}")
            shown, shown_at = waiting_for, now

    result = asyncio.run(wait_until_drained(settings, node, show))
    if settings.as_json:
        print_json({"node": node, "drained": not result.blockers, "blockers": result.blockers})
    elif result.blockers:
        print(f"Timed out: {printable(node)} is not drained.")
        for each in result.blockers:
            print(f"\n{printable(each.service)}: {each.reason}")
            print_text(each.message, "  ")
            print_advice(each.remedy, "  ")
    else:
        print(f"{node} is drained: it is in none of {plural(result.balancers, 'load balancer')}.")
    if result.of_other_classes:
        note(f"Warning: not read, since they have another class: {join_first(result.of_other_classes)}.")
    elif not result.balancers and not result.blockers:
        note("Warning: lbsync looks after no load balancer in this cluster.")
    return int(bool(result.blockers))


command = SettingsCommand(
    "wait-drained",
    wait_drained,
    (WAITING, PROVIDER, OUTPUT, CLUSTER, RULES, SCOPE),
    (click.Argument(["node"]),),
    (
        "kubectl drain node-7 --ignore-daemonsets && lbsync wait-drained node-7 --config lbsync.yaml",
        "lbsync wait-drained node-7 --provider aws --timeout 10m",
    ),
    leading=("timeout", "provider", "provider-option"),
)
