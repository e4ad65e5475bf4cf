"""One namespace behind HAProxy: how it is built, what can be done to it, and what it then holds."""

import asyncio
import json
import math
import time
from contextlib import AsyncExitStack, contextmanager
from functools import partial

from tests.lab.cluster import path
from tests.lab.command import Kubectl, lbsync
from tests.lab.nodes.fleet import is_ready
from tests.lab.nodes.network import BRIDGE, VIRTUAL_IP
from tests.lab.processes import eventually, free_port
from tests.traffic.balancer import Balancer, FixedBalancer, in_front_of
from tests.traffic.leftovers import SENTINELS, in_service, leftovers
from tests.traffic.load import RATE, Load, answers
from tests.traffic.observer import Observer
from tests.traffic.outcome import Outcome
from tests.traffic.teardown import empty
from tests.traffic.timeline import Timeline
from tests.traffic.waiting import PATIENCE, until, until_none


class Site:
    """An async context manager."""

    def __init__(self, cluster, fleet, folder, namespace, variant):
        self.cluster, self.fleet, self.folder = cluster, fleet, folder
        self.namespace, self.variant = namespace, variant
        self.apps, self.balancers = [], []
        self.machines = fleet.nodes
        self.addresses = {}
        """The name of the node at each."""
        self.timeline = Timeline()
        self.note = self.timeline.note
        self.observer = Observer(cluster, namespace, self.note)
        self.load = self.restart_lbsync = None
        self.began = self._finished = None
        self.stack = AsyncExitStack()
        self.flags = [] if variant.fixed else [f"--rules={variant.rules}"]
        self._services, self._outages = {}, []

    async def __aenter__(self):
        await self.cluster.create({"kind": "Namespace", "metadata": {"name": self.namespace}})
        self.stack.push_async_callback(self._dismantle)
        self.in_background(self.observer.run())
        return self

    async def __aexit__(self, *_):
        await self.stack.aclose()

    def in_background(self, coroutine):
        """Runs it until the site is dismantled. If it fails, so does the run."""
        task = asyncio.create_task(coroutine)
        self.stack.callback(lambda: task.cancel() or task.result())

    # Building

    async def build(
        self, *apps, nodes="abc", first=None, checks=2, hold=4, hold_nodes=False, replicas=1, flags=()
    ):
        """The usual site, under load. A held connection lasts `hold` seconds."""
        await self.deploy(*apps, nodes=nodes, first=first)
        balancer = await self.add_balancer(checks)
        webhooks = [f"{BRIDGE}:{free_port()}" for _ in range(replicas)]
        front = webhooks[0]
        if replicas > 1:
            front = f"{BRIDGE}:{free_port()}"
            await self.stack.enter_async_context(in_front_of(front, webhooks))
        if self.variant.handover or not self.variant.fixed:
            flags = [*await self.set_up_handover(front, hold_nodes), f"--leader-elect={replicas > 1}", *flags]
            await asyncio.gather(*(self.start_lbsync(balancer, *flags, webhook=each) for each in webhooks))
            self.restart_lbsync = partial(self.start_lbsync, balancer, *flags, webhook=webhooks[0])
            await self.handover_works(hold_nodes)
        await self.start_load(VIRTUAL_IP, hold)

    async def deploy(self, *apps, nodes, first=None, annotations=None):
        """Runs the apps on a cluster of these nodes. Their replicas start on those in `first`."""
        await self.fleet.provide(self.cluster, nodes)
        self.addresses |= {node.address: name for name, node in self.machines.items()}
        await until(lambda: self.cluster.get("ServiceAccount", "default", self.namespace))
        self.apps += apps
        unclassed = {"loadBalancerClass": None} if self.variant.fixed else {}
        for app in apps:
            service = app.service(self.namespace, annotations=annotations, **unclassed)
            self._services[app.name] = await self.cluster.create(service)
        later = set(nodes) - set(first or nodes)
        await asyncio.gather(*map(self.cluster.cordon, later))
        await self.cluster.create(*(item for app in apps for item in app.workload(self.namespace)))
        for app in apps:
            await until(lambda app=app: self._has_started(app, len(nodes)))
        await asyncio.gather(*(self.cluster.cordon(node, False) for node in later))
        for app in apps:
            for node in await self.hosts(app.name) if app.policy == "Local" else nodes:
                await self._forwards(node, app.name)

    async def add_balancer(self, checks, machine=None):
        if self.variant.fixed:
            balancer = FixedBalancer(self.folder, checks, self._services.values(), self.addresses)
            for service in self._services.values():
                await balancer.publish(self.cluster, service)
        else:
            balancer = Balancer(self.folder, checks, machine)
        await self.stack.enter_async_context(balancer.haproxy)
        self.balancers.append(balancer)
        self.in_background(self._note_states(balancer))
        return balancer

    async def set_up_handover(self, address, hold_nodes=False):
        """As the manual says for a controller outside the cluster. Returns the flags for `lbsync run`."""
        if not self.variant.handover:
            return []
        flags = [f"--handover-secrets={self.folder / 'secrets'}"]
        if hold_nodes:
            flags.append(f"--sentinel-namespace={SENTINELS}")
        done = await lbsync("handover-setup", f"--url=https://{address}", *flags)
        assert done.returncode == 0, done.stderr
        (manifests := self.folder / "handover.yaml").write_text(done.stdout)
        await self.kubectl("apply", "--validate=false", "--filename", manifests, namespace="")
        await self.opt_in()
        return [*flags, "--hold-nodes"] if hold_nodes else flags

    async def opt_in(self):
        change = {"metadata": {"labels": {"lbsync.io/handover": "enabled"}}}
        await self.cluster.patch("Namespace", self.namespace, change)

    async def start_lbsync(self, balancer, *flags, webhook=None):
        self.note("start lbsync")
        flags = *self.flags, f"--leader-elect-namespace={self.namespace}", *flags
        if self.variant.handover:
            flags = (*flags, f"--handover-address={webhook}")
        return await balancer.start_lbsync(self.cluster.kubeconfig, *flags).ready(PATIENCE)

    async def handover_works(self, hold_nodes=False):
        async def webhook_answers():
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "none"}}
            url = path("Pod", "none/eviction?dryRun=All", self.namespace)
            async with self.cluster.session.post(url, json=eviction) as reply:
                return "lbsync handover:" in reply.headers.get("Warning", "")

        async def sentinels_stand():
            pods = await self.cluster.list("Pod", SENTINELS)
            return {pod["spec"].get("nodeName") for pod in pods if is_ready(pod)} == set(self.machines)

        if self.variant.handover:
            await until(webhook_answers)
            if hold_nodes:
                await until(sentinels_stand)

    async def start_load(self, address, hold=math.inf):
        await until(self._pools_are_settled)
        self.load = Load(address, [app.port for app in self.apps], hold)
        await self.watch(1)
        assert not self.load.losses, "requests failed before the scenario began"
        self.note("the scenario begins")
        self.began = time.time()

    # Acting

    async def kubectl(self, *arguments, namespace=None, quiet=False):
        if not quiet:
            self.note(f"kubectl {' '.join(map(str, arguments))}")
        scope = f"--namespace={self.namespace if namespace is None else namespace}"
        process = Kubectl(self.cluster.kubeconfig, self.folder, scope, *arguments)
        self.stack.callback(process.kill)
        output = await process.succeeds(PATIENCE)
        if not quiet:
            self.note(f"kubectl {arguments[0]} has returned:\n{output.rstrip()}")
        return output

    async def drain(self, node):
        return await self.kubectl("drain", node, "--ignore-daemonsets")

    async def roll_out(self, app):
        """It returns when kubectl calls the rollout done, and the last old pod has gone."""
        before = await self.uids(app.name)
        await self.kubectl("rollout", "restart", f"{app.kind}/{app.name}")
        await self.kubectl("rollout", "status", f"{app.kind}/{app.name}")
        await self.all_gone(app.name, before)

    async def join(self, node, **settings):
        self.note(f"boot {node}")
        joining = asyncio.create_task(self.fleet.join(self.cluster, node, **settings))
        await asyncio.sleep(0)  # HAProxy may list it before it has joined
        self.addresses[self.machines[node].address] = node
        await joining
        self.note(f"{node} is Ready")

    async def power_off(self, node):
        await self.machines[node].power_off()
        self.note(f"{node} is powered off")

    async def watch(self, seconds):
        """Lets that many seconds' worth of requests end."""
        goal = self.load.requests + seconds * RATE
        await eventually(lambda: self.load.stopped or self.load.requests >= goal, PATIENCE)

    @contextmanager
    def outage(self, since=None):
        """Around a fault that no controller can hide. What is lost meanwhile is counted apart."""
        began = since or time.time()
        yield
        self._outages.append((began, time.time()))

    # Looking

    async def pods(self, app):
        pods = await self.cluster.list("Pod", self.namespace)
        return [pod for pod in pods if pod["metadata"]["labels"]["app"] == app]

    async def uids(self, app):
        return {pod["metadata"]["uid"] for pod in await self.pods(app)}

    async def all_gone(self, app, uids):
        async def remaining():
            return uids & await self.uids(app)

        await until_none(remaining)

    async def hosts(self, app):
        return sorted({pod["spec"]["nodeName"] for pod in await self.pods(app) if is_ready(pod)})

    async def states(self, app, balancer=None):
        """HAProxy's view of a Service, by node name."""
        states = await (balancer or self.balancers[0]).haproxy.states(app)
        return {self.addresses[address]: state for address, state in states.items()}

    async def serving(self, app, balancer=None):
        """The nodes that get new connections."""
        return sorted(node for node, state in (await self.states(app, balancer)).items() if state == "UP")

    async def recovered(self):
        """Waits until nothing is left over, and each pool is as the pods and nodes now call for."""
        await until_none(lambda: leftovers(self.cluster, self.namespace))
        await until(self._pools_are_settled)

    async def settle(self):
        self._finished = time.time()
        await self.recovered()
        await self.watch(1)

    async def outcome(self, problems):
        outcome = Outcome(problems=problems, folder=str(self.folder))
        if self.load:
            await self.load.stop()
            outcome.count(self.load, self._outages, self.observer.ended)
            self.timeline.add_losses(self.load.losses)
        if self._finished:
            outcome.seconds = self._finished - self.began
        for balancer in self.balancers:
            for number, controller in enumerate(balancer.controllers, 1):
                self.timeline.add_records(f"lbsync {number} at {balancer.name}", controller.records())
                if "Traceback" in controller.output() or (controller.popen.poll() or 0) > 0:
                    problems.append(f"lbsync failed:\n{controller.output()[-3000:]}")
        events = await self.cluster.list("Event", self.namespace)
        (self.folder / "events.json").write_text(json.dumps(events, indent=1))
        self.timeline.add_events(each for each in events if each["type"] == "Warning")
        (self.folder / "timeline.log").write_text(f"{self.timeline}\n")
        return outcome

    async def _has_started(self, app, nodes):
        wanted = nodes if app.kind == "DaemonSet" else app.replicas
        return sum(map(is_ready, await self.pods(app.name))) == wanted

    async def _pools_are_settled(self):
        off = {name for name, machine in self.machines.items() if not machine.powered}
        nodes = {
            node["metadata"]["name"] for node in await self.cluster.list("Node") if in_service(node)
        } - off
        for balancer in self.balancers:
            if balancer.failed:
                continue
            for app in self.apps:
                able = set(await self.hosts(app.name) if app.policy == "Local" else self.addresses.values())
                states = await self.states(app.name, balancer)
                wanted = {node: "UP" if node in able else "DOWN" for node in nodes}
                stale = {node for node, state in states.items() if state == "UP"} - (able - off)
                assert wanted.items() <= states.items() and not stale, (
                    f"{app.name} has {states}, not {wanted}"
                )
        return True

    async def _note_states(self, balancer):
        seen = {}
        while not balancer.failed:
            for app in self.apps:
                if (states := await self.states(app.name, balancer)) != seen.get(app.name):
                    self.note(f"{balancer.name}: {app.name} {states}")
                    seen[app.name] = states
            await asyncio.sleep(0.25)

    async def _forwards(self, node, app):
        node_port = self._services[app]["spec"]["ports"][0]["nodePort"]
        await until(lambda: answers(self.machines[node].address, node_port))

    async def _dismantle(self):
        for balancer in self.balancers:
            for controller in balancer.controllers:
                controller.kill()
        await empty(self.cluster, self.namespace)
