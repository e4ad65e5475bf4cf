import gc
import os

import pytest
from hypothesis import settings

from lbsync.engine.report.log import BUG
from tests.lab.cluster import Cluster
from tests.lab.command import Controller
from tests.lab.control_plane import ControlPlane
from tests.lab.webhook import WebhookServer

pytest_plugins = ["tests.tiers"]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# The clouds' SDKs make a large heap, and walking it often takes up to a fifth of a test's CPU time.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skipped test fails the run in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
async def cluster(control_plane):
    """The shared API server, emptied after each test."""
    async with Cluster(control_plane) as cluster:
        yield cluster
        await cluster.reset()


@pytest.fixture
async def run_controller(cluster, tmp_path):
    """Starts `lbsync run` with the given flags, and waits until it is ready."""
    started = []

    async def run(*flags, kubeconfig=None, env=None, wait=True):
        started.append(Controller(kubeconfig or cluster.kubeconfig, tmp_path, *flags, env=env))
        return await started[-1].ready() if wait else started[-1]

    yield run
    for controller in started:
        controller.kill()
        print(controller.output())
    assert not any(sign in controller.output() for controller in started for sign in ("Traceback", BUG))


@pytest.fixture
async def hook():
    async with WebhookServer() as server:
        yield server
