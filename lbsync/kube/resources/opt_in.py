"""Namespaces, reduced to whether they have opted in to handover."""

from lbsync.core.handover.names import OPT_IN_LABEL
from lbsync.kube.resources.base import Resource, WireObject


def _has_opted_in(wire: WireObject) -> bool:
    return (wire.metadata.labels or {}).get(OPT_IN_LABEL) == "enabled"


OPT_INS = Resource("Namespace", "namespaces", "/api/v1", WireObject, _has_opted_in)
