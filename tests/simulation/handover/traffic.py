"""kube-proxy on every node, and the load balancers in front. It tells whether a request could fail now."""

import asyncio

from lbsync.provider import Balancer, Capabilities, Health, Ingress, Provider, ProviderError, Target


class LoadBalancer:
    """Of one Service. It fails closed, and acts on a check within the times that it claims."""

    def __init__(self, traffic, service, *, owned, targets_pods=False):
        self.service, self.owned, self.targets_pods = service, owned, targets_pods
        self.members = set() if owned else {node.name for node in traffic.store.all("Node")}
        self.healthy = set()
        self.stopping = {}
        """The removed nodes that still get new connections."""
        self.busy = False
        """Its open connections never end."""
        self.tables = {}
        """By node: what its kube-proxy has made of the slices, as the ready and the terminating endpoints."""
        self._traffic, self._store, self._turning = traffic, traffic.store, {}

    def slices_changed(self):
        key = f"{self.service.key}-{self.service.families[-1]}"
        if piece := self._store.get("EndpointSlice", key):
            listed = [(each, self._traffic.kubernetes.uid_of(key, each.pod)) for each in piece.endpoints]
            for node in self._store.objects["Node"]:
                lag = self._store.random.uniform(0.02, self._traffic.proxy_lag)
                self._store.loop.call_later(lag, self._sync, node, self._store.number(), listed)

    def failure(self):
        """Why a request could fail; empty if none can."""
        running = self._traffic.kubernetes.running
        if self.targets_pods:
            return "" if self.healthy and self.healthy <= running else "a pod that has stopped is a target"
        if not (nodes := self.receiving()):
            return "no node gets traffic"
        for node in sorted(nodes):
            _, ready, terminating = self.tables.get(node, (0, set(), set()))
            if not (ready or terminating):
                return f"node {node} drops its traffic"
            if not (ready or terminating) <= running:
                return f"node {node} sends to a pod that has stopped"
        return ""

    def receiving(self):
        return self.healthy & (self.members | self.stopping.keys())

    def add(self, node):
        if node not in self.members and not self.stopping.pop(node, None):
            self.healthy.discard(node)
        self.members.add(node)
        self._check(node, self._passes(node))

    def remove(self, node):
        def stop():
            if self.stopping.get(node) == number:
                del self.stopping[node]
                self._traffic.changed()

        if node in self.members:
            self.members.discard(node)
            number = self.stopping[node] = self._store.number()
            self._store.loop.call_later(self._traffic.stop * self._store.random.uniform(0.5, 1.0), stop)

    def _sync(self, node, number, listed):
        if number < self.tables.get(node, (0,))[0]:
            return
        here = [
            (e, uid) for e, uid in listed if e.node == node or not self.service.local or self.targets_pods
        ]
        ready = {uid for each, uid in here if each.working}
        self.tables[node] = number, ready, {uid for each, uid in here if each.terminating and each.serving}
        if not self.targets_pods:
            self._check(node, self._passes(node))
        elif node == "a":  # its controller is one more reader of the slices
            for uid in sorted(ready | self.healthy | self._turning.keys()):
                self._check(uid, uid in ready)
        self._traffic.changed()

    def _passes(self, node):
        return not self.service.local or bool(self.tables.get(node, (0, ()))[1])

    def _check(self, target, passes):
        def turn():
            del self._turning[target]
            (self.healthy.add if passes else self.healthy.discard)(target)
            self._traffic.changed()

        if passes == (target in self.healthy):
            if timer := self._turning.pop(target, None):
                timer.cancel()
        elif target not in self._turning:
            longest = self._traffic.start if passes else self._traffic.notice
            self._turning[target] = self._store.loop.call_later(
                longest * self._store.random.uniform(0.4, 1.0), turn
            )


class Traffic:
    def __init__(self, kubernetes, *, notice, start, stop):
        self.kubernetes, self.store = kubernetes, kubernetes.store
        self.notice, self.start, self.stop, self.proxy_lag = notice, start, stop, 1.3
        self.balancers = {}
        self.changed = lambda: None
        self.store.on("EndpointSlice", self._slice_changed)

    def _slice_changed(self, _, piece):
        self.balancers[piece.service].slices_changed()


class SimulatedProvider(Provider):
    def __init__(self, traffic, *, reports_health, claimed_start=None):
        self.capabilities = Capabilities(
            families=frozenset({"IPv4"}),
            health_poll=2.0 if reports_health else None,
            start_seconds=claimed_start or traffic.start,
            notice_seconds=traffic.notice,
            stop_seconds=traffic.stop,
        )
        self.failing = set()
        """Any of "reads" and "writes"."""
        self._traffic, self._owners = traffic, {}

    async def observe(self, spec):
        await self._call("reads")
        return self._describe(spec) if spec.owner.uid in self._owners else None

    async def ensure(self, spec):
        await self._call("writes")
        self._owners[spec.owner.uid] = spec.owner
        return self._describe(spec)

    async def update_targets(self, spec, add, remove):
        await self._call("writes")
        balancer = self._balancer(spec)
        for target in add:
            balancer.add(target.node)
        for target in remove:
            balancer.remove(target.node)
        self._traffic.changed()

    async def delete(self, owner):
        raise AssertionError("no history deletes a Service")

    async def list_owned(self, cluster, class_name):
        return list(self._owners.values())

    async def _call(self, kind):
        await asyncio.sleep(self._traffic.store.lag())
        if kind in self.failing:
            raise ProviderError(f"its {kind} fail")

    def _balancer(self, spec):
        return self._traffic.balancers[f"{spec.owner.namespace}/{spec.owner.name}"]

    def _describe(self, spec):
        balancer, nodes = self._balancer(spec), self._traffic.store.objects["Node"]
        health = {
            nodes[n].ipv4: Health.HEALTHY if n in balancer.healthy else Health.UNHEALTHY
            for n in balancer.members
        }
        draining = nodes.keys() - balancer.members if balancer.busy else balancer.stopping
        return Balancer(
            owner=spec.owner,
            ingress=[Ingress(ip="203.0.113.1")],
            targets=[Target(nodes[name].ipv4, name) for name in sorted(balancer.members)],
            draining=[Target(nodes[name].ipv4, name) for name in sorted(draining)],
            health=health if self.capabilities.health_poll else {},
        )
