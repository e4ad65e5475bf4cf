import pytest
from msgspec.structs import replace

from lbsync.core.handover.admit import exemption, pods_ahead, request
from lbsync.core.handover.facts import Facts
from lbsync.core.handover.mark import Cause, Phase, new_mark
from lbsync.core.handover.model import TEMPLATE_HASH, OwnerReference, Pod, Workload
from lbsync.core.handover.services import ServiceView
from lbsync.core.handover.workloads import policy_for
from lbsync.core.model.objects import Endpoint, Node, Service
from lbsync.core.model.selectors import parse_selector

APP = {"app": "web"}


def owner(kind):
    return OwnerReference("apps/v1", kind, "web-1" if kind == "ReplicaSet" else "web", kind, True)


def workload(kind, **fields):
    template = Pod(namespace="shop", name="", labels=APP)
    return Workload(
        kind=kind,
        name=owner(kind).name,
        uid=kind,
        selector=parse_selector("app=web"),
        template=template,
        **fields,
    )


def pod(name, kind="ReplicaSet", **fields):
    usual = {"node": name, "labels": APP | {TEMPLATE_HASH: "1"}, "owners": (owner(kind),), "ready_since": 1.0}
    return Pod(namespace="shop", name=name, uid=name, **usual | fields)


def deletion(pods, *workloads, **facts):
    """Of the first pod."""
    endpoints = {each.name: Endpoint(each.name, each.node, each.working) for each in pods}
    service = ServiceView(
        service=Service(namespace="shop", name="web", local=True, selector=APP), endpoints=endpoints
    )
    nodes = {each.node: Node(name=each.node) for each in pods}
    known = {"pods": {each.name: each for each in pods}, "workloads": {each.key: each for each in workloads}}
    return request(
        pods[0], Cause.DELETION, Facts(now=1000, services=[service], nodes=nodes, **known, **facts)
    )


def deployment(replicas, of_old_template, **fields):
    old = workload("ReplicaSet", replicas=of_old_template, controller=owner("Deployment"))
    return old, workload("Deployment", replicas=replicas, **{"max_surge": 1} | fields)


def test_recreate_exempts_a_rollout_but_not_a_scale_down():
    pods = [pod("a"), pod("b")]
    assert "Recreate" in exemption(deletion(pods, *deployment(2, 0, recreate=True))).why
    assert exemption(deletion(pods, *deployment(1, 1, recreate=True))) is None


def test_recreate_isolates_no_pod_since_it_would_not_wait_for_that_one():
    held = deletion([pod("a"), pod("b")], *deployment(1, 1, recreate=True))
    assert "Recreate" in policy_for(held).why_no_isolation()


def test_a_scale_to_zero_is_held_for_a_canary_that_its_selector_matches_too():
    canary = pod("b", owners=(replace(owner("ReplicaSet"), name="canary-1", uid="canary"),))
    assert exemption(deletion([pod("a"), canary], *deployment(0, 0))) is None
    assert "scaled to zero" in exemption(deletion([pod("a"), pod("b")], *deployment(0, 0))).why


@pytest.mark.parametrize(
    ("ports", "takes_over_from"),
    [(("ssh",), []), ((), []), (("http",), [Cause.DELETION]), (("admin", "http", "ssh"), list(Cause))],
)
def test_a_pod_takes_over_only_with_the_same_ports_but_a_rollout_may_drop_one(ports, takes_over_from):
    held = deletion([pod("a"), pod("b")])
    service = replace(held.services[0], ports={"a": ("http", "admin"), "b": ports})
    found = [cause for cause in Cause if any(request(held.pod, cause, held.facts).others(service))]
    assert found == takes_over_from
    assert any(held.others(service, "b"))  # its node passes the check all the same


def test_a_daemon_sets_pod_that_has_ended_but_has_a_finalizer_delays_no_other():
    mark = new_mark("b", Cause.DELETION, 990, 600)
    pods = [pod("a", "DaemonSet"), pod("b", "DaemonSet", mark=mark, terminating=True, finished=True)]
    assert pods_ahead(deletion(pods, workload("DaemonSet", replicas=3, max_unavailable=1))) == []


def test_a_lone_pod_is_not_held_for_a_replacement_that_needs_its_disk():
    pods = [pod("a", claims=("data",)), pod("b", ready_since=None, created=999)]
    assert "only one node can write" in exemption(deletion(pods, *deployment(1, 0))).why
    assert exemption(deletion(pods, *deployment(1, 0), shared_claims={"data"})) is None


@pytest.mark.parametrize(
    ("daemon_set", "since", "ahead"),
    [
        ({"max_unavailable": 1}, 990, ["b"]),
        ({"max_unavailable": 2}, 990, []),
        ({"max_unavailable": 2, "unavailable": 1}, 990, ["b"]),
        ({"max_unavailable": 1, "misplaced": 1}, 990, []),
        ({"max_unavailable": 1, "node_selector": {"pool": "edge"}}, 990, []),
        ({"max_surge": 1}, 990, []),
        ({"max_unavailable": 1}, 1, []),  # it is stuck in Terminating
    ],
)
def test_a_daemon_sets_deletions_take_turns_only_where_it_would_ask_for_another_pod(daemon_set, since, ahead):
    mark = replace(new_mark("b", Cause.DELETION, since, 600), phase=Phase.FINISH)
    pods = [pod("a", "DaemonSet"), pod("b", "DaemonSet", mark=mark, terminating=True)]
    assert pods_ahead(deletion(pods, workload("DaemonSet", replicas=3, **daemon_set))) == ahead
