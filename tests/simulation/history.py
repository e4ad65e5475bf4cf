"""One random history: cluster changes, provider faults, mishaps and restarts, then calm."""

import asyncio
import random

import structlog
from msgspec.structs import replace

from lbsync.core.model.balancer import Listener
from lbsync.core.model.objects import Endpoint, Node, Service, Taint
from lbsync.kube.access import ApiError
from lbsync.provider import ProviderError, TargetRejected, Throttled
from lbsync_providers.mock import MockBalancer
from tests.core.oracle import SHUT_DOWN, UNINITIALIZED
from tests.lab.objects import AUTOSCALER, CLASS, EXCLUDE
from tests.simulation.clock import run_on_virtual_time
from tests.simulation.judge import FOREIGN, POOLS, Judge, is_ours
from tests.simulation.mishaps import Mishaps
from tests.simulation.provider import LaggingProvider
from tests.simulation.world import KINDS, World

STEPS = 60
NODES = "abcdef"
SERVICES = ("one", "two", "three")


def run_history(seed):
    """Returns the broken promises, as sentences."""
    random.seed(seed)  # the engine's jitter
    with structlog.testing.capture_logs():
        return run_on_virtual_time(History(seed).play())


class History:
    def __init__(self, seed, calm=False):
        """A calm one has no lag, health or target limit, so that one plan is all that a Service needs."""
        rng = self.rng = random.Random(seed)
        self.luck = random.Random(f"faults {seed}")  # apart, so that the moves do not depend on the engine
        lags = rng.random() < 0.6, rng.choice([0, 3, 30]), rng.choice([0, 0, 0, 4])
        provider = self.provider = LaggingProvider() if calm else LaggingProvider(*lags)
        provider.target_limit = None if calm else rng.choice([None, None, 3, 4])
        provider.capabilities = replace(provider.capabilities, batch_size=rng.choice([None, None, 1, 2]))
        provider.checks_suit = True
        for pool in POOLS:
            provider.balancers[pool] = MockBalancer(targets={FOREIGN: ""})
        slowest = 0 if calm else rng.choice([0, 0.05, 2])
        self.world = World(
            provider,
            lag=lambda: self.luck.uniform(0, slowest),
            concurrency=rng.choice([1, 2, 64]),
            provider_rate=0 if calm else rng.choice([0, 0, 1]),
            delete_orphans=rng.random() < 0.5,
        )
        self.judge = Judge(self.world)
        self.mishaps = Mishaps(self.world, self.judge, rng)
        self.fault_rate = 0
        provider.on_read = self.judge.on_read
        provider.before_call = self._before_call
        provider.after_call = self._after_call
        self.world.api_fault = lambda: self._perhaps_raise(ApiError("the API server is away"))

    async def play(self):
        world, rng = self.world, self.rng
        moves = [self.change_node] * 4 + [self.move_pods] * 3 + [self.change_service] * 3
        moves += [self.join_or_leave, self.upset_provider, self.edit_by_hand, self.upset_watch]
        moves += [self.upset_health] * 2
        mishaps = self.mishaps
        moves += rng.choice([[], [], [mishaps.back_up_or_restore], [mishaps.edit_as_a_tenant]])
        if not self.provider.target_limit:
            moves.append(mishaps.copy_between_clusters)
        async with world, mishaps.second:
            mishaps.second.start()
            world.add_nodes(NODES[: rng.randint(1, 5)], labels={"pool": "edge"})
            world.start()
            for _ in range(STEPS):
                rng.choice(moves)()
                await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3, 2, 15, 40]))
                if rng.random() < 0.05:
                    await world.stop()
                    for _ in range(rng.randint(0, 4)):
                        rng.choice([self.change_node, self.join_or_leave, self.change_service])()
                    world.start()
            self.calm_down()
            await asyncio.sleep(600)
            self.judge.check_converged()
            self.provider.calls.clear()
            if rng.random() < 0.5:
                await world.stop()
                world.start()
            await asyncio.sleep(160)
            self.judge.check_quiet()
        return self.judge.broken

    def change_node(self):
        rng, nodes = self.rng, self.world.truth[Node]
        if not nodes:
            return
        node = nodes[rng.choice(sorted(nodes))]
        taint = rng.choice([AUTOSCALER, AUTOSCALER, SHUT_DOWN, UNINITIALIZED])
        labels = {"pool": rng.choice(["edge", "core"])}
        changes = [
            {"cordoned": not node.cordoned},
            {"cordoned": not node.cordoned},
            {"ready": not node.ready},
            {"taints": () if node.taints else (Taint(taint),)},
            {"labels": labels | ({} if EXCLUDE in node.labels else {EXCLUDE: rng.choice(["", "karpenter"])})},
            {"labels": labels, "taints": (), "ready": True, "cordoned": False},
            {"ipv4": self._address()},
        ]
        self.world.change_node(node.name, **rng.choice(changes))

    def join_or_leave(self):
        name = self.rng.choice(NODES)
        if name in self.world.truth[Node]:
            self.world.remove(Node, name)
        else:
            ipv6 = self.rng.choice([None, f"2001:db8::{name}"])
            self.world.put(Node(name=name, ipv4=self._address(), ipv6=ipv6, ready=self.rng.random() < 0.7))

    def move_pods(self):
        rng = self.rng
        states = [(True, False)] * 4 + [(False, False), (False, True)]
        pods = [
            Endpoint(f"pod-{n}", rng.choice(NODES), *rng.choice(states)) for n in range(rng.randint(0, 3))
        ]
        self.world.place(rng.choice(SERVICES), *pods, piece=rng.randint(1, 2))

    def change_service(self):
        world, rng, name = self.world, self.rng, self.rng.choice(SERVICES)
        service = world.service(name)
        if service is None:
            attach = {"lbsync.io/attach": rng.choice(POOLS)} if rng.random() < 0.3 else {}
            world.add_service(name, local=rng.random() < 0.6, annotations=attach)
            return
        retyped = {"type": "ClusterIP", "class_name": None, "ingress": ()}
        if service.type == "ClusterIP":
            retyped = {"type": "LoadBalancer", "class_name": CLASS}
        changes = [
            {"deleting": True},
            {"local": not service.local},
            {"listeners": (Listener("TCP", rng.choice([80, 443]), rng.choice([30080, 30443])),)},
            {"families": rng.choice([("IPv4",), ("IPv4", "IPv6")])},
            retyped,
        ]
        notes = {"attach": rng.choice(POOLS), "paused": "true", "cordoned-nodes": rng.choice(["keep", "?"])}
        notes |= {"node-selector": "pool=edge", "allow-empty": "true"}
        if rng.random() < 0.55:
            world.change_service(name, **rng.choice(changes))
        else:
            key = f"lbsync.io/{rng.choice(sorted(notes))}"
            world.annotate(name, key, None if key in service.annotations else notes[key.partition("/")[2]])

    def upset_provider(self):
        rng, provider = self.rng, self.provider
        self.fault_rate = rng.choice([0, 0.1, 0.5])
        provider.latency = rng.choice([0, 0.1, 0.1, 3, 45])
        provider.reject = set(rng.sample(NODES, rng.choice([0, 0, 1, 3])))

    def upset_health(self):
        self.provider.unhealthy = set(self.rng.sample(NODES, self.rng.choice([0, 1, 3, 5])))
        self.provider.unknown = set(self.rng.sample(NODES, self.rng.choice([0, 0, 2, 6])))

    def edit_by_hand(self):
        key = self.rng.choice(sorted(self.provider.balancers))
        balancer = self.provider.balancers[key]
        if balancer.owner and self.rng.random() < 0.3:
            del self.provider.balancers[key]
        elif own := sorted(filter(is_ours, balancer.targets)):
            del balancer.targets[self.rng.choice(own)]
        self.judge.misread.add(key)

    def upset_watch(self):
        if self.world.broken_watches:
            self.world.relist(next(kind for kind in KINDS if kind in self.world.broken_watches))
        else:
            self.world.break_watch(self.rng.choice(KINDS))

    def calm_down(self):
        self.fault_rate, self.provider.latency, self.provider.reject = 0, 0, set()
        present = {address for node in self.world.truth[Node].values() for address in (node.ipv4, node.ipv6)}
        members = {address for balancer in self.provider.balancers.values() for address in balancer.targets}
        self.provider.unhealthy = members - present  # a deleted node's machine goes in the end
        self.mishaps.calm_down()
        for service in list(self.world.truth[Service].values()):
            self.world.annotate(service.name, "lbsync.io/max-shrink", "100%")
            if not self.world.service(service.name):  # it was deleted, and had no finalizer
                continue
            self.world.annotate(service.name, "lbsync.io/paused", None)
            if not service.finalizers:  # a tenant wiped them, so its address may be an attached pool's
                self.world.annotate(service.name, "lbsync.io/take-over", "true")
            if service.annotations.get("lbsync.io/cordoned-nodes") == "?":
                self.world.annotate(service.name, "lbsync.io/cordoned-nodes", None)
        for kind in KINDS:
            if kind in self.world.broken_watches:
                self.world.relist(kind)

    def _address(self):
        return f"192.0.2.{self.rng.randint(1, 9)}"  # few enough that nodes share and reuse them

    def _before_call(self, call):
        self.judge.before_call(call)
        self._perhaps_raise(
            ProviderError("failed"),
            Throttled("slow down", retry_after=2),
            TargetRejected("one of them") if call.add else ValueError("a bug in the adapter"),
        )

    def _after_call(self, call):
        self.judge.after_call(call)
        if self.luck.random() < self.fault_rate / 2:
            raise ProviderError("the reply was lost")

    def _perhaps_raise(self, *errors):
        if self.luck.random() < self.fault_rate / 2:
            raise self.luck.choice(errors)
