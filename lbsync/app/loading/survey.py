"""The live part of the survey. What the API server refuses is noted, and is no error."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from lbsync.app.snapshot import Progress
from lbsync.core.handover.names import OPT_IN_LABEL, HandoverNames
from lbsync.diagnose.survey import Namespace, Survey, Surveyed
from lbsync.engine.handover.inventory import read_inventory
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader, ApiWriter
from lbsync.kube.handover_probe import webhook_problem
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.base import Resource, WireObject
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.kube.resources.opt_in import OPT_INS
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, workloads_in
from lbsync.util.phrases import join_first

_AT_ONCE = 8
_NAMESPACES = Resource("Namespace", "namespaces", "/api/v1", WireObject, lambda wire: str(wire.metadata.name))
_CONFIGURATIONS = Resource(
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1",
    WireObject,
    lambda wire: True,
)


class Surveyor:
    """Fills in `survey`, for the namespaces that it has already."""

    def __init__(self, survey: Survey, wanted: Surveyed, progress: Progress) -> None:
        self._survey = survey
        self._wanted = wanted
        self._progress = progress
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._failures: dict[tuple[str, str], list[str]] = {}

    async def read(self, api: ApiReader, writer: ApiWriter) -> None:
        survey = self._survey
        if self._wanted.daemon_sets:
            with self._noting("DaemonSets"):
                survey.daemon_sets, _ = await list_all(api, DAEMON_SETS)
        await asyncio.gather(*(self._read_namespace(api, *pair) for pair in survey.namespaces.items()))
        await self._read_handover(api, writer)
        for (what, why), names in sorted(self._failures.items()):
            where = f" in {join_first(sorted(names))}" if all(names) else ""
            survey.unchecked.append(f"{what}{where}: {why}.")

    async def _read_namespace(self, api: ApiReader, name: str, namespace: Namespace) -> None:
        async with self._slots:
            self._progress(f"Reading the namespace {name}")
            with self._noting("Handover's label", name):
                namespace.opted_in = await get_one(api, OPT_INS, name)
            if name not in self._wanted.workloads:
                return
            for kind in ("Deployment", "StatefulSet", "DaemonSet"):
                with self._noting(f"{kind}s", name):
                    namespace.workloads += (await list_all(api, workloads_in(name, kind)))[0]
            if self._wanted.evictions:
                with self._noting("Pods", name):
                    namespace.pods = {pod.name: pod for pod in (await list_all(api, pods_in(name, "")))[0]}
                with self._noting("PodDisruptionBudgets", name):
                    namespace.budgets, _ = await list_all(api, budgets_in(name))

    async def _read_handover(self, api: ApiReader, writer: ApiWriter) -> None:
        survey, class_name = self._survey, self._survey.scope.class_name
        workloads = (each for namespace in survey.namespaces.values() for each in namespace.workloads)
        wants_sentinels = self._wanted.evictions and any(each.kind == "DaemonSet" for each in workloads)
        if not (self._opted_in() or wants_sentinels or self._wanted.every_opt_in):
            return
        configuration = HandoverNames(class_name).configuration
        with self._noting("Handover's set-up"):
            if not await get_one(api, _CONFIGURATIONS, configuration):
                for namespace in self._opted_in().values():
                    namespace.webhook_problem = f"there is no ValidatingWebhookConfiguration {configuration}"
                return
            if self._wanted.every_opt_in:
                names, _ = await list_all(
                    api, _NAMESPACES, selectors={"labelSelector": f"{OPT_IN_LABEL}=enabled"}
                )
                for name in names:
                    survey.namespaces.setdefault(name, Namespace()).opted_in = True
        await asyncio.gather(*(self._probe(writer, *pair) for pair in self._opted_in().items()))
        if wants_sentinels:
            with self._noting("Whether nodes are held"):
                inventory = await read_inventory(api, class_name, list(self._wanted.workloads))
                survey.held_nodes = frozenset(pod.node for pod in inventory.sentinels if not pod.terminating)

    def _opted_in(self) -> dict[str, Namespace]:
        return {name: each for name, each in self._survey.namespaces.items() if each.opted_in}

    async def _probe(self, writer: ApiWriter, name: str, namespace: Namespace) -> None:
        async with self._slots:
            self._progress(f"Probing handover in {name}")
            with self._noting("Whether handover works", name):
                namespace.webhook_problem = await webhook_problem(writer, name)

    @contextmanager
    def _noting(self, what: str, namespace: str = "") -> Iterator[None]:
        try:
            yield
        except ApiError as error:  # the server's own words name the namespace, and would repeat for each
            why = str(error).partition(":")[0] if error.status == 403 else str(error)
            self._failures.setdefault((what, why), []).append(namespace)
