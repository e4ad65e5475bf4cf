"""The chart's handover objects, without a cluster."""

from base64 import b64decode
from itertools import product

import pytest
import yaml
from cryptography import x509

from lbsync.app.handover_secrets import Secrets
from lbsync.cli import main
from lbsync.core.handover.names import HandoverNames
from tests.deploy.tools import CONFIGURATIONS, container, rendered
from tests.lab.objects import CLASS

SENTINELS = HandoverNames(CLASS).owner
ON = "--set=provider.name=aws,handover.enabled=true,handover.holdNodes=true"
HOST = "lbsync-handover.lbsync.svc"


@pytest.fixture(scope="module")
def objects():
    return rendered(ON)


def find(objects, kind, name=None):
    (found,) = (each for each in objects if each["kind"] == kind and name in (None, each["metadata"]["name"]))
    return found


def webhooks(objects):
    return [webhook for kind in CONFIGURATIONS for webhook in find(objects, kind)["webhooks"]]


def rights(objects, account=None):
    """What the account may do, as namespace, verb, group, resource and name. None means any."""
    granted = set()
    for binding in objects:
        if "subjects" in binding and account in (None, binding["subjects"][0]["name"]):
            where, ref = binding["metadata"].get("namespace"), binding["roleRef"]
            there = [each for each in objects if each["metadata"].get("namespace") == where]
            for rule in find(there, ref["kind"], ref["name"])["rules"]:
                parts = rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [None])
                granted |= set(product([where], *parts))
    return granted


@pytest.fixture
def printed(capsys, tmp_path):
    def objects(command, *flags):
        if command == "handover-setup":
            flags += (f"--url=https://{HOST}", f"--handover-secrets={tmp_path}")
        assert main([command, "--leader-elect-namespace=lbsync", *flags]) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return objects


@pytest.mark.parametrize("namespaces", [(), ("shop", "edge")])
def test_the_webhooks_and_the_owners_are_those_that_handover_setup_prints(printed, namespaces):
    objects = rendered(ON, *(f"--set=handover.namespaces[{n}]={name}" for n, name in enumerate(namespaces)))
    flags = f"--sentinel-namespace={SENTINELS}", *(f"--handover-namespace={name}" for name in namespaces)
    outside = printed("handover-setup", *flags)
    for kind in CONFIGURATIONS:
        ours, theirs = find(objects, kind), find(outside, kind)
        assert theirs["metadata"].items() <= ours["metadata"].items()
        assert ours["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
        reached_otherwise = {"clientConfig": None}
        assert [each | reached_otherwise for each in ours["webhooks"]] == [
            each | reached_otherwise for each in theirs["webhooks"]
        ]
    labels = find(objects, "Namespace", SENTINELS)["metadata"]["labels"]
    assert find(outside, "Namespace")["metadata"]["labels"].items() <= labels.items()
    assert "data" not in find(objects, "ConfigMap", find(outside, "ConfigMap")["metadata"]["name"])
    for kind in ("Deployment", "DaemonSet"):
        ours, theirs = find(objects, kind, SENTINELS), find(outside, kind)
        assert ours["spec"] | {"template": None} == theirs["spec"] | {"template": None}
        assert container(ours) == container(theirs)
        assert ours["spec"]["template"]["spec"]["nodeSelector"] == {"lbsync.io/no-node": "true"}


def test_lbsync_accepts_the_secret_and_the_api_server_is_told_to_trust_it(objects, tmp_path):
    for name, content in find(objects, "Secret")["data"].items():
        (tmp_path / name).write_bytes(b64decode(content))
    secrets = Secrets(str(tmp_path))
    assert secrets.is_for(HOST)
    for webhook in webhooks(objects):
        assert webhook["clientConfig"]["service"]["path"] == f"/admit/{secrets.token}"
        authority = x509.load_pem_x509_certificate(b64decode(webhook["clientConfig"]["caBundle"]))
        secrets.certificate.verify_directly_issued_by(authority)
    assert find(rendered(ON), "Secret")["data"]["token"] != find(objects, "Secret")["data"]["token"]


def test_with_cert_manager_and_a_token_each_rendering_is_the_same():
    flags = ON, "--set=handover.certManager=true,handover.token=0123456789abcdef"
    objects = rendered(*flags)
    assert objects == rendered(*flags)
    configuration = find(objects, "ValidatingWebhookConfiguration")
    assert not any("caBundle" in each["clientConfig"] for each in webhooks(objects))
    namespace, name = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].split("/")
    serving = find(objects, "Certificate", name)["spec"]
    assert (namespace, serving["dnsNames"]) == ("lbsync", [HOST])

    signer = find(objects, "Issuer", serving["issuerRef"]["name"])["spec"]["ca"]["secretName"]
    authority = find(objects, "Certificate", signer)["spec"]
    assert (authority["secretName"], authority["isCA"]) == (signer, True)
    assert find(objects, "Issuer", authority["issuerRef"]["name"])["spec"] == {"selfSigned": {}}

    secret = find(objects, "Secret")
    assert list(secret["data"]) == ["token"]
    volume = find(objects, "Deployment", "lbsync")["spec"]["template"]["spec"]["volumes"][-1]
    mounted = [source["secret"]["name"] for source in volume["projected"]["sources"]]
    assert mounted == [secret["metadata"]["name"], serving["secretName"]]


