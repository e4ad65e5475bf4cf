"""A cluster for handover's tests: real controllers and scheduler, and a load balancer whose health is set."""

import asyncio
import itertools
import json
import signal
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from lbsync.app.rights import RIGHTS, Need
from lbsync.core.handover.names import HandoverNames
from tests.lab import objects
from tests.lab.cluster import Cluster, path
from tests.lab.command import Controller, Kubectl, lbsync, provider_flags
from tests.lab.control_plane import ControlPlane
from tests.lab.kubelet import Kubelet
from tests.lab.processes import becomes, eventually, free_port
from tests.lab.webhook import WebhookServer

NAMES = HandoverNames(objects.CLASS)
SENTINELS = "sentinels"
CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "resourcequota",
    "disruption",
    "garbagecollector",
    "endpointslice",
    "namespace",
)
HOLD_NODES = ("--hold-nodes", f"--sentinel-namespace={SENTINELS}")


def rights(*needs):
    return [(each.verbs, each.resources) for each in RIGHTS if each.need in (Need.ALWAYS, Need.LIVE, *needs)]


class Site(AsyncExitStack):
    """lbsync has only the rights that the reference lists. Each app has its own namespace and nodes."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.secrets = folder / "secrets"
        self.port = free_port()
        self.controller = None
        self.started = []
        self.unready = set()
        """Namespaces whose new pods do not turn Ready. Nor does any pod of the version "never"."""
        self._numbers = itertools.count(1)
        self._manager = self._flags = None

    async def start(self):
        self.plane = self.enter_context(ControlPlane(self.folder))
        self.cluster = await self.enter_async_context(Cluster(self.plane))
        self.hook = await self.enter_async_context(WebhookServer())
        self.hook.default_health = "healthy"
        self.plane.start_scheduler()
        self.restart_manager()
        self.kubelet = await self.enter_async_context(Kubelet(self.cluster, startup=0))
        self.kubelet.may_be_ready = lambda pod: (
            pod["metadata"]["namespace"] not in self.unready and version_of(pod) != "never"
        )
        self.callback(lambda: [controller.kill() for controller in self.started])
        self.kubeconfig = await self.account("lbsync", *rights(*Need))
        await self.cluster.create(namespace("probe"))
        await self.set_up()

    def restart_manager(self, *flags):
        if self._manager:
            self._manager.kill()
        self._manager = self.plane.start_controllers(*CONTROLLERS, flags=("--kube-api-qps=200", *flags))

    async def account(self, name, *rules):
        token = await self.cluster.account(name, *rules)
        return self.plane.write_kubeconfig(name, token=token)

    async def set_up(self, secrets=None):
        where = f"--url=https://127.0.0.1:{self.port}", f"--handover-secrets={secrets or self.secrets}"
        printed = await lbsync("handover-setup", *where, f"--sentinel-namespace={SENTINELS}")
        assert printed.returncode == 0, printed.stderr
        (self.folder / "handover.yaml").write_text(printed.stdout)
        await self.kubectl("apply", "-f", self.folder / "handover.yaml").succeeds()

    def kubectl(self, *arguments):
        return Kubectl(self.plane.kubeconfig, self.folder, *arguments)

    async def launch(self, *flags, kubeconfig=None, port=None, provider=True):
        times = {"health-poll": "200ms", "notice-time": "1s", "start-time": "1s", "stop-time": "0s"}
        usual = (
            *(provider_flags("webhook", {"url": self.hook.url} | times) if provider else ()),
            "--kube-proxy-lag=200ms",
            *("--cluster-name=lab", "--local-removal-delay=5m", f"--handover-secrets={self.secrets}"),
            f"--handover-address=127.0.0.1:{port or self.port}",
        )
        self.started.append(Controller(kubeconfig or self.kubeconfig, self.folder, *usual, *flags))
        return await self.started[-1].ready()

    async def run(self, *flags, kubeconfig=None, says="would be let go", provider=True):
        """The controller that the API server asks. One that runs with the same flags is kept."""
        if not (self.controller and self.controller.running and self._flags == (flags, kubeconfig)):
            await self.stop()
            self.controller, self._flags = (
                await self.launch(*flags, kubeconfig=kubeconfig, provider=provider),
                (flags, kubeconfig),
            )
            await self.answers(says)
        return self.controller

    async def stop(self):
        if self.controller and self.controller.running:
            self.controller.signal(signal.SIGTERM)
            assert await self.controller.exit_code() == 0

    async def answers(self, text):
        async def check():
            assert text in (await self.ask("probe", "nobody", dry_run=True))[1]
            return True

        await eventually(check)

    async def ask(self, namespace, name, *, dry_run=False):
        """One eviction: its status, and its message and warnings."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        eviction["deleteOptions"] = {"dryRun": ["All"]} if dry_run else {}
        async with self.cluster.session.post(
            path("Pod", f"{name}/eviction", namespace), json=eviction
        ) as reply:
            said = [(await reply.json()).get("message", ""), *reply.headers.getall("Warning", ())]
            return reply.status, " ".join(said)

    async def app(self, *, replicas=1, nodes=3, policy="Local", kind="Deployment", annotations=None, **spec):
        """With `notice`, another controller serves its Service, and needs that long to notice a change."""
        app = App(self, next(self._numbers), nodes)
        await app.create(replicas, policy, kind, annotations or {}, spec)
        return app


