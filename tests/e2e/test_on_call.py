"""What is in a load balancer, whether it is healthy, and why a node left: from the commands alone."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web

from lbsync.core.handover.mark import Phase
from lbsync.core.model.stored import StoredNames
from scripts.render_manifests import CHART
from tests.cli.large import large_cluster, name_of
from tests.deploy.tools import run
from tests.e2e.asking import command_as, condition, held_pod
from tests.lab.command import LBSYNC, lbsync
from tests.lab.objects import CLASS, EXCLUDE, endpoint_slice, nodes, service
from tests.lab.processes import Process, becomes, eventually

EXEC = "client.authentication.k8s.io/v1"
ELECTED = "--leader-elect", "--leader-elect-namespace=default"


@pytest.fixture(scope="module")
def chart_rbac(control_plane):
    """Applies the chart's accounts and roles, and binds its reader role to the account `on-call`."""
    rendered = run(
        "helm", "template", "on-call", CHART, "-n", "default", "--set=provider.name=webhook"
    ).stdout
    items = [each for each in yaml.safe_load_all(rendered) if each]
    items = [each for each in items if "Role" in each["kind"] or each["kind"] == "ServiceAccount"]
    [reader] = [each["metadata"]["name"] for each in items if each["metadata"]["name"].endswith("reader")]
    [account] = [each["metadata"]["name"] for each in items if each["kind"] == "ServiceAccount"]
    (control_plane.folder / "rbac.yaml").write_text(yaml.safe_dump_all(items))
    for words in (
        f"apply -n default -f {control_plane.folder / 'rbac.yaml'}",
        "create serviceaccount reader",
        f"create clusterrolebinding reader --clusterrole={reader} --serviceaccount=default:reader",
    ):
        run("kubectl", *words.split(), kubeconfig=control_plane.kubeconfig)
    return account


@pytest.fixture
async def site(cluster, run_controller, hook, chart_rbac):
    async def kubeconfig(account):
        return cluster.plane.write_kubeconfig(account, token=await cluster.token(account))

    async def start(*flags):
        return await run_controller(*hook.flags, *ELECTED, *flags, kubeconfig=await kubeconfig(chart_rbac))

    reader = await kubeconfig("reader")
    as_controller = command_as(await kubeconfig(chart_rbac))
    return SimpleNamespace(start=start, ask=command_as(reader), reader=reader, as_controller=as_controller)


async def told(cluster, name, reason, count):
    async def enough():
        return len(await cluster.events(name, reason)) >= count

    await eventually(enough)


async def published(cluster, has_come):
    async def shows_it():
        found = await cluster.get("ConfigMap", StoredNames(CLASS).lease)
        return found and has_come(json.loads(found["data"]["status.json"]).get("pools", {}))

    await eventually(shows_it)


def story(result, key="default/web"):
    return [(c["action"], c["node"], c["reason"]) for c in result.json()["changes"] if c["service"] == key]


