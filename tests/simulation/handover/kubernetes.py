"""The API server's admission, the scheduler, the kubelets, and the controllers of slices and budgets."""

import math
from random import Random

from msgspec.structs import replace

from lbsync.core.handover.mark import Cause
from lbsync.core.handover.model import OwnerReference, Pod
from lbsync.core.handover.names import HandoverNames
from lbsync.core.model.objects import Endpoint, Slice
from tests.lab.objects import CLASS
from tests.simulation.handover.store import NAMESPACE, Later

NAMES = HandoverNames(CLASS)
BAD = "bad"
"""The revision whose image cannot be pulled."""


def owned_by(workload):
    return (OwnerReference("apps/v1", workload.kind, workload.name, workload.uid, True),)


class Kubernetes:
    def __init__(self, store):
        self.store = store
        self.webhook = None
        """None without handover."""
        self.quota = math.inf
        self.apart = False
        """No two pods of the application share a node, as with a host port."""
        self.start_seconds = 2.0
        self.report_lag = 0.2
        """The least time until the kubelet reports that a process has exited."""
        self.late_starts = 0.5
        """The chance that a pod which is deleted as it starts turns ready before the kubelet stops it."""
        self.running = set()
        """The UIDs of the pods whose process answers."""
        self.shown = {}
        """By slice, the UIDs in its annotation."""
        self.on_removal = lambda pod, held: None
        self.on_stop = lambda pod: None
        self._uids = {}
        self._placing = Random(store.random.random())  # its own, so that handover changes no first placement
        Later(store, "Pod Node", self._schedule)
        Later(store, "Pod PodDisruptionBudget", self._count_budgets)
        self.slice_lag = 0.1
        Later(store, "Pod Service", self._write_slices, lambda: store.random.uniform(0.01, self.slice_lag))

    def pods(self):
        """Without the sentinels."""
        return [pod for pod in self.store.all("Pod") if pod.namespace == NAMESPACE]

    def create(self, workload, name, labels, node=""):
        """Returns why not, if it is refused."""
        if sum(not pod.finished for pod in self.pods()) >= self.quota:
            return "exceeded quota"
        fields = {
            "labels": labels,
            "owners": owned_by(workload),
            "created": self.store.now // 1,
            "state": "Pending",
        }
        pod = self.store.put(
            "Pod", Pod(namespace=NAMESPACE, name=name, uid=f"u{self.store.number()}", **fields)
        )
        if node:
            self._bind(pod, node)
        return ""

    async def delete(self, pod):
        """As a workload's controller does. Returns whether it was admitted."""
        admitted, held = await self._admit(Cause.DELETION, pod)
        if admitted:
            self.terminate(pod, held)
        return admitted

    async def evict(self, name, uid=""):
        """Returns the HTTP status."""
        admitted, held = await self._admit(Cause.EVICTION, self.store.get("Pod", name), uid)
        pod = self.store.get("Pod", name)
        if not admitted:
            return 429
        if pod is None or uid not in ("", pod.uid):
            return 404 if pod is None else 409
        for budget in self.store.all("PodDisruptionBudget"):
            ready = sum(each.working for each in self.pods() if budget.covers(each))
            if budget.covers(pod) and pod.alive and pod.state == "NotReady":
                if ready < budget.must_stay(budget.expected):  # the policy IfHealthyBudget
                    return 429
            elif budget.covers(pod) and pod.working:
                if not budget.allowed:
                    return 429
                self.store.put("PodDisruptionBudget", replace(budget, allowed=budget.allowed - 1))
        self.terminate(pod, held)
        return 201

    async def _admit(self, cause, pod, uid=""):
        """Whether it is admitted, and whether lbsync had a say."""
        return await self.webhook.admits(cause, pod, uid) if self.webhook and pod else (True, False)

    def terminate(self, pod, held=True):
        """Like stock nginx, the process exits at once, and the kubelet reports that a moment later."""
        if (pod := self._current(pod)) and not pod.terminating:
            self.store.change("Pod", pod.name, terminating=True)
            self.on_removal(pod, held)
            if pod.state == "ContainerCreating" and self.store.random.random() < self.late_starts:
                self._after(1.0, pod, self._run)
                self._after(1.5, pod, self._end)
            else:
                self._end(pod)

    def _end(self, pod):
        self.stop(pod)
        self._after(self.store.random.uniform(1.0, 2.0), pod, lambda pod: self.store.remove("Pod", pod.name))

    def stop(self, pod, **fields):
        self.running.discard(pod.uid)
        self.on_stop(pod)
        report = {"ready_since": None, "state": "NotReady", **fields}
        self._after(
            self.store.random.uniform(self.report_lag, 1.0),
            pod,
            lambda pod: self.store.change("Pod", pod.name, **report),
        )

    def expire(self, pod, lifetime):
        def end(pod):
            self.on_removal(pod, False)
            self.stop(pod, finished=True)

        self._after(pod.created + lifetime - self.store.now, pod, end)

    def _schedule(self):
        for pod in self.pods():
            if pod.node or not pod.alive:
                continue
            taken = [each.node for each in self.pods() if not each.finished]
            free = [
                n.name
                for n in self.store.all("Node")
                if not n.cordoned and not (self.apart and n.name in taken)
            ]
            if free:
                self._bind(pod, min(free, key=lambda name: taken.count(name) + 1.5 * self._placing.random()))
            else:
                self.store.change("Pod", pod.name, state="Unschedulable")

    def _bind(self, pod, node):
        bad = pod.labels.get("revision") == BAD
        self.store.change(
            "Pod", pod.name, node=node, state="ImagePullBackOff" if bad else "ContainerCreating"
        )
        if not bad:
            self._after(self.start_seconds * self.store.random.uniform(0.5, 1.0), pod, self.start)

    def start(self, pod):
        if pod.alive:
            self._run(pod)

    def _run(self, pod):
        self.running.add(pod.uid)
        self.store.change("Pod", pod.name, ready_since=self.store.now // 1, state="")

    def _after(self, seconds, pod, function):
        def if_still_there():
            if current := self._current(pod):
                function(current)

        self.store.loop.call_later(seconds, if_still_there)

    def _current(self, pod):
        found = self.store.get("Pod", pod.name)
        return found if found and found.uid == pod.uid else None

    def _count_budgets(self):
        for budget in self.store.all("PodDisruptionBudget"):
            ready = sum(pod.working for pod in self.pods() if budget.covers(pod))
            allowed = max(0, ready - budget.must_stay(budget.expected))
            self.store.put("PodDisruptionBudget", replace(budget, allowed=allowed))

    def _write_slices(self):
        for service in self.store.all("Service"):
            pods = [
                p
                for p in self.pods()
                if p.node and not p.finished and service.selector.items() <= p.labels.items()
            ]
            endpoints = [
                Endpoint(p.name, p.node, p.working, p.terminating, p.ready_since is not None) for p in pods
            ]
            for family in service.families:
                key = f"{service.key}-{family}"
                self._uids[key] = {pod.name: pod.uid for pod in pods}
                self._update(Slice(key=key, service=service.key, endpoints=tuple(endpoints), family=family))

    def annotate(self, key, uids, alive):
        """As `show_terminating` does."""
        piece, listed = self.store.get("EndpointSlice", key), self._uids[key]
        returning = self.shown.get(key, set()).difference(uids).intersection(alive)
        self.shown[key] = set(uids)
        endpoints = (
            Endpoint(e.pod, e.node, e.serving, False, e.serving) if listed[e.pod] in returning else e
            for e in piece.endpoints
        )
        piece = self._update(replace(piece, endpoints=tuple(endpoints)))
        return {
            listed[each.pod] for each in piece.endpoints if listed[each.pod] in uids and not each.terminating
        }

    def _update(self, piece):
        uids, listed = self.shown.get(piece.key, ()), self._uids[piece.key]
        before = (self.store.get("EndpointSlice", piece.key) or piece).endpoints
        no_other = all(listed[each.pod] in uids for each in piece.endpoints if each.working)
        comes_back = no_other and before != piece.endpoints and any(each.working for each in before)
        if uids and self.webhook.mutates() and not comes_back:
            endpoints = (
                replace(each, working=False, terminating=True) if listed[each.pod] in uids else each
                for each in piece.endpoints
            )
            piece = replace(piece, endpoints=tuple(endpoints))
        shown = ((NAMES.terminating, ",".join(sorted(uids))),) if uids else ()
        return self.store.put("EndpointSlice", replace(piece, shown=shown), piece.key)

    def uid_of(self, key, name):
        return self._uids[key].get(name)
