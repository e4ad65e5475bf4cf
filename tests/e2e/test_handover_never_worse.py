"""What ends without handover ends with it. These cases turn on Kubernetes' real controllers."""

import pytest
from aiohttp import web

from tests.e2e.handover_site import NAMES, held_for_health, is_ready, version_of
from tests.lab import objects
from tests.lab.processes import becomes, eventually, free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_two_pods_on_a_drained_node_go_in_turn_under_a_budget_and_a_quota(site):
    app = await site.app(replicas=2, together=True)
    await site.cluster.cordon(app.node)
    await app.change(replicas=3)
    (third,) = set(await app.settles(3)).difference(app.first)
    await app.budget(1, maxUnavailable=1)
    await site.kubectl("-n", app.namespace, "create", "quota", "pods", "--hard=pods=3").succeeds()
    await site.kubectl("drain", app.node).succeeds()
    assert third in await app.settles(3)
    assert third not in [each["pod"] for each in site.controller.records("handover.step")]


async def test_a_stateful_set_with_a_service_for_each_pod_is_drained_twice_at_once(site):
    app = await site.app(kind="StatefulSet", replicas=3, nodes=5)
    here = {"namespace": app.namespace, "annotations": {"lbsync.io/node-selector": f"app={app.namespace}"}}
    for name in app.first:
        await site.cluster.create(
            objects.service(name, "Local", selector={"statefulset.kubernetes.io/pod-name": name}, **here)
        )
    await becomes(app.endpoints, 6)
    for each in [site.kubectl("drain", node) for node in list(app.first.values())[:2]]:
        await each.succeeds()
    await app.settles(3)
    assert "Requests to Service web-" in await app.event("HandoverNoReplacement")


async def test_the_version_that_works_is_surged_past_a_stalled_rollout(site):
    app = await site.app(nodes=4)
    await app.roll("never")
    await eventually(lambda: has_versions(app, None, "never"))
    await site.cluster.cordon(app.node)
    await app.held()
    await app.gone()
    assert await has_versions(app, None, "never")
    assert await app.endpoints() == 1


async def has_versions(app, *versions):
    return sorted(str(version_of(pod)) for pod in await app.pods()) == sorted(map(str, versions))


async def test_an_eviction_that_nobody_retries_is_finished_and_blocks_no_drain(site):
    app = await site.app(replicas=3, nodes=5)
    await app.budget(1, maxUnavailable=1)
    first, second, _ = app.first
    await app.held(first)
    await site.kubectl("drain", app.first[second]).succeeds()
    assert not {first, second}.intersection(await app.settles(3))


async def test_a_descheduler_that_asks_for_each_pod_moves_one(site):
    app = await site.app(replicas=4, nodes=5, notice="5m")
    for name in app.first:
        await app.held(name)
    assert len(await app.phases()) == 1
    await site.cluster.annotate("web", {"lbsync.io/notice-time": "0s"}, app.namespace)
    await app.gone()
    assert set(app.first).difference(await app.settles(4)) == {app.pod}


async def test_a_rollback_does_not_wait_for_a_provider_whose_writes_fail(site):
    app = await site.app(replicas=2, nodes=4, strategy={"rollingUpdate": {"maxSurge": 2}})

    async def refuse(request):
        return web.Response(status=500) if request.method != "GET" else None

    site.hook.before = refuse
    try:
        await app.roll()
        await app.rolled_out(2)
    finally:
        site.hook.before = None
    assert "traffic has moved" in await app.event("HandoverReleased")


async def test_an_isolated_pod_goes_once_a_fix_has_rolled_out(site):
    app = await held_for_health(site, nodes=4)
    await app.budget(0, minAvailable=2)
    app.set_health(app.spare, "healthy")
    await app.waits_for("PodDisruptionBudget web")
    assert (await app.mark())["isolation"]
    await app.roll()
    await app.rolled_out(1)


@pytest.mark.parametrize("parts", [["labels"], ["annotations"], ["labels", "annotations"]])
async def test_an_isolated_pod_whose_mark_is_removed_does_not_leak(site, parts):
    app = await held_for_health(site)
    await site.cluster.patch(
        "Pod", app.pod, {"metadata": {part: {NAMES.mark: None} for part in parts}}, app.namespace
    )
    app.set_health(app.spare, "healthy")
    assert await app.settles(1) != [app.pod]


async def test_a_percentage_of_any_length_ends_no_process(site):
    app = await site.app(replicas=2)
    await app.change(strategy={"rollingUpdate": {"maxSurge": "9" * 400 + "%"}})
    await app.evicted()
    assert site.controller.running
    assert await app.event("HandoverReleased")


async def test_a_policy_that_refuses_every_update_of_the_pod_is_reported(site):
    app = await site.app()
    refusing = {
        "name": "refuse.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await site.cluster.create(
        {"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "refuse"}, "webhooks": [refusing]}
    )

    async def says_so():
        return "not working: cannot patch pods" in (await app.ask(dry_run=True))[1]

    await eventually(says_so)
    assert (await app.ask())[0] == 201
    assert "refuse.example.com" in await app.event("HandoverFailed")


async def test_a_replica_set_is_done_with_the_pods_that_drain(site):
    """Otherwise it repeats each refused deletion at every sync, and slows every other ReplicaSet down."""
    app = await site.app(replicas=12, nodes=2, together=True, policy="Cluster", notice="5m")
    await site.run("--kube-proxy-lag=5m")
    await app.change(replicas=2)
    await becomes(app.phases, ["drain"] * 10)

    async def counted():
        return (await site.cluster.list("ReplicaSet", app.namespace))[0]["status"]["replicas"]

    await becomes(counted, 2)
    pods = await app.pods()
    assert sum("activeDeadlineSeconds" in pod["spec"] for pod in pods) == 10
    assert all(map(is_ready, pods))
    await site.run()
    await app.settles(2)
