"""Who may have an address and port, where the file and the Services' published addresses may disagree."""

import math
import time
from collections.abc import Mapping

from msgspec import Struct

from lbsync.provider import BalancerSpec, Busy, Owner
from lbsync_providers.haproxy.addresses import published_addresses
from lbsync_providers.haproxy.records import Bind, Record, key_of

QUIET_SECONDS = 2.0
_LONGEST_START = 60.0


class _Claim(Struct, frozen=True):
    owner: Owner
    binds: frozenset[Bind]


class Claims:
    """The published addresses and ports of the Services that lbsync looks after."""

    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}
        self._first_at = math.inf
        self._newest_at = -math.inf

    def note(self, spec: BalancerSpec) -> None:
        key, now = key_of(spec.owner), time.monotonic()
        if not spec.published:
            self.forget(key)
            return
        if key not in self._claims:
            self._first_at, self._newest_at = min(self._first_at, now), now
        binds = ((address, each.port) for address in published_addresses(spec) for each in spec.listeners)
        self._claims[key] = _Claim(spec.owner, frozenset(binds))

    def forget(self, key: str) -> None:
        self._claims.pop(key, None)

    def taken(self, spec: BalancerSpec, records: Mapping[str, Record]) -> dict[Bind, str]:
        """The binds that are other Services', each with the reason. It may take any other from its holder."""
        own_key = key_of(spec.owner)
        own = records.get(own_key)
        held = set(own.binds if own else ())
        # On the leader, a port that a tenant adds to a Service has not been granted by anyone yet.
        granted = set(published_addresses(spec)) - set(own.addresses if own and not spec.standby else ())

        taken = {}
        for key, claim in self._claims.items():
            here = records[key].addresses if key in records else ()
            for bind in claim.binds - held if key != own_key else ():
                # Of two Services that both add one port to their address, the first gets it.
                both_add = bind[0] in here and own and bind[0] in own.addresses
                if bind[0] not in granted and not both_add:
                    taken[bind] = _used_by(claim.owner)
        ports = {listener.port for listener in spec.listeners}
        for key, other in records.items():
            for bind in other.binds if key != own_key else ():
                wanted = bind[0] in granted and bind[1] in ports
                if not (wanted and self._is_stale(key, other.owner, bind, spec.owner)):
                    taken[bind] = _used_by(other.owner)
        return taken

    def _is_stale(self, key: str, holder: Owner, bind: Bind, asker: Owner) -> bool:
        if (holder.cluster, holder.class_name) != (asker.cluster, asker.class_name):
            return False
        if claim := self._claims.get(key):
            return bind not in claim.binds
        if time.monotonic() < min(self._newest_at + QUIET_SECONDS, self._first_at + _LONGEST_START):
            raise Busy("haproxy: lbsync is still learning whether the holder of the Service's address exists")
        return True


def _used_by(owner: Owner) -> str:
    return f"is used by Service {owner.namespace}/{owner.name}"
