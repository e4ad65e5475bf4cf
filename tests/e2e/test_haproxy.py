"""`lbsync run` against a real API server and a real HAProxy, with stand-ins for the nodes."""

import pytest

from tests.lab import objects
from tests.lab.command import lbsync, provider_flags
from tests.lab.processes import becomes, eventually, free_port
from tests.lab.versions import ingress
from tests.providers.haproxy.lab import (
    BASE,
    Connection,
    HAProxy,
    Node,
    fill,
    loopback_prefix,
    needs_haproxy,
    occupy,
    reached,
    small_disk,
)

pytestmark = needs_haproxy

NODE_PORT = 30080


class Stage:
    """Nodes a, b and c, and an HAProxy with one address."""

    def __init__(self, haproxy):
        prefix = loopback_prefix()
        self.haproxy = haproxy
        self.address = f"{prefix}.1"
        self.a, self.b, self.c = (f"{prefix}.{n}" for n in (11, 12, 13))
        self.health_port = free_port()
        options = haproxy.options | {"addresses": self.address, "check-interval": "100ms"}
        self.provider = provider_flags("haproxy", options)
        self.flags = [*self.provider, f"--kube-proxy-health-port={self.health_port}"]

    async def reached(self):
        return await reached(self.address, 8080)


@pytest.fixture
async def stage(cluster):
    async with HAProxy(BASE.format(connect="5s") + "    timeout check 30s\n") as haproxy:
        stage = Stage(haproxy)
        addresses = {"a": stage.a, "b": stage.b, "c": stage.c}
        nodes = [await Node(ip).listen([NODE_PORT], [stage.health_port]) for ip in addresses.values()]
        await cluster.create(*(objects.node(name, ip) for name, ip in addresses.items()))
        await cluster.create(objects.service("web", ports=[{"port": 8080, "nodePort": NODE_PORT}]))
        yield stage
        for node in nodes:
            node.close()


async def says(cluster, service, words):
    """In any of its Events: on a busy machine, one about a slow reply may come first."""

    async def said():
        return any(words in message for message in await cluster.events(service))

    await eventually(said)


async def test_a_drain_is_reported_when_its_last_connection_ends(cluster, stage, run_controller):
    def wait_drained(timeout):
        kubeconfig = f"--kubeconfig={cluster.kubeconfig}"
        return lbsync("wait-drained", "a", kubeconfig, *stage.provider, f"--timeout={timeout}")

    controller = await run_controller(*stage.flags)
    await becomes(lambda: cluster.ingress("web"), ingress(stage.address, "Proxy"))
    await becomes(stage.reached, {stage.a, stage.b, stage.c})
    while (held := await Connection.open(stage.address, 8080)).node != stage.a:
        held.close()
    reloads = await stage.haproxy.reloads()

    await cluster.cordon("a")
    await becomes(stage.reached, {stage.b, stage.c})
    assert await stage.haproxy.reloads() == reloads

    controller.kill()
    await cluster.create(objects.service("other", ports=[9090]))
    await run_controller(*stage.flags)
    await eventually(lambda: cluster.ingress("other"))
    waited = await wait_drained("0s")
    assert waited.returncode == 1 and "default/web" in waited.stdout + waited.stderr
    assert await held.alive() and not await cluster.events("web", "Drained")

    held.close()
    assert (await wait_drained("60s")).returncode == 0
    await eventually(lambda: cluster.events("web", "Drained"))

    await cluster.delete("Service", "web")
    await becomes(lambda: cluster.get("Service", "web"), None)
    assert await stage.reached() == {None}


async def test_what_cannot_be_done_is_an_event_and_harms_no_other_service(cluster, stage, run_controller):
    await run_controller(*stage.flags)
    await becomes(stage.reached, {stage.a, stage.b, stage.c})
    refused = {
        "cannot be bound": objects.service("blocked", ports=[9090]),
        "no IPv4 address is free": objects.service("rival", ports=[8080]),
        "UDP": objects.service("dns", ports=[{"port": 5353, "protocol": "UDP"}]),
        "lbsync.io/proxy-protocol": objects.service(
            "typo", ports=[9091], annotations={"lbsync.io/proxy-protocol": "v3"}
        ),
        "loadBalancerIP": objects.service("outside", ports=[9092], loadBalancerIP="192.0.2.1"),
    }
    with occupy(stage.address, 9090):
        await cluster.create(*refused.values(), objects.service("fine", ports=[9093]))
        for words, service in refused.items():
            name = service["metadata"]["name"]
            await says(cluster, name, words)
            assert await cluster.ingress(name) == []
        await eventually(lambda: cluster.ingress("fine"))
    assert await stage.reached() == {stage.a, stage.b, stage.c}
    assert "Loading failure" not in stage.haproxy.process.output()


async def test_lbsync_and_haproxy_restart_in_any_order(cluster, stage, run_controller):
    controller = await run_controller(*stage.flags)
    await cluster.cordon("a")
    await becomes(stage.haproxy.states, {stage.b: "UP", stage.c: "UP"})
    controller.kill()
    await stage.haproxy.stop()
    await stage.haproxy.start()
    await becomes(stage.reached, {stage.b, stage.c})

    await cluster.cordon("a", False)
    await run_controller(*stage.flags, "--resync-period=1s")
    await becomes(stage.reached, {stage.a, stage.b, stage.c})
    await stage.haproxy.by_hand("set server {} state maint", stage.b)
    await eventually(lambda: cluster.events("web", "DriftDetected"))
    await becomes(stage.reached, {stage.a, stage.b, stage.c})
    assert await stage.haproxy.reloads() == 0

    await stage.haproxy.stop()
    await cluster.cordon("c")
    await says(cluster, "web", "is HAProxy running")
    assert await cluster.ingress("web") == ingress(stage.address, "Proxy")
    await stage.haproxy.start()
    await becomes(stage.reached, {stage.a, stage.b})


async def test_a_cordoned_node_leaves_on_a_full_disk_with_a_warning(cluster, stage, run_controller):
    haproxy = stage.haproxy
    async with small_disk(haproxy) as filler:
        config = f"--provider-option=config={haproxy.config}"
        await run_controller(*stage.flags, config, "--resync-period=2s", "--min-backends=1")
        await becomes(stage.reached, {stage.a, stage.b, stage.c})
        fill(filler)
        await cluster.cordon("a")
        await becomes(stage.reached, {stage.b, stage.c})
        await says(cluster, "web", "No space left on device")
        await cluster.cordon("b")
        await becomes(stage.reached, {stage.c})
        filler.unlink()
        await eventually(lambda: f"server {stage.a} " not in haproxy.config.read_text())
