import itertools

import pytest
import yaml

from lbsync.core.handover.names import HandoverNames
from tests.diagnose.placements import daemon_set
from tests.diagnose.workloads import ATTACHED, LABELS, budget, hooked, namespace, on_mock, pod, web, workload
from tests.lab.objects import AUTOSCALER, CLASS, EXCLUDE, endpoint_slice, node, nodes, service

NODES = [*nodes("ab", labels={"zone": "one"}), *nodes("cd"), *nodes("x", labels={EXCLUDE: ""})]


@pytest.fixture
def preflight(cli, save):
    def preflight(policy, endpoints, *arguments):
        dump = save(
            [*NODES, service("web", policy, loadBalancerClass=None), endpoint_slice("web", *endpoints)]
        )
        result = cli("preflight", "-f", dump, "-o", "json", *arguments)
        [found] = result.json()["services"]
        assert result.json()["safe"] == (found["risk"] == "none") == (result.code == 0)
        assert cli("preflight", "-f", dump, *arguments).code == result.code
        return found

    return preflight


@pytest.mark.parametrize(
    ("policy", "endpoints", "drained", "risk"),
    [
        ("Local", "a", "a", "outage"),
        ("Cluster", "ab", "ab", "outage"),
        ("Cluster", "aab", "a", "degraded"),
        ("Local", "ab", "a", "unknown"),
        ("Local", "c", "ab", "none"),
        ("Local", "ax", "a", "outage"),
        ("Cluster", "ax", "a", "unknown"),
        ("Local", ["a", ("b", {"ready": False})], "a", "outage"),
        ("Cluster", ["a", None], "a", "unknown"),
        ("Local", "", "a", "none"),
    ],
)
def test_risk(preflight, policy, endpoints, drained, risk):
    endpoints = [each or (None, {}) for each in endpoints]
    assert preflight(policy, endpoints, *drained)["risk"] == risk


def test_the_three_moments_depend_on_the_rules(preflight):
    def moments(*flags):
        found = preflight("Local", "a", "node/a", *flags)
        return [tuple(found[moment].values()) for moment in ("now", "afterCordon", "afterEviction")]

    assert moments() == [(4, 1, True), (4, 1, True), (3, 0, False)]
    assert moments("--rules=upstream") == [(4, 1, True), (4, 1, True), (4, 0, False)]
    assert moments("--rules=upstream-1.18") == [(5, 1, True), (4, 1, False), (4, 0, False)]


def test_it_names_what_would_keep_a_node(preflight):
    assert preflight("Local", "acd", "-l", "zone=one")["kept"] == [
        {"node": "a", "reason": "HostsLocalEndpoints"}
    ]
    floor = preflight("Cluster", "d", "a", "b", "c")
    assert [each["reason"] for each in floor["kept"]] == ["MinBackends"] and EXCLUDE in floor["message"]
    no_backend = preflight("Cluster", "c", "a", "b", "--node-selector=zone", "--rules=upstream-1.18")
    assert no_backend["risk"] == "outage" and "no backend could serve" in no_backend["message"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Name the nodes"),
        (["aa"], "there is no Node aa; did you mean a?"),
        (["-l", "zone=two"], "no Node matches"),
        (["-l", "zone in"], "not a label selector"),
        (["a"], "no EndpointSlices"),
    ],
)
def test_it_never_calls_a_mistake_safe(cli, save, arguments, cause):
    result = cli("preflight", "-f", save([*NODES, service("web")]), *arguments)
    assert result.code == 2 and cause in result.err


@pytest.fixture
def drain(cli, save):
    """The one Service's forecast, with the report's `unchecked` as one text. YAML must agree with JSON."""

    def drain(names, *items, flags=()):
        result = cli("preflight", *names, "-f", save(list(items)), "-o", "json", *flags)
        as_yaml = cli("preflight", *names, "-f", save(yaml.safe_dump_all(items)), "-o", "json", *flags)
        assert as_yaml.json() == result.json()
        [found] = result.json()["services"]
        assert result.json()["safe"] == (found["risk"] == "none") == (result.code == 0)
        return found | {"unchecked": " ".join(result.json()["unchecked"])}

    return drain


def hosts(*endpoints, **fields):
    return endpoint_slice("web", *endpoints, name=fields.pop("name", None)) | fields


