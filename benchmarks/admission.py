"""How soon each webhook answers a steady stream of requests. The client stands in for the API server."""

import asyncio
import json
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import aiohttp

from benchmarks import shapes
from benchmarks.results import Failure, Job
from benchmarks.scale import SLICE_ENDPOINTS, WEBHOOK_RATE
from benchmarks.session import running
from benchmarks.shapes import Object
from benchmarks.site import Site
from tests.lab import objects

_FIRST_EVERY = 50  # more than one in a hundred, so that the 99th percentile cannot hide them
_PODS = 4
_READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
_REPLICA_SETS = "system:serviceaccount:kube-system:replicaset-controller"


class Turn(NamedTuple):
    body: bytes
    is_right: Callable[[Object], bool]


async def admission(site: Site, who: str, job: Job) -> None:
    """Its objects stay, so this must be the last work."""
    total = site.scale.webhook_seconds * WEBHOOK_RATE
    apps = range(total // _FIRST_EVERY)
    other = await _ready_pod(site, shapes.pod("other", shapes.node_name(0)))
    evicted = [await _app(site, f"evicted-{n}", _PODS) for n in apps]
    deleted = [await _app(site, f"deleted-{n}", _PODS - 1) for n in apps]
    async with running(site, who):
        job.add("slices", *await _ask_steadily(site, update := _slice_update(), [update] * total))
        for name, pods, turn in ("evictions", evicted, _eviction), ("deletions", deleted, _deletion):
            following = asyncio.create_task(_follow(site, pods))
            turns = (
                turn(other, False) if n is None else turn(pods[n], True) for n in order(len(pods), total)
            )
            job.add(name, *await _ask_steadily(site, turn(other, False), turns))
            following.cancel()


async def _follow(site: Site, pods: list[Object]) -> None:
    """A request carries the pod as it is then, with its mark."""
    places = {pod["metadata"]["name"]: n for n, pod in enumerate(pods)}
    async for _, pod in site.cluster.watch("Pod", "default"):
        if pod["metadata"]["name"] in places:
            pods[places[pod["metadata"]["name"]]] = pod


def order(pods: int, total: int) -> Iterator[int | None]:
    """The pod of each request. About half are for one behind no Service, and most others are retries."""
    for turn in range(total):
        asked, rest = divmod(turn, total // pods)
        if not rest and asked < pods:
            yield asked
        else:
            yield turn // 2 % asked if turn % 2 and asked else None


async def _app(site: Site, name: str, replicas: int) -> Object:
    """Returns a pod of a new Deployment, whose handovers outlast the run."""
    cluster, nodes = site.cluster, [shapes.node_name(n) for n in range(_PODS)]
    deployment = await cluster.create(objects.workload(name, replicas=replicas))
    replica_set = objects.workload(f"{name}-abc", "ReplicaSet", replicas=replicas)
    labels = {"app": name, "pod-template-hash": "abc"}
    replica_set["spec"]["selector"]["matchLabels"] = replica_set["spec"]["template"]["metadata"]["labels"] = (
        labels
    )
    replica_set = await cluster.create(_owned(replica_set, deployment, labels))
    item = shapes.slice_of(name, name, nodes)
    for endpoint in item["endpoints"]:
        pod = shapes.pod(endpoint["targetRef"]["name"], endpoint["nodeName"])
        pod = await _ready_pod(site, _owned(pod, replica_set, labels))
        endpoint["targetRef"]["uid"] = pod["metadata"]["uid"]
    await cluster.create(item)
    await shapes.add_foreign_service(cluster, name, {"lbsync.io/notice-time": "5m"})
    return pod


def _owned(item: Object, owner: Object, labels: dict[str, str]) -> Object:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return item | {"metadata": item["metadata"] | {"labels": labels, "ownerReferences": [reference]}}


async def _ready_pod(site: Site, pod: Object) -> Object:
    await site.cluster.create(pod)
    ready: Object = await site.cluster.patch("Pod", f"{pod['metadata']['name']}/status", _READY)
    return ready


def _review(operation: str, resource: Object, about: Object, **rest: object) -> bytes:
    request = {"uid": "1", "operation": operation, "resource": resource, "namespace": "default"}
    return json.dumps({"request": request | {"name": about["metadata"]["name"]} | rest}).encode()


def _eviction(pod: Object, held: bool) -> Turn:
    body = _review("CREATE", {"resource": "pods"}, pod, subResource="eviction")
    return Turn(body, lambda answer: answer["allowed"] != held)


def _deletion(pod: Object, held: bool) -> Turn:
    body = _review("DELETE", {"resource": "pods"}, pod, oldObject=pod, userInfo={"username": _REPLICA_SETS})
    return Turn(body, lambda answer: answer["allowed"] != held)


def _slice_update() -> Turn:
    item = shapes.slice_of("wide", "wide", map(shapes.node_name, range(SLICE_ENDPOINTS)))
    item["metadata"]["annotations"] = {shapes.TERMINATING: item["endpoints"][-1]["targetRef"]["uid"]}
    resource = {"group": "discovery.k8s.io", "resource": "endpointslices"}
    return Turn(
        _review("UPDATE", resource, item, object=item, oldObject=item), lambda answer: "patch" in answer
    )


async def _ask_steadily(site: Site, warm_up: Turn, turns: Iterable[Turn]) -> list[float]:
    """No request waits for an earlier one, so a stall counts against every request that it delays."""
    hook = site.handover
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=hook.secrets / "tls.crt"))

    async def ask(turn: Turn) -> float:
        before = time.monotonic()
        async with client.post(hook.url, data=turn.body) as reply:
            answer = (await reply.json())["response"]
        if "warnings" in answer or not turn.is_right(answer):
            raise Failure(f"the webhook answered {answer} to {turn.body[:200]!r}")
        return time.monotonic() - before

    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as client:
        await asyncio.gather(*(ask(warm_up) for _ in range(8)))  # the API server keeps connections too
        started, asked = time.monotonic(), []
        for number, turn in enumerate(turns):
            await asyncio.sleep(started + number / WEBHOOK_RATE - time.monotonic())
            asked.append(asyncio.create_task(ask(turn)))
        return await asyncio.gather(*asked)
