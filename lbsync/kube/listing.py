"""Consistent, paged reads."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader
from lbsync.kube.resources.base import Resource, Wire

T = TypeVar("T")
_FIRST_PAGE, _LARGEST_PAGE = 50, 500
_PAGE_BYTES = 2 << 20


class _PageMetadata(Wire):
    resource_version: str
    next_page: str = field(default="", name="continue")


class _Page(Wire, Generic[T]):
    metadata: _PageMetadata
    items: list[T] | None


class _Identity(Struct):
    uid: str


class _Namespace(Struct):
    metadata: _Identity


async def list_all(
    api: ApiReader,
    resource: Resource[T],
    on_page: Callable[[int], None] | None = None,
    selectors: Mapping[str, str] | None = None,
) -> tuple[list[T], str]:
    """Every object, and the version to watch from. Raises ApiError, and never returns a part."""
    items: list[T] = []
    params = {"limit": str(_FIRST_PAGE), **(selectors or {})}
    action = f"list {resource.plural}"
    shape: Any = resource.shape
    pages = msgspec.json.Decoder(_Page[shape])
    while True:
        body = await api.get(resource.path, action, params)
        page = decode_reply(pages, body, action)
        items.extend(map(resource.slim, page.items or ()))
        if on_page:
            on_page(len(items))
        if not page.metadata.next_page:
            return items, page.metadata.resource_version
        params["continue"] = page.metadata.next_page
        # A page is held whole while it is decoded, and an attached Service may be 70 KB.
        fitting = _PAGE_BYTES * len(page.items) // len(body) if page.items else _LARGEST_PAGE
        params["limit"] = str(max(1, min(_LARGEST_PAGE, fitting)))
        del page, body


async def get_one(api: ApiReader, resource: Resource[T], name: str) -> T | None:
    """None if there is no such object."""
    action = f"get {resource.plural}"
    try:
        body = await api.get(f"{resource.path}/{quote(name, safe='')}", action)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return resource.slim(decode_reply(msgspec.json.Decoder(resource.shape), body, action))


async def cluster_uid(api: ApiReader) -> str:
    action = "get namespaces (kube-system, for the default --cluster-name)"
    body = await api.get("/api/v1/namespaces/kube-system", action)
    return decode_reply(msgspec.json.Decoder(_Namespace), body, action).metadata.uid


def decode_reply(decoder: "msgspec.json.Decoder[T]", body: bytes | msgspec.Raw, action: str) -> T:
    try:
        return decoder.decode(body)
    except msgspec.DecodeError as error:
        raise ApiError(f"cannot {action}: unexpected reply ({error})") from None
