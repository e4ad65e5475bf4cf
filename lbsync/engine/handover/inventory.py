"""Reading what handover has put in a cluster. For commands, so light to import."""

from collections.abc import Sequence

from msgspec import Struct, field

from lbsync.core.cluster.state import ClusterState
from lbsync.core.handover.effects import evicted_nodes, nodes_out
from lbsync.core.handover.mark import Cause, Phase
from lbsync.core.handover.model import Pod
from lbsync.core.handover.names import SENTINEL_NAMESPACE_ANNOTATION, HandoverNames
from lbsync.kube.client import ApiReader
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.base import Metadata, Resource, WireObject
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.kube.resources.pods import pods_in


class InHandover(Struct, frozen=True):
    """A pod or a node. Times are seconds since the epoch."""

    kind: str
    name: str
    node: str
    cause: Cause
    phase: Phase
    waiting_for: str
    since: float
    deadline: float
    isolated: bool
    gate: str = ""
    obstacle: str = ""


class Inventory(Struct, frozen=True):
    pods: Sequence[Pod] = ()
    """Those with the mark's label. Where the mark is not the pod's own, `mark` is None."""
    sentinels: Sequence[Pod] = ()
    drained: frozenset[str] = frozenset()
    """The nodes whose sentinel has gone since they were cordoned."""

    def held(self) -> list[InHandover]:
        named = [("Pod", pod.key, pod) for pod in self.pods] + [("Node", s.node, s) for s in self.sentinels]
        return [
            InHandover(
                *(kind, name, pod.node, m.cause, m.phase, m.waiting_for, m.since, m.deadline),
                *(bool(m.isolation), m.gate, m.obstacle),
            )
            for kind, name, pod in named
            if (m := pod.mark) and not pod.terminating
        ]

    def apply(self, cluster: ClusterState) -> None:
        """Makes a freshly loaded cluster decide as the controller does."""
        for key, nodes in nodes_out(cluster, self.pods).items():
            cluster.put_handover(key, nodes)
        for name in evicted_nodes(cluster, self.sentinels, self.drained, self.pods):
            cluster.put_evicted(name, True)


class _AnnotatedMetadata(Metadata):
    annotations: dict[str, str] = field(default_factory=dict)


class _Configuration(WireObject):
    metadata: _AnnotatedMetadata = field(default_factory=_AnnotatedMetadata)


_SENTINEL_NAMESPACES: Resource[str] = Resource(
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1",
    _Configuration,
    lambda wire: wire.metadata.annotations.get(SENTINEL_NAMESPACE_ANNOTATION, ""),
)


async def find_sentinel_namespace(api: ApiReader, class_name: str) -> str:
    """For an administrator: the webhook's configuration names it, but also holds the token."""
    return await get_one(api, _SENTINEL_NAMESPACES, HandoverNames(class_name).configuration) or ""


async def read_inventory(
    api: ApiReader, class_name: str, namespaces: Sequence[str], sentinel_namespace: str
) -> Inventory:
    """No `namespaces` means all."""
    names = HandoverNames(class_name)
    pods = [
        pod for namespace in namespaces or [""] for pod in await labelled(api, names, namespace, names.mark)
    ]
    if not sentinel_namespace:
        return Inventory(pods)
    sentinels = list(
        filter(names.is_sentinel, await labelled(api, names, sentinel_namespace, names.sentinel))
    )
    drained = await get_one(api, config_maps_in(sentinel_namespace), names.owner)
    return Inventory([pod for pod in pods if not names.is_sentinel(pod)], sentinels, frozenset(drained or ()))


async def labelled(api: ApiReader, names: HandoverNames, namespace: str, selector: str) -> list[Pod]:
    return (await list_all(api, pods_in(namespace, names.mark), selectors={"labelSelector": selector}))[0]
