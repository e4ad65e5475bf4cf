from datetime import UTC, datetime

from lbsync.app.history.events import read_events
from lbsync.app.history.timeline import Query
from lbsync.core.model.events import Event, HandoverStep, Subject
from lbsync.kube.access import Access
from lbsync.kube.client import ApiWriter, connect
from lbsync.kube.writer import ServicePatcher


async def test_a_handover_step_is_read_back_once_and_only_from_its_own_namespace(cluster):
    def step(namespace):
        where = {"namespace": namespace, "pod": "web-1", "node": "a", "services": (f"{namespace}/web",)}
        return HandoverStep(time=datetime.now(UTC), reason="HandoverStarted", message="It is held.", **where)

    access, real, forged = Access(kubeconfig=str(cluster.kubeconfig)), step("default"), step("bank")
    async with connect(access) as connection:
        writer = ServicePatcher(ApiWriter(connection, None))
        for kind, name, told in (("Pod", "web-1", real), ("Service", "web", real), ("Pod", "web-1", forged)):
            await writer.event(
                Event(Subject(kind, name, "uid", "default"), "Normal", told.reason, "", step=told)
            )
    assert (await read_events(access, Query(node="a"))).steps() == [real]
