"""A kill, or a failure, at each provider request of a create, an update and a delete."""

import asyncio

import pytest
from aiohttp import web

from tests.lab.objects import nodes, service
from tests.lab.processes import becomes, eventually


async def live_a_life(cluster, hook, name):
    async def state():
        found = hook.find(name)
        ports = found and [listener["port"] for listener in found["listeners"]]
        return ports, hook.members(name), bool(await cluster.ingress(name))

    await cluster.cordon("a", False)
    await cluster.create(service(name))
    await becomes(state, ([80], {"a", "b"}, True))
    await cluster.patch("Service", name, {"spec": {"ports": [{"port": 443}]}})
    await becomes(state, ([443], {"a", "b"}, True))
    await cluster.cordon("a")
    await becomes(state, ([443], {"b"}, True))
    assert not any(request.method == "DELETE" for request in hook.requests)
    await cluster.delete("Service", name)
    await becomes(lambda: cluster.get("Service", name), None)
    assert hook.balancers == {}


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_crash_at_each_step(cluster, run_controller, hook, moment):
    """This includes the moments just after the finalizer is written, and before status or its removal."""
    await cluster.create(*nodes("ab"))
    flags = *hook.flags, "--cluster-name=test"
    controller, crashed, seen = await run_controller(*flags), asyncio.Event(), []

    async def crash_once(request):
        step = request.method, str(request.body)
        if request.id and step not in seen:
            seen.append(step)
            controller.kill()
            crashed.set()

            return web.Response(status=500)

    async def restart_for_ever():
        nonlocal controller
        while await crashed.wait():
            crashed.clear()
            controller = await run_controller(*flags, wait=False)

    setattr(hook, moment, crash_once)
    async with asyncio.TaskGroup() as tasks:
        restarting = tasks.create_task(restart_for_ever())
        await live_a_life(cluster, hook, "web")
        restarting.cancel()
    assert [method for method, _ in seen] == ["GET", "PUT", "PATCH", "PUT", "PATCH", "DELETE"]


async def test_each_provider_request_fails_in_turn(cluster, run_controller, hook):
    """cloud-provider-openstack#743. A bare 404 must not read as an absence, nor a cut-off body as a pool."""
    await cluster.create(*nodes("ab"))
    await run_controller(*hook.flags)
    faults = [
        ("before", lambda: web.Response(status=404, text="no such route")),
        ("after", lambda: web.Response(status=502)),
        ("after", lambda: web.Response(status=200, text='{"id": "x", "backen')),
    ]
    for turn in range(8):
        moment, fault = faults[turn % len(faults)]
        hook.requests.clear()
        failed = []

        async def fail(request, turn=turn, fault=fault, failed=failed):
            if request.id and len([each for each in hook.requests if each.id]) == turn + 1:
                failed.append(request)
                return fault()

        hook.before, hook.after = (fail, None) if moment == "before" else (None, fail)
        await live_a_life(cluster, hook, f"web-{turn}")
        assert len(failed) == 1
        assert [request.method for request in hook.requests].count("PUT") <= 3


async def test_a_throttled_restart_writes_only_what_is_wrong(cluster, run_controller, hook):
    """cloud-provider-azure#5904. The engine's tests play this with 600 Services under a quota."""
    await cluster.create(*nodes("ab"), *(service(f"s{n}") for n in range(40)))
    controller = await run_controller(*hook.flags)

    async def versions():
        synced = (each for each in await cluster.list("Service") if each["status"].get("conditions"))
        return [each["metadata"]["resourceVersion"] for each in synced]

    async def all_synced():
        return len(await versions()) == 40

    await eventually(all_synced, timeout=120, interval=0.2)
    await controller.stop()
    before, throttled = await versions(), []
    hook.find("s39")["backends"].pop()
    hook.requests.clear()

    async def throttle_a_few(request):
        if request.id and len(hook.requests) in (20, 21, 22) and request.id not in throttled:
            throttled.append(request.id)
            return web.Response(status=429, headers={"Retry-After": "1"})

    hook.before = throttle_a_few
    controller = await run_controller(*hook.flags)
    await becomes(lambda: controller.metric('lbsync_backends{reason="Eligible"}'), 80, timeout=120)
    assert hook.members("s39") == {"a", "b"}
    assert {request.id for request in hook.writes} == {hook.find("s39")["id"]}
    assert throttled and await versions() == before
