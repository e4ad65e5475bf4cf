"""Faults, with 1 s checks and without handover."""

import math

from tests.lab import objects
from tests.lab.processes import becomes
from tests.traffic.apps import App
from tests.traffic.scenarios.base import scenario
from tests.traffic.waiting import PATIENCE, until


@scenario("no-handover")
async def kill_and_reload(site):
    """`kill -9` of lbsync, between another Service's creation and deletion, which each reload HAProxy"""
    await site.build(App("local"), App("cluster"), first="a", checks=1, hold=math.inf)
    (balancer,) = site.balancers
    reloads = await balancer.haproxy.reloads()
    await site.cluster.create(objects.service("other", ports=[8000], namespace=site.namespace))
    await until(lambda: site.cluster.ingress("other", site.namespace))
    await site.watch(1)

    balancer.controllers[0].kill()
    await site.cluster.cordon("b")
    await site.cluster.delete("Service", "other", site.namespace)
    await site.watch(1)
    await site.restart_lbsync()
    await becomes(lambda: site.cluster.get("Service", "other", site.namespace), None, PATIENCE)
    await becomes(lambda: site.serving("cluster"), ["a", "c"], PATIENCE)
    assert await balancer.haproxy.reloads() == reloads + 2


@scenario("no-handover")
async def node_dies(site):
    """A node dies unannounced (Cluster)"""
    await site.build(App("cluster"), first="b", checks=1)
    with site.outage():
        await site.power_off("a")
        await becomes(lambda: site.serving("cluster"), ["b", "c"], PATIENCE)
