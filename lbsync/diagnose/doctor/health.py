"""The checks of health: can the load balancer's check pass, and does it?"""

from collections.abc import Iterator, Sequence

from lbsync.core.cluster.node_rules import EXCLUDE_LABEL, has_exclusion_label
from lbsync.core.decide.checks import describe_check
from lbsync.core.decide.decision import Decision
from lbsync.core.decide.scope import Scope
from lbsync.core.decide.spec import spec_for
from lbsync.core.model.balancer import Health
from lbsync.core.model.objects import Node
from lbsync.diagnose.doctor.report import Finding, Report, about
from lbsync.diagnose.survey import Survey
from lbsync.util.phrases import join_first

_USUAL_PORT = Scope().kube_proxy_port
_WAY_OUT = "--health-check node-port"


def check_members(decision: Decision, survey: Survey) -> Iterator[Finding]:
    """On a Local Service, a node with no pod fails the check by design."""
    service, health = decision.service, decision.members.health
    if not health.reported or not decision.has_working_endpoint():
        return
    expected = decision.serving.working_hosts() if service.local else decision.members.ids or ()
    members = {target for target in expected if decision.members.has(target)}
    failing = {target for target in members if health.of(target) is Health.UNHEALTHY}
    if not failing:
        return
    check = describe_check(spec_for(survey.scope, service, None, survey.timing).health_check)
    fix = "Check that a firewall lets the load balancer reach that port, and that kube-proxy answers on it."
    if failing == members:
        fix += "" if service.local else f" Where nothing does, run the controller with {_WAY_OUT}."
        message = f"It has working endpoints, but no member passes {check}."
        yield about(service, "no-healthy-backends", "error", message, fix)
    elif names := sorted({each.node for target in failing for each in decision.nodes.sharing(target)}):
        message = f"These members should get traffic, but fail {check}: {join_first(names)}."
        yield about(service, "unhealthy-backends", "warning", message, fix)


def check_default_health_check(
    decisions: Sequence[Decision], nodes: Sequence[Node], replacement: str, survey: Survey, report: Report
) -> None:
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
        report.findings.append(Finding("health-check", "warning", "Cluster", message, fix))
    elif exposed:
        report.unchecked.append(f"Other controllers' health checks: {cause}. lbsync would need {_WAY_OUT}.")


def check_exclusion_labels(nodes: Sequence[Node]) -> Iterator[Finding]:
    message = (
        f"It has the label {EXCLUDE_LABEL} set to false. lbsync takes that as no label, but the AWS Load "
        "Balancer Controller, and GKE's and Azure's controllers, leave out a node whatever the value."
    )
    for node in nodes:
        if EXCLUDE_LABEL in node.labels and not has_exclusion_label(node):
            fix = f"Remove the label: kubectl label node NAME {EXCLUDE_LABEL}-"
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
