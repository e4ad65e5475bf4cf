"""Every kubectl command that lbsync prints, pasted into a shell with the real kubectl."""

import json
import re
import time

import pytest

from tests.diagnose.workloads import hooked, web, workload
from tests.e2e.asking import held_pod, in_this_process, kubectl_examples, paste, printed_commands
from tests.lab.objects import EXCLUDE, endpoint_slice, node, nodes, service
from tests.lab.versions import needs_1_30


@pytest.fixture
def ask(cluster):
    async def ask(*words):
        done = await in_this_process(*words, f"--kubeconfig={cluster.kubeconfig}")
        return done.stdout + done.stderr

    return ask


@pytest.fixture
def follow(cluster):
    async def follow(output, verb):
        [command] = [each for each in printed_commands(output) if f" {verb} " in each]
        return await paste(command, cluster.kubeconfig)

    return follow


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
@needs_1_30("the preStop sleep action")
async def test_the_patch_adds_the_hooks_and_ends_the_finding(cluster, ask, follow, kind):
    replicas = {} if kind == "DaemonSet" else {"replicas": 2}
    item = workload(kind, pod=hooked(None, None), **replicas)
    await cluster.create(*nodes("ab"), web(), endpoint_slice("web", "a", "b"), item)
    if kind == "DaemonSet":  # as its controller would
        await cluster.patch(kind, "web/status", {"status": {"desiredNumberScheduled": 2}})
    await follow(await ask("doctor"), "patch")

    pod = (await cluster.get(kind, "web"))["spec"]["template"]["spec"]
    assert [(each["image"], each["lifecycle"]) for each in pod["containers"]] == [
        ("web", {"preStop": {"sleep": {"seconds": 30}}})
    ] * 2
    assert pod["terminationGracePeriodSeconds"] == 330
    assert "pod-timing" not in await ask("doctor")
    assert kind == "DaemonSet" or "puts 0 of 1 Service at risk" in await ask("preflight", "a")


async def test_the_ways_out_of_a_pool_and_back(cluster, ask, follow):
    async def is_a_backend(name):
        return "default/web unknown Eligible" in " ".join((await ask("explain", f"node/{name}")).split())

    others = *nodes("b", cordoned=True), *nodes("c"), *nodes("d", labels={EXCLUDE: "false"})
    await cluster.create(*nodes("a", cordoned=True), *others, web(), endpoint_slice("web", "a", "c", "d"))
    await follow(await ask("explain", "node/b"), "uncordon")
    assert await is_a_backend("b")

    await follow(await ask("explain", "node/a", "--exclusion-label=ignore"), "taint")
    assert "a no Departing" in " ".join((await ask("explain", "default/web")).split())
    await cluster.set_taints("a")
    await follow(await ask("explain", "node/a"), "label")
    assert "Node a is Excluded" in await ask("explain", "node/a")
    await cluster.label("b", {EXCLUDE: ""})
    await follow(await ask("explain", "node/b"), "label")
    assert await is_a_backend("b")

    await follow(await ask("doctor"), "label nodes")
    assert EXCLUDE not in (await cluster.get("Node", "d"))["metadata"].get("labels", {})


async def test_the_ways_to_let_a_node_go(cluster, ask, follow, hook):
    hook.add_pool("pool", "192.0.2.1")
    attached = service("web", "Local", type="NodePort", annotations={"lbsync.io/attach": "pool"})
    await cluster.create(*nodes("ab"), attached, endpoint_slice("web", "a", "b"))
    await follow(await ask("wait-drained", "a", "--timeout=0s", *hook.flags), "cordon")
    assert (await cluster.get("Node", "a"))["spec"]["unschedulable"]
    await follow(await ask("wait-drained", "a", "--timeout=0s", *hook.flags), "label")
    assert "The rules let it go" in await ask("wait-drained", "a", "--timeout=0s", *hook.flags)


