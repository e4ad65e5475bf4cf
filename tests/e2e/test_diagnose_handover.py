"""What `preflight`, `doctor` and `status` say of handover, against what the controller then does."""

import asyncio
import json
import re

import pytest

from lbsync.app.rights import Need
from tests.e2e.asking import paste
from tests.e2e.handover_site import HOLD_NODES, NAMES, SENTINELS, rights
from tests.lab.command import lbsync
from tests.lab.processes import eventually
from tests.lab.versions import needs_1_30

pytestmark = pytest.mark.asyncio(loop_scope="module")
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


async def ask(site, *command, kubeconfig=None):
    done = await lbsync(*command, f"--kubeconfig={kubeconfig or site.plane.kubeconfig}", "-o", "json")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


async def findings(site, *checks):
    found = (await ask(site, "doctor"))["findings"]
    return {each["object"]: each for each in found if each["check"] in checks}


async def refuse_updates(app):
    """Of its pods, by a policy. Returns once that is in force."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": app.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "pods are frozen"}],
    }
    for plural, spec in (
        ("ies", policy),
        ("ybindings", {"policyName": "frozen", "validationActions": ["Deny"]}),
    ):
        await app.cluster.request("POST", POLICIES + plural, {"metadata": {"name": "frozen"}, "spec": spec})

    async def in_force():
        return "pods are frozen" in (await app.ask(dry_run=True))[1]

    await eventually(in_force)


async def what_happens(app):
    status, said = await app.ask()
    if status == 201:
        return "let go"
    if "is held" not in said:
        return "refused"
    await app.evicted()
    await app.event("HandoverReleased")
    return "handed over"


@needs_1_30("ValidatingAdmissionPolicy")
async def test_the_predictions_come_true(site):
    cases = {
        "lone": {},
        "lone with a budget": {},
        "another controller's": {"replicas": 2, "notice": "300ms"},
        "stateful": {"kind": "StatefulSet", "replicas": 2, "policy": "Cluster"},
        "lone and stateful": {"kind": "StatefulSet"},
        "no surge": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}},
        "shut budget": {"replicas": 2},
        "frozen": {"replicas": 2},
    }
    apps = dict(zip(cases, await asyncio.gather(*(site.app(**each) for each in cases.values())), strict=True))
    await asyncio.gather(
        apps["lone with a budget"].budget(0, minAvailable=1),
        apps["shut budget"].budget(0, maxUnavailable=0),
        refuse_updates(apps["frozen"]),
    )

    forecast, found, status = await asyncio.gather(
        ask(site, "preflight", *(app.node for app in apps.values())),
        findings(site, "no-replacement", "handover-refused", "handover-webhook", "pod-timing"),
        ask(site, "status"),
    )
    assert not any(await asyncio.gather(*(app.mark() for app in apps.values())))
    meaning = {"none": "handed over", "blocked": "refused", "outage": "let go", "degraded": "let go"}
    risks = {each["namespace"]: each for each in forecast["services"]}
    predicted = {name: meaning.get(risks[app.namespace]["risk"]) for name, app in apps.items()}
    assert predicted == dict(zip(apps, await asyncio.gather(*map(what_happens, apps.values())), strict=True))
    assert set(predicted.values()) == set(meaning.values())
    assert "pods are frozen" in risks[apps["frozen"].namespace]["message"]
    let_go = {apps[name].namespace for name, fate in predicted.items() if fate == "let go"}
    assert {each.split("/")[1] for each in found} & {app.namespace for app in apps.values()} == let_go

    shown = {each["namespace"]: (each["reason"], each["handover"]) for each in status["services"]}
    reason, times = shown[apps["another controller's"].namespace]
    assert (reason, times["notice"], times["source"]) == ("HandoverOnly", 0.3, "its annotations")
    theirs = apps["another controller's"]
    hosted = await ask(site, "explain", f"node/{list(theirs.first.values())[1]}", "-n", theirs.namespace)
    assert (hosted["services"], hosted["times"]) == ([], {f"{theirs.namespace}/web": times})
    reason, times = shown[apps["lone"].namespace]
    assert (reason, times["notice"], times["source"]) == ("Synced", 1, "the provider")


async def test_doctor_names_a_sentinel_that_does_not_run(bare_site):
    site = bare_site
    await site.run(*HOLD_NODES)
    app = await site.app(nodes=1)
    [sentinel] = (await eventually(app.sentinels)).values()
    await site.stop()  # or it would replace the sentinel
    failed = {"phase": "Failed", "reason": "OutOfpods", "conditions": []}
    await site.cluster.patch("Pod", f"{sentinel['metadata']['name']}/status", {"status": failed}, SENTINELS)
    finding = (await findings(site, "sentinel"))[f"Node/{app.node}"]
    assert "(OutOfpods)" in finding["message"]
    await paste(finding["fix"].partition(": ")[2], site.plane.kubeconfig)


async def test_what_they_say_follows_the_set_up(bare_site):
    async def risk(**options):
        report = await ask(site, "preflight", app.node, "-n", app.namespace, **options)
        return report["services"][0]["risk"], " ".join(report["unchecked"])

    async def problem():
        found = await findings(site, "handover-webhook")
        return found.get(f"Namespace/{app.namespace}", {}).get("message", "")

    async def says(pattern):
        """Asked again, since a probe that a busy machine answers too late gives another cause."""
        assert re.search(pattern, await problem())
        return True

    site = bare_site
    few = [(verbs, what) for verbs, what in rights(*Need) if (verbs, what) != ("get patch", "endpointslices")]
    await site.run(kubeconfig=await site.account("no-slices", *few), says="lbsync handover:")
    app = await site.app()
    await eventually(lambda: says("missing permission to .* endpointslices"))

    blind = await risk(kubeconfig=await site.account("blind", *rights()))
    assert blind[0] == "outage" and f"Pods in {app.namespace}: missing permission to list pods." in blind[1]

    await site.run()
    await site.cluster.delete("MutatingWebhookConfiguration", NAMES.configuration)
    await eventually(lambda: says("webhook for EndpointSlices"))

    await site.stop()
    found = await findings(site, "handover-webhook")
    assert "no answer" in found[f"Namespace/{app.namespace}"]["message"] and f"Namespace/{SENTINELS}" in found
    assert (await risk())[0] == "outage"
