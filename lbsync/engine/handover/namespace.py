"""The pods, workloads and budgets of one namespace. They are watched only while a handover goes on there."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from lbsync.core.handover.facts import Facts
from lbsync.core.handover.model import WORKLOAD_KINDS, Budget, Pod, Workload
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.serving import working_since
from lbsync.engine.handover.context import Context
from lbsync.engine.handover.interfaces import Pods
from lbsync.engine.handover.marked import first_problem
from lbsync.engine.handover.pod_store import PodStore
from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, shared_claims_in, workloads_in
from lbsync.kube.watch import Store


class Namespace:
    def __init__(self, name: str, context: Context, api: Pods, on_change: Callable[[], None]) -> None:
        self.name = name
        self.pods = PodStore(context.clock, context.options.timing.timeout, lambda pod: on_change())
        self.not_isolated: dict[str, str] = {}
        self.not_shown: dict[str, str] = {}
        self._context, self._api = context, api
        self._workloads: dict[str, dict[str, Workload]] = {kind: {} for kind in WORKLOAD_KINDS}
        self._budgets: dict[str, Budget] = {}
        self._shared_claims: dict[str, bool] = {}
        self._last_turn: dict[str, ServiceView] = {}
        self._watches = [
            api.watch(pods_in(name, context.names.mark), self.pods.feed(name), on_change),
            api.watch(budgets_in(name), _by_name(self._budgets, on_change), on_change),
            *(
                api.watch(workloads_in(name, kind), _by_name(found, on_change), on_change)
                for kind, found in self._workloads.items()
            ),
        ]
        self._tasks = [asyncio.create_task(watch.run()) for watch in self._watches]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    @property
    def problem(self) -> str:
        """Why the copy cannot be trusted. It raises whatever has ended a watch."""
        for task in filter(asyncio.Task.done, self._tasks):
            task.result()
        return first_problem(sorted(self._watches, key=lambda watch: not watch.has_tried))

    def in_handover(self) -> list[Pod]:
        is_sentinel = self._context.names.is_sentinel
        return [pod for pod in self.pods if (pod.mark or pod.stray_from) and not is_sentinel(pod)]

    async def facts(self) -> Facts:
        claims = {claim for pod in self.in_handover() for claim in pod.claims}
        for claim in claims - self._shared_claims.keys():
            self._shared_claims[claim] = bool(await self._api.get(shared_claims_in(self.name), claim))
        facts = replace(
            self._context.facts(self.name, {pod.name for pod in self.in_handover()}),
            pods={pod.name: pod for pod in self.pods if not self._context.names.is_sentinel(pod)},
            workloads={each.key: each for found in self._workloads.values() for each in found.values()},
            budgets=list(self._budgets.values()),
            shared_claims={claim for claim, shared in self._shared_claims.items() if shared},
            not_isolated=self.not_isolated,
            not_shown=self.not_shown,
        )
        services = [self._timed(facts, each) for each in facts.services]
        self._last_turn = {each.name: each for each in services}
        return replace(facts, services=services)

    def _timed(self, facts: Facts, service: ServiceView) -> ServiceView:
        last = self._last_turn.get(service.name)
        pods: dict[str, float] = {}
        nodes: dict[str, float] = {}
        for each in (each for each in service.endpoints.values() if each.working):
            at = (
                last.working_since.get(each.pod, facts.now)
                if last
                else working_since(facts, service, each.pod)
            )
            before = last.passing_since.get(each.node, at) if last else at
            pods[each.pod], nodes[each.node] = at, min(before, nodes.get(each.node, at))
        return replace(service, working_since=pods, passing_since=nodes)


def _by_name(found: dict[str, Any], on_change: Callable[[], None]) -> Store[Any]:
    def put(item: Workload | Budget) -> None:
        if found.get(item.name) != item:
            found[item.name] = item
            on_change()

    def drop(item: Workload | Budget) -> None:
        found.pop(item.name, None)
        on_change()

    def replace_all(items: list[Workload | Budget]) -> None:
        found.clear()
        found.update((item.name, item) for item in items)

    return Store(replace_all, put, drop)
