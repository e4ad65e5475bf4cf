"""Faults between the controller and the API server."""

import asyncio
import json
import sys

import pytest

from tests.lab.cluster import Cluster
from tests.lab.command import Controller
from tests.lab.control_plane import ControlPlane
from tests.lab.objects import nodes, service
from tests.lab.processes import becomes, eventually
from tests.lab.proxy import FaultyProxy

QUICK = "--watch-timeout=1s", "--api-timeout=2s"
EVERYTHING = (
    "list watch get patch create",
    "nodes services services/status endpointslices namespaces events",
)


async def readiness(controller):
    return (await controller.get("/readyz"))[0]


@pytest.mark.parametrize("fault", ["freeze", "refuse"])
async def test_no_removal_while_a_watch_is_stale(cluster, run_controller, hook, fault):
    """kopf#957: the socket stays open and silent, and a node is deleted meanwhile."""
    await cluster.create(*nodes("abc"), service("web"))
    async with FaultyProxy(cluster.plane) as proxy:
        controller = await run_controller(
            *hook.flags, *QUICK, "--resync-period=200ms", kubeconfig=proxy.kubeconfig
        )
        await eventually(lambda: cluster.ingress("web"))
        getattr(proxy, fault)()
        await becomes(lambda: controller.metric('lbsync_watch_stale{resource="nodes"}'), 1)
        status, body = await controller.get("/readyz")
        assert status == 503 and "nodes: stale" in body
        assert (await controller.get("/healthz"))[0] == 200

        # To the stale copy, a new node that someone has added by hand looks like drift.
        await cluster.create(*nodes("d"))
        await cluster.delete("Node", "a")
        hook.find("web")["backends"].append({"address": "192.0.2.4", "node": "d"})
        await becomes(lambda: controller.metric('lbsync_held_removals{hold="StaleWatch"}'), 1)

        proxy.heal()
        await becomes(lambda: hook.members("web"), {"b", "c", "d"})
        removed = [each["node"] for write in hook.writes for each in write.body.get("remove", ())]
        assert removed == ["a"]


async def test_healthy_watches_are_renewed_without_a_relist(cluster, run_controller):
    await cluster.create(*nodes("a"))
    controller = await run_controller("--provider=mock", "--watch-timeout=1s")
    await asyncio.sleep(4)
    assert controller.records("watch.failed") == [] and len(controller.records("watch.synced")) == 3


async def test_an_api_server_restart_and_a_410(hook, tmp_path):
    # Without the watch cache, a version expires as soon as etcd is compacted.
    with ControlPlane(tmp_path, flags=["--watch-cache=false", "--etcd-compaction-interval=1s"]) as plane:
        controller = Controller(plane.kubeconfig, tmp_path, *hook.flags, "--watch-timeout=3s")
        try:
            async with Cluster(plane) as cluster:
                await cluster.create(*nodes("abc"), service("web"))
                await becomes(lambda: hook.members("web"), {"a", "b", "c"})

                async def expired():
                    await cluster.label("b", {"tick": str(asyncio.get_running_loop().time())})
                    return any("410" in record["error"] for record in controller.records("watch.failed"))

                await eventually(expired, interval=0.3)
                await cluster.delete("Node", "a")
                await becomes(lambda: hook.members("web"), {"b", "c"})

            plane.apiserver.kill()
            await becomes(lambda: readiness(controller), 503)
            await asyncio.to_thread(plane.start_apiserver)
            async with Cluster(plane) as cluster:
                await cluster.cordon("b")
                await becomes(lambda: hook.members("web"), {"c"})
            assert await controller.stop() == 0
        finally:
            controller.kill()


@pytest.mark.parametrize("kind", ["token-file", "exec"])
async def test_rotated_credentials_are_picked_up(cluster, run_controller, hook, tmp_path, kind):
    """kubernetes_asyncio#253."""
    token = tmp_path / "token"
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    script = (
        f"import json; print(json.dumps({reply} | {{'status': {{'token': open({str(token)!r}).read()}}}}))"
    )
    plugin = {"apiVersion": reply["apiVersion"], "command": sys.executable, "args": ["-c", script]}
    kubeconfig = cluster.plane.write_kubeconfig(
        kind, user={"exec": plugin} if kind == "exec" else {"tokenFile": str(token)}
    )
    old = await cluster.account(f"old-{kind}", EVERYTHING)
    token.write_text(old)
    await cluster.create(*nodes("ab"), service("web"))
    controller = await run_controller(
        *hook.flags, "--watch-timeout=1s", "--log-level=debug", kubeconfig=kubeconfig
    )
    await eventually(lambda: cluster.ingress("web"))

    new = await cluster.account(f"new-{kind}", EVERYTHING)
    token.write_text(new + ("" if kind == "exec" else "\n"))
    await cluster.delete("ServiceAccount", f"old-{kind}")

    async def old_token_is_refused():
        async with cluster.session.get("/version", headers={"Authorization": f"Bearer {old}"}) as response:
            return response.status == 401

    await eventually(old_token_is_refused, interval=0.5)
    await cluster.create(service("later"))
    await eventually(lambda: cluster.ingress("later"))
    everything_said = controller.output() + json.dumps(await cluster.list("Event"))
    assert old not in everything_said and new not in everything_said


async def test_a_missing_permission_is_named_and_nothing_is_written(cluster, run_controller, hook):
    await cluster.create(*nodes("a"), service("web"))
    rules = ("list watch get patch", "nodes services namespaces"), ("list", "endpointslices")
    kubeconfig = cluster.plane.write_kubeconfig("lacking", token=await cluster.account("lacking", *rules))
    controller = await run_controller(*hook.flags, kubeconfig=kubeconfig, wait=False)

    async def says_why():
        return "missing permission to watch endpointslices" in (await controller.get("/readyz"))[1]

    await eventually(says_why)
    await eventually(lambda: len(controller.records("watch.failed")) >= 3)
    assert hook.requests == []
    assert "finalizers" not in (await cluster.get("Service", "web"))["metadata"]
    assert await controller.stop() == 0


async def test_a_dead_task_ends_the_process(cluster, hook, tmp_path):
    plugin = tmp_path / "plugin-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[lbsync.providers]\nbuggy = buggy:Buggy\n")
    (tmp_path / "buggy.py").write_text(
        "from lbsync_providers.mock import MockProvider\n"
        "class Buggy(MockProvider):\n"
        "    def target(self, machine): raise RuntimeError('a bug in the node watch')\n"
    )
    controller = Controller(
        cluster.kubeconfig, tmp_path, "--provider=buggy", env={"PYTHONPATH": str(tmp_path)}
    )
    try:
        await controller.ready()
        await cluster.create(*nodes("a"))
        assert await controller.exit_code() == 1
        assert "a bug in the node watch" in controller.output()
    finally:
        controller.kill()
