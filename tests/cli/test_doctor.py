"""`lbsync doctor` on saved files."""

import json

import pytest
import yaml
from msgspec.structs import replace

from lbsync.cli import main
from lbsync_providers.mock import MockProvider
from tests.diagnose.placements import EVERYTHING, affinity, daemon_set, tainted, term
from tests.diagnose.workloads import ATTACHED, hooked, namespace, on_mock, pod, web, workload
from tests.lab.objects import EXCLUDE, endpoint_slice, node, nodes, service

OS = "kubernetes.io/os"
CLUSTER = (*nodes("ab", labels={OS: "linux"}), service("web", loadBalancerClass=None))
PROXY = daemon_set("kube-proxy", tolerations=EVERYTHING)
FLANNEL = daemon_set("kube-flannel-ds", tolerations=EVERYTHING)
GPU = tainted("gpu", "gpu=big:NoSchedule", labels={OS: "linux"})


@pytest.fixture
def run(tmp_path, capsys):
    def run(items, *flags):
        (tmp_path / "dump.yaml").write_text(yaml.safe_dump_all(items))
        code = main(["doctor", "-f", str(tmp_path / "dump.yaml"), *flags])
        return code, capsys.readouterr()

    return run


@pytest.fixture
def doctor(run):
    def doctor(*items, flags=()):
        code, output = run(items, "-o", "json", *flags)
        report = json.loads(output.out)
        for finding in report["findings"]:
            assert set(finding) == {"check", "severity", "object", "message", "fix"}
            assert all(finding.values())
        assert code == any(finding["severity"] == "error" for finding in report["findings"])
        return report

    return doctor


def summary(report):
    return [(each["severity"], each["check"], each["object"]) for each in report["findings"]]


def test_a_healthy_cluster(doctor, run):
    assert doctor(*CLUSTER, GPU, PROXY, FLANNEL) == {"findings": [], "unchecked": []}
    assert run([*CLUSTER, PROXY, FLANNEL])[1].out == "No problems found.\n"


@pytest.mark.parametrize(("effect", "stays"), [("NoSchedule", True), ("NoExecute", False)])
def test_a_taint_keeps_kube_proxy_off_a_backend(doctor, effect, stays):
    report = doctor(*CLUSTER, tainted("gpu", f"gpu=big:{effect}"), daemon_set("kube-proxy"), FLANNEL)
    assert summary(report) == [("error", "kube-proxy", "Node/gpu")]
    [finding] = report["findings"]
    assert all(
        part in finding["message"] for part in (f"gpu=big:{effect}", "default/web", "system/kube-proxy")
    )
    assert ("will not be replaced" in finding["message"]) == stays
    assert "{operator: Exists}" in finding["fix"]


def test_only_backends_count(doctor):
    broken = (daemon_set("kube-proxy"), FLANNEL)
    assert summary(doctor(*CLUSTER, tainted("x", "x:NoExecute", labels={EXCLUDE: ""}), *broken)) == []
    assert summary(doctor(*CLUSTER, GPU, *broken, flags=["--node-selector=!none,kubernetes.io/os=linux"]))
    cordoned = (*CLUSTER, tainted("x", "x:NoExecute", cordoned=True), *broken)
    assert summary(doctor(*cordoned)) == []
    assert summary(doctor(*cordoned, flags=["--rules=upstream"])) == [("error", "kube-proxy", "Node/x")]
    local = (service("local", "Local"), endpoint_slice("local", "a", "x"))
    assert summary(doctor(*cordoned, *local)) == [("error", "kube-proxy", "Node/x")]


def test_attached_services_count_and_plain_node_ports_do_not(doctor):
    cluster = (*nodes("a"), GPU, daemon_set("kube-proxy"), FLANNEL)
    attached = service("web", type="NodePort", annotations={"lbsync.io/attach": "pool"})
    assert summary(doctor(*cluster, attached)) == [("error", "kube-proxy", "Node/gpu")]
    report = doctor(*cluster, service("web", type="NodePort"))
    assert summary(report) == [("warning", "kube-proxy", "Node/gpu")]
    assert report["unchecked"] == ["Services: none is of type LoadBalancer, or attached."]


