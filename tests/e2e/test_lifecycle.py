"""Owned load balancers from creation to deletion: the installed command on a real API server."""

from aiohttp import web

from tests.lab.command import provider_flags
from tests.lab.objects import CLASS, node, nodes, service
from tests.lab.processes import becomes, eventually
from tests.lab.versions import ingress

FINALIZER = "lbsync.io/owned-d84320750d"


async def test_from_creation_to_deletion(cluster, run_controller, hook):
    await cluster.create(*nodes("abc"))
    controller = await run_controller(*hook.flags, "--local-removal-delay=300ms")
    await cluster.place("local", "a")
    local = await cluster.create(service("web"), service("local", "Local"))

    await becomes(lambda: cluster.ingress("local"), ingress("203.0.113.1", "VIP"))
    await eventually(lambda: cluster.ingress("web"))
    assert hook.members("web") == hook.members("local") == {"a", "b", "c"}
    assert await cluster.finalizers("local") == [FINALIZER]
    system_uid = (await cluster.get("Namespace", "kube-system"))["metadata"]["uid"]
    uid = local["metadata"]["uid"]
    owner = {"cluster": system_uid, "class": CLASS, "namespace": "default", "name": "local", "uid": uid}
    assert hook.balancers[uid]["owner"] == owner
    assert hook.find("local")["healthCheck"] == {
        "port": local["spec"]["healthCheckNodePort"],
        "path": "/healthz",
    }
    assert hook.find("web")["healthCheck"] == {"port": 10256, "path": "/healthz"}

    hook.requests.clear()
    await cluster.cordon("a")
    await becomes(lambda: hook.members("web"), {"b", "c"})
    await eventually(lambda: controller.records("backends.kept"))
    assert hook.members("local") == {"a", "b", "c"}
    assert [each.method for each in hook.requests if each.id == hook.find("web")["id"]][:2] == [
        "GET",
        "PATCH",
    ]
    [diff] = await eventually(
        lambda: [each for each in controller.records("backends.diff") if each["remove"]]
    )
    assert (diff["service"], diff["dry_run"], diff["add"]) == ("default/web", False, [])
    assert [(entry["node"], entry["reason"]) for entry in diff["remove"]] == [("a", "Cordoned")]

    await cluster.place("local", "b")
    await becomes(lambda: hook.members("local"), {"b", "c"})

    await cluster.create(*nodes("d"))
    await cluster.delete("Node", "c")
    await becomes(lambda: (hook.members("web"), hook.members("local")), ({"b", "d"}, {"b", "d"}))
    assert {request.method for request in hook.writes} == {"PATCH"}

    ports = [
        {"name": "tcp", "protocol": "TCP", "port": 53, "nodePort": 30053},
        {"name": "udp", "protocol": "UDP", "port": 53, "nodePort": 30054},
    ]
    await cluster.patch("Service", "web", {"spec": {"ports": ports}})
    listeners = [{field: port[field] for field in ("protocol", "port", "nodePort")} for port in ports]
    await becomes(lambda: hook.find("web")["listeners"], listeners)
    assert hook.members("web") == {"b", "d"}

    await cluster.patch("Service", "web", {"spec": {"type": "ClusterIP"}})
    await becomes(lambda: cluster.finalizers("web"), [])
    assert hook.find("web") is None
    assert await cluster.ingress("web") == []

    await cluster.delete("Service", "local")
    await becomes(lambda: cluster.get("Service", "local"), None)
    assert hook.balancers == {}
    await eventually(lambda: cluster.events("local", "Created"))
    assert await controller.get("/healthz") == (200, "ok\n")
    assert await controller.stop() == 0
    assert [record for record in controller.records() if record["level"] != "info"] == []


async def test_an_event_that_changes_no_set_costs_nothing(cluster, run_controller, hook):
    await cluster.create(*nodes("abcdef"), service("web"))
    await run_controller(*hook.flags)
    await eventually(lambda: cluster.ingress("web"))
    await eventually(lambda: any(request.id is None for request in hook.requests))
    hook.requests.clear()

    await cluster.label("a", {"colour": "blue"})
    await cluster.annotate("web", {"example.com/owner": "shop"})
    await cluster.place("web", "a", "b")
    for status in ("False", "True") * 25:
        await cluster.set_ready("a", status)
    await cluster.cordon("c")

    await becomes(lambda: hook.members("web"), set("abdef"))
    assert [request.method for request in hook.requests] == ["PATCH"]


async def test_deleted_while_the_controller_is_down(cluster, run_controller, hook):
    """kubernetes#78124, and aws-load-balancer-controller#2200 for the deletion that keeps failing."""
    await cluster.create(*nodes("a"), service("web"), service("retyped"))
    controller = await run_controller(*hook.flags)
    await eventually(lambda: cluster.ingress("web"))
    await eventually(lambda: cluster.ingress("retyped"))
    await controller.stop()
    await cluster.annotate("web", {"lbsync.io/allow-empty": "maybe"})
    await cluster.delete("Service", "web")
    await cluster.patch("Service", "retyped", {"spec": {"type": "NodePort"}})

    async def protected(request):
        if request.method == "DELETE":
            return web.json_response({"error": "DeletionProtection"}, status=409)

    hook.before = protected
    await run_controller(*hook.flags)
    [message] = await eventually(lambda: cluster.events("web", "DeleteFailed"))
    assert "DeletionProtection" in message
    assert await cluster.finalizers("web") == [FINALIZER]

    hook.before = None
    await becomes(lambda: cluster.get("Service", "web"), None)
    await becomes(lambda: cluster.finalizers("retyped"), [])
    assert hook.balancers == {}


