"""The parts of a plan that concern a load balancer as a whole: create, update and detach."""

from collections.abc import Iterator

from lbsync.core.cluster.nodes import NodeTargets
from lbsync.core.decide.intent import Goal, Intent
from lbsync.core.decide.known import Durable, Seen
from lbsync.core.decide.scope import Scope
from lbsync.core.model.annotations import ATTACH, ATTACH_DESPITE, TAKE_OVER
from lbsync.core.model.balancer import Ingress
from lbsync.core.model.events import EventReason, Notice
from lbsync.core.model.objects import Service
from lbsync.core.model.target_set import Ids
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import Action, Detach, Plan, TargetPlan

_ANOTHERS = (
    EventReason.UNMANAGED,
    (
        "Its address is that of a load balancer which lbsync does not own, so it is left alone. To keep the "
        f"address, use the annotation {ATTACH}. To replace it, stop any other controller and set the "
        f'annotation {TAKE_OVER}: "true".'
    ),
)
_OPEN_TO_ALL = (
    "loadBalancerSourceRanges is not applied to an attached load balancer, nor by node ports; set it there."
)


def plan_balancer(
    intent: Intent, observed: Observed, seen: Seen, durable: Durable, scope: Scope, nodes: NodeTargets
) -> Plan:
    """Whether the load balancer may be kept in step, and whether it must first be created or updated."""
    if problem := attach_problem(observed):
        return Plan(intent=intent, warnings=(problem,))
    if intent.goal is Goal.OWN:
        if observed.balancer is None and may_be_anothers(seen, durable, scope):
            return Plan(intent=intent, warnings=(_ANOTHERS,))
        action = configure_action(intent, observed)
        return Plan(
            intent=intent, observed=observed if observed.balancer or action else None, configure=action
        )

    accepted = seen.options.attach_despite
    hazards = {
        name: notice for name, notice in _hazards(observed, seen.service, scope) if name not in accepted
    }
    if not hazards:
        return Plan(intent=intent, observed=observed)
    way_out = f'the annotation {ATTACH_DESPITE}: "{",".join([*accepted, *hazards])}"'
    # A pool that lbsync already serves is never frozen. Nor is one that only filling would make unsafe.
    shared = observed.balancer and hazards.keys() & observed.balancer.hazards.keys()
    if observed.pools & durable.record.pools or (
        not shared and any(t in nodes.ids for t in observed.members)
    ):
        warnings = ((why, f"{text} If that is dealt with, set {way_out}.") for why, text in hazards.values())
        return Plan(intent=intent, observed=observed, warnings=tuple(warnings))
    message = f"Nothing is attached until this is mended, or accepted with {way_out}. "
    refusal = EventReason.ATTACH_REFUSED, message + " ".join(text for _, text in hazards.values())
    return Plan(intent=intent, warnings=(refusal,))


def may_be_anothers(seen: Seen, durable: Durable, scope: Scope) -> bool:
    """Whether its address may be another controller's, or that of a pool whose annotation was overwritten."""
    service = seen.service
    if durable.may_own or seen.options.take_over or ATTACH in service.annotations or not service.ingress:
        return False
    overwritten = bool(service.conditions) and scope.names.attached not in service.finalizers
    return service.class_name is None or overwritten


def may_tear_down(intent: Intent, *, serving: bool) -> bool:
    """What the Service had before stays until the pool that it now names has a node of this cluster."""
    return serving or intent.goal is not Goal.ATTACH


def configure_action(intent: Intent, observed: Observed) -> Action | None:
    if intent.goal is not Goal.OWN or not intent.may_configure:
        return None
    if observed.balancer is None:
        return Action.CREATE
    return None if observed.balancer.configured else Action.UPDATE


def attach_problem(observed: Observed) -> Notice | None:
    """Why an attached load balancer cannot be written to."""
    attach, balancer = observed.spec.attach, observed.balancer
    if attach and balancer is None:
        return EventReason.ATTACH_NOT_FOUND, f"The provider has no load balancer or pool {attach}."
    if attach and balancer and balancer.owner:
        message = f"{attach} is owned by lbsync for another Service, and cannot be attached."
        return EventReason.ATTACH_REFUSED, message
    return None


def passthrough_address(observed: Observed | None) -> list[Ingress]:
    """Where an attached load balancer delivers to, if not to the nodes' own addresses."""
    balancer = observed.balancer if observed and observed.spec.attach else None
    return [each for each in balancer.ingress if each.ip] if balancer and balancer.passthrough else []


def _hazards(observed: Observed, service: Service, scope: Scope) -> Iterator[tuple[str, Notice]]:
    for name, text in observed.balancer.hazards.items() if observed.balancer else ():
        yield name, (EventReason.PROVIDER_WARNING, text)
    if service.source_ranges:
        yield "source-ranges", (EventReason.REFUSED, _OPEN_TO_ALL)
    taken = {each.ip for each in service.ingress if each.ip_mode != "Proxy"}.union(service.external_ips)
    missing = [each.ip or "" for each in passthrough_address(observed) if each.ip not in taken]
    if missing and not scope.has_class(service):
        message = (
            f"The attached load balancer delivers to {', '.join(missing)}, which is not in the Service's "
            "status, so all of its traffic is lost while its health checks pass. lbsync publishes the "
            "address only on a LoadBalancer Service of its own class; otherwise, list it in spec.externalIPs."
        )
        yield "unpublished-address", (EventReason.ADDRESS_NOT_PUBLISHED, message)


def will_have_a_node(observed: Observed, targets: TargetPlan, nodes: NodeTargets) -> bool:
    """Whether a node of this cluster is a member once the plan has been applied."""
    return any(target in nodes.ids for target in observed.members.changed(targets.add, targets.remove))


def plan_detach(observed: Observed, spared: Ids | None, nodes: NodeTargets) -> Detach:
    """Takes out every target but the spared ones. Detaching is exempt from every hold but a stale watch."""
    if attach_problem(observed):
        return Detach(observed, writable=False)
    if observed.balancer and (hazards := observed.balancer.hazards):
        message = (
            f"This cluster's nodes stay in {observed.spec.attach}, and are no longer kept in step there. "
        )
        warning = EventReason.PROVIDER_WARNING, message + " ".join(hazards.values())
        return Detach(observed, writable=False, warnings=(warning,))
    if spared is None:
        return Detach(observed, spared=None)
    remove = tuple(observed.target(each, nodes) for each in sorted(frozenset(observed.members) - spared))
    draining = tuple(observed.target(each, nodes) for each in sorted(observed.draining - spared))
    return Detach(observed, remove, draining, spared)
