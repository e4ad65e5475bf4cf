"""The manifests on a real API server, and the controller under their arguments and ServiceAccount."""

import asyncio
import json
from collections import Counter

import pytest
from aiohttp import web

from lbsync.core.model.stored import StoredNames
from scripts.render_manifests import CHART
from tests.deploy.tools import ROOT, container, manual, run
from tests.lab.control_plane import ControlPlane
from tests.lab.objects import CLASS, nodes, service, worker
from tests.lab.processes import becomes, eventually

ACCOUNT = "system:serviceaccount:lbsync:lbsync"
MARKS = StoredNames(CLASS)
PUBLISHING = {(verb, "configmaps") for verb in ("create", "get", "patch")}
ATTACHED = service("pooled", type="NodePort", annotations={"lbsync.io/attach": "pool"})


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """In place of the shared one: it audits the ServiceAccount."""
    folder = tmp_path_factory.mktemp("audited")
    rules = [{"level": "Metadata", "users": [ACCOUNT], "omitStages": ["RequestReceived"]}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    (folder / "policy.json").write_text(json.dumps(policy))
    flags = (f"--audit-policy-file={folder}/policy.json", f"--audit-log-path={folder}/audit.log")
    with ControlPlane(folder, flags=flags) as plane:
        yield plane


class Site:
    """The namespace `lbsync`, as an operator and a kubelet would use it."""

    def __init__(self, cluster, run_controller):
        self.cluster = cluster
        self._run_controller = run_controller
        self._audit = cluster.plane.folder / "audit.log"
        self._audit_start = len(self._audit.read_text())

    async def shell(self, script, cwd=ROOT):
        done = await asyncio.to_thread(
            run, "bash", "-ec", script, kubeconfig=self.cluster.kubeconfig, cwd=cwd
        )
        assert "PodSecurity" not in done.stderr
        return done.stdout

    async def start(self, *flags):
        main = container(await self.cluster.get("Deployment", "lbsync", "lbsync"))
        command, *arguments = main["args"]
        assert command == "run"
        arguments.remove(f"--http-address=:{main['ports'][0]['containerPort']}")  # a test stays on loopback
        token = await self.cluster.token("lbsync", "lbsync")
        kubeconfig = self.cluster.plane.write_kubeconfig("account", token=token)
        # The lab turns elections off, so the default is put back first.
        controller = await self._run_controller("--leader-elect", *arguments, *flags, kubeconfig=kubeconfig)
        for probe in ("livenessProbe", "readinessProbe"):
            assert (await controller.get(main[probe]["httpGet"]["path"]))[0] == 200
        return controller

    def used(self):
        """The verbs and resources that the account has asked for, none of which may have been denied."""
        entries = [json.loads(line) for line in self._audit.read_text()[self._audit_start :].split("\n")[:-1]]
        assert not [
            each for each in entries if each["annotations"]["authorization.k8s.io/decision"] != "allow"
        ]
        assert not [each for each in entries if each["responseStatus"]["code"] in (401, 403)]
        targets = ((each["verb"], each["objectRef"]) for each in entries)
        return {
            (verb, f"{ref['resource']}/{ref.get('subresource', '')}".rstrip("/")) for verb, ref in targets
        } - PUBLISHING

    async def granted(self):
        roles = [await self.cluster.get("ClusterRole", "lbsync:lbsync")]
        roles.append(await self.cluster.get("Role", "lbsync", "lbsync"))
        rules = [rule for role in roles for rule in role["rules"] or ()]
        # What the leader asks of its ConfigMap depends on whether that exists, and on the time.
        return {
            (verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]
        } - PUBLISHING


@pytest.fixture
async def site(cluster, run_controller):
    if not await cluster.get("Namespace", "lbsync"):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        await cluster.create({"kind": "Namespace", "metadata": {"name": "lbsync", "labels": labels}})
    site = Site(cluster, run_controller)
    yield site
    kinds = "deployments,replicasets,pdb,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
    await site.shell(
        f"kubectl -n lbsync delete {kinds},secrets -l app.kubernetes.io/name=lbsync --wait=false"
    )


async def test_the_plain_manifests_live_and_then_dry(site, cluster, run_controller, hook):
    await site.shell("kubectl apply -k deploy/live")
    hook.add_pool("pool")
    await cluster.create(*nodes("abc"), service("web"), service("brief"), ATTACHED)
    controller = await site.start(*hook.flags, "--allow-attach=default=pool")
    await eventually(lambda: cluster.ingress("brief"))
    await cluster.cordon("c")
    await becomes(lambda: (hook.members("web"), hook.members("pool")), ({"a", "b"}, {"a", "b"}))
    await cluster.delete("Service", "brief")
    await becomes(lambda: cluster.get("Service", "brief"), None)
    await eventually(lambda: cluster.events("web", "Created"))
    assert await controller.stop() == 0
    await becomes(site.used, await site.granted())

    await site.shell("kubectl apply -k deploy/dry-run")
    assert {verb for verb, _ in await site.granted()} == {"get", "list", "watch"}
    dry = Site(cluster, run_controller)
    await cluster.create(service("classless", loadBalancerClass=None))
    controller = await dry.start()
    await eventually(
        lambda: "default/classless" in [r["service"] for r in controller.records("backends.diff")]
    )
    assert await controller.stop() == 0
    # The right to name the cluster is there for a kustomization that names a provider.
    await becomes(dry.used, await site.granted() - {("get", "namespaces")})


async def test_the_manuals_dry_run_needs_no_provider_and_uses_every_right_that_it_has(site, cluster):
    await cluster.create(*nodes("abc"), service("classless", loadBalancerClass=None))
    await site.shell(manual("Start with a dry run").partition("kubectl")[0])
    controller = await site.start()
    await eventually(lambda: controller.records("compare.ready"))
    assert not controller.records("backends.diff")
    await cluster.cordon("c")
    (diff,) = await eventually(lambda: controller.records("backends.diff"))
    assert [each["node"] for each in diff["remove"]] == ["c"]
    await becomes(lambda: controller.metric("lbsync_pending_diffs"), 1)
    assert await controller.stop() == 0
    await becomes(site.used, await site.granted())
    await site.shell("helm uninstall lbsync -n lbsync")


async def test_the_chart_from_install_to_an_uninstall_that_keeps_load_balancers(site, cluster, hook):
    values = f"provider.name=webhook,provider.options.url={hook.url},settings.allow-attach=default=pool"
    install = f"helm upgrade --install lbsync {CHART} -n lbsync --set '{values}'"
    hook.add_pool("pool")
    await cluster.create(*nodes("ab"), service("web"), ATTACHED)
    await cluster.patch("Service", "web", {"metadata": {"finalizers": ["example.com/other"]}})

    await site.shell(f"{install} --set dryRun=true")
    controller = await site.start()
    await eventually(lambda: controller.records("backends.diff"))
    assert await controller.stop() == 0
    assert not hook.writes

    await site.shell(install)
    controller = await site.start()
    address = await eventually(lambda: cluster.ingress("web"))
    await becomes(lambda: (hook.members("web"), hook.members("pool")), ({"a", "b"}, {"a", "b"}))
    assert await cluster.finalizers("pooled") == [MARKS.attached]
    hook.requests.clear()
    controller.kill()  # as under Helm, it cannot give up its Lease
    await site.shell(manual("Uninstall"))
    assert await cluster.finalizers("web") == ["example.com/other"]
    assert await cluster.finalizers("pooled") == []
    assert await cluster.ingress("web") == address

    await site.shell(install)
    controller = await site.start()
    await eventually(lambda: finalizer_is_back(site))
    assert not hook.writes
    assert ("patch", "services") in site.used()
    assert await controller.stop() == 0
    await site.shell(
        f"kubectl -n lbsync create configmap {MARKS.lease} --dry-run=client -o yaml | kubectl apply -f -"
    )
    await site.shell("helm uninstall lbsync -n lbsync")
    assert MARKS.lease not in await site.shell("kubectl -n lbsync get leases,configmaps")


async def test_an_upgrade_keeps_the_certificate_and_the_token_that_the_chart_made(site, cluster):
    async def secrets():
        await site.shell(f"helm upgrade --install lbsync {CHART} -n lbsync --set handover.enabled=true")
        return (await cluster.get("Secret", "lbsync-handover", "lbsync"))["data"]

    assert await secrets() == await secrets()
    await site.shell("helm uninstall lbsync -n lbsync --no-hooks")


async def test_the_manuals_account_for_a_controller_outside_the_cluster(site, run_controller, hook, tmp_path):
    cluster = site.cluster
    key = f"--service-account-private-key-file={cluster.plane.ca_file.with_suffix('.key')}"
    manager = cluster.plane.start_controllers("serviceaccount-token", flags=[key])
    try:
        await site.shell(manual("Outside the cluster"), cwd=tmp_path)
    finally:
        manager.kill()
    kubeconfig = tmp_path / "kubeconfig"
    assert cluster.plane.token not in kubeconfig.read_text()
    await cluster.create(*nodes("ab"), service("web"))
    controller = await run_controller("--leader-elect", *hook.flags, kubeconfig=kubeconfig)
    await eventually(lambda: cluster.ingress("web"))
    await eventually(lambda: cluster.events("web", "Created"))
    assert await controller.stop() == 0
    assert "missing permission" not in controller.output()
    assert (
        run("kubectl", "auth", "can-i", "list", "pods", kubeconfig=kubeconfig, check=False).stdout == "no\n"
    )


async def finalizer_is_back(site):
    return MARKS.owned in await site.cluster.finalizers("web")


async def test_the_way_out_of_a_stuck_finalizer(site, cluster, run_controller, hook):
    await cluster.create({"kind": "Namespace", "metadata": {"name": "shop"}})
    await cluster.create(*nodes("a"), service("web", namespace="shop"))
    controller = await run_controller(*hook.flags, "--resync-period=200ms")
    await eventually(lambda: cluster.ingress("web", "shop"))

    async def protected(request):
        return web.json_response({"error": "Protected"}, status=409) if request.method == "DELETE" else None

    hook.before = protected
    await cluster.delete("Service", "web", "shop")
    warnings = "kubectl get events -A --field-selector source=lbsync,type=Warning"
    assert warnings in (ROOT / "docs" / "troubleshooting.md").read_text()
    await eventually(lambda: cluster.events("web", "DeleteFailed"))
    assert "Protected" in await site.shell(warnings)

    await site.shell(manual("A stuck finalizer", "troubleshooting.md"))
    assert await cluster.get("Service", "web", "shop") is None
    await eventually(lambda: controller.records("balancer.orphaned"))
    assert hook.members("web") == {"a"}


@pytest.fixture
def workload_controllers(control_plane):
    scheduler = control_plane.start_scheduler()
    manager = control_plane.start_controllers("deployment", "replicaset")
    yield
    manager.kill()
    scheduler.kill()


async def rolled_out(cluster, revision):
    """Plays the kubelet for one turn. Returns the pods by node, once only this revision is left."""
    pods = await cluster.list("Pod", "lbsync")
    for pod in pods:
        name = pod["metadata"]["name"]
        if "deletionTimestamp" in pod["metadata"]:
            await cluster.delete("Pod", name, "lbsync", gracePeriodSeconds=0)
        elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            await cluster.patch("Pod", f"{name}/status", {"status": status}, "lbsync")
    assert [
        (pod["metadata"].get("annotations", {}).get("revision"), pod["status"]["phase"]) for pod in pods
    ] == [(revision, "Running")] * 2
    return Counter(pod["spec"]["nodeName"] for pod in pods)


@pytest.mark.usefixtures("workload_controllers")
async def test_pods_are_admitted_and_spread_and_a_rollout_ends(site, cluster):
    pod = {"kind": "Pod", "metadata": {"name": "lax", "namespace": "lbsync"}}
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        await cluster.create(pod | {"spec": {"containers": [{"name": "main", "image": "app"}]}})

    async def roll(revision):
        change = {"spec": {"template": {"metadata": {"annotations": {"revision": revision}}}}}
        await cluster.patch("Deployment", "lbsync", change, "lbsync")
        return await eventually(lambda: rolled_out(cluster, revision), 90, 0.1)

    await cluster.create(
        worker("a", taints=["node.cloudprovider.kubernetes.io/uninitialized", "CriticalAddonsOnly"]),
        worker("b", taints=["node-role.kubernetes.io/control-plane"]),
        worker("dead", taints=["node.kubernetes.io/unreachable"]),
    )
    await site.shell("kubectl apply -k deploy/live")
    assert await eventually(lambda: rolled_out(cluster, None), 90, 0.1) == {"a": 1, "b": 1}
    assert await roll("two usable nodes") == {"a": 1, "b": 1}
    await cluster.set_taints("b", "node.kubernetes.io/unschedulable")
    assert await roll("one usable node") == {"a": 2}