@pytest.mark.parametrize(
    "plugin",
    [
        *map(
            daemon_set, ("calico-node", "cilium", "kube-flannel-ds-amd64", "weave-net", "aws-node", "anetd")
        ),
        *map(daemon_set, ("rke2-canal", "antrea-agent", "kube-router", "ovnkube-node", "kindnet")),
        daemon_set("net", image="registry.example:5000/calico/node:v3.30"),
        daemon_set("net", image="cilium/cilium@sha256:00"),
        daemon_set("net", labels={"k8s-app": "flannel"}),
        daemon_set("net", container={"name": "cilium-agent"}),
    ],
)
def test_network_plugins_are_recognised(doctor, plugin):
    assert summary(doctor(*CLUSTER, GPU, PROXY, plugin)) == [("error", "network-plugin", "Node/gpu")]


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("cilium-envoy", "cilium/cilium-envoy:v1"),
        ("cilium-node-init", "cilium/startup-script"),
        ("cilium-pre-flight-check", "cilium/cilium:v1"),
        ("csi-node-driver", "calico/csi"),
        ("calico-node-prepull", "calico/node"),
        ("aws-node-termination-handler", "aws-node-termination-handler"),
        ("weave-scope-agent", "weaveworks/scope"),
        ("kube-multus-ds", "multus-cni"),
        ("kube-proxy-metrics", "kube-rbac-proxy"),
        ("node-exporter", "kube-rbac-proxy"),
    ],
)
def test_a_helper_neither_alarms_nor_covers(doctor, name, image):
    helper = daemon_set(name, image=image, priorityClassName=None)
    assert summary(doctor(*CLUSTER, GPU, PROXY, FLANNEL, helper)) == []
    helper = daemon_set(name, image=image, tolerations=EVERYTHING)
    assert summary(doctor(*CLUSTER, GPU, daemon_set("kube-proxy"), daemon_set("cilium"), helper)) == [
        ("error", "kube-proxy", "Node/gpu"),
        ("error", "network-plugin", "Node/gpu"),
    ]


def test_several_daemon_sets_cover_the_nodes_between_them(doctor):
    sets = [
        daemon_set(name + ending, nodeSelector={OS: system})
        for name in ("kube-proxy", "calico-node")
        for ending, system in (("", "linux"), ("-windows", "windows"))
    ]
    assert summary(doctor(*CLUSTER, tainted("w", labels={OS: "windows"}), *sets)) == []
    report = doctor(*CLUSTER, tainted("w", "os:NoSchedule", labels={OS: "windows"}), *sets)
    assert ["-windows does not tolerate" in each["message"] for each in report["findings"]] == [True, True]
    assert summary(doctor(*CLUSTER, tainted("w", labels={OS: "windows"}), *sets[:3])) == [
        ("error", "network-plugin", "Node/w")
    ]


def test_a_second_plugin_may_be_chained_or_taking_over(doctor):
    assert (
        summary(doctor(*CLUSTER, GPU, PROXY, FLANNEL, daemon_set("cilium", nodeSelector={"new": "y"}))) == []
    )
    report = doctor(*CLUSTER, GPU, PROXY, FLANNEL, daemon_set("calico-node"))
    assert summary(report) == [("warning", "network-plugin", "Node/gpu")]


def plugin(name, **container):
    return daemon_set(name, tolerations=EVERYTHING, container=container)


def parked(key):
    return daemon_set("kube-proxy", nodeSelector={key: "true"}, priorityClassName=None)


@pytest.mark.parametrize(
    "sets",
    [
        [plugin("cilium")],
        [plugin("cilium"), parked("off")],
        [plugin("calico-node"), parked("non-calico")],
        [
            plugin("calico-node", env=[{"name": "FELIX_BPFENABLED", "value": "true"}]),
            daemon_set("kube-proxy"),
        ],
        [plugin("kube-router", args=["--run-service-proxy=true"]), daemon_set("kube-proxy")],
        [FLANNEL, parked("node.kubernetes.io/kube-proxy-ds-ready")],
        [FLANNEL, daemon_set("kube-proxy-windows", nodeSelector={OS: "windows"})],
    ],
)
def test_no_false_alarm_where_something_else_proxies(doctor, sets):
    assert summary(doctor(*CLUSTER, GPU, *sets)) == []


@pytest.mark.parametrize(
    "sets",
    [
        [FLANNEL, parked("non-calico")],
        [plugin("calico-node"), parked("typo")],
        [plugin("cilium"), daemon_set("kube-proxy", affinity=affinity({}))],
        [plugin("kube-router", args=["--run-service-proxy=false"]), daemon_set("kube-proxy")],
        [
            FLANNEL,
            daemon_set("kube-proxy", affinity=affinity(term("metadata.name In a", kind="matchFields"))),
        ],
    ],
)
def test_kube_proxy_is_still_needed(doctor, sets):
    found = [each[1:] for each in summary(doctor(*CLUSTER, GPU, *sets))]
    assert ("kube-proxy", "Node/gpu") in found


