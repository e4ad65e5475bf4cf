"""Cases whose times are too long for a test against real controllers."""

import asyncio
from unittest import mock

from lbsync.core.handover.facts import is_going
from lbsync.core.handover.mark import Phase
from lbsync.kube.access import ApiError
from tests.lab.objects import EXCLUDE
from tests.simulation.clock import run_on_virtual_time
from tests.simulation.handover import drainers
from tests.simulation.handover.controllers import APP, workload
from tests.simulation.handover.kubernetes import BAD
from tests.simulation.handover.replicas import Api
from tests.simulation.handover.site import Setup, running

AWS = {"notice": 60, "start": 60, "claimed_start": 300, "stop": 120, "timeout": 600}


def played(**setup):
    """Runs the test on virtual time, with a site that serves. It must break no promise."""

    def decorate(test):
        async def play():
            async with running(Setup(**setup)) as site:
                await test(site)
                assert site.judge.broken == []

        return lambda: run_on_virtual_time(play())

    return decorate


async def drain(site, tool="kubectl"):
    """Of the first pod's node. Returns how long it took."""
    began = site.store.now
    await drainers.drain(site.kubernetes, site.kubernetes.pods()[0].node, tool)
    return site.store.now - began


@played(nodes=6, **AWS)
async def test_with_the_times_of_aws_three_replicas_roll_out_within_helms_five_minutes(site):
    site.change(revision="2")
    assert await site.until(site.controller.has_rolled_out) < 300
    assert site.judge.losses == 0


@played(nodes=6, services=("local",), notice=60, start=60, timeout=600)
async def test_so_they_do_behind_an_nlb_that_lbsync_does_not_write(site):
    site.change(revision="2")
    assert await site.until(site.controller.has_rolled_out) < 300
    assert site.judge.losses == 0


@played(**AWS)
async def test_a_drain_that_cluster_autoscaler_gives_up_is_finished(site):
    pod = site.kubernetes.pods()[0]
    site.spawn(drainers.drain(site.kubernetes, pod.node, "cluster-autoscaler"))
    await drainers.gone(site.store, pod)
    assert not site.store.get("Node", pod.node).cordoned
    assert site.said("HandoverUndone") == []


@played(services=("owned",), hold_nodes=True, timeout=600)
async def test_a_node_that_cannot_leave_its_pool_is_held_once_however_long_the_drainer_rests(site):
    site.provider.failing = {"writes"}
    assert 600 <= await drain(site, "OpenShift") < 1000
    assert len(site.said("HandoverTimedOut")) == 1


@played(replicas=1, quota=1)
async def test_a_lone_pod_that_keeps_its_replacement_out_of_the_quota_goes_after_30_seconds(site):
    owners = []
    site.store.on("Pod", lambda pod, _: pod and pod.terminating and owners.append(pod.controller.kind))
    assert 30 <= await drain(site) < 40
    assert set(owners) == {"ReplicaSet"}  # so that its end wakes the ReplicaSet, which has backed off
    assert "Requests to Service web0 will fail" in site.said("HandoverNoReplacement")[0]


@played(replicas=1, max_unavailable=1, timeout=600)
async def test_the_last_pod_waits_for_a_replacement_that_does_not_start_and_names_it(site):
    (pod,) = site.kubernetes.pods()
    site.change(revision=BAD)
    assert await site.until(lambda: site.said("HandoverNoReplacement")) <= 31
    (replacement,) = [each.name for each in site.kubernetes.pods() if each.uid != pod.uid]
    assert f"pod {replacement} (ImagePullBackOff)" in site.said("HandoverNoReplacement")[0]
    assert site.store.get("Pod", pod.name).mark.obstacle == f"pod/{replacement}"
    # It ends before the Deployment's progress deadline, which is as long as the time-out.
    assert 500 < await site.until(lambda: site.said("HandoverTimedOut")) < 560


@played(replicas=1, nodes=1, apart=True, max_unavailable=1)
async def test_a_rollout_whose_new_pod_needs_the_place_of_the_old_one_ends(site):
    site.change(revision="2")
    assert await site.until(site.controller.has_rolled_out) < 45


