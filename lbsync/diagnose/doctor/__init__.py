"""Causes of lost traffic. See docs/commands.md."""

from collections.abc import Iterator, Sequence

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
from lbsync.diagnose.doctor.report import Finding, Remark, Report
from lbsync.diagnose.doctor.services import check_annotations, check_backends, check_condition
from lbsync.diagnose.doctor.workloads import check_workloads
from lbsync.diagnose.handover import Outlook
from lbsync.diagnose.survey import FULL_DUMP, Survey
from lbsync.util.phrases import gathered, join_first

__all__ = ["Finding", "Given", "Report", "examine"]

_ANY_SERVICE = Service(namespace="", name="", families=("IPv4", "IPv6"))


class Given(Struct, frozen=True):
    """What the command line says, since the cluster does not show it."""

    from_files: bool
    host_proxy: Selector | None
    """The nodes on which kube-proxy runs outside a DaemonSet."""
    cross_zone: bool


def examine(cluster: ClusterState, services: Sequence[Service], survey: Survey, given: Given) -> Report:
    """Errors come first."""
    outcomes = list(_checks(cluster, services, survey, given))
    findings = [each for each in outcomes if isinstance(each, Finding)]
    findings.sort(key=lambda each: (each.severity, each.check, each.object))
    return Report(findings, [each for each in outcomes if isinstance(each, str)] + survey.unchecked)


def _checks(
    cluster: ClusterState, services: Sequence[Service], survey: Survey, given: Given
) -> Iterator[Remark]:
    nodes, balanced = list(cluster.nodes.by_name.values()), list(filter(is_balanced, services))
    decisions = [decide(cluster, service.key, survey.members_of(service)) for service in balanced]
    agents, outlook = NodeAgents(survey.daemon_sets, nodes, given.host_proxy), Outlook(cluster, survey)
    if agents.found_any:
        yield from agents.check()
        yield from _check_agents_on_backends(cluster, agents, decisions)
    else:
        yield _no_agents(none_was_read=not survey.daemon_sets, from_files=given.from_files)
    if not balanced:
        yield "Services: none is of type LoadBalancer, or attached."
    if given.from_files and not cluster.slices and (local := [each.key for each in balanced if each.local]):
        message = f"The input has no EndpointSlices, so the pods of {join_first(local)} were not checked."
        yield _not_checked(message, f"Make the dump with: {FULL_DUMP}")

    for service in services:
        yield from check_annotations(service)
    for decision in decisions:
        yield from check_backends(decision, cluster.slices_of(decision.service.key))
        yield from check_members(decision.service, survey)
        yield from check_condition(decision.service)
        yield from check_zones(decision, cross_zone=given.cross_zone)
    yield from check_exclusion_labels(nodes)
    yield from check_set_up(survey)
    yield from check_waits(survey)
    yield from check_sentinels(decisions, survey)
    yield from check_eviction_time(decisions, outlook)
    yield from check_default_health_check(decisions, nodes, agents.silent_replacement(), survey)
    yield from check_workloads(balanced, outlook)
    if survey.own_times and (keys := [d.service.key for d in decisions if not d.members.health.reported]):
        yield f"The health of {join_first(keys)}: the provider gave none."


def _check_agents_on_backends(
    cluster: ClusterState, agents: NodeAgents, decisions: Sequence[Decision]
) -> Iterator[Finding]:
    if not (faults := agents.faults()):
        return
    faulty = frozenset(faults)
    # Most Services share their faulty backends.
    hit = gathered((faulty.intersection(each.backends()), each.service.key) for each in decisions)
    if not decisions:
        cluster.put_service(_ANY_SERVICE)
        hit[faulty.intersection(decide(cluster, _ANY_SERVICE.key).backends())] = []
    for name in frozenset().union(*hit):
        keys = [key for names, keys in hit.items() if name in names for key in keys]
        yield from (fault.finding(cluster.nodes.by_name[name], keys) for fault in faults[name])


def _no_agents(*, none_was_read: bool, from_files: bool) -> Finding:
    cause = "No DaemonSet runs a known proxy or plugin"
    fix = "If they are built in or static pods, as in k3s, check by hand that every backend runs them."
    if none_was_read and from_files:
        cause, fix = "The input has no DaemonSets", f"{fix} Otherwise make the dump with: {FULL_DUMP}"
    elif none_was_read:
        cause = "No DaemonSet was found"
    return _not_checked(f"{cause}, so kube-proxy and the network plugin were not checked.", fix)


def _not_checked(message: str, fix: str) -> Finding:
    return Finding("not-checked", "warning", "Cluster", message, fix)
