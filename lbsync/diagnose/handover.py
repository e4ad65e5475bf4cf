"""A survey as the facts that the controller's own functions take, so that the commands can ask them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.handover.facts import Facts
from lbsync.core.handover.model import TEMPLATE_HASH, OwnerReference, Pod, Workload
from lbsync.core.handover.names import OPT_IN_LABEL
from lbsync.core.handover.services import ServiceView, service_view, uses_handover
from lbsync.core.model.annotations import PREFIX, read_options
from lbsync.core.model.objects import Endpoint, Service
from lbsync.diagnose.components import CALICO, recognise
from lbsync.diagnose.survey import Namespace, Survey

_CALICO_EBPF = (
    "Calico's eBPF mode ignores terminating endpoints, so it drops a pod only once that has stopped. "
    "Use a Local Service whose pool lbsync writes, or Calico's iptables mode."
)


class Outlook:
    """Ask it before `cluster` is changed."""

    def __init__(self, cluster: ClusterState, survey: Survey) -> None:
        self.survey = survey
        self._cluster = cluster
        self._facts: dict[str, Facts] = {}
        self._views: dict[str, ServiceView] = {}

    def has_handover(self, service: Service) -> bool | None:
        """None if that is not known."""
        namespace = self.survey.namespace_of(service)
        if not uses_handover(service, read_options(service.annotations)) or namespace.webhook_problem:
            return False
        return namespace.opted_in

    def how_to_turn_on(self, service: Service) -> str:
        """For a Service without handover, a sentence that names what is missing."""
        options = read_options(service.annotations)
        if options.paused or options.handover == "off":
            annotation = PREFIX + ("paused" if options.paused else "handover")
            return f"Turn on handover by removing the annotation {annotation} from Service {service.key}."
        if self.survey.namespace_of(service).webhook_problem:
            return "Turn on handover in the controller, or mend its webhook."
        label = f"{OPT_IN_LABEL}=enabled on namespace {service.namespace}"
        return f"Turn on handover, which needs its webhook and the label {label}."

    def times(self, service: Service) -> BalancerTimes:
        return self.view(service).times

    def caveat(self, service: Service) -> str:
        """Why requests can fail even though the pod keeps serving, and the remedy."""
        leaves_a_pool = service.local and self.survey.looks_after(service)
        return self.times(service).caveat or (_CALICO_EBPF if self._has_ebpf and not leaves_a_pool else "")

    def view(self, service: Service) -> ServiceView:
        if service.key not in self._views:
            own = self.survey.own_times if self.survey.looks_after(service) else None
            options = read_options(service.annotations)
            self._views[service.key] = service_view(self._cluster, service, options, own)
        return self._views[service.key]

    def facts(self, name: str) -> Facts:
        if name not in self._facts:
            self._facts[name] = self._gather(name, self.survey.namespaces.get(name) or Namespace())
        return self._facts[name]

    def _gather(self, name: str, namespace: Namespace) -> Facts:
        services = [each for each in self.survey.services if each.namespace == name]
        followed = [self.view(each) for each in services if each.key in self._cluster.followed]
        pods = dict(namespace.pods)
        for view in followed:
            for endpoint in view.endpoints.values():
                if pod := pods.get(endpoint.pod) or _stand_in(name, endpoint, view, namespace):
                    has_no_status = pod.ready_since is None and not pod.state
                    pods[pod.name] = (
                        replace(pod, ready_since=0.0) if has_no_status and endpoint.working else pod
                    )
        views = (self.view(each) for each in services if uses_handover(each, read_options(each.annotations)))
        return Facts(
            now=self.survey.now,
            pods=pods,
            workloads={each.key: each for each in _implied(pods, namespace)} | namespace.workloads,
            budgets=namespace.budgets,
            services=list(views),
            hash_selectors=[each.selector for each in services if TEMPLATE_HASH in each.selector],
            shared_claims=namespace.shared_claims,
            nodes=self._cluster.nodes.by_name,
            rules=self._cluster.rules,
            timing=self.survey.timing,
        )

    @cached_property
    def _has_ebpf(self) -> bool:
        agents = filter(None, map(recognise, self.survey.daemon_sets))
        return any(each.component is CALICO and each.proxies for each in agents)


def selected_workloads(view: ServiceView, namespace: Namespace) -> list[Workload]:
    """Those that make the Service's pods, without the ReplicaSets of Deployments."""
    return [
        each
        for each in namespace.workloads.values()
        if each.replicas and each.template and view.selects(each.template)
        if not (each.controller and each.controller.is_workload)
    ]


def _stand_in(name: str, endpoint: Endpoint, view: ServiceView, namespace: Namespace) -> Pod | None:
    """For files with workloads but no pods. Of several workloads, the pod's name must tell which it is."""
    found = selected_workloads(view, namespace)
    if len(found) > 1:
        found = [each for each in found if endpoint.pod.startswith(f"{each.name}-")]
    workload = max(found, key=lambda each: len(each.name), default=None)
    if not (workload and workload.template):
        return None
    owner, labels = _reference(workload), dict(workload.template.labels)
    if workload.kind == "Deployment":
        labels.setdefault(TEMPLATE_HASH, "template")
        owner = replace(owner, kind="ReplicaSet", name=f"{workload.name}-{labels[TEMPLATE_HASH]}", uid="")
    return replace(
        workload.template,
        namespace=name,
        name=endpoint.pod,
        node=endpoint.node,
        labels=labels,
        owners=(owner,),
    )


def _implied(pods: Mapping[str, Pod], namespace: Namespace) -> Iterator[Workload]:
    """The pods' controllers, as far as their names tell, for when those were not read."""
    for owner, labels in {pod.controller: pod.labels for pod in pods.values()}.items():
        if owner and owner.is_workload:
            name = owner.name.rpartition("-")[0]
            above = namespace.workloads.get(("Deployment", name)) if owner.kind == "ReplicaSet" else None
            if above or TEMPLATE_HASH not in labels:  # else it has a Deployment, of which nothing is known
                yield Workload(
                    kind=owner.kind, name=owner.name, controller=_reference(above) if above else None
                )


def _reference(workload: Workload) -> OwnerReference:
    return OwnerReference("apps/v1", workload.kind, workload.name, workload.uid, True)
