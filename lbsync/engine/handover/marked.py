"""The marked pods and the sentinels, as every replica watches them. Label selectors keep other pods out."""

from collections.abc import Callable, Mapping

from lbsync.core.handover.model import Pod
from lbsync.core.handover.names import HandoverNames
from lbsync.engine.handover.interfaces import Pods, Watching
from lbsync.engine.handover.pod_store import PodStore
from lbsync.engine.options import HandoverOptions
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.watch import Store


class Marked:
    def __init__(
        self,
        api: Pods,
        names: HandoverNames,
        options: HandoverOptions,
        clock: Callable[[], float],
        on_pod: Callable[[Pod], None],
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is for everything but a marked pod."""
        timeout, where = options.timing.timeout, options.sentinel_namespace
        self.pods = PodStore(
            clock, timeout, on_pod, lambda pod: bool(pod.mark) and not names.is_sentinel(pod)
        )
        self.sentinels = PodStore(clock, timeout, lambda pod: on_change(), names.is_sentinel)
        self.drained: frozenset[str] = frozenset()
        """The nodes that the ConfigMap records."""
        self._on_change = on_change
        self._pod_watches = {
            each: api.watch(
                pods_in(each, names.mark), self.pods.feed(each), on_change, labelSelector=names.mark
            )
            for each in options.namespaces or [""]
        }
        self._sentinel_watches: list[Watching] = []
        if options.hold_nodes:
            record: Store[Mapping[str, str]] = Store(
                lambda found: self._record(found[0] if found else {}),
                self._record,
                lambda _: self._record({}),
            )
            sentinels = pods_in(where, names.mark), self.sentinels.feed(where)
            self._sentinel_watches = [
                api.watch(*sentinels, on_change, labelSelector=names.sentinel),
                api.watch(
                    config_maps_in(where), record, on_change, fieldSelector=f"metadata.name={names.owner}"
                ),
            ]

    @property
    def watches(self) -> list[Watching]:
        return [*self._pod_watches.values(), *self._sentinel_watches]

    def problem(self, namespace: str) -> str:
        """Why no handover can go on in the namespace; empty if one can."""
        watch = self._pod_watches.get(namespace) or self._pod_watches.get("")
        return first_problem([watch]) if watch else f"no --handover-namespace names {namespace}"

    def sentinel_problem(self) -> str:
        return first_problem(self._sentinel_watches)

    def _record(self, data: Mapping[str, str]) -> None:
        self.drained = frozenset(data)
        self._on_change()


def first_problem(watches: list[Watching]) -> str:
    return next((f"watch on {watch.name}: {watch.problem}" for watch in watches if watch.problem), "")
