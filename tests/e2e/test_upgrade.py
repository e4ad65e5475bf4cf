"""Opening what the first release, commit f8385e2, stored. The files in first_release/ never change."""

import json
from pathlib import Path

from tests.lab.command import provider_flags
from tests.lab.objects import nodes
from tests.lab.processes import becomes, eventually

STORED = Path(__file__).with_name("first_release")
RECORD = "lbsync.io/record-d84320750d"


async def test_it_takes_over_the_lease_and_writes_nothing_to_a_load_balancer(
    cluster, run_controller, tmp_path
):
    owned, attached, lease = json.loads((STORED / "objects.json").read_text())
    state, calls = (STORED / "mock-state.json").read_text(), tmp_path / "calls"
    old_uid = owned["metadata"].pop("uid")
    del attached["metadata"]["uid"], lease["metadata"]["uid"]
    lease["spec"]["leaseDurationSeconds"] = 1
    state = state.replace(old_uid, (await cluster.create(*nodes("abc"), lease, owned))["metadata"]["uid"])
    await cluster.patch("Service", "owned/status", {"status": owned["status"]})
    uid = (await cluster.create(attached))["metadata"]["uid"]
    (tmp_path / "state.json").write_text(state)

    flags = provider_flags("mock", {"state-file": tmp_path / "state.json", "call-log": calls})
    await run_controller(*flags, "--allow-attach=default=pool", "--cluster-name=here", "--leader-elect=true")

    async def synced():
        services = [await cluster.get("Service", name) for name in ("owned", "attached")]
        return all(each["status"].get("conditions") for each in services) and services

    for before, after in zip((owned, attached), await eventually(synced), strict=True):
        assert after["metadata"]["finalizers"] == before["metadata"]["finalizers"]
    record = json.loads(after["metadata"]["annotations"][RECORD])
    assert record == json.loads(attached["metadata"]["annotations"][RECORD]) | {"cluster": "here", "uid": uid}
    assert {json.loads(line)["method"] for line in calls.read_text().splitlines()} <= {
        "observe",
        "list_owned",
    }
    held = await cluster.get("Lease", lease["metadata"]["name"], "kube-system")
    assert held["spec"]["holderIdentity"] != "first-release"

    def stored():
        return json.loads((tmp_path / "state.json").read_text())["balancers"]

    await cluster.delete("Node", "a")
    await becomes(lambda: set(stored()["pool"]["targets"]), {"198.51.100.1", "192.0.2.2", "192.0.2.3"})