async def test_the_examples_in_the_help(cluster, ask, tmp_path):
    async def try_out(command):
        return await paste(f"{command} --dry-run=server", cluster.kubeconfig)

    examples = kubectl_examples()
    del examples["history"]  # it needs lbsync's pods, so the chart's scenario in tests/traffic runs it
    assert "serviceaccount/lbsync-" in await try_out(examples.pop("account"))

    here = "--url=https://127.0.0.1:10271", f"--handover-secrets={tmp_path / 'secrets'}"
    set_up = re.sub(r"--url .*(?= \|)", " ".join(here), examples.pop("handover-setup"))
    assert "validatingwebhookconfiguration" in await try_out(set_up)
    [opt_in] = re.findall(r"kubectl label .*", await ask("handover-setup", *here))
    labelled = json.loads(await try_out(f"{opt_in.replace('NAME', 'default')} -o json"))
    assert labelled["metadata"]["labels"]["lbsync.io/handover"] == "enabled"

    await cluster.create(node("node-7", "192.0.2.7"))
    (config := tmp_path / "lbsync.yaml").write_text("provider: mock")
    drain = examples.pop("wait-drained").replace(config.name, str(config))
    assert "node-7 is drained" in await paste(drain, cluster.kubeconfig)
    assert not examples


async def test_the_ways_out_of_a_stuck_drain(cluster, ask, follow):
    await cluster.create(*nodes("a", cordoned=True), *nodes("b"), workload())
    await held_pod(cluster, "web-1-0", obstacle="deployment/web")
    await held_pod(cluster, "forged", obstacle="pod/x; touch pwned")
    shown = await ask("explain", "node/a")
    assert "RollingUpdate" in await follow(shown, "describe")
    await follow(shown, "uncordon")
    assert not (await cluster.get("Node", "a"))["spec"].get("unschedulable")
    [delete] = [each for each in printed_commands(shown) if " delete " in each]
    await paste(f"{delete} --wait=false", cluster.kubeconfig)  # no kubelet ends it here
    shown = await ask("explain", "node/a")
    assert "web-1-0" not in shown and "pod default/forged" in shown and "pwned" not in shown


async def test_every_command_names_the_replacement_that_a_drain_waits_for(cluster, ask):
    await cluster.create(*nodes("a", cordoned=True), *nodes("b"), web(), endpoint_slice("web", "a", "b"))
    waiting_for = "pod web-new (ImagePullBackOff) to be ready"
    await held_pod(cluster, "web-1-0", waiting_for=waiting_for, since=time.time() - 60)
    for command in ("status", "explain node/a", "explain default/web", "preflight a", "doctor"):
        assert waiting_for in " ".join((await ask(*command.split())).split()), command


async def test_the_dumps_that_it_asks_for_are_enough(cluster, ask, follow, tmp_path):
    refused = {"type": "lbsync.io/Synced", "status": "False", "reason": "Refused", "message": "No UDP."}
    await cluster.create(*nodes("ab"), web(), endpoint_slice("web", "a", "b"), workload(replicas=2))
    status = {"conditions": [refused | {"lastTransitionTime": "2025-03-01T22:00:00Z"}]}
    await cluster.patch("Service", "web/status", {"status": status})
    assert "LoadBalancer" in await follow(await ask("doctor"), "describe")

    (tmp_path / "empty.json").write_text("{}")
    [dump] = re.findall(r"(kubectl .*) > ", await ask("preflight", "a", "-f", f"{tmp_path}/empty.json"))
    (tmp_path / "empty.json").write_text(await paste(dump, cluster.kubeconfig))
    flags = "preflight", "a", "-f", str(tmp_path)
    (tmp_path / "more.json").write_text(await follow(await ask(*flags), "get"))
    assert "have no preStop hook" in " ".join((await ask(*flags)).split())

    (tmp_path / "more.json").unlink()
    [name] = re.findall(r"kubectl get namespace .*", await ask(*flags, "--provider=mock"))
    uid = (await cluster.get("Namespace", "kube-system"))["metadata"]["uid"]
    assert await paste(name, cluster.kubeconfig) == uid
