"""A busy or overlong reply. A front end in the test makes those, and passes the rest to the API server."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from lbsync.kube import client
from lbsync.kube.access import Access, ApiError
from lbsync.kube.client import ApiReader, ApiWriter, connect
from lbsync.kube.listing import list_all
from lbsync.kube.resources.services import SERVICES
from tests.lab.command import lbsync
from tests.lab.objects import nodes, service
from tests.lab.processes import free_port


@asynccontextmanager
async def front_end(cluster, refusals):
    """Answers with each of `refusals` in turn. Yields a kubeconfig, and the requests so far."""
    seen, port = [], free_port()

    async def answer(request):
        seen.append(request.path_qs)
        if refusals:
            status, wait = refusals.pop(0)
            return web.json_response({"message": "busy"}, status=status, headers={"Retry-After": wait})
        async with cluster.session.get(request.path_qs) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield str(cluster.plane.write_kubeconfig("front", url=f"http://127.0.0.1:{port}")), seen
    finally:
        await runner.cleanup()


async def test_a_command_outlasts_a_busy_server(cluster):
    await cluster.create(*nodes("a"), service("web"))
    async with front_end(cluster, [(429, "1"), (503, "0")]) as (kubeconfig, seen):
        result = await lbsync("plan", f"--kubeconfig={kubeconfig}")
    assert result.returncode == 0 and "default/web" in result.stdout
    assert seen[0] == seen[1] == seen[2] != seen[3]


@pytest.mark.parametrize(
    ("method", "refusal", "attempts"),
    [
        ("GET", (429, "0"), 11),
        ("GET", (429, "3600"), 1),
        ("GET", (500, ""), 1),
        ("POST", (429, "0"), 11),
        ("POST", (429, ""), 1),
        ("POST", (504, "0"), 1),
    ],
)
async def test_retries_are_bounded_and_each_is_guarded(cluster, method, refusal, attempts):
    guarded = []
    async with (
        front_end(cluster, [refusal] * 20) as (kubeconfig, seen),
        connect(Access(kubeconfig=kubeconfig)) as connection,
    ):
        with pytest.raises(ApiError, match=f"HTTP {refusal[0]}: busy"):
            await ApiWriter(connection, lambda: guarded.append(1)).send(method, "/version", "ask", {})
    assert len(seen) == len(guarded) == attempts


async def test_huge_objects_make_smaller_pages_and_whole_lines(cluster, monkeypatch):
    monkeypatch.setattr(client, "_MAX_REPLY_MIB", 1)
    version = (await cluster.create(service("first")))["metadata"]["resourceVersion"]
    await cluster.create(*(service(name, annotations={"a": "x" * 250_000}) for name in "abcdef"))
    async with connect(Access(kubeconfig=str(cluster.kubeconfig))) as connection:
        api = ApiReader(connection)
        with pytest.raises(ApiError, match="larger than the limit of 1 MiB"):
            await api.get(SERVICES.path, "list services")
        services, _ = await list_all(api, SERVICES)
        assert {each.name for each in services} >= set("abcdef")

        async def watched():
            # With no version, a watch fails unless the server's cache catches up with etcd within 3 s.
            params = {"watch": "true", "resourceVersion": version}
            async with api.stream(SERVICES.path, "watch services", params) as lines:
                return {json.loads(await anext(lines))["object"]["metadata"]["name"] for _ in range(6)}

        assert await watched() == set("abcdef")
        monkeypatch.setattr(client, "_MAX_LINE_MIB", 0)
        with pytest.raises(ApiError, match="a line is longer than the limit"):
            await watched()
