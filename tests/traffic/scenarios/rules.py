"""lbsync's rule table beside upstream's, with 1 s checks and without handover."""

import math

from tests.lab import objects
from tests.lab.command import lbsync
from tests.traffic.apps import App
from tests.traffic.scenarios.base import scenario
from tests.traffic.waiting import PATIENCE

under_each_table = scenario("no-handover", beside=("upstream-1.18", "upstream"))
REMOVAL_DELAY = 2
# Long enough for a removal that waits out the delay to show.
AFTERWARDS = REMOVAL_DELAY + 2


async def build(site, *apps, **settings):
    site.flags.append(f"--local-removal-delay={REMOVAL_DELAY}s")
    await site.build(*apps, checks=1, **settings)


async def power_off_when_drained(site, node):
    """Under a table that keeps the node, no wait would end, so the operator gives up."""
    timeout = PATIENCE if site.variant.rules == "lbsync" else 8
    flags = f"--kubeconfig={site.cluster.kubeconfig}", f"--timeout={timeout}s", "--interval=500ms"
    done = await lbsync("wait-drained", node, *flags, *site.flags, *site.balancers[0].flags)
    assert done.returncode == 0 or (done.returncode == 1 and site.variant.rules != "lbsync"), done.stderr
    await site.power_off(node)


@under_each_table
async def cordon_only_host(site):
    """Cordon the only host of a Local Service"""
    await build(site, App("local"), first="a", hold=math.inf)
    await site.cluster.cordon("a")
    await site.watch(AFTERWARDS)


@under_each_table
async def cordon_every_node(site):
    """Cordon every node (Local and Cluster)"""
    await build(site, App("local"), App("cluster"), first="a", hold=math.inf)
    for node in "abc":
        await site.cluster.cordon(node)
        await site.watch(0.5)
    await site.watch(AFTERWARDS)


@under_each_table
async def taint_only_host(site):
    """The autoscaler's taint on the only host of a Local Service"""
    await build(site, App("local"), first="a", hold=math.inf)
    await site.cluster.set_taints("a", objects.AUTOSCALER)
    await site.watch(AFTERWARDS)


@under_each_table
async def cordon_then_power_off(site):
    """Cordon, `wait-drained`, power off (Cluster)"""
    await build(site, App("cluster"), first="b")
    await site.cluster.cordon("a")
    await power_off_when_drained(site, "a")


@under_each_table
async def taint_then_power_off(site):
    """Taint, `wait-drained`, power off (a Local DaemonSet)"""
    await build(site, App("daemon"))
    await site.cluster.set_taints("a", objects.AUTOSCALER)
    await power_off_when_drained(site, "a")
