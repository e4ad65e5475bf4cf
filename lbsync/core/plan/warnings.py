"""What an operator should know about a load balancer that is being kept in step."""

from collections import defaultdict
from collections.abc import Iterator

from lbsync.core.cluster.node_rules import Reason
from lbsync.core.decide.checks import describe_check, health_check_mismatch
from lbsync.core.decide.decision import Decision
from lbsync.core.decide.explain import stranded_message
from lbsync.core.model.events import EventReason, Notice
from lbsync.core.plan.holds import REMEDIES, Hold
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import TargetPlan
from lbsync.core.plan.reads import PoolHealth
from lbsync.util.phrases import join_first, plural


def backend_warnings(decision: Decision, observed: Observed, plan: TargetPlan) -> Iterator[Notice]:
    if message := stranded_message(decision):
        yield EventReason.STRANDED_ENDPOINTS, message
    yield from ((EventReason.REMOVAL_HELD, message) for message in long_holds(decision, observed, plan))
    see = f"see: lbsync explain {decision.service.key}"
    if not (decision.targets or plan.held or plan.remove or decision.awaits_hosts):
        yield EventReason.NO_BACKENDS, f"No node is eligible; {see}"
    for family in decision.families_without_backends():
        yield EventReason.NO_BACKENDS, f"No node is an {family} backend; {see}"
    if plan.health is PoolHealth.NONE_HEALTHY:
        yield EventReason.NO_HEALTHY_BACKENDS, no_healthy_backends(observed)
    if failing := plan.failing:
        verb = "fails" if len(failing) == 1 else "fail"
        should = "in spite of working endpoints" if decision.service.local else "although Ready"
        message = f"{join_first(failing)} {verb} {_check_in_force(observed)}, {should}."
        yield EventReason.UNHEALTHY_BACKENDS, message
    if left_out := decision.over_limit or (0 if plan.writes else len(plan.no_room)):
        limit = plural(observed.limit or 0, "target")
        yield (
            EventReason.OVER_TARGET_LIMIT,
            f"The load balancer holds at most {limit}; {left_out} more are left out.",
        )
    if balancer := observed.balancer:
        yield from ((EventReason.PROVIDER_WARNING, message) for message in balancer.warnings)
        if observed.spec.attach and (message := health_check_mismatch(observed.spec, balancer)):
            yield EventReason.HEALTH_CHECK_MISMATCH, message


def long_holds(decision: Decision, observed: Observed, plan: TargetPlan) -> Iterator[str]:
    """A sentence for each hold that will not end by itself, or has outlasted a normal wait."""
    by_hold: dict[Hold, list[str]] = defaultdict(list)
    for target in sorted(plan.held):
        by_hold[plan.held[target]].append(target)
    members = len(observed.members) - len(plan.foreign)

    def named(hold: Hold) -> str:
        changes = (plan.reasons[target] for target in by_hold[hold][:5] if target in plan.reasons)
        names = [f"{each.node} ({each.reason})" for each in changes]
        return join_first(names, total=len(by_hold[hold])) if names else plural(len(by_hold[hold]), "node")

    if Hold.WOULD_EMPTY in by_hold and not decision.awaits_hosts:
        way_out = 'Make a node eligible, or set the annotation lbsync.io/allow-empty: "true".'
        yield f"Removing {named(Hold.WOULD_EMPTY)} would leave no backend, so nothing is removed. {way_out}"
    if Hold.SHRINK_LIMIT in by_hold:
        limit = decision.options.max_shrink or decision.rules.max_shrink
        yield (
            f"{Hold.SHRINK_LIMIT}: the pool had {plan.timers.shrinking.fixed} members, has {members}, "
            f"and may shrink by {limit}, so {len(by_hold[Hold.SHRINK_LIMIT])} stay: "
            f"{named(Hold.SHRINK_LIMIT)}. {REMEDIES[Hold.SHRINK_LIMIT]}"
        )
    if not plan.overdue:
        return
    if Hold.STALE_WATCH in by_hold:
        yield f"{Hold.STALE_WATCH}: these stay: {named(Hold.STALE_WATCH)}. {REMEDIES[Hold.STALE_WATCH]}"
    state = f"{decision.serving.count(decision.targets)} of the {len(decision.targets)} backends serve"
    for hold in (Hold.LAST_SERVING, Hold.REPLACEMENT):
        if hold in by_hold:
            yield f"{hold}: {state}, so these stay: {named(hold)}. {REMEDIES[hold]}"
    if kept := decision.kept_for_health():
        yield (
            f"{Reason.MIN_BACKENDS}: only {state}, counting these cordoned nodes, which stay: "
            f"{join_first(kept)}. Find out why the others are not Ready or fail "
            f"{describe_check(observed.spec.health_check)}, or lower --min-backends."
        )


def no_healthy_backends(observed: Observed) -> str:
    check = _check_in_force(observed)
    return f"The Service has working endpoints, but no member passes {check}. {_causes(observed)}"


def _check_in_force(observed: Observed) -> str:
    in_force = observed.balancer.health_checks if observed.balancer and observed.spec.attach else ()
    return describe_check(in_force[0] if in_force else observed.spec.health_check)


def _causes(observed: Observed) -> str:
    spec, firewall = observed.spec, "A firewall may keep the load balancer from that port"
    passthrough = observed.balancer and observed.balancer.passthrough
    if not spec.health_check.path:
        return f"{firewall}."
    if spec.local and passthrough:
        return (
            f"{firewall}. Checks may go to the load balancer's own address, where kube-proxy's nftables mode "
            "answers only if --nodeport-addresses covers it, and Cilium only with "
            "enable-health-check-loadbalancer-ip."
        )
    if spec.local:
        return f"{firewall}, or the nodes that run the pods may not be members."
    silent = "Under IPVS, on k3s," if passthrough else "On k3s,"
    other = "use --health-check node-port, or the annotation lbsync.io/health-check"
    if spec.attach:
        other = "check the Service's own port by TCP" if passthrough else "check the node port by TCP"
    return (
        f"{firewall}. {silent} or with Cilium in place of kube-proxy, nothing answers there: {other}. "
        "If every node is being deleted, kube-proxy fails /healthz: use livez."
    )


FALLING_BACK = (
    EventReason.HEALTH_CHECK_MISMATCH,
    (
        "No member has ever passed kube-proxy's health check, so lbsync checks the node port from now on. "
        "To go back, set the annotation lbsync.io/health-check: kube-proxy."
    ),
)


def fall_warning(before: int, after: int) -> Notice:
    return EventReason.SHRINK_LIMIT_EXCEEDED, (
        f"The pool is falling from {before} members to {after}, which is more than --max-shrink allows. "
        "Nothing is held, since the nodes are departing or are making room for others."
    )
