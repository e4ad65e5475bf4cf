"""Helm installs handover, the Deployment's pods run the real controller, and Helm takes it all out again."""

import asyncio

import pytest
import yaml

from scripts.render_manifests import CHART
from tests.deploy.pods import ChartPods, egress_flag
from tests.deploy.tools import manual, run
from tests.e2e.handover_site import CONTROLLERS, NAMES, Site, mark_of, namespace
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
        options = {"url": self.hook.url, "health-poll": "200ms", "notice-time": "1s"}
        values = {
            "provider": {"name": "webhook", "options": options},
            "settings": {"local-removal-delay": "0s", "leader-elect-retry-period": "200ms"},
            "nodeSelector": {"pool": "system"},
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


async def test_from_an_install_through_a_drain_and_an_upgrade_to_an_uninstall(site):
    cluster = site.cluster
    await site.shell(f"{UPGRADE} -f values.yaml --set handover.enabled=true,handover.holdNodes=true")
    app = await site.app()
    await becomes(site.sentinel_nodes, set(app.nodes))
    replicas = await cluster.list("Pod", "lbsync")
    assert sorted(pod["spec"]["nodeName"] for pod in replicas) == ["system1", "system2"]
    await site.answers("would be let go")

    await app.budget(0, minAvailable=1)
    app.set_health(app.spare, "unhealthy")
    drain = site.kubectl("drain", app.node)
    await app.waits_for("to pass its health check")
    assert app.node in app.members()
    await the_reader_sees_the_handover(site, app)
    app.set_health(app.spare, "healthy")
    said = await drain.succeeds()
    assert f"pod {app.namespace}/{app.pod} is held" in said
    assert app.node not in app.members() | await site.sentinel_nodes()
    assert await app.settles(1) != [app.pod]

    async def kept():
        secret = await cluster.get("Secret", "lbsync-handover", "lbsync")
        configuration = await cluster.get("ValidatingWebhookConfiguration", NAMES.configuration)
        record = await cluster.get("ConfigMap", NAMES.owner, NAMES.owner)
        return secret["data"], configuration["webhooks"], record["data"]

    before = await kept()
    await site.shell(f"{UPGRADE} --reuse-values --set dashboard.enabled=true")
    assert await kept() == before
    assert app.node in before[2]

    second = await site.app()
    await site.isolated(second)
    for controller in site.pods.controllers.values():
        assert "missing permission" not in controller.output() and "Traceback" not in controller.output()
    await site.shell("helm uninstall lbsync -n lbsync")
    await second.settles(1)
    assert [done.returncode for done in site.pods.cleanups] == [0]
    assert not any(map(mark_of, await cluster.list("Pod")))
    await becomes(site.sentinel_nodes, set())
    await becomes(site.objects_of_the_chart, [])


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


async def test_rights_in_one_namespace_suffice_and_turning_handover_off_cleans_up(site):
    values = "replicas=1,handover.enabled=true,handover.namespaces={probe,app1}"
    await site.cluster.create(namespace("other"))
    served = asyncio.create_task(site.app())
    await eventually(lambda: site.cluster.get("Namespace", "app1"))
    await site.shell(f"{UPGRADE} -f values.yaml --set '{values}'")
    app = await served
    await site.answers("would be let go")
    assert "lbsync" not in (await site.ask("other", "nobody", dry_run=True))[1]
    may_not = "kubectl auth can-i list pods -n other --as=system:serviceaccount:lbsync:lbsync || true"
    assert await site.shell(may_not) == "no\n"
    await site.isolated(app)

    await site.shell(f"{UPGRADE} --reset-values -f values.yaml --set replicas=1")
    await app.settles(1)
    (cleanup,) = site.pods.cleanups
    assert cleanup.returncode == 0 and "--handover-namespace=app1" in cleanup.args
    assert not [name for name in await site.objects_of_the_chart() if "handover" in name or "cleanup" in name]
    await eventually(lambda: len(site.pods.controllers) == 2)
