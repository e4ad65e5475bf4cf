"""Reading from saved files."""

from collections.abc import Sequence
from typing import Any

from lbsync.app.loading.controller import Controller
from lbsync.app.snapshot import BASICS, Progress, Snapshot
from lbsync.core.handover.names import HandoverNames
from lbsync.diagnose.survey import Namespace, Survey, Surveyed
from lbsync.kube.dump.reader import Dump
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.kube.resources.opt_in import OPT_INS
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, workloads_in
from lbsync.settings.groups import Settings
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first

_MORE = "kubectl get namespaces,deployments,statefulsets,poddisruptionbudgets -A -o json"
_WORKLOADS = tuple(workloads_in("", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet"))
_PODS, _BUDGETS = pods_in("", ""), budgets_in("")
SURVEYED: tuple[Resource[Any], ...] = (OPT_INS, DAEMON_SETS, _PODS, _BUDGETS, *_WORKLOADS)


class Files:
    def __init__(
        self,
        paths: Sequence[str],
        progress: Progress,
        needed: Sequence[Resource[Any]] = BASICS,
        optional: Sequence[Resource[Any]] = (),
    ) -> None:
        """It is no error if an object of an `optional` kind cannot be read."""
        dump = self._dump = Dump(needed, optional, progress)
        for path in paths:
            dump.read(path)
        self._snapshot = Snapshot(*(list(dump.found[kind].values()) for kind in BASICS), from_files=True)
        self._snapshot.cluster_uid = dump.cluster_uid
        if not self._snapshot.nodes:
            raise self._snapshot.missing("no Nodes")

    async def controller(self, settings: Settings) -> Controller:
        return Controller(settings)

    async def snapshot(self, progress: Progress) -> Snapshot:
        return self._snapshot

    async def cluster_uid(self) -> str:
        if not self._dump.cluster_uid:
            raise InputError(
                "--provider with -f needs --cluster-name; the controller's default is what this prints: "
                "kubectl get namespace kube-system -o jsonpath={.metadata.uid}"
            )
        return self._dump.cluster_uid

    async def handovers(self, settings: Settings, notes: list[str]) -> None:
        return None

    async def fill(self, survey: Survey, wanted: Surveyed, progress: Progress) -> None:
        found, namespaces = self._dump.found, survey.namespaces
        survey.daemon_sets = list(found[DAEMON_SETS].values())
        sentinel = HandoverNames(survey.scope.class_name).sentinel
        survey.held_nodes = frozenset(pod.node for pod in found[_PODS].values() if sentinel in pod.labels)
        for name, namespace in namespaces.items():
            namespace.opted_in = found[OPT_INS].get(name)

        def within(resource: Resource[Any]) -> list[tuple[Namespace, Any]]:
            pairs = ((key.partition("/")[0], record) for key, record in found[resource].items())
            return [(namespaces[name], record) for name, record in pairs if name in namespaces]

        for namespace, pod in within(_PODS):
            namespace.pods[pod.name] = pod
        for namespace, budget in within(_BUDGETS):
            namespace.budgets.append(budget)
        for resource in _WORKLOADS:
            for namespace, workload in within(resource):
                namespace.workloads.append(workload)
        survey.unchecked += self._gaps(survey, wanted)

    def _gaps(self, survey: Survey, wanted: Surveyed) -> list[str]:
        found = self._dump.found
        gaps = [f"Some {kind} in the input cannot be read: {why}." for kind, why in self._dump.unread.items()]
        if opted_in := sorted(name for name, namespace in survey.namespaces.items() if namespace.opted_in):
            gaps.append(f"Whether handover works in {join_first(opted_in)}: a file shows only the label.")
        present = {
            "Namespaces": found[OPT_INS],
            "Deployments": found[_WORKLOADS[0]],
            "PodDisruptionBudgets": found[_BUDGETS] or not wanted.evictions,
        }
        if wanted.workloads and (absent := ", ".join(kind for kind, some in present.items() if not some)):
            gaps.append(f"{absent}: the input has none. If the cluster has any, add them with: {_MORE}")
        return gaps
