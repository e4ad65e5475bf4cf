"""The checks of health: can the load balancer's check pass, and does it?"""

from collections.abc import Iterator, Sequence
from shlex import quote

from lbsync.core.cluster.node_rules import EXCLUDE_LABEL, has_exclusion_label
from lbsync.core.decide.checks import describe_check
from lbsync.core.decide.decision import Decision
from lbsync.core.decide.scope import Scope
from lbsync.core.decide.spec import spec_for
from lbsync.core.model.balancer import Capabilities, Health
from lbsync.core.model.objects import Node, Service
from lbsync.diagnose.doctor.report import Finding, Remark, about
from lbsync.diagnose.remedies import FAILING_REMEDY
from lbsync.diagnose.survey import Survey
from lbsync.util.phrases import join_first

_USUAL_PORT = Scope().kube_proxy_port
_WAY_OUT = "--health-check node-port"


def check_members(service: Service, survey: Survey) -> Iterator[Finding]:
    if not (service.key in survey.none_healthy or survey.failing.get(service.key)):
        return
    check = describe_check(spec_for(survey.scope, service, None, Capabilities()).health_check)
    if service.key in survey.none_healthy:
        fix = FAILING_REMEDY + (
            "" if service.local else f" Where nothing answers, run the controller with {_WAY_OUT}."
        )
        message = f"It has working endpoints, but no member passes {check}."
        yield about(service, "no-healthy-backends", "error", message, fix)
    else:
        message = (
            f"These members should get traffic, but fail {check}: {join_first(survey.failing[service.key])}."
        )
        yield about(service, "unhealthy-backends", "warning", message, FAILING_REMEDY)


def check_default_health_check(
    decisions: Sequence[Decision], nodes: Sequence[Node], replacement: str, survey: Survey
) -> Iterator[Remark]:
    """`replacement` names a plugin that stands in for kube-proxy without its health port."""
    if any(map(_is_k3s, nodes)):
        cause = f"k3s binds kube-proxy's port {_USUAL_PORT} to loopback, unless it is told otherwise"
    elif replacement:
        cause = f"{replacement} seems to replace kube-proxy, and by default does not open port {_USUAL_PORT}"
    else:
        return
    exposed = [each.service for each in decisions if _relies_on_the_port(each, survey)]
    if keys := [service.key for service in exposed if survey.looks_after(service)]:
        message = f"{cause}. So the health check of {join_first(keys)} would fail on every node."
        fix = (
            f"Run the controller with {_WAY_OUT}, or annotate each Service lbsync.io/health-check: node-port."
        )
        yield Finding("health-check", "warning", "Cluster", message, fix)
    elif exposed:
        yield f"Other controllers' health checks: {cause}. lbsync would need {_WAY_OUT}."


def check_exclusion_labels(nodes: Sequence[Node]) -> Iterator[Finding]:
    message = (
        f"It has the label {EXCLUDE_LABEL} set to false. lbsync takes that as no label, but the AWS Load "
        "Balancer Controller, and GKE's and Azure's controllers, leave out a node whatever the value."
    )
    for node in nodes:
        if EXCLUDE_LABEL in node.labels and not has_exclusion_label(node):
            selector = quote(f"{EXCLUDE_LABEL}={node.labels[EXCLUDE_LABEL]}")
            fix = f"Remove the label: kubectl label nodes -l {selector} {EXCLUDE_LABEL}-"
            yield Finding("exclusion-label", "warning", f"Node/{node.name}", message, fix)


def _relies_on_the_port(decision: Decision, survey: Survey) -> bool:
    if decision.service.local or survey.scope.kube_proxy_port != _USUAL_PORT:
        return False
    if survey.scope.health_check_of(decision.service) == "node-port":
        return False
    members = decision.members
    return not any(members.health.of(target) is Health.HEALTHY for target in members.ids or ())


def _is_k3s(node: Node) -> bool:
    return (
        "+k3s" in node.kubelet_version
        or node.provider_id.startswith("k3s://")
        or node.labels.get("node.kubernetes.io/instance-type") == "k3s"
    )
