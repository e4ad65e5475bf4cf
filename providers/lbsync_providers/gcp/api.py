"""Requests to the Compute Engine API: errors, pages and operations.

A resource is known by its path, `projects/...`, whichever host its links name.
"""

import re
from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from lbsync.provider import Busy, ConfigError, ProviderError, Throttled
from lbsync_providers._kit.errors import ApiError, ApiRefusal, ignoring, one_line
from lbsync_providers._kit.http import JsonApi, LogIn, Reply
from lbsync_providers._kit.polling import Patience, growing_pauses
from lbsync_providers._kit.replies import Paging
from lbsync_providers._kit.resources import Json

T = TypeVar("T")

FIRST_PAUSE = 0.5
_PATH = re.compile(r"projects/[\w.:-]+(/[\w-]+)+$", re.ASCII)


class Cause(Struct):
    """A reply gives a `reason`, such as notFound. An operation gives a `code`, such as NOT_FOUND."""

    reason: str = ""
    code: str = ""
    message: str = ""


class Failure(Struct):
    errors: list[Cause] = []
    message: str = ""


class Operation(Struct, rename="camel"):
    self_link: str
    status: Literal["PENDING", "RUNNING", "DONE"]
    operation_type: str = ""
    target_link: str = ""
    error: Failure | None = None
    http_error_status_code: int = 0

    @property
    def running(self) -> bool:
        return self.status != "DONE"

    def __str__(self) -> str:
        return f"{self.operation_type} of {self.target_link.rpartition('/')[2]}"

    def failure(self) -> ProviderError | None:
        return _error(str(self), self.http_error_status_code, self.error) if self.error else None


class _Page(Struct, Generic[T], rename="camel"):
    kind: str
    """An empty list has no `items`, so this tells it from a reply that is no list."""
    items: list[T] = []
    next_page_token: str = ""


def path_of(url: str) -> str:
    if not (found := _PATH.search(url[:1000])):
        raise ProviderError(f"gcp: the API sent a link that names no resource: {one_line(url, 100)!r}")
    return found[0]


def link(path: str) -> str:
    """The form in which Google links resources, whatever the endpoint is."""
    return f"https://www.googleapis.com/compute/v1/{path}"


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


class Api(JsonApi):
    def __init__(self, endpoint: str, log_in: LogIn) -> None:
        super().__init__("gcp", log_in)
        self._endpoint = endpoint
        self._unfinished: dict[str, Operation] = {}

    async def get(self, path: str) -> Json | None:
        with ignoring(404):
            reply = await self.call("GET", f"{self._endpoint}/{path}", write=False)
            reply.member("name", str)
            return reply.whole(Json)
        return None

    async def list(self, path: str, shape: type[T], body: Json | None = None, **only: str) -> Sequence[T]:
        """With a `body` it is a POST, but still a read. `only` adds to the query."""
        items, paging = list[T](), Paging(f"gcp: {path}")
        url, query = f"{self._endpoint}/{path}", Json(maxResults=500, **only)
        while True:
            reply = await self.call("POST" if body else "GET", url, body, query, write=False)
            paging.count(reply.content)
            page = reply.whole(_Page[shape])  # type: ignore[valid-type]
            items += page.items
            if not page.next_page_token:
                return items
            query["pageToken"] = page.next_page_token

    async def start(self, method: str, path: str, body: Json | None = None) -> Operation:
        return (await self.call(method, f"{self._endpoint}/{path}", body, write=True)).whole(Operation)

    async def look(self, operation: Operation) -> Operation | None:
        """None if Google no longer remembers it."""
        with ignoring(404):
            reply = await self.call("GET", f"{self._endpoint}/{path_of(operation.self_link)}", write=False)
            return reply.whole(Operation)
        return None

    async def begin(self, key: str, method: str, path: str, body: Json | None = None) -> None:
        """Starts an operation for `finish` to wait for."""
        self._unfinished[key] = await self.start(method, path, body)

    async def finish(self, key: str, patience: Patience, *, only: str = "") -> None:
        """Raises Busy if time runs out. The next call goes on waiting, so that a late failure is seen.

        With `only`, the failure of any other type of operation does not count.
        """
        if not (started := self._unfinished.get(key)):
            return
        operation = await patience.poll(
            self._unfinished.get(key),
            lambda: self.look(started),
            lambda found: found is not None and found.running,
            growing_pauses(FIRST_PAUSE, 3),
        )
        if operation and operation.running:
            raise Busy(f"gcp: {operation} is still running", retry_after=0.5)
        self._unfinished.pop(key, None)
        if operation is None:
            raise Busy(f"gcp: the result of {started} is not known", retry_after=1)
        if only in ("", operation.operation_type) and (failure := operation.failure()):
            raise failure

    def _explain(self, reply: Reply) -> ProviderError | None:
        failure = reply.failure("error", Failure)
        return _error(reply.asked, reply.status, failure) if failure and failure.errors else None


def _error(what: str, status: int, failure: Failure) -> ProviderError:
    cause = failure.errors[0] if failure.errors else Cause()
    code, why = one_line(cause.reason or cause.code, 60), cause.message or failure.message
    message, word = f"gcp: {what}: {one_line(why)} ({code})", code.replace("_", "").lower()
    if status == 429 or word.endswith("ratelimitexceeded"):
        return Throttled(message, retry_after=10)
    if word == "quotaexceeded":
        return ApiRefusal(f"{message}; raise that quota, or free some of it", code)
    if status == 412 and re.search("Constraint .* violated", why):  # else a stale fingerprint
        return ApiRefusal(f"{message}; an organisation policy forbids it", code)
    if "authentication scopes" in failure.message:
        return ConfigError(f"{message}; the VM needs the access scope cloud-platform or compute")
    if status in (401, 403):
        return ConfigError(f"{message}; check the credentials, and the role in docs/providers/gcp.md")
    if status in (409, 412) or word == "resourcenotready":
        return Busy(message, retry_after=2)
    return ApiError(message, code, status=status)
