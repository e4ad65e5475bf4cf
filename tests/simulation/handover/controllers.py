"""The controllers of one application, each as much like Kubernetes' own as handover can tell."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from lbsync.core.handover.mark import Cause
from lbsync.core.handover.model import TEMPLATE_HASH, OwnerReference, Pod, Workload
from lbsync.core.model.selectors import parse_selector
from tests.simulation.handover.kubernetes import owned_by
from tests.simulation.handover.store import NAMESPACE

APP = {"app": "web"}


def workload(kind, name, labels=APP, **fields):
    selector = parse_selector(",".join(f"{key}={value}" for key, value in labels.items()))
    template = Pod(namespace=NAMESPACE, name="", labels=labels)
    return Workload(
        kind=kind, name=name, uid=name, generation=1, selector=selector, template=template, **fields
    )


class Controller:
    """Syncs at each change of a pod or a workload. After a refusal, it also does so with growing pauses."""

    kind = ""

    def __init__(self, kubernetes, replicas, **fields):
        self.kubernetes, self.store = kubernetes, kubernetes.store
        self.revision, self.replicas, self.fields = "1", replicas, fields
        self.refusals = 0
        self._woken = asyncio.Event()
        self.store.on("Pod ReplicaSet Deployment StatefulSet DaemonSet", self._wake)
        self.store.put(self.kind, workload(self.kind, "web", replicas=replicas, **fields))

    def change(self, revision=None, replicas=None):
        self.revision = revision or self.revision
        self.replicas = self.replicas if replicas is None else replicas
        if self.own:
            self.store.change(self.kind, "web", replicas=self.replicas, generation=self.own.generation + 1)
        self._woken.set()

    @property
    def own(self):
        return self.store.get(self.kind, "web")

    def pods(self, owner=None):
        """Those that it counts."""
        uid = (owner or self.own).uid
        return [pod for pod in self.kubernetes.pods() if pod.controller.uid == uid and pod.alive]

    def has_rolled_out(self, *, but_for_isolated=False):
        pods = (pod for pod in self.kubernetes.pods() if pod.alive)
        alive = [pod for pod in pods if not (but_for_isolated and pod.controller.kind == "Deployment")]
        return len(alive) == self.replicas and all(
            p.working and p.labels["revision"] == self.revision for p in alive
        )

    async def run(self):
        failures = 0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(1000, 0.005 * 2**failures) if failures else None):
                    await self._woken.wait()
            await asyncio.sleep(self.store.lag())
            self._woken.clear()
            failures = 0 if await self.sync() else min(failures + 1, 20)

    async def delete(self, pods):
        admitted = await asyncio.gather(*map(self.kubernetes.delete, pods))
        self.refusals += admitted.count(False)
        return all(admitted)

    def _wake(self, *_):
        self._woken.set()


class Deployment(Controller):
    """With its ReplicaSets, whose controller it stands in for too."""

    kind, hash_label = "Deployment", TEMPLATE_HASH

    async def sync(self):
        self._scale()
        return all([await self._sync(each) for each in self.store.all("ReplicaSet")])

    def _scale(self):
        new = self._new_replica_set()
        old = [each for each in self.store.all("ReplicaSet") if each.name != new.name]
        total = new.replicas + sum(each.replicas for each in old)
        room = self.replicas + self.fields["max_surge"] - total
        self._resize(new, max(0, min(self.replicas, new.replicas + max(0, room))))
        ready = {each.name: sum(pod.working for pod in self.pods(each)) for each in (new, *old)}
        if any(ready[each.name] > each.replicas for each in old):
            return  # as upstream: it goes no further while an old one has more pods than it wants
        spare = sum(ready.values()) - max(0, self.replicas - self.fields["max_unavailable"])
        for each in old:
            cut = min(each.replicas, each.replicas - ready[each.name] + max(0, spare))
            spare -= cut - (each.replicas - ready[each.name])
            self._resize(each, each.replicas - cut)

    def _new_replica_set(self):
        name = f"web-{self.revision}"
        labels = APP | {self.hash_label: self.revision, "revision": self.revision}
        created = workload("ReplicaSet", name, labels, replicas=0, controller=self._reference())
        return self.store.get("ReplicaSet", name) or self.store.put("ReplicaSet", created)

    def _reference(self):
        return owned_by(self.own)[0]

    def _resize(self, replica_set, replicas):
        if replicas != replica_set.replicas:
            self.store.change(
                "ReplicaSet", replica_set.name, replicas=replicas, generation=replica_set.generation + 1
            )

    async def _sync(self, replica_set):
        pods, refusal = self.pods(replica_set), ""
        for _ in range(replica_set.replicas - len(pods)):
            name = f"{replica_set.name}-{self.store.number()}"
            refusal = self.kubernetes.create(replica_set, name, replica_set.template.labels)
        self.store.change("ReplicaSet", replica_set.name, refusal=refusal)

        def order(pod):
            cheap = bool(pod.mark and pod.mark.cause is Cause.DELETION)
            ready_for = int(self.store.now - (pod.ready_since or 0)).bit_length()
            return bool(pod.node), pod.working, not cheap, ready_for, hash(int(pod.uid[1:]) * 0.37)

        surplus = sorted(pods, key=order)[: max(0, len(pods) - replica_set.replicas)]
        return await self.delete(surplus) and not refusal


class Rollout(Deployment):
    """A kind that lbsync does not know. Once the new pods are ready, it takes the old ReplicaSet to zero."""

    kind, hash_label = "Rollout", "rollouts-pod-template-hash"

    def _reference(self):
        return OwnerReference("argoproj.io/v1alpha1", "Rollout", "web", "web", True)

    def _scale(self):
        new = self._new_replica_set()
        self._resize(new, self.replicas)
        if sum(pod.working for pod in self.pods(new)) >= self.replicas:
            for each in self.store.all("ReplicaSet"):
                self._resize(each, each.replicas if each.name == new.name else 0)


class StatefulSet(Controller):
    kind = "StatefulSet"

    async def sync(self):
        pods = {int(pod.labels["index"]): pod for pod in self.kubernetes.pods()}
        for index in range(self.replicas):
            if index not in pods:
                labels = APP | {"index": str(index), "revision": self.revision}
                return not self.kubernetes.create(self.own, f"web-{index}", labels)
        if not all(pod.working for pod in pods.values()):
            return True
        due = [i for i, pod in pods.items() if i >= self.replicas or pod.labels["revision"] != self.revision]
        return await self.delete([pods[max(due)]] if due else [])


class DaemonSet(Controller):
    """After a refusal it picks its pods afresh, at random."""

    kind = "DaemonSet"

    async def sync(self):
        nodes = [node.name for node in self.store.all("Node")][: self.replicas]
        everywhere, refusal = self.kubernetes.pods(), ""
        for node in sorted(set(nodes).difference(pod.node for pod in everywhere)):
            labels = APP | {"revision": self.revision}
            refusal = self.kubernetes.create(self.own, f"web-{self.store.number()}", labels, node)
        misplaced = [pod for pod in self.pods() if pod.node not in nodes]
        placed = [pod for pod in self.pods() if pod.node in nodes]
        self.store.put(
            self.kind,
            replace(
                self.own, misplaced=len(misplaced), unavailable=len(nodes) - sum(p.working for p in placed)
            ),
        )
        old = [pod for pod in placed if pod.labels["revision"] != self.revision]
        room = self.fields["max_unavailable"] - (len(nodes) - sum(pod.working for pod in placed))
        ready = [pod for pod in old if pod.working]
        chosen = self.store.random.sample(ready, max(0, min(room, len(ready))))
        return (
            await self.delete([*misplaced, *(pod for pod in old if not pod.working), *chosen]) and not refusal
        )
