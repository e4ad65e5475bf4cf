"""The checks of one Service."""

from collections.abc import Iterable, Iterator

from lbsync.core.decide.decision import Decision
from lbsync.core.decide.explain import stranded_message
from lbsync.core.model.annotations import ATTACH, read_options
from lbsync.core.model.objects import Service, Slice
from lbsync.diagnose.doctor.report import Finding, about
from lbsync.diagnose.endpoints import distinct, endpoints_by_port
from lbsync.diagnose.remedies import way_back
from lbsync.diagnose.survey import is_balanced


def check_annotations(service: Service) -> Iterator[Finding]:
    options = read_options(service.annotations)
    for text in options.invalid:
        fix = "Correct or remove it; until then lbsync leaves this Service's load balancer as it is."
        yield about(service, "invalid-annotation", "warning", f"The {text}.", fix)
    for text in options.unknown:
        message = f"The {text}{'' if text.endswith('?') else '.'}"
        yield about(service, "invalid-annotation", "warning", message, "Correct its name, or remove it.")
    if ATTACH in service.annotations and not is_balanced(service):
        message = f"The annotation {ATTACH} has no effect on a Service of type {service.type}."
        fix = "Set the Service's type to NodePort, or remove the annotation."
        yield about(service, "invalid-annotation", "warning", message, fix)


def check_backends(decision: Decision, slices: Iterable[Slice]) -> Iterator[Finding]:
    service = decision.service
    if message := stranded_message(decision):
        name, reason = min(decision.stranded().items())
        fix = "Move those pods to nodes that are backends"
        other_way = way_back(decision.nodes.by_name[name], reason)
        fix += f", or see to {name}. {other_way}" if other_way else "."
        yield about(service, "stranded-endpoints", "error", message, fix)
    endpoints = distinct(endpoints_by_port(service, slices))
    working = list({each.node for each in endpoints if each.node and not each.terminating})
    if service.local and len(working) == 1:
        message = f"Every working endpoint of this Local Service is on one node, {working[0]}."
        fix = "Run two or more replicas, spread over nodes with topologySpreadConstraints."
        yield about(service, "single-node", "warning", message, fix)
    if not decision.targets and not read_options(service.annotations).allow_empty:
        fix = f"Make a node eligible; to see what keeps each out, run: lbsync explain {service.key}"
        yield about(service, "no-backends", "warning", "No node is eligible as a backend.", fix)
