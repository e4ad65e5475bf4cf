"""Requests to Azure Resource Manager: errors and long operations."""

import re
from collections.abc import Iterator
from typing import TypeVar

from msgspec import Struct

from lbsync.provider import Busy, ConfigError, ProviderError
from lbsync_providers._kit.errors import ApiError, ignoring, one_line
from lbsync_providers._kit.http import Http, Reply
from lbsync_providers._kit.polling import Patience, growing_pauses
from lbsync_providers._kit.resources import Json
from lbsync_providers.azure.credentials import Tokens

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


class Api:
    def __init__(self, endpoint: str, tokens: Tokens) -> None:
        self._endpoint = endpoint
        self._tokens = tokens
        self._http = Http("azure")

    async def close(self) -> None:
        await self._http.close()

    async def get(self, id_: str) -> Json | None:
        with ignoring(*_ABSENT):
            reply = await self._request("GET", self._url(id_))
            reply.member("properties", Json)
            return reply.whole(Json)
        return None

    async def put(self, id_: str, resource: Json) -> str | None:
        """Replaces a resource if it is still as it was read. Returns the operation to wait for, if any."""
        if not resource.get("etag"):
            raise ProviderError(f"azure: {id_} has no etag, so a write could undo someone else's")
        return self._follow(await self._request("PUT", self._url(id_), resource), "Azure-AsyncOperation")

    async def outcome(self, operation: str, patience: Patience) -> ProviderError | None:
        """The failure of an operation, if it failed. Raises Busy if time runs out."""

        async def look() -> _Operation:
            with ignoring(*_ABSENT):
                return (await self._request("GET", operation)).whole(_Operation)
            return _Operation("Succeeded")  # Azure has forgotten it, and the next read tells the rest

        found = await patience.poll(await look(), look, _running, growing_pauses(FIRST_PAUSE, 3))
        if _running(found):
            raise Busy("azure: a change to the load balancer is still running", retry_after=1)
        if found.status == "Succeeded":
            return None
        return _error("changing the pool", 0, found.error or Failure(found.status))

    async def ask(self, id_: str, shape: type[T]) -> T | None:
        """A POST that only reads, and whose answer comes later. None if time runs out."""
        reply = await self._request("POST", self._url(id_))
        if reply.status == 202 and (location := self._follow(reply, "Location")):
            reply = await Patience().poll(
                await self._request("GET", location),
                lambda: self._request("GET", location),
                lambda found: found.status == 202,
                growing_pauses(FIRST_PAUSE, 3),
            )
        return None if reply.status == 202 else reply.whole(shape)

    def _url(self, id_: str) -> str:
        return f"{self._endpoint}{id_}?api-version={API_VERSION}"

    def _follow(self, reply: Reply, header: str) -> str | None:
        """The URL in a header, moved to the configured endpoint: the token goes to no other host."""
        found = re.search("/subscriptions/[!-~]+$", reply.headers.get(header, ""))
        return self._endpoint + found[0] if found else None

    async def _request(self, method: str, url: str, body: Json | None = None) -> Reply:
        token = await self._tokens.get()
        headers = {"Authorization": f"Bearer {token}"} | ({"If-Match": body["etag"]} if body else {})
        reply = await self._http.send(
            method,
            url,
            write=method == "PUT",
            headers=headers,
            body=body,
            is_quota=lambda reply: _LOCKED.isdisjoint(_failure(reply).codes()),
        )
        if reply.ok:
            return reply
        failure = _failure(reply)
        failure.message = (failure.message or "").replace(token, "***")
        raise _error(reply.asked, reply.status, failure)


def _failure(reply: Reply) -> Failure:
    unknown = Failure(f"HTTP {reply.status}", "the reply is not from Azure Resource Manager")
    return reply.failure("error", Failure) or unknown


def _error(what: str, status: int, failure: Failure) -> ProviderError:
    message = (
        f"azure: {what}: {one_line(failure.message or 'no reason given')} ({one_line(failure.code, 80)})"
    )
    if status == 412 or _LOCKED.intersection(failure.codes()):
        return Busy(message, retry_after=2)
    if status in (401, 403):
        return ConfigError(f"{message}; check the credentials, and the role in docs/providers/azure.md")
    return ApiError(message, failure.code, status=0 if failure.code.startswith("HTTP ") else status)
