from contextlib import AsyncExitStack

import pytest

from lbsync_providers.gcp import GcpProvider, api
from tests.providers.gcp.fake import OPTIONS, TOKEN, FakeCompute
from tests.providers.loopback import only_loopback
from tests.providers.rest import intercepted, opened


@pytest.fixture(autouse=True)
def no_other_host():
    with only_loopback():
        yield


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(api, "FIRST_PAUSE", 0)
    fake = FakeCompute()
    yield fake
    assert not fake.violations


@pytest.fixture
def wire(fake):
    with intercepted(fake) as faults:
        faults.is_add = lambda request: request.url.path.endswith("/attachNetworkEndpoints")
        faults.is_read = lambda request: request.method == "GET" or "/listNetwork" in request.url.path
        yield faults


@pytest.fixture
def options(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    return OPTIONS | {
        "credentials-file": str(tmp_path / "token"),
        "endpoint": "http://127.0.0.1:1/compute/v1",
    }


@pytest.fixture
async def connect(wire, options):
    """Opens a provider, with options on top of the usual ones."""
    async with AsyncExitStack() as stack:
        yield lambda more={}: stack.enter_async_context(opened(GcpProvider(options | more)))


@pytest.fixture
async def provider(connect):
    return await connect()
