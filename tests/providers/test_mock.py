import json

import pytest
from msgspec.structs import replace

from lbsync.provider import ConfigError, Health, ProviderError, Throttled
from lbsync.testing import AttachContract, CheckContract, FaultContract, HealthContract, ProviderContract
from lbsync_providers.mock import MockBalancer, MockProvider
from tests.providers.mock_faults import MockFaults
from tests.providers.rest import service_spec


class TestInMemory(ProviderContract, AttachContract):
    @pytest.fixture
    def provider(self):
        return MockProvider()

    @pytest.fixture
    def pool(self, provider):
        provider.balancers["made-elsewhere"] = MockBalancer(targets={"192.0.2.1": ""})
        return "made-elsewhere"

    @pytest.fixture
    def missing_pool(self):
        return "nothing"


class TestWithStateFile(ProviderContract):
    @pytest.fixture
    def provider(self, tmp_path):
        return MockProvider({"state-file": str(tmp_path / "state.json")})


class TestWithHealthAndFaults(CheckContract, HealthContract, FaultContract):
    @pytest.fixture
    def provider(self):
        return MockProvider({"health": "true"})

    @pytest.fixture
    def read_checks(self, provider):
        async def read(spec):
            return [balancer.health_check for balancer in provider.balancers.values()]

        return read

    @pytest.fixture
    def set_health(self, provider):
        async def set_(spec, target, passes):
            (provider.unhealthy.discard if passes else provider.unhealthy.add)(target.node)

        return set_

    @pytest.fixture
    def faults(self, provider):
        return MockFaults(provider)


@pytest.mark.parametrize(
    ("options", "health"),
    [
        ({}, {"192.0.2.3": Health.UNHEALTHY}),
        ({"health": "true"}, {"192.0.2.1": "healthy", "192.0.2.2": "healthy", "192.0.2.3": "unhealthy"}),
        ({"unhealthy": "a"}, {"192.0.2.1": "unhealthy", "192.0.2.2": "healthy", "192.0.2.3": "unhealthy"}),
    ],
)
async def test_health_comes_from_the_state_file_and_then_the_options(tmp_path, options, health):
    pool = {"targets": {"192.0.2.1": "a", "192.0.2.2": "b", "192.0.2.3": "c"}, "health": {"c": "unhealthy"}}
    (state := tmp_path / "state.json").write_text(json.dumps({"version": 1, "balancers": {"pool": pool}}))
    provider = MockProvider(options | {"state-file": str(state)})
    assert (await provider.observe(service_spec(attach="pool"))).health == health


async def test_passthrough_comes_from_the_state_file(tmp_path):
    pools = {"direct": {"ip": "198.18.0.9", "passthrough": True}, "proxied": {}}
    (state := tmp_path / "state.json").write_text(json.dumps({"version": 1, "balancers": pools}))
    provider = MockProvider({"state-file": str(state)})
    assert [(await provider.observe(service_spec(attach=pool))).passthrough for pool in pools] == [
        True,
        False,
    ]


STATE_V1 = """{"version": 1, "balancers": {"c/lbsync.io/lb/uid": {
  "owner": {"cluster": "c", "class_name": "lbsync.io/lb", "namespace": "shop", "name": "web", "uid": "uid"},
  "ip": "198.18.0.1", "listeners": [{"protocol": "TCP", "port": 80, "node_port": 30080}],
  "health_check": {"port": 10256, "path": "/healthz"}, "source_ranges": [], "session_affinity": "None",
  "targets": {"192.0.2.1": "a"}}}}"""


async def test_state_file_version_1_opens_whole(tmp_path):
    state = tmp_path / "state.json"
    state.write_text(STATE_V1)
    provider = MockProvider({"state-file": str(state)})
    [owner] = await provider.list_owned("c", "lbsync.io/lb")
    await provider.delete(replace(owner, uid="another"))
    [(key, before)] = json.loads(STATE_V1)["balancers"].items()
    before["health_check"]["protocol"] = "HTTP"
    assert json.loads(state.read_text())["balancers"][key].items() >= before.items()


@pytest.mark.parametrize(("text", "cause"), [('{"version": 2}', "format version 2"), ("{", "truncated")])
def test_an_unreadable_state_file_is_refused_and_kept(tmp_path, text, cause):
    state = tmp_path / "state.json"
    state.write_text(text)
    with pytest.raises(ConfigError, match=cause):
        MockProvider({"state-file": str(state)})
    assert state.read_text() == text


@pytest.mark.looptime
async def test_latency_failures_and_throttling_are_settable(looptime):
    provider = MockProvider({"latency": "100ms", "quota": "2"})
    for _ in range(2):
        await provider.list_owned("c", "class")
    assert looptime == 0.2
    with pytest.raises(Throttled):
        await provider.list_owned("c", "class")
    for options in ({"fail": "observe,list_owned"}, {"failure-rate": "1"}):
        with pytest.raises(ProviderError, match="set to fail"):
            await MockProvider(options).list_owned("c", "class")
