"""The pods that a drain takes from one Service, and what protects them."""

from collections.abc import Collection

from lbsync.core.model.annotations import read_options
from lbsync.core.model.objects import Service
from lbsync.diagnose.preflight.moments import Moment
from lbsync.diagnose.survey import Replica, Survey
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first


class Eviction:
    def __init__(self, service: Service, now: Moment, drained: Collection[str], survey: Survey) -> None:
        self.service = service
        self._survey = survey
        self._hosts = now.hosts
        leaving = [each for each in now.endpoints if each.node in drained]
        self._replicas = survey.replicas(service, leaving)
        self._evicted = [each.pod for each in self._replicas if not each.is_daemon]
        self.handover = survey.has_handover(service) if leaving else None
        self._budgets = [b for b in survey.namespace_of(service).budgets if any(map(b.covers, self._evicted))]
        self.why_no_surge = self._why_no_surge() if self.handover else ""
        self.surges = bool(self.handover) and not self.why_no_surge
        self.blocking = [each for each in self._budgets if not each.allowed and not self.surges]

    @property
    def most_at_once(self) -> int | None:
        """How many of the pods a budget lets go before their replacements are ready, if it lets any."""
        if len(self._evicted) < len(self._replicas):
            return None
        limits = (
            each.allowed for each in self._budgets if each.allowed and all(map(each.covers, self._evicted))
        )
        return min(limits, default=None)

    @property
    def may_leave_a_pod(self) -> bool:
        return not self._replicas or len(self._evicted) < len(self._replicas)

    @property
    def may_lose_requests(self) -> bool:
        """Nothing is known either way."""
        return bool(self._hosts) and self.handover is None and not self._replicas

    def why_requests_fail(self) -> str:
        """Sentences; empty if the load balancer stops using a Local Service's node before its pod goes."""
        if not self._hosts or self.may_lose_requests:
            return ""
        notice = self._survey.timing.notice_seconds
        window = f"for up to {format_duration(notice)}, until the load balancer notices"
        unheld = sorted(self._hosts - self._survey.held_nodes)
        if unheld and any(each.is_daemon for each in self._replicas):
            return (
                f"A drain leaves a DaemonSet's pod running, so once {join_first(unheld)} is switched off, "
                f"requests fail {window}. Run the controller with --hold-nodes, or exclude the node first."
            )
        sleep = min((pod.pre_stop for pod in self._evicted), default=None)
        if self.handover or (self._replicas and (sleep is None or sleep >= notice)):
            return ""
        hook = f"a preStop sleep of only {format_duration(sleep)}" if sleep else "no known preStop sleep"
        problem = self._survey.namespace_of(self.service).webhook_problem
        handover = f"handover does not work ({problem})" if problem else "no handover"
        return (
            f"Its pods have {hook}, and {handover}, so requests fail {window}. "
            "Turn on handover, or apply the patch that lbsync doctor prints."
        )

    def _why_no_surge(self) -> str:
        if read_options(self.service.annotations).handover == "no-surge":
            return "the Service is annotated no-surge"
        if never := [each.name for each in self._budgets if each.allows_none]:
            return f"the PodDisruptionBudget {never[0]} allows no eviction at any size"
        if not self._replicas:
            return "its pods' Deployment is not known"
        return next(filter(None, map(_why_no_second_copy, self._replicas)), "")


def _why_no_second_copy(replica: Replica) -> str:
    pod, workload = replica
    if workload is None or workload.kind != "Deployment":
        return "its pods are not known to belong to a Deployment"
    if workload.recreate or not workload.max_surge:
        return f"the strategy of Deployment {workload.name} permits no extra pod"
    if pod.claims or pod.attached_disk:
        return f"Deployment {workload.name} has a volume that may allow only one writer"
    return ""
