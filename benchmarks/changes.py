"""The work that follows a node change or a restart."""

import asyncio
import time

from benchmarks import shapes
from benchmarks.results import LBSYNC, Failure, Job
from benchmarks.scale import PAUSE, SLOW_CALL
from benchmarks.session import running
from benchmarks.site import Site
from benchmarks.usage import memory_mib
from lbsync.core.model.annotations import DEFAULT_CLASS
from lbsync.core.model.stored import StoredNames
from tests.lab.cluster import path
from tests.lab.processes import eventually

_PUBLISHED = "ConfigMap", StoredNames(DEFAULT_CLASS).lease, "kube-system"


async def exclude_slowly(site: Site, who: str, job: Job) -> None:
    async with running(site, who, SLOW_CALL) as session:
        for _ in range(site.scale.repeats):
            job.add("exclude", await session.exclude())
    if who == LBSYNC:
        for _ in range(site.scale.repeats):
            job.add("one call plus one watch event", await _floor(site))


async def _floor(site: Site) -> float:
    """The least for any controller: the same PATCH until its event arrives, and one call to the cloud."""
    await site.restore()
    version = (await site.cluster.request("GET", f"{path('Node')}?limit=1"))["metadata"]["resourceVersion"]
    async with site.cluster.session.get(f"{path('Node')}?watch=true&resourceVersion={version}") as watch:
        await asyncio.sleep(PAUSE)
        number, started = site.next_to_exclude, time.monotonic()
        patch = asyncio.create_task(site.exclude(number))
        event = await asyncio.wait_for(watch.content.readline(), site.scale.timeout)
        await site.cloud.empty_write(next(iter(site.balancers)))
        await patch
    if shapes.node_name(number).encode() not in event:
        raise Failure(f"the watch sent something else: {event[:200]!r}")
    return (await site.cloud.calls())[-1].at - started


async def restart_and_exclude(site: Site, who: str, job: Job) -> None:
    """The peer takes minutes, so it does each once."""
    for _ in range(site.scale.restarts if who == LBSYNC else 1):
        async with running(site, who) as session:
            job.add("restart", session.restart)
            job.add("exclude", await session.exclude())
            if who == LBSYNC:
                await site.cluster.delete(*_PUBLISHED)  # it may be from before every Service was synced
                job.add("exclude", await session.exclude(), await session.exclude())
                job.add("published", await _published_kib(site))
            job.add("peak", memory_mib(session.process.pid))


async def _published_kib(site: Site) -> float:
    published = await eventually(lambda: site.cluster.get(*_PUBLISHED), site.scale.timeout, 0.2)
    values = [*published.get("data", {}).values(), *published.get("binaryData", {}).values()]
    return sum(len(value.encode()) for value in values) / 1024