async def test_an_incident(site, cluster, hook):
    hook.default_health = "healthy"
    local = service("local", "Local")
    await cluster.create(
        *nodes("abcde"), endpoint_slice("web", "a"), endpoint_slice("local", "a"), service("web"), local
    )
    assert "No controller has published" in (await site.ask("plan")).err
    quick = "--resync-period=500ms", "--provider-option=start-time=1s"
    controller = await site.start(*quick, "--local-removal-delay=1h", "--departure-taint=example.com/leaving")
    for name in ("web", "local"):
        await becomes(lambda name=name: condition(cluster, name, "Healthy"), "True")
    await published(cluster, lambda pools: len(pools) == 2 and pools["default/web"].get("healthy") == 5)
    well = await site.ask("status")
    assert well.err == ""
    [leader] = controller.records("leader.elected")
    assert f"Leader: {leader['identity']}" in well.text
    assert "default/web 203.0.113.1 Synced" in well.text and "yes a, b, c, d, e" in well.text

    # Why did a node leave?
    for cordoned, members in ((True, "acde"), (False, "abcde"), (True, "acde")):
        await cluster.cordon("b", cordoned)
        await becomes(lambda: hook.members("web"), set(members))
    await cluster.set_taints("c", "example.com/leaving")
    await becomes(lambda: hook.members("web"), set("ade"))
    await cluster.label("d", {EXCLUDE: "true"})
    await told(cluster, "web", "BackendsChanged", 6)
    await told(cluster, "d", "StandingChanged", 1)

    async def history_of_b():
        """Each Service's Events are written in their own time."""
        found = await site.ask("history", "--node=b", "--since=30m", "-o", "json")
        logged = await site.ask("history", "--node=b", "--log", controller.log, "-o", "json")
        assert all(story(logged, key) == story(found, key) for key in ("default/web", "default/local"))
        assert story(found, "default/local")[-1] == ("hold", "b", "LocalRemovalDelay")
        assert [each["reason"] for each in found.json()["standing"]][-3:] == [
            "Cordoned",
            "Eligible",
            "Cordoned",
        ]
        return found

    of_b = await eventually(history_of_b)
    assert story(of_b) == [("add", "b", "Eligible"), ("remove", "b", "Cordoned")] * 2
    for source in ((), ("--log", controller.log)):
        table = await site.ask("history", "--service=default/web", *source)
        assert "taint example.com/leaving" in table.text and f"{EXCLUDE}=true" in table.text
        assert ("Events expire" in table.err) == (not source)

    # What is in the load balancer? The reader has no provider, and yet agrees with it.
    await published(
        cluster, lambda pools: (pools["default/web"]["members"], pools["default/local"]["members"]) == (2, 4)
    )
    left = (await site.ask("explain", "node/c")).text
    assert "default/web no Departing: It is departing (taint example.com/leaving)" in left
    assert "default/local held" in left and "Way out: It goes once --local-removal-delay has passed" in left
    assert "is Eligible" in (await site.ask("explain", "node/c", "--departure-taint=other")).text
    for flags in ((), hook.flags):
        found = {
            each["name"]: each for each in (await site.ask("status", "-o", "json", *flags)).json()["services"]
        }
        assert {name: set(each["backends"]) for name, each in found.items()} == {
            "web": hook.members("web"),
            "local": hook.members("local"),
        }
        held = [(each["node"], each["state"], each["reason"]) for each in found["local"]["nodes"]]
        assert held == [(name, "held", "LocalRemovalDelay") for name in "bc"]

    # Is it healthy?
    hook.health["e"] = "unhealthy"
    await published(cluster, lambda pools: pools["default/web"].get("failingNodes") == ["e"])
    partly = (await site.ask("status", "default/web")).text
    assert "1 failing a, e" in partly and "default/web e failing FailsHealthCheck" in partly
    partly = await site.ask("status", "default/web", *hook.flags)
    assert "default/web a healthy" in partly.text and "default/web e unhealthy" in partly.text
    for flags in ((), hook.flags):
        assert "e (unhealthy)" in (await site.ask("plan", "default/web", *flags)).text
        assert "e yes unhealthy Eligible" in (await site.ask("explain", "default/web", *flags)).text
    hook.health["a"] = "unhealthy"
    [down] = (await site.ask("status", "-n", "default", "web", "-o", "json", *hook.flags, code=1)).json()[
        "services"
    ]
    assert (down["synced"], down["healthy"], down["reason"]) == (True, False, "NoHealthyBackends")
    assert "10256" in down["message"] and down["message"] in (await site.ask("plan", *hook.flags)).err

    await cluster.annotate("local", {"lbsync.io/allow-empty": "\x1b[2J"})
    await becomes(lambda: condition(cluster, "local", "Synced"), "False")
    [frozen] = (await site.ask("status", "default/local", "-o", "json", code=1)).json()["services"]
    assert (frozen["synced"], frozen["reason"]) == (False, "InvalidAnnotation") and frozen["since"]
    await cluster.cordon("e")
    real = await site.ask("status", "default/local", "-o", "json", *hook.flags, code=1)
    assert set(real.json()["services"][0]["backends"]) == hook.members("local") >= {"e"}
    from_the_pod = await site.as_controller("status", "--leader-elect-namespace=default", code=1)
    assert leader["identity"] in from_the_pod.text and "lbsync.io/allow-empty" in from_the_pod.text
    assert "\x1b" not in from_the_pod.out and "cannot be read" not in from_the_pod.err

    assert await controller.stop() == 0 and not controller.records("publish.failed")
    assert "Leader: none; the last one gave up" in (await site.ask("status", code=1)).text


async def test_watching_and_a_provider_that_fails_for_one_service(site, cluster, hook, tmp_path):
    await cluster.create(*nodes("a"), service("web"), service("other"))
    words = (
        "status",
        "default/web",
        "--watch",
        "--interval=100ms",
        "-o",
        "json",
        f"--kubeconfig={site.reader}",
    )
    watcher = Process([LBSYNC, *words], tmp_path / "watched")

    def reasons():
        lines = [line for line in watcher.output().split("\n")[:-1] if line.startswith("{")]
        return [json.loads(line)["services"][0]["reason"] for line in lines]

    try:
        await becomes(reasons, ["NotReported"])
        await site.start()
        await eventually(lambda: reasons()[-1] == "Synced")
        await cluster.annotate("web", {"lbsync.io/paused": "true"})
        await eventually(lambda: reasons()[-1] == "Paused")
    finally:
        watcher.kill()

    async def refuse(request):
        return web.json_response({"error": "Locked"}, status=422) if request.id == broken else None

    await cluster.annotate("web", {"lbsync.io/paused": None})
    await becomes(lambda: condition(cluster, "web", "Synced"), "True")
    broken, hook.before = hook.find("other")["id"], refuse
    other, fine = (await site.ask("status", "-o", "json", *hook.flags, code=1)).json()["services"]
    assert not other["synced"] and "Locked" in other["message"]
    assert fine["synced"] and fine["members"] == [{"node": "a", "target": "192.0.2.1", "health": None}]


