"""Writes docs/reference.md from the tables in the code."""

from pathlib import Path

from prometheus_client import CollectorRegistry

from lbsync.app.rights import RIGHTS
from lbsync.cli import root
from lbsync.core.cluster.node_rules import Reason
from lbsync.core.handover.reasons import HandoverReason
from lbsync.core.model.annotations import ANNOTATIONS
from lbsync.core.model.events import EventReason
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.report.metrics import Metrics
from lbsync.settings.table import GROUPS, Group

INTRODUCTION = """\
# Reference

<!-- Generated from the code by `make reference`. -->

## Settings

Each setting comes from a flag, else from an environment variable, else from the YAML file that `--config`
or `LBSYNC_CONFIG` names. `--min-backends` is `LBSYNC_MIN_BACKENDS` in the environment and `min-backends` in
the file. One file can serve every command; each takes the settings that it has.

```yaml
provider: webhook
provider-option: {url: "http://127.0.0.1:8080"}
min-backends: 2
allow-attach: ["shop=pool-*"]
```

- A switch is written `--dry-run` or `--dry-run=false`. Durations are written `0s`, `500ms`, `2m` or `1h30m`.
- A repeatable setting is a list in the file, and is separated by spaces in the environment.
- Provider options merge by key across the three sources. Any other setting takes one source whole.
"""


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def settings(group: Group) -> str:
    commands = [name for name, command in root.commands.items() if group in getattr(command, "groups", ())]
    rows = [
        [
            f"`--{each.name}`" if each.is_switch else f"`--{each.name} {each.form}`",
            f"`{each.default}`" if each.default else "",
            each.meaning + (" Repeatable." if each.repeatable else ""),
        ]
        for each in group.settings
    ]
    used_by = ", ".join(f"`{name}`" for name in commands)
    return f"### {group.title}\n\nFor {used_by}.\n\n" + table(["Flag", "Default", "Meaning"], rows)


def annotations() -> str:
    rows = [[f"`{each.name}`", each.accepted, each.meaning] for each in ANNOTATIONS]
    note = (
        "An invalid value is a Warning Event, and the load balancer is left as it is until that is mended. "
        "The clouds'\ncustomary annotations are on each provider's page.\n"
    )
    return f"## Service annotations\n\n{note}\n" + table(["Annotation", "Values", "Meaning"], rows)


def metrics() -> str:
    rows = [
        [
            f"`{family.name}{'_total' if family.type == 'counter' else ''}`",
            family.type,
            ", ".join(f"`{label}`" for label in metric._labelnames),
            family.documentation,
        ]
        for group in (Metrics(), HandoverMetrics(CollectorRegistry()))
        for metric in vars(group).values()
        if hasattr(metric, "_labelnames")
        for family in metric.describe()
    ]
    return "## Metrics\n\n" + table(["Name", "Type", "Labels", "Meaning"], sorted(rows))


def reasons() -> str:
    kinds = {
        "Why a node is or is not a backend, as [How it decides](how-it-decides.md) explains": Reason,
        "Events about a Service or a node; see [Troubleshooting](troubleshooting.md)": EventReason,
        "Events of a handover; see [Drains](drains.md)": HandoverReason,
    }
    rows = [[meaning, ", ".join(f"`{each}`" for each in kind)] for meaning, kind in kinds.items()]
    return "## Reasons\n\n" + table(["Kind", "Reasons"], rows)


def rights() -> str:
    rows = [
        [
            each.need,
            each.place,
            ", ".join(f"`{resource}`" for resource in each.resources.split())
            + (
                f" named `{each.name.format(lease='lbsync-HASH', owner='lbsync-sentinel-HASH')}`"
                if each.name
                else ""
            ),
            ", ".join(each.verbs.split()),
        ]
        for each in RIGHTS
    ]
    note = (
        "The chart grants the controller exactly these, and so do `lbsync account` and "
        "`lbsync handover-setup` together.\n"
        "`HASH` is the first ten hexadecimal digits of the SHA-256 of the class.\n"
    )
    return f"## Rights\n\n{note}\n" + table(["When", "Where", "Resources", "Verbs"], rows)


def render() -> str:
    return "\n".join([INTRODUCTION, *map(settings, GROUPS), annotations(), metrics(), reasons(), rights()])


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference.md").write_text(render())