@pytest.mark.parametrize("rules", ["lbsync", "upstream"])
def test_draining_every_backend_is_an_outage_wherever_the_pods_are(drain, rules):
    elsewhere = nodes("x", labels={EXCLUDE: "true"})
    for endpoint in ("x", (None, {})):
        found = drain("a", *nodes("a"), *elsewhere, web("Cluster"), hosts(endpoint), flags=["--rules", rules])
        assert (found["risk"], found["now"]["canServe"], found["afterEviction"]["canServe"]) == (
            "outage",
            True,
            False,
        )


@pytest.mark.parametrize(
    "labels", [{"eks.amazonaws.com/compute-type": "fargate"}, {"type": "virtual-kubelet"}]
)
def test_a_virtual_node_is_no_backend_to_fall_back_on(drain, labels):
    """aws-load-balancer-controller#1113."""
    assert drain("a", *nodes("a"), *nodes("f", labels=labels), web("Cluster"), hosts("f"))["risk"] == "outage"


def test_an_endpoint_on_no_node_serves_a_local_service_only_under_cilium(drain):
    """cilium#33038."""
    items = *nodes("ab"), web(), hosts((None, {}))
    placeholder = *nodes("ab"), web(), hosts() | {"endpoints": [{"addresses": ["192.192.192.192"]}]}
    for cluster in ((*items, daemon_set("cilium")), placeholder):
        assert [drain(names, *cluster)["risk"] for names in ("a", "ab")] == ["none", "outage"]
    assert not drain("ab", *items, daemon_set("kube-proxy"))["now"]["canServe"]
    assert drain("a", *nodes("ab"), web(), hosts("a", (None, {})))["risk"] == "outage"


@pytest.mark.parametrize("policy", ["Local", "Cluster"])
@pytest.mark.parametrize(
    ("ready", "serving", "terminating"), list(itertools.product([True, False, None], repeat=3))
)
def test_conditions_are_read_as_kube_proxy_reads_them(drain, policy, ready, serving, terminating):
    endpoint = "b", {"ready": ready, "serving": serving, "terminating": terminating}
    gets_traffic = ready is not False or (serving is not False and terminating is True)
    alone = drain("b", *nodes("ab"), web(policy), hosts(endpoint))
    assert (alone["now"]["canServe"], alone["risk"]) == (gets_traffic, "outage" if gets_traffic else "none")
    assert drain("a", *nodes("ab"), web(policy), hosts(endpoint))["risk"] == "none"
    beside = drain("a", *nodes("ab"), web(policy), hosts("a", endpoint))
    assert beside["risk"] == ("unknown" if gets_traffic and not terminating else "outage")


def ports(*names, protocol="TCP"):
    return [{"name": name, "port": 8080, "protocol": protocol} for name in names]


def labelled(label):
    item = hosts("b", name="other")
    item["metadata"]["labels"][label] = "x"
    return item


@pytest.mark.parametrize("policy", ["Local", "Cluster"])
@pytest.mark.parametrize(
    ("other", "risk"),
    [
        (hosts("b", name="other", ports=ports("p80", "p443")), "none"),
        (hosts("b", name="other", ports=ports("p80")), "outage"),
        (hosts("b", name="other", ports=ports("http", "https")), "outage"),
        (hosts("b", name="other", ports=ports("p80", "p443", protocol="UDP")), "outage"),
        (hosts("b", name="other", ports=[{"name": "p80"}, {"name": "p443"}]), "outage"),
        (hosts("b", name="other", ports=[]), "outage"),
        (hosts("b", name="other", addressType="IPv6"), "outage"),
        (hosts("b", name="other", addressType="FQDN"), "outage"),
        (hosts(name="other") | {"endpoints": [{"addresses": [], "nodeName": "b"}]}, "outage"),
        (labelled("service.kubernetes.io/headless"), "outage"),
        (labelled("endpointslice.kubernetes.io/managed-by"), "outage"),
    ],
)
def test_an_endpoint_counts_only_for_the_ports_that_kube_proxy_uses_it_for(drain, policy, other, risk):
    first = hosts("a", ports=ports("p80", "p443"))
    assert drain("a", *nodes("ab"), web(policy, ports=(80, 443)), first, other)["risk"] == risk.replace(
        "none", "unknown"
    )