@played(replicas=1, max_surge=0, max_unavailable=1)
async def test_one_replica_that_may_not_run_twice_is_not_held(site):
    site.change(revision="2")
    await site.until(site.controller.has_rolled_out)
    assert site.controller.refusals == 0


@played(kind="Rollout", replicas=1)
async def test_a_replica_set_at_zero_is_held_for_its_successor_but_not_for_nothing(site):
    site.change(revision="2")
    await site.until(site.controller.has_rolled_out)
    refusals = site.controller.refusals
    assert refusals and site.judge.losses == 0
    site.change(replicas=0)
    await site.until(site.controller.has_rolled_out)
    assert site.controller.refusals == refusals


@played(services=("local",), notice=60)
async def test_the_kubelet_ends_an_isolated_pod_if_lbsync_is_gone_for_good(site):
    site.change(replicas=2)
    await site.until(
        lambda: any(pod.mark and pod.mark.phase is Phase.DRAIN for pod in site.kubernetes.pods())
    )
    site.lbsync.kill(standby_too=True)
    await asyncio.sleep(site.timeout + 5)
    assert sorted(pod.finished for pod in site.kubernetes.pods()) == [False, False, True]
    site.lbsync.start()
    await site.until(lambda: len(site.kubernetes.pods()) == 2)


@played(replicas=3, nodes=2, services=("local",))
async def test_a_pod_is_not_shown_as_terminating_beside_one_that_has_just_exited(site):
    """kube-proxy would fall back to both."""
    pods = site.kubernetes.pods()
    first, second = [pod for pod in pods if sum(each.node == pod.node for each in pods) == 2]
    site.store.change("Node", first.node, cordoned=True)
    site.traffic.proxy_lag, site.kubernetes.report_lag = 0.1, 0.9
    await site.kubernetes.evict(first.name)
    while not site.store.get("Pod", first.name).terminating:
        await asyncio.sleep(0.01)
    await site.kubernetes.evict(second.name)
    await asyncio.sleep(0.4)
    assert site.store.get("Pod", second.name).mark.gate == "neighbours_stopped"
    await drainers.gone(site.store, second)


@played(replicas=2, nodes=3, services=("local",), notice=20, start_seconds=60)
async def test_nor_beside_one_that_is_deleted_as_it_starts(site):
    """That one may turn ready while it terminates, and then exit."""
    kubernetes, pod = site.kubernetes, site.kubernetes.pods()[0]
    kubernetes.late_starts = 1
    await kubernetes.evict(pod.name)
    await site.until(lambda: site.store.get("Pod", pod.name).mark.shown_at)
    kubernetes.create(workload("StatefulSet", "other", APP), "late", APP, pod.node)
    assert await kubernetes.evict("late") == 201
    await drainers.gone(site.store, pod)
    assert site.judge.losses == 0


@played()
async def test_the_node_leaves_the_pool_before_the_pod_is_shown_as_terminating(site):
    """Calico's eBPF mode drops the traffic of a terminating endpoint."""
    pod, (balancer,), seen = site.kubernetes.pods()[0], site.traffic.balancers.values(), []
    site.store.on("EndpointSlice", lambda _, piece: piece.shown and seen.append(pod.node in balancer.members))
    await drain(site)
    assert seen and not any(seen)


@played(replicas=1, budget=("min_available", 1), services=("local",), notice=20)
async def test_the_kubelet_gets_no_deadline_for_a_pod_that_a_budget_covers(site):
    (pod,) = site.kubernetes.pods()
    site.spawn(drain(site))
    await site.until(lambda: site.said("HandoverDraining"))
    held = site.store.get("Pod", pod.name)
    assert held.mark.isolation and not held.expires


