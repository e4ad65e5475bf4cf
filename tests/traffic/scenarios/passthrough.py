"""A passthrough load balancer, which delivers packets that are still addressed to itself."""

import json

from tests.lab.command import Controller, provider_flags
from tests.lab.nodes.network import shell
from tests.traffic.apps import App
from tests.traffic.load import answers
from tests.traffic.scenarios.base import scenario
from tests.traffic.waiting import until

FRONTEND = "203.0.113.7"


@scenario("no-handover")
async def passthrough_address(site):
    """An address that is routed to a node answers only once lbsync has published it"""
    app = App("local")
    await site.deploy(app, nodes="a", annotations={"lbsync.io/attach": "pool"})
    await shell(f"ip route add {FRONTEND} via {site.machines['a'].address}")
    site.stack.push_async_callback(shell, f"ip route delete {FRONTEND}")
    for _ in range(3):  # although the node port answers
        assert not await answers(FRONTEND, app.port), "the address answered before it was published"
    assert not await site.cluster.ingress(app.name, site.namespace)

    state = site.folder / "mock.json"
    state.write_text(json.dumps({"version": 1, "balancers": {"pool": {"ip": FRONTEND, "passthrough": True}}}))
    flags = *provider_flags("mock", {"state-file": state}), f"--allow-attach={site.namespace}=pool"
    controller = Controller(site.cluster.kubeconfig, site.folder, *flags)
    site.stack.callback(controller.kill)
    (ingress,) = await until(lambda: site.cluster.ingress(app.name, site.namespace))
    assert ingress["ip"] == FRONTEND
    await until(lambda: answers(FRONTEND, app.port))
    # A request that reused the port of an unanswered one would follow its conntrack entry, and fail.
    await site.machines["a"].run(f"conntrack --delete --orig-dst {FRONTEND}")
    await site.start_load(FRONTEND)
    await site.watch(3)
