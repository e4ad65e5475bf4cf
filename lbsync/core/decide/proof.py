"""What lbsync must see before it destroys anything. docs/guarantees.md has the same as a table."""

from collections.abc import Container, Iterable

from lbsync.core.decide.scope import Scope
from lbsync.core.model.annotations import ATTACH
from lbsync.core.model.objects import Service
from lbsync.core.model.stored import Record


def was_deleted(service: Service, *, watched: bool) -> bool:
    """A Service that is merely missing from a list may have been lost in a restore."""
    return watched or service.deleting


def record_is_its_own(record: Record, service: Service, scope: Scope, node_targets: Container[str]) -> bool:
    """A record that was copied with its Service lists another cluster's nodes."""
    if record.uid:
        return (record.cluster, record.uid) == (scope.cluster, service.uid)
    return not record.targets or any(target in node_targets for target in record.targets)


def asks_to_detach(service: Service, scope: Scope) -> bool:
    """When the annotation, the record and the finalizer all go at once, the manifest was overwritten."""
    names = scope.names
    return (
        ATTACH in service.annotations
        or names.record in service.annotations
        or names.attached in service.finalizers
    )


def orphan_is_ours(members: Iterable[str], node_targets: Container[str]) -> bool:
    """One that holds only strangers may be another cluster's, under the same --cluster-name."""
    targets = list(members)
    return not targets or any(target in node_targets for target in targets)
