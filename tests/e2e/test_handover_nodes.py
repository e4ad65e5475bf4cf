"""Holding nodes, against the real API server, controllers and kubectl."""

import pytest
import pytest_asyncio

from tests.e2e.handover_site import HOLD_NODES, NAMES, SENTINELS, mark_of
from tests.lab import objects
from tests.lab.processes import becomes, eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(loop_scope="module")
async def site(bare_site):
    await bare_site.run(*HOLD_NODES, "--local-removal-delay=0s")
    return bare_site


async def guarded_app(site, **options):
    app = await site.app(**options)

    async def guarded():
        return set(await app.sentinels())

    await becomes(guarded, set(app.nodes))
    return app


def drain(site, node):
    return site.kubectl("drain", node, "--ignore-daemonsets")


async def test_two_of_a_daemon_sets_three_hosts_are_drained_at_once(site):
    app = await guarded_app(site, kind="DaemonSet", replicas=3)
    for each in [drain(site, node) for node in app.nodes[:2]]:
        await each.succeeds()
    assert app.members() == {app.nodes[2]}


async def test_a_sentinel_ends_gracefully_unless_its_node_is_dead(site):
    app = await guarded_app(site, nodes=3)
    live, dead = app.spare
    site.kubelet.power_off(live)  # so that the deletion stays to be seen
    site.kubelet.power_off(dead)
    await site.cluster.set_ready(dead, "Unknown")
    await drain(site, dead).succeeds()
    await site.cluster.cordon(live)
    assert (await site.ask(SENTINELS, (await app.sentinels())[live]["metadata"]["name"]))[0] == 429

    async def grace_period():
        return (await app.sentinels())[live]["metadata"].get("deletionGracePeriodSeconds")

    await becomes(grace_period, 1)


async def test_a_service_that_serves_nothing_on_a_node_does_not_hold_it(bare_site):
    site = bare_site
    await site.run(*HOLD_NODES)  # with a removal delay of five minutes
    never_ready, no_pods, elsewhere = [await guarded_app(site, nodes=count) for count in (1, 1, 2)]
    await site.cluster.delete("Deployment", "web", never_ready.namespace)
    await no_pods.change(replicas=0)
    site.unready.add(never_ready.namespace)
    daemon = {"namespace": never_ready.namespace, "pod": {"nodeSelector": {"app": never_ready.namespace}}}
    await site.cluster.create(objects.workload("web", "DaemonSet", **daemon))
    await never_ready.gone()
    await no_pods.gone()
    for each in [drain(site, node) for node in (never_ready.node, no_pods.node, elsewhere.spare[0])]:
        await each.succeeds()


async def test_only_lbsyncs_own_sentinels_are_replaced_and_only_for_another_image(site):
    app = await guarded_app(site, nodes=2)
    metadata = {"name": "stranger", "namespace": SENTINELS, "labels": {NAMES.sentinel: "true"}}
    spec = {"nodeName": app.node, "containers": [{"name": "main", "image": "other"}]}
    rewritten, outdated = [(await app.sentinels())[node]["metadata"] for node in app.nodes]
    await site.cluster.create({"kind": "Pod", "metadata": metadata, "spec": spec})
    await site.kubectl(
        "-n", SENTINELS, "set", "image", f"pod/{rewritten['name']}", "sentinel=mirror/pause"
    ).succeeds()
    change = {"metadata": {"annotations": {"lbsync.io/sentinel-image": "older"}}}
    await site.cluster.patch("Pod", outdated["name"], change, SENTINELS)

    async def uids():
        return {
            pod["metadata"]["name"]: pod["metadata"]["uid"]
            for pod in await site.cluster.list("Pod", SENTINELS)
        }

    async def replaced():
        return (await uids()).get(outdated["name"], outdated["uid"]) != outdated["uid"]

    await eventually(replaced)
    assert (await uids())[rewritten["name"]] == rewritten["uid"] and "stranger" in await uids()
    await site.cluster.delete("Pod", "stranger", SENTINELS)


async def test_a_sentinel_that_does_not_start_is_counted_as_failing(site):
    await becomes(lambda: site.controller.metric("lbsync_sentinels_failing"), 0)
    running = await site.controller.metric("lbsync_sentinels")
    site.unready.add(SENTINELS)
    await guarded_app(site, nodes=1)
    assert await site.controller.metric("lbsync_sentinels_failing") == 1
    assert await site.controller.metric("lbsync_sentinels") == running
    site.unready.discard(SENTINELS)
    await becomes(lambda: site.controller.metric("lbsync_sentinels_failing"), 0)


async def test_a_drain_returns_only_when_the_load_balancer_has_let_the_node_go(bare_site):
    site = bare_site
    strict = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await site.cluster.patch("Namespace", SENTINELS, strict)
    await site.run(*HOLD_NODES)
    app = await site.app(policy="Cluster", annotations={"lbsync.io/cordoned-nodes": "keep"})
    node, other = app.spare

    async def guarded():
        return set(await app.sentinels())

    await becomes(guarded, set(app.nodes))
    first = (await app.sentinels())[other]["metadata"]
    assert await site.ask(SENTINELS, first["name"]) == (201, "")

    app.set_health([app.node, other], "unhealthy")
    drain = site.kubectl("drain", node)

    async def waiting_for():
        return mark_of((await app.sentinels())[node]).get("waiting_for")

    await becomes(waiting_for, f"the load balancer of {app.namespace}/web to let node {node} go")
    assert node in app.members() and drain.running
    app.set_health(app.nodes, "healthy")
    await drain.succeeds()
    assert node not in app.members()
    assert await guarded() == {app.node, other}

    await site.stop()
    calls = len(site.hook.requests)
    await site.run(*HOLD_NODES)
    await site.cluster.create(objects.worker(f"{node}-new", "10.2.0.1", labels={"app": app.namespace}))
    await eventually(lambda: any("10.2.0.1" in str(request.body) for request in site.hook.requests[calls:]))
    assert not any(f"'{app.addresses[node]}'" in str(request.body) for request in site.hook.requests[calls:])

    await site.cluster.cordon(node, False)
    await becomes(guarded, set(app.nodes))
    await becomes(app.members, set(app.nodes))
    await site.stop()
    await site.kubectl("-n", SENTINELS, "delete", "deployment,daemonset", NAMES.owner).succeeds()
    await becomes(guarded, set())
