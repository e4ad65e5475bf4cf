"""Reading pods, Deployments and budgets as the API server sends them."""

import msgspec
import pytest

from lbsync.kube.resources.pods import pods_in
from lbsync.kube.resources.workloads import budgets_in, workloads_in


def read(resource, **fields):
    return resource.slim(msgspec.json.decode(msgspec.json.encode(fields), type=resource.shape))


def running(*command):
    return {"lifecycle": {"preStop": {"exec": {"command": command}}}}


@pytest.mark.parametrize(
    ("containers", "seconds", "hook"),
    [
        ([{}], 0, "NONE"),
        ([{"lifecycle": {"preStop": {"sleep": {"seconds": 7}}}}], 7, "SLEEP"),
        ([running("/bin/sleep", "12")], 12, "SLEEP"),
        ([running("/bin/sh", "-c", "sleep 5; nginx -s quit")], 0, "OTHER"),
        ([running("sh", "-c", "sleep 5 & exit")], 0, "OTHER"),
        ([{"lifecycle": {"preStop": {"httpGet": {"path": "/drain", "port": 80}}}}], 0, "OTHER"),
        ([running("sleep", "90")], 30, "SLEEP"),
        ([running("sleep", "9") | {"ports": [{"containerPort": 80}]}, {}], 0, "SLEEP"),
        ([running("sleep", "9"), running("drain")], 0, "OTHER"),
    ],
)
def test_pre_stop_is_the_time_that_every_container_sleeps(containers, seconds, hook):
    pod = read(pods_in("default", "mark"), spec={"containers": containers})
    assert (pod.pre_stop, pod.hook.name) == (seconds, hook)


@pytest.mark.parametrize(
    ("replicas", "surge", "unavailable", "expected"),
    [(10, "25%", "25%", (3, 2)), (1, "25%", "25%", (1, 0)), (1, 0, "25%", (0, 1)), (4, 2, 0, (2, 0))],
)
def test_a_rollouts_limits_are_rounded_as_kubernetes_does(replicas, surge, unavailable, expected):
    strategy = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
    workload = read(workloads_in("default", "Deployment"), spec={"replicas": replicas, "strategy": strategy})
    assert (workload.max_surge, workload.max_unavailable) == expected


@pytest.mark.parametrize(
    ("spec", "allows_none"),
    [
        ({"maxUnavailable": 0}, True),
        ({"maxUnavailable": "0%"}, True),
        ({"minAvailable": "100%"}, True),
        ({"minAvailable": 1}, False),
        ({"maxUnavailable": "1%"}, False),
    ],
)
def test_budgets_that_allow_none_at_any_size(spec, allows_none):
    assert read(budgets_in("default"), spec=spec).allows_none is allows_none


def test_an_empty_selector_covers_every_pod_and_a_missing_one_none():
    pod = read(pods_in("default", "mark"))
    assert read(budgets_in("default"), spec={"selector": {}}).covers(pod)
    assert not read(budgets_in("default"), spec={}).covers(pod)


def test_a_mark_counts_only_with_its_label():
    mark = {
        "version": 1,
        "uid": "u",
        "cause": "eviction",
        "phase": "replace",
        "since": 1,
        "deadline": 2,
        "asked": 1,
    }
    metadata = {"uid": "u", "annotations": {"mark": msgspec.json.encode(mark).decode()}}
    assert read(pods_in("default", "mark"), metadata=metadata).mark is None
    assert read(pods_in("default", "mark"), metadata=metadata | {"labels": {"mark": "true"}}).mark
