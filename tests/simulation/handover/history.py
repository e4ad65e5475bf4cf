"""One random history, played with handover and without."""

import asyncio
import random as any_random
from random import Random

from lbsync.engine.report.log import BUG
from tests.simulation.clock import run_on_virtual_time
from tests.simulation.handover import drainers
from tests.simulation.handover.kubernetes import BAD
from tests.simulation.handover.site import Setup, running

WITHOUT_HANDOVER = 300
"""What has not ended by then without handover never does."""
LONGEST_BACKOFF = 1000


def random_setup(random):
    kind = random.choice(["Deployment"] * 4 + ["StatefulSet"] * 2 + ["DaemonSet"] * 2 + ["Rollout"])
    nodes = random.randint(3, 5)
    replicas = random.randint(1, nodes if kind == "DaemonSet" else 4)
    surge, unavailable = random.choice([(1, 0), (1, 0), (1, 1), (2, 1), (0, 1)])
    fronts = ["owned local"] * 4 + ["local"] * 4 + ["owned", "", "local dual-stack", "pod-targets"]
    services = [random.choice(fronts) for _ in range(random.choice([1, 1, 2]))]
    if kind == "StatefulSet" and random.random() < 0.2:
        services.append("local first-pod")
    budgets = [None, None, ("max_unavailable", 1), ("min_available", 1), ("min_available", replicas)]
    return Setup(
        kind=kind,
        replicas=replicas,
        nodes=nodes,
        max_surge=0 if kind == "DaemonSet" else surge,
        max_unavailable=random.choice([1, 1, 2]) if kind == "DaemonSet" else unavailable,
        services=tuple(services),
        budget=None if kind == "DaemonSet" else random.choice(budgets),
        quota=replicas + random.choice([0, 1]) if random.random() < 0.1 else float("inf"),
        apart=kind != "DaemonSet" and replicas <= nodes and random.random() < 0.25,
        start_seconds=random.choice([1, 3, 3, 12]),
        slice_lag=random.choice([0.05, 0.05, 1.5]),
        notice=random.choice([3, 8, 20]),
        start=random.choice([3, 8, 20]),
        stop=random.choice([0, 0, 12]),
        reports_health=random.random() < 0.7,
        hold_nodes=random.random() < 0.3,
        forbids_isolation=random.random() < 0.07,
        has_slice_webhook=random.random() > 0.03,
    )


def random_acts(random, setup):
    """Each as the seconds until it starts, its name, and its arguments. A workload is changed only once."""
    drained = random.sample("abcde"[: setup.nodes], random.choice([0, 1, 1, 2]))
    acts = [("drain", node, random.choice(list(drainers.PAUSES))) for node in drained]
    if not acts or random.random() < 0.4:
        smaller = ("scale", random.randrange(setup.replicas))
        acts.append(random.choice([("roll",), ("roll",), ("roll",), ("roll_back",), smaller]))
    if random.random() < 0.12:
        acts.append(("deschedule",))
    faults = ["kill_leader", "kill_for_good", "break_provider", "crash_pod", "strip_mark", "uncordon"]
    acts += [(fault,) for fault in faults if random.random() < 0.1]
    return [(random.choice([0, random.uniform(0, 3), random.uniform(0, 25)]), *act) for act in acts]


class Acts:
    """Those that return True are goals: they must end with handover if they end without it."""

    def __init__(self, site):
        self.site, self.store, self.random = site, site.store, site.store.random
        self.uncordoned = False
        """A sentinel that is evicted in that moment is not held."""
        self.allowance = 0
        """The seconds by which a fault may delay every goal."""

    async def play(self, delay, name, *arguments):
        await asyncio.sleep(delay)
        return await getattr(self, name)(*arguments) and self.store.now

    async def drain(self, node, tool):
        guarded, began = self.store.get("Pod", f"sentinel-{node}"), self.store.now
        await drainers.drain(self.site.kubernetes, node, tool)
        in_time = self.store.now < began + (119 if tool == "cluster-autoscaler" else 0.9 * self.site.timeout)
        if (
            guarded
            and in_time
            and not self.uncordoned
            and self.store.get("Node", node).cordoned
            and self.allowance < LONGEST_BACKOFF
        ):
            self.site.judge.node_drained(node)
        return True

    async def roll(self):
        self.site.change(revision="2")
        return await self._rolled_out()

    async def roll_back(self):
        self.site.change(revision="2")
        await asyncio.sleep(self.random.uniform(0, 12))
        self.site.change(revision="1")
        return await self._rolled_out()

    async def scale(self, replicas):
        self.site.change(replicas=replicas)
        return await self._rolled_out()

    async def deschedule(self):
        await drainers.deschedule(self.site.kubernetes)

    async def kill_leader(self):
        self.allowance += 20
        self.site.lbsync.kill()
        await asyncio.sleep(self.random.choice([1, 15]))
        if self.site.lbsync.replicas or self.allowance < LONGEST_BACKOFF:
            self.site.lbsync.start()

    async def kill_for_good(self):
        self.allowance += LONGEST_BACKOFF + self.site.timeout
        self.site.lbsync.kill(standby_too=True)
        self.site.judge.excuse()

    async def break_provider(self):
        if self.site.provider:
            self.allowance += 150
            self.site.provider.failing = self.random.choice([{"reads", "writes"}, {"writes"}, {"reads"}])
            await asyncio.sleep(self.random.uniform(5, 90))
            self.site.provider.failing = set()

    async def crash_pod(self):
        kubernetes = self.site.kubernetes
        if working := [pod for pod in kubernetes.pods() if pod.working]:
            self.allowance += 60
            pod = self.random.choice(working)
            self.site.judge.excuse()
            kubernetes.stop(pod)
            await asyncio.sleep(self.random.uniform(2, 30))
            if (again := self.store.get("Pod", pod.name)) and again.uid == pod.uid:
                kubernetes.start(again)

    async def strip_mark(self):
        for pod in self.site.kubernetes.pods():
            if pod.mark and pod.mark.isolation:
                self.site.lbsync.strip_mark(pod)

    async def uncordon(self):
        """Only with nobody asking any more would that be a decision, so the drains go on."""
        for node in self.store.objects["Node"]:
            if self.store.get("Node", node).cordoned:
                self.uncordoned = True
                drainers.uncordon(self.store, node)
                await asyncio.sleep(0.5)
                self.store.change("Node", node, cordoned=True)

    async def _rolled_out(self):
        await self.site.until(self.site.controller.has_rolled_out)
        return True


