"""Ordinary drains and rollouts."""

from functools import partial

from tests.traffic.apps import App
from tests.traffic.scenarios.base import EITHER, scenario

everywhere = partial(scenario, *EITHER, beside=("no-lbsync",))


async def roll(site, app, **settings):
    await site.build(app, **settings)
    await site.roll_out(app)


async def drain(site, app, **settings):
    await site.build(app, **settings)
    await site.drain((await site.hosts(app.name))[0])


@everywhere(goal=50)
async def roll_daemon_set(site):
    """Roll a DaemonSet of 3, Local"""
    await roll(site, App("daemon"))


@everywhere(goal=55)
async def roll_stateful_set(site):
    """Roll a StatefulSet of 3, Local"""
    await roll(site, App("stateful", replicas=3))


@everywhere(goal=25)
async def drain_stateful_set(site):
    """Drain one of those"""
    await drain(site, App("stateful", replicas=3))


@everywhere(goal=25)
async def roll_lone_replica(site):
    """Roll a lone replica, Local"""
    await roll(site, App("local"))


@everywhere(goal=30)
async def drain_lone_replica(site):
    """Drain a lone replica, Local"""
    await drain(site, App("local"))


@everywhere(goal=45, exit_may_cut=("local",))
async def roll_six_replicas(site):
    """Roll 6 replicas, Local"""
    await roll(site, App("local", replicas=6))


@everywhere(goal=30, exit_may_cut=("cluster",))
async def roll_cluster(site):
    """Roll 3 replicas, Cluster"""
    await roll(site, App("cluster", replicas=3))


@everywhere(goal=20, exit_may_cut=("cluster",))
async def drain_cluster(site):
    """Drain one of those"""
    await drain(site, App("cluster", replicas=3))
