"""`lbsync verify-provider`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import click

from lbsync.app.loading.files import Files
from lbsync.cli.base import FILES, SettingsCommand
from lbsync.cli.output import note, print_json, print_table, print_text, progress
from lbsync.settings import values
from lbsync.settings.groups import Settings
from lbsync.settings.table import CLUSTER, OUTPUT, PROVIDER, RULES, SCOPE
from lbsync.util.durations import parse_duration

_PORT = click.IntRange(1, 65535)


def verify_provider(
    settings: Settings,
    nodes: Sequence[str],
    yes: bool,
    attach: str | None,
    port: int,
    node_port: int | None,
    annotations: Sequence[tuple[str, str]],
    step_timeout: float,
    clean_up: bool,
    files: Sequence[str],
) -> int:
    """Try the provider on a scratch load balancer in your account.

    It creates one, adds these nodes, waits until they are healthy, drains the first, and deletes it, also
    after Ctrl-C. Without --yes, it only says what it would create. It exits with 1 if a step fails.
    """
    if clean_up and (nodes or attach):
        raise click.UsageError("--clean-up takes no nodes and no --attach.")
    if not (clean_up or nodes):
        raise click.UsageError("Name the nodes to add to the scratch load balancer; two are best.")
    provider = settings.required_provider()
    from lbsync.app.verify_provider.run import verify
    from lbsync.app.verify_provider.scratch import TrialOptions

    with progress() as show:
        saved = Files(files, show).snapshot if files else None
    trial = TrialOptions(
        nodes=nodes, port=port, node_port=node_port, attach=attach, annotations=dict(annotations)
    )
    work = verify(
        settings, saved, None if clean_up else trial, _show, confirmed=yes, step_timeout=step_timeout
    )
    report = asyncio.run(work)
    if settings.as_json:
        outcome = {"provider": provider, "passed": report.passed, "leftBehind": report.left_behind}
        print_json(outcome | {"steps": report.steps, "warnings": report.warnings})
    else:
        rows = [(step.name, step.result, f"{step.seconds:.1f}s", step.message) for step in report.steps]
        print_table(("STEP", "RESULT", "TIME", "DETAILS"), rows)
        for warning in report.warnings:
            print_text(f"Warning: {warning}")
        print("Interrupted." if report.signal else "Passed." if report.passed else "Failed.")
    if report.left_behind and attach:
        note(f"The nodes may still be in the pool {attach}. Remove them by hand.")
    elif report.left_behind:
        note(
            "The scratch load balancer may still exist. Run this again with --clean-up in place of the nodes."
        )
    return 128 + report.signal if report.signal else int(not report.passed)


def _show(message: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the clean-up
        note(message)


command = SettingsCommand(
    "verify-provider",
    verify_provider,
    (PROVIDER, OUTPUT, CLUSTER, RULES, SCOPE),
    (
        click.Argument(["nodes"], nargs=-1),
        click.Option(["--yes"], is_flag=True, help="Go ahead."),
        click.Option(["--attach"], metavar="POOL", help="Use this spare, empty pool, and create nothing."),
        click.Option(
            ["--port"],
            type=_PORT,
            default=18080,
            metavar="PORT",
            help="The listener's port. [default: 18080]",
        ),
        click.Option(
            ["--node-port"],
            type=_PORT,
            metavar="PORT",
            help="Where it leads. Without it, an unused node port.",
        ),
        click.Option(
            ["--annotation", "annotations"],
            type=values.option,
            multiple=True,
            metavar="KEY=VALUE",
            help="One of the provider's Service annotations. Repeatable.",
        ),
        click.Option(
            ["--step-timeout"],
            type=parse_duration,
            default="10m",
            metavar="DURATION",
            help="The longest that one step may take. [default: 10m]",
        ),
        click.Option(["--clean-up"], is_flag=True, help="Only delete what earlier runs left behind."),
        FILES,
    ),
    (
        "lbsync verify-provider node-1 node-2 --config lbsync.yaml",
        "lbsync verify-provider node-1 node-2 --provider hetzner --provider-option location=fsn1 --yes",
    ),
)
