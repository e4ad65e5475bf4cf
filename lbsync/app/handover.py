"""Handover's part of `lbsync run`."""

import asyncio
import time
from collections.abc import Callable

import structlog
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from lbsync.app.handover_secrets import Secrets
from lbsync.app.listening import listening
from lbsync.core.handover.names import HandoverNames
from lbsync.engine.gateway.calls import Check
from lbsync.engine.handover.api import ApiPods
from lbsync.engine.handover.metrics import HandoverMetrics
from lbsync.engine.handover.webhook import Webhook
from lbsync.engine.handover.wiring import Handover
from lbsync.engine.report.events import EventRecorder
from lbsync.engine.wiring import Engine
from lbsync.kube.client import ApiReader, ApiWriter, Connection
from lbsync.kube.lease import own_namespace
from lbsync.kube.writer import ServicePatcher
from lbsync.settings.groups import Settings

log = structlog.get_logger()


class HandoverServer:
    """In every replica, the watches feed its `nodes`, `services` and `slices`, and it feeds the engine."""

    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        engine: Engine | None,
        registry: CollectorRegistry,
        stale: Callable[[], bool],
        check_leader: Check,
    ) -> None:
        options = replace(
            settings.handover, sentinel_namespace=settings.handover.sentinel_namespace or own_namespace()
        )
        api, any_replica = ApiReader(connection), ApiWriter(connection, None)
        names, metrics = HandoverNames(settings.scope.class_name), HandoverMetrics(registry)
        self._options, self._secrets = options, Secrets(options.secrets)
        self._events = EventRecorder(
            ServicePatcher(any_replica).event
        )  # a standby's webhook has things to say too
        self._handover = Handover(
            options,
            names,
            settings.rules,
            engine,
            stale=stale,
            clock=time.time,
            any_replica=ApiPods(api, any_replica, names, options),
            leader_only=ApiPods(api, ApiWriter(connection, check_leader), names, options),
            publish=self._events.publish,
            metrics=metrics,
        )
        self.nodes, self.services, self.slices = (
            self._handover.nodes,
            self._handover.services,
            self._handover.slices,
        )
        self._webhook = Webhook(self._handover.admission, lambda: self._secrets.token, names, metrics)
        metrics.certificate_expiry.set_function(lambda: self._secrets.expires.timestamp())

    async def run(self, on_ready: Callable[[], None], leading: asyncio.Event) -> None:
        """Start it once the watches have synced. `leading` is set when this replica may write."""
        address, tls = self._options.address, self._secrets.server_context()
        assert address
        async with (
            listening(self._webhook.application(), "--handover-address", address, tls),
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(self._events.run())
            tasks.create_task(self._secrets.follow())
            log.info("handover.started", port=address[1], hold_nodes=self._options.hold_nodes)
            await self._handover.run(on_ready, leading)
