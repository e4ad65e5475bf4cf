"""Two replicas of lbsync, and the API server as they use it."""

import asyncio

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from lbsync.core.cluster.node_rules import Rules
from lbsync.core.decide.scope import Scope
from lbsync.core.handover.mark import Cause
from lbsync.core.handover.model import TEMPLATE_HASH, OwnerReference, Pod
from lbsync.core.model.selectors import parse_selector
from lbsync.engine.handover.admission import Request, Unavailable
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.handover.wiring import Handover
from lbsync.engine.options import EngineOptions
from lbsync.engine.report.metrics import Metrics
from lbsync.engine.services.read_side import ReadSide
from lbsync.engine.wiring import live_engine
from lbsync.kube.access import ApiError
from lbsync.kube.resources.pods import POSSIBLY_ISOLATED
from tests.simulation.handover.kubernetes import NAMES
from tests.simulation.handover.store import Watch

SENTINELS = "sentinels"


class Api:
    """`Pods`, and the engine's writer of Services."""

    def __init__(self, lbsync, replica):
        self._lbsync, self._replica = lbsync, replica
        self._kubernetes, self._store = lbsync.kubernetes, lbsync.kubernetes.store

    def watch(self, resource, store, on_synced, **selectors):
        return Watch(self._store, resource.kind, store, on_synced, self._filter(resource, selectors))

    async def get(self, resource, name):
        await self._call()
        return self._store.get(resource.kind, name)

    async def find(self, resource, **selectors):
        await self._call()
        found = filter(self._filter(resource, selectors), self._store.all(resource.kind))
        strays_only = selectors.get("labelSelector") == POSSIBLY_ISOLATED
        return [each for each in found if not strays_only or each.stray_from]

    async def write(self, step, *, dry_run=False):
        await self._call()
        pod = self._existing(step.pod)
        if pod.version != step.pod.version:
            raise ApiError("conflict", 409)
        if (step.adopter or step.lifetime) and self._lbsync.forbids_isolation:
            raise ApiError("a policy forbids it", 403)
        labels, owners = {key: value for key, value in pod.labels.items() if key != NAMES.mark}, pod.owners
        if step.mark:
            labels[NAMES.mark] = "true"
        if (was := pod.mark and pod.mark.isolation) and not (step.mark and step.mark.isolation):
            labels[TEMPLATE_HASH] = was.template_hash
            owners = (OwnerReference("apps/v1", "ReplicaSet", was.replica_set, was.replica_set_uid, True),)
        if step.adopter:
            del labels[TEMPLATE_HASH]
            owners = (step.adopter,)
        if step.lifetime:
            self._kubernetes.expire(pod, step.lifetime)
        fields = {"labels": labels, "owners": owners, "expires": pod.expires or bool(step.lifetime)}
        return self._store.change("Pod", pod.name, mark=step.mark, stray_from="", **fields)

    async def evict(self, pod):
        await self._call()
        if (status := await self._kubernetes.evict(pod.name, pod.uid)) != 201:
            raise ApiError("not evicted", status)

    async def delete(self, pod, grace=None):
        await self._call()
        self._kubernetes.terminate(self._existing(pod))
        return self._existing(pod)

    async def show(self, piece, uids, alive):
        await self._call()
        return self._kubernetes.annotate(piece, uids, alive)

    async def create_sentinel(self, node, deployment_uid, daemon_set_uid):
        await self._call()
        if self._store.get("Pod", f"sentinel-{node}"):
            raise ApiError("it exists", 409)
        pod = Pod(
            namespace=SENTINELS,
            name=f"sentinel-{node}",
            uid=f"u{self._store.number()}",
            node=node,
            labels={NAMES.sentinel: "true"},
            owners=(OwnerReference("apps/v1", "Deployment", NAMES.owner, deployment_uid, True),),
            image=self._lbsync.options.sentinel_image,
            ready_since=self._store.now,
        )
        self._store.put("Pod", pod)

    async def record_drained(self, change):
        await self._call()
        data = (self._store.get("ConfigMap", NAMES.owner) or {}) | change
        self._store.put("ConfigMap", {key: value for key, value in data.items() if value}, NAMES.owner)

    async def mark(self, service, add, remove, annotations):
        return await self._patch(service, finalizers=tuple({*service.finalizers, *add}.difference(remove)))

    async def publish(self, service, ingress):
        return await self._patch(service, ingress=tuple(ingress))

    async def set_conditions(self, service, put, drop):
        by_type = {each.type: each for each in (*service.conditions, *put) if each.type not in drop}
        return await self._patch(service, conditions=tuple(by_type.values()))

    async def _patch(self, service, **fields):
        await self._call()
        return self._store.change("Service", service.name, **fields)

    async def _call(self):
        await asyncio.sleep(self._store.lag() / 4)
        if not self._replica.alive:
            raise ApiError("the replica has died")

    def _existing(self, pod):
        found = self._store.get("Pod", pod.name)
        if found is None or found.uid != pod.uid:
            raise ApiError("not found", 404)
        return found

    def _filter(self, resource, selectors):
        namespace = resource.group_path.partition("/namespaces/")[2]
        if resource.kind == "Pod":
            selector = parse_selector(selectors.get("labelSelector", ""))
            return lambda pod: namespace in ("", pod.namespace) and selector.matches(pod.labels)
        if resource.kind == "Node":
            return lambda node: selectors["fieldSelector"].endswith(f"={node.name}")
        return lambda item: resource.kind == "ConfigMap" or item.name != NAMES.owner


