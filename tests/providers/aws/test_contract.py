import pytest

from lbsync.provider import HealthCheck, Machine
from lbsync.testing import AttachContract, CheckContract, FaultContract, HealthContract, ProviderContract
from tests.providers.aws.account import REGION


class TestContract(ProviderContract, AttachContract, CheckContract, HealthContract, FaultContract):
    @pytest.fixture
    def machines(self, aws):
        return [
            Machine(name=n, family="IPv4", address="10.0.0.9", provider_id=aws.provider_id(n)) for n in "abc"
        ]

    @pytest.fixture
    def pool(self, aws):
        return aws.make_group()

    @pytest.fixture
    def missing_pool(self):
        return f"arn:aws:elasticloadbalancing:{REGION}:123456789012:targetgroup/gone/0123456789abcdef"

    @pytest.fixture
    def faults(self, front):
        return front

    @pytest.fixture
    def read_checks(self, aws):
        def check(group):
            by_http = group["HealthCheckProtocol"] == "HTTP"
            return HealthCheck(int(group["HealthCheckPort"]), group["HealthCheckPath"] if by_http else "")

        async def read_checks(spec):
            return list(map(check, aws.groups()))

        return read_checks

    @pytest.fixture
    def set_health(self, front):
        async def set_health(spec, target, passes):
            for entries in front.targets.values():
                entries |= {e: "healthy" if passes else "unhealthy" for e in entries if e[0] == target.id}

        return set_health
