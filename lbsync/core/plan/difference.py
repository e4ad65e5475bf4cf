"""A decision set against what the provider holds, and the questions that holds and timers ask of it."""

from collections.abc import Iterator

from lbsync.core.cluster.node_rules import LEAVING, SHUTDOWN_TAINTS, Reason
from lbsync.core.decide.decision import Decision
from lbsync.core.model.balancer import Health
from lbsync.core.model.objects import Hosting, Node
from lbsync.core.model.target_set import Ids
from lbsync.core.plan.observed import Observed


class Difference:
    def __init__(self, decision: Decision, observed: Observed, foreign: Ids) -> None:
        desired, partial = decision.targets, observed.partial
        self.decision = decision
        self.observed = observed
        self.foreign = foreign
        self.missing = (desired - observed.members) | desired.having(partial)
        self.wanted = self.missing - decision.members.rejected
        self.surplus = (observed.members - desired) - foreign
        self.any_survives = len(desired) > len(self.missing)
        self.health = observed.health.count(observed.members, foreign)
        self._reasons: dict[str, Reason | None] = {}

    def reason(self, target: str) -> Reason | None:
        """None if no node has this target."""
        if target not in self._reasons:
            found = self.decision.account_for(target)
            self._reasons[target] = found[1].reason if found else None
        return self._reasons[target]

    def is_leaving(self, target: str) -> bool:
        """Whether a Local Service lets it go only after the removal delay."""
        if self.drops_traffic(target):
            return False
        reason = self.reason(target)
        return reason in LEAVING or (reason is Reason.NO_LOCAL_ENDPOINTS and self.decision.hosts_only)

    def drops_traffic(self, target: str) -> bool:
        """No check keeps traffic from it, and it has no pod to take that, so any delay only does harm."""
        decision = self.decision
        return decision.members.blind and decision.hosts_only and not self.has_working_endpoint(target)

    def is_shut_down(self, target: str) -> bool:
        """Like `is_departing`, it asks the Node, since an earlier row of the rules may hide that."""
        nodes = self._nodes(target)
        return bool(nodes) and all(
            any(taint.key in SHUTDOWN_TAINTS for taint in node.taints) for node in nodes
        )

    def is_departing(self, target: str) -> bool:
        nodes = self._nodes(target)
        return bool(nodes) and all(map(self.decision.rules.departure, nodes))

    def is_unhealthy(self, member: str) -> bool:
        return self.observed.health.of(member) is Health.UNHEALTHY

    def hosts(self, target: str) -> bool:
        return any(True for _ in self._hostings(target))

    def has_working_endpoint(self, target: str) -> bool:
        return any(hosting.working for hosting in self._hostings(target))

    def carries_traffic(self, target: str) -> bool:
        alive = self.reason(target) not in (None, Reason.NO_ADDRESS, Reason.SHUT_DOWN)
        return alive and (self.hosts(target) or not self.decision.service.local)

    def only_a_newcomer_works(self) -> bool:
        """Whether every backend with a working endpoint has yet to be added."""
        if not any(map(self.has_working_endpoint, self.wanted)):
            return False
        working = self.decision.serving.working_hosts()
        return not any(target in self.decision.targets and target not in self.missing for target in working)

    def _nodes(self, target: str) -> list[Node]:
        return [self.decision.nodes.by_name[each.node] for each in self.decision.nodes.sharing(target)]

    def _hostings(self, target: str) -> Iterator[Hosting]:
        hosts = self.decision.hosts
        return (hosts[each.node] for each in self.decision.nodes.sharing(target) if each.node in hosts)
