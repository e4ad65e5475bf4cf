"""What lbsync stores on a Service: finalizers and one annotation, each named by class.

These are stored formats. See docs/guarantees.md before changing anything here.
"""

from functools import lru_cache
from hashlib import sha256

import msgspec
from msgspec import Raw, Struct

from lbsync.core.model.annotations import PREFIX, RECORD_PREFIX
from lbsync.core.model.target_set import EMPTY, Ids, shared

VERSION = 1
OWNED_PREFIX = f"{PREFIX}owned-"
MOST_POOLS = 64
Pools = frozenset[str]
_LARGEST_POOL = 1_000_000
_OPTIONAL = ("cluster", "uid", "shrinkingFrom", "nodePortCheck")


class StoredNames:
    """The names that one class uses. A class may be longer than a name allows, so it is hashed."""

    def __init__(self, class_name: str) -> None:
        suffix = sha256(class_name.encode()).hexdigest()[:10]
        self.owned = f"{OWNED_PREFIX}{suffix}"
        self.attached = f"{PREFIX}attached-{suffix}"
        self.lease = f"lbsync-{suffix}"
        self.record = f"{RECORD_PREFIX}{suffix}"


class Record(Struct, frozen=True, rename="camel"):
    """What must survive a restart, and cannot be read back from the provider."""

    version: int
    pools: Pools = EMPTY
    """The attached pools that may hold this cluster's targets."""
    targets: Ids = EMPTY
    """Every target that this cluster may have in them."""
    serving: bool = False
    """The pool has one of them now, so an instance of another class may let go of what it had."""
    replacing: bool = False
    """Every member is being replaced, so after a restart the old ones must wait again."""
    cluster: str = ""
    uid: str = ""
    """The cluster and Service that it was written for. Release 0.1 wrote neither."""
    shrinking_from: int = 0
    """The shrink limit's baseline."""
    node_port_check: bool = False
    """No member of the owned load balancer ever passed kube-proxy's check, so the node port is checked."""

    def encode(self) -> str | None:
        if self == NO_RECORD:
            return None
        fields = msgspec.to_builtins(msgspec.structs.replace(self, targets=EMPTY), order="deterministic")
        fields["targets"] = _encode_targets(self.targets)
        return msgspec.json.encode({k: v for k, v in fields.items() if v or k not in _OPTIONAL}).decode()


NO_RECORD = Record(VERSION)


def decode_record(text: str | None) -> Record:
    """Raises ValueError."""
    if text is None:
        return NO_RECORD
    try:
        fields = msgspec.json.decode(text, type=dict[str, Raw])
        version = msgspec.json.decode(fields.get("version", b"null"), type=int)
        if version != VERSION:
            raise ValueError(f"has format version {version}, and this release reads {VERSION}")
        targets = _decode_targets(bytes(fields.pop("targets", b"[]")))
        record = msgspec.json.decode(msgspec.json.encode(fields), type=Record)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ValueError(f"cannot be read ({error})") from None
    if len(record.pools) > MOST_POOLS:
        raise ValueError(f"names {len(record.pools)} pools, and the limit is {MOST_POOLS}")
    if not 0 <= record.shrinking_from <= _LARGEST_POOL:
        raise ValueError(f"has a shrinkingFrom that is not from 0 to {_LARGEST_POOL:,}")
    return msgspec.structs.replace(record, targets=targets)


@lru_cache(4)
def _encode_targets(targets: Ids) -> Raw:
    return Raw(msgspec.json.encode(sorted(targets)))


@lru_cache(16)
def _decode_targets(text: bytes) -> Ids:
    """Attached Services mostly record the same nodes, so they share one set."""
    return shared(msgspec.json.decode(text, type=frozenset[str]))
