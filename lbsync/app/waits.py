"""What held pods and nodes wait for, as `status` and `explain` tell it."""

import re
from typing import TYPE_CHECKING

from lbsync.core.handover.mark import Cause, Phase

if TYPE_CHECKING:
    from lbsync.engine.handover.inventory import InHandover

_DESCRIBABLE = re.compile(
    r"(?:pod|poddisruptionbudget|replicaset|deployment|statefulset|daemonset)/[a-z0-9.-]+"
)


def what_it_waits_for(held: "InHandover") -> str:
    what = f"The {held.cause} of pod {held.name}" if held.kind == "Pod" else "The drain of the node"
    return f"{what} is waiting for {held.waiting_for or 'its next step'}."


def ways_out(held: "InHandover", *, cordoned: bool) -> list[str]:
    """Only the first phase can be stuck. A tenant can write any mark, so its text is checked."""
    if held.kind != "Pod" or held.phase is not Phase.WAIT:
        return []
    namespace, _, name = held.name.partition("/")
    found = []
    if _DESCRIBABLE.fullmatch(held.obstacle):
        found.append(f"Mend what is in the way: kubectl -n {namespace} describe {held.obstacle}")
    if cordoned and held.cause is Cause.EVICTION:
        found.append(f"To call the drain off, stop it and run: kubectl uncordon {held.node}")
    found.append(f"To let the pod go now, which can lose requests: kubectl -n {namespace} delete pod {name}")
    return found
