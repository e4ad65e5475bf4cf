"""The Services that use handover, whoever owns their load balancers, and which pods they list."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.model import TEMPLATE_HASH
from lbsync.core.handover.services import ServiceView, service_view, uses_handover
from lbsync.core.model.annotations import ServiceOptions, read_options
from lbsync.core.model.objects import Service, Slice
from lbsync.engine.handover.interfaces import Pools
from lbsync.kube.watch import Store

T = TypeVar("T")


class _Entry(Struct, frozen=True):
    service: Service
    options: ServiceOptions


class _Namespace(Struct):
    services: dict[str, _Entry] = {}
    hash_selectors: dict[str, Mapping[str, str]] = {}
    annotated: dict[str, Slice] = {}
    pods: dict[str, frozenset[str]] = {}
    """By Service, the pods that it lists. It is filled in by a question, and emptied by a change."""


class Services:
    """Feed `services` and `slices` from the watches, after `cluster` has taken each change in."""

    def __init__(
        self, cluster: ClusterState, pools: Pools, annotation: str, on_change: Callable[[str], None]
    ) -> None:
        self._cluster, self._pools, self._annotation, self._on_change = cluster, pools, annotation, on_change
        self._namespaces: dict[str, _Namespace] = {}
        self.services: Store[Service] = Store(self._replace_services, self._put_service, self._drop_service)
        self.slices: Store[Slice] = Store(self._replace_slices, self._put_slice, self._drop_slice)

    def __iter__(self) -> Iterator[Service]:
        return (entry.service for each in self._namespaces.values() for entry in each.services.values())

    def views(self, namespace: str, pods: Collection[str]) -> list[ServiceView]:
        """Of the Services that list any of these pods."""
        here = self._namespaces.get(namespace, _Namespace())
        for key in here.services.keys() - here.pods.keys():
            slices = self._cluster.slices_of(key)
            here.pods[key] = frozenset(each.pod for piece in slices for each in piece.endpoints)
        return [
            self._view(entry) for key, entry in here.services.items() if not here.pods[key].isdisjoint(pods)
        ]

    def hash_selectors(self, namespace: str) -> list[Mapping[str, str]]:
        return list(self._namespaces.get(namespace, _Namespace()).hash_selectors.values())

    def annotated(self, namespace: str) -> list[Slice]:
        """The slices that show a pod as terminating for this instance."""
        return list(self._namespaces.get(namespace, _Namespace()).annotated.values())

    def any_slice(self, namespace: str) -> Slice | None:
        """One that has a working endpoint."""
        keys = self._namespaces.get(namespace, _Namespace()).services
        slices = (piece for key in keys for piece in self._cluster.slices_of(key))
        return next((piece for piece in slices if any(each.working for each in piece.endpoints)), None)

    def namespaces(self) -> list[str]:
        return list(self._namespaces)

    def _view(self, entry: _Entry) -> ServiceView:
        service = entry.service
        slices = self._cluster.slices_of(service.key) if service.local else ()
        pool = self._pools.view(service.key, {each.node for piece in slices for each in piece.endpoints})
        return service_view(self._cluster, service, entry.options, self._pools.times if pool else None, pool)

    def _put_service(self, service: Service) -> None:
        here, options = (
            self._namespaces.setdefault(service.namespace, _Namespace()),
            read_options(service.annotations),
        )
        _set(
            here.services, service.key, _Entry(service, options) if uses_handover(service, options) else None
        )
        _set(
            here.hash_selectors, service.key, service.selector if TEMPLATE_HASH in service.selector else None
        )
        self._changed(service.namespace, service.key)

    def _drop_service(self, service: Service) -> None:
        self._put_service(Service(namespace=service.namespace, name=service.name, type="ClusterIP"))

    def _replace_services(self, services: list[Service]) -> None:
        for name, here in list(self._namespaces.items()):
            here.services, here.hash_selectors, here.pods = {}, {}, {}
            self._changed(name, "")
        for service in services:
            self._put_service(service)

    def _put_slice(self, piece: Slice) -> None:
        name = piece.key.partition("/")[0]
        annotated = self._annotation in dict(piece.shown)
        _set(
            self._namespaces.setdefault(name, _Namespace()).annotated, piece.key, piece if annotated else None
        )
        self._changed(name, piece.service)

    def _drop_slice(self, piece: Slice) -> None:
        self._put_slice(Slice(key=piece.key, service=piece.service))

    def _replace_slices(self, slices: list[Slice]) -> None:
        for name, here in list(self._namespaces.items()):
            here.annotated, here.pods = {}, {}
            self._changed(name, "")
        for piece in slices:
            self._put_slice(piece)

    def _changed(self, namespace: str, key: str) -> None:
        here = self._namespaces[namespace]
        here.pods.pop(key, None)
        if not (here.services or here.hash_selectors or here.annotated):
            del self._namespaces[namespace]
        self._on_change(namespace)


def _set(mapping: dict[str, T], key: str, value: T | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
