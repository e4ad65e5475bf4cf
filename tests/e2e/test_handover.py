"""Handover against the real API server, controllers, scheduler and kubectl. tests/traffic adds requests."""

import asyncio
import json
import shutil
import ssl
import time

import aiohttp
import pytest

from lbsync.app.rights import Need
from tests.e2e.handover_site import NAMES, held_for_health, rights
from tests.lab import objects
from tests.lab.command import lbsync
from tests.lab.processes import becomes, eventually, free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")
COST = "controller.kubernetes.io/pod-deletion-cost"
NO_SURGE = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
SHOWN = False, True, True


async def test_kubectl_drain_of_a_lone_replica_waits_for_a_healthy_replacement(site):
    app = await site.app()
    await app.budget(0, minAvailable=1)
    app.set_health(app.spare, "unhealthy")
    drain = site.kubectl("drain", app.node)
    await app.waits_for("to pass its health check")
    isolated = (await app.get())["metadata"]
    assert [owner["kind"] for owner in isolated["ownerReferences"]] == ["Deployment"]
    assert isolated["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "true"
    assert app.node in app.members()
    assert await site.controller.metric('lbsync_handovers{kind="pod",phase="wait"}') == 1

    app.set_health(app.spare, "healthy")
    await app.gone()
    assert app.node not in app.members()
    assert f"pod {app.namespace}/{app.pod} is held, waiting for another" in await drain.succeeds()
    assert await app.settles(1) != [app.pod]
    for reason in ("HandoverStarted", "HandoverSurging", "HandoverDraining", "HandoverReleased"):
        assert await app.event(reason) == f"Pod {app.pod}: {await app.event(reason, 'Pod')}"


async def rolls_out(site):
    app = await site.app()
    app.set_health(app.spare, "unhealthy")
    await app.roll()
    await app.waits_for("to pass its health check")
    assert int((await app.get())["metadata"]["annotations"][COST]) < -1000
    app.set_health(app.spare, "healthy")
    assert await app.settles(1) != [app.pod]
    assert app.node in await app.event("HandoverDraining")
    await becomes(app.members, set(app.nodes))


async def test_a_rollout_holds_the_old_pod_and_returns_its_node(site):
    await rolls_out(site)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
@pytest.mark.parametrize(("policy", "notice"), [("Local", None), ("Local", "300ms"), ("Cluster", "5m")])
async def test_every_kind_rolls_out_behind_any_load_balancer(site, kind, policy, notice):
    """Behind a Cluster Service the node does not change, so the load balancer is not waited for."""
    app = await site.app(
        kind=kind, replicas=2, nodes=2 if kind == "DaemonSet" else 3, policy=policy, notice=notice
    )
    await app.roll()
    await app.rolled_out(2)
    released = [
        each["pod"]
        for each in site.controller.records("handover.step")
        if each["namespace"] == app.namespace and each["reason"] == "HandoverReleased"
    ]
    assert sorted(released) == sorted(app.first)


async def test_a_held_pod_is_shown_as_terminating_and_comes_back_if_the_others_fail(site):
    app = await site.app(replicas=2, notice="5m")
    _, other = app.first
    await app.held()
    await becomes(app.conditions, SHOWN)
    await app.waits_for("the load balancer to notice, which takes 5m")
    site.unready.add(app.namespace)
    await site.cluster.delete("Pod", other, app.namespace)
    await becomes(app.conditions, (True, True, False))
    assert "stays in service" in await app.event("HandoverInterrupted")
    site.unready.clear()
    await becomes(app.conditions, SHOWN)
    await site.cluster.annotate("web", {"lbsync.io/notice-time": "0s"}, app.namespace)
    await app.gone()
    await app.settles(2)


async def test_a_daemon_set_has_only_as_many_pods_held_as_may_be_unavailable(site):
    app = await site.app(kind="DaemonSet", replicas=4, nodes=4, notice="5m")
    await app.roll()
    await becomes(app.phases, ["drain"])
    for name in app.first:  # each change wakes the controller, which then asks for any pod
        await site.cluster.patch("Pod", name, {"metadata": {"labels": {"woken": "true"}}}, app.namespace)

    async def asked_for_another():
        events = await site.cluster.list("Event", app.namespace)
        return any("the handover of" in each["message"] for each in events)

    await eventually(asked_for_another)
    assert await app.phases() == ["drain"]
    await site.cluster.annotate("web", {"lbsync.io/notice-time": "0s"}, app.namespace)
    await app.rolled_out(4)


async def test_a_late_eviction_does_not_mark_the_next_pod_of_that_name(site):
    app = await site.app(kind="StatefulSet", replicas=2)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": app.pod}}
    url = f"/api/v1/namespaces/{app.namespace}/pods/{app.pod}/eviction"
    async with site.cluster.session.post(
        url, json=eviction | {"deleteOptions": {"preconditions": {"uid": "old"}}}
    ) as reply:
        assert reply.status == 409
    assert await app.mark() == {}


async def test_lbsyncs_own_eviction_has_the_grace_period_that_was_asked_for(site):
    app = await site.app(replicas=2)

    async def grace_period():
        async for _, pod in site.cluster.watch("Pod", app.namespace):
            if seconds := pod["metadata"].get("deletionGracePeriodSeconds"):
                return seconds

    seen = asyncio.create_task(grace_period())
    await site.kubectl("drain", app.node, "--grace-period=600").succeeds()
    assert await seen == 600


async def test_a_departing_host_leaves_without_the_removal_delay(site):
    app = await site.app(replicas=2)
    await site.cluster.set_taints(app.node, objects.AUTOSCALER)
    await app.held()
    await app.gone()
    assert app.node not in app.members()


async def test_a_dry_run_says_what_would_happen_and_changes_nothing(site):
    app = await site.app()
    before = await app.get()
    status, said = await app.ask(dry_run=True)
    assert status == 201
    assert f"lbsync handover: pod {app.namespace}/{app.pod} would be held" in said
    assert "would be held" in await site.kubectl("drain", app.node, "--dry-run=server").succeeds()
    assert await app.get() == before


async def test_a_request_without_the_token_or_with_a_bad_body_changes_nothing(site):
    app = await site.app()
    before, token = await app.get(), (site.secrets / "token").read_text().strip()
    request = {"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "subResource": "eviction"}
    review = {"request": request | {"namespace": app.namespace, "name": app.pod}}
    trusting = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=site.secrets / "tls.crt"))
    async with aiohttp.ClientSession(f"https://127.0.0.1:{site.port}", connector=trusting) as session:

        async def status(path, **body):
            async with session.post(path, **body) as response:
                return response.status

        for wrong in ("/", "/admit/", f"/admit/{token[:-1]}", f"/admit/{token}0", "/admit/%C3%A9%FF"):
            assert await status(wrong, json=review) == 404
        for body in (b"", b"{}", b"\xff", b'{"request": {"uid": "\xff"}}', b"[" * 100_000):
            assert await status(f"/admit/{token}", data=body) == 400
        assert await status(f"/admit/{token}", data=b" " * (1 << 20) * 9) == 413
        assert await app.get() == before
        assert await status(f"/admit/{token}", json=review) == 200
    await app.gone()
    assert token not in site.controller.output()


