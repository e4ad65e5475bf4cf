"""Helm installs handover, the Deployment's pods run the real controller, and Helm takes it out again.

These are the options that the test on real kubelets leaves out.
"""

import asyncio
import re

import pytest
import yaml

from scripts.render_manifests import CHART
from tests.deploy.pods import ChartPods, egress_flag
from tests.deploy.tools import CONFIGURATIONS, manual, run
from tests.e2e.handover_site import CONTROLLERS, NAMES, Site, namespace
from tests.lab import objects
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.kubelet import Kubelet
from tests.lab.processes import becomes, eventually
from tests.lab.webhook import WebhookServer

UPGRADE = f"helm upgrade --install lbsync {CHART} -n lbsync"


class ChartSite(Site):
    async def start(self):
        socket = self.folder / "egress"
        self.plane = self.enter_context(ControlPlane(self.folder, flags=[egress_flag(socket)]))
        self.cluster = await self.enter_async_context(Cluster(self.plane))
        self.hook = await self.enter_async_context(WebhookServer())
        self.hook.default_health = "healthy"
        self.plane.start_scheduler()
        self.plane.start_controllers(*CONTROLLERS, "job", flags=["--kube-api-qps=200"])
        self.pods = ChartPods(self.cluster)
        self.callback(self.pods.close)
        self.callback((await asyncio.start_unix_server(self.pods.connect, socket)).close)
        kubelet = await self.enter_async_context(Kubelet(self.cluster, self.pods, startup=0))
        kubelet.may_be_ready = self.pods.may_be_ready
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        await self.cluster.create(
            {"kind": "Namespace", "metadata": {"name": "lbsync", "labels": labels}},
            namespace("probe"),
            *(objects.worker(f"system{n}", f"10.2.0.{n}", labels={"pool": "system"}) for n in (1, 2)),
        )
        options = {"url": self.hook.url, "health-poll": "200ms", "notice-time": "1s", "stop-time": "0s"}
        values = {
            "provider": {"name": "webhook", "options": options},
            "settings": {"local-removal-delay": "0s", "leader-elect-retry-period": "200ms"},
            "nodeSelector": {"pool": "system"},
            "replicas": 1,
        }
        (self.folder / "values.yaml").write_text(yaml.safe_dump(values))

    async def shell(self, script):
        done = await asyncio.to_thread(
            run, "bash", "-ec", script, kubeconfig=self.plane.kubeconfig, cwd=self.folder
        )
        assert "PodSecurity" not in done.stderr
        return done.stdout

    async def isolated(self, app):
        """Leaves the app's pod in the middle of a handover, with a replacement that fails its check."""
        app.set_health(app.spare, "unhealthy")
        await self.cluster.cordon(app.node)
        await app.held()
        await app.waits_for("to pass its health check")
        assert (await app.mark())["isolation"]

    async def sentinel_nodes(self):
        return {pod["spec"]["nodeName"] for pod in await self.cluster.list("Pod", NAMES.owner)}

    async def objects_of_the_chart(self):
        kinds = "sa,roles,rolebindings,clusterroles,clusterrolebindings,secrets,svc,jobs,deploy,ds,cm,ns"
        kinds += ",pdb,validatingwebhookconfigurations,mutatingwebhookconfigurations"
        return (await self.shell(f"kubectl get {kinds} -A -l app.kubernetes.io/name=lbsync -o name")).split()


@pytest.fixture
async def site(tmp_path_factory):
    async with ChartSite(tmp_path_factory.mktemp("chart")) as site:
        await site.start()
        yield site


async def test_sentinels_a_secret_of_the_users_and_rights_in_one_namespace_until_handover_is_turned_off(site):
    cluster = site.cluster
    values = "enabled=true", "holdNodes=true", "existingSecret=webhook", "namespaces={probe,app1}"
    await cluster.create(namespace("other"))
    served = asyncio.create_task(site.app())
    await site.shell(manual("Certificates and GitOps"))
    await eventually(lambda: cluster.get("Namespace", "app1"))
    await site.shell(f"{UPGRADE} -f values.yaml " + " ".join(f"--set 'handover.{each}'" for each in values))
    app = await served
    await becomes(site.sentinel_nodes, set(app.nodes))
    await site.answers("would be let go")
    assert "lbsync" not in (await site.ask("other", "nobody", dry_run=True))[1]
    may_not = "kubectl auth can-i list pods -n other --as=system:serviceaccount:lbsync:lbsync || true"
    assert await site.shell(may_not) == "no\n"

    async def webhooks():
        listed = yaml.safe_load(await site.shell(f"kubectl get {','.join(CONFIGURATIONS)} -o yaml"))
        return [each["webhooks"] for each in listed["items"]]

    before = await webhooks()
    assert all(each["clientConfig"]["caBundle"] for listed in before for each in listed)
    await site.shell(f"{UPGRADE} --reuse-values --no-hooks --set dashboard.enabled=true")
    assert await webhooks() == before

    await site.isolated(app)
    await the_reader_sees_the_handover(site, app)
    for controller in site.pods.controllers.values():
        assert "missing permission" not in controller.output() and "Traceback" not in controller.output()

    await site.shell(f"{UPGRADE} --reset-values -f values.yaml")
    await app.settles(1)
    register, cleanup = site.pods.finished
    assert (register.returncode, cleanup.returncode) == (0, 0)
    assert "--handover-namespace=app1" in cleanup.args
    await becomes(site.sentinel_nodes, set())
    assert not [
        name for name in await site.objects_of_the_chart() if re.search("handover|cleanup|register", name)
    ]


async def the_reader_sees_the_handover(site, app):
    await site.shell(manual("Let others look").replace("--group=on-call", "--serviceaccount=probe:reader"))
    await site.cluster.create(
        {"kind": "ServiceAccount", "metadata": {"name": "reader", "namespace": "probe"}}
    )
    kubeconfig = site.plane.write_kubeconfig("reader", token=await site.cluster.token("reader", "probe"))
    commands = ("status", "history", "doctor", f"preflight {app.node}")
    outputs = await asyncio.gather(
        *(asyncio.to_thread(run, "lbsync", *c.split(), kubeconfig=kubeconfig, check=False) for c in commands)
    )
    assert app.pod in outputs[0].stdout
    for done in outputs:
        said = done.stdout + done.stderr
        assert done.returncode in (0, 1) and "missing permission" not in said, said