async def test_a_vanished_service_and_its_namesake(cluster, run_controller, hook):
    await cluster.create(*nodes("a"), service("web"))
    await run_controller(*hook.flags)
    await eventually(lambda: cluster.ingress("web"))

    await cluster.annotate("web", {"lbsync.io/allow-empty": "invalid, so no finalizer is put back"})
    await cluster.patch("Service", "web", {"metadata": {"finalizers": None}})
    await cluster.delete("Service", "web")
    namesake = await cluster.create(service("web"))

    await becomes(lambda: list(hook.balancers), [namesake["metadata"]["uid"]])


async def test_other_classes_and_finalizers_are_left_alone(cluster, run_controller, hook):
    shared = service("web")
    shared["metadata"]["finalizers"] = ["example.com/other"]
    others = (
        service("classless", loadBalancerClass=None),
        service("theirs", loadBalancerClass="example.com/lb"),
    )
    await cluster.create(*nodes("a"), *others, shared)
    await run_controller(*hook.flags)
    await eventually(lambda: cluster.ingress("web"))
    assert len(hook.balancers) == 1
    assert await cluster.finalizers("classless") == await cluster.finalizers("theirs") == []

    await cluster.delete("Service", "web")
    await becomes(lambda: cluster.finalizers("web"), ["example.com/other"])
    assert hook.balancers == {}


async def test_forgetting_default_class_deletes_nothing(cluster, run_controller, hook):
    await cluster.create(*nodes("a"), service("web", loadBalancerClass=None))
    controller = await run_controller(*hook.flags, "--default-class")
    await eventually(lambda: cluster.ingress("web"))
    await controller.stop()

    await run_controller(*hook.flags, "--delete-orphans")
    await eventually(lambda: cluster.events("web", "Unmanaged"))
    assert hook.members("web") == {"a"}


async def test_refusals_and_invalid_annotations_are_events(cluster, run_controller, hook):
    """cloud-provider-openstack#1996 and metallb#2505 among them."""
    excluded = node("x", "192.0.2.99", labels={"node.kubernetes.io/exclude-from-external-load-balancers": ""})
    await cluster.place("stranded", "x")
    await cluster.create(
        *nodes("a"),
        excluded,
        service("portless", allocateLoadBalancerNodePorts=False),
        service("pinned", loadBalancerIP="203.0.113.9"),
        service("typo", annotations={"lbsync.io/cordoned-nodes": "kept"}),
        service("stranded", "Local"),
    )
    await run_controller(*hook.flags)

    async def only(name, reason):
        [message] = await eventually(lambda: cluster.events(name, reason))
        return message

    assert "allocateLoadBalancerNodePorts" in await only("portless", "Refused")
    assert "loadBalancerIP" in await only("pinned", "Refused")
    assert 'lbsync.io/cordoned-nodes is \'kept\', but must be "keep" or "remove"' in await only(
        "typo", "InvalidAnnotation"
    )
    warning = await only("stranded", "StrandedEndpoints")
    assert "on x " in warning and "exclude-from-external-load-balancers" in warning
    assert [each["owner"]["name"] for each in hook.balancers.values()] == ["stranded"]


async def test_a_paused_deletion_waits(cluster, run_controller, hook):
    await cluster.create(*nodes("ab"), service("web"))
    await run_controller(*hook.flags)
    await eventually(lambda: cluster.ingress("web"))
    await cluster.annotate("web", {"lbsync.io/paused": "true"})
    await cluster.delete("Service", "web")
    await eventually(lambda: cluster.events("web", "Paused"))
    assert hook.members("web") == {"a", "b"}

    await cluster.annotate("web", {"lbsync.io/paused": None})
    await becomes(lambda: cluster.get("Service", "web"), None)
    assert hook.balancers == {}


async def test_dual_stack_with_the_mock_across_a_restart(cluster, run_controller, tmp_path):
    """cloud-provider-openstack#1897."""
    state, calls = tmp_path / "state.json", tmp_path / "calls.jsonl"
    flags = provider_flags("mock", {"state-file": state, "call-log": calls})
    await cluster.create(node("a", "192.0.2.1", "2001:db8::1"), node("b", "192.0.2.2"))
    await cluster.create(service("web", ipFamilyPolicy="RequireDualStack"))
    controller = await run_controller(*flags)

    async def conditions():
        """The last thing that a first sync writes."""
        return (await cluster.get("Service", "web"))["status"].get("conditions")

    await eventually(conditions)
    added = [(entry["node"], entry["target"]) for entry in controller.records("backends.diff")[0]["add"]]
    assert added == [("a", "192.0.2.1"), ("b", "192.0.2.2"), ("a", "2001:db8::1")]
    await controller.stop()

    before = state.read_text(), await cluster.get("Service", "web")
    calls.write_text("")
    controller = await run_controller(*flags)
    await becomes(lambda: controller.metric('lbsync_backends{reason="Eligible"}'), 2)
    assert await controller.stop() == 0
    assert (state.read_text(), await cluster.get("Service", "web")) == before
    assert "ensure" not in calls.read_text() and "update_targets" not in calls.read_text()
