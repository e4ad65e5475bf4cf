"""Restoring etcd from a real snapshot, under a running controller."""

import pytest

from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane
from tests.lab.etcd import restore, save_snapshot
from tests.lab.objects import nodes, service
from tests.lab.processes import becomes, eventually


@pytest.fixture
async def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("restored")) as plane:
        async with Cluster(plane) as cluster:
            yield cluster


async def test_a_restore_destroys_nothing_and_is_followed_in_all_else(cluster, run_controller, hook):
    hook.add_pool("pool")
    await cluster.create(*nodes("abc"), service("old"))
    flags = *hook.flags, "--allow-attach=default=pool", "--cluster-name=here", "--resync-period=1s"
    controller = await run_controller(*flags)
    await eventually(lambda: cluster.ingress("old"))
    snapshot = save_snapshot(cluster.plane)

    attached = service("attached", type="NodePort", annotations={"lbsync.io/attach": "pool"})
    await cluster.create(service("new-1"), service("new-2"), attached)
    await cluster.cordon("a")
    names = "old", "new-1", "new-2", "pool"
    await becomes(lambda: [hook.members(name) for name in names], [{"b", "c"}] * 4)

    await restore(cluster.plane, snapshot)
    await becomes(lambda: hook.members("old"), {"a", "b", "c"})
    await becomes(lambda: controller.metric("lbsync_orphans"), 2)
    assert all(hook.members(name) >= {"b", "c"} for name in names[1:])  # a may be added before the list
    await cluster.cordon("b")  # at a resource version that lbsync has seen before
    await becomes(lambda: hook.members("old"), {"a", "c"})

    await restore(cluster.plane, None)  # empty storage
    await becomes(lambda: controller.metric("lbsync_orphans"), 3)
    assert hook.members("old") >= {"a", "c"}
    assert not any(request.method == "DELETE" for request in hook.requests)
