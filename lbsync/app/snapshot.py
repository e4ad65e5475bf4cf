"""The cluster at one moment, whether it came from files or from the API server."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from lbsync.core.cluster.node_rules import Rules
from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.services import uses_handover
from lbsync.core.model.annotations import read_options
from lbsync.core.model.objects import Node, Service, Slice
from lbsync.diagnose.survey import FULL_DUMP
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.nodes import NODES
from lbsync.kube.resources.services import SERVICES
from lbsync.kube.resources.slices import SLICES
from lbsync.util.errors import InputError
from lbsync.util.phrases import did_you_mean, join_first, printable

Progress = Callable[[str], None]
BASICS: tuple[Resource[Any], ...] = (NODES, SERVICES, SLICES)


class Snapshot:
    def __init__(
        self, nodes: list[Node], services: list[Service], slices: list[Slice], *, from_files: bool
    ) -> None:
        self.nodes = nodes
        self.services = sorted(services, key=lambda service: (service.namespace, service.name))
        self.slices = slices
        self.from_files = from_files
        self.cluster_uid = ""
        self.opted_in: Collection[str] = ()
        """The namespaces that have handover's label, if the controller runs with handover."""

    def state(self, rules: Rules) -> ClusterState:
        """It follows no Service yet."""
        return ClusterState(rules, clock=time.time).load(self.nodes, (), self.slices)

    def has_handover(self, service: Service) -> bool:
        return service.namespace in self.opted_in and uses_handover(
            service, read_options(service.annotations)
        )

    def services_in(self, namespace: str | None) -> list[Service]:
        """A mistyped namespace must not pass for one in which all is well."""
        found = [service for service in self.services if namespace in (None, service.namespace)]
        if namespace is not None and not found:
            guess = did_you_mean(namespace, {service.namespace for service in self.services})
            raise InputError(f"there is no Service in the namespace {printable(namespace)}{guess}")
        return found

    def node_name(self, given: str) -> str:
        """Takes `node/NAME` too, as `kubectl get -o name` prints it."""
        name, names = given.removeprefix("node/"), [node.name for node in self.nodes]
        if name not in names:
            raise InputError(f"there is no Node {printable(name)}{did_you_mean(name, names)}")
        return name

    def service(self, given: str, namespace: str | None) -> Service:
        services = {service.key: service for service in self.services}
        if not services and self.from_files:
            raise self.missing(f"no Services, so not {given} either")
        try:
            if (key := service_key(given, namespace)) in services:
                return services[key]
            problem = f"there is no Service {key}"
        except InputError as error:
            problem = str(error)
        namesakes = join_first([each.key for each in self.services if each.name == given.rpartition("/")[2]])
        guess = f"; did you mean {namesakes}?" if namesakes else did_you_mean(given, services)
        raise InputError(problem + guess)

    def served_from(self, nodes: Collection[str]) -> set[str]:
        """The Services that have an endpoint on one of these."""
        return {piece.service for piece in self.slices if any(each.node in nodes for each in piece.endpoints)}

    def require_endpoints(self, services: Sequence[Service]) -> None:
        """Unknown is not empty: with no slices at all, every Local answer would be a confident wrong one."""
        if services and self.from_files and not self.slices:
            names = join_first([service.key for service in services])
            raise self.missing(f"no EndpointSlices, so it does not say where the pods of {names} run")

    def missing(self, what: str) -> InputError:
        return InputError(f"the input has {what}. Make a full dump with: {FULL_DUMP} > cluster.json")


def service_key(given: str, namespace: str | None) -> str:
    """From NAMESPACE/NAME, or from NAME with `-n`."""
    where, _, name = given.rpartition("/")
    if namespace and where in ("", "service", "svc", namespace):
        where = namespace
    elif namespace:
        raise InputError(f"the Service {given} is not in the namespace {namespace} that -n names")
    if not (where and name) or "/" in where:
        raise InputError(f"write the Service {given!r} as NAMESPACE/NAME, or add -n NAMESPACE")
    return f"{where}/{name}"
