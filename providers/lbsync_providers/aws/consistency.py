"""AWS shows a new resource, and lets go of a deleted one, only after a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from lbsync.provider import Busy
from lbsync_providers._kit.errors import ApiError

LAG_SECONDS = 120
"""How long a read may lack a new resource."""
_NOT_YET = {
    "DependencyViolation", "InvalidGroup.Duplicate", "InvalidGroup.NotFound", "InvalidPermission.Duplicate",
    "InvalidSecurityGroup", "LoadBalancerNotFound", "ResourceInUse", "TargetGroupNotFound",
}  # fmt: skip
_HOLDERS = {
    "DependencyViolation": "; if this lasts, look for a network interface that has the security group",
    "ResourceInUse": "; if this lasts, look for a VPC endpoint service or a listener that uses it",
}


class Creations:
    """What this process has lately asked AWS to create, so that deletion need not trust a lagging read."""

    def __init__(self) -> None:
        self._asked_at: dict[tuple[str, str], float] = {}

    def asked(self, kind: str, name: str) -> bool:
        """Returns whether this is the first recent attempt."""
        self._asked_at = self._recent()
        first = (kind, name) not in self._asked_at
        self._asked_at[kind, name] = monotonic()
        return first

    def gone(self, kind: str, name: str) -> None:
        self._asked_at.pop((kind, name), None)

    def require_gone(self, kind: str, prefix: str) -> None:
        for found, name in self._recent():
            if found == kind and name.startswith(prefix):
                raise Busy(
                    f"aws: the new {kind} {name} cannot be seen yet, and so not deleted", retry_after=5
                )

    def _recent(self) -> dict[tuple[str, str], float]:
        oldest = monotonic() - LAG_SECONDS
        return {key: at for key, at in self._asked_at.items() if at > oldest}


@contextmanager
def patiently() -> Iterator[None]:
    """Turns the errors that pass by themselves into Busy. A `retry_after` would hold up the targets too."""
    try:
        yield
    except ApiError as error:
        if error.code not in _NOT_YET:
            raise
        raise Busy(str(error).rstrip(".") + _HOLDERS.get(error.code, "")) from None
