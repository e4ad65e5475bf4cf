import gzip
import tracemalloc
import zlib

import httpx
import pytest

from lbsync.provider import ProviderError
from lbsync_providers._kit.http import JsonApi
from lbsync_providers._kit.replies import MAX_PAGES, MAX_REPLY, MIB, Paging
from tests.providers.rest import served


class Anonymous(JsonApi):
    _explain = None


async def fetch(content, encoding="identity"):
    def answer(request):
        return httpx.Response(200, stream=httpx.ByteStream(content), headers={"Content-Encoding": encoding})

    http = Anonymous("cloud", log_in=None)
    with served(answer) as url:
        try:
            return (await http.send("GET", f"{url}/x", write=False)).member("items", list)
        finally:
            await http.close()


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_a_compressed_reply_is_read(encoding, pack):
    assert await fetch(pack(b'{"items": [1]}'), encoding) == [1]


async def test_a_reply_past_the_limit_is_an_error():
    with pytest.raises(ProviderError, match="cloud: GET /x: the reply is larger than the limit of 32 MiB"):
        await fetch(bytes(MAX_REPLY + 1))


async def test_a_small_reply_is_not_unpacked_past_the_limit():
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(bytes(MIB)) for _ in range(200)) + packer.flush()
    tracemalloc.start()
    try:
        with pytest.raises(ProviderError, match="larger than the limit"):
            await fetch(packed, "deflate")
        assert tracemalloc.get_traced_memory()[1] < 4 * MAX_REPLY
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        (b"{}", "gzip", "cannot unpack"),
        (b'{"items": null}', "", "it has no 'items'"),
        (b'{"items": ["\xff"]}', "", "cannot read the reply"),
        (b'{"items": ' + b"[" * 100_000, "", "cannot read the reply"),
    ],
    ids=["not gzip", "null", "not UTF-8", "deep"],
)
async def test_a_broken_reply_is_an_error(content, encoding, cause):
    with pytest.raises(ProviderError, match=cause):
        await fetch(content, encoding)


@pytest.mark.parametrize(("pages", "size"), [(MAX_PAGES, 2), (32, MIB)])
def test_a_list_ends(pages, size):
    paging = Paging("cloud: GET things")
    for _ in range(pages):
        paging.count(bytes(size))
    with pytest.raises(ProviderError, match="cloud: GET things: the list is longer than the limit"):
        paging.count(b"{}")
