"""Requests to a JSON API. This is the only part of the kit that needs httpx."""

import asyncio
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

import httpx
import msgspec
from msgspec.structs import replace

from lbsync.provider import Busy, ConfigError, ProviderError, Throttled, permit, retry_after_seconds
from lbsync_providers._kit.errors import ApiError, one_line
from lbsync_providers._kit.replies import ENCODINGS, read_body
from lbsync_providers._kit.resources import Json

T = TypeVar("T")
LogIn = Callable[[], Awaitable[tuple[str, float]]]
"""Gives a token, and the seconds that it lasts. It reads its files anew, so a rotation needs no restart."""

WRONG_ENDPOINT = "wrong endpoint"
"""The code of an ApiError for a reply from something else, unless that is a server's error."""
_THROTTLED_SECONDS = 5.0
_NULL = msgspec.Raw(b"null")


class Reply(msgspec.Struct, frozen=True):
    cloud: str
    asked: str
    status: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def member(self, key: str, shape: type[T]) -> T:
        """The member `key` of the JSON. Anything else is an error, so that a reply never looks empty."""
        if (found := self.optional(key, shape)) is None:
            raise self._unreadable(f"it has no {key!r}")
        return found

    def optional(self, key: str, shape: type[T]) -> T | None:
        """The same for a member that may be missing or null."""
        member = self.whole(dict[str, msgspec.Raw]).get(key, _NULL)
        return None if member == _NULL else self._decode(member, shape)

    def failure(self, key: str, shape: type[T]) -> T | None:
        """The API's own account of an error. None if something else answered, such as a proxy."""
        with suppress(ProviderError):
            return self.optional(key, shape)
        return None

    def whole(self, shape: type[T]) -> T:
        return self._decode(self.content, shape)

    def _decode(self, text: bytes | msgspec.Raw, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self._unreadable(one_line(str(error))) from None

    def _unreadable(self, why: str) -> ProviderError:
        return ProviderError(f"{self.cloud}: cannot read the reply to {self.asked}: {why}")


class JsonApi(ABC):
    """Sends each request under a permit and a token, and maps the failures that every API has."""

    _source = "the credentials"

    def __init__(self, cloud: str, log_in: LogIn, verify: ssl.SSLContext | bool = True) -> None:
        self._cloud = cloud
        self._new_token = log_in
        # A stalled reply is ended by the engine's time-out for the whole call.
        self._client = httpx.AsyncClient(
            verify=verify,
            timeout=httpx.Timeout(None, connect=10),
            headers={"User-Agent": "lbsync", "Accept": "application/json", "Accept-Encoding": ENCODINGS},
        )
        self._logging_in = asyncio.Lock()
        self._token, self._renew_at = "", 0.0

    @abstractmethod
    def _explain(self, reply: Reply) -> ProviderError | None:
        """What a failed reply means. None if it is not in the API's own format."""

    def _headers(self, token: str, body: Json | None = None) -> dict[str, str]:
        return {"Authorization": f"Bearer {token}"}

    async def close(self) -> None:
        await self._client.aclose()

    async def token(self) -> str:
        async with self._logging_in:
            if (now := monotonic()) >= self._renew_at:
                token, lifetime = await self._new_token()
                if not re.fullmatch("[!-~]+", token):
                    raise ConfigError(f"{self._cloud}: {self._source} must give a token and nothing else")
                self._token, self._renew_at = token, now + 0.8 * lifetime
            return self._token

    async def call(
        self, method: str, url: str, body: Json | None = None, query: Json | None = None, *, write: bool
    ) -> Reply:
        """Raises unless it succeeds."""
        for may_log_in_again in (True, False):
            token = await self.token()
            headers = self._headers(token, body)
            reply = await self.send(method, url, write=write, headers=headers, params=query, json=body)
            if reply.ok:
                return reply
            if reply.status != 401 or not may_log_in_again:
                break
            if token == self._token:  # revoked, unless another call has replaced it already
                self._renew_at = 0
        redacted = replace(reply, content=reply.content.replace(token.encode(), b"***"))
        raise self._explain(redacted) or ApiError(
            f"{self._cloud}: {reply.asked}: the reply (HTTP {reply.status}) is not from the API",
            WRONG_ENDPOINT if reply.status < 500 else "",
        )

    async def send(self, method: str, url: str, *, write: bool, **parts: Any) -> Reply:
        """Without the token, and whatever the status. `parts` are as httpx names them."""
        await permit(write=write)
        try:
            async with self._client.stream(method, url, **parts) as raw:
                asked, encoding = f"{method} {raw.request.url.path}", raw.headers.get("Content-Encoding", "")
                content = await read_body(raw.aiter_raw(), encoding, f"{self._cloud}: {asked}")
        except httpx.HTTPError as error:
            # The text of a LocalProtocolError quotes the offending header, which may be the token.
            why = "" if isinstance(error, httpx.LocalProtocolError) else one_line(str(error))
            raise ProviderError(f"{self._cloud}: {method} {url}: {why or type(error).__name__}") from None
        reply = Reply(self._cloud, asked, raw.status_code, raw.headers, content)
        if reply.status == 429 and not isinstance(self._explain(reply), Busy):  # Azure's locks are 429 too
            wait = retry_after_seconds(reply.headers.get("Retry-After"))
            raise Throttled(
                f"{self._cloud}: the API's request quota is used up", retry_after=wait or _THROTTLED_SECONDS
            )
        return reply


def base_url(text: str) -> str:
    """Without its last slash. Raises ValueError, which does not quote a URL that may hold a password."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise ValueError("it is not a URL") from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise ValueError("it must look like https://HOST/PATH, with no user name, password or query")
    return text.rstrip("/")
