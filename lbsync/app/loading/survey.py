"""A survey of the cluster. What the API server refuses is noted, and is no error."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from lbsync.app.snapshot import Progress
from lbsync.core.handover.model import WORKLOAD_KINDS, Pod
from lbsync.core.handover.names import HandoverNames
from lbsync.core.handover.services import ServiceView, is_balanced
from lbsync.diagnose.survey import Namespace, Survey, Surveyed, owner_of
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader, ApiWriter, Connection
from lbsync.kube.handover_probe import webhook_problem
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.kube.resources.opt_in import OPT_INS
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, shared_claims_in, workloads_in
from lbsync.util.phrases import join_first

_AT_ONCE = 8


class Surveyor:
    """Fills in `survey`, for the namespaces that it has already."""

    def __init__(self, connection: Connection, survey: Survey, wanted: Surveyed, progress: Progress) -> None:
        self._api = ApiReader(connection)
        self._writer = ApiWriter(connection, None)
        self._progress = progress
        self._survey = survey
        self._wanted = wanted
        self._mark = HandoverNames(survey.scope.class_name).mark
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._failures: dict[tuple[str, str], set[str]] = {}

    async def read(self) -> None:
        survey = self._survey
        with self._noting("DaemonSets"):
            survey.daemon_sets, _ = await list_all(self._api, DAEMON_SETS)
        await asyncio.gather(*(self._read_namespace(*pair) for pair in survey.namespaces.items()))
        for name in self._wanted.also_probed:
            survey.namespaces.setdefault(name, Namespace()).opted_in = True
        await asyncio.gather(*(self._probe(name, n) for name, n in survey.namespaces.items() if n.opted_in))
        for (what, why), names in sorted(self._failures.items()):
            where = f" in {join_first(sorted(names))}" if all(names) else ""
            survey.unchecked.append(f"{what}{where}: {why}.")

    async def _read_namespace(self, name: str, namespace: Namespace) -> None:
        api = self._api
        async with self._slots:
            self._progress(f"Reading the namespace {name}")
            with self._noting("Handover's label", name):
                namespace.opted_in = await get_one(api, OPT_INS, name)
            for kind in WORKLOAD_KINDS:
                with self._noting(f"{kind}s", name):
                    workloads, _ = await list_all(api, workloads_in(name, kind))
                    namespace.workloads |= {each.key: each for each in workloads}
            with self._noting("Pods", name):
                pods, _ = await list_all(api, pods_in(name, self._mark))
                namespace.pods = {pod.name: pod for pod in pods}
            with self._noting("PodDisruptionBudgets", name):
                namespace.budgets, _ = await list_all(api, budgets_in(name))
            with self._noting("Whether two pods can share a volume", name):
                for claim in {claim for pod in self._samples(name, namespace) for claim in pod.claims}:
                    if await get_one(api, shared_claims_in(name), claim):
                        namespace.shared_claims.add(claim)

    async def _probe(self, name: str, namespace: Namespace) -> None:
        async with self._slots:
            self._progress(f"Probing handover in {name}")
            namespace.opted_in = None
            with self._noting("Whether handover works", name):
                namespace.webhook_problem = await webhook_problem(self._writer, name)
                namespace.opted_in = True
            with self._noting(
                "Whether a policy keeps pods from being held", name, "that takes the right to evict"
            ):
                works = namespace.opted_in and not namespace.webhook_problem
                for pod in self._samples(name, namespace) if works else ():
                    if problem := await webhook_problem(self._writer, name, pod.name):
                        namespace.refusals[owner_of(pod)] = problem

    def _samples(self, name: str, namespace: Namespace) -> list[Pod]:
        """One working pod of each controller that is behind a load balancer."""
        ours = (each for each in self._survey.services if each.namespace == name and is_balanced(each))
        views, drained = [ServiceView(service=each) for each in ours], self._wanted.drained
        pods = (p for p in namespace.pods.values() if p.working and (drained is None or p.node in drained))
        return list({owner_of(pod): pod for pod in pods if any(v.selects(pod) for v in views)}.values())

    @contextmanager
    def _noting(self, what: str, namespace: str = "", if_forbidden: str = "") -> Iterator[None]:
        try:
            yield
        except ApiError as error:  # the server's own words name the namespace, and would repeat for each
            why = (if_forbidden or str(error).partition(":")[0]) if error.status == 403 else str(error)
            self._failures.setdefault((what, why), set()).add(namespace)
