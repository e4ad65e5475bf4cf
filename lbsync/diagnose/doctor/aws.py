"""The checks that bear mostly on AWS, whose load balancers are slow to let a node go."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from lbsync.core.decide.decision import Decision
from lbsync.core.model.objects import Service
from lbsync.diagnose.doctor.report import Finding, about
from lbsync.diagnose.handover import Outlook
from lbsync.util.booleans import parse_bool
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first

_AUTOSCALER_PATIENCE = 120
_AWS_STOP_SECONDS = 120
_AWS = "service.beta.kubernetes.io/aws-load-balancer-"
_ZONE = "topology.kubernetes.io/zone"


def check_eviction_time(decisions: Sequence[Decision], outlook: Outlook) -> Iterator[Finding]:
    held = (each for each in decisions if outlook.has_handover(each.service))
    seconds = {each.service.key: _longest_drain(each, outlook) for each in held}
    if slow := [key for key, each in seconds.items() if each >= _AUTOSCALER_PATIENCE]:
        longest = math.ceil(max(seconds.values()))
        message = (
            f"Handover may hold a pod of {join_first(slow, 3)} for {format_duration(longest)} after its "
            "replacement serves, but cluster-autoscaler gives up on an eviction after 2m."
        )
        enough = math.ceil(outlook.survey.timing.timeout / 60)
        fix = f"If you run cluster-autoscaler, give it --max-pod-eviction-time={enough}m."
        yield Finding("eviction-time", "warning", "Cluster", message, fix)


def _longest_drain(decision: Decision, outlook: Outlook) -> float:
    view, survey = outlook.view(decision.service), outlook.survey
    if not (view.service.local and survey.looks_after(view.service)):
        return view.times.notice if view.follows_pods else 0
    unasked_aws = survey.own_times is None and _is_on_aws(decision)
    return (_AWS_STOP_SECONDS if unasked_aws else view.times.stop) + survey.timing.drain_time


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
