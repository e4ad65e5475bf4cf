from contextlib import AsyncExitStack

import pytest

from lbsync_providers.azure import AzureProvider, api
from tests.providers.azure.fake import TOKEN, FakeArm
from tests.providers.loopback import only_loopback
from tests.providers.rest import forget_variables, intercepted, opened


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    for prefix in ("AZURE_", "IDENTITY_", "MSI_", "IMDS_"):
        forget_variables(monkeypatch, prefix)
    for name in ("AZURE_POD_IDENTITY_AUTHORITY_HOST", "AZURE_AUTHORITY_HOST"):
        monkeypatch.setenv(name, "https://127.0.0.1:1")
    with only_loopback():
        yield


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(api, "FIRST_PAUSE", 0)
    fake = FakeArm()
    yield fake
    assert not fake.violations


@pytest.fixture
def wire(fake):
    with intercepted(fake) as faults:
        yield faults


@pytest.fixture
def options(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    file = str(tmp_path / "token")
    return {"credentials": "token-file", "credentials-file": file, "endpoint": "http://127.0.0.1:1"}


@pytest.fixture
async def connect(wire, options):
    """Opens a provider, with options on top of the usual ones."""
    async with AsyncExitStack() as stack:
        yield lambda more={}: stack.enter_async_context(opened(AzureProvider(options | more)))


@pytest.fixture
async def provider(connect):
    return await connect()


@pytest.fixture
def pool(fake):
    return fake.make_pool(8080, 30080)
