"""A decision set against what the provider holds, and the questions that holds and timers ask of it."""

from lbsync.core.cluster.node_rules import LEAVING, SHUTDOWN_TAINTS, Reason
from lbsync.core.decide.decision import Decision
from lbsync.core.model.balancer import Health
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

    def is_leaving(self, target: str) -> bool:
        """Whether a Local Service lets it go only after the removal delay."""
        if self.drops_traffic(target):
            return False
        reason = self.decision.reason(target)
        return reason in LEAVING or (reason is Reason.NO_LOCAL_ENDPOINTS and self.decision.hosts_only)

    def drops_traffic(self, target: str) -> bool:
        """No check keeps traffic from it, and it has no pod to take that, so any delay only does harm."""
        decision = self.decision
        return decision.members.blind and decision.hosts_only and not decision.is_working_host(target)

    def is_shut_down(self, target: str) -> bool:
        """Like `is_departing`, it asks the Node, since an earlier row of the rules may hide that."""
        nodes = self.decision.nodes.behind(target)
        return bool(nodes) and all(
            any(taint.key in SHUTDOWN_TAINTS for taint in node.taints) for node in nodes
        )

    def is_departing(self, target: str) -> bool:
        nodes = self.decision.nodes.behind(target)
        return bool(nodes) and all(map(self.decision.rules.departure, nodes))

    def is_unhealthy(self, member: str) -> bool:
        return self.observed.health.of(member) is Health.UNHEALTHY

    def carries_traffic(self, target: str) -> bool:
        alive = self.decision.reason(target) not in (None, Reason.NO_ADDRESS, Reason.SHUT_DOWN)
        return alive and (self.decision.is_host(target) or not self.decision.service.local)

    def only_a_newcomer_works(self) -> bool:
        """Whether every backend with a working endpoint has yet to be added."""
        if not any(map(self.decision.is_working_host, self.wanted)):
            return False
        working = self.decision.serving.working_hosts()
        return not any(target in self.decision.targets and target not in self.missing for target in working)
