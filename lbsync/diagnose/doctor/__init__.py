"""Causes of lost traffic. See docs/commands.md."""

from collections.abc import Sequence
from itertools import chain

from msgspec import Struct

from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.decision import Decision, decide
from lbsync.core.handover.services import is_balanced
from lbsync.core.model.objects import Service
from lbsync.core.model.selectors import Selector
from lbsync.diagnose.doctor.aws import check_eviction_time, check_zones
from lbsync.diagnose.doctor.daemons import NodeAgents
from lbsync.diagnose.doctor.handover import check_sentinels, check_set_up, check_waits
from lbsync.diagnose.doctor.health import check_default_health_check, check_exclusion_labels, check_members
from lbsync.diagnose.doctor.report import Finding, Report
from lbsync.diagnose.doctor.services import check_annotations, check_backends, check_condition
from lbsync.diagnose.doctor.workloads import check_workloads
from lbsync.diagnose.handover import Outlook
from lbsync.diagnose.survey import Survey
from lbsync.util.phrases import join_first

__all__ = ["Finding", "Given", "Report", "examine"]

_ANY_SERVICE = Service(namespace="", name="", families=("IPv4", "IPv6"))
_FULL_DUMP = "kubectl get nodes,services,endpointslices,daemonsets -A -o json"


class Given(Struct, frozen=True, kw_only=True):
    """What the command line says, since the cluster does not show it."""

    from_files: bool
    host_proxy: Selector | None
    """The nodes on which kube-proxy runs outside a DaemonSet."""
    cross_zone: bool


def examine(cluster: ClusterState, services: Sequence[Service], survey: Survey, given: Given) -> Report:
    """Errors come first."""
    report = Report()
    nodes = list(cluster.nodes.by_name.values())
    balanced = [service for service in services if is_balanced(service)]
    cluster.load((), balanced or [_ANY_SERVICE], ())
    decisions = [decide(cluster, service.key, survey.members_of(service)) for service in balanced]
    agents = NodeAgents(survey.daemon_sets, nodes, given.host_proxy)

    report.findings.extend(_check_agents(cluster, agents, decisions, report))
    if not balanced:
        report.unchecked.append("Services: none is of type LoadBalancer, or attached.")
    if not agents.found_any:
        report.findings.append(_no_agents(none_was_read=not survey.daemon_sets, from_files=given.from_files))
    if given.from_files and not cluster.slices and (local := [each.key for each in balanced if each.local]):
        report.unchecked.append(f"The endpoints of {join_first(local)}: the input has no EndpointSlices.")
        message = "The input has no EndpointSlices, so stranded endpoints were not looked for."
        report.findings.append(_not_checked(message, f"Make the dump with: {_FULL_DUMP}"))

    for service in services:
        report.findings.extend(check_annotations(service))
    for decision in decisions:
        report.findings.extend(check_backends(decision, cluster.slices_of(decision.service.key)))
        report.findings.extend(check_members(decision.service, survey))
        report.findings.extend(check_condition(decision.service))
        report.findings.extend(check_zones(decision, cross_zone=given.cross_zone))
    report.findings.extend(check_exclusion_labels(nodes))
    outlook = Outlook(cluster, survey)
    report.findings.extend(check_set_up(survey))
    report.findings.extend(check_waits(survey))
    report.findings.extend(check_sentinels(decisions, survey))
    report.findings.extend(check_eviction_time(decisions, outlook))
    check_default_health_check(decisions, nodes, agents.silent_replacement(), survey, report)
    check_workloads(balanced, outlook, report)
    if survey.own_times and (keys := [d.service.key for d in decisions if not d.members.health.reported]):
        report.unchecked.append(f"The health of {join_first(keys)}: the provider gave none.")
    report.unchecked.extend(survey.unchecked)
    report.findings.sort(key=lambda each: (each.severity, each.check, each.object))
    return report


def _check_agents(
    cluster: ClusterState, agents: NodeAgents, decisions: Sequence[Decision], report: Report
) -> list[Finding]:
    faults = agents.check(report)
    faulty = frozenset(faults)
    hit: dict[frozenset[str], list[str]] = {}  # most Services share their faulty backends
    for decision in decisions if faults else ():
        hit.setdefault(faulty.intersection(decision.backends()), []).append(decision.service.key)
    if not decisions:
        hit[faulty.intersection(decide(cluster, _ANY_SERVICE.key).backends())] = []
    findings: list[Finding] = []
    for name in frozenset().union(*hit):
        keys = list(chain.from_iterable(keys for names, keys in hit.items() if name in names))
        findings.extend(fault.finding(cluster.nodes.by_name[name], keys) for fault in faults[name])
    return findings


def _no_agents(*, none_was_read: bool, from_files: bool) -> Finding:
    cause = "No DaemonSet runs a known proxy or plugin"
    fix = "If they are built in or static pods, as in k3s, check by hand that every backend runs them."
    if none_was_read and from_files:
        cause, fix = "The input has no DaemonSets", f"{fix} Otherwise make the dump with: {_FULL_DUMP}"
    elif none_was_read:
        cause = "No DaemonSet was found"
    return _not_checked(f"{cause}, so kube-proxy and the network plugin were not checked.", fix)


def _not_checked(message: str, fix: str) -> Finding:
    return Finding("not-checked", "warning", "Cluster", message, fix)
