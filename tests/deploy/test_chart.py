"""The chart, the plain manifests and the image's pins, without a cluster."""

import json
import shutil
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lbsync.cli import run as run_command
from scripts.render_manifests import CHART, DEPLOY, MODES, render
from tests.deploy.tools import ROOT, container, run, template


@pytest.mark.parametrize("mode", MODES)
def test_the_plain_manifests_are_current(mode):
    assert (DEPLOY / mode / "lbsync.yaml").read_text() == render(mode), "run: make manifests"


def test_the_chart_lints_and_has_the_package_version():
    run("helm", "lint", "--strict", CHART, "--set=dryRun=true,alerts.enabled=true,dashboard.enabled=true")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert chart["appVersion"] == chart["version"] == project["version"]


def test_values_of_every_type_become_the_flags_that_were_meant(tmp_path):
    options = {"big": 10_000_000, "share": 0.5, "off": False, "zero": 0, "odd": 'a: "b" #c', "unset": None}
    values = {
        "provider": {"name": "aws", "options": options | {"tags": {"team": "web", "tier": 1}}},
        "settings": {"min-backends": 0, "allow-attach": ["shop=*", "a=b"], "node-selector": "a in (b,c)"},
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    sets = r"provider.options.list={a,b},provider.options.escaped=a\,b,provider.options.count=500,image.tag=7"
    found = container(template("-f", tmp_path / "values.yaml", "--set", sets)["Deployment"])
    assert found["image"] == "lbsync:7"
    assert [flag.partition("=")[2] for flag in found["args"] if flag.startswith("--provider-option=")] == [
        *("big=10000000", "count=500", "escaped=a,b", "list=a,b", 'odd=a: "b" #c'),
        *("off=false", "share=0.5", "tags=team=web,tier=1", "zero=0"),
    ]
    assert found["args"][-4:] == [
        *("--allow-attach=shop=*", "--allow-attach=a=b", "--min-backends=0", "--node-selector=a in (b,c)")
    ]


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--set=dryRun=false", "provider.name is required"),
        ("--set-string=dryRun=false", "dryRun"),
        ("--set=dryrun=true", "dryrun"),
        ("--set=dryRun=true,settings.min-backend=1", "min-backend"),
        ("--set=dryRun=true,settings.dry-run=false", "dry-run"),
        ("--set=provider.name=aws,settings.compare=upstream", "needs dryRun=true"),
        ("--set=provider.name=aws,handover.holdnodes=true", "holdnodes"),
        ("--set=provider.name=aws,handover.namespaces={Shop}", "namespaces"),
        ("--set=provider.name=aws,handover.token=short", "token"),
        ("--set=handover.enabled=true,handover.holdNodes=true", "holdNodes needs provider.name"),
        ("--set=handover.enabled=true,provider.options.a=b", "options needs provider.name"),
        ("--set=handover.enabled=true,hostNetwork=true", "set handover.port"),
        ("--set=handover.enabled=true,handover.port=10270", "port"),
        (f"--set=handover.enabled=true,handover.existingSecret=a,handover.token={'a' * 16}", "token empty"),
        ("--set=handover.enabled=true,handover.existingSecret=release-name-lbsync-handover", "another name"),
    ],
)
def test_bad_values_are_refused(flag, named):
    done = run("helm", "template", CHART, flag, check=False)
    assert done.returncode
    assert named in done.stderr


def test_the_schema_has_every_setting_that_the_chart_does_not_decide():
    decided = {"provider", "provider-option", "dry-run", "load-balancer-class", "http-address"}
    decided |= {"leader-elect", "leader-elect-namespace", "kubeconfig", "context"}
    decided |= {"handover-address", "handover-secrets", "handover-namespace"}
    decided |= {"hold-nodes", "sentinel-namespace"}
    settings = [each for group in run_command.command.groups for each in group.settings]
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    assert schema == {
        each.name: {"$ref": f"#/definitions/{'several' if each.repeatable else 'one'}"}
        for each in settings
        if each.name not in decided
    }


