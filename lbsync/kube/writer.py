"""Everything that lbsync writes about a Service: finalizers, its record, status and Events."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from lbsync.core.model.balancer import Ingress
from lbsync.core.model.events import CHANGES_ANNOTATION, STEP_ANNOTATION, Event
from lbsync.core.model.objects import Condition, Service
from lbsync.kube.client import ApiWriter
from lbsync.kube.listing import decode_reply
from lbsync.kube.resources.services import SERVICES
from lbsync.util.durations import format_moment

_SERVICES = msgspec.json.Decoder(SERVICES.shape)
_AT_ONCE = 16


class ServicePatcher:
    """Each patch names the UID, so it cannot land on a new Service of the same name."""

    def __init__(self, api: ApiWriter) -> None:
        self._api = api
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def mark(
        self,
        service: Service,
        add: Sequence[str],
        remove: Sequence[str],
        annotations: Mapping[str, str | None],
    ) -> Service:
        """Changes finalizers and annotations together. A strategic merge leaves everyone else's alone."""
        change = {
            "finalizers": add,
            "$deleteFromPrimitiveList/finalizers": remove,
            "annotations": annotations,
        }
        return await self._patch(service, "", {name: value for name, value in change.items() if value}, {})

    async def publish(self, service: Service, ingress: Sequence[Ingress]) -> Service:
        fields = ({"ip": each.ip, "hostname": each.hostname, "ipMode": each.ip_mode} for each in ingress)
        entries = [{name: value for name, value in each.items() if value} for each in fields]
        return await self._patch_status(service, {"loadBalancer": {"ingress": entries or None}})

    async def set_conditions(
        self, service: Service, put: Sequence[Condition], drop: Sequence[str]
    ) -> Service:
        """Merged by type, so other controllers' conditions stay."""
        entries = [
            {
                "type": each.type,
                "status": each.status,
                "reason": each.reason,
                "message": each.message,
                "lastTransitionTime": each.since or format_moment(time.time()),
            }
            for each in put
        ]
        entries += [{"type": kind, "$patch": "delete"} for kind in drop]
        return await self._patch_status(service, {"conditions": entries})

    async def event(self, event: Event) -> None:
        now, subject = format_moment(time.time()), event.subject
        about = {
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        }
        details = {CHANGES_ANNOTATION: event.changes, STEP_ANNOTATION: event.step}
        body = {
            # Named as client-go names them, so that they list in order within one second.
            "metadata": {
                "name": f"{subject.name[:230].rstrip('.-')}.{time.time_ns():x}",
                "annotations": {
                    key: msgspec.json.encode(each).decode() for key, each in details.items() if each
                },
            },
            "involvedObject": {"apiVersion": "v1", **about},
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "lbsync"},
            "reportingComponent": "lbsync",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        path = f"/api/v1/namespaces/{subject.namespace or 'default'}/events"
        await self._api.send("POST", path, "create events", body)

    async def _patch_status(self, service: Service, status: Mapping[str, Any]) -> Service:
        # The status endpoint ignores the UID in a patch, but not the version.
        return await self._patch(
            service, "/status", {"resourceVersion": str(service.version)}, {"status": status}
        )

    async def _patch(
        self, service: Service, part: str, metadata: Mapping[str, Any], rest: Mapping[str, Any]
    ) -> Service:
        path = f"/api/v1/namespaces/{service.namespace}/services/{service.name}{part}"
        action = f"patch services{part}"
        patch = {"metadata": {"uid": service.uid, **metadata}, **rest}
        async with self._slots:
            body = await self._api.send(
                "PATCH", path, action, patch, "application/strategic-merge-patch+json"
            )
        return SERVICES.slim(decode_reply(_SERVICES, body, action))
