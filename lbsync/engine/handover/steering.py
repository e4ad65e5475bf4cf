"""Keeping drained nodes out of the pools. Every replica does it, so that a new leader puts none back."""

import asyncio
import math
from contextlib import suppress
from typing import NoReturn

import structlog

from lbsync.core.handover.effects import evicted_nodes, nodes_out
from lbsync.core.handover.facts import is_going
from lbsync.core.handover.model import Pod
from lbsync.core.handover.timing import OTHER_EVICTIONS
from lbsync.engine.handover.context import Context

log = structlog.get_logger()
_AFTER_A_BUG = 5.0


class Steering:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._ended: dict[str, tuple[Pod, float]] = {}
        """By UID, each drained pod that has ended, and until when its node stays out."""
        self._changed = asyncio.Event()
        self._idle = True

    def pod_changed(self, pod: Pod) -> None:
        """Its node must not return while the load balancer could still take it for a host."""
        if is_going(pod) and not pod.alive and pod.uid not in self._ended:
            context = self._context
            noticed_at = context.clock() + context.options.timing.kube_proxy + context.pools.times.notice
            self._ended[pod.uid] = pod, noticed_at
        self.wake()

    def wake(self) -> None:
        self._changed.set()

    def cluster_changed(self) -> None:
        if not self._idle:
            self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            self._changed.clear()
            seconds = _AFTER_A_BUG
            try:
                seconds = self.steer() - self._context.clock()
            except Exception:
                log.exception("handover.failed", work="steer pools")
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == math.inf else seconds + 1e-3):
                    await self._changed.wait()

    def steer(self) -> float:
        """Returns when time alone changes the result."""
        cluster, marked, now = self._context.cluster, self._context.marked, self._context.clock()
        self._ended = {uid: each for uid, each in self._ended.items() if now < each[1]}
        pods = [*marked.pods, *(pod for pod, _ in self._ended.values())]
        asked = [(pod, pod.mark.since + OTHER_EVICTIONS) for pod in marked.sentinels if pod.mark]
        early = {pod.node for pod, at in asked if now < at}
        departing = evicted_nodes(cluster, marked.sentinels, marked.drained, pods) - early
        self._context.pools.keep_out(nodes_out(cluster, pods), departing)
        self._idle = not (pods or asked or marked.drained)
        return min((at for _, at in (*asked, *self._ended.values()) if now < at), default=math.inf)
