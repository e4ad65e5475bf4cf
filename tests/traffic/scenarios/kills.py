"""`kill -9` of lbsync as a pod's mark reaches each phase."""

from lbsync.core.handover.mark import Phase
from tests.lab.nodes.fleet import is_ready
from tests.traffic.apps import App
from tests.traffic.leftovers import controller_kind
from tests.traffic.scenarios.base import EITHER, scenario
from tests.traffic.waiting import until

_FAILED_OPEN = "apiserver_admission_webhook_fail_open_count"
_WORK = {
    "drain": ("a lone replica's drain", App("local")),
    "rollout": ("the rollout of a DaemonSet of 2", App("daemon")),
}


async def build(site, app, replicas):
    if app.kind == "DaemonSet":
        await site.build(app, nodes="ab", replicas=replicas)
    else:
        await site.build(app, first="a", replicas=replicas)


async def work_and_kill(site, app, phase, victim):
    def kill(seen):  # the last phase takes milliseconds, so the kill may land just after its one request
        if seen == phase and victim.running:
            victim.kill()
            site.note("kill -9 of lbsync")

    site.observer.on_phase = kill
    if app.kind == "DaemonSet":
        before = site.observer.times_unserved
        await site.roll_out(app)
        # Without lbsync, maxUnavailable would keep one. A lone replica's drain has no such promise.
        assert site.observer.times_unserved == before, "the Service was left with no ready endpoint"
    else:
        await site.drain("a")
    assert not victim.running, f"no mark reached the phase {phase}"


async def with_a_standby(site, app, phase):
    """Requests may fail only if one of the API server's calls met the dead replica."""
    await build(site, app, replicas=2)

    async def leaders():
        return [each for each in site.balancers[0].controllers if await each.metric("lbsync_leader")]

    (leader,) = await until(leaders)
    before = await site.cluster.counter(_FAILED_OPEN)
    await work_and_kill(site, app, phase, leader)
    if calls := await site.cluster.counter(_FAILED_OPEN) - before:
        site.note(f"calls that failed open: {calls:.0f}")
        with site.outage(since=site.began):
            await site.recovered()
            await site.load.stop()


async def for_good(site, app, phase):
    """Requests may fail, as they would without lbsync. It returns only to show that it then cleans up."""
    await build(site, app, replicas=1)
    (victim,) = site.balancers[0].controllers
    with site.outage():
        await work_and_kill(site, app, phase, victim)
        await until(lambda: every_replica_is_an_endpoint(site, app))
        # For two minutes, a request that reuses a failed one's port follows its conntrack entry, and fails.
        await site.load.stop()
    await site.restart_lbsync()


async def every_replica_is_an_endpoint(site, app):
    pods = [pod for pod in await site.pods(app.name) if controller_kind(pod) in ("ReplicaSet", "DaemonSet")]
    replicas = {pod["metadata"]["name"] for pod in pods if is_ready(pod)}
    slices = await site.cluster.list("EndpointSlice", site.namespace)
    endpoints = [each for piece in slices for each in piece["endpoints"] or ()]
    assert len(replicas) == (2 if app.kind == "DaemonSet" else app.replicas), replicas
    assert replicas <= {each["targetRef"]["name"] for each in endpoints if each["conditions"]["ready"]}
    return True


def declare(work, phase, how):
    title, app = _WORK[work]

    async def play(site):
        await how(site, app, phase)

    play.__name__ = f"{work}_killed_in_{phase}_{how.__name__}"
    play.__doc__ = f"In the phase `{phase}` of {title}, {how.__name__.replace('_', ' ')}"
    scenario(*EITHER)(play)


for each_work in _WORK:
    for each_phase in Phase:
        declare(each_work, each_phase, with_a_standby)
        declare(each_work, each_phase, for_good)
