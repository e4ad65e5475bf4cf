"""What handover costs for pods and EndpointSlices that are not in a handover."""

from benchmarks import shapes
from benchmarks.results import Failure, Job
from benchmarks.session import running
from benchmarks.site import Site, each
from benchmarks.usage import memory_mib
from tests.lab.cluster import path

_PER_SLICE = 100
_CALLS = "apiserver_admission_webhook_request_total", 'name="endpointslices.handover'


async def outside(site: Site, who: str, job: Job) -> None:
    """lbsync reads every slice in any case, so handover's share is the difference from a run without it."""

    async def share_mib() -> float:
        sizes = []
        for handover in (True, False):
            async with running(site, who, handover=handover) as session:
                sizes.append(memory_mib(session.process.pid, "VmRSS"))
        return sizes[0] - sizes[1]

    # The Services with odd numbers are Cluster Services, whose pools do not follow their pods.
    services = range(1, site.size.services, 2)
    nodes = [shapes.node_name(n % site.size.nodes) for n in range(_PER_SLICE)]
    slices = [
        shapes.slice_of(shapes.service_name(services[n % len(services)]), f"outside-{n}", nodes)
        for n in range(site.scale.pods // _PER_SLICE)
    ]
    pods = [shapes.pod(e["targetRef"]["name"], e["nodeName"]) for item in slices for e in item["endpoints"]]
    names = [item["metadata"]["name"] for item in slices]

    async def update(name: str, annotation: str = "example.com/changed") -> None:
        await site.send(
            "PATCH", path("EndpointSlice", name), {"metadata": {"annotations": {annotation: "1"}}}
        )

    without = await share_mib()
    await each([*pods, *slices], lambda item: site.send("POST", path(item["kind"]), item))
    job.add("memory", await share_mib() - without)
    async with running(site, who):
        before = await site.cluster.counter(*_CALLS)
        await each(names, update)
        job.add("calls", (after := await site.cluster.counter(*_CALLS)) - before)
        await update(names[0], shapes.TERMINATING)
        if await site.cluster.counter(*_CALLS) == after:
            raise Failure("the API server counted no call even for a slice that is in a handover")
    await each(names, lambda name: site.cluster.delete("EndpointSlice", name))
    await site.send("DELETE", path("Pod"), {"gracePeriodSeconds": 0})