class Replica:
    def __init__(self, lbsync):
        self.alive, self.ready, self.leading = True, asyncio.Event(), asyncio.Event()
        store, api, self.engine = lbsync.kubernetes.store, Api(lbsync, self), None
        if provider := lbsync.provider:
            parts = Rules(), Scope(cluster="sim"), EngineOptions(), Metrics(), lambda: False
            read = ReadSide(provider, *parts, wall_clock=store.loop.time)
            self.engine = live_engine(read, provider, api, lbsync.events.append, lambda: None)
        self.handover = lbsync.options and Handover(
            lbsync.options,
            NAMES,
            Rules(),
            self.engine,
            stale=lambda: False,
            clock=store.loop.time,
            any_replica=api,
            leader_only=api,
            publish=lbsync.events.append,
            metrics=HandoverMetrics(CollectorRegistry()),
        )
        self.task = lbsync.tasks.create_task(self._run(store))

    async def _run(self, store):
        async with asyncio.TaskGroup() as tasks:
            if fed := self.handover or self.engine:
                for kind, sink in (
                    ("Node", fed.nodes),
                    ("Service", fed.services),
                    ("EndpointSlice", fed.slices),
                ):
                    tasks.create_task(Watch(store, kind, sink).run())
            await asyncio.sleep(2 * store.longest_lag)
            if self.handover:
                tasks.create_task(self.handover.run(self.ready.set, self.leading))
                await self.ready.wait()
            await self.leading.wait()
            if self.engine:
                await self.engine.run()


class Lbsync:
    """`options` are handover's, or None to run without it."""

    def __init__(self, kubernetes, provider, options, tasks):
        self.kubernetes, self.provider, self.options, self.tasks = kubernetes, provider, options, tasks
        self.events, self.replicas = [], []
        self.forbids_isolation = False
        self.has_slice_webhook = True
        self.on_request = lambda pod: None
        if options:
            kubernetes.webhook = self

    def start(self):
        while len(self.replicas) < 2:
            self.replicas.append(Replica(self))
        self.replicas[0].leading.set()

    def kill(self, *, standby_too=False):
        for replica in self.replicas[: 2 if standby_too else 1]:
            replica.alive = False
            replica.task.cancel()
            self.replicas.remove(replica)

    def mutates(self):
        return self.has_slice_webhook and bool(self._answering())

    async def admits(self, cause, pod, uid):
        """Whether the request is admitted, and whether lbsync had a say."""
        store = self.kubernetes.store
        if not (answering := self._answering()):
            return True, False
        carried = pod if cause is Cause.DELETION else None
        request = Request(cause=cause, namespace=pod.namespace, name=pod.name, uid=uid, pod=carried)
        self.on_request(pod)
        try:
            answer = await store.random.choice(answering).handover.admission.answer(request)
        except (ApiError, Unavailable):
            return True, False
        return not isinstance(answer, str), True

    def _answering(self):
        return [each for each in self.replicas if each.ready.is_set()]

    def strip_mark(self, pod):
        """As someone might, by hand."""
        labels = {key: value for key, value in pod.labels.items() if key != NAMES.mark}
        stray = replace(pod, labels=labels, mark=None, stray_from=pod.mark.isolation.replica_set)
        self.kubernetes.store.put("Pod", stray)
