"""Harder cases, with handover."""

import asyncio

from tests.traffic.apps import App
from tests.traffic.scenarios.base import EITHER, scenario
from tests.traffic.scenarios.workloads import roll
from tests.traffic.waiting import until

EVERY_KIND = App("local"), App("cluster", replicas=2), App("daemon")


async def drain_both_hosts(site, app):
    await site.build(app)
    one, other = await site.hosts("local")
    await asyncio.gather(site.drain(one), site.drain(other))


@scenario(*EITHER)
async def two_drains(site):
    """Two drains at once, of both hosts of two replicas"""
    await drain_both_hosts(site, App("local", replicas=2))


@scenario(*EITHER)
async def two_drains_with_budget(site):
    """The same, with a PodDisruptionBudget"""
    await drain_both_hosts(site, App("local", replicas=2, budget=True))


@scenario(*EITHER)
async def drain_two_on_one_node(site):
    """Drain the node that has both of two replicas"""
    await site.build(App("local", replicas=2), first="a")
    await site.drain("a")


@scenario(*EITHER)
async def drain_two_on_one_node_with_budget(site):
    """The same, with a PodDisruptionBudget"""
    await site.build(App("local", replicas=2, budget=True), first="a")
    await site.drain("a")


@scenario(*EITHER, exit_may_cut=("local",))
async def drain_in_rollout(site):
    """Drain a node during a rollout of 3 replicas"""
    await site.build(app := App("local", replicas=3))

    async def drain():
        await until(lambda: site.observer.phases)
        await site.drain("a")

    await asyncio.gather(site.roll_out(app), drain())


@scenario(*EITHER)
async def roll_host_port(site):
    """Roll a DaemonSet of 2 with a host port"""
    await roll(site, App("daemon", host_port=True), nodes="ab")


@scenario("owned", beside=("no-handover",))
async def drain_and_power_off(site):
    """Drain an empty node of a Cluster Service, and power it off at once"""
    await site.build(App("cluster"), first="b", hold_nodes=True)
    await site.drain("a")
    await site.power_off("a")


@scenario("owned", exit_may_cut=("cluster",))
async def replace_every_node(site):
    """Replace all three nodes, each powered off as its drain returns (Local, Cluster and DaemonSet)"""
    await site.build(*EVERY_KIND, first="a", hold_nodes=True)
    for old, new in zip("abc", "def", strict=True):
        await site.join(new)
        await site.drain(old)
        await site.power_off(old)
        await site.cluster.delete("Node", old)
