"""List and watch one resource, and know whether the copy can be trusted."""

import asyncio
import math
from collections.abc import Callable, Mapping
from typing import Generic, NoReturn, TypeVar

import msgspec
import structlog
from msgspec import Raw, Struct

from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader
from lbsync.kube.listing import decode_reply, list_all
from lbsync.kube.resources.base import Resource
from lbsync.util.backoff import backoff

T = TypeVar("T")
log = structlog.get_logger()
_NOT_SYNCED = "not synced yet"


class _Event(Struct, gc=False):
    type: str
    object: Raw


class _Status(Struct):
    code: int = 0
    message: str = ""


_EVENTS = msgspec.json.Decoder(_Event)
_STATUSES = msgspec.json.Decoder(_Status)


class Store(Struct, Generic[T], frozen=True):
    replace: Callable[[list[T]], object]
    put: Callable[[T], object]
    drop: Callable[[T], object]


class Watch(Generic[T]):
    """A quiet watch and a dead one look alike, so the server is asked to end each after a set time.

    One that ends on time has proved that nothing was missed, and the next carries on from its last version.
    After anything else only a new list can prove that, so every failure is followed by one.
    """

    def __init__(
        self,
        api: ApiReader,
        resource: Resource[T],
        store: Store[T],
        on_caught_up: Callable[[], None],
        selectors: Mapping[str, str] | None = None,
    ) -> None:
        self.name = resource.plural
        self._api = api
        self._resource = resource
        self._selectors = selectors or {}
        self._store = store
        self._on_caught_up = on_caught_up
        self._objects = msgspec.json.Decoder(resource.shape)
        self._action = f"watch {resource.plural}"
        self._seconds = math.ceil(api.access.watch_timeout)
        self._grace = min(5.0, api.access.api_timeout)
        self._clock = asyncio.get_running_loop().time
        self._heard_at = self._clock()
        self._deadline = math.inf
        self._problem: str | None = _NOT_SYNCED
        self._failures = 0

    @property
    def problem(self) -> str | None:
        """Why the copy is stale, if it is. It reads the clock, so it is right even just after a freeze."""
        return self._problem or ("past its deadline" if self._clock() > self._deadline else None)

    @property
    def has_tried(self) -> bool:
        """It has synced or failed."""
        return self._problem != _NOT_SYNCED

    @property
    def age(self) -> float:
        """Seconds since the last sign of life."""
        return self._clock() - self._heard_at

    async def run(self) -> NoReturn:
        while True:
            try:
                items, version = await list_all(self._api, self._resource, selectors=self._selectors)
                self._store.replace(items)
                del items
                self._deadline = self._clock() + self._api.access.api_timeout
                while True:
                    version = await self._follow(version)
                    self._failures = 0
            except TimeoutError:
                self._problem = f"cannot {self._action}: silent past its deadline"
            except ApiError as error:
                self._problem = str(error)
            self._failures += 1
            log.warning("watch.failed", resource=self.name, error=self._problem)
            await asyncio.sleep(backoff(self._failures, first=0.25, most=8))

    async def _follow(self, version: str) -> str:
        params = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(self._seconds),
            **self._selectors,
        }
        started = self._clock()
        async with (
            asyncio.timeout_at(self._deadline) as limit,
            self._api.stream(self._resource.path, self._action, params) as lines,
        ):
            self._heard()
            self._deadline = self._heard_at + self._seconds + self._grace
            limit.reschedule(self._deadline)
            if self._problem:
                self._problem = None
                log.info("watch.synced", resource=self.name)
                self._on_caught_up()
            async for line in lines:
                version = self._apply(line)
        self._heard()
        if self._heard_at - started < self._seconds * 0.8:
            raise ApiError(f"cannot {self._action}: the server ended it early")
        return version

    def _heard(self) -> None:
        if self._clock() > self._deadline:
            raise TimeoutError
        self._heard_at = self._clock()

    def _apply(self, line: bytes) -> str:
        self._heard()
        event = decode_reply(_EVENTS, line, self._action)
        if event.type == "ERROR":
            status = decode_reply(_STATUSES, event.object, self._action)
            raise ApiError(f"cannot {self._action}: HTTP {status.code}: {status.message}", status.code)
        wire = decode_reply(self._objects, event.object, self._action)
        if event.type == "DELETED":
            self._store.drop(self._resource.slim(wire))
        elif event.type != "BOOKMARK":
            self._store.put(self._resource.slim(wire))
        return wire.metadata.resource_version or ""