def test_each_family_needs_a_backend(drain):
    both = web("Cluster", ipFamilies=["IPv4", "IPv6"])
    slices = hosts("b"), hosts("b", name="six", addressType="IPv6")
    found = drain("a", node("a", "192.0.2.1", "2001:db8::1"), *nodes("b"), both, *slices)
    assert found["risk"] == "outage" and "port 80/TCP over IPv6" in found["message"]


def test_a_node_whose_kube_proxy_fails_its_check_on_purpose_does_not_serve(drain):
    items = *nodes("a"), *nodes("b", taints=[AUTOSCALER]), web("Cluster"), hosts("b")
    assert drain("a", *items)["risk"] == "outage"
    assert drain("a", *items, flags=["--health-check=livez", "--min-backends=0"])["risk"] == "none"


def test_a_slice_from_before_node_names(drain):
    old = hosts(apiVersion="discovery.k8s.io/v1beta1")
    old["endpoints"] = [{"addresses": ["10.0.0.1"], "topology": {"kubernetes.io/hostname": "a"}}]
    assert drain("a", *nodes("ab"), web(), old)["risk"] == "outage"


def test_health_comes_from_the_provider(drain, tmp_path):
    items = *nodes("abc"), web("Cluster", **ATTACHED), hosts("c")
    blind = drain("a", *items)
    assert blind["risk"] == "none" and "without --provider" in blind["unchecked"]
    assert drain("a", *items, flags=on_mock(tmp_path, "abc", "b"))["risk"] == "none"
    assert drain("a", *items, flags=on_mock(tmp_path, "a"))["risk"] == "outage"
    found = drain("a", *items, flags=on_mock(tmp_path, "abc", "bc"))
    assert (found["risk"], found["afterCordon"]["canServe"], found["unchecked"]) == ("outage", True, "")
    local = *nodes("abc"), web(**ATTACHED), hosts("a", "b")
    assert drain("a", *local, flags=on_mock(tmp_path, "abc", "bc"))["risk"] == "outage"


ON, OFF = namespace(handover=True), namespace(handover=False)
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
SHARED = {
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteMany"]},
}
NO_SURGE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