def test_with_a_secret_of_the_users_each_rendering_is_the_same_and_holds_no_secret():
    flags = ON, "--set=handover.existingSecret=mine"
    objects = rendered(*flags)
    assert objects == rendered(*flags)
    assert not [each for each in objects if each["kind"] == "Secret"]
    reached = {"service": {"name": "lbsync-handover", "namespace": "lbsync", "port": 443}}
    assert [each["clientConfig"] for each in webhooks(objects)] == [reached] * 3
    for kind, name in ("Deployment", "lbsync"), ("Job", "lbsync-register"):
        (volume,) = find(objects, kind, name)["spec"]["template"]["spec"]["volumes"]
        assert volume["projected"]["sources"] == [{"secret": {"name": "mine"}}]


@pytest.mark.parametrize(
    ("values", "account", "handover"),
    [
        ("dryRun=true", "--dry-run", None),
        ("dryRun=true,provider.name=aws", "--dry-run --provider=aws", None),
        ("provider.name=aws", "--provider=aws", None),
        (
            "provider.name=aws,settings.cluster-name=prod,loadBalancerClass=a.io/b",
            "--provider=aws --cluster-name=prod --load-balancer-class=a.io/b",
            None,
        ),
        ("handover.enabled=true", "--handover-address=:1", ""),
        (
            "provider.name=aws,handover.enabled=true,handover.holdNodes=true,handover.namespaces={a,b}",
            "--provider=aws",
            f"--sentinel-namespace={SENTINELS} --handover-namespace=a --handover-namespace=b",
        ),
    ],
)
def test_the_chart_grants_the_rights_of_the_table_and_no_more(printed, values, account, handover):
    outside = printed("account", *account.split())
    if handover is not None:
        outside += printed("handover-setup", *handover.split())
    assert rights(rendered(f"--set={values}"), "lbsync") == rights(outside)


def test_handover_alone_has_no_provider_and_can_write_no_service():
    objects = rendered("--set=handover.enabled=true,handover.namespaces={shop}")
    flags = container(find(objects, "Deployment"))["args"]
    assert "--handover-address=:10250" in flags
    assert not [each for each in flags if each.startswith(("--provider", "--compare", "--dry-run"))]
    for account, writes in ("lbsync", {"events"}), ("lbsync-cleanup", set()):
        everywhere = {(verb, what) for where, verb, _, what, _ in rights(objects, account) if not where}
        assert {what for verb, what in everywhere if verb not in ("get", "list", "watch")} == writes
    assert not [each for each in rights(objects, "lbsync") if each[:1] == ("shop",) and "services" in each]


def test_values_for_managed_clusters():
    values = "hostNetwork=true,handover.port=9443,handover.sentinelNamespaceLabels.exempt=true"
    objects = rendered(ON, f"--set={values},settings.sentinel-pull-secret={{a,b}}")
    deployment = find(objects, "Deployment", "lbsync")
    assert deployment["spec"]["template"]["spec"]["hostNetwork"]
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert {"name": "handover", "containerPort": 9443} in container(deployment)["ports"]
    flags = {"--handover-address=:9443", "--sentinel-pull-secret=a", "--sentinel-pull-secret=b"}
    assert flags <= set(container(deployment)["args"])
    assert find(objects, "Namespace")["metadata"]["labels"]["exempt"] == "true"


def test_handover_is_off_in_a_dry_run_and_nodes_are_held_only_on_request():
    assert rendered(ON, "--set=dryRun=true") == rendered("--set=provider.name=aws,dryRun=true")
    assert SENTINELS not in str(rendered(ON, "--set=handover.holdNodes=false"))


def test_the_longest_release_name_gives_valid_and_distinct_names():
    objects = rendered(ON, "--set=handover.existingSecret=mine", release="r" * 53)
    names = [(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]) for each in objects]
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 for kind, _, name in names if kind in ("Service", "Job"))
