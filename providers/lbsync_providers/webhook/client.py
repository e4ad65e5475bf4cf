"""HTTP to the webhook, with its failures translated."""

import ssl
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from lbsync.provider import (
    ConfigError,
    Options,
    ProviderError,
    Refused,
    Throttled,
    permit,
    retry_after_seconds,
)
from lbsync_providers._kit.errors import ApiError, one_line
from lbsync_providers._kit.files import read_token
from lbsync_providers._kit.replies import ENCODINGS, MAX_REPLY, MIB, read_body
from lbsync_providers.webhook.wire import Problem

T = TypeVar("T")

NOT_FOUND = "NotFound"
"""How the webhook says, in the protocol's own words, that the load balancer does not exist."""


class Rejected(Refused):
    def __init__(self, message: str, addresses: list[str]) -> None:
        super().__init__(message)
        self.addresses = addresses


class Client:
    def __init__(self, options: Options) -> None:
        self._base = _base_url(options)
        self._prefix = str(self._base).rstrip("/")
        self._token_file = Path(name) if (name := options.text("token-file")) else None
        self._tls = _tls(options) if self._base.scheme == "https" else None
        self._session: aiohttp.ClientSession | None = None
        self._max_reply = options.integer("max-reply-mib", MAX_REPLY // MIB) * MIB
        if not self._max_reply:
            raise options.invalid("max-reply-mib", "it must be 1 or more")
        if options.text("ca-file") and not self._tls:
            raise options.invalid("ca-file", "it needs an https url")
        if self._token() and self._base.user:
            raise options.invalid("token-file", "the url holds credentials too; keep one of the two")

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def request(self, method: str, path: str, body: object = None) -> bytes:
        """`path` is already percent-encoded."""
        await permit(write=method != "GET")
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
                timeout=aiohttp.ClientTimeout(),  # none: the engine times each call
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                headers={"Accept-Encoding": ENCODINGS},
            )
        token = self._token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if body is not None:
            headers["Content-Type"] = "application/json"
        url = URL(self._prefix + path, encoded=True)
        data = None if body is None else msgspec.json.encode(body)
        try:
            async with self._session.request(
                method, url, data=data, headers=headers, allow_redirects=False
            ) as response:
                encoding = response.headers.get("Content-Encoding", "")
                what = f"webhook: {method} {path}"
                content = await read_body(response.content.iter_any(), encoding, what, self._max_reply)
        except aiohttp.ClientError as error:
            # Some of aiohttp's errors quote the request, headers and all.
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise ProviderError(f"webhook: {method} to {self._base.origin()} failed: {cause}") from None
        if response.status >= 300:
            raise self._failure(f"{method} {path}", response, content, token)
        return content

    def _failure(
        self, what: str, response: aiohttp.ClientResponse, content: bytes, token: str
    ) -> ProviderError:
        try:
            problem = msgspec.json.decode(content, type=Problem) if len(content) <= MIB else Problem()
        except _UNREADABLE:
            problem = Problem()
        status = response.status
        detail = ": ".join(str(part) for part in (problem.error, problem.message) if part)
        for secret in filter(None, (token, self._base.password)):
            detail = detail.replace(secret, "***")
        message = f"webhook: {what} answered {status} {one_line(detail)}".rstrip()
        retry_after = retry_after_seconds(response.headers.get("Retry-After"))
        if status == 404 and problem.error == NOT_FOUND:
            return ApiError(message, NOT_FOUND)
        if status == 404:
            return ProviderError(f"{message}; {_WRONG_URL}")
        if status == 429:
            return Throttled(message, retry_after=retry_after)
        if status in (401, 403):
            return ConfigError(f"{message}; check the option token-file")
        if status in (400, 422):
            rejected = problem.rejected if isinstance(problem.rejected, list) else []
            return Rejected(message, [*map(str, rejected)])
        return ProviderError(message, retry_after=retry_after)

    def _token(self) -> str:
        """Read for each request, so that a rotated token is picked up."""
        if self._token_file is None:
            return ""
        token = read_token("webhook", self._token_file, f"token-file {self._token_file}")
        if not (token and token.isascii() and token.isprintable()):
            raise ConfigError(f"webhook: token-file {self._token_file} must hold one line: the token")
        return token


_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_WRONG_URL = 'without {"error": "NotFound"} that is no absence, so check the option url'


def balancer_path(balancer_id: str) -> str:
    if balancer_id in (".", ".."):
        raise Refused(f"webhook: {balancer_id!r} cannot be the ID of a load balancer")
    return f"/v1/balancers/{quote(balancer_id, safe='')}"


def decode(content: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=shape)
    except _UNREADABLE as error:
        raise ProviderError(f"webhook: the reply does not follow the protocol: {error}") from None


def _base_url(options: Options) -> URL:
    try:
        url = URL(options.required("url", "http://127.0.0.1:8080"))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query_string or url.fragment:
        raise options.invalid("url", "it must be http://HOST[:PORT][/PATH] or https://..., with no query")
    return url


def _tls(options: Options) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=options.text("ca-file") or None)
    except OSError as error:
        raise options.invalid("ca-file", f"cannot load {options.text('ca-file')}: {error.strerror}") from None
