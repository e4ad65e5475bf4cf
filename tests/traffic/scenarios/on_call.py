"""Incidents that one command must explain, under the chart's reader role and with no flags."""

import asyncio

import yaml

from tests.deploy.tools import run
from tests.e2e.asking import command_as, paste, printed_commands
from tests.lab.command import lbsync
from tests.lab.nodes.images import NGINX
from tests.traffic.apps import App
from tests.traffic.scenarios.base import scenario
from tests.traffic.scenarios.chart import CHART
from tests.traffic.site import until


async def as_reader(site):
    """Returns a function that waits until a command says all of some words, and returns its output."""
    values = "--set=provider.name=webhook,handover.enabled=true", "--show-only=templates/rbac-reader.yaml"
    rendered = await asyncio.to_thread(run, "helm", "template", site.namespace, CHART, *values)
    await site.cluster.create(role := yaml.safe_load(rendered.stdout))
    name = role["metadata"]["name"]
    await site.kubectl("create", "serviceaccount", site.namespace, namespace="default")
    await site.kubectl(
        "create",
        "clusterrolebinding",
        name,
        f"--clusterrole={name}",
        f"--serviceaccount=default:{site.namespace}",
    )
    token = await site.cluster.token(site.namespace)
    ask = command_as(site.cluster.plane.write_kubeconfig(site.namespace, token=token), lbsync)

    async def says(command, *words):
        async def check():
            said = await ask(*command.split())
            assert all(each in said.text for each in words) and not said.err, said.out + said.err
            return said.out

        output = await until(check)
        site.note(f"lbsync {command}\n{output}")
        assert len(output.splitlines()) <= 24
        return output

    return says


@scenario("owned")
async def three_incidents(site):
    """A drain stuck on a replacement, two of three hosts failing, and a node that left a pool"""
    flags = "--departure-taint=example.com/retired", "--local-removal-delay=1s", "--leader-elect"
    await site.build(App("local"), App("daemon"), first="a", checks=1, flags=flags)
    says = await as_reader(site)
    await a_stuck_drain(site, says)
    await failing_hosts(site, says)
    await a_node_that_left(site, says)


async def a_stuck_drain(site, says):
    [held] = (each["metadata"] for each in await site.pods("local"))
    replica_set = f"replicaset/{held['ownerReferences'][0]['name']}"
    await site.kubectl("rollout", "pause", "deployment/local")
    await site.kubectl("set", "image", replica_set, "*=127.0.0.1:1/none")  # only new pods get it
    drain = asyncio.create_task(site.drain("a"))
    shown = await says("explain node/a", held["name"], "(ImagePullBackOff)", "It is let go in")
    [replacement] = {each["metadata"]["name"] for each in await site.pods("local")} - {held["name"]}
    assert f"pod {replacement}" in " ".join(shown.split())
    assert "127.0.0.1:1/none" in await paste(printed_commands(shown)[0], site.cluster.kubeconfig)

    await site.kubectl("set", "image", replica_set, f"pod/{replacement}", f"*={NGINX}")
    await drain
    await site.kubectl("uncordon", "a")


async def failing_hosts(site, says):
    port = (await site.cluster.get("Service", "daemon", site.namespace))["spec"]["healthCheckNodePort"]
    await asyncio.gather(*(site.machines[node].firewall(port) for node in "bc"))
    await says("status", "2 failing", "daemon b failing", "daemon c failing")
    await asyncio.gather(*(site.machines[node].open_firewall() for node in "bc"))


async def a_node_that_left(site, says):
    await site.kubectl("taint", "node", "a", "example.com/retired=:PreferNoSchedule")
    await says("explain node/a", "local no Departing: It is departing (taint example.com/retired)")
    await site.kubectl("taint", "node", "a", "example.com/retired-")
