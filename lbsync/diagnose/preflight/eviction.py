"""What becomes of the pods that a drain takes from one Service."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from lbsync.core.handover import admit
from lbsync.core.handover.facts import Facts, Held
from lbsync.core.handover.mark import Cause, Phase
from lbsync.core.handover.model import Budget, Pod
from lbsync.core.handover.workloads import policy_for
from lbsync.core.model.objects import Service
from lbsync.diagnose.exposure import Exposure, exposure
from lbsync.diagnose.handover import Outlook
from lbsync.diagnose.preflight.moments import Moment
from lbsync.diagnose.survey import owner_of
from lbsync.util.phrases import join_first


class Eviction:
    def __init__(self, service: Service, now: Moment, drained: Collection[str], outlook: Outlook) -> None:
        self.service = service
        self._outlook = outlook
        self._hosts = now.hosts
        self._namespace = outlook.survey.namespace_of(service)
        leaving = [each for each in now.endpoints if each.node in drained]
        facts = outlook.facts(service.namespace) if leaving else Facts(now=0)
        pods = [facts.pods[each.pod] for each in leaving if each.pod in facts.pods]
        self._all_known = len(pods) == len(leaving)
        self._daemons = [pod for pod in pods if pod.controller and pod.controller.kind == "DaemonSet"]
        self._requests = [
            admit.request(pod, Cause.EVICTION, facts) for pod in pods if pod not in self._daemons
        ]

        self.handover = outlook.has_handover(service) if leaving else None
        self.refusal = next(filter(None, (self._namespace.refusals.get(owner_of(pod)) for pod in pods)), "")
        """Why the pods cannot be held, although handover is on."""
        self.is_held = bool(self.handover and not self.refusal)
        self.blocking = dict(filter(None, map(self._blocker, self._requests)))
        """By PodDisruptionBudget, a sentence."""
        self.waits = [
            f"Pod {pod.name} is held already, waiting for {pod.mark.waiting_for}."
            for pod in pods
            if pod.mark and pod.mark.phase is Phase.WAIT
        ]
        reached = now.hosts if service.local else now.served
        gets_traffic = leaving and (reached or outlook.times(service).targets_pods)
        self.exposures = list(dict.fromkeys(self._exposures())) if gets_traffic else []

    @property
    def may_leave_a_pod(self) -> bool:
        return bool(self._daemons) or not self._all_known

    @property
    def workloads_are_known(self) -> bool:
        owned = (each for each in self._requests if each.pod.controller and each.pod.controller.is_workload)
        return self._all_known and all(each.workload for each in owned)

    @property
    def could_surge(self) -> bool:
        """Whether handover, were it on, could start a replacement first."""
        whys = [policy_for(each).why_no_second_copy() for each in self._requests]
        return bool(whys) and not (any(whys) or self._daemons)

    def most_at_once(self) -> int | None:
        """How many of the pods a budget lets go before their replacements are ready, if it lets any."""
        if self.may_leave_a_pod or not self._requests:
            return None
        first = self._requests[0]
        shared = (each for each in first.budgets if all(each.covers(other.pod) for other in self._requests))
        return min(filter(None, (_allowed(each, first.facts) for each in shared)), default=None)

    def why_the_last_is_not_held(self) -> str:
        """The controller's answer once the other pods are on their way out. Empty if it holds the pod."""
        if self._daemons:
            return "a DaemonSet's pod is not replaced on another node"
        *earlier, last = self._requests
        going = {
            each.pod.name: replace(each.pod, mark=each.mark.to(Phase.DRAIN, each.facts.now))
            for each in earlier
        }
        facts = replace(last.facts, pods={**last.facts.pods, **going})
        exemption = admit.exemption(admit.request(last.pod, Cause.EVICTION, facts))
        return exemption.why if exemption else self.refusal

    def _blocker(self, held: Held) -> tuple[str, str] | None:
        if refusal := admit.is_refused_anyway(held):
            return held.budgets[0].name, f"The drain would wait for ever, because {refusal.why}."
        if not held.budgets or _allowed(budget := held.budgets[0], held.facts):
            return None
        pods = _covered(budget, held.facts)
        unready = [pod.name for pod in pods if not pod.working]
        surge_is_enough = budget.must_stay(len(pods)) <= len(pods) - len(unready)
        if self.is_held and surge_is_enough and not policy_for(held).why_no_second_copy():
            return None
        wait = (
            f"until {join_first(unready, 1)} is ready" if unready else "for ever, unless it gets another pod"
        )
        return (
            budget.name,
            f"PodDisruptionBudget {budget.name} allows no eviction, so the drain would wait {wait}.",
        )

    def _exposures(self) -> Iterator[Exposure]:
        if self._daemons:
            yield from self._of_a_power_off()
        if self._all_known and not self._requests:
            return
        if caveat := self._outlook.caveat(self.service):
            yield Exposure(f"Requests can fail whatever its pods do. {caveat}")
        if not self.is_held:
            yield from self._of_unheld_pods()
        elif not self._all_known:
            yield Exposure(
                "Its pods are not known, so they may be a DaemonSet's, which no drain evicts.", False
            )

    def _of_unheld_pods(self) -> Iterator[Exposure]:
        found = [each for held in self._requests if (each := exposure(held.pod, self.service, self._outlook))]
        if not self._all_known:
            found.append(Exposure("Its pods are not known, so requests may fail as they stop.", False))
        if not found:
            return
        worst = max(found, key=lambda each: each.known)
        if problem := self.refusal or self._namespace.webhook_problem:
            yield Exposure(f"Handover cannot hold its pods: {problem}. {worst.sentence}", worst.known)
        elif self.handover is None:
            yield Exposure(
                f"{worst.sentence} Handover would prevent that; whether it is on is not known.", False
            )
        else:
            yield Exposure(f"{worst.sentence} {self._outlook.how_to_turn_on(self.service)}", worst.known)

    def _of_a_power_off(self) -> Iterator[Exposure]:
        survey, nodes = self._outlook.survey, {pod.node for pod in self._daemons}
        remedy = "First keep the DaemonSet off the node, by its node selector."
        if self.service.local and not self._outlook.times(self.service).targets_pods:
            remedy, nodes = "Exclude the node first.", nodes & self._hosts
            if survey.looks_after(self.service):
                nodes -= {pod.node for pod in survey.sentinels or () if pod.alive}
                remedy = "Run the controller with --hold-nodes, or exclude the node first."
        if nodes:
            stays = "A drain leaves a DaemonSet's pod running"
            yield Exposure(
                f"{stays}, so requests fail once {join_first(sorted(nodes))} is switched off. {remedy}"
            )


def _covered(budget: Budget, facts: Facts) -> list[Pod]:
    return [pod for pod in facts.pods.values() if pod.alive and budget.covers(pod)]


def _allowed(budget: Budget, facts: Facts) -> int:
    """By its status, or for a manifest, which has none, by its spec."""
    if budget.allowed is not None:
        return budget.allowed
    pods = _covered(budget, facts)
    return max(0, sum(pod.working for pod in pods) - budget.must_stay(len(pods)))