def bound(setup):
    """How much later a goal may end with handover: every wait, for each of two moves of each pod."""
    each = setup.start + 3 + setup.stop + setup.notice + 2 + 15 + 30 + setup.start_seconds
    return 2 * setup.replicas * each + 25


async def play(setup, acts, seed, stalled, limits=None):
    """Without `limits`, it runs without handover. Returns when each act ended, and what was broken."""
    async with running(setup, seed, handover=limits is not None) as site:
        if stalled:
            site.change(revision=BAD)
            await asyncio.sleep(400)
        player, began = Acts(site), site.store.now
        tasks = [site.spawn(player.play(*act)) for act in acts]
        if limits is None:
            await asyncio.wait(tasks, timeout=WITHOUT_HANDOVER)
            return [task.result() - began if task.done() and task.result() else None for task in tasks], []
        await asyncio.wait(tasks, timeout=WITHOUT_HANDOVER)
        for act, task, limit in zip(acts, tasks, limits, strict=True):
            if (
                limit is None
                or await _ends(site, task, began + limit, player)
                or _ended_by_luck(site, act, acts)
            ):
                continue
            site.judge.broken.append(f"{act[1:]} ends after {limit:.0f} s without handover, but not with it")
        if len(acts) == 1 and acts[0][1] != "roll_back" and not site.judge.losses:
            site.judge.broken += [f"a needless Warning: {each}" for each in site.said("HandoverInterrupted")]
        await _clean_up(site, tasks)
        bugs = [each.message for each in site.lbsync.events if BUG in each.message]
        return [], site.judge.broken + bugs


def _ended_by_luck(site, act, acts):
    """Whether the goal turns on the order of the acts, or on something that no hold is part of."""
    pods, names = site.kubernetes.pods(), [each[1] for each in acts]
    if act[-1] == "once" and {"kill_for_good", "uncordon", "crash_pod"}.intersection(names):
        return True  # nobody is left to finish that eviction, or an uncordon or a budget called it off
    if (
        "kill_for_good" in names
        and act[1] != "drain"
        and site.controller.has_rolled_out(but_for_isolated=True)
    ):
        return True  # a surged pod stays until its drainer, lbsync or `uninstall` ends it
    if len(acts) == 1:
        return False
    no_room = any(pod.state == "Unschedulable" for pod in pods)
    budgets = site.store.all("PodDisruptionBudget")
    no_spare = any(each.must_stay(0) >= each.expected for each in budgets)
    if act[1] != "drain":  # a drain that never ends keeps asking for a surge that has no room
        return no_room and (no_spare or not any(pod.mark for pod in pods))
    # Another pod may crash in each run, and a stalled rollout never makes up for it.
    stalled = any(pod.state == "ImagePullBackOff" for pod in pods)
    used_up = stalled and "crash_pod" in names and any(not each.allowed for each in budgets)
    return no_spare or no_room or used_up


async def _ends(site, task, without, player):
    def latest():
        protects = site.judge.last_pod_held * site.setup.replicas * site.timeout
        return without + bound(site.setup) + player.allowance + protects

    while not task.done() and site.store.now < latest():
        await asyncio.wait([task], timeout=latest() - site.store.now + 0.001)
    return task.done() and task.result() <= latest()


async def _clean_up(site, tasks):
    for task in tasks:
        task.cancel()
    if site.provider:
        site.provider.failing = set()
    for node in site.store.objects["Node"]:
        drainers.uncordon(site.store, node)
    site.lbsync.start()

    def is_quiet():
        return not any(pod.mark or pod.stray_from or pod.terminating for pod in site.store.all("Pod"))

    for _ in range(20):
        await site.until(is_quiet, 2 * site.timeout)
        if await site.until(lambda: not is_quiet(), site.setup.notice + 45) is None:
            break
    site.judge.nothing_is_left()


def run_history(seed):
    """Returns the promises that it broke."""
    random = Random(seed)
    setup = random_setup(random)
    acts = random_acts(random, setup)
    stalled = setup.kind != "StatefulSet" and random.random() < 0.1
    any_random.seed(seed)  # for the jitter of retries
    limits, _ = run_on_virtual_time(play(setup, acts, seed, stalled))
    return run_on_virtual_time(play(setup, acts, seed, stalled, limits))[1]
