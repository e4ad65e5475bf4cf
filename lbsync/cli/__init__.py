"""The command line. Each command imports what it needs when it runs, so that offline ones start fast."""

import os
import sys
from collections.abc import Sequence

import click

from lbsync.cli import (
    account,
    completion,
    doctor,
    explain,
    handover_setup,
    history,
    plan,
    preflight,
    run,
    status,
    uninstall,
    verify_provider,
    wait_drained,
)
from lbsync.kube.access import ApiError
from lbsync.provider import ProviderError
from lbsync.util.errors import InputError
from lbsync.util.phrases import printable

_SECTIONS = {
    "Look, without changing anything": (
        *(status.command, history.command, plan.command),
        *(explain.command, preflight.command, doctor.command),
    ),
    "Operate": (run.command, wait_drained.command),
    "Set up": (
        *(account.command, handover_setup.command, verify_provider.command),
        *(uninstall.command, completion.command),
    ),
}
_EXAMPLES = """\b
Examples:
  lbsync plan --compare upstream      where lbsync would differ from the present controller
  lbsync status                       whether each load balancer is synced and healthy
  lbsync history --node node-7        when and why node-7 left
  lbsync explain node/node-7          what its drain waits for, and the way out
  lbsync explain shop/web             why, node by node
  lbsync preflight node-7             what draining node-7 would break
  lbsync doctor                       look for causes of lost traffic
  lbsync run --dry-run --compare upstream
"""


class _Root(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, flags may come before the command's name."""
        position = next((n for n, word in enumerate(args) if word in self.commands), 0)
        if position and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
            args = [args[position], *args[:position], *args[position + 1 :]]
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:12}", each.get_short_help_str(80)) for each in commands])


@click.group(
    cls=_Root,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="lbsync", prog_name="lbsync", message="%(prog)s %(version)s")
def root() -> None:
    """Decides by endpoints which nodes back each load balancer, and keeps the load balancer in step."""


def main(arguments: Sequence[str] | None = None, name: str = "lbsync") -> int:
    try:
        code = root.main(arguments, name, complete_var=completion.VARIABLE, standalone_mode=False)
        sys.stdout.flush()
        return int(code or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        help_command = f"{error.ctx.command_path if error.ctx else name} --help"
        click.echo(f"lbsync: {error.format_message()} See: {help_command}", err=True)
    except (InputError, ApiError, ProviderError) as error:
        click.echo(f"lbsync: {printable(' '.join(str(error).splitlines()))}", err=True)
    except click.Abort:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 2


def kubectl_plugin() -> int:
    return main(name="kubectl lbsync")
