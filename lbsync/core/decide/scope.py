"""Which Services an instance looks after."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from msgspec import Struct

from lbsync.core.model.annotations import ATTACH, DEFAULT_CLASS, HEALTH_CHECK, HEALTH_CHECKS, ServiceOptions
from lbsync.core.model.balancer import Owner
from lbsync.core.model.objects import Service
from lbsync.core.model.stored import NO_RECORD, Record, StoredNames
from lbsync.util.phrases import join_first

_names_of = lru_cache(64)(StoredNames)


def record_of(class_name: str, service: Service) -> Record:
    """Another instance's record. One that cannot be read, or is another Service's, promises nothing."""
    try:
        record = service.record(_names_of(class_name).record)
    except ValueError:
        return NO_RECORD
    return record if record.uid in ("", service.uid) else NO_RECORD


class Scope(Struct, frozen=True, kw_only=True, dict=True):
    cluster: str = ""
    class_name: str = DEFAULT_CLASS
    default_class: bool = False
    allow_attach: tuple[tuple[str, str], ...] = ()
    """Pairs of globs: namespace and pool."""
    kube_proxy_port: int = 10256
    health_check: str = "kube-proxy"

    @cached_property
    def names(self) -> StoredNames:
        return StoredNames(self.class_name)

    def has_class(self, service: Service) -> bool:
        if service.type != "LoadBalancer":
            return False
        return self.default_class if service.class_name is None else service.class_name == self.class_name

    def attaches(self, service: Service, options: ServiceOptions) -> bool:
        exposed = service.type in ("LoadBalancer", "NodePort")
        return exposed and ATTACH in service.annotations and options.attach_class == self.class_name

    def owns(self, service: Service, options: ServiceOptions) -> bool:
        """Attaching overrides owning, but a load balancer that exists serves until the attachment does."""
        if not self.has_class(service):
            return False
        if ATTACH not in service.annotations:
            return True
        exists = self.names.owned in service.finalizers
        return exists and not record_of(options.attach_class, service).serving

    def serves(self, service: Service, options: ServiceOptions) -> bool:
        return self.attaches(service, options) or self.owns(service, options)

    def concerns(self, service: Service, options: ServiceOptions) -> bool:
        """Also true for a Service that only has something left to clean up."""
        marked = self.names.owned in service.finalizers or self.names.attached in service.finalizers
        return marked or self.serves(service, options)

    def forbidden(self, namespace: str, pools: Iterable[str]) -> list[str]:
        allowed = [glob for where, glob in self.allow_attach if fnmatchcase(namespace, where)]
        return [pool for pool in pools if not any(fnmatchcase(pool, glob) for glob in allowed)]

    def refusal(self, namespace: str, pools: Iterable[str]) -> str:
        """Why the namespace may not attach to all of these pools; empty if it may."""
        if forbidden := sorted(self.forbidden(namespace, pools)):
            return (
                f"namespace {namespace} may not attach to {join_first(forbidden)}; "
                f"an operator can permit it with --allow-attach {namespace}={forbidden[0]}"
            )
        return ""

    def health_check_of(self, service: Service) -> str:
        """The kind of check that applies while the Service's policy is Cluster."""
        asked = service.annotations.get(HEALTH_CHECK, "").strip()
        return asked if asked in HEALTH_CHECKS else self.health_check

    def owner(self, service: Service) -> Owner:
        return Owner(
            cluster=self.cluster,
            class_name=self.class_name,
            namespace=service.namespace,
            name=service.name,
            uid=service.uid,
        )
