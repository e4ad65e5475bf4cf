"""What fails beside a load balancer does not keep a node in it."""

import subprocess

from tests.lab.command import LBSYNC
from tests.lab.objects import nodes, service
from tests.lab.processes import becomes, eventually, isolated_env


async def test_a_log_on_a_full_disk_stops_nothing(cluster, hook):
    await cluster.create(*nodes("abc"), service("web"))
    flags = f"--kubeconfig={cluster.kubeconfig}", "--http-address=127.0.0.1:0", "--leader-elect=false"
    with open("/dev/full", "w") as full:
        process = subprocess.Popen([LBSYNC, "run", *flags, *hook.flags], stderr=full, env=isolated_env())
    try:
        await eventually(lambda: cluster.ingress("web"))
        await cluster.cordon("a")
        await becomes(lambda: hook.members("web"), {"b", "c"})
        assert process.poll() is None
    finally:
        process.kill()
        process.wait()


async def test_removals_go_on_when_the_annotations_are_full(cluster, run_controller, hook):
    hook.add_pool("pool")
    await cluster.create(
        *nodes("abc"), service("web", type="NodePort", annotations={"lbsync.io/attach": "pool"})
    )
    await run_controller(*hook.flags, "--allow-attach=default=pool")

    async def has_conditions():
        return (await cluster.get("Service", "web"))["status"].get("conditions")

    await eventually(has_conditions)
    annotations = (await cluster.get("Service", "web"))["metadata"]["annotations"]
    used = sum(len(name) + len(text) for name, text in annotations.items())
    await cluster.annotate("web", {"pad": "x" * (256 * 1024 - used - len("pad"))})

    await cluster.create(*nodes("d"))
    assert "Too long" in (await eventually(lambda: cluster.events("web", "SyncFailed")))[0]
    await cluster.cordon("a")
    await becomes(lambda: hook.members("pool"), {"b", "c"})


async def test_a_tenants_text_forges_no_line_in_the_console_log(cluster, run_controller, hook):
    await cluster.create(*nodes("a"), service("web"))
    controller = await run_controller(*hook.flags, "--log-format=console")
    await eventually(lambda: cluster.ingress("web"))
    record = '{"version":1,"pools":["x\\u001b[2J\\n00:00:00 forged"]}'
    await cluster.annotate("web", {"lbsync.io/record-d84320750d": record})
    [message] = await eventually(lambda: cluster.events("web", "RecordIgnored"))
    assert message.isprintable() and "forged" in controller.output()
    assert "\x1b" not in controller.output() and "\n00:00:00 forged" not in controller.output()
