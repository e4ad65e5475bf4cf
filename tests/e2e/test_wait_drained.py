import asyncio
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from lbsync.app.wait_drained import wait_until_drained
from lbsync.core.model.stored import StoredNames
from lbsync.provider import Refused
from lbsync.settings.groups import Settings
from lbsync.settings.sources import resolve
from lbsync.settings.table import SETTINGS
from lbsync.util.errors import InputError
from lbsync_providers.mock import MockBalancer, MockProvider
from tests.lab.command import lbsync
from tests.lab.objects import EXCLUDE, node, nodes, service
from tests.lab.processes import becomes, eventually


async def test_the_gate_follows_a_drain(cluster, run_controller, hook):
    async def wait(*flags, node="a", timeout="0s"):
        common = f"--kubeconfig={cluster.kubeconfig}", *hook.flags, "--interval=100ms", f"--timeout={timeout}"
        return await lbsync("wait-drained", node, *common, *flags)

    async def blockers(*flags):
        result = await wait("-o", "json", *flags)
        assert result.returncode == 1
        return {each["service"]: each["reason"] for each in json.loads(result.stdout)["blockers"]}

    hook.add_pool("pool")
    await cluster.place("local", "a", "b")
    attached = service("attached", type="NodePort", annotations={"lbsync.io/attach": "pool"})
    await cluster.create(*nodes("abc"), service("local", "Local"), attached)
    controller = await run_controller(*hook.flags, "--allow-attach=*=*")
    await becomes(lambda: (hook.members("local"), hook.members("pool")), ({"a", "b", "c"},) * 2)
    await eventually(lambda: cluster.ingress("local"))
    assert await blockers() == {"default/attached": "Eligible", "default/local": "Eligible"}

    await cluster.cordon("a")
    await becomes(lambda: hook.members("pool"), {"b", "c"})
    assert (await wait(timeout="1s")).returncode == 1
    timed_out = await wait()
    assert timed_out.returncode == 1 and "default/local: HostsLocalEndpoints" in timed_out.stdout
    assert f"kubectl label node a {EXCLUDE}=true" in timed_out.stdout

    await cluster.label("a", {EXCLUDE: "true"})
    await becomes(lambda: hook.members("local"), {"b", "c"})
    await controller.stop()
    hook.requests.clear()
    assert await blockers("--cluster-name=wrong") == {"default/local": "Unknown"}

    async def away(request):
        return web.Response(status=503) if request.id == "pool" else None

    hook.before = away
    assert await blockers() == {"default/attached": "Unknown"}
    hook.before = None
    elsewhere = hook.balancers.pop("pool")  # as with a wrong region or account
    assert await blockers() == {"default/attached": "Unknown"}
    hook.balancers["pool"] = elsewhere

    hook.find("local")["backends"].append({"address": "192.0.2.1", "state": "draining"})
    assert await blockers() == {"default/local": "Draining"}
    hook.requests.clear()
    waiting = asyncio.create_task(wait(timeout="10m"))
    drained = hook.find("local")["id"]
    await eventually(lambda: sum(each.id == drained for each in hook.requests) > 2)  # it has looked again
    hook.find("local")["backends"].pop()
    done = await waiting
    assert (done.returncode, done.stdout) == (0, "a is drained: it is in none of 2 load balancers.\n")
    assert "waiting for default/local (Draining)" in done.stderr and hook.writes == []

    mistyped = await wait(node="aa")
    assert (mistyped.returncode, mistyped.stderr) == (2, "lbsync: there is no Node aa; did you mean a?\n")


@pytest.fixture
def mock(monkeypatch):
    provider = MockProvider()
    monkeypatch.setattr("lbsync.app.loading.provider.load_provider", lambda *_: provider)
    return provider


@pytest.fixture
def gate(cluster, mock):
    """The gate in this process, on the mock provider."""

    async def gate(node, *flags, show=lambda blockers: None):
        usual = f"kubeconfig={cluster.kubeconfig}", "provider=mock", "timeout=0s", "interval=20ms"
        given = {name: [value] for name, _, value in (each.partition("=") for each in (*usual, *flags))}
        return await wait_until_drained(Settings(resolve(SETTINGS.values(), given, {}, None)), node, show)

    return gate


ATTACHED = service("web", type="NodePort", annotations={"lbsync.io/attach": "pool"})
OF_ANOTHER_INSTANCE = service("web", loadBalancerClass="example.com/edge")
OF_ANOTHER_INSTANCE["metadata"]["finalizers"] = [StoredNames("example.com/edge").owned]