AWS = "service.beta.kubernetes.io/aws-load-balancer-"
IP_TARGETS = {f"{AWS}type": "external", f"{AWS}nlb-target-type": "ip"}
BY_HASH = service("pinned", type="ClusterIP", selector={"pod-template-hash": "5f"})
HASHED = pod("web-1-0", "ReplicaSet", labels=LABELS | {"pod-template-hash": "5f"})
ARGO = pod("web-1-0", "ReplicaSet", owner_name="rollout-5f")
BY_REMOVING = "Turn on handover by removing the annotation lbsync.io"
EBPF = daemon_set("calico-node")
EBPF["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "FELIX_BPFENABLED", "value": "true"}]


def noted(name, value):
    return web(annotations={f"lbsync.io/{name}": value})


def theirs(policy="Local", annotations=None):
    return web(policy, loadBalancerClass=None, annotations=annotations)


@pytest.mark.parametrize(
    ("endpoints", "items", "risk", "words"),
    [
        ("ab", [web(), workload(sleep=1), OFF], "degraded", "sleep for only 1s"),
        ("ab", [web(), workload(sleep=1)], "unknown", "whether it is on is not known"),
        ("ab", [web(), OFF], "unknown", "Its pods are not known"),
        ("ab", [web(), ON], "unknown", "may be a DaemonSet's"),
        ("ab", [web(), workload(sleep=30), OFF], "none", "takes 1 of its 2"),
        ("ab", [noted("notice-time", "45s"), workload(sleep=30), OFF], "degraded", "for 45s"),
        (
            "ab",
            [web(), workload(sleep=30, pod={"terminationGracePeriodSeconds": 5}), OFF],
            "degraded",
            "only 5s",
        ),
        ("ab", [web(), workload(pod=hooked(30, None)), OFF], "degraded", "do not sleep in every container"),
        ("ab", [web(), workload(pod=hooked(30, ["drain"])), OFF], "unknown", "cannot tell whether"),
        ("ab", [web(), workload(pod=hooked(["sleep", "1m"])), OFF], "unknown", "cannot tell whether"),
        ("ab", [web(), workload(), OFF], "degraded", "unless the application waits by itself"),
        ("ab", [web(), workload(), ON], "none", "handover holds each"),
        ("ab", [theirs(), workload(), ON], "none", "handover holds each"),
        ("ab", [web(), ARGO, ON], "none", "handover holds each"),
        ("ab", [noted("handover", "off"), workload(), ON], "degraded", f"{BY_REMOVING}/handover from"),
        ("ab", [noted("paused", "true"), workload(), ON], "degraded", f"{BY_REMOVING}/paused from"),
        ("ab", [web(), workload(), OFF], "degraded", "lbsync.io/handover=enabled on namespace default"),
        ("ab", [theirs(annotations={"metallb.io/address-pool": "p"}), workload(), ON], "degraded", "MetalLB"),
        ("ab", [theirs(), workload(), ON, EBPF], "degraded", "eBPF"),
        ("ab", [web(), workload(), ON, EBPF], "none", "handover holds each"),
        ("ab", [web(), workload("DaemonSet", sleep=30), ON], "degraded", "--hold-nodes"),
        ("ab", [web("Cluster"), workload("DaemonSet"), ON], "degraded", "switched off"),
        ("ab", [web("Cluster"), workload(), OFF], "degraded", "requests can fail"),
        ("ab", [web("Cluster"), workload(sleep=2), OFF], "none", "takes 1 of its 2"),
        ("ab", [theirs("Cluster", IP_TARGETS), workload(sleep=30), OFF], "degraded", "for 2m"),
        ("bc", [web(), workload(), OFF], "none", "no working endpoint on the drained"),
        ("a", [web(), workload(), ON, budget(0)], "none", "handover first starts a replacement"),
        ("a", [web("Cluster"), workload(), ON], "none", "handover first starts a replacement"),
        ("a", [web(), workload(), ON, HASHED], "none", "handover first starts a replacement"),
        (
            "aa",
            [web(), workload("StatefulSet", replicas=2), ON],
            "none",
            "handover first starts a replacement",
        ),
        ("a", [web(), workload(), ON, HASHED, BY_HASH], "outage", "selects it by pod-template-hash"),
        ("a", [web(), ON], "unknown", "workload is not known"),
        ("a", [web(), ON, HASHED], "unknown", "workload is not known"),
        ("a", [web(), ON, ARGO], "outage", "belongs to a ReplicaSet"),
        ("a", [web(), workload("StatefulSet"), ON], "outage", "belongs to a StatefulSet"),
        ("a", [web(), workload("StatefulSet"), OFF], "outage", "add a replica on another node."),
        ("a", [web(), workload(), OFF], "outage", "or turn on handover"),
        ("a", [web(), workload(strategy={"type": "Recreate"}), ON], "outage", "Recreate"),
        ("a", [web(), workload(strategy=NO_SURGE), ON], "outage", "maxSurge 0"),
        ("a", [web(), workload(pod=CLAIM), ON], "outage", "only one node can write"),
        ("a", [web(), workload(pod=CLAIM), ON, SHARED], "none", "handover first starts a replacement"),
        ("a", [noted("handover", "no-surge"), workload(), ON], "outage", "no-surge"),
        ("a", [web(), workload(), ON, budget(0, maxUnavailable=0)], "outage", "would wait for ever"),
        ("a", [web(), workload(), ON, budget(0, minAvailable=2)], "blocked", "would wait for ever"),
        ("ab", [web(), workload(), ON, budget(0, maxUnavailable=0)], "blocked", "would wait for ever"),
        (
            "ab",
            [web(), workload(sleep=30), OFF, budget(None, minAvailable=2)],
            "blocked",
            "would wait for ever",
        ),
        ("ab", [web(), workload(sleep=30), OFF, budget(None, maxUnavailable=1)], "none", "takes 1 of its 2"),
        ("aa", [web("Cluster"), workload(sleep=2), budget(1)], "none", "lets only 1 go at a time"),
        ("aa", [web("Cluster"), workload(), budget(2)], "outage", "all its working endpoints"),
        ("aa", [web(), workload(), OFF, budget(1)], "degraded", "requests can fail"),
        ("aab", [web("Cluster"), workload(sleep=2), budget(1)], "none", "takes 2 of its 3"),
    ],
)
def test_handover_pre_stop_and_budgets(drain, endpoints, items, risk, words):
    found = drain("a", *nodes("abc"), hosts(*endpoints), *items)
    assert found["risk"] == risk and words in found["message"], found["message"]
    assert bool(found["blockedBy"]) == ("would wait" in found["message"])


@pytest.mark.parametrize(
    ("items", "verdict", "code"),
    [
        ([workload(), ON, budget(0, maxUnavailable=0)], "Blocked", 1),
        ([workload(pod=hooked(["drain"])), OFF], "Cannot tell", 1),
        ([workload(), OFF], "Not safe", 1),
        ([workload(), ON], "No risk in what was checked", 0),
    ],
)
def test_the_verdict_says_no_more_than_is_known(cli, save, items, verdict, code):
    result = cli("preflight", "a", "-f", save([*nodes("abc"), web(), hosts("a", "b"), *items]))
    assert result.code == code and result.out.splitlines()[-1].startswith(f"{verdict}: ")


@pytest.mark.parametrize(
    ("item", "why"), [(web(), "without --provider"), (theirs(), "lbsync does not read another controller's")]
)
def test_it_says_why_health_was_not_checked(cli, save, item, why):
    result = cli("preflight", "a", "-f", save([*nodes("abc"), item, hosts("a", "b"), workload(), ON]))
    assert f"The health of default/web: {why}" in " ".join(result.out.split())


def test_handover_needs_a_node_for_the_replacement(drain):
    for others in ([], nodes("b", cordoned=True), nodes("b", labels={EXCLUDE: ""})):
        found = drain("a", *nodes("a"), *others, web(), hosts("a"), workload(), ON)
        assert found["risk"] == "outage" and "no other node" in found["message"]


def test_the_running_pod_counts_rather_than_its_template(drain):
    items = *nodes("ab"), web(), hosts("a", "b"), OFF
    assert drain("a", *items, workload(sleep=30), pod("web-1-0", "ReplicaSet"))["risk"] == "degraded"
    assert drain("a", *items, workload(), pod("web-1-0", "ReplicaSet", sleep=30))["risk"] == "none"
    names = HandoverNames(CLASS)
    sentinel = pod("sentinel", "Deployment", labels={names.sentinel: "a"}, owner_name=names.owner)
    assert drain("a", *items, pod("web-1-0", "DaemonSet"))["risk"] == "degraded"
    assert drain("a", *items, pod("web-1-0", "DaemonSet"), sentinel)["risk"] == "none"


def test_it_says_what_an_old_or_damaged_dump_hides(drain):
    items = *nodes("ab"), web(), hosts("a", "b")
    found = drain("a", *items)
    assert (found["risk"], found["handover"]) == ("unknown", None)
    assert "kubectl get namespaces,deployments" in found["unchecked"]
    broken = workload(strategy={"rollingUpdate": {"maxSurge": ["many"]}})
    assert (
        "Some deployments in the input cannot be read: Deployment web"
        in drain("a", *items, broken)["unchecked"]
    )


def test_a_large_cluster_leads_with_the_exceptions(cli, save):
    names = [f"ip-10-0-{n // 200}-{n % 200 + 1}.eu-central-1.compute.internal" for n in range(300)]
    items = [node(name, f"10.0.{n // 200}.{n % 200 + 1}") for n, name in enumerate(names)]
    for n in range(40):
        where = {"namespace": "team-payments-production" if n == 39 else "default"}
        placed = names[:1] if n == 39 else names[n + 10 : n + 13]
        items += [
            service(f"checkout-{n}", "Local", **where),
            endpoint_slice(f"checkout-{n}", *placed, **where),
        ]
    command = "preflight", *names[:8], "-f", save(items)
    short, whole = cli(*command).out, cli(*command, "--all").out
    assert short.splitlines()[1].startswith("team-payments-production/checkout-39") and short.count("\n") < 20
    assert "39 other Services are not at risk" in short and whole.count(" Local ") >= 40
    assert max(map(len, (short + whole).splitlines())) <= 120
    assert len(cli(*command, "-o", "json").json()["services"]) == 40
    assert cli(*command, "-n", "default").code == 0
    assert "did you mean default?" in cli(*command, "-n", "defualt").err