async def test_two_drains_of_a_stateful_set_take_turns(site):
    app = await site.app(replicas=2, nodes=4, kind="StatefulSet")
    app.set_health(app.spare, "unhealthy")
    await asyncio.gather(*map(site.cluster.cordon, app.first.values()))
    await asyncio.gather(*map(app.held, app.first))
    await becomes(app.phases, ["finish", "wait"])
    phases = {(await app.mark(name))["phase"]: name for name in app.first}
    await app.evicted(phases["finish"])
    await app.waits_for("to pass its health check", phases["wait"])
    assert app.first[phases["wait"]] in app.members()
    app.set_health(app.spare, "healthy")
    await app.evicted(phases["wait"])
    await app.settles(2)


async def test_the_last_pod_waits_for_the_replacement_of_another_workloads(site):
    app = await site.app(kind="StatefulSet", nodes=4)
    other = objects.workload("web", "ReplicaSet", namespace=app.namespace, pod={"nodeName": app.spare[0]})
    await site.cluster.create(other)
    await becomes(app.endpoints, 2)
    (name,) = {pod["metadata"]["name"] for pod in await app.pods()} - {app.pod}
    site.unready.add(app.namespace)
    await site.cluster.cordon(app.node)
    await app.held(name)
    await app.held()
    await app.waits_for("to be ready")
    await becomes(app.phases, ["wait"])
    await app.stays(app.phases, ["wait"])
    site.unready.clear()
    await app.evicted()


