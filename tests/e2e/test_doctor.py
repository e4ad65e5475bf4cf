"""`lbsync doctor` and its placement model, held against the real DaemonSet controller."""

import json

import msgspec
import pytest

from lbsync.diagnose.doctor.placement import place
from lbsync.kube.resources.daemonsets import DAEMON_SETS
from lbsync.kube.resources.nodes import NODES
from tests.diagnose.placements import EVERYTHING, affinity, daemon_set, tainted, term
from tests.lab.cluster import path
from tests.lab.command import lbsync
from tests.lab.objects import service
from tests.lab.processes import becomes, eventually

BUILT_IN = ("not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
TAINTS = {
    "plain": (),
    "schedule": ("gpu=big:NoSchedule",),
    "execute": ("gpu=big:NoExecute",),
    "prefer": ("gpu=big:PreferNoSchedule",),
    "valueless": ("gpu:NoSchedule",),
    "two": ("gpu=big:NoSchedule", "edge:NoExecute"),
    "no-network": ("node.kubernetes.io/network-unavailable:NoSchedule",),
    "unready": ("node.kubernetes.io/not-ready:NoSchedule",),
    "lost": ("node.kubernetes.io/unreachable:NoSchedule",),
    "added": (
        *(f"node.kubernetes.io/{key}:NoExecute" for key in BUILT_IN[:2]),
        *(f"node.kubernetes.io/{key}:NoSchedule" for key in BUILT_IN[2:]),
    ),
}
LABELS = ({}, {"pool": "edge", "cores": "8"}, {"pool": "core", "cores": "many"}, {"pool": "", "cores": "2"})
PODS = {
    "bare": {},
    "host": {"hostNetwork": True},
    "everything": {"tolerations": EVERYTHING},
    "no-schedule": {"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]},
    "no-execute": {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]},
    "key": {"tolerations": [{"key": "gpu", "operator": "Exists"}]},
    "value": {"tolerations": [{"key": "gpu", "value": "big"}]},
    "no-value": {"tolerations": [{"key": "gpu"}]},
    **{
        name: {"tolerations": EVERYTHING, **pod}
        for name, pod in {
            "named": {"nodeName": "two"},
            "selector": {"nodeSelector": {"pool": "edge"}},
            "empty-value": {"nodeSelector": {"pool": ""}},
            "empty-term": {"affinity": affinity({})},
            "either": {"affinity": affinity({}, term("pool In core"), term("pool DoesNotExist"))},
            "both": {"affinity": affinity(term("pool NotIn edge", "cores Exists"))},
            "numbers": {"affinity": affinity(term("cores Gt 2", "cores Lt 10"))},
            "fields": {"affinity": affinity(term("metadata.name NotIn plain", kind="matchFields"))},
        }.items()
    },
}


@pytest.fixture(scope="module")
def daemon_set_controller(control_plane):
    process = control_plane.start_controllers("daemonset")
    yield
    process.kill()


def node_of(pod):
    """No scheduler runs, so it is read from the affinity that the controller gave the pod."""
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]


async def pods(cluster):
    """Pairs of DaemonSet and node."""
    alive = (pod for pod in await cluster.list("Pod") if "deletionTimestamp" not in pod["metadata"])
    return {(pod["metadata"]["labels"]["set"], node_of(pod)) for pod in alive}


async def bind_pods(cluster, *names):
    for pod in await cluster.list("Pod"):
        if node_of(pod) in names:
            name = pod["metadata"]["name"]
            binding = {"metadata": {"name": name}, "target": {"name": node_of(pod)}}
            await cluster.request("POST", path("Pod", f"{name}/binding", "kube-system"), binding)


async def settled(cluster):
    """The pods, once the controller has made every one that it wants."""

    async def counts_agree():
        sets = await cluster.list("DaemonSet")
        assert all(each["status"].get("observedGeneration") for each in sets)
        return sum(each["status"]["desiredNumberScheduled"] for each in sets) == len(await pods(cluster))

    await eventually(counts_agree, 120, 0.2)
    return await pods(cluster)


async def predicted(cluster, verdict):
    async def decoded(resource):
        return [resource.slim(msgspec.convert(i, resource.shape)) for i in await cluster.list(resource.kind)]

    sets, nodes = await decoded(DAEMON_SETS), await decoded(NODES)
    return {(each.name, node.name) for each in sets for node in nodes if getattr(place(each, node), verdict)}


async def put_taints(cluster, name, *taints):
    await cluster.patch("Node", name, {"spec": {"taints": tainted(name, *taints)["spec"]["taints"]}})


@pytest.mark.usefixtures("daemon_set_controller")
async def test_predictions_match_the_real_controller(cluster):
    for number, (name, taints) in enumerate(TAINTS.items()):
        await cluster.create(tainted(name, *taints, labels=LABELS[number % len(LABELS)]))
    await cluster.create(*(daemon_set(name, **pod) for name, pod in PODS.items()))
    placed = await settled(cluster)
    assert placed == await predicted(cluster, "starts")
    assert len(PODS) < len(placed) < len(PODS) * len(TAINTS) / 2

    await bind_pods(cluster, "prefer", "plain")
    await put_taints(cluster, "prefer", "late:NoSchedule")
    await put_taints(cluster, "plain", "late:NoExecute")
    staying = placed & await predicted(cluster, "stays")
    assert ("bare", "prefer") in staying
    assert ("bare", "plain") in placed - staying
    await becomes(lambda: pods(cluster), staying)


@pytest.mark.usefixtures("daemon_set_controller")
async def test_doctor_names_the_nodes_that_get_no_pod_and_its_fix_works(cluster):
    names = ("plain", "schedule", "execute")
    await cluster.create(
        *(tainted(name, *TAINTS[name]) for name in names),
        service("web", loadBalancerClass=None),
        daemon_set("kube-proxy"),
        daemon_set("calico-node", **PODS["no-schedule"]),
    )
    checks = {"kube-proxy": "kube-proxy", "calico-node": "network-plugin"}
    missing = {(each, name) for each in checks for name in names} - await settled(cluster)

    done = await lbsync("doctor", f"--kubeconfig={cluster.kubeconfig}", "-o", "json")
    assert done.returncode == 1, done.stderr
    found = {(each["check"], each["object"]) for each in json.loads(done.stdout)["findings"]}
    assert found == {(checks[each], f"Node/{name}") for each, name in missing}
    assert len(found) == 3

    for name in checks:
        change = {"spec": {"template": {"spec": {"tolerations": EVERYTHING}}}}
        await cluster.patch("DaemonSet", name, change, "kube-system")
    await becomes(lambda: pods(cluster), {(each, name) for each in checks for name in names})
    done = await lbsync("doctor", f"--kubeconfig={cluster.kubeconfig}")
    assert (done.returncode, done.stdout) == (0, "No problems found.\n")
