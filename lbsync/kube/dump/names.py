"""The checks of names that the API server would have made."""

import re

from lbsync.core.model.objects import Slice
from lbsync.kube.resources.base import Metadata
from lbsync.util.malformed import Malformed

_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LABEL = re.compile(_PART), 63, "and '-'"
_SUBDOMAIN = re.compile(rf"{_PART}(?:\.{_PART})*"), 253, "'-' and '.'"


def check_names(kind: str, metadata: Metadata, record: object) -> None:
    """A name that the API server would refuse matches nothing, so endpoints would be lost silently."""
    if not metadata.name:
        raise Malformed(f"one {kind} has no metadata.name")
    _check_name(kind, metadata.name, *(_LABEL if kind in ("Service", "Namespace") else _SUBDOMAIN))
    if metadata.namespace:
        _check_name(kind, metadata.namespace, *_LABEL)
    if isinstance(record, Slice):
        for node in {endpoint.node for endpoint in record.endpoints} - {""}:
            _check_name(f"{kind} {metadata.name}", node, *_SUBDOMAIN)


def _check_name(owner: str, name: str, form: re.Pattern[str], longest: int, signs: str) -> None:
    if len(name) > longest or not form.fullmatch(name):
        raise Malformed(
            f"{owner}: {name[:80]!r} is not a Kubernetes name; it may have up to {longest} lower-case "
            f"letters, digits, {signs}, with a letter or digit at each end"
        )