def test_nodes_whose_agents_the_cloud_runs_are_named_as_unchecked(doctor):
    managed = tainted("w", labels={OS: "windows", "eks.amazonaws.com/nodegroup": "w"})
    report = doctor(
        *CLUSTER, managed, *(daemon_set(n, nodeSelector={OS: "linux"}) for n in ("kube-proxy", "aws-node"))
    )
    assert report["findings"] == []
    assert " on w: " in report["unchecked"][0]


@pytest.mark.parametrize(
    ("priority", "annotated", "check"),
    [
        (None, False, "priority-class"),
        ("high", False, "priority-class"),
        (None, True, "critical-pod-annotation"),
        ("system-cluster-critical", True, None),
    ],
)
def test_priority(doctor, priority, annotated, check):
    annotations = {"scheduler.alpha.kubernetes.io/critical-pod": ""} if annotated else {}
    report = doctor(
        *CLUSTER, PROXY, daemon_set("weave-net", priorityClassName=priority, annotations=annotations)
    )
    assert summary(report) == ([("warning", check, "DaemonSet/kube-system/weave-net")] if check else [])


def test_local_services(doctor):
    report = doctor(
        *CLUSTER,
        PROXY,
        FLANNEL,
        *nodes("c", labels={EXCLUDE: "true"}),
        *(service(name, "Local") for name in ("spread", "lone", "stranded")),
        endpoint_slice("spread", "a", "b"),
        endpoint_slice("lone", "a", "a", ("b", {"ready": False})),
        endpoint_slice("stranded", "a", "c"),
        endpoint_slice("web", "c"),
    )
    assert summary(report) == [
        ("error", "stranded-endpoints", "Service/default/stranded"),
        ("warning", "single-node", "Service/default/lone"),
    ]
    assert f"c: It has the label {EXCLUDE}" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("item", "check", "words"),
    [
        (service("s", annotations={"lbsync.io/paused": "yes"}), "invalid-annotation", '"true" or "false"'),
        (
            service("s", annotations={"lbsync.io/pause": "true"}),
            "invalid-annotation",
            "mean lbsync.io/paused?",
        ),
        (
            service("s", type="ClusterIP", annotations={"lbsync.io/attach": "p"}),
            "invalid-annotation",
            "ClusterIP",
        ),
        (service("s", annotations={"lbsync.io/node-selector": "none"}), "no-backends", "No node"),
    ],
)
def test_service_warnings(doctor, item, check, words):
    report = doctor(*CLUSTER, PROXY, FLANNEL, item)
    assert summary(report) == [("error" if check == "no-backends" else "warning", check, "Service/default/s")]
    assert words in report["findings"][0]["message"]


def test_what_is_missing_from_the_input_is_neither_health_nor_an_error(doctor, run):
    report = doctor(*CLUSTER)
    assert summary(report) == [("warning", "not-checked", "Cluster")]
    assert "daemonsets -A" in report["findings"][0]["fix"]
    assert run(CLUSTER)[1].out.count("kube-proxy") == 1

    report = doctor(*CLUSTER, PROXY, FLANNEL, service("local", "Local"))
    assert summary(report) == [("warning", "not-checked", "Cluster")]
    assert "default/local" in report["findings"][0]["message"]

    code, output = run([*CLUSTER, FLANNEL])
    assert code == 0
    assert output.out.startswith("Not checked: kube-proxy")
    assert output.out.endswith("No problems found in the rest.\n")


def test_one_fault_on_many_nodes_is_shown_once(run):
    pool = [tainted(f"gpu-{n:02}", "gpu:NoSchedule") for n in range(25)]
    code, output = run([*CLUSTER, *pool, daemon_set("kube-proxy"), FLANNEL])
    assert code == 1
    assert output.out.count("Fix: ") == 1
    assert "Node/gpu-09 and 15 more" in output.out
    assert output.out.endswith("25 errors, 0 warnings.\n")


def test_a_malformed_daemon_set_is_named(run):
    code, output = run([*CLUSTER, daemon_set("kube-proxy", tolerations="all")])
    assert (code, output.out) == (2, "")
    assert "DaemonSet kube-proxy" in output.err
    assert "tolerations" in output.err


