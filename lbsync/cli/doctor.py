"""`lbsync doctor`."""

from collections.abc import Sequence
from itertools import groupby

import click

from lbsync.app.loading.files import SURVEYED
from lbsync.app.snapshot import BASICS
from lbsync.cli.base import ALL, FILES, NAMESPACE, READ_ONLY, SettingsCommand, loading
from lbsync.cli.output import paint, print_advice, print_folded, print_json, print_notes, print_text
from lbsync.core.handover.services import is_balanced
from lbsync.core.model.selectors import parse_selector
from lbsync.diagnose.doctor import Finding, Given, Report, examine
from lbsync.diagnose.survey import Surveyed
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.settings.groups import Settings
from lbsync.util.errors import InputError
from lbsync.util.phrases import gathered, join_first, plural, printable

_MOST_OBJECTS = 10
_MOST_OF_ONE_CHECK = {"error": 10, "warning": 3}


def doctor(
    settings: Settings,
    files: Sequence[str],
    namespace: str | None,
    show_all: bool,
    host_kube_proxy: str | None,
) -> int:
    """Check the cluster for causes of lost traffic.

    It looks at every LoadBalancer Service, whoever controls it, and at attached ones. It exits with 1
    if it finds an error, and with 0 if it finds only warnings.
    """
    try:
        host_proxy = None if host_kube_proxy is None else parse_selector(host_kube_proxy)
    except ValueError as error:
        raise InputError(f"--host-kube-proxy: {error}") from None

    cross_zone = settings.provider_options.get("cross-zone", "").strip() == "true"
    with loading(settings, files, needed=(*BASICS, DAEMON_SETS), optional=SURVEYED) as loader:
        snapshot = loader.snapshot
        services = snapshot.services_in(namespace)
        balanced = list(filter(is_balanced, services))
        with_pods = {each.service for each in snapshot.slices if each.endpoints}
        namespaces = {each.namespace for each in balanced if namespace or each.local or each.key in with_pods}
        wanted = Surveyed(namespaces=namespaces, also_probed=() if namespace else snapshot.opted_in)
        survey = loader.survey(balanced, wanted)
        report = examine(loader.cluster, services, survey, Given(bool(files), host_proxy, cross_zone))
    errors = sum(finding.severity == "error" for finding in report.findings)
    if settings.as_json:
        print_json(report)
    else:
        _print(report, errors, show_all)
    print_notes(loader.notes)
    return int(errors > 0)


def _print(report: Report, errors: int, show_all: bool) -> None:
    for (severity, check), findings in groupby(report.findings, lambda each: (each.severity, each.check)):
        # One fault often hits a whole pool of nodes.
        groups = list(gathered(((each.message, each.fix), each) for each in findings).values())
        most = len(groups) if show_all else _MOST_OF_ONE_CHECK[severity]
        for group in groups[:most]:
            _print_alike(group, show_all)
        if rest := sum(map(len, groups[most:])):
            print_folded(f"The check {check} has {plural(rest, f'more {severity}')}")
            print()
    for sentence in report.unchecked:
        print_advice(f"Not checked: {sentence}")
    if report.findings:
        click.echo(f"{plural(errors, 'error')}, {plural(len(report.findings) - errors, 'warning')}.")
    else:
        click.echo("No problems found in the rest." if report.unchecked else "No problems found.")


def _print_alike(findings: Sequence[Finding], show_all: bool) -> None:
    first, objects = findings[0], [each.object for each in findings]
    names = join_first(objects, len(objects) if show_all else _MOST_OBJECTS)
    if len(objects) == 1 and len(names) <= 80:
        click.echo(f"{paint(first.severity)}  {first.check}  {printable(names)}")
    else:
        click.echo(f"{paint(first.severity)}  {first.check}")
        print_text(names, "  ")
    print_text(first.message, "  ")
    print_advice(f"Fix: {first.fix}", "  ")
    print()


command = SettingsCommand(
    "doctor",
    doctor,
    READ_ONLY,
    (
        FILES,
        NAMESPACE,
        ALL,
        click.Option(
            ["--host-kube-proxy"],
            metavar="SELECTOR",
            help="The nodes that run kube-proxy as a host service, and not from its DaemonSet.",
        ),
    ),
    ("lbsync doctor", "lbsync doctor -n shop", "lbsync doctor -f cluster.json -o json"),
)