async def test_tables_fit_at_300_nodes_and_40_services(site, cluster, hook):
    items = large_cluster()
    await asyncio.gather(*map(cluster.create, items[:300]))
    await cluster.create(*items[300:])
    await site.start()
    names = [each["metadata"]["name"] for each in items[301:]]
    for name in names:
        await becomes(lambda name=name: condition(cluster, name, "Synced"), "True")
    await cluster.set_taints(name_of(9), "karpenter.sh/disrupted")
    await cluster.annotate(names[5], {"lbsync.io/paused": "true"})
    await becomes(lambda: condition(cluster, names[5], "Synced"), "False")

    async def all_are_told():
        events = [json.dumps(each) for each in await cluster.list("Event")]
        return sum("BackendsChanged" in each and "disrupted" in each for each in events) >= 38

    await eventually(all_are_told, 60, interval=0.5)
    hook.default_health, hook.health[name_of(11)] = "healthy", "unhealthy"

    for words, code, wanted in [
        (["status"], 1, f"default/{names[5]} 203.0.113.1 Paused"),
        (["status", *hook.flags], 1, f"39 Services {name_of(11)} unhealthy"),
        (["history"], 0, "karpenter.sh/disrupted"),
        (["history", "--node", name_of(9)], 0, "karpenter.sh/disrupted"),
        (["explain", f"node/{name_of(9)}"], 0, "karpenter.sh/disrupted"),
        (["uninstall"], 0, "from 40 Services"),
    ]:
        result = await site.ask(*words, code=code)
        print(result.out, result.err)
        lines = result.out.splitlines()
        assert wanted in result.text and max(map(len, lines)) <= 120 and len(lines) < 40
        assert ("cut short" in result.err) == (words[0] == "history")
    everything = await site.ask("status", "--all", *hook.flags, code=1)
    assert max(map(len, everything.out.splitlines())) <= 120 and name_of(299) in everything.out


async def test_forged_events(cluster):
    def event(name, kind, changes, namespace="default"):
        annotations = {"lbsync.io/changes": changes}
        return {
            "kind": "Event",
            "metadata": {"generateName": "e.", "namespace": namespace, "annotations": annotations},
            "involvedObject": {"kind": kind, "name": name, "namespace": namespace},
            "reason": "BackendsChanged",
            "source": {"component": "lbsync"},
        }

    forged = {"time": "2025-03-01T22:00:00Z", "node": "a", "action": "remove", "reason": "R", "message": "M"}
    await cluster.create(
        event("web", "Service", changes="[" * 5000),
        event("a", "Node", changes=json.dumps([forged]), namespace="kube-public"),
    )
    result = await command_as(cluster.kubeconfig)("history", "-o", "json")
    assert result.json()["changes"] == result.json()["standing"] == []
    assert "1 Event could not be read" in result.err


async def test_a_node_that_a_handover_has_taken_out_is_no_backend(cluster):
    await cluster.create(*nodes("ab"), service("web", "Local"), endpoint_slice("web", "a", "b"))
    await held_pod(cluster, "web-1-0", Phase.DRAIN, drains=("web",))
    assert "a no Handover" in (await command_as(cluster.kubeconfig)("explain", "default/web")).text


async def test_a_config_map_with_no_lease_is_believed_only_where_the_user_says(cluster):
    pools = {"default/web": {"readAt": int(time.time()), "members": 1, "healthy": 1}}
    data = {"status.json": json.dumps({"version": 1, "writtenAt": int(time.time()) + 3600, "pools": pools})}
    forged = {"kind": "ConfigMap", "metadata": {"name": StoredNames(CLASS).lease}, "data": data}
    await cluster.create(*nodes("a"), service("web"), forged)
    ask = command_as(cluster.kubeconfig)
    wary = await ask("status", "-o", "json", code=1)
    assert wary.json()["services"][0]["healthy"] is None and "Anyone could have made" in wary.err
    told_so = await ask("status", "-o", "json", "--leader-elect-namespace=default", code=1)
    assert told_so.json()["services"][0]["healthy"] is True


async def test_a_command_runs_the_credential_plugin_once(cluster, tmp_path):
    reply = {"apiVersion": EXEC, "kind": "ExecCredential", "status": {"token": cluster.plane.token}}
    script = f"echo ran >> {tmp_path}/runs; echo '{json.dumps(reply)}'"
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    plugin = {"apiVersion": EXEC, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    config["users"][0]["user"] = {"exec": plugin}
    (path := cluster.kubeconfig.with_name("with-plugin")).write_text(yaml.safe_dump(config))
    await cluster.create(*nodes("ab"), service("web", "Local"), endpoint_slice("web", "a", "b"))
    await command_as(path, lbsync)("doctor", "--provider=mock")
    assert (tmp_path / "runs").read_text() == "ran\n"
