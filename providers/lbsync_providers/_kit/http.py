"""Requests to a JSON API. This is the only part of the kit that needs httpx."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import httpx
import msgspec

from lbsync.provider import ProviderError, Throttled, permit, retry_after_seconds
from lbsync_providers._kit.errors import one_line
from lbsync_providers._kit.replies import ENCODINGS, read_body
from lbsync_providers._kit.resources import Json

T = TypeVar("T")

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


class Http:
    """Sends each request under a permit, and turns the failures that every API has into lbsync's errors."""

    def __init__(self, cloud: str, verify: ssl.SSLContext | bool = True) -> None:
        self._cloud = cloud
        # A stalled reply is ended by the engine's time-out for the whole call.
        self._client = httpx.AsyncClient(
            verify=verify,
            timeout=httpx.Timeout(None, connect=10),
            headers={"User-Agent": "lbsync", "Accept": "application/json", "Accept-Encoding": ENCODINGS},
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def send(
        self,
        method: str,
        url: str,
        *,
        write: bool,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str | int] | None = None,
        body: Json | None = None,
        is_quota: Callable[[Reply], bool] = lambda _: True,
    ) -> Reply:
        """`is_quota` is for an API that answers 429 for other reasons too."""
        await permit(write=write)
        try:
            async with self._client.stream(method, url, headers=headers, params=query, json=body) as raw:
                asked, encoding = f"{method} {raw.request.url.path}", raw.headers.get("Content-Encoding", "")
                content = await read_body(raw.aiter_raw(), encoding, f"{self._cloud}: {asked}")
        except httpx.HTTPError as error:
            # The text of a LocalProtocolError quotes the offending header, which may be the token.
            why = "" if isinstance(error, httpx.LocalProtocolError) else one_line(str(error))
            raise ProviderError(f"{self._cloud}: {method} {url}: {why or type(error).__name__}") from None
        reply = Reply(self._cloud, asked, raw.status_code, raw.headers, content)
        if reply.status == 429 and is_quota(reply):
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
