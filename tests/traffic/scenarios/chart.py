"""The Helm chart, with lbsync's image as pods."""

import asyncio
import tempfile
from pathlib import Path

from lbsync.core.model.stored import StoredNames
from tests.e2e.asking import kubectl_examples, paste
from tests.lab.binaries import binary
from tests.lab.command import Controller, Kubectl
from tests.lab.nodes import lbsync_image
from tests.lab.nodes.fleet import is_ready
from tests.lab.nodes.network import VIRTUAL_IP
from tests.lab.objects import CLASS
from tests.lab.processes import Process
from tests.traffic.apps import App
from tests.traffic.leftovers import controller_kind, marks
from tests.traffic.scenarios.base import scenario
from tests.traffic.waiting import PATIENCE, until, until_none

CHART = Path(__file__).parents[3] / "deploy" / "helm" / "lbsync"
WEB, DAEMON = App("local", replicas=3), App("daemon")
_CLUSTER_WIDE = "namespaces,clusterroles,clusterrolebindings"
_CLUSTER_WIDE += ",validatingwebhookconfigurations,mutatingwebhookconfigurations"
_NAMESPACED = "all,serviceaccounts,roles,rolebindings,secrets,configmaps,leases,poddisruptionbudgets"


class PodLog(Kubectl):
    records = Controller.records


class Release:
    """In a namespace of its own, at the `restricted` Pod Security level."""

    def __init__(self, site):
        self.site = site
        self.namespace = f"{site.namespace}-lbsync"
        self.logs = {}

    async def prepare(self):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        metadata = {"name": self.namespace, "labels": labels}
        await self.site.cluster.create({"kind": "Namespace", "metadata": metadata})
        self.site.stack.push_async_callback(self.site.cluster.delete, "Namespace", self.namespace)
        with tempfile.TemporaryDirectory() as folder:
            archive = await asyncio.to_thread(lbsync_image.archive, Path(folder))
            await asyncio.gather(*(node.load(archive) for node in self.site.machines.values()))

    async def helm(self, *arguments):
        self.site.note(f"helm {' '.join(map(str, arguments))}")
        where = f"--kubeconfig={self.site.cluster.kubeconfig}", f"--namespace={self.namespace}"
        process = Process([binary("helm"), *arguments, *where], self.site.folder / f"helm-{arguments[0]}.log")
        self.site.stack.callback(process.kill)
        assert await process.exit_code(PATIENCE) == 0 and "PodSecurity" not in process.output(), (
            process.output()
        )
        self.site.note(f"helm {arguments[0]} has returned")

    async def is_up(self):
        """Waits for the replicas, and follows the logs of new ones."""
        await self.site.kubectl("rollout", "status", "deployment/lbsync", namespace=self.namespace)
        for pod in filter(is_ready, await self.site.cluster.list("Pod", self.namespace)):
            if (name := pod["metadata"]["name"]) not in self.logs:
                assert not pod["status"]["containerStatuses"][0]["restartCount"], f"{name} has crashed"
                arguments = "logs", "--follow", f"--namespace={self.namespace}", name
                self.logs[name] = PodLog(self.site.cluster.kubeconfig, self.site.folder, *arguments)
                self.site.balancers[0].controllers.append(self.logs[name])

    async def note_warnings(self):
        """Returns their reasons."""
        events = await self.site.cluster.list("Event", self.namespace)
        warnings = [event for event in events if event["type"] == "Warning"]
        self.site.timeline.add_events(warnings)
        return {event["reason"] for event in warnings}

    async def leaders_node(self):
        lease = await self.site.cluster.get("Lease", StoredNames(CLASS).lease, self.namespace)
        holder = lease and lease["spec"].get("holderIdentity", "")
        for pod in await self.site.cluster.list("Pod", self.namespace):
            if holder and holder.startswith(pod["metadata"]["name"]):
                return pod["spec"]["nodeName"]

    async def objects(self):
        everywhere = await self.site.kubectl("get", _CLUSTER_WIDE, "--output=name", quiet=True)
        here = await self.site.kubectl(
            "get", _NAMESPACED, "--output=name", namespace=self.namespace, quiet=True
        )
        return {*(name for name in everywhere.split() if "lbsync" in name), *here.split()}


async def hold_a_pod_of_each(site):
    """Leaves both apps in the middle of a handover that would last for minutes."""
    for app in (WEB, DAEMON):
        await site.cluster.annotate(app.name, {"lbsync.io/notice-time": "4m"}, site.namespace)
    await site.watch(2)
    await site.kubectl("rollout", "restart", "daemonset/daemon", "deployment/local")

    async def one_is_isolated():
        return any(controller_kind(pod) != "ReplicaSet" for pod in await site.pods(WEB.name))

    async def both_are_draining():
        return all(map(marks, await site.cluster.list("EndpointSlice", site.namespace)))

    await until(one_is_isolated)
    await until(both_are_draining)


@scenario("fixed")
async def chart(site):
    """Install, drain the leader's node, upgrade during a DaemonSet's rollout, and uninstall"""
    await site.deploy(WEB, DAEMON, nodes="abc")
    await site.add_balancer(checks=2)
    release = Release(site)
    await release.prepare()
    before = await release.objects()

    await release.helm("install", "lbsync", CHART, "--set=handover.enabled=true,image.pullPolicy=Never")
    try:
        await release.is_up()
    finally:
        warnings = await release.note_warnings()
    assert warnings <= {"Unhealthy"}, warnings  # on a busy machine, a start outlasts the first probe's delay
    replicas = await site.cluster.list("Pod", release.namespace)
    assert len({pod["spec"]["nodeName"] for pod in replicas}) == 2
    await site.opt_in()
    await site.handover_works()
    await site.start_load(VIRTUAL_IP, hold=4)

    await site.drain(node := await until(release.leaders_node))
    await site.cluster.cordon(node, False)
    await release.is_up()

    async def upgrade():
        await release.helm("upgrade", "lbsync", CHART, "--reuse-values", "--set=podAnnotations.revision=two")
        await release.is_up()

    await asyncio.gather(upgrade(), site.roll_out(DAEMON))
    assert len(release.logs) == 5, "the drain and the upgrade did not replace lbsync's pods"

    await hold_a_pod_of_each(site)
    assert not [name for name, log in release.logs.items() if "missing permission" in log.output()]
    history = kubectl_examples()["history"].replace("-n lbsync", f"-n {release.namespace}")
    assert f"{site.namespace}/{WEB.name}" in await paste(history, site.cluster.kubeconfig)
    await site.load.stop()  # the rollouts go on without lbsync, and so lose requests
    await release.helm("uninstall", "lbsync")
    await site.kubectl("rollout", "status", "daemonset/daemon", "deployment/local")

    async def left():
        return await release.objects() - before

    await until_none(left)
