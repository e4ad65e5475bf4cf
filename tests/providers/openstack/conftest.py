from contextlib import AsyncExitStack

import pytest

from lbsync_providers.openstack import OpenStackProvider
from tests.providers.openstack.cloud import PUBLIC_NETWORK, SUBNET, Cloud, variables
from tests.providers.openstack.octavia import OctaviaServer
from tests.providers.rest import forget_variables, intercepted, opened


@pytest.fixture(scope="session")
def octavia(tmp_path_factory):
    with OctaviaServer(tmp_path_factory.mktemp("octavia")) as server:
        yield server


@pytest.fixture
def cloud(octavia, monkeypatch):
    forget_variables(monkeypatch, "OS_")
    for name, value in variables("http://127.0.0.1:1").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("lbsync_providers._kit.polling.WAIT_SECONDS", 200)  # a slow machine is not Busy
    octavia.reset()
    return Cloud(octavia)


@pytest.fixture
def wire(cloud):
    with intercepted(cloud) as faults:
        yield faults


@pytest.fixture
async def connect(wire):
    """Opens a provider with the usual options, and the given ones."""
    usual = {"subnet-id": SUBNET, "floating-network-id": PUBLIC_NETWORK}
    async with AsyncExitStack() as stack:
        yield lambda options: stack.enter_async_context(opened(OpenStackProvider(usual | options)))


@pytest.fixture
async def provider(connect):
    return await connect({})