def namespace(name):
    return {"kind": "Namespace", "metadata": {"name": name, "labels": {"lbsync.io/handover": "enabled"}}}


def mark_of(pod):
    text = pod["metadata"].get("annotations", {}).get(NAMES.mark)
    return json.loads(text) if text else {}


def version_of(pod):
    return pod["metadata"].get("annotations", {}).get("version")


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


class App:
    """A workload and a Service, both named web. Its pods take a node each, unless `together` is set."""

    def __init__(self, site, number, nodes):
        self.site, self.cluster = site, site.cluster
        self.namespace = f"app{number}"
        self.addresses = {f"n{number}{'abcdef'[n]}": f"10.1.{number}.{n + 1}" for n in range(nodes)}
        self.nodes = list(self.addresses)

    async def create(self, replicas, policy, kind, annotations, spec):
        here = {"app": self.namespace}
        pod = {"nodeSelector": here} | spec.pop("pod", {})
        if not (together := spec.pop("together", False)):
            apart = {
                "labelSelector": {"matchLabels": {"app": "web"}},
                "topologyKey": "kubernetes.io/hostname",
            }
            pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        annotations = {"lbsync.io/node-selector": f"app={self.namespace}"} | annotations
        workers = [objects.worker(name, address, labels=here) for name, address in self.addresses.items()]
        fields = {"namespace": self.namespace, "annotations": annotations, "selector": {"app": "web"}}
        service, self.kind = objects.service("web", policy, **fields), kind
        if notice := spec.pop("notice", None):
            del service["spec"]["loadBalancerClass"]
            service["metadata"]["annotations"] |= {
                "lbsync.io/notice-time": notice,
                "lbsync.io/start-time": "0s",
            }
        spec |= {} if kind == "DaemonSet" else {"replicas": replicas}
        await self.cluster.create(
            namespace(self.namespace),
            *workers[: 1 if together else None],
            service,
            objects.workload("web", kind, namespace=self.namespace, pod=pod, **spec),
        )
        await becomes(self.endpoints, replicas)
        if together:
            await self.cluster.create(*workers[1:])
        await becomes(self.members, set() if notice else set(self.nodes))
        self.first = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in await self.pods()}
        self.uids = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in await self.pods()}
        self.pod, self.node = next(iter(self.first.items()))
        self.spare = [node for node in self.nodes if node not in self.first.values()]

    async def pods(self):
        return await self.cluster.list("Pod", self.namespace)

    async def get(self, name=None):
        return await self.cluster.get("Pod", name or self.pod, self.namespace)

    async def mark(self, name=None):
        pod = await self.get(name)
        return mark_of(pod) if pod else {}

    async def endpoints(self):
        slices = await self.cluster.list("EndpointSlice", self.namespace)
        return sum(each["conditions"]["ready"] for piece in slices for each in piece.get("endpoints") or ())

    async def conditions(self, name=None):
        """Of the pod's endpoint: ready, serving and terminating."""
        slices = await self.cluster.list("EndpointSlice", self.namespace)
        endpoints = [each for piece in slices for each in piece.get("endpoints") or ()]
        found = next(
            each["conditions"] for each in endpoints if each["targetRef"]["name"] == (name or self.pod)
        )
        return found["ready"], found["serving"], found["terminating"]

    async def gone(self, name=None):
        """Without anybody asking again."""
        uid = self.uids[name or self.pod]

        async def check():
            return uid not in {pod["metadata"]["uid"] for pod in await self.pods()}

        await eventually(check)

    def members(self):
        backends = (each for balancer in self.site.hook.balancers.values() for each in balancer["backends"])
        return {each["node"] for each in backends} & set(self.nodes)

    def set_health(self, nodes, health):
        self.site.hook.health.update(dict.fromkeys(nodes, health))

    async def ask(self, name=None, **options):
        return await self.site.ask(self.namespace, name or self.pod, **options)

    async def held(self, name=None):
        status, said = await self.ask(name)
        assert (status, "is held, waiting for" in said) == (429, True), said

    async def evicted(self, name=None):
        async def status():
            return (await self.ask(name))[0] in (201, 404)

        await eventually(status, interval=0.2)

    async def waits_for(self, text, name=None):
        async def check():
            assert text in (await self.mark(name)).get("waiting_for", "")
            return True

        await eventually(check)

    async def phases(self):
        return sorted(mark_of(pod)["phase"] for pod in await self.pods() if mark_of(pod))

    async def edit_mark(self, name=None, **fields):
        annotations = {NAMES.mark: json.dumps(await self.mark(name) | fields)}
        change = {"metadata": {"annotations": annotations, "labels": {NAMES.mark: "true"}}}
        await self.cluster.patch("Pod", name or self.pod, change, self.namespace)

    async def change(self, **spec):
        await self.cluster.patch(self.kind, "web", {"spec": spec}, self.namespace)

    async def roll(self, version="2"):
        await self.change(template={"metadata": {"annotations": {"version": version}}})

    async def rolled_out(self, replicas, version="2"):
        async def versions():
            return [version_of(pod) for pod in await self.pods()]

        await becomes(versions, [version] * replicas)
        await self.settles(replicas)

    async def budget(self, allowed, **spec):
        await self.cluster.create(objects.budget("web", self.namespace, **spec))

        async def status():
            found = (await self.cluster.get("PodDisruptionBudget", "web", self.namespace))["status"]
            return found.get("observedGeneration"), found["disruptionsAllowed"]

        await becomes(status, (1, allowed))

    async def event(self, reason, kind="Service"):
        async def messages():
            events = await self.cluster.list("Event", self.namespace)
            return [
                e["message"] for e in events if (e["reason"], e["involvedObject"]["kind"]) == (reason, kind)
            ]

        return (await eventually(messages))[0]

    async def settles(self, replicas):
        """With so many ready pods, and nothing of lbsync's on any of them or on their slices."""

        async def check():
            pods = await self.pods()
            assert len(pods) == replicas
            for pod in pods:
                metadata = pod["metadata"]
                assert is_ready(pod) and "deletionTimestamp" not in metadata
                assert metadata["ownerReferences"][0]["kind"] != "Deployment"
                assert NAMES.mark not in metadata["labels"]
                assert set(metadata.get("annotations", ())) <= {"version"}
            for piece in await self.cluster.list("EndpointSlice", self.namespace):
                assert NAMES.terminating not in piece["metadata"].get("annotations", ())
                assert all(each["conditions"]["ready"] for each in piece.get("endpoints") or ())
            return [pod["metadata"]["name"] for pod in pods] or True

        return await eventually(check)

    async def sentinels(self):
        pods = await self.cluster.list("Pod", SENTINELS)
        return {pod["spec"]["nodeName"]: pod for pod in pods if pod["spec"]["nodeName"] in self.nodes}

    async def stays(self, read, expected):
        """Through several of the leader's turns, counted by its reads of load balancers."""
        seen = len(self.site.hook.requests)
        while len(self.site.hook.requests) < seen + 4:
            assert await read() == expected
            await asyncio.sleep(0.05)


async def held_for_health(site, **options):
    """A lone pod on a cordoned node, isolated, whose replacement is ready but fails its check."""
    app = await site.app(**options)
    app.set_health(app.spare, "unhealthy")
    await site.cluster.cordon(app.node)
    await app.held()
    await app.waits_for("to pass its health check")
    return app


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_site(tmp_path_factory):
    async with Site(tmp_path_factory.mktemp("handover")) as site:
        await site.start()
        yield site


@pytest.fixture
def bare_site(shared_site):
    """The test starts the controller that it needs."""
    earlier = {controller: len(controller.output()) for controller in shared_site.started}
    yield shared_site
    output = "".join(controller.output()[earlier.get(controller, 0) :] for controller in shared_site.started)
    print(output)
    assert "Traceback" not in output and "unexpected reply" not in output


@pytest_asyncio.fixture(loop_scope="module")
async def site(bare_site):
    await bare_site.run()
    return bare_site
