"""Pods in memory, as a watch and the replies to lbsync's own writes show them."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from lbsync.core.handover.model import Pod
from lbsync.kube.watch import Store


class PodStore:
    """By namespace and name, with their marks clamped. Only a watch adds to it."""

    def __init__(
        self,
        clock: Callable[[], float],
        timeout: float,
        on_change: Callable[[Pod], None],
        keeps: Callable[[Pod], bool] = lambda pod: True,
    ) -> None:
        self.by_namespace: dict[str, dict[str, Pod]] = {}
        self._clock, self._timeout, self._on_change, self._keeps = clock, timeout, on_change, keeps

    def __iter__(self) -> Iterator[Pod]:
        return (pod for pods in self.by_namespace.values() for pod in pods.values())

    def get(self, namespace: str, name: str) -> Pod | None:
        return self.by_namespace.get(namespace, {}).get(name)

    def clamped(self, pod: Pod) -> Pod:
        known = self.get(pod.namespace, pod.name)
        first_seen = known.mark.since if known and known.mark and known.uid == pod.uid else self._clock()
        return replace(pod, mark=pod.mark.clamped(first_seen, self._timeout)) if pod.mark else pod

    def written(self, pod: Pod) -> None:
        """Takes in the reply to a write, so that the next decision need not wait for the watch."""
        if (known := self.get(pod.namespace, pod.name)) and known.uid == pod.uid:
            self._put(pod)

    def feed(self, namespace: str) -> Store[Pod]:
        """An empty namespace means all."""
        return Store(partial(self._replace, namespace), self._put, self._drop)

    def _put(self, pod: Pod) -> None:
        known = self.get(pod.namespace, pod.name)
        if not (known and known.uid == pod.uid and int(known.version) >= int(pod.version)):
            self._take(pod)

    def _take(self, pod: Pod) -> None:
        if self._keeps(pod):
            self.by_namespace.setdefault(pod.namespace, {})[pod.name] = pod = self.clamped(pod)
            self._on_change(pod)
        else:
            self._drop(pod)

    def _drop(self, pod: Pod) -> None:
        pods = self.by_namespace.get(pod.namespace, {})
        if pods.pop(pod.name, None):
            if not pods:
                del self.by_namespace[pod.namespace]
            self._on_change(pod)

    def _replace(self, namespace: str, pods: list[Pod]) -> None:
        present = {pod.uid for pod in pods}
        for pod in [pod for pod in self if namespace in ("", pod.namespace) and pod.uid not in present]:
            self._drop(pod)
        for pod in pods:
            self._take(pod)  # even an older version, as after a restore
