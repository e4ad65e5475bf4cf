import pytest

from tests.e2e.cloud_story import CHECK_PORT, NODE_PORT, CloudStory
from tests.e2e.lossy import Lossy
from tests.lab import objects
from tests.lab.command import provider_flags
from tests.lab.processes import becomes, eventually
from tests.lab.versions import ingress
from tests.providers.azure.fake import FOREIGN, TOKEN, FakeArm
from tests.providers.rest import served

ADDRESSES = {"a": "10.0.0.2", "b": "10.0.0.3", "c": "10.0.0.4", "foreign": FOREIGN}


class AzureCloud:
    def __init__(self, fake, url, token_file):
        self.fake, self.env = fake, {}
        options = {"credentials": "token-file", "credentials-file": token_file, "endpoint": url}
        self.flags = provider_flags("azure", options | {"drain-timeout": "500ms"})
        self.nodes = [objects.node(name, ADDRESSES[name]) for name in "abc"]

    async def members(self):
        states = self.fake.states(self.pool)
        return {name for name, address in ADDRESSES.items() if states.get(address) == "None"}

    async def drop(self, node):
        members = self.fake.properties(self.pool)["loadBalancerBackendAddresses"]
        self.fake.set_members(
            self.pool, [m for m in members if m["properties"]["ipAddress"] != ADDRESSES[node]]
        )

    async def make_pool(self):
        self.pool = self.fake.make_pool(80, NODE_PORT)
        self.fake.probes[-1]["properties"]["port"] = CHECK_PORT
        return self.pool


class TestAzure(CloudStory):
    @pytest.fixture
    def cloud(self, tmp_path):
        fake = FakeArm()
        fake.polls = 0  # the adapter's own tests wait for operations, without the real pauses
        (tmp_path / "token").write_text(TOKEN)
        gateway = Lossy(fake, ("PUT", "Web"))
        with served(gateway) as url:
            yield AzureCloud(fake, url, tmp_path / "token")
        assert not fake.violations and not gateway.to_lose

    async def test_attached(self, cluster, run_controller, cloud):
        await super().test_attached(cluster, run_controller, cloud)
        assert cloud.fake.states(cloud.pool) == {FOREIGN: "None"}, "no member is left draining"

    async def test_owned(self, cluster, run_controller, cloud):
        """It is refused. Then it follows the advice, with floating IP, and gets its address."""
        await cluster.create(*cloud.nodes, objects.service("web"), objects.service("gone"))
        await run_controller("--allow-attach=default=*", *cloud.flags)
        for name in ("web", "gone"):
            assert (
                "examples/azure/main.tf" in (await eventually(lambda n=name: cluster.events(n, "Refused")))[0]
            )
        await cluster.delete("Service", "gone")
        await becomes(lambda: cluster.get("Service", "gone"), None)

        cloud.pool = cloud.fake.make_pool(80, 80, enableFloatingIP=True)
        await cluster.annotate("web", {"lbsync.io/attach": cloud.pool})
        await becomes(cloud.members, set(ADDRESSES))
        await becomes(lambda: cluster.ingress("web"), ingress("203.0.113.5", "VIP"))