@pytest.mark.parametrize("item", [service("web"), ATTACHED, OF_ANOTHER_INSTANCE])
async def test_a_mistyped_class_never_passes(cluster, gate, item):
    await cluster.create(*nodes("a"), service("plain", loadBalancerClass=None))
    assert (await gate("a", "load-balancer-class=typo")).blockers == []
    await cluster.create(item)
    for default_class in ("true", "false"):
        with pytest.raises(InputError, match="looks after default/web under another class"):
            await gate("a", "load-balancer-class=typo", f"default-class={default_class}")


async def test_another_instance_is_named_but_does_not_block(cluster, gate):
    await cluster.create(*nodes("a"), service("mine"), OF_ANOTHER_INSTANCE)
    result = await gate("a")
    assert (result.blockers, result.of_other_classes) == ([], ["default/web"])


async def test_a_mistyped_node_never_passes_after_an_error(cluster, gate, mock):
    await cluster.create(*nodes("a"), service("web"))
    mock.fail = {"list_owned"}
    with pytest.raises(InputError, match="there is no Node aa"):
        await gate("aa", "timeout=10m", show=lambda blockers: mock.fail.clear())


async def test_a_deleted_node_passes_once_it_was_seen_to_leave(cluster, gate, mock):
    await cluster.create(*nodes("b"), ATTACHED)
    pool = mock.balancers["pool"] = MockBalancer(targets={"192.0.2.1": "a", "192.0.2.2": "b"})
    result = await gate("a", "timeout=10m", show=lambda blockers: pool.targets.pop("192.0.2.1"))
    assert result.blockers == []


async def test_it_waits_until_new_connections_must_have_stopped(cluster, gate, mock):
    await cluster.create(*nodes("ab"), ATTACHED)
    mock.capabilities = replace(mock.capabilities, stop_seconds=1.5)
    pool = mock.balancers["pool"] = MockBalancer(targets={"192.0.2.1": "a", "192.0.2.2": "b"})
    clock, first_seen = asyncio.get_running_loop().time, {}

    def remove(blockers):
        pool.targets.pop("192.0.2.1", None)
        first_seen.setdefault(blockers[0].reason, clock())

    assert (await gate("a", "timeout=10m", show=remove)).blockers == []
    assert list(first_seen) == ["Eligible", "Stopping"] and clock() - first_seen["Eligible"] >= 1.5
    assert (await gate("a")).blockers == []


async def test_a_service_that_never_had_a_load_balancer_does_not_block(cluster, gate, mock):
    def refuse(call):
        if call.method == "observe":
            raise Refused("mock: no such kind of pool")

    await cluster.create(*nodes("a"), service("pending", "Local"), ATTACHED)
    assert (await gate("a")).blockers == []
    mock.before_call = refuse
    assert (await gate("a")).blockers == []


async def test_a_member_under_another_of_its_addresses_blocks(cluster, gate, mock):
    await cluster.create(node("a", "192.0.2.1", "198.51.100.1"), ATTACHED)
    mock.balancers["pool"] = MockBalancer(targets={"198.51.100.1": ""})
    assert [each.reason for each in (await gate("a")).blockers] == ["Eligible"]
    assert (await gate("a", "node-address=192.0.2.0/24")).blockers


async def test_it_waits_for_a_held_node_but_not_for_a_service_that_is_down(cluster, run_controller, hook):
    async def wait(name, timeout):
        flags = f"--kubeconfig={cluster.kubeconfig}", *hook.flags, "--interval=100ms", f"--timeout={timeout}"
        return await lbsync("wait-drained", name, *flags, "-o", "json")

    hook.default_health, hook.health["a"] = "unhealthy", "healthy"
    await cluster.place("web", "c")
    await cluster.create(*nodes("abc"), service("web"), service("down", "Local"))
    await run_controller(*hook.flags, "--local-removal-delay=0s", "--provider-option=health-poll=100ms")
    await becomes(lambda: (hook.members("web"), hook.members("down")), ({"a", "b", "c"},) * 2)
    await cluster.label("a", {EXCLUDE: "true"})
    await becomes(lambda: hook.members("down"), {"b", "c"})
    [blocker] = json.loads((await wait("a", "0s")).stdout)["blockers"]
    assert (blocker["service"], blocker["reason"]) == ("default/web", "LastServing")
    hook.health["b"] = "healthy"
    assert (await wait("a", "10m")).returncode == 0
