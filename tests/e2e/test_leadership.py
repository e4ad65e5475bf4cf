"""Two replicas and a Lease. Each has a token of its own, so the webhook knows who wrote."""

import asyncio
import signal

import pytest

from tests.lab.objects import nodes, service
from tests.lab.processes import becomes, eventually
from tests.lab.proxy import FaultyProxy

LEASE = "lbsync-d84320750d"
SHORT = {"lease": "10s", "renew": "9s"}
"""For a leader that is to miss its deadline. The others cannot, however busy the machine is."""


@pytest.fixture
def replica(run_controller, hook, tmp_path):
    async def start(name, *flags, lease="1h", renew="30m", **options):
        (tmp_path / name).write_text(name)
        timing = f"--leader-elect-lease-duration={lease}", f"--leader-elect-renew-deadline={renew}"
        own = f"--provider-option=token-file={tmp_path / name}", "--leader-elect-retry-period=200ms"
        return await run_controller(*hook.flags, "--leader-elect", *timing, *own, *flags, **options)

    return start


def callers(requests):
    """Who called, in order, with runs of one caller folded."""
    names = [request.authorization.removeprefix("Bearer ") for request in requests]
    return [name for position, name in enumerate(names) if names[position - 1 : position] != [name]]


async def start_pair(cluster, replica, *flags, **options):
    await cluster.create(*nodes("abc"), service("web"))
    leader = await replica("first", *flags, **options)
    await eventually(lambda: cluster.ingress("web"))
    standby = await replica("second")
    assert (await leader.metric("lbsync_leader"), await standby.metric("lbsync_leader")) == (1, 0)
    return leader, standby


async def test_sigterm_hands_over_without_waiting_out_the_lease(cluster, replica, hook):
    leader, standby = await start_pair(cluster, replica)
    assert callers(hook.requests) == ["first"]
    hook.find("web")["backends"].pop()
    assert await leader.stop() == 0
    await becomes(lambda: hook.members("web"), {"a", "b", "c"})  # only a fresh read could have shown that
    assert callers(hook.requests) == ["first", "second"]
    assert len(standby.records("watch.synced")) == 3


async def test_a_killed_leader_is_succeeded(cluster, replica, hook):
    leader, _ = await start_pair(cluster, replica)
    leader.kill()
    await cluster.patch("Lease", LEASE, {"spec": {"leaseDurationSeconds": 1}}, "kube-system")
    await cluster.delete("Service", "web")
    await becomes(lambda: cluster.get("Service", "web"), None)
    assert hook.balancers == {}
    assert (await cluster.get("Lease", LEASE, "kube-system"))["spec"]["leaseTransitions"] == 1


async def test_a_frozen_leader_never_writes_again(cluster, replica, hook):
    leader, _ = await start_pair(cluster, replica, **SHORT)
    leader.signal(signal.SIGSTOP)
    await cluster.cordon("a")  # this event waits in the frozen leader's socket
    await becomes(lambda: hook.members("web"), {"b", "c"})
    await cluster.cordon("a", False)
    await cluster.create(*nodes("d"), service("new"))
    leader.signal(signal.SIGCONT)
    assert await leader.exit_code() == 1
    await becomes(lambda: hook.members("web"), {"a", "b", "c", "d"})
    assert leader.records("leader.lost") and callers(hook.writes) == ["first", "second"]


@pytest.mark.parametrize("fault", ["freeze", "refuse"])
async def test_a_leader_that_is_cut_off_stops_before_its_successor_starts(cluster, replica, hook, fault):
    async with FaultyProxy(cluster.plane) as proxy:
        leader, standby = await start_pair(
            cluster, replica, "--resync-period=50ms", kubeconfig=proxy.kubeconfig, **SHORT
        )

        async def keep_drifting(request):
            hook.find("web")["backends"].clear() if request.method == "GET" else None

        hook.before = keep_drifting
        getattr(proxy, fault)()
        assert await leader.exit_code() == 1
        await eventually(lambda: "second" in callers(hook.writes))
    assert callers(hook.requests) == ["first", "second"]
    assert leader.records("leader.lost")[0]["timestamp"] < standby.records("leader.elected")[0]["timestamp"]


async def test_deleting_or_taking_the_lease_makes_no_second_leader(cluster, replica):
    leader, standby = await start_pair(cluster, replica)
    for _ in range(5):
        await cluster.delete("Lease", LEASE, "kube-system")
        await eventually(lambda: cluster.get("Lease", LEASE, "kube-system"))
        await asyncio.sleep(0.1)
    assert leader.running and not standby.records("leader.elected")

    await cluster.patch("Lease", LEASE, {"spec": {"holderIdentity": "someone"}}, "kube-system")
    assert await leader.exit_code() == 1
    assert "taken by someone" in leader.records("leader.lost")[0]["error"]
