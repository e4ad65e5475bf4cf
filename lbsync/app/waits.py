"""What held pods and nodes wait for, as `status` and `explain` tell it."""

import re
from typing import TYPE_CHECKING

from msgspec import Struct

from lbsync.core.handover.mark import Cause, Phase
from lbsync.util.durations import format_moment

if TYPE_CHECKING:
    from lbsync.engine.handover.inventory import InHandover

_DESCRIBABLE = re.compile(
    r"(?:pod|poddisruptionbudget|replicaset|deployment|statefulset|daemonset)/[a-z0-9.-]+"
)


class Waiting(Struct, frozen=True, kw_only=True):
    kind: str
    name: str
    node: str
    cause: Cause
    phase: Phase
    waiting_for: str
    obstacle: str
    since: str
    deadline: str
    """When it is let go, whatever it waits for."""
    remedies: list[str]

    @property
    def sentence(self) -> str:
        what = f"The {self.cause} of pod {self.name}" if self.kind == "Pod" else "The drain of the node"
        return f"{what} is waiting for {self.waiting_for or 'its next step'}."


def waiting(held: "InHandover") -> Waiting:
    return Waiting(
        kind=held.kind,
        name=held.name,
        node=held.node,
        cause=held.cause,
        phase=held.phase,
        waiting_for=held.waiting_for,
        obstacle=held.obstacle,
        since=format_moment(held.since),
        deadline=format_moment(held.deadline),
        remedies=_remedies(held),
    )


def _remedies(held: "InHandover") -> list[str]:
    """Only the first phase can be stuck. A tenant can write any mark, so its text is checked."""
    if held.kind != "Pod" or held.phase is not Phase.WAIT:
        return []
    namespace, _, name = held.name.partition("/")
    found = []
    if _DESCRIBABLE.fullmatch(held.obstacle):
        found.append(f"Mend what is in the way: kubectl -n {namespace} describe {held.obstacle}")
    return [
        *found,
        f"To let the pod go now, which can lose requests: kubectl -n {namespace} delete pod {name}",
    ]
