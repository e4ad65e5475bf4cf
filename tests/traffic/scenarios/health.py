"""Deciding by health, with 5 s checks and without handover."""

import asyncio
from datetime import UTC, datetime

from tests.lab import objects
from tests.lab.nodes.network import VIRTUAL_IP, address
from tests.lab.processes import becomes
from tests.traffic.apps import App
from tests.traffic.load import answers
from tests.traffic.scenarios.base import scenario
from tests.traffic.waiting import PATIENCE, until

CHECKS = 5
WEB = App("cluster")


async def pool_becomes(site, nodes):
    await becomes(lambda: site.serving("cluster"), list(nodes), PATIENCE)


async def warning(site, reason):
    return (await until(lambda: site.cluster.events("cluster", reason, site.namespace)))[-1]


async def keep_ready(site, nodes):
    """The heartbeat of nodes that have no kubelet."""
    while True:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        status = {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]}
        for node in nodes:
            await site.cluster.patch("Node", f"{node}/status", {"status": status})
        await asyncio.sleep(10)


async def cordon(site, nodes):
    await site.kubectl("cordon", *nodes)


@scenario("no-handover")
async def swap_to_firewalled_nodes(site):
    """Two new nodes are Ready but firewalled, and the two old ones are cordoned"""
    await site.build(WEB, nodes="ab", checks=CHECKS)
    await asyncio.gather(*(site.join(node, firewalled=True) for node in "cd"))
    await cordon(site, "ab")
    await warning(site, "RemovalHeld")
    assert await site.serving("cluster") == ["a", "b"]
    for node in "cd":
        await site.machines[node].open_firewall()
    await pool_becomes(site, "cd")


@scenario("no-handover")
async def swap_before_checks_pass(site):
    """Two new nodes join, and the two old ones are cordoned 2 s later"""
    await site.build(WEB, nodes="ab", checks=CHECKS)
    await asyncio.gather(*map(site.join, "cd"))
    await site.watch(2)
    await cordon(site, "ab")
    await pool_becomes(site, "cd")


@scenario("no-handover")
async def health_port_closed(site):
    """Port 10256 is closed: a Warning names `node-port`, and then the Service works"""
    await site.deploy(WEB, nodes="ab")
    for machine in site.machines.values():
        await machine.firewall(port=10256)
    await site.start_lbsync(await site.add_balancer(CHECKS))
    message = await warning(site, "NoHealthyBackends")
    assert "10256" in message and "node-port" in message, message
    assert not await answers(VIRTUAL_IP, WEB.port)
    await site.cluster.annotate("cluster", {"lbsync.io/health-check": "node-port"}, site.namespace)
    await site.start_load(VIRTUAL_IP)
    await site.watch(2 * CHECKS)


@scenario("no-handover")
async def broken_network(site):
    """A node's pod network breaks while kube-proxy still passes; `--not-ready-timeout=5s`"""
    await site.build(WEB, first="b", checks=CHECKS, flags=["--not-ready-timeout=5s"])
    with site.outage():
        await site.machines["a"].break_pod_network()
        await pool_becomes(site, "bc")
    assert site.load.losses, "the broken node lost no request, so the lab did not break it"
    await site.watch(CHECKS)


@scenario("no-handover")
async def mislabelled_nodes(site):
    """The exclusion label reaches 18 of 20 nodes: the pool stops at 10, with a Warning"""
    await site.deploy(WEB, nodes="ab")
    # The other 18 are further addresses of those two machines, so their kube-proxies serve them.
    wrong = [f"n{number:02}" for number in range(3, 21)]
    for number, name in enumerate(wrong, 30):
        await site.machines["ab"[number % 2]].run(f"ip address add {address(number)}/24 dev eth0")
        site.addresses[address(number)] = name
        await site.cluster.create(objects.node(name, address(number)))
    site.machines["a"].tampered = site.machines["b"].tampered = True
    site.in_background(keep_ready(site, wrong))
    await site.start_lbsync(await site.add_balancer(CHECKS))
    await site.start_load(VIRTUAL_IP)
    await site.kubectl("label", "nodes", *wrong, f"{objects.EXCLUDE}=true")
    assert "max-shrink" in await warning(site, "RemovalHeld")
    await site.watch(CHECKS)
    serving = await site.serving("cluster")
    assert len(serving) == 10 and {"a", "b"} <= set(serving), serving