async def test_a_budget_counts_the_pods_that_drain_already(site):
    app = await site.app(replicas=3, nodes=5, strategy=NO_SURGE, notice="5m")
    await app.budget(1, maxUnavailable=1)
    first, second, _ = app.first
    await asyncio.gather(*(site.cluster.cordon(app.first[name]) for name in (first, second)))
    await app.held(first)
    await app.held(second)
    await app.waits_for("PodDisruptionBudget web", second)
    assert await app.phases() == ["drain", "wait"]
    site.unready.add(app.namespace)
    await site.cluster.annotate("web", {"lbsync.io/notice-time": "0s"}, app.namespace)
    await app.gone(first)
    await app.waits_for("is ready", second)
    assert await app.conditions(second) == (True, True, False)
    site.unready.clear()
    await app.gone(second)
    await app.settles(3)


async def test_a_cluster_service_keeps_its_last_pod_and_its_pool(site):
    app = await site.app(replicas=2, policy="Cluster", annotations={"lbsync.io/cordoned-nodes": "keep"})
    first, second = app.first
    site.unready.add(app.namespace)
    await asyncio.gather(*map(site.cluster.cordon, app.first.values()))
    await app.held(first)
    await app.gone(first)
    await app.held(second)
    await app.waits_for("to be ready", second)
    site.unready.clear()
    await app.gone(second)
    assert app.members() == set(app.nodes)


async def test_a_budget_that_allows_none_gets_no_surge(site):
    app = await site.app()
    await app.budget(0, maxUnavailable=0)
    status, said = await app.ask()
    assert (status, "disruption budget" in said) == (429, True)
    assert await app.settles(1) == [app.pod]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"kind": "StatefulSet"}, "StatefulSet"),
        ({"strategy": NO_SURGE}, "maxSurge 0"),
        ({"annotations": {"lbsync.io/handover": "no-surge"}}, "no-surge"),
    ],
)
async def test_a_lone_pod_that_cannot_be_replaced_goes_at_once(site, options, why):
    app = await site.app(**options)
    status, said = await app.ask()
    assert (status, why in said) == (201, True)
    assert why in await app.event("HandoverNoReplacement")


