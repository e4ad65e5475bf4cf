"""What the webhook and the leader's controllers share. Nothing here can write to a pod."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.facts import Facts
from lbsync.core.handover.names import HandoverNames
from lbsync.engine.handover.interfaces import Pools
from lbsync.engine.handover.marked import Marked
from lbsync.engine.handover.report import HandoverReporter
from lbsync.engine.handover.services import Services
from lbsync.engine.options import HandoverOptions

_STALE = "a watch on nodes, Services or endpoints is stale"


@dataclass(frozen=True)
class Context:
    options: HandoverOptions
    names: HandoverNames
    clock: Callable[[], float]
    """Seconds since the epoch."""
    cluster: ClusterState
    stale: Callable[[], bool]
    services: Services
    pools: Pools
    marked: Marked
    reporter: HandoverReporter

    def problem(self, namespace: str | None) -> str:
        """Why no pod of the namespace can be held, or for None no sentinel; empty if one can."""
        found = self.marked.sentinel_problem() if namespace is None else self.marked.problem(namespace)
        return found or (_STALE if self.stale() else "")

    def facts(self, namespace: str = "", pods: Collection[str] = ()) -> Facts:
        """What every replica has in memory about these pods' Services, and about the nodes."""
        return Facts(
            now=self.clock(),
            services=self.services.views(namespace, pods),
            hash_selectors=self.services.hash_selectors(namespace),
            nodes=self.cluster.nodes.by_name,
            rules=self.cluster.rules,
            timing=self.options.timing,
        )
