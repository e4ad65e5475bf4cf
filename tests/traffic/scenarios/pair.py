"""A redundant pair: two hosts, each with HAProxy, `lbsync run --standby-sync` and keepalived."""

from pathlib import Path

from tests.lab.nodes.network import FLOATING_IP, Machine, shell
from tests.lab.processes import becomes
from tests.traffic.apps import App
from tests.traffic.load import answers
from tests.traffic.scenarios.base import scenario
from tests.traffic.waiting import PATIENCE, until

EXAMPLE = Path(__file__).parents[3] / "examples" / "haproxy" / "keepalived.conf"
WEBHOOK_PORT = 8443


def start_keepalived(site, balancer):
    """With the shipped example, in which only the addresses and the socket's path change."""
    text = EXAMPLE.read_text()
    ours = {"192.0.2.10": FLOATING_IP, "/run/haproxy-master.sock": str(balancer.haproxy.socket)}
    for theirs, replacement in ours.items():
        assert theirs in text, f"{EXAMPLE.name} no longer has {theirs}"
        text = text.replace(theirs, replacement)
    (config := site.folder / f"keepalived-{balancer.name}.conf").write_text(text)
    files = f"--use-file={config}", f"--pid={config}.pid", f"--vrrp_pid={config}.vrrp.pid"
    balancer.machine.start("keepalived", "keepalived", "--dont-fork", "--log-console", "--vrrp", *files)


async def has_address(balancer):
    return FLOATING_IP in await balancer.machine.run("ip -brief address show eth0")


async def build(site, *apps, address_at):
    """Returns the leader's host and the standby's. `address_at` is the index of the one with the address."""
    await site.deploy(*apps, nodes="abc", first="a")
    await shell(f"ip neighbour flush to {FLOATING_IP}")
    flags = "--standby-sync", "--leader-elect", *await site.set_up_handover(f"{FLOATING_IP}:{WEBHOOK_PORT}")
    for number, name in enumerate(("lb1", "lb2"), 11):
        machine = Machine(name, number, site.folder)
        site.stack.push_async_callback(machine.power_off)
        await machine.plug_in()
        await machine.run("echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind")
        balancer = await site.add_balancer(checks=3, machine=machine)
        await site.start_lbsync(balancer, *flags, webhook=f"0.0.0.0:{WEBHOOK_PORT}")
        await until(lambda: site.balancers[0].controllers[0].metric("lbsync_leader"))
    start_keepalived(site, site.balancers[address_at])
    await until(lambda: has_address(site.balancers[address_at]))
    start_keepalived(site, site.balancers[1 - address_at])
    await site.handover_works()
    await site.start_load(FLOATING_IP, hold=4)
    return site.balancers


async def pool_becomes(site, balancer, nodes):
    await becomes(lambda: site.serving("cluster", balancer), list(nodes), PATIENCE)


async def fail_over(site, fault):
    leader, standby = await build(site, App("local"), App("cluster"), address_at=0)
    await site.cluster.cordon("c")
    for balancer in (leader, standby):
        await pool_becomes(site, balancer, "ab")
    assert not await standby.controllers[0].metric("lbsync_leader") and not await has_address(standby)

    with site.outage():
        leader.failed = True
        await fault(leader)
        await until(lambda: has_address(standby))
        await until(lambda: answers(FLOATING_IP, site.apps[0].port))
        site.note("the address has moved")
    await site.cluster.cordon("c", False)
    await pool_becomes(site, standby, "abc")
    for app in site.apps:
        assert [each["ip"] for each in await site.cluster.ingress(app.name, site.namespace)] == [FLOATING_IP]


@scenario("no-handover")
async def pair_host_dies(site):
    """The host with the address and the Lease is powered off"""

    async def power_off(balancer):
        await balancer.machine.power_off()
        balancer.controllers[0].kill()

    await fail_over(site, power_off)


@scenario("no-handover")
async def pair_haproxy_stops(site):
    """HAProxy stops on that host"""
    await fail_over(site, lambda balancer: balancer.haproxy.stop())


@scenario("owned")
async def pair_drain(site):
    """`kubectl drain` of a lone replica with handover, while the standby's host has the address"""
    await build(site, App("local"), address_at=1)
    await site.drain("a")
