from uuid import uuid4

import pytest

from lbsync.provider import BalancerSpec, HealthCheck, Listener, Owner, Target
from lbsync_providers.haproxy import HAProxyProvider, pacing
from tests.lab.processes import becomes
from tests.providers.haproxy.lab import BASE, HAProxy, Node, loopback_prefix

NODE_PORTS = (30080, 30081)
HEALTH_PORTS = (30256, 30257)


class Bench:
    """HAProxy with two addresses, `first` and `second`, and three nodes whose targets are a, b and c."""

    def __init__(self, haproxy):
        self.haproxy = haproxy
        self.prefix = loopback_prefix()
        self.first, self.second = f"{self.prefix}.1", f"{self.prefix}.2"
        self.nodes = {name: Node(f"{self.prefix}.{n}") for n, name in enumerate("abc", 11)}
        self.a, self.b, self.c = (Target(node.address, name) for name, node in self.nodes.items())
        self.provider = self.restarted()

    def restarted(self, **options):
        """The provider of another lbsync process."""
        usual = {"addresses": f"{self.prefix}.0/30", "check-interval": "100ms"}
        given = {name.replace("_", "-"): value for name, value in options.items()}
        return HAProxyProvider(self.haproxy.options | usual | given)

    def spec(self, name="web", ports=(8080,), class_name="lb", **fields):
        owner = Owner(cluster="lab", class_name=class_name, namespace="shop", name=name, uid=str(uuid4()))
        listeners = tuple(Listener("TCP", port, NODE_PORTS[0]) for port in ports)
        usual = {"listeners": listeners, "health_check": HealthCheck(HEALTH_PORTS[0])}
        return BalancerSpec(owner=owner, **usual | fields)

    async def serving(self, *targets, **fields):
        """The spec of a new load balancer, once these targets are up in it."""
        spec = self.spec(**fields)
        await self.provider.ensure(spec)
        await self.provider.update_targets(spec, targets, ())
        await becomes(lambda: self.haproxy.states(spec.owner.name), {target.id: "UP" for target in targets})
        return spec


@pytest.fixture
async def haproxy(monkeypatch):
    monkeypatch.setattr(pacing, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(pacing, "LEAST_GAP", 0.01)
    # `timeout check` keeps a busy machine from failing checks that are only 100 ms apart.
    async with HAProxy(BASE.format(connect="5s") + "    timeout check 30s\n") as haproxy:
        yield haproxy


@pytest.fixture
async def bench(haproxy):
    bench = Bench(haproxy)
    for node in bench.nodes.values():
        await node.listen(NODE_PORTS, HEALTH_PORTS)
    yield bench
    for node in bench.nodes.values():
        node.close()