@pytest.mark.parametrize(
    "labels", [{"eks.amazonaws.com/compute-type": "fargate"}, {"type": "virtual-kubelet"}]
)
def test_a_virtual_node_needs_no_agents(doctor, labels):
    """aws-load-balancer-controller#1113."""
    virtual = tainted("v", "virtual:NoSchedule", labels=labels)
    assert summary(doctor(*CLUSTER, virtual, daemon_set("kube-proxy"), daemon_set("aws-node"))) == []


def test_kube_proxy_may_run_as_a_host_service(doctor, run):
    items = (
        *CLUSTER,
        GPU,
        tainted("old", "old:NoSchedule", labels={"pool": "old"}),
        daemon_set("kube-proxy"),
        FLANNEL,
    )
    assert "--host-kube-proxy" in doctor(*items)["findings"][1]["fix"]
    report = doctor(*items, flags=["--host-kube-proxy=pool=old"])
    assert summary(report) == [("error", "kube-proxy", "Node/gpu")]
    assert report["unchecked"][0].startswith("kube-proxy on old: ")
    assert run(items, "--host-kube-proxy=pool in")[0] == 2


def test_a_daemon_set_from_an_old_dump(doctor):
    old = daemon_set("kube-proxy") | {"apiVersion": "extensions/v1beta1"}
    assert summary(doctor(*CLUSTER, GPU, old, FLANNEL)) == [("error", "kube-proxy", "Node/gpu")]


K3S = node("k", "192.0.2.7")
K3S["status"]["nodeInfo"] = {"kubeletVersion": "v1.33.4+k3s1"}


@pytest.mark.parametrize(
    ("items", "name"),
    [
        ([K3S, FLANNEL], "k3s"),
        ([node("k", "192.0.2.7", provider_id="k3s://k"), FLANNEL], "k3s"),
        ([plugin("cilium")], "Cilium"),
        ([plugin("cilium"), parked("off")], "Cilium"),
        ([plugin("kube-router", args=["--run-service-proxy=true"])], "kube-router"),
    ],
)
def test_where_the_default_health_check_cannot_work(doctor, tmp_path, items, name):
    cluster = *nodes("ab"), *items, endpoint_slice("web", "a", "b")
    [finding] = doctor(*cluster, service("web"))["findings"]
    assert (finding["check"], finding["severity"]) == ("health-check", "warning")
    assert name in finding["message"] and "--health-check node-port" in finding["fix"]
    assert summary(doctor(*cluster, service("web"), flags=["--health-check=livez"]))
    assert not summary(doctor(*cluster, service("web"), flags=["--health-check=node-port"]))
    assert not summary(doctor(*cluster, service("web", annotations={"lbsync.io/health-check": "node-port"})))
    assert not summary(doctor(*cluster, service("web", "Local")))
    assert not summary(doctor(*cluster, service("web", **ATTACHED), flags=on_mock(tmp_path, "ab")))
    assert "node-port" in " ".join(doctor(*cluster, service("web", loadBalancerClass=None))["unchecked"])


@pytest.mark.parametrize(
    "sets",
    [
        [plugin("cilium"), PROXY],
        [plugin("anetd")],
        [plugin("cilium", args=["--kube-proxy-replacement-healthz-bind-address=0.0.0.0:10256"])],
        [plugin("calico-node")],
    ],
)
def test_where_it_can(doctor, sets):
    assert summary(doctor(*nodes("ab"), service("web"), *sets)) == []


@pytest.mark.parametrize(
    ("policy", "endpoints", "unhealthy", "found"),
    [
        ("Cluster", "a", "", None),
        ("Cluster", "a", "c", ("warning", "unhealthy-backends")),
        ("Cluster", "a", "abc", ("error", "no-healthy-backends")),
        ("Cluster", "", "abc", None),
        ("Local", "ab", "c", None),
        ("Local", "ab", "bc", ("warning", "unhealthy-backends")),
        ("Local", "ab", "abc", ("error", "no-healthy-backends")),
    ],
)
def test_health_comes_from_the_provider(doctor, tmp_path, policy, endpoints, unhealthy, found):
    items = (
        *nodes("abc"),
        PROXY,
        FLANNEL,
        service("web", policy, **ATTACHED),
        endpoint_slice("web", *endpoints),
    )
    report = doctor(*items, flags=on_mock(tmp_path, "abc", unhealthy))
    assert summary(report) == ([(*found, "Service/default/web")] if found else [])


