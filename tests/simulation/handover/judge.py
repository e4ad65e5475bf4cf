"""What must hold in every history. It reads the cluster and the traffic, and not lbsync's reasons."""

from collections import Counter

from lbsync.core.handover.facts import is_deleted, is_going
from lbsync.core.handover.mark import Cause
from tests.simulation.handover.kubernetes import NAMES


class Judge:
    def __init__(self, site):
        self.broken = []
        self.last_pod_held = False
        """A Service's last pod has been held with nothing ready beside it, which may last to the time-out."""
        self.losses = 0
        self._site, self._store, self._kubernetes = site, site.store, site.kubernetes
        self._failing = {key: bool(each.failure()) for key, each in site.traffic.balancers.items()}
        self._excused_until = dict.fromkeys(self._failing, 0)
        self._asked_at = {}
        self._unsettled_at = 0
        site.traffic.changed = self._look
        site.kubernetes.on_stop = lambda pod: self._look()
        site.kubernetes.on_removal = self._removed
        site.lbsync.on_request = lambda pod: self._asked_at.setdefault(pod.uid, self._store.now)
        self._writes = Counter()
        self._store.on("Pod", self._pod_changed)

    def excuse(self, keys=None):
        """For a loss that no waiting can prevent. Its effects last until the load balancer has caught up."""
        traffic = self._site.traffic
        for key in self._failing if keys is None else keys:
            self._excused_until[key] = self._store.now + traffic.notice + traffic.start + traffic.stop + 10

    def node_drained(self, node):
        """Its sentinel has gone, so it may be switched off now."""
        hosts = {pod.node for pod in self._kubernetes.pods() if pod.alive}
        for key, balancer in self._site.traffic.balancers.items():
            hopeless = self._store.now < self._excused_until[key] or (
                balancer.service.local and hosts <= {node}
            )
            if balancer.owned and node in balancer.receiving() and not (balancer.failure() or hopeless):
                self._break(f"the drain of node {node} ends while {key} still sends it traffic")

    def nothing_is_left(self):
        pods = self._store.all("Pod")
        for pod in pods:
            adopted = pod.controller.kind == "Deployment" and pod.controller.name != NAMES.owner
            if pod.mark or NAMES.mark in pod.labels or adopted or pod.expires:
                self._break(f"pod {pod.name} is left marked or isolated")
        working = {pod.name for pod in pods if pod.working}
        for piece in self._store.all("EndpointSlice"):
            if piece.shown or any(each.pod in working and not each.working for each in piece.endpoints):
                self._break(f"slice {piece.key} is left changed")
        nodes = set(self._store.objects["Node"])
        for key, balancer in self._site.traffic.balancers.items():
            if balancer.members != nodes:
                self._break(f"the pool of {key} is left without {sorted(nodes - balancer.members)}")
        guarded = {pod.node for pod in pods if NAMES.sentinel in pod.labels}
        if self._site.lbsync.options.hold_nodes and (
            guarded != nodes or self._store.get("ConfigMap", NAMES.owner)
        ):
            self._break("a node is left without a sentinel, or recorded as drained")

    def _look(self):
        for key, balancer in self._site.traffic.balancers.items():
            failure = balancer.failure()
            if failure and not self._failing[key]:
                self.losses += 1
                if self._store.now > self._excused_until[key]:
                    self._break(f"requests to {key} fail, because {failure}")
            elif self._failing[key] and not failure and self._store.now > self._excused_until[key]:
                self.excuse([key])  # it has only just recovered from a loss that was judged already
            self._failing[key] = bool(failure)

    def _removed(self, pod, had_a_say):
        """Waiting is owed, unless lbsync was down, the time is up, or nothing could have taken over."""
        site, waited = self._site, self._store.now - self._asked_at.get(pod.uid, self._store.now)
        if not had_a_say or waited >= 0.9 * site.timeout or site.controller.replicas == 0:
            self.excuse()
        if not site.lbsync.has_slice_webhook:
            self.excuse()
        for key, balancer in site.traffic.balancers.items():
            selected = [
                p for p in self._kubernetes.pods() if balancer.service.selector.items() <= p.labels.items()
            ]
            leaving = {node.name for node in self._store.all("Node") if node.cordoned} - balancer.members
            reached = (each for each in selected if not (balancer.service.local and each.node in leaving))
            others = [each for each in reached if each.uid != pod.uid and each.alive]
            if any(each.uid == pod.uid for each in selected) and self._is_hopeless(pod, others, waited):
                self.excuse([key])

    def _is_hopeless(self, pod, others, waited):
        site = self._site
        staying = (each for each in others if not (is_going(each) or (site.runs_once and is_deleted(each))))
        if any(each.working for each in staying):
            return False
        is_full = sum(not each.finished for each in self._kubernetes.pods()) >= self._kubernetes.quota
        blocked = is_full or any(each.state == "Unschedulable" for each in others)
        if site.runs_once or (blocked and waited > 25):
            return True
        stuck_for_long = all(each.created < self._store.now - waited - 290 for each in others)
        parent = self._store.get("ReplicaSet", pod.controller.name)
        deleted = (pod.mark and pod.mark.cause is Cause.DELETION) or not (parent and parent.replicas)
        may_surge = site.may_surge and not deleted
        return (
            stuck_for_long or (blocked and all(p.created < self._store.now - 25 for p in others))
        ) and not may_surge

    def _pod_changed(self, before, pod):
        if pod and before and pod.mark != before.mark:
            self._writes[pod.uid, self._store.now // 10] += 1
            if self._writes[pod.uid, self._store.now // 10] == 25:
                self._break(f"pod {pod.name} is written in a loop")
        if before and before.working and not (pod and pod.working) and not is_going(before):
            self._unsettled_at = self._store.now
        if not (before and pod and pod.mark and pod.working):
            return
        if NAMES.sentinel in pod.labels:
            staying = {node.name for node in self._store.all("Node") if not node.cordoned}
            self.last_pod_held |= not any(
                each.working and each.node in staying for each in self._kubernetes.pods()
            )
            return
        others = [each for each in self._kubernetes.pods() if each.uid != pod.uid and each.working]
        if not any(not is_going(each) for each in others):
            self.last_pod_held = True
        starts = (
            is_going(pod) and not is_going(before) and pod.mark.cause is Cause.EVICTION and pod.mark.drains
        )
        if starts and self._store.now > self._unsettled_at + 1:  # lbsync cannot know of a failure sooner
            for budget in self._store.all("PodDisruptionBudget"):
                serving = sum(not (is_going(each) and each.mark.cause is Cause.EVICTION) for each in others)
                if serving < budget.must_stay(budget.expected):
                    self._break(f"pod {pod.name} is taken out of service past its budget")

    def _break(self, sentence):
        self.broken.append(f"at {self._store.now:.1f}: {sentence}")
