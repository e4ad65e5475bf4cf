"""One Service as the commands show it: the rules' decision, beside what its load balancer holds."""

import time
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from lbsync.app.published.document import NodeSet, PoolStatus, Published
from lbsync.app.published.pools import pool_status, targets_of_families
from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.decision import Decision, Members, decide
from lbsync.core.decide.explain import explain, stranded_message
from lbsync.core.decide.intent import Goal
from lbsync.core.decide.scope import Scope
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.model.annotations import ATTACH, PREFIX, read_options
from lbsync.core.model.balancer import Health
from lbsync.core.model.events import EventReason
from lbsync.core.model.health import MemberHealth
from lbsync.core.model.objects import Service
from lbsync.core.model.target_set import Ids, TargetSet
from lbsync.core.plan.holds import REMEDIES
from lbsync.core.plan.plan import Plan
from lbsync.core.plan.reads import PoolHealth
from lbsync.core.plan.warnings import backend_warnings
from lbsync.util.phrases import join_first

_SAID_FROM_OPTIONS = (EventReason.INVALID_ANNOTATION, EventReason.UNKNOWN_ANNOTATION)


class Member(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One target that the provider holds."""

    node: str
    """Empty if no node has this target."""
    target: str
    health: Health | None
    hold: str | None = None
    draining: bool = False
    idle: bool = False
    """It runs no working pod of this Local Service, so it is meant to fail its check."""

    @property
    def fails(self) -> bool:
        return self.health is Health.UNHEALTHY and not self.idle


class ServiceSummary(Struct, frozen=True):
    service: Service
    decision: Decision
    plan: Plan | None = None
    """None without a provider, or if this instance does not look after the Service."""
    pool: PoolStatus | None = None
    """From the provider, or else from the controller. None if neither has read the load balancer."""
    failure: str = ""
    """Why the provider could not be read."""
    ours: bool = False
    """The controller of this class reports on it."""
    times: BalancerTimes | None = None
    """Those that handover goes by. None if it does not protect the Service."""

    @property
    def released(self) -> bool:
        """The Service is to have no load balancer at all."""
        return self.plan is not None and self.plan.intent.goal is Goal.RELEASE

    @property
    def none_healthy(self) -> bool:
        """The Service has working endpoints, and yet every member fails its check."""
        pool = self.pool
        all_fail = bool(pool and pool.members and not pool.healthy + pool.unknown)
        return all_fail and self.decision.has_working_endpoint()

    @property
    def failing(self) -> tuple[str, ...]:
        return self.pool.failing_nodes if self.pool else ()

    @property
    def held(self) -> dict[str, str]:
        return self.pool.held_nodes if self.pool else {}

    def has(self, name: str) -> bool | None:
        """Whether the node is a member. None if that is not known."""
        if (ids := self.decision.members.ids) is None:
            return True if name in self.held or name in self.failing else None
        return bool(ids.having(self.decision.nodes.ids_of(name)))

    def why(self, name: str) -> str:
        """What the rules say of a node. A held one may have no Node any more."""
        known = name in self.decision.nodes.by_name
        return explain(self.decision, name, self.decision.verdict(name)) if known else "It has no Node."

    def way_out(self, name: str) -> str:
        """For a node that is held. A controller of a later release may know more guards."""
        return next((text for hold, text in REMEDIES.items() if hold == self.held[name]), "")

    def member_nodes(self) -> list[str] | None:
        if (ids := self.decision.members.ids) is None:
            return None
        return sorted(self.decision.nodes.names_behind(*ids))

    def members(self) -> list[Member]:
        """Only the provider tells this much."""
        if not (self.plan and (observed := self.plan.observed)):
            return []
        found = []
        for target_id in {*observed.members, *observed.draining}:
            target, draining = (
                observed.target(target_id, self.decision.nodes),
                target_id not in observed.members,
            )
            hosting = self.decision.hosts.get(target.node)
            member = Member(
                node=target.node,
                target=target.id,
                health=None if draining else observed.health.of(target_id),
                hold=self.plan.targets.held.get(target_id),
                draining=draining,
                idle=self.service.local and not (hosting and hosting.working),
            )
            found.append(member)
        return sorted(found, key=lambda member: (not member.node, member.node, member.target))

    def health(self) -> dict[str, Health]:
        """By node, or by target where no node has it. A node with two targets is healthy if both are."""
        members, nodes = self.decision.members, self.decision.nodes
        found: dict[str, Health] = {}
        for target in members.ids or () if members.health.reported else ():
            if health := members.health.of(target):
                found |= dict.fromkeys(nodes.names_behind(target) or [target], health)
        return dict(sorted((found | dict.fromkeys(self.failing, Health.UNHEALTHY)).items()))

    def warnings(self) -> list[str]:
        decision, options = self.decision, self.decision.options
        found = [f"{text}; the controller changes nothing until that is mended" for text in options.invalid]
        found += options.unknown
        if self.plan:
            found += [message for reason, message in self.plan.warnings if reason not in _SAID_FROM_OPTIONS]
            if options.paused:
                found.append("It is paused, so its load balancer is left as it is.")
        if self.released:
            return found
        if stranded := stranded_message(decision):
            found.append(stranded)
        if unknown := sorted(name for name in decision.hosts if name not in decision.nodes.by_name):
            found.append(f"Its endpoints name {join_first(unknown)}, but there is no such Node.")
        if not (decision.targets or options.allow_empty or decision.awaits_hosts):
            found.append("No node is eligible; the controller would keep the present backends.")
        return list(dict.fromkeys(found + self._of_the_controller()))

    def _of_the_controller(self) -> list[str]:
        """Those too that it gives only once a wait has lasted: one look cannot tell how long it has."""
        if not (self.plan and self.plan.observed):
            return []
        health = PoolHealth.NONE_HEALTHY if self.none_healthy else self.plan.targets.health
        lasting = replace(self.plan.targets, overdue=True, health=health)
        return [message for _, message in backend_warnings(self.decision, self.plan.observed, lasting)]


def is_reported_on(service: Service, scope: Scope) -> bool:
    """Under --default-class, one that was refused has conditions, but no class or finalizer to say whose."""
    marked = any(name.startswith(PREFIX) for name in service.finalizers)
    claimed = marked or service.class_name or ATTACH in service.annotations
    refused = bool(service.conditions) and not claimed
    return refused or scope.concerns(service, read_options(service.annotations))


def summary_of_plan(
    cluster: ClusterState, service: Service, plan: Plan, decision: Decision | None
) -> ServiceSummary:
    if not (decision and plan.observed and plan.observed.balancer):
        return ServiceSummary(service, decision or decide(cluster, service.key), plan)
    nodes, targets = cluster.nodes, plan.targets
    failing = nodes.names_behind(*decision.failing_members()) if decision.has_working_endpoint() else ()
    pool = pool_status(plan.observed, nodes, targets.health_count, failing, targets.held, time.time())
    return ServiceSummary(service, decision, plan, pool)


def summary_of(cluster: ClusterState, service: Service, published: Published | None) -> ServiceSummary:
    """Without the provider: by the rules, and by what the controller last read."""
    if not (published and (pool := published.pools.get(service.key))):
        return ServiceSummary(service, decide(cluster, service.key))
    nodes = published.nodes_of(pool)
    members = Members(
        _targets(cluster, service, nodes) if nodes else None, health=_health(cluster, service, pool)
    )
    return ServiceSummary(service, decide(cluster, service.key, members), pool=pool)


def _targets(cluster: ClusterState, service: Service, nodes: NodeSet) -> TargetSet:
    named = _ids(cluster, service, nodes.names)
    if nodes.all_but:
        return TargetSet(targets_of_families(cluster.nodes, service.families)).changed(remove=named)
    return TargetSet(plus=named)


def _health(cluster: ClusterState, service: Service, pool: PoolStatus) -> MemberHealth:
    """A node counts as healthy only where the counts leave no doubt of it."""
    if pool.unknown == pool.members:
        return MemberHealth()
    if not pool.healthy + pool.unknown:
        return MemberHealth(True, Health.UNHEALTHY)
    failing = dict.fromkeys(_ids(cluster, service, pool.failing_nodes), Health.UNHEALTHY)
    if not service.local:
        return MemberHealth(
            True, Health.HEALTHY if pool.healthy + len(failing) >= pool.members else None, failing
        )
    hosts = _ids(
        cluster, service, (name for name, each in cluster.hosts(service.key).items() if each.working)
    )
    rest = Health.HEALTHY if pool.healthy + len(failing) >= len(hosts) else None
    idle = None if pool.unknown else Health.UNHEALTHY
    return MemberHealth(True, idle, {**dict.fromkeys(hosts, rest), **failing})


def _ids(cluster: ClusterState, service: Service, names: Iterable[str]) -> Ids:
    targets = (cluster.nodes.target(name, family) for name in names for family in service.families)
    return frozenset(target.id for target in targets if target)
