"""`lbsync uninstall`."""

import asyncio
import json
from itertools import count, takewhile

from lbsync.core.model.stored import StoredNames
from tests.e2e.asking import command_as, condition, held_pod
from tests.lab.objects import CLASS, endpoint_slice, nodes, service
from tests.lab.processes import becomes

NAMES = StoredNames(CLASS)


async def stored(cluster):
    found = [
        *await cluster.list("Service"),
        *await cluster.list("Pod"),
        await cluster.get("Lease", NAMES.lease, "kube-system"),
        await cluster.get("ConfigMap", NAMES.lease, "kube-system"),
    ]
    for each in filter(None, found):
        del each["metadata"]["managedFields"]
    return found


async def test_it_removes_only_its_own_and_keeps_the_load_balancers(cluster, run_controller, hook):
    ask = command_as(cluster.kubeconfig)
    hook.add_pool("pool")
    await cluster.create(
        *nodes("ab"),
        service("web"),
        endpoint_slice("web", "a"),
        service("pooled", type="NodePort", annotations={"lbsync.io/attach": "pool"}),
        service("refused", loadBalancerClass=None, annotations={"lbsync.io/paused": "perhaps"}),
        service("theirs", loadBalancerClass="example.com/lb"),
    )
    foreign = {"type": "example.com/Fine", "status": "True", "reason": "Fine", "message": ""}
    foreign["lastTransitionTime"] = "2025-03-01T22:00:00Z"
    await cluster.patch("Service", "web", {"metadata": {"finalizers": ["example.com/other"]}})
    await cluster.patch("Service", "web/status", {"status": {"conditions": [foreign]}})
    await held_pod(cluster, "web-1-0")
    ours = await run_controller(
        *hook.flags, "--leader-elect", "--default-class", "--allow-attach=default=pool"
    )
    other = await run_controller("--provider=mock", "--load-balancer-class=example.com/lb")
    for name in ("web", "pooled", "theirs"):
        await becomes(lambda name=name: condition(cluster, name, "Synced"), "True")
    await becomes(lambda: condition(cluster, "refused", "Synced"), "False")
    shown = (await ask("status", "default/web")).text
    assert (
        "default/web a handover Wait: The eviction of pod default/web-1-0 is waiting for a replacement"
        in shown
    )

    assert "is alive" in (await ask("uninstall", "--yes", code=1)).err
    assert NAMES.owned in await cluster.finalizers("web")
    assert await ours.stop() == await other.stop() == 0
    before, balancers = await stored(cluster), json.dumps(hook.balancers)
    theirs, address = await cluster.get("Service", "theirs"), await cluster.ingress("web")
    listed = (await ask("uninstall")).text
    for word in (
        NAMES.owned,
        NAMES.attached,
        NAMES.record,
        NAMES.lease,
        f"ConfigMap kube-system/{NAMES.lease}",
        "lbsync.io/Synced",
        "default/web-1-0",
    ):
        assert word in listed
    assert await stored(cluster) == before

    token = await cluster.account("remover", ("list get patch delete", "services leases"))
    partly = await command_as(cluster.plane.write_kubeconfig("remover", token=token))(
        "uninstall", "--yes", code=1
    )
    assert "missing permission to patch services/status" in partly.text and "not looked for" in partly.err

    await ask("uninstall", "--yes")
    left = json.dumps(
        [each for each in await stored(cluster) if each and each["metadata"]["name"] != "theirs"]
    )
    assert NAMES.lease.removeprefix("lbsync-") not in left and "lbsync.io/Synced" not in left
    web = await cluster.get("Service", "web")
    assert web["metadata"]["finalizers"] == ["example.com/other"] and web["status"]["conditions"] == [foreign]
    assert await cluster.ingress("web") == address and await cluster.get("Service", "theirs") == theirs
    assert json.dumps(hook.balancers) == balancers
    assert "nothing to remove" in (await ask("uninstall", "--yes")).text


async def test_a_leader_with_a_slow_clock_is_still_alive(cluster):
    ask = command_as(cluster.kubeconfig)
    spec = {"holderIdentity": "slow", "leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000000Z"}
    await cluster.create({"kind": "Lease", "metadata": {"name": NAMES.lease}, "spec": spec})

    async def renew():
        for tick in takewhile(lambda _: not stopped.is_set(), count(1)):
            await cluster.patch(
                "Lease", NAMES.lease, {"spec": {"renewTime": f"2020-01-01T00:00:00.{tick:06}Z"}}
            )
            await asyncio.sleep(0.1)

    stopped, renewing = asyncio.Event(), asyncio.create_task(renew())
    try:
        assert "the leader slow is alive" in (await ask("uninstall", "--yes", code=1)).err
    finally:
        stopped.set()
        await renewing  # a renewal that was cancelled could still land, and look like a live leader
    await cluster.patch("Lease", NAMES.lease, {"spec": {"leaseDurationSeconds": 1, "holderIdentity": "gone"}})
    await ask("uninstall", "--yes")
    assert await cluster.get("Lease", NAMES.lease) is None


async def test_the_helm_hook_needs_no_right_on_services(cluster):
    await cluster.create(service("web"))
    await cluster.patch("Service", "web", {"metadata": {"finalizers": [NAMES.owned]}})
    await held_pod(cluster, "held")
    token = await cluster.account("hook", ("list get patch", "pods endpointslices"), ("get", "configmaps"))
    ask = command_as(cluster.plane.write_kubeconfig("hook", token=token))
    await ask("uninstall", "--handover-only", "--sentinel-namespace=default")
    metadata = (await cluster.get("Pod", "held"))["metadata"]
    assert not metadata.get("labels") and not metadata.get("annotations")
    assert await cluster.finalizers("web") == [NAMES.owned]