@played(budget=("min_available", 2), services=("local",), notice=20)
async def test_a_pod_returns_to_service_if_its_budget_tightens_while_it_drains(site):
    pod, other, _ = site.kubernetes.pods()
    await site.kubernetes.evict(pod.name)
    await site.until(lambda: site.said("HandoverDraining"))
    site.judge.excuse()
    site.kubernetes.stop(other)
    assert await site.until(lambda: site.said("HandoverInterrupted")) < 60
    assert "no longer allows" in site.said("HandoverInterrupted")[0]


@played(replicas=5, nodes=6, max_surge=0, max_unavailable=1, budget=("max_unavailable", 1), **AWS)
async def test_waiting_for_a_budget_does_not_use_up_the_time_to_drain(site):
    nodes = {pod.node for pod in site.kubernetes.pods()}
    await asyncio.gather(*(drainers.drain(site.kubernetes, node, "kubectl") for node in sorted(nodes)[:5]))
    assert site.said("HandoverTimedOut") == []


@played(kind="DaemonSet", replicas=5, nodes=5, max_surge=0, max_unavailable=2, services=("local",))
async def test_a_bad_rollout_of_a_daemon_set_takes_no_more_than_may_be_unavailable(site):
    site.change(revision=BAD)
    await asyncio.sleep(600)
    assert sum(pod.working for pod in site.kubernetes.pods()) == 3


@played(kind="DaemonSet", replicas=3, nodes=3, max_surge=0, max_unavailable=1, services=("local",))
async def test_nothing_wakes_a_daemon_set_just_before_its_pod_is_deleted(site):
    """It would ask for any pod, and get that one too if lbsync died before it answered."""
    phases = set()
    site.store.on("Pod", lambda _, pod: pod and pod.mark and phases.add(pod.mark.phase))
    site.change(revision="2")
    await site.until(site.controller.has_rolled_out)
    assert phases == {Phase.WAIT, Phase.DRAIN}
    assert len(site.said("HandoverReleased")) == 3


@played(kind="StatefulSet", services=("local",))
async def test_if_lbsync_may_not_delete_a_pod_its_controller_may(site):
    with mock.patch.object(Api, "delete", side_effect=ApiError("a policy forbids it", 403)):
        site.change(revision="2")
        assert await site.until(site.controller.has_rolled_out) < site.timeout
    assert len(site.said("HandoverReleased")) == 3


@played(replicas=4, services=("local",))
async def test_a_new_pod_beside_one_that_drains_keeps_its_node_serving(site):
    site.change(revision="2")
    await site.until(lambda: len(site.said("HandoverReleased")) == 4)
    assert site.said("HandoverInterrupted") == []


async def fewest_serving(site, seconds):
    counts, pods = [], site.kubernetes.pods
    site.store.on("Pod", lambda *_: counts.append(sum(pod.working and not is_going(pod) for pod in pods())))
    await asyncio.sleep(seconds)
    return min(counts)


@played(kind="StatefulSet", services=("local",), notice=30, start_seconds=20)
async def test_a_rollback_takes_no_second_pod_of_a_stateful_set(site):
    site.change(revision="2")
    await site.until(lambda: len(site.said("HandoverDraining")) == 2)
    site.change(revision="1")
    assert await fewest_serving(site, 200) == 2
    assert site.controller.has_rolled_out()


@played(kind="StatefulSet", services=("local",), notice=30, start_seconds=20)
async def test_nor_does_a_rollout_during_an_eviction(site):
    await site.kubernetes.evict("web-0")
    await site.until(lambda: site.said("HandoverDraining"))
    site.change(revision="2")
    assert await fewest_serving(site, 300) == 2
    assert site.controller.has_rolled_out()


@played(kind="StatefulSet", replicas=2, services=("local",))
async def test_a_pod_that_lingers_after_a_scale_down_is_no_replacement_to_wait_for(site):
    site.judge.excuse()
    with mock.patch.object(site.kubernetes, "_end", site.kubernetes.stop):
        site.change(replicas=1)
        await site.until(lambda: site.store.get("Pod", "web-1").terminating)
    site.judge.excuse()
    assert await drain(site) < 10


