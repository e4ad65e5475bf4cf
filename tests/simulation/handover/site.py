"""One application behind its load balancers, with everything that runs it."""

import asyncio
import math
from contextlib import asynccontextmanager
from dataclasses import dataclass
from random import Random

from lbsync.core.handover.model import Budget
from lbsync.core.handover.timing import Timing
from lbsync.core.model.amounts import Amount
from lbsync.core.model.annotations import NOTICE_TIME, START_TIME
from lbsync.core.model.balancer import Listener
from lbsync.core.model.objects import Node, Service
from lbsync.engine.options import HandoverOptions
from tests.lab.objects import CLASS
from tests.simulation.handover import controllers
from tests.simulation.handover.judge import Judge
from tests.simulation.handover.kubernetes import NAMES, Kubernetes
from tests.simulation.handover.replicas import SENTINELS, Lbsync
from tests.simulation.handover.store import NAMESPACE, Store
from tests.simulation.handover.traffic import LoadBalancer, SimulatedProvider, Traffic

IP_TARGETS = {"service.beta.kubernetes.io/aws-load-balancer-type": "nlb-ip"}


@dataclass(frozen=True, kw_only=True)
class Setup:
    kind: str = "Deployment"
    replicas: int = 3
    nodes: int = 4
    max_surge: int = 1
    max_unavailable: int = 0
    services: tuple[str, ...] = ("owned local",)
    """Each with words of: owned, local, dual-stack, pod-targets, and first-pod for a Service of one pod."""
    budget: tuple[str, int] | None = None
    quota: float = math.inf
    apart: bool = False
    start_seconds: float = 2.0
    slice_lag: float = 0.1
    notice: float = 6.0
    start: float = 6.0
    claimed_start: float | None = None
    stop: float = 0.0
    reports_health: bool = True
    hold_nodes: bool = False
    forbids_isolation: bool = False
    has_slice_webhook: bool = True
    timeout: float = 200.0


class Site:
    def __init__(self, setup, seed, tasks, *, handover):
        self.setup, self.tasks, self.timeout = setup, tasks, setup.timeout
        self.store = store = Store(Random(seed))
        self.kubernetes = kubernetes = Kubernetes(store)
        kubernetes.apart, kubernetes.quota = setup.apart, setup.quota
        kubernetes.start_seconds, kubernetes.slice_lag = setup.start_seconds, setup.slice_lag
        self.traffic = Traffic(kubernetes, notice=setup.notice, start=setup.start, stop=setup.stop)
        for number, name in enumerate("abcdef"[: setup.nodes]):
            store.put("Node", Node(name=name, ipv4=f"192.0.2.{number + 1}"))
        for number, words in enumerate(setup.services):
            self._add_service(f"web{number}", words.split())
        limits = {"max_surge": setup.max_surge, "max_unavailable": setup.max_unavailable}
        self.controller = getattr(controllers, setup.kind)(kubernetes, setup.replicas, **limits)
        if setup.budget:
            demand = {setup.budget[0]: Amount(setup.budget[1])}
            selector = self.controller.own.selector
            store.put(
                "PodDisruptionBudget",
                Budget(name="web", selector=selector, expected=setup.replicas, **demand),
            )
        for kind in ("Deployment", "DaemonSet"):
            store.objects[kind][NAMES.owner] = controllers.workload(
                kind, NAMES.owner, {"no": "pod"}, replicas=0
            )
        self.provider = None
        if any(each.owned for each in self.traffic.balancers.values()):
            health = {"reports_health": setup.reports_health, "claimed_start": setup.claimed_start}
            self.provider = SimulatedProvider(self.traffic, **health)
        holds = {"hold_nodes": setup.hold_nodes and bool(self.provider), "sentinel_namespace": SENTINELS}
        options = HandoverOptions(timing=Timing(timeout=setup.timeout), **holds) if handover else None
        self.lbsync = Lbsync(kubernetes, self.provider, options, tasks)
        self.lbsync.forbids_isolation, self.lbsync.has_slice_webhook = (
            setup.forbids_isolation,
            setup.has_slice_webhook,
        )
        self.may_surge = setup.kind == "Deployment" and setup.max_surge > 0 and not setup.forbids_isolation
        self._running = []

    @property
    def runs_once(self):
        return self.setup.kind == "Deployment" and self.controller.replicas == 1 and not self.setup.max_surge

    def spawn(self, coroutine):
        self._running.append(self.tasks.create_task(coroutine))
        return self._running[-1]

    def change(self, **fields):
        self.controller.change(**fields)
        if self.store.all("PodDisruptionBudget"):
            self.store.change("PodDisruptionBudget", "web", expected=self.controller.replicas)

    async def until(self, condition, seconds=math.inf):
        """Returns how long it took, or None if it did not happen."""
        began = self.store.now
        while not condition():
            if self.store.now > began + seconds:
                return None
            await asyncio.sleep(1)
        return self.store.now - began

    def said(self, reason):
        return [
            each.message
            for each in self.lbsync.events
            if each.reason == reason and each.subject.kind == "Pod"
        ]

    def _add_service(self, name, words):
        owned, times = (
            "owned" in words,
            {NOTICE_TIME: f"{self.setup.notice}s", START_TIME: f"{self.setup.start}s"},
        )
        service = Service(
            namespace=NAMESPACE,
            name=name,
            uid=name,
            class_name=CLASS if owned else None,
            local="local" in words,
            families=("IPv4", "IPv6") if "dual-stack" in words else ("IPv4",),
            listeners=(Listener("TCP", 80, 30080),),
            health_port=32000,
            selector=controllers.APP | ({"index": "0"} if "first-pod" in words else {}),
            annotations={} if owned else times | (IP_TARGETS if "pod-targets" in words else {}),
        )
        balancer = LoadBalancer(self.traffic, service, owned=owned, targets_pods="pod-targets" in words)
        self.traffic.balancers[service.key] = balancer
        self.store.put("Service", service)


@asynccontextmanager
async def running(setup, seed=0, *, handover=True):
    """Yields the site once it serves. An error in any callback fails the run."""
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    async with asyncio.TaskGroup() as tasks:
        site = Site(setup, seed, tasks, handover=handover)
        site.spawn(site.controller.run())
        site.controller.change()
        site.lbsync.start()
        await asyncio.sleep(setup.replicas * (setup.start_seconds + 1) + setup.start + 15)
        site.judge = Judge(site)
        try:
            yield site
        finally:
            site.lbsync.kill(standby_too=True)
            for task in site._running:
                task.cancel()
    assert errors == []