async def test_a_single_writer_volume_and_a_selector_on_the_hash_forbid_a_surge(site):
    app = await site.app()
    labels = (await app.get())["metadata"]["labels"]
    await site.cluster.create(
        objects.service("canary", None, namespace=app.namespace, type="ClusterIP", selector=labels)
    )
    await app.evicted()
    assert "pod-template-hash" in await app.event("HandoverNoReplacement")

    app = await site.app()
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "namespace": app.namespace}
    await site.cluster.create({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await app.change(template={"spec": {"volumes": volumes, "nodeName": app.spare[0]}})
    await app.gone()
    (name,) = await app.settles(1)
    await app.evicted(name)
    assert "only one node can write" in await app.event("HandoverNoReplacement")


async def test_recreate_scaling_to_zero_and_deleting_a_workload_are_never_held(site):
    apps = await asyncio.gather(site.app(strategy={"type": "Recreate"}), site.app(), site.app())
    await apps[0].roll()
    await apps[1].change(replicas=0)
    await site.cluster.delete("Deployment", "web", apps[2].namespace)
    for app in apps:
        await app.gone()
        steps = site.controller.records("handover.step")
        assert (app.pod, "HandoverStarted") not in [(each["pod"], each["reason"]) for each in steps]


async def test_a_held_pod_goes_with_its_replicas_or_its_namespace_or_by_hand(site):
    apps = await asyncio.gather(*(held_for_health(site) for _ in range(3)))
    await site.cluster.delete("Namespace", apps[0].namespace)
    await apps[1].change(replicas=0)
    await site.cluster.delete("Pod", apps[2].pod, apps[2].namespace)
    for app in apps:
        await app.gone()


async def test_opted_out_paused_and_unready_are_never_held(site):
    off, paused, broken = await asyncio.gather(*(site.app() for _ in range(3)))
    await site.cluster.annotate("web", {"lbsync.io/handover": "off"}, off.namespace)
    await site.cluster.annotate("web", {"lbsync.io/paused": "true"}, paused.namespace)
    await site.cluster.set_ready(broken.node, "Unknown")
    for app in (off, paused, broken):

        async def would_go(app=app):
            return "would be let go" in (await app.ask(dry_run=True))[1]

        await eventually(would_go)
        assert await app.ask() == (201, "")


async def test_an_eviction_that_its_budget_forbids_is_called_off_when_nobody_asks(site):
    app = await site.app(replicas=2, strategy=NO_SURGE)
    await app.budget(0, minAvailable=2)
    await app.held()
    await app.waits_for("PodDisruptionBudget web")
    await app.edit_mark(asked=time.time() - 121)
    assert sorted(await app.settles(2)) == sorted(app.first)
    assert "forbids the eviction" in await app.event("HandoverUndone")


async def test_an_uncordon_gives_an_isolated_pod_back_but_does_not_turn_a_drain_back(site):
    waiting, draining = await held_for_health(site), await site.app(replicas=2, notice="5m")
    await site.cluster.cordon(draining.node)
    await draining.held()
    await becomes(draining.phases, ["drain"])
    await asyncio.gather(*(site.cluster.cordon(app.node, False) for app in (draining, waiting)))
    assert "was uncordoned" in await waiting.event("HandoverUndone")
    waiting.set_health(waiting.spare, "healthy")
    await waiting.settles(1)
    assert await draining.phases() == ["drain"]


async def test_a_deletion_is_undone_when_the_replicas_come_back(site):
    app = await site.app(replicas=2)
    await site.cluster.patch("Pod", app.pod, {"metadata": {"annotations": {COST: "-5"}}}, app.namespace)
    app.set_health(set(app.nodes) - {app.node}, "unhealthy")
    await app.change(replicas=1)
    await app.waits_for("to pass its health check")
    await app.change(replicas=2)
    await becomes(app.phases, [])
    assert (await app.get())["metadata"]["annotations"] == {COST: "-5"}


async def test_a_forged_mark_neither_frees_a_pod_nor_holds_it_for_longer(site):
    app = await site.app(replicas=2)
    app.set_health(set(app.nodes) - {app.node}, "unhealthy")
    now = time.time()
    forged = {"version": 2, "cause": "eviction", "since": now, "deadline": now + 1e9, "asked": now}
    await app.edit_mark(**forged, uid="another-pod", phase="finish", drains=["web"])
    await app.held()
    await app.waits_for("to pass its health check")
    assert app.node in app.members()
    await app.edit_mark(since=now - 601, deadline=now + 1e9, asked=now - 2)
    await app.evicted()


async def test_uninstalling_leaves_the_pods_that_have_the_traffic_and_no_trace(site):
    waiting, stray = await asyncio.gather(held_for_health(site), held_for_health(site))
    evicted, rolled = await asyncio.gather(site.app(replicas=2, notice="5m"), site.app(notice="5m"))
    await asyncio.gather(evicted.held(), rolled.roll())
    for app in (evicted, rolled):
        await becomes(app.conditions, SHOWN)
    await site.stop()
    stripped = {"metadata": {"labels": {NAMES.mark: None}, "annotations": {NAMES.mark: None}}}
    await site.cluster.patch("Pod", stray.pod, stripped, stray.namespace)
    done = await lbsync("uninstall", "--handover-only", "--yes", f"--kubeconfig={site.plane.kubeconfig}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [await app.settles(1) == [app.pod] for app in (waiting, stray, rolled)] == [True, True, False]
    assert sorted(await evicted.settles(2)) == sorted(evicted.first)


async def test_handovers_that_release_0_2_began_are_finished(site):
    isolated, draining, released = await asyncio.gather(
        held_for_health(site), site.app(replicas=2), site.app(replicas=2)
    )
    await site.stop()
    now, was = time.time(), await isolated.mark()
    common = {"version": 1, "cause": "eviction", "since": now, "deadline": now + 600, "asked": now}
    marks = {
        isolated: {"phase": "replace", "cordoned": True, "abandoned": True}
        | {key: was[key] for key in ("isolation", "replaced")},
        draining: {"phase": "drain", "drains": ["web"], "out_at": now},
        released: {"phase": "released", "drains": ["web"], "waiting_for": "the next request"},
    }
    for app, fields in marks.items():
        text = json.dumps(common | fields | {"uid": app.uids[app.pod]})
        change = {"metadata": {"labels": {NAMES.mark: "true"}, "annotations": {NAMES.mark: text}}}
        await site.cluster.patch("Pod", app.pod, change, app.namespace)
    isolated.set_health(isolated.spare, "healthy")
    await site.run()
    for app in marks:
        await app.gone()
        assert app.pod not in await app.settles(len(app.first))


async def test_with_lbsync_down_a_held_pod_goes(site):
    app = await held_for_health(site)
    site.controller.kill()
    assert (await app.ask())[0] == 201
    await app.settles(1)


async def test_a_pod_goes_at_the_deadline(bare_site):
    controller = await bare_site.run("--handover-timeout=2s")
    app = await bare_site.app(replicas=2)
    app.set_health(set(app.nodes) - {app.node}, "unhealthy")
    await app.held()
    await app.gone()
    assert "It may go after 2s" in await app.event("HandoverTimedOut")
    assert await controller.metric('lbsync_handover_timeouts_total{kind="pod"}') == 1


async def test_a_standby_answers_and_carries_on_when_the_leader_dies(bare_site):
    site = bare_site
    await site.stop()
    timing = {"lease-duration": "5s", "renew-deadline": "4s", "retry-period": "300ms"}
    election = "--leader-elect=true", *(f"--leader-elect-{name}={value}" for name, value in timing.items())
    leader = await site.launch(*election, port=free_port())
    await becomes(lambda: leader.metric("lbsync_leader"), 1)
    standby = await site.run(*election)
    app = await held_for_health(site)
    assert await app.event("HandoverStarted")
    assert await standby.metric("lbsync_leader") == 0
    leader.kill()
    app.set_health(app.spare, "healthy")
    await app.evicted()
    assert await app.event("HandoverReleased")
    await app.settles(1)


async def test_without_rights_on_pods_services_are_still_kept_in_step(bare_site):
    kubeconfig = await bare_site.account("no-pods", *rights(Need.PROVIDER))
    controller = await bare_site.run(
        kubeconfig=kubeconfig, says="not working: watch on pods: missing permission"
    )
    app = await bare_site.app()
    assert (await app.ask())[0] == 201
    assert await controller.metric("lbsync_handover_working") == 0
    assert (await controller.get("/readyz"))[0] == 200

    url = "/apis/rbac.authorization.k8s.io/v1/clusterroles/no-pods"
    rules = (await bare_site.cluster.request("GET", url))["rules"]
    more = {"apiGroups": ["*"], "verbs": ["get", "list", "watch", "patch"]}
    rules.append(more | {"resources": ["pods", "poddisruptionbudgets", "endpointslices"]})
    await bare_site.cluster.request("PATCH", url, {"rules": rules})
    await bare_site.answers("would be let go")
    app = await bare_site.app(replicas=2)
    await app.evicted()
    assert "missing permission to get replicasets" in await app.event("HandoverFailed")


async def test_with_no_provider_it_needs_no_right_on_services_and_writes_none(bare_site):
    kubeconfig = await bare_site.account("alone", *rights(Need.HANDOVER))
    controller = await bare_site.run(kubeconfig=kubeconfig, provider=False)
    app = await bare_site.app(notice="300ms")
    before = await bare_site.cluster.get("Service", "web", app.namespace)
    await app.roll()
    await app.rolled_out(1)
    assert "traffic has moved" in await app.event("HandoverReleased")
    assert await bare_site.cluster.get("Service", "web", app.namespace) == before
    assert "missing permission" not in controller.output()


async def test_without_the_webhook_for_slices_a_warning_says_so_and_no_pod_is_held_in_vain(site):
    app = await site.app(replicas=2, notice="5m")
    await site.cluster.delete("MutatingWebhookConfiguration", NAMES.configuration)

    async def says_so():
        return "not working: the API server does not reach" in (await app.ask(dry_run=True))[1]

    await eventually(says_so)
    await app.held()
    await app.gone()
    assert "webhook for EndpointSlices" in await app.event("HandoverFailed")
    await app.settles(2)
    await site.set_up()


async def test_the_certificate_and_the_token_rotate_without_a_restart(site):
    await site.set_up(site.folder / "next")
    (site.secrets / "tls.key").write_text("half written")
    await eventually(lambda: site.controller.records("handover.secrets_unusable"))
    shutil.copytree(site.folder / "next", site.secrets, dirs_exist_ok=True)
    await eventually(lambda: site.controller.records("handover.secrets_reloaded"))
    await site.answers("would be let go")
    assert await site.controller.metric("lbsync_handover_certificate_expiry_timestamp_seconds") > time.time()


async def test_a_rollout_is_held_when_controllers_have_accounts_of_their_own(site):
    site.restart_manager("--use-service-account-credentials")
    await rolls_out(site)
    for kind in ("StatefulSet", "DaemonSet"):
        app = await site.app(kind=kind, replicas=2, nodes=2)
        await app.roll()
        assert await app.event("HandoverReleased")
