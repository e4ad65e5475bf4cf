"""The checks of one Service."""

from collections.abc import Iterable, Iterator

from lbsync.core.cluster.node_rules import EXCLUDE_LABEL, Reason
from lbsync.core.decide.decision import Decision
from lbsync.core.decide.explain import stranded_message
from lbsync.core.handover.services import is_balanced
from lbsync.core.model.annotations import ATTACH, read_options
from lbsync.core.model.objects import SYNCED, Service, Slice
from lbsync.diagnose.doctor.report import Finding, about
from lbsync.diagnose.endpoints import distinct, endpoints_by_port
from lbsync.diagnose.remedies import way_back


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
    if not (decision.targets or decision.awaits_hosts or decision.options.allow_empty):
        yield about(service, "no-backends", "error", *_why_no_backends(decision))


def check_condition(service: Service) -> Iterator[Finding]:
    """With no address it serves nobody. With one, its load balancer works but may fall behind."""
    synced = service.condition(SYNCED)
    if synced and synced.status == "False":
        lacks_address = service.type == "LoadBalancer" and not service.ingress
        state = "It has no address" if lacks_address else "It is not synced"
        message = f"{state}. {synced.reason}: {synced.message}"
        describe = f"kubectl -n {service.namespace} describe service {service.name}"
        fix = f"Mend what that names. Its Events say more: {describe}"
        yield about(service, "not-synced", "error" if lacks_address else "warning", message, fix)


def _why_no_backends(decision: Decision) -> tuple[str, str]:
    nodes = decision.nodes.by_name
    if nodes and all(decision.verdict(name).reason is Reason.EXCLUDED for name in nodes):
        fix = "Remove it from some nodes, or run the controller with --exclusion-label ignore."
        return f"Every node has the label {EXCLUDE_LABEL}, so none is a backend.", fix
    fix = f"Make a node eligible; to see what keeps each out, run: lbsync explain {decision.service.key}"
    return "No node is eligible as a backend.", fix