def test_releases_of_one_name_in_two_namespaces_do_not_collide():
    here, there = (template("--set=dryRun=true", namespace=each)["ClusterRole"] for each in ("a", "b"))
    assert here["metadata"]["name"] != there["metadata"]["name"]


@pytest.mark.parametrize(
    ("values", "flag"),
    [
        ("settings.default-class=true", "--compare=upstream"),
        ("settings.compare=upstream-1.18", "--compare=upstream-1.18"),
        ("provider.name=mock", "--provider=mock"),
        ("provider.options.latency=1s", "--provider=mock"),
        ("provider.name=aws", "--provider=aws"),
    ],
)
def test_a_dry_run_compares_with_upstream_unless_it_has_a_provider(values, flag):
    flags = container(template(f"--set=dryRun=true,{values}")["Deployment"])["args"]
    assert [each for each in flags if each.startswith(("--compare=", "--provider="))] == [flag]


def test_the_ids_can_be_changed_or_left_to_the_cluster():
    ids = "runAsUser=null", "runAsGroup=null", "fsGroup=1000"
    flags = [f"--set=podSecurityContext.{each}" for each in ids]
    objects = template("--set=provider.name=aws,handover.enabled=true", *flags)
    for kind in ("Deployment", "Job"):
        security = objects[kind]["spec"]["template"]["spec"]["securityContext"]
        assert security == {
            "fsGroup": 1000,
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        }


def test_values_that_are_reused_from_a_release_without_handover_give_the_same_objects(tmp_path):
    """`helm upgrade --reuse-values` puts the old chart's defaults in the place of the new one's."""
    old = shutil.copytree(CHART, tmp_path / "lbsync")
    values = yaml.safe_load((old / "values.yaml").read_text())
    del values["handover"], values["podSecurityContext"]
    (old / "values.yaml").write_text(yaml.safe_dump(values))
    for flag in ("--set=dryRun=true", "--set=provider.name=aws,handover.enabled=true"):
        assert template(flag, chart=old)["Deployment"] == template(flag)["Deployment"]


def test_the_pod_is_critical_but_can_leave_a_dead_or_drained_node():
    deployment = template("--set=dryRun=true,credentials.secretName=cloud")["Deployment"]
    pod, main = deployment["spec"]["template"]["spec"], container(deployment)
    assert pod["priorityClassName"] == "system-cluster-critical"
    assert "critical-pod" not in json.dumps(deployment)
    assert "emptyDir" not in json.dumps(deployment)
    assert {each.get("key") for each in pod["tolerations"]} == {
        "CriticalAddonsOnly",
        "node-role.kubernetes.io/control-plane",
        "node.cloudprovider.kubernetes.io/uninitialized",
    }
    assert main["envFrom"] == [{"secretRef": {"name": "cloud", "optional": False}}]
    assert {mount["name"] for mount in main["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}


def pins_in(path):
    return dict(line.split("==") for line in path.read_text().splitlines() if not line.startswith("#"))


def test_the_tests_run_on_the_versions_that_the_image_has():
    assert pins_in(DEPLOY / "requirements.txt").items() <= pins_in(ROOT / "constraints.txt").items()


def test_the_image_and_the_development_tools_pin_what_the_package_requires():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    providers = [text for extra in Requirement(extras["all"][0]).extras for text in extras[extra]]
    needs = {
        DEPLOY / "requirements.txt": project["project"]["dependencies"] + providers,
        DEPLOY / "build-requirements.txt": project["build-system"]["requires"],
        ROOT / "constraints.txt": extras["dev"][1:] + extras["testing"] + extras["lab"],
    }
    for file, texts in needs.items():
        pins = pins_in(file)
        for needed in map(Requirement, texts):
            assert pins[canonicalize_name(needed.name)] in needed.specifier
