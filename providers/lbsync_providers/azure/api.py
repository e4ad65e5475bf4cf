"""Requests to Azure Resource Manager: errors and long operations."""

import asyncio
import re
from collections.abc import Iterator
from typing import TypeVar

from msgspec import Struct

from lbsync.provider import Busy, ConfigError, ProviderError
from lbsync_providers._kit.errors import ApiError, ignoring, one_line
from lbsync_providers._kit.http import JsonApi, LogIn, Reply
from lbsync_providers._kit.polling import Patience, growing_pauses
from lbsync_providers._kit.resources import Json

T = TypeVar("T")

API_VERSION = "2024-05-01"
FIRST_PAUSE = 0.5
_ABSENT = ("NotFound", "ResourceNotFound", "ResourceGroupNotFound")
_LOCKED = frozenset({
    "AnotherOperationInProgress", "CanceledAndSupersededDueToAnotherOperation", "PreconditionFailed",
    "ReferencedResourceNotProvisioned", "RetryableErrorDueToAnotherOperation",
})  # fmt: skip


class Failure(Struct):
    code: str
    message: str | None = None
    details: "list[Failure] | None" = None

    def codes(self) -> Iterator[str]:
        yield self.code
        for detail in self.details or ():
            yield from detail.codes()


class _Operation(Struct):
    status: str
    error: Failure | None = None


def _running(operation: _Operation) -> bool:
    return operation.status not in ("Succeeded", "Failed", "Canceled")


class Api(JsonApi):
    def __init__(self, endpoint: str, log_in: LogIn) -> None:
        super().__init__("azure", log_in)
        self._endpoint = endpoint

    async def get(self, id_: str) -> Json | None:
        with ignoring(*_ABSENT):
            reply = await self.call("GET", self._url(id_), write=False)
            reply.member("properties", Json)
            return reply.whole(Json)
        return None

    async def put(self, id_: str, resource: Json) -> str | None:
        """Replaces a resource if it is still as it was read. Returns the operation to wait for, if any."""
        if not resource.get("etag"):
            raise ProviderError(f"azure: {id_} has no etag, so a write could undo someone else's")
        reply = await self.call("PUT", self._url(id_), resource, write=True)
        return self._follow(reply, "Azure-AsyncOperation")

    async def outcome(self, operation: str, patience: Patience) -> ProviderError | None:
        """The failure of an operation, if it failed. Raises Busy if time runs out."""

        async def look() -> _Operation:
            with ignoring(*_ABSENT):
                return (await self.call("GET", operation, write=False)).whole(_Operation)
            return _Operation("Succeeded")  # Azure has forgotten it, and the next read tells the rest

        found = await patience.poll(await look(), look, _running, growing_pauses(FIRST_PAUSE, 3))
        if _running(found):
            raise Busy("azure: a change to the load balancer is still running", retry_after=1)
        if found.status == "Succeeded":
            return None
        return _error("changing the pool", 0, found.error or Failure(found.status))

    async def ask(self, id_: str, shape: type[T]) -> T:
        """A POST that only reads, and whose answer comes later. The caller limits the time."""
        reply, pauses = await self.call("POST", self._url(id_), write=False), growing_pauses(FIRST_PAUSE, 3)
        if reply.status == 202 and (location := self._follow(reply, "Location")):
            while (reply := await self.call("GET", location, write=False)).status == 202:
                await asyncio.sleep(next(pauses))
        return reply.whole(shape)

    def _url(self, id_: str) -> str:
        return f"{self._endpoint}{id_}?api-version={API_VERSION}"

    def _follow(self, reply: Reply, header: str) -> str | None:
        """The URL in a header, moved to the configured endpoint: the token goes to no other host."""
        found = re.search("/subscriptions/[!-~]+$", reply.headers.get(header, ""))
        return self._endpoint + found[0] if found else None

    def _headers(self, token: str, body: Json | None = None) -> dict[str, str]:
        return super()._headers(token) | ({"If-Match": body["etag"]} if body else {})

    def _explain(self, reply: Reply) -> ProviderError | None:
        if failure := reply.failure("error", Failure):
            return _error(reply.asked, reply.status, failure)
        return None


def _error(what: str, status: int, failure: Failure) -> ProviderError:
    message = (
        f"azure: {what}: {one_line(failure.message or 'no reason given')} ({one_line(failure.code, 80)})"
    )
    if status == 412 or _LOCKED.intersection(failure.codes()):
        return Busy(message, retry_after=2)
    if status in (401, 403):
        return ConfigError(f"{message}; check the credentials, and the role in docs/providers/azure.md")
    return ApiError(message, failure.code, status=status)
