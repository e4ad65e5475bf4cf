"""What is to be done for a Service, judging by the Service alone."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.decide.known import Durable, Seen
from lbsync.core.decide.proof import asks_to_detach
from lbsync.core.decide.scope import Scope, record_of
from lbsync.core.decide.spec import can_apply_the_rest, refusals, spec_for
from lbsync.core.model.annotations import ATTACH, PROXY_PROTOCOL
from lbsync.core.model.balancer import BalancerSpec, Capabilities
from lbsync.core.model.events import EventReason, Notice
from lbsync.core.model.stored import NO_RECORD, Pools, Record
from lbsync.core.model.target_set import EMPTY
from lbsync.util.phrases import join_first

_MOST_REFUSALS = 10


class Goal(Enum):
    OWN = auto()
    ATTACH = auto()
    RELEASE = auto()
    LEAVE_ALONE = auto()


class Intent(Struct, frozen=True):
    goal: Goal
    spec: BalancerSpec | None = None
    """The load balancer to keep in step, for OWN and ATTACH."""
    pools: Pools = EMPTY
    may_configure: bool = True
    detach: Pools = EMPTY
    """The pools that the Service had before, and is to leave."""
    abandon: bool = False
    """Its pools are to be forgotten, with their targets left in them."""
    delete: bool = False
    """It may have an owned load balancer that it no longer wants."""
    warnings: tuple[Notice, ...] = ()


def intent_for(seen: Seen, durable: Durable, scope: Scope, can: Capabilities, older_rival: str) -> Intent:
    """`older_rival` is the key of an older Service that names one of the same pools, if there is one."""
    service, options = seen.service, seen.options
    if seen.missing:
        return Intent(Goal.LEAVE_ALONE)
    if options.paused:
        waiting = seen.leaving or not scope.serves(service, options)
        message = "Clean-up waits until the annotation lbsync.io/paused is removed."
        return _leave_alone(EventReason.PAUSED, *([message] if waiting else []))
    # A deleted Service does not need its record if it has no pool, or if its annotation names the pool.
    needs_record = not seen.leaving or (scope.names.attached in service.finalizers and not seen.named)
    if seen.record_error and needs_record:
        way_out = "run the release that wrote it, or remove it; nothing is changed"
        message = f"annotation {scope.names.record} {seen.record_error}; {way_out}"
        return _leave_alone(EventReason.INVALID_ANNOTATION, message)
    if seen.leaving or service.type not in ("LoadBalancer", "NodePort"):
        return _with_teardown(Intent(Goal.RELEASE), seen, durable, scope, can)
    intent = _with_teardown(_asked_for(seen, durable, scope, can, older_rival), seen, durable, scope, can)
    ignored = tuple(_ignored(seen, durable))
    return replace(intent, warnings=ignored + intent.warnings) if ignored else intent


def _ignored(seen: Seen, durable: Durable) -> Iterator[Notice]:
    yield from ((EventReason.UNKNOWN_ANNOTATION, text) for text in seen.options.unknown)
    if durable.ignores_stored:
        message = (
            "lbsync's record on it was written for another cluster or Service, so its targets are left alone."
        )
        yield EventReason.RECORD_IGNORED, message


def successor_record(seen: Seen, scope: Scope) -> Record:
    """The record of the other class that the Service now asks to attach it, if it does."""
    options = seen.options
    if seen.leaving or not options.attach or options.attach_class == scope.class_name:
        return NO_RECORD
    return record_of(options.attach_class, seen.service)


def _asked_for(seen: Seen, durable: Durable, scope: Scope, can: Capabilities, older_rival: str) -> Intent:
    service, options = seen.service, seen.options
    if (invalid := options.invalid) and (scope.serves(service, options) or ATTACH in service.annotations):
        return _leave_alone(
            EventReason.INVALID_ANNOTATION, *(f"{text}; nothing is changed" for text in invalid)
        )
    if scope.attaches(service, options):
        if refusal := _attach_refusal(seen, scope, can):
            return _leave_alone(EventReason.ATTACH_REFUSED, refusal)
        if older_rival:
            message = f"The older Service {older_rival} names the same pool, so this one is not attached."
            return _leave_alone(EventReason.ATTACH_CONFLICT, message)
        return _keep_in_step(Goal.ATTACH, seen, durable, scope, can)
    if durable.record.pools and options.attach and not successor_record(seen, scope).serving:
        message = (
            f"No instance of class {options.attach_class} has taken over yet; the pool is left as it is."
        )
        return _leave_alone(EventReason.ATTACH_PENDING, message)
    if scope.owns(service, options):
        return _keep_in_step(Goal.OWN, seen, durable, scope, can)
    classless = service.type == "LoadBalancer" and service.class_name is None
    if durable.may_own and classless and not scope.default_class:
        message = "lbsync made this load balancer, but now runs without --default-class; it is left as it is"
        return _leave_alone(EventReason.UNMANAGED, message)
    return Intent(Goal.RELEASE)


def _keep_in_step(goal: Goal, seen: Seen, durable: Durable, scope: Scope, can: Capabilities) -> Intent:
    attached = goal is Goal.ATTACH
    spec = spec_for(scope, seen.service, seen.options.attach if attached else None, can)
    pools = seen.named if attached else EMPTY
    reasons = list(islice(refusals(seen.service, can, attached=attached), _MOST_REFUSALS))
    if seen.options.proxy_protocol and not can.proxy_protocol:  # clients could then write the header
        reasons.append(
            f"the provider cannot honour {PROXY_PROTOCOL}; remove it, and use the cloud's own setting"
        )
    if not (refused := "; ".join(reasons)):
        return Intent(goal, spec, pools)
    # A load balancer that already serves stays in step as far as it can, whatever else is asked of it.
    if spec.listeners and (attached or durable.may_own):
        may_configure = can_apply_the_rest(seen.service, can)
        return Intent(goal, spec, pools, may_configure, warnings=((EventReason.REFUSED, refused),))
    return _leave_alone(EventReason.REFUSED, refused)


def _with_teardown(intent: Intent, seen: Seen, durable: Durable, scope: Scope, can: Capabilities) -> Intent:
    """What the Service had goes by its finalizers and its record, never by its present spec."""
    if intent.goal is Goal.LEAVE_ALONE:
        return intent
    pools, warnings = (durable.record.pools - intent.pools) or EMPTY, intent.warnings
    attached = scope.names.attached in seen.service.finalizers
    if abandon := bool(pools - durable.unusable) and not asks_to_detach(seen.service, scope):
        message = (
            f"Its {ATTACH} annotation, record and finalizer went together, as kubectl replace does, so its "
            f"targets stay in {join_first(sorted(pools))} and are no longer kept in step. Annotate it again."
        )
        pools, warnings = EMPTY, (*warnings, (EventReason.RECORD_LOST, message))
    elif pools & seen.unusable and not attached:  # lbsync never writes a pool without the finalizer
        message = f"Its record names {join_first(sorted(seen.unusable))}, which it may not use."
        pools, warnings = pools - seen.unusable, (*warnings, (EventReason.RECORD_IGNORED, message))
    elif intent.goal is not Goal.ATTACH and not pools and attached:
        pools = EMPTY if _attach_refusal(seen, scope, can) else seen.named
        if not pools:
            message = "Its record of the attached pool is lost; remove this cluster's nodes from it by hand."
            warnings += ((EventReason.RECORD_LOST, message),)
    delete = durable.may_own and intent.goal is not Goal.OWN
    return replace(intent, detach=pools, abandon=abandon, delete=delete, warnings=warnings)


def _attach_refusal(seen: Seen, scope: Scope, can: Capabilities) -> str:
    if not can.attach:
        return "this provider cannot attach to existing load balancers"
    return seen.attach_error or scope.refusal(seen.service.namespace, seen.named)


def _leave_alone(reason: EventReason, *messages: str) -> Intent:
    return Intent(Goal.LEAVE_ALONE, warnings=tuple((reason, message) for message in messages))
