"""Commands whose flags come from the settings table."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import click

from lbsync.app.loading import Loader
from lbsync.app.loading.files import Files
from lbsync.cli.output import progress
from lbsync.kube.resources.base import Resource
from lbsync.settings.groups import Settings
from lbsync.settings.sources import resolve
from lbsync.settings.table import CLUSTER, OUTPUT, PROVIDER, RULES, SCOPE, SETTINGS, Group, Setting

FILES = click.Option(
    ["-f", "--filename", "files"],
    multiple=True,
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="Read a saved file, a folder, or - for standard input, instead of a cluster. Repeatable.",
)
NAMESPACE = click.Option(["-n", "--namespace"], metavar="NAMESPACE", help="Only this namespace's Services.")
ALL = click.Option(
    ["--all", "show_all"], is_flag=True, help="Show the ordinary rows too, not just their count."
)
_CONFIG = click.Option(
    ["--config"],
    type=click.Path(readable=False),
    metavar="FILE",
    envvar="LBSYNC_CONFIG",
    help="A YAML file of settings. Flags override LBSYNC_* variables, which override the file.",
)


def only(*names: str, title: str) -> Group:
    """For a command that takes a few settings out of larger groups."""
    return Group(title, tuple(SETTINGS[name] for name in names))


PLACES = only(
    "leader-elect-namespace",
    "handover-namespace",
    "sentinel-namespace",
    title="Where the controller's state is",
)
READ_ONLY = (OUTPUT, CLUSTER, PLACES, RULES, SCOPE, PROVIDER)


@contextmanager
def loading(settings: Settings, files: Sequence[str], **kinds: Sequence[Resource[Any]]) -> Iterator[Loader]:
    """Shows progress until it ends, so print after that. `kinds` are for `Files`."""
    with (
        progress() as show,
        closing(Loader(settings, Files(files, show, **kinds) if files else None)) as loader,
    ):
        loader.read(show)
        yield loader


class SettingsCommand(click.Command):
    """Calls `action(settings, **own_parameters)`, whose result is the exit code."""

    def __init__(
        self,
        name: str,
        action: Callable[..., int],
        groups: Sequence[Group],
        own: Sequence[click.Parameter],
        examples: Sequence[str],
        leading: Sequence[str] = (),
    ) -> None:
        """The help begins with `own`, and with the settings that are named in `leading`."""
        self._leading = [SETTINGS[name] for name in (*leading, *["output"] * (OUTPUT in groups))]
        self._examples = examples
        self.groups = groups
        self._action = action
        self._settings = [setting for group in groups for setting in group.settings]
        self._options = {setting.name: _option(setting) for setting in self._settings}
        super().__init__(name, params=[*own, _CONFIG, *self._options.values()], help=action.__doc__)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A switch is written `--name` or `--name=false`, as in Kubernetes, and never takes the next word."""
        switches = {f"--{setting.name}" for setting in self._settings if setting.is_switch}
        return super().parse_args(ctx, [f"{word}=true" if word in switches else word for word in args])

    def invoke(self, ctx: click.Context) -> int:
        given: dict[str, Any] = dict(ctx.params)
        flags = {name: given.pop(name.replace("-", "_")) for name in self._options}
        settings = Settings(resolve(self._settings, flags, os.environ, given.pop("config")))
        return self._action(settings, **given)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        own = [each for each in options if each not in self._options.values()]
        records = [record for each in own if (record := each.get_help_record(ctx))]
        with formatter.section("Options"):
            formatter.write_dl([*map(_help, self._leading), *records], col_max=36)
        with formatter.section("Examples"):
            formatter.write("".join(f"  {example}\n" for example in self._examples))
        formatter.write_paragraph()
        formatter.write_text("Most people need no more than that. The other settings follow.")
        for group in self.groups:
            if rest := [_help(each) for each in group.settings if each not in self._leading]:
                with formatter.section(group.title):
                    formatter.write_dl(rest, col_max=36)


def _option(setting: Setting) -> click.Option:
    def complete(_ctx: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        return [choice for choice in setting.form.split("|") if choice.islower() and choice.startswith(typed)]

    names = [f"--{setting.name}", *filter(None, [setting.short])]
    if setting.form == "FILE":
        return click.Option(names, multiple=True, help=setting.meaning, type=click.Path(readable=False))
    return click.Option(names, multiple=True, help=setting.meaning, shell_complete=complete)


def _help(setting: Setting) -> tuple[str, str]:
    flag = f"{setting.short}, --{setting.name}" if setting.short else f"--{setting.name}"
    form = "[=false]" if setting.default == "true" else "" if setting.is_switch else f" {setting.form}"
    default = f" [default: {setting.default}]" if setting.default not in (None, "", "false") else ""
    return flag + form, setting.meaning + (" Repeatable." if setting.repeatable else "") + default
