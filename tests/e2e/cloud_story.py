"""The life of a load balancer, owned and attached, which every cloud adapter goes through."""

from tests.lab import objects
from tests.lab.processes import becomes, eventually

NODE_PORT = 30080
CHECK_PORT = 30081
_QUICK = ("--local-removal-delay=1s", "--resync-period=2s", "--provider-rate=0", "--allow-attach=default=*")


class CloudStory:
    """Subclass with a `cloud` fixture. It looks at the cloud directly, never through the adapter, and has:

    - `flags` and `env` for `lbsync run`; `nodes`: three Node objects named a, b and c
    - `async members()`: the node names that the only load balancer sends new connections to, as a set,
      with "foreign" for the foreign target
    - `async drop(node)`: removes a target by hand
    - `async make_pool()`: makes a pool for port 80 and NODE_PORT with one foreign target; returns its ID
    - `async leftovers()`: a list of everything that exists beyond what the fixture set up
    - `attached_ingress`, only for a passthrough load balancer: what the status gets when it is attached
    """

    async def test_owned(self, cluster, run_controller, cloud):
        controller = await self._create(cluster, run_controller, cloud, {})
        await becomes(cloud.members, {"a", "b", "c"})
        await eventually(lambda: cluster.ingress("web"))
        await self._maintain(cluster, controller, cloud, set())
        await becomes(cloud.leftovers, [])

    async def test_attached(self, cluster, run_controller, cloud):
        annotations = {"lbsync.io/attach": await cloud.make_pool()}
        controller = await self._create(cluster, run_controller, cloud, annotations)
        await becomes(cloud.members, {"a", "b", "c", "foreign"})
        await becomes(lambda: cluster.ingress("web"), getattr(cloud, "attached_ingress", []))
        await self._maintain(cluster, controller, cloud, {"foreign"})
        assert await cloud.members() == {"foreign"}

    async def _create(self, cluster, run_controller, cloud, annotations):
        ports = [{"port": 80, "nodePort": NODE_PORT}]
        await cluster.create(*cloud.nodes)
        # A load balancer that sends traffic before its first check gets only nodes that have a pod.
        await cluster.place("web", "a", "b", "c")
        service = objects.service("web", "Local", ports=ports, annotations=annotations)
        service["spec"]["healthCheckNodePort"] = CHECK_PORT
        await cluster.create(service)
        return await run_controller(*_QUICK, *cloud.flags, env=cloud.env)

    async def _maintain(self, cluster, controller, cloud, foreign):
        await cluster.place("web", "a")
        await cluster.cordon("a")
        await cluster.cordon("b")
        await becomes(cloud.members, {"a", "c"} | foreign)

        await cluster.place("web", "c")
        await becomes(cloud.members, {"c"} | foreign)

        await cluster.cordon("b", False)
        await cluster.place("web", "b", "c")
        await becomes(cloud.members, {"b", "c"} | foreign)
        # Drift is a change to what lbsync has seen settle, and it logs a write only once that is over.
        await becomes(
            lambda: [each["node"] for each in controller.records("backends.diff")[-1]["add"]], ["b"]
        )
        await cloud.drop("b")
        await eventually(lambda: cluster.events("web", "DriftDetected"))
        await becomes(cloud.members, {"b", "c"} | foreign)

        await cluster.delete("Service", "web")
        await becomes(lambda: cluster.get("Service", "web"), None)
