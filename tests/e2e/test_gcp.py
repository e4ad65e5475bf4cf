import pytest

from tests.e2e.cloud_story import CHECK_PORT, CloudStory
from tests.e2e.lossy import Lossy
from tests.lab import objects
from tests.lab.command import provider_flags
from tests.lab.versions import ingress
from tests.providers.gcp.fake import INSTANCES, OPTIONS, PROJECT, TOKEN, FakeCompute
from tests.providers.rest import served


class GoogleCloud:
    def __init__(self, fake, url, token_file):
        self.fake, self.env = fake, {}
        options = OPTIONS | {"credentials-file": token_file, "endpoint": f"{url}/compute/v1"}
        self.flags = provider_flags("gcp", options)
        self.nodes = [
            objects.node(name, f"10.0.0.{n}", provider_id=f"gce://{PROJECT}/{INSTANCES[name]}/{name}")
            for n, name in enumerate("abc", 2)
        ]
        self.attached_ingress = ingress("10.9.0.1", "VIP")

    async def members(self):
        return self.fake.members()

    async def drop(self, node):
        self.fake.drop(node)

    async def make_pool(self):
        service = self.fake.made_elsewhere(80)
        self.fake.only("healthChecks")["httpHealthCheck"]["port"] = CHECK_PORT
        return service["name"]

    async def leftovers(self):
        return self.fake.leftovers()


class TestGcp(CloudStory):
    @pytest.fixture
    def cloud(self, tmp_path):
        fake = FakeCompute()
        fake.polls = 0  # the adapter's own tests wait for operations, without the real pauses
        (tmp_path / "token").write_text(TOKEN)
        gateway = Lossy(fake, ("POST", "addresses"), ("POST", "attachNetworkEndpoints"))
        with served(gateway) as url:
            yield GoogleCloud(fake, url, tmp_path / "token")
        assert not fake.violations and ("POST", "attachNetworkEndpoints") not in gateway.to_lose
