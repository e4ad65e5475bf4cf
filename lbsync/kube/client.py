"""Raw requests to the API server, each with a time-out. Reading and writing are separate objects."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from lbsync.kube.access import Access, ApiError
from lbsync.kube.credentials import Credentials, load_credentials
from lbsync.util.errors import InputError

_RELOAD_AFTER = 300.0
_RELOAD_AT_MOST_EVERY = 1.0
_MOST_RETRIES = 10
_LONGEST_READ_WAIT = 60.0
_LONGEST_REPLY = 120.0
_MAX_REPLY_MIB = 64
_MAX_LINE_MIB = 16
_MAX_DETAIL = 2000


class _Status(msgspec.Struct):
    message: str = ""


class _TooLarge(ApiError):
    pass


class Connection:
    def __init__(self, access: Access, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self.access = access
        self._credentials = credentials
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._loaded_at = self._loop.time()
        self._reloading: asyncio.Task[str | None] | None = None

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])

    @asynccontextmanager
    async def request(
        self, method: str, path: str, action: str, *, guard: Callable[[], None] | None = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """`action` is the verb and resource as RBAC names them. `guard` runs just before each attempt."""
        try:
            if self._age() > min(_RELOAD_AFTER, self._credentials.lifetime / 2):
                self._reload()  # not awaited: the old ones still work, and the Lease must not wait
            async with await self._send_patiently(method, path, guard, **options) as response:
                if response.status >= 300:
                    message = _refusal(action, response.status, await _body(response, action))
                    raise ApiError(message, response.status, tuple(response.headers.getall("Warning", ())))
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(f"cannot {action} at {self._credentials.server}: {_cause(error)}") from None

    async def _send_patiently(
        self, method: str, path: str, guard: Callable[[], None] | None, **options: Any
    ) -> aiohttp.ClientResponse:
        """Sends again with new credentials after a 401, and after the wait that a busy server asks for."""
        # Other work on a Service waits behind a write, so that gets no longer than a silent server would.
        patience = _LONGEST_READ_WAIT if method == "GET" else self.access.api_timeout
        reloaded = False
        for _ in range(_MOST_RETRIES):
            response = await self._send(method, path, guard, **options)
            if response.status == 401 and not reloaded:
                response.release()
                reloaded = True
                if problem := await asyncio.shield(self._reload()):
                    raise ApiError(problem, 401)
            elif (pause := _retry_after(response)) is not None and pause <= patience:
                response.release()
                patience -= pause
                await asyncio.sleep(pause)
            else:
                return response
        return await self._send(method, path, guard, **options)

    async def _send(
        self, method: str, path: str, guard: Callable[[], None] | None, content_type: str = "", **options: Any
    ) -> aiohttp.ClientResponse:
        credentials, seconds = self._credentials, self.access.api_timeout
        limits = aiohttp.ClientTimeout(max(_LONGEST_REPLY, seconds), connect=seconds, sock_read=seconds)
        options.setdefault("timeout", limits)
        if guard:
            guard()
        return await self._session.request(
            method,
            credentials.server + path,
            headers=credentials.headers + ([("Content-Type", content_type)] if content_type else []),
            ssl=credentials.tls,
            server_hostname=credentials.tls_name,
            proxy=credentials.proxy,
            allow_redirects=False,
            **options,
        )

    def _reload(self) -> "asyncio.Task[str | None]":
        """One at a time, shared by all requests. Its result is what went wrong, if anything did."""
        if not self._reloading or (self._reloading.done() and self._age() >= _RELOAD_AT_MOST_EVERY):
            self._reloading = asyncio.create_task(self._load())
        return self._reloading

    async def _load(self) -> str | None:
        try:
            fresh = await load_credentials(self.access)
        except InputError as error:
            return str(error)
        finally:
            self._loaded_at = self._loop.time()
        if fresh.server != self._credentials.server:
            return "the kubeconfig now names another server; restart lbsync to follow it"
        self._credentials = fresh
        return None

    def _age(self) -> float:
        return self._loop.time() - self._loaded_at


@asynccontextmanager
async def connect(access: Access) -> AsyncIterator[Connection]:
    credentials = await load_credentials(access)
    # No limit on connections: the Lease must never queue behind other requests.
    connector = aiohttp.TCPConnector(limit=0)
    headers = {"User-Agent": "lbsync", "Accept": "application/json"}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        connection = Connection(access, credentials, session)
        try:
            yield connection
        finally:
            await connection.close()


class ApiReader:
    def __init__(self, connection: Connection) -> None:
        self.access = connection.access
        self._connection = connection

    async def get(self, path: str, action: str, params: Mapping[str, str] | None = None) -> bytes:
        """A page that is too large is asked for with a lower `limit`, so huge objects cannot stop a list."""
        params = dict(params or {})
        while True:
            try:
                async with self._connection.request("GET", path, action, params=params) as response:
                    return await _body(response, action)
            except _TooLarge:
                if int(params.get("limit", 0)) <= 1:
                    raise
                params["limit"] = str(max(1, int(params["limit"]) // 4))

    @asynccontextmanager
    async def stream(
        self, path: str, action: str, params: Mapping[str, str]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a reply, however many. The caller sets the deadline."""
        no_limit = aiohttp.ClientTimeout()
        async with self._connection.request("GET", path, action, params=params, timeout=no_limit) as response:
            yield _lines(response, action)