@played(replicas=1, budget=("min_available", 1), services=("local",))
async def test_a_pod_that_is_ready_again_is_drained_after_all(site):
    (pod,) = site.kubernetes.pods()
    site.kubernetes.start_seconds = 40
    draining = site.spawn(drain(site))
    await site.until(lambda: site.said("HandoverSurging"))
    site.judge.excuse()
    site.kubernetes.stop(pod)
    await site.until(lambda: site.said("HandoverReleased"))
    site.kubernetes.start(pod)
    await draining
    assert site.said("HandoverDraining") and site.judge.losses == 1


@played(replicas=2, nodes=2, apart=True, max_surge=0, max_unavailable=1, services=("local",), notice=100)
async def test_an_isolated_pod_that_is_in_the_way_goes_before_the_progress_deadline(site):
    site.store.change("Deployment", "web", progress_deadline=60)
    site.change(revision="2")
    with mock.patch.object(site.judge, "_break"):
        assert 50 < await site.until(lambda: site.said("HandoverTimedOut")) < 60


@played(replicas=2, nodes=4, services=("local",), notice=100, timeout=600)
async def test_a_moment_without_room_does_not_shorten_a_hold(site):
    site.store.change("Deployment", "web", progress_deadline=60)
    site.change(revision="2")
    await site.until(lambda: any(pod.labels["revision"] == "2" for pod in site.kubernetes.pods()))
    for node in "abcd":
        site.store.change("Node", node, cordoned=True)
    await site.until(lambda: site.said("HandoverDraining"))
    assert any(pod.state == "Unschedulable" for pod in site.kubernetes.pods())
    for node in "abcd":
        drainers.uncordon(site.store, node)
    await site.until(site.controller.has_rolled_out)
    assert site.said("HandoverTimedOut") == []


@played(replicas=1, budget=("min_available", 1), services=("local",))
async def test_a_surged_pod_that_gets_no_traffic_opens_no_budget(site):
    (pod,) = site.kubernetes.pods()
    await asyncio.sleep(600)  # of two pods of about the same age, a ReplicaSet deletes either
    for node in set("abcd") - {pod.node}:
        site.store.change("Node", node, labels={EXCLUDE: "true"})
    draining = site.spawn(drain(site))
    await asyncio.sleep(3 * site.timeout)
    assert site.said("HandoverSurging") and not draining.done()
    assert site.store.get("Pod", pod.name).working


BUDGETED = {"kind": "StatefulSet", "nodes": 5, "apart": True, "budget": ("max_unavailable", 1)}


async def blocked_drain(site):
    """Returns the pod that has used up the budget, the pod that is to go, and the drain."""
    sick, pod, _ = site.kubernetes.pods()
    site.judge.excuse()
    site.kubernetes.stop(sick)
    await asyncio.sleep(40)
    draining = site.spawn(drainers.drain(site.kubernetes, pod.node, "kubectl"))
    await asyncio.sleep(20)
    return sick, pod, draining


@played(**BUDGETED, hold_nodes=True, stop=20)
async def test_waiting_for_a_budget_does_not_use_up_a_nodes_hold(site):
    sick, pod, draining = await blocked_drain(site)
    await asyncio.sleep(2.5 * site.timeout)
    assert site.store.get("Pod", f"sentinel-{pod.node}")
    site.kubernetes.start(sick)
    await draining
    site.judge.node_drained(pod.node)
    assert site.said("HandoverTimedOut") == []


@played(**BUDGETED, hold_nodes=True)
async def test_a_drain_that_is_given_up_takes_no_traffic_from_a_pod_that_its_budget_protects(site):
    _, pod, draining = await blocked_drain(site)
    draining.cancel()
    await asyncio.sleep(400)
    assert all(pod.node in each.receiving() for each in site.traffic.balancers.values())


@played(**BUDGETED, services=("local",), timeout=600)
async def test_an_uncordon_calls_off_an_eviction_that_was_let_go_but_that_a_budget_refuses(site):
    _, pod, draining = await blocked_drain(site)
    site.store.change("Service", "web0", annotations={"lbsync.io/handover": "off"})
    await site.until(lambda: site.said("HandoverReleased"))
    draining.cancel()
    drainers.uncordon(site.store, pod.node)
    assert await site.until(lambda: not site.store.get("Pod", pod.name).mark) < 10


