import pytest

from lbsync.provider import HealthCheck, Machine
from lbsync.testing import AttachContract, CheckContract, FaultContract, HealthContract, ProviderContract
from tests.providers.gcp.fake import INSTANCES, PROJECT


class TestContract(ProviderContract, AttachContract, CheckContract, HealthContract, FaultContract):
    @pytest.fixture
    def machines(self):
        return [
            Machine(name=n, family="IPv4", provider_id=f"gce://{PROJECT}/{INSTANCES[n]}/{n}") for n in "abc"
        ]

    @pytest.fixture
    def pool(self, fake):
        return fake.made_elsewhere(8080)["name"]

    @pytest.fixture
    def missing_pool(self):
        return "nothing"

    @pytest.fixture
    def faults(self, wire):
        return wire

    @pytest.fixture
    def read_checks(self, fake):
        async def read(spec):
            check = fake.only("healthChecks")
            settings = check.get("httpHealthCheck") or check["tcpHealthCheck"]
            [probes] = [rule for rule in fake.all("firewalls") if rule["name"].endswith("-probes")]
            assert probes["allowed"] == [{"IPProtocol": "tcp", "ports": [str(settings["port"])]}]
            node_ports = {each.port: each.node_port for each in spec.listeners}
            port = node_ports.get(settings["port"], settings["port"])  # probes go to the Service's own port
            return [HealthCheck(port, settings.get("requestPath", ""))]

        return read

    @pytest.fixture
    def set_health(self, fake):
        async def set_health(spec, target, passes):
            fake.health[target.node] = "HEALTHY" if passes else "UNHEALTHY"

        return set_health