class ApiWriter:
    def __init__(self, connection: Connection, guard: Callable[[], None] | None) -> None:
        self._connection = connection
        self._guard = guard

    async def send(
        self, method: str, path: str, action: str, body: object, content_type: str = "application/json"
    ) -> bytes:
        data = msgspec.json.encode(body)
        async with self._connection.request(
            method, path, action, guard=self._guard, data=data, content_type=content_type
        ) as response:
            return await _body(response, action)


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no reply in time"
    # aiohttp's own text for a failed connection shows the repr of the TLS context.
    return str(error.__cause__ or error) or repr(error)


def _retry_after(response: aiohttp.ClientResponse) -> float | None:
    """None if it is not to be sent again. A write that got a 5xx may have landed, so only reads are."""
    reading, asked = response.method == "GET", response.headers.get("Retry-After", "")
    if response.status != 429 and not (reading and response.status >= 500):
        return None
    if asked.isdecimal():
        return float(asked)
    return 1.0 if reading and response.status == 429 else None


async def _body(response: aiohttp.ClientResponse, action: str) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        if size > _MAX_REPLY_MIB << 20:
            raise _TooLarge(f"cannot {action}: the reply is larger than the limit of {_MAX_REPLY_MIB} MiB")
    return b"".join(chunks)


async def _lines(response: aiohttp.ClientResponse, action: str) -> AsyncIterator[bytes]:
    rest = bytearray()
    async for chunk in response.content.iter_any():
        *lines, tail = chunk.split(b"\n")
        if len(rest) + len(lines[0] if lines else tail) > _MAX_LINE_MIB << 20:
            raise ApiError(f"cannot {action}: a line is longer than the limit of {_MAX_LINE_MIB} MiB")
        if lines and rest:
            lines[0] = bytes(rest) + lines[0]
            rest.clear()
        rest += tail
        for line in lines:
            yield line
    if rest:
        raise aiohttp.ClientPayloadError("the reply ended in the middle of a line")


def _refusal(action: str, status: int, body: bytes) -> str:
    try:
        detail = msgspec.json.decode(body, type=_Status).message[:_MAX_DETAIL]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        detail = "the reply is not a Kubernetes Status"
    if status == 403 and " cannot " in detail:
        return f"missing permission to {action}: {detail}"
    if status == 401:
        return f"cannot {action}: the API server rejects the credentials (HTTP 401)"
    return f"cannot {action}: HTTP {status}: {detail}"
