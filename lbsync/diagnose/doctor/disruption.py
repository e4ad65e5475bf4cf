"""The checks of drains and rollouts: does handover work, and without it, do the pods wait long enough?"""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.decision import Decision
from lbsync.core.handover.model import Pod, Workload
from lbsync.core.handover.names import OPT_IN_LABEL
from lbsync.core.model.objects import Service
from lbsync.diagnose.doctor.report import Finding, Report, about
from lbsync.diagnose.survey import Survey
from lbsync.util.booleans import parse_bool
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first

_AUTOSCALER_PATIENCE = 120
_AWS_STOP_SECONDS = 120
_AWS = "service.beta.kubernetes.io/aws-load-balancer-"
_ZONE = "topology.kubernetes.io/zone"


def check_webhook(survey: Survey) -> Iterator[Finding]:
    fix = (
        "Check that the controller runs with handover on, that the API server can reach it, and that its "
        f"certificate and token are current. Or remove the namespace's label {OPT_IN_LABEL}."
    )
    for name, namespace in survey.namespaces.items():
        if namespace.webhook_problem:
            message = f"It has opted in to handover, but {namespace.webhook_problem}. So no pod is held."
            yield Finding("handover-webhook", "error", f"Namespace/{name}", message, fix)


def check_timing(cluster: ClusterState, services: Sequence[Service], survey: Survey, report: Report) -> None:
    """Handover covers the rollouts of Deployments only, so other workloads are checked even under it."""
    unknown = []
    served: dict[tuple[str, str, str], tuple[Workload, list[str]]] = {}
    for service in (each for each in services if each.local):
        endpoints = (each for piece in cluster.slices_of(service.key) for each in piece.endpoints)
        replicas = survey.replicas(service, endpoints) + survey.selected(service)
        workloads = {(each.kind, each.name): each for _, each in replicas if each}
        has_handover = survey.has_handover(service)
        if not workloads and not has_handover:
            unknown.append(service.key)
        for (kind, name), workload in workloads.items():
            if not has_handover or kind != "Deployment":
                served.setdefault((kind, service.namespace, name), (workload, []))[1].append(service.key)
    for (_, namespace, _), (workload, keys) in served.items():
        if workload.template:
            report.findings.extend(_check_workload(namespace, workload, workload.template, keys, survey))
    if unknown:
        report.unchecked.append(
            f"The preStop and minReadySeconds behind {join_first(unknown)}: no workload was found."
        )


def _check_workload(
    namespace: str, workload: Workload, pod: Pod, keys: Sequence[str], survey: Survey
) -> Iterator[Finding]:
    notice, start = math.ceil(survey.timing.notice_seconds), math.ceil(survey.timing.start_seconds)
    problems, spec = [], dict[str, Any]()
    if workload.min_ready < start:
        problems.append(
            f"may need {format_duration(start)} to start using a new pod's node, "
            f"but minReadySeconds is {workload.min_ready:g}"
        )
        spec["minReadySeconds"] = start
    caution = ""
    if pod.pre_stop < notice:
        sleep = (
            f"preStop sleeps for only {format_duration(pod.pre_stop)}"
            if pod.pre_stop
            else "there is no preStop sleep"
        )
        problems.append(f"may need {format_duration(notice)} to stop using an old pod's node, but {sleep}")
        hook = {"preStop": {"sleep": {"seconds": notice}, "$patch": "replace"}}
        containers = [{"name": name, "lifecycle": hook} for name in pod.containers]
        shutdown = pod.grace - pod.pre_stop  # the time that it has after its sleep, which it keeps
        grace = notice + (math.ceil(shutdown) if math.isfinite(shutdown) else 0)
        spec["template"] = {"spec": {"terminationGracePeriodSeconds": grace, "containers": containers}}
        caution = ", which replaces any preStop hook that is there"
    if not problems:
        return
    guess = "" if survey.capabilities else " These times are typical ones; --provider gives the real ones."
    message = (
        f"A drain or a rollout loses requests of {join_first(keys, 3)}. "
        f"The load balancer {'; and it '.join(problems)}.{guess}"
    )
    advice = "Turn on handover, or apply" if workload.kind == "Deployment" else "Apply"
    command = f"kubectl -n {namespace} patch {workload.kind.lower()} {workload.name}"
    fix = f"{advice} this patch{caution}: {command} -p '{json.dumps({'spec': spec})}'"
    yield Finding("pod-timing", "warning", f"{workload.kind}/{namespace}/{workload.name}", message, fix)


def check_eviction_time(
    decisions: Sequence[Decision], survey: Survey, drain_time: float
) -> Iterator[Finding]:
    held = [each for each in decisions if each.service.local and survey.has_handover(each.service)]
    stop = survey.timing.stop_seconds
    if survey.capabilities is None and any(map(_is_on_aws, held)):
        stop = _AWS_STOP_SECONDS
    if held and stop + drain_time > _AUTOSCALER_PATIENCE:
        message = (
            f"Handover may hold a pod of {join_first([each.service.key for each in held], 3)} for "
            f"{format_duration(stop + drain_time)} after its replacement serves, "
            "but cluster-autoscaler gives up on an eviction after 2m."
        )
        enough = math.ceil((survey.timing.start_seconds + stop + drain_time) / 60) + 1
        fix = f"If you run cluster-autoscaler, give it --max-pod-eviction-time={max(10, enough)}m."
        yield Finding("eviction-time", "warning", "Cluster", message, fix)


def check_zones(decision: Decision, *, cross_zone: bool) -> Iterator[Finding]:
    """`cross_zone` is the operator's default, which a Service's annotations override."""
    service, nodes = decision.service, decision.nodes.by_name
    if not _is_on_aws(decision) or _has_cross_zone(service, cross_zone):
        return
    zones = [
        nodes[name].labels.get(_ZONE)
        for name, each in decision.hosts.items()
        if each.working and name in nodes
    ]
    if lone := sorted(zone for zone, hosts in Counter(zones).items() if zone and hosts == 1):
        message = (
            f"It has only one host in {join_first(lone)}. Without cross-zone load balancing, a zone's "
            "last host cannot leave without loss, even with handover, because clients still go to that zone."
        )
        fix = (
            f"Run pods on two nodes in each zone, or set {_AWS}cross-zone-load-balancing-enabled to true, "
            "for which AWS charges. On an attached load balancer, check that setting at AWS."
        )
        yield about(service, "last-host-in-zone", "warning", message, fix)


def _is_on_aws(decision: Decision) -> bool:
    hosts = (decision.nodes.by_name.get(name) for name in decision.hosts)
    return any(node and node.provider_id.startswith("aws://") for node in hosts)


def _has_cross_zone(service: Service, default: bool) -> bool:
    pairs = (each.partition("=") for each in service.annotations.get(f"{_AWS}attributes", "").split(","))
    attributes = {name.strip(): value for name, _, value in pairs}
    annotation = service.annotations.get(f"{_AWS}cross-zone-load-balancing-enabled", "")
    try:
        return parse_bool(attributes.get("load_balancing.cross_zone.enabled", annotation).strip())
    except ValueError:
        return default
