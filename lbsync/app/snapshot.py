"""The cluster at one moment, whether it came from files or from the API server."""

from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches
from typing import Any

from lbsync.core.handover.services import uses_handover
from lbsync.core.model.annotations import read_options
from lbsync.core.model.objects import Node, Service, Slice
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.nodes import NODES
from lbsync.kube.resources.services import SERVICES
from lbsync.kube.resources.slices import SLICES
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first, printable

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

    def has_handover(self, service: Service) -> bool:
        return service.namespace in self.opted_in and uses_handover(
            service, read_options(service.annotations)
        )

    def services_in(self, namespace: str | None) -> list[Service]:
        """A mistyped namespace must not pass for one in which all is well."""
        found = [service for service in self.services if namespace in (None, service.namespace)]
        if namespace is not None and not found:
            close = get_close_matches(namespace, {service.namespace for service in self.services}, 1)
            guess = "".join(f"; did you mean {name}?" for name in close)
            raise InputError(f"there is no Service in the namespace {printable(namespace)}{guess}")
        return found

    def node_name(self, given: str) -> str:
        """Takes `node/NAME` too, as `kubectl get -o name` prints it."""
        name, names = given.removeprefix("node/"), [node.name for node in self.nodes]
        if name not in names:
            guess = "".join(f"; did you mean {close}?" for close in get_close_matches(name, names, 1))
            raise InputError(f"there is no Node {printable(name)}{guess}")
        return name

    def require_endpoints(self, services: Sequence[Service]) -> None:
        """Unknown is not empty: with no slices at all, every Local answer would be a confident wrong one."""
        if services and self.from_files and not self.slices:
            names = join_first([service.key for service in services])
            raise self.missing(f"no EndpointSlices, so it does not say where the pods of {names} run")

    def missing(self, what: str) -> InputError:
        command = "kubectl get nodes,services,endpointslices,daemonsets -A -o json > cluster.json"
        return InputError(f"the input has {what}. Make a full dump with: {command}")