def test_the_exclusion_label_set_to_false(doctor):
    labelled = *nodes("c", labels={EXCLUDE: "false"}), *nodes("d", labels={EXCLUDE: "true"})
    assert summary(doctor(*CLUSTER, *labelled, PROXY, FLANNEL)) == [("warning", "exclusion-label", "Node/c")]


LOCAL = (*nodes("ab"), PROXY, FLANNEL, web(), endpoint_slice("web", "a", "b"))
ON = namespace(handover=True)


def two(kind="Deployment", **spec):
    return workload(kind, **{"replicas": 2, "minReadySeconds": 30} | spec)


OWNED = two()
OWNED["metadata"]["ownerReferences"] = [
    {"apiVersion": "example.com/v1", "kind": "Gateway", "name": "g", "uid": "1", "controller": True}
]


@pytest.mark.parametrize(
    ("items", "patched"),
    [
        ([two(minReadySeconds=0)], {"minReadySeconds", "template"}),
        ([two(sleep=30, minReadySeconds=0)], {"minReadySeconds"}),
        ([two("StatefulSet")], {"template"}),
        ([two(), web("Cluster")], {"template"}),
        ([two(pod={"terminationGracePeriodSeconds": "inf"})], {"template"}),
        ([two(sleep=29)], set()),
        ([two(pod=hooked(30, None))], set()),
        ([OWNED], set()),
        ([two(sleep=30)], None),
        ([two(sleep=2, minReadySeconds=0), web("Cluster")], None),
        ([workload(replicas=0)], None),
        *(([workload(kind), ON], None) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    ],
)
def test_pod_timing(doctor, items, patched):
    """No patch replaces a hook, or changes what a controller owns."""
    findings = doctor(*LOCAL, *items)["findings"]
    found = [] if patched is None else [f"{items[0]['kind']}/default/web"]
    assert [each["object"] for each in findings] == found
    for each in findings:
        patch = json.loads(each["fix"].split("'")[1])["spec"] if "kubectl" in each["fix"] else {}
        assert set(patch) == patched and each["fix"].startswith("Turn on handover")
        assert "lbsync.io/handover=enabled on namespace default" in each["fix"]


@pytest.mark.parametrize("hooks", [[["kong", "quit"]], [["sh", "-c", "sleep 60; stop"]], [30, ["drain"]]])
def test_a_hook_that_cannot_be_read_is_unknown(doctor, hooks):
    report = doctor(*LOCAL, two(pod=hooked(*hooks)))
    assert not report["findings"] and "preStop hooks of Deployment/default/web" in report["unchecked"][0]


def test_the_pods_of_a_bare_replica_set_are_judged_as_the_controller_would(doctor):
    pods = [pod(f"web-1-{n}", "ReplicaSet", name) for n, name in enumerate("ab")]
    assert summary(doctor(*LOCAL, *pods, ON)) == []
    [finding] = doctor(*LOCAL, *pods)["findings"]
    assert finding["object"] == "ReplicaSet/default/web-5f" and "kubectl" not in finding["fix"]


@pytest.mark.parametrize("handover", [True, False])
@pytest.mark.parametrize(
    ("item", "hosts", "words"),
    [
        (workload("StatefulSet"), "a", "a drain or a rollout, because"),
        (
            two(strategy={"type": "Recreate"}),
            "ab",
            "a rollout, because its Deployment's strategy is Recreate",
        ),
    ],
)
def test_where_neither_a_hook_nor_handover_helps(doctor, handover, item, hosts, words):
    items = web("Cluster"), endpoint_slice("web", *hosts), item, namespace(handover=handover)
    [finding] = doctor(*LOCAL, *items)["findings"]
    assert finding["check"] == "no-replacement" and words in finding["message"]


def test_a_load_balancer_that_cannot_be_lossless(doctor):
    theirs = web(loadBalancerClass=None, annotations={"metallb.io/address-pool": "edge"})
    [finding] = doctor(*LOCAL, theirs, two(), ON)["findings"]
    assert "MetalLB" in finding["message"] and "externalTrafficPolicy: Cluster" in finding["fix"]


def test_pod_timing_takes_the_providers_times_and_says_what_it_lacks(doctor, tmp_path, monkeypatch):
    assert "default/web: no workload was found" in doctor(*LOCAL)["unchecked"][0]
    slow = replace(MockProvider.capabilities, notice_seconds=45, start_seconds=90)
    monkeypatch.setattr(MockProvider, "capabilities", slow)
    items = *LOCAL, web(**ATTACHED), two()
    [finding] = doctor(*items, flags=on_mock(tmp_path, "ab"))["findings"]
    assert all(part in finding["fix"] for part in ('"seconds": 45', 'Seconds": 90', 'PeriodSeconds": 75'))


def on_aws(*zones):
    return [
        each
        for name, zone in zip("abcd", zones, strict=False)
        for each in nodes(
            name, labels={"topology.kubernetes.io/zone": zone}, provider_id=f"aws:///{zone}/i-{name}"
        )
    ]


def test_advice_for_aws(doctor):
    def checks(zones, **annotations):
        prefixed = {f"service.beta.kubernetes.io/aws-load-balancer-{k}": v for k, v in annotations.items()}
        items = *on_aws(*zones), PROXY, FLANNEL, web(annotations=prefixed), ON
        findings = doctor(*items, endpoint_slice("web", *"abcd"[: len(zones)]))["findings"]
        return {each["check"]: f"{each['message']} {each['fix']}" for each in findings}

    found = checks(["one", "one", "two"])
    assert (
        "--max-pod-eviction-time=" in found["eviction-time"] and "host in two." in found["last-host-in-zone"]
    )
    assert set(checks(["one", "one", "two", "two"])) == {"eviction-time"}
    assert set(checks(["one", "two"], **{"cross-zone-load-balancing-enabled": "true"})) == {"eviction-time"}
    assert set(checks(["one", "two"], attributes="load_balancing.cross_zone.enabled=true")) == {
        "eviction-time"
    }


def test_a_large_cluster_leads_with_the_errors_and_fits_the_screen(cli, save):
    names = [f"ip-10-0-{n // 200}-{n % 200 + 1}.eu-central-1.compute.internal" for n in range(300)]
    items = [
        tainted(name, "gpu:NoSchedule", address=f"10.0.{n // 200}.{n % 200 + 1}")
        for n, name in enumerate(names)
    ]
    for n in range(39):
        items += [service(f"checkout-{n}", "Local"), endpoint_slice(f"checkout-{n}", names[n])]
    odd = service("odd", namespace="shop", annotations={"lbsync.io/\x1b[2J\nerror": ""})
    command = "doctor", "-f", save([*items, web(), workload(), odd, daemon_set("kube-proxy"), FLANNEL])
    short, whole = cli(*command).out, cli(*command, "--all").out
    assert short.startswith("error  kube-proxy") and short.count("\n") < 70
    assert "single-node has 36 more warnings" in short and whole.count("single-node") == 39
    assert max(map(len, (short + whole).splitlines())) <= 120 and "\\x1b[2J\\nerror" in short
    in_shop = cli(*command, "-n", "shop", "-o", "json").json()["findings"]
    assert {each["check"] for each in in_shop} == {"kube-proxy", "invalid-annotation"}


def test_a_slice_that_kube_proxy_ignores_is_no_second_host(doctor):
    other = endpoint_slice("web", "b", name="other") | {"ports": [{"name": "renamed", "port": 8080}]}
    report = doctor(*nodes("ab"), PROXY, FLANNEL, web(), endpoint_slice("web", "a"), other)
    assert summary(report) == [("warning", "single-node", "Service/default/web")]


def test_every_node_is_excluded(doctor):
    items = *nodes("ab", labels={EXCLUDE: ""}), PROXY, FLANNEL, service("web"), endpoint_slice("web", "a")
    [finding] = doctor(*items)["findings"]
    assert (finding["check"], finding["severity"]) == ("no-backends", "error")
    assert EXCLUDE in finding["message"] and "--exclusion-label ignore" in finding["fix"]
    assert not doctor(*items, flags=["--exclusion-label=ignore"])["findings"]


@pytest.mark.parametrize(("ingress", "severity"), [([], "error"), ([{"ip": "203.0.113.1"}], "warning")])
def test_a_service_that_the_controller_refuses(doctor, ingress, severity):
    refused = {"type": "lbsync.io/Synced", "status": "False", "reason": "Refused", "message": "No UDP."}
    status = {"conditions": [refused], "loadBalancer": {"ingress": ingress}}
    [finding] = doctor(*nodes("ab"), PROXY, FLANNEL, service("web") | {"status": status})["findings"]
    assert (finding["check"], finding["severity"]) == ("not-synced", severity)
    assert "Refused: No UDP." in finding["message"]