@played(kind="DaemonSet", nodes=3, max_surge=0, max_unavailable=1, hold_nodes=True)
async def test_a_rollout_does_not_bring_a_drained_node_back(site):
    (balancer,) = site.traffic.balancers.values()
    await drainers.drain(site.kubernetes, "a", "kubectl")
    with mock.patch.object(balancer, "add", wraps=balancer.add) as add:
        site.change(revision="2")
        await site.until(site.controller.has_rolled_out)
    assert mock.call("a") not in add.call_args_list


@played(kind="StatefulSet", nodes=5, apart=True, services=("local",), notice=4, start_seconds=0.5)
async def test_a_drain_during_a_rollout_does_not_evict_the_next_pod_of_that_name(site):
    pod, uids = site.store.get("Pod", "web-2"), set()
    site.store.on("Pod", lambda _, each: each and each.name == pod.name and uids.add(each.uid))
    site.change(revision="2")
    await asyncio.sleep(0.5)
    await drainers.drain(site.kubernetes, pod.node, "kubectl")
    await site.until(site.controller.has_rolled_out)
    await asyncio.sleep(100)
    assert len(uids) == 2


@played(replicas=2, services=("local",), notice=60)
async def test_only_a_lasting_refusal_by_the_api_server_lets_pods_go(site):
    """One that starts refuses everyone for a moment."""
    await site.kubernetes.evict(site.kubernetes.pods()[0].name)
    await site.until(lambda: site.said("HandoverDraining"))
    refusal = mock.patch("lbsync.engine.handover.namespace.first_problem", return_value="missing permission")
    with refusal:
        site.store.change("Deployment", "web", min_ready=1)
        await asyncio.sleep(10)
    await asyncio.sleep(2)
    assert site.said("HandoverFailed") == []
    site.judge.excuse()
    with refusal, mock.patch.object(site.judge, "_break"):
        site.store.change("Deployment", "web", min_ready=0)
        assert 20 <= await site.until(lambda: site.said("HandoverFailed")) < 25


@played(replicas=3, services=("local",), notice=20)
async def test_a_scale_down_during_a_drain_is_not_called_off(site):
    site.spawn(drain(site))
    await site.until(lambda: site.said("HandoverDraining"))
    site.change(replicas=2)
    await site.until(site.controller.has_rolled_out)
    assert site.said("HandoverUndone") == []


@played(replicas=1, budget=("min_available", 2))
async def test_there_is_no_surge_that_cannot_open_the_budget(site):
    assert await site.kubernetes.evict(site.kubernetes.pods()[0].name) == 429
    assert site.said("HandoverStarted") == []


@played(kind="DaemonSet", replicas=1, hold_nodes=True)
async def test_the_only_host_of_a_service_is_held_for_30_seconds(site):
    site.judge.excuse()
    assert 30 <= await drain(site) < 40
    assert "the only host of shop/web0" in site.said("HandoverNoReplacement")[0]


@played(stop=5)
async def test_a_release_that_cuts_open_connections_says_so(site):
    (balancer,) = site.traffic.balancers.values()
    balancer.busy = True
    assert 5 + 15 <= await drain(site) < 30
    assert "were still open" in site.said("HandoverReleased")[0]


@played(replicas=2, services=("local",), notice=20)
async def test_a_bug_lets_the_pods_go_and_ends_no_process(site):
    site.judge.excuse()
    pod = site.kubernetes.pods()[0]
    await site.kubernetes.evict(pod.name)
    with mock.patch("lbsync.core.handover.services.balancer_times", side_effect=OverflowError):
        assert await site.until(lambda: site.store.get("Pod", pod.name) is None) < 40
    assert "OverflowError" in site.said("HandoverFailed")[0]
    assert not any(replica.task.done() for replica in site.lbsync.replicas)
