"""What lbsync knows of one Service without asking the provider."""

from collections.abc import Container

from msgspec import Struct

from lbsync.core.decide.proof import record_is_its_own
from lbsync.core.decide.scope import Scope
from lbsync.core.model.annotations import ServiceOptions
from lbsync.core.model.objects import Service
from lbsync.core.model.stored import MOST_POOLS, NO_RECORD, VERSION, Pools, Record
from lbsync.core.model.target_set import EMPTY, shared

_MOST_REMEMBERED = 50_000


class Seen(Struct, frozen=True, kw_only=True):
    """The Service as the API server last showed it, parsed once."""

    service: Service
    options: ServiceOptions
    named: Pools = EMPTY
    """The pools in its attach annotation, allowed or not."""
    attach_error: str = ""
    """Why the provider cannot read that annotation."""
    stored: Record = NO_RECORD
    record_error: str = ""
    """Why the record annotation cannot be read."""
    unusable: Pools = EMPTY
    """The record's pools that the namespace may not use, or that the provider cannot read."""
    vanished: bool = False
    missing: bool = False
    """It vanished, but nothing shows that it was deleted."""

    @property
    def leaving(self) -> bool:
        return self.vanished or self.service.deleting


class Durable(Struct, frozen=True, kw_only=True):
    """What the Service has at the provider. It outlives a finalizer or record that someone wipes."""

    may_own: bool = False
    """An owned load balancer may exist."""
    record: Record = NO_RECORD
    unusable: Pools = EMPTY
    """Remembered only while the stored record names them, since a tenant can write anything there."""
    ignores_stored: bool = False
    released: bool = False
    """It is being deleted, and nothing of it is left at the provider."""


def recall(seen: Seen, durable: Durable, scope: Scope, node_targets: Container[str]) -> Durable:
    """What was remembered, together with what is stored on the Service now."""
    if durable.released and seen.leaving:  # a restore can bring a deleted Service back
        return durable
    trusted = record_is_its_own(seen.stored, seen.service, scope, node_targets)
    known, stored = durable.record, seen.stored if trusted else NO_RECORD
    pools = ((known.pools - durable.unusable) | stored.pools) or EMPTY
    targets = stored.targets if stored.targets is known.targets else shared(known.targets | stored.targets)
    if len(pools) > 2 * MOST_POOLS or len(targets) > _MOST_REMEMBERED:
        pools, targets = stored.pools, stored.targets
    return Durable(
        may_own=durable.may_own or scope.names.owned in seen.service.finalizers,
        record=Record(
            VERSION,
            pools,
            targets if pools else EMPTY,
            stored.serving,
            known.replacing or stored.replacing,
            shrinking_from=known.shrinking_from or stored.shrinking_from,
            node_port_check=known.node_port_check or stored.node_port_check,
        ),
        unusable=seen.unusable,
        ignores_stored=not trusted,
    )
