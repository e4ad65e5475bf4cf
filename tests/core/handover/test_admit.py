import pytest
from msgspec.structs import replace

from lbsync.core.handover.admit import exemption, pods_ahead, request
from lbsync.core.handover.facts import Facts
from lbsync.core.handover.mark import Cause, Phase, new_mark
from lbsync.core.handover.model import TEMPLATE_HASH, OwnerReference, Pod, Workload
from lbsync.core.handover.services import ServiceView
from lbsync.core.model.objects import Endpoint, Node, Service
from lbsync.core.model.selectors import parse_selector

APP = {"app": "web"}


def owner(kind):
    return OwnerReference("apps/v1", kind, "web", kind, True)


def workload(kind, **fields):
    template = Pod(namespace="shop", name="", labels=APP)
    return Workload(
        kind=kind, name="web", uid=kind, selector=parse_selector("app=web"), template=template, **fields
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
