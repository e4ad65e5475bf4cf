"""The next step of every held pod in a namespace. docs/drains.md draws the phases; gates.py has the waits."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from lbsync.core.handover.admit import is_refused_anyway, is_shut_down, pods_ahead, serves_nothing
from lbsync.core.handover.budgets import forbidding_budget
from lbsync.core.handover.facts import Facts, Held
from lbsync.core.handover.gates import GATES, Action, Wait, budget_allows, pools_to_leave, still_connected
from lbsync.core.handover.mark import Cause, Isolation, Mark, Phase, new_mark
from lbsync.core.handover.model import SAFE_TO_EVICT, TEMPLATE_HASH, OwnerReference, Pod
from lbsync.core.handover.reasons import HandoverReason
from lbsync.core.handover.replacement import no_room_since
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.serving import another_serves, reading
from lbsync.core.handover.steps import Step, called_off, finished, timed_out, waiting
from lbsync.core.handover.timing import SILENT_DRAINER, STUCK_AFTER
from lbsync.core.handover.workloads import policy_for
from lbsync.util.phrases import join_first


def plan_handovers(facts: Facts) -> Iterator[Step]:
    """Pods take their turns in the order of their requests, and each sees what the earlier ones got."""
    # Those that stay come first, so that a search for them ends early.
    pods = dict(sorted(facts.pods.items(), key=lambda each: bool(each[1].mark)))
    facts = replace(facts, pods=pods)
    marks = {pod.name: mark for pod in pods.values() if not pod.terminating and (mark := mark_of(pod, facts))}
    for name in sorted(marks, key=lambda name: (marks[name].since, name)):
        step = next_step(Held(pods[name], marks[name], facts))
        pods[name] = replace(step.pod, mark=step.mark)
        yield step


def next_step(held: Held) -> Step:
    """Goes through as many gates as are open, so that a phase with nothing to wait for costs no write."""
    held, now = replace(held, mark=_observed(held)), held.facts.now
    if why := _why_called_off(held):
        return called_off(held.pod, why)
    step = _leaving_the_path(held) or Step(pod=held.pod, mark=held.mark)
    while True:
        assert step.mark
        held = replace(held, mark=step.mark)
        for gate in GATES[held.mark.phase]:
            if (wait := gate(held)) and now < wait.until:
                return waiting(_acting(step, held, wait), gate.__name__, wait, now)
        if held.mark.phase is Phase.FINISH:
            return replace(step, remove=True)
        step = _start_drain(step, held) if held.mark.phase is Phase.WAIT else _end_drain(step, held)


def mark_of(pod: Pod, facts: Facts) -> Mark | None:
    """An isolated pod that has lost its mark belongs to nobody, so it is handed over afresh."""
    if not pod.stray_from:
        return pod.mark
    replica_set = facts.workloads.get(("ReplicaSet", pod.stray_from))
    was = Isolation(pod.stray_from.rpartition("-")[2], pod.stray_from, replica_set.uid if replica_set else "")
    mark = pod.mark or new_mark(pod.uid, Cause.EVICTION, facts.now, facts.timing.timeout)
    return replace(mark, isolation=was, replaced=mark.replaced | {SAFE_TO_EVICT: None})


def _observed(held: Held) -> Mark:
    """The mark, with the moments at which the things that its gates wait for were first seen."""
    pod, mark, facts = held.pod, held.mark, held.facts
    if held.evicted and facts.is_leaving(pod.node):
        mark = replace(mark, cordoned=True)
    if mark.isolation:
        replica_set = facts.workloads.get(("ReplicaSet", mark.isolation.replica_set))
        if replica_set is None or replica_set.replicas == 0:  # it would have deleted the pod by now
            mark = replace(mark, cause=Cause.DELETION)
        if mark.generation:  # isolated, it delays a rollout's progress only while a new pod lacks room
            no_progress_at = no_room_since(held) + policy_for(held).longest_hold()
            mark = replace(mark, deadline=min(mark.since + facts.timing.timeout, no_progress_at))
    if mark.phase is not Phase.DRAIN:
        return mark
    readings = [reading(held, each) for each in pools_to_leave(held)]
    if any(pool and pod.node in pool.members for pool in readings):
        mark = replace(mark, out_at=None)
    elif readings and all(readings):
        mark = replace(mark, out_at=mark.out_at or facts.now)
    shown = mark.show and all(each.endpoints[pod.name].terminating for each in held.draining)
    return replace(mark, shown_at=(mark.shown_at or facts.now) if shown else None)


def _why_called_off(held: Held) -> str:
    """Empty while the request stands. Without lbsync the pod would have gone, so silence changes nothing."""
    pod, mark, facts = held.pod, held.mark, held.facts
    if mark.isolation and (pod.expires or not held.evicted or not pod.alive):
        return ""  # no ReplicaSet would keep it
    if mark.phase is Phase.FINISH and facts.now >= max(mark.deadline, mark.phase_at + SILENT_DRAINER):
        return "the API server does not let it go"
    if mark.drains:
        return ""
    if not held.evicted:
        wanted = policy_for(held).still_deletes() and not pods_ahead(held)
        return "" if wanted else "its controller no longer deletes it"
    if mark.cordoned and pod.node in facts.nodes and not facts.is_leaving(pod.node):
        return f"node {pod.node} was uncordoned"
    if refusal := is_refused_anyway(held):
        return refusal.why
    given_up = facts.now >= min(mark.asked + SILENT_DRAINER, mark.deadline)
    if given_up and (budget := forbidding_budget(held)):
        return f"PodDisruptionBudget {budget.name} forbids the eviction"
    return ""


def _leaving_the_path(held: Held) -> Step | None:
    """The transitions that skip the gates, or go back."""
    mark, now, step = held.mark, held.facts.now, Step(pod=held.pod, mark=held.mark)
    exempt = serves_nothing(held) or is_shut_down(held)
    if mark.phase is not Phase.FINISH:
        if exempt:
            return finished(step, now, HandoverReason.RELEASED, f"It may go, because {exempt.why}.")
        if now >= mark.deadline:
            return timed_out(step, now)
    if exempt or mark.forced or now >= mark.deadline:
        return None
    if why := _why_back_to_wait(held):
        return replace(step, mark=mark.to(Phase.WAIT, now)).saying(HandoverReason.INTERRUPTED, why)
    return None


def _why_back_to_wait(held: Held) -> str:
    mark = held.mark
    if bare := [each for each in held.draining if _is_bare(held, each)]:
        return f"No other pod of {_names(bare)} serves any more, so this one stays in service."
    if mark.phase is not Phase.FINISH:
        return ""
    if not mark.drains:
        return "It serves again, so its traffic must move first."
    refusing = [each.name for each in held.budgets if each.allowed == 0]
    if refusing and held.facts.now >= mark.phase_at + STUCK_AFTER:
        return f"PodDisruptionBudget {refusing[0]} no longer allows its eviction, so it returns to service."
    return ""


def _is_bare(held: Held, service: ServiceView) -> bool:
    """A pool that has not been read, as just after a change of leader, does not turn a drain back."""
    if service.pool and not reading(held, service):
        return not any(held.others(service))
    return not another_serves(held, service)


def _acting(step: Step, held: Held, wait: Wait) -> Step:
    if wait.needs is Action.SHOW:
        return replace(step, mark=replace(held.mark, show=True))
    if wait.needs is Action.KEEP_READY:
        return replace(step, mark=replace(held.mark, show=False, shown_at=None))
    if wait.needs is Action.SURGE:
        assert held.parent
        message = f"It leaves ReplicaSet {held.parent.name}, so that its replacement starts while it serves."
        return _isolated(step, held).saying(HandoverReason.SURGING, message)
    return step


def _isolated(step: Step, held: Held) -> Step:
    assert step.mark and held.parent and held.workload  # or the policy would have forbidden it
    was = Isolation(held.pod.labels[TEMPLATE_HASH], held.parent.name, held.parent.uid)
    deadline = step.mark.since + held.facts.timing.timeout  # it no longer delays the rollout's progress
    adopter = OwnerReference("apps/v1", "Deployment", held.workload.name, held.workload.uid, True)
    return replace(step, mark=replace(step.mark, isolation=was, deadline=deadline), adopter=adopter)


def _start_drain(step: Step, held: Held) -> Step:
    """A Service that no other pod serves keeps this one to the end."""
    pod, now = held.pod, held.facts.now
    moving = [each for each in held.services if another_serves(held, each)]
    if bare := [each for each in held.services if each.name not in {other.name for other in moving}]:
        why = "its ReplicaSet has started none that serves" if held.mark.isolation and held.evicted else ""
        why = why or policy_for(held).why_no_second_copy()
        message = f"No replacement can start first, because {why}. Requests to {_names(bare)} will fail."
        if not moving:
            # A ReplicaSet whose new pod was refused backs off. Only the end of a pod of its own wakes it.
            step = replace(step, mark=replace(held.mark, isolation=None)) if held.evicted else step
            return finished(step, now, HandoverReason.NO_REPLACEMENT, message)
        step = step.saying(HandoverReason.NO_REPLACEMENT, message)
    mark = replace(held.mark.to(Phase.DRAIN, now), drains=tuple(each.name for each in moving))
    if held.mark.gate == budget_allows.__name__:  # the API server would have refused it until now
        mark = replace(mark, deadline=now + held.facts.timing.timeout)
    step = replace(step, mark=mark)
    # A ReplicaSet repeats every refused deletion at each sync, through a client that the cluster shares.
    if not held.evicted and not policy_for(held).why_no_isolation():
        step = _isolated(step, held)
    # The kubelet knows no budget.
    may_expire = not (pod.expires or held.budgets or pod.uid in held.facts.not_isolated)
    if step.mark and step.mark.isolation and may_expire:
        step = replace(step, lifetime=math.ceil(max(0, now - pod.created) + held.facts.timing.timeout))
    pools = pools_to_leave(replace(held, mark=mark))
    how = f"Node {pod.node} leaves the pool of {_names(pools)}" if pools else f"It leaves {_names(moving)}"
    return step.saying(HandoverReason.DRAINING, f"{how}, while it still serves.")


def _end_drain(step: Step, held: Held) -> Step:
    now = held.facts.now
    if not held.mark.shown_at and (problem := held.facts.not_shown.get(held.pod.uid)):
        message = f"It may go without being shown as terminating, which can lose requests: {problem}"
        return finished(step, now, HandoverReason.FAILED, message)
    message = "It may go: traffic has moved to other pods."
    if still_connected(held):
        message = (
            f"It may go: new connections go to other pods, but some to node {held.pod.node} were still open."
        )
    return finished(step, now, HandoverReason.RELEASED, message)


def _names(services: list[ServiceView]) -> str:
    return f"Service {join_first([each.name for each in services])}"
