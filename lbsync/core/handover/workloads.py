"""What each kind of workload allows. The webhook, the planner and the commands all ask these policies."""

from collections.abc import Iterator
from itertools import islice

from lbsync.core.handover.facts import Held, is_deleted
from lbsync.core.handover.model import TEMPLATE_HASH, Pod, Workload
from lbsync.core.handover.timing import PROGRESS_SHARE

_NO_DEPLOYMENT = "no Deployment manages it"
_RECREATE = "its Deployment's strategy is Recreate"


class Policy:
    """For a pod with no controller that lbsync knows."""

    reuses_names = True
    """Its replacement may get the same name, and a drainer that asks by name would evict that one too."""

    def __init__(self, held: Held) -> None:
        self.held = held

    def why_no_isolation(self) -> str:
        """Why the pod may not be taken out of its ReplicaSet; empty if it may."""
        workload = self.held.workload
        return f"it belongs to a {workload.kind}, not a Deployment" if workload else _NO_DEPLOYMENT

    def why_no_second_copy(self) -> str:
        """Why lbsync may not start the pod's replacement while it runs; empty if it may."""
        return self.why_no_isolation()

    def runs_once(self) -> bool:
        """Holding its deletion would make two copies run, where the workload permits only one."""
        return False

    def still_deletes(self) -> bool:
        """Whether the controller still wants the deletion. After a change of its spec, it can ask again."""
        parent, mark = self.held.parent, self.held.mark
        return parent is None or not mark.generation or parent.generation <= mark.generation

    def deletions_at_once(self) -> int | None:
        """A limit for a controller that takes a held pod for available, and so may ask for another."""
        return None

    def counts(self, sibling: Pod) -> bool:
        """Towards that limit."""
        return True

    def longest_hold(self) -> float:
        """Of a deletion, while the pod's controller still counts it."""
        return self.held.facts.timing.timeout

    def siblings(self) -> Iterator[Pod]:
        """The workload's other pods."""
        workload, own = self.held.workload, self.held.pod.controller
        for pod in self.held.other_pods():
            if workload.owns(pod) if workload else own and pod.controller == own:
                yield pod


class _StatefulSet(Policy):
    """One more pod out of service than its controller allows could cost it a quorum."""

    def deletions_at_once(self) -> int | None:
        assert self.held.parent
        return max(1, self.held.parent.max_unavailable)

    def counts(self, sibling: Pod) -> bool:
        """A scale-down may remove all of its pods at once."""
        assert self.held.parent
        return self.held.parent.wants(sibling)


class _DaemonSet(Policy):
    reuses_names = False

    def deletions_at_once(self) -> int | None:
        """With a surge, or on a node that it no longer selects, it asks for the same pod again."""
        daemon_set, node = self.held.parent, self.held.facts.nodes.get(self.held.pod.node)
        assert daemon_set
        if daemon_set.max_surge or (node and not daemon_set.node_selector.items() <= node.labels.items()):
            return None
        return max(1, daemon_set.max_unavailable - daemon_set.unavailable) + daemon_set.misplaced


class _ReplicaSet(Policy):
    """On its own, or under a controller such as Argo Rollouts."""

    reuses_names = False

    def still_deletes(self) -> bool:
        """Its replicas may change many times in one hold, so the pods are counted, as it counts them."""
        parent = self.held.parent
        if parent is None or parent.generation < self.held.mark.generation:  # the watch is behind
            return True
        own = (pod for pod in self.held.other_pods() if pod.controller and pod.controller.uid == parent.uid)
        kept = (pod for pod in own if pod.alive and not (is_deleted(pod) and self.held.comes_after(pod)))
        return len(list(islice(kept, parent.replicas))) == parent.replicas

    def longest_hold(self) -> float:
        workload = self.held.workload
        assert workload
        return min(super().longest_hold(), PROGRESS_SHARE * workload.progress_deadline)


class _Deployment(_ReplicaSet):
    def why_no_isolation(self) -> str:
        pod, facts = self.held.pod, self.held.facts
        if self.held.mark.isolation:
            return "it is isolated already"
        if self._deployment.recreate:  # it would not wait for an isolated pod to end
            return _RECREATE
        if TEMPLATE_HASH not in pod.labels or self.held.parent is self.held.workload:
            return "no ReplicaSet would replace it"
        if refusal := facts.not_isolated.get(pod.uid):
            return f"it may not be isolated ({refusal})"
        budgets = (each.selector for each in facts.budgets if each.selector and each.covers(pod))
        by_budget = any(term.key == TEMPLATE_HASH for each in budgets for term in each.requirements)
        if by_budget or any(each.items() <= pod.labels.items() for each in facts.hash_selectors):
            return f"a Service or a PodDisruptionBudget selects it by {TEMPLATE_HASH}"
        return ""

    def why_no_second_copy(self) -> str:
        if why := self._why_one_copy():
            return why
        if not self.held.evicted:
            return "its workload starts no other pod"
        if shut := [each.name for each in self.held.budgets if each.allows_none]:
            return f"it would get round PodDisruptionBudget {shut[0]}"
        if declining := [each.name for each in self.held.services if not each.may_surge]:
            return f"Service {declining[0]} has the annotation lbsync.io/handover: no-surge"
        return self.why_no_isolation()

    def runs_once(self) -> bool:
        return not self.held.evicted and self._deployment.replicas == 1 and bool(self._why_one_copy())

    def _why_one_copy(self) -> str:
        pod, deployment = self.held.pod, self._deployment
        if deployment.deleting:
            return "its Deployment is being deleted"
        if deployment.recreate:
            return _RECREATE
        if deployment.max_surge == 0:
            return "its Deployment has maxSurge 0"
        if pod.attached_disk or any(claim not in self.held.facts.shared_claims for claim in pod.claims):
            return "it has a volume that only one node can write to"
        return ""

    @property
    def _deployment(self) -> Workload:
        assert self.held.workload
        return self.held.workload


_POLICIES = {
    "Deployment": _Deployment,
    "ReplicaSet": _ReplicaSet,
    "StatefulSet": _StatefulSet,
    "DaemonSet": _DaemonSet,
}


def policy_for(held: Held) -> Policy:
    return _POLICIES[held.workload.kind](held) if held.workload else Policy(held)
