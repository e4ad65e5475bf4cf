"""Reading from saved files."""

from collections.abc import Iterator, Sequence
from typing import Any

from lbsync.app.snapshot import BASICS, Progress, Snapshot
from lbsync.core.handover.model import WORKLOAD_KINDS
from lbsync.core.handover.names import HandoverNames
from lbsync.diagnose.survey import Namespace, Survey, Surveyed
from lbsync.kube.dump.reader import Dump
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.kube.resources.opt_in import OPT_INS
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, shared_claims_in, workloads_in
from lbsync.util.phrases import join_first

_MORE = "kubectl get namespaces,deployments,statefulsets,poddisruptionbudgets -A -o json"
_WORKLOADS = {kind: workloads_in("", kind) for kind in WORKLOAD_KINDS}
_PODS, _BUDGETS, _CLAIMS = pods_in("", ""), budgets_in(""), shared_claims_in("")
SURVEYED: tuple[Resource[Any], ...] = (OPT_INS, DAEMON_SETS, _PODS, _BUDGETS, _CLAIMS, *_WORKLOADS.values())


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
        self.snapshot = Snapshot(*(list(dump.found[kind].values()) for kind in BASICS), from_files=True)
        self.snapshot.cluster_uid = dump.cluster_uid
        if not self.snapshot.nodes:
            raise self.snapshot.missing("no Nodes")

    def fill(self, survey: Survey, wanted: Surveyed) -> None:
        found, namespaces = self._dump.found, survey.namespaces
        survey.daemon_sets = list(found[DAEMON_SETS].values())
        survey.sentinels = (
            list(filter(HandoverNames(survey.scope.class_name).is_sentinel, found[_PODS].values())) or None
        )
        for name, namespace in namespaces.items():
            namespace.opted_in = found[OPT_INS].get(name)

        def within(resource: Resource[Any]) -> Iterator[tuple[Namespace, str, Any]]:
            for key, record in found[resource].items():
                where, _, name = key.partition("/")
                if where in namespaces:
                    yield namespaces[where], name, record

        for namespace, name, pod in within(_PODS):
            namespace.pods[name] = pod
        for namespace, _, budget in within(_BUDGETS):
            namespace.budgets.append(budget)
        for namespace, name, is_shared in within(_CLAIMS):
            namespace.shared_claims.update([name] * is_shared)
        for resource in _WORKLOADS.values():
            for namespace, _, workload in within(resource):
                namespace.workloads[workload.key] = workload
        survey.unchecked += self._gaps(survey, wanted)

    def _gaps(self, survey: Survey, wanted: Surveyed) -> list[str]:
        found = self._dump.found
        gaps = [f"Some {kind} in the input cannot be read: {why}." for kind, why in self._dump.unread.items()]
        if opted_in := sorted(name for name, namespace in survey.namespaces.items() if namespace.opted_in):
            gaps.append(f"Whether handover works in {join_first(opted_in)}: a file shows only the label.")
        present = {
            "Namespaces": found[OPT_INS],
            "Deployments": found[_WORKLOADS["Deployment"]],
            "PodDisruptionBudgets": found[_BUDGETS] or wanted.drained is None,
        }
        if wanted.namespaces and (absent := ", ".join(kind for kind, some in present.items() if not some)):
            gaps.append(f"{absent}: the input has none. If the cluster has any, add them with: {_MORE}")
        return gaps
