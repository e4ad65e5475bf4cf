"""Which requests are held. The webhook, the planner and the commands all ask here, so that they agree."""

from collections.abc import Callable
from enum import Enum, auto
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover.facts import Facts, Held, is_deleted, is_going
from lbsync.core.handover.gates import drainer_asked_again
from lbsync.core.handover.mark import Cause, Mark, Phase, new_mark
from lbsync.core.handover.model import Pod
from lbsync.core.handover.replacement import best_replacement, is_starting
from lbsync.core.handover.timing import LEADER_FIRST, NOTE_REQUEST_EVERY
from lbsync.core.handover.workloads import policy_for
from lbsync.util.phrases import join_first

NO_SERVICE = "no Service that uses handover depends on it"


class Effect(Enum):
    """Of not holding a pod."""

    HARMLESS = auto()
    REFUSED = auto()
    """The API server refuses the eviction itself."""
    LOSSY = auto()


class Exemption(Struct, frozen=True):
    why: str
    effect: Effect = Effect.HARMLESS


def request(pod: Pod, cause: Cause, facts: Facts) -> Held:
    """The pod, with the mark that a first request would give it."""
    held = Held(pod, new_mark(pod.uid, cause, facts.now, facts.timing.timeout), facts)
    names = join_first([each.name for each in held.services])
    mark = replace(held.mark, waiting_for=f"another pod to take over Service {names}")
    if cause is Cause.EVICTION:
        return replace(held, mark=replace(mark, cordoned=facts.is_leaving(pod.node)))
    deadline, generation = (
        facts.now + policy_for(held).longest_hold(),
        held.parent.generation if held.parent else 0,
    )
    return replace(held, mark=replace(mark, deadline=deadline, generation=generation))


def serves_nothing(held: Held) -> Exemption | None:
    node = held.facts.nodes.get(held.pod.node)
    if not held.pod.working:
        return Exemption("it is not ready")
    if not (node and node.ready):
        return Exemption("its node is not Ready")
    if held.pod.labels.get("app.kubernetes.io/name") == "lbsync":
        return Exemption("it is one of lbsync's own")
    return None if held.services else Exemption(NO_SERVICE)


def is_shut_down(held: Held) -> Exemption | None:
    """Its owner wants it stopped, and not replaced."""
    parent, workload = held.parent, held.workload
    if held.evicted:
        return None
    if not (parent and workload) or parent.deleting or workload.deleting:
        return Exemption("its workload is being deleted")
    if workload.replicas == 0 and not _has_successor(held):
        return Exemption("its workload is scaled to zero")
    if workload.recreate and parent.replicas == 0:
        return Exemption("its Deployment's strategy is Recreate", Effect.LOSSY)
    return None


def is_refused_anyway(held: Held) -> Exemption | None:
    """Even a budget that allows none lets a pod go while a rollout has made more than it expects."""
    if len(held.budgets) > 1:
        return Exemption("more than one PodDisruptionBudget covers it", Effect.REFUSED)
    if held.budgets and held.budgets[0].allows_none and not held.budgets[0].allowed:
        return Exemption(f"PodDisruptionBudget {held.budgets[0].name} allows no eviction", Effect.REFUSED)
    return None


def cannot_be_replaced(held: Held) -> Exemption | None:
    if any(any(held.others(each)) or best_replacement(held, each) for each in held.services):
        return None
    if not (why := policy_for(held).why_no_second_copy()):
        return None
    refused = any(budget.allowed == 0 for budget in held.budgets)
    return Exemption(f"no replacement can start first: {why}", Effect.REFUSED if refused else Effect.LOSSY)


EXEMPTIONS: tuple[Callable[[Held], Exemption | None], ...] = (
    serves_nothing,
    is_shut_down,
    is_refused_anyway,
    cannot_be_replaced,
)


def exemption(held: Held) -> Exemption | None:
    """None if the pod is held."""
    return next(filter(None, (each(held) for each in EXEMPTIONS)), None)


def needs_other_pods(held: Held) -> bool:
    """Whether `exemption` reads the Services' other pods, which the webhook lists only then."""
    at_zero = held.workload is not None and held.workload.replicas == 0
    return at_zero or not any(any(held.others(each)) for each in held.services)


def most_at_once(held: Held) -> int | None:
    """The descheduler, VPA and a DaemonSet answer a refusal by asking for another pod, until all are held."""
    if held.evicted:
        return None if held.facts.is_leaving(held.pod.node) else 1
    return policy_for(held).deletions_at_once()


def pods_ahead(held: Held) -> list[str]:
    """The pods whose handovers must end before this one may begin. Empty if it is its turn."""
    if (most := most_at_once(held)) is None:
        return []
    ahead = [pod.name for pod in policy_for(held).siblings() if _is_ahead(held, pod)]
    return ahead if len(ahead) >= most else []


def asked_again(mark: Mark, cause: Cause, now: float) -> Mark:
    """Most retries leave the mark as it is. Once its controller deletes a pod, no budget applies to it."""
    if cause is not mark.cause:
        return replace(mark, cause=Cause.DELETION, drainer=True)
    due = cause is Cause.EVICTION and mark.phase is Phase.WAIT and now >= mark.asked + NOTE_REQUEST_EVERY
    return replace(mark, asked=now) if due else mark


def release(mark: Mark, cause: Cause, now: float) -> Exemption | None:
    """Why a pod that has this mark may go. None if it is still held."""
    drainer_first = cause is Cause.DELETION and mark.gate == drainer_asked_again.__name__
    if mark.phase is Phase.FINISH and not drainer_first:
        return Exemption("its handover is over")
    if now >= mark.deadline + LEADER_FIRST:
        return Exemption("its handover has timed out", Effect.LOSSY)
    return None


def _is_ahead(held: Held, pod: Pod) -> bool:
    # One that is stuck in Terminating must not stop the rest.
    if not (pod.mark and held.comes_after(pod)) or pod.finished or held.facts.now >= pod.mark.deadline:
        return False
    if held.evicted:
        return pod.alive and pod.mark.cause is Cause.EVICTION and not pod.mark.cordoned
    return (is_deleted(pod) or is_going(pod)) and policy_for(held).counts(pod)


def _has_successor(held: Held) -> bool:
    """Argo Rollouts ends a release by scaling the old ReplicaSet to zero."""
    templates = (each.template for each in held.facts.workloads.values() if each.replicas and each.template)
    others = (pod for pod in held.other_pods() if not (held.workload and held.workload.owns(pod)))
    pods = chain(templates, (pod for pod in others if pod.working or is_starting(held, pod)))
    return any(each.selects(pod) for pod in pods for each in held.services)
