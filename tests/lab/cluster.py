"""An administrator's client for the lab's API server."""

import asyncio
import json

import aiohttp

from tests.lab import objects

WEBHOOK_KINDS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
_GROUPS = {
    "EndpointSlice": "apis/discovery.k8s.io/v1",
    "Lease": "apis/coordination.k8s.io/v1",
    "PodDisruptionBudget": "apis/policy/v1",
    **dict.fromkeys(WEBHOOK_KINDS, "apis/admissionregistration.k8s.io/v1"),
    **dict.fromkeys(("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"), "apis/apps/v1"),
    **dict.fromkeys(
        ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), "apis/rbac.authorization.k8s.io/v1"
    ),
}
_CLUSTER_WIDE = {"Node", "Namespace", "ClusterRole", "ClusterRoleBinding", *WEBHOOK_KINDS}
_RESET_IN_ORDER = (
    *(*WEBHOOK_KINDS, "PodDisruptionBudget", "Service", "EndpointSlice"),
    *("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Pod", "Node", "Lease", "Event"),
)


class Refused(RuntimeError):
    """The API server answered with an error."""

    def __init__(self, message, status):
        super().__init__(message)
        self.status = status


def path(kind, name="", namespace="default"):
    """`namespace=None` means all namespaces."""
    scope = "" if kind in _CLUSTER_WIDE or namespace is None else f"/namespaces/{namespace}"
    return f"/{_GROUPS.get(kind, 'api/v1')}{scope}/{kind.lower()}s/{name}".rstrip("/")


class Cluster:
    """An async context manager."""

    def __init__(self, plane):
        self.plane = plane
        self.kubeconfig = plane.kubeconfig

    async def __aenter__(self):
        self.session = aiohttp.ClientSession(
            self.plane.url,
            connector=aiohttp.TCPConnector(ssl=self.plane.tls(), limit=16),
            headers={"Authorization": f"Bearer {self.plane.token}"},
        )
        return self

    async def __aexit__(self, *_):
        await self.session.close()

    async def request(self, method, url, body=None, *, missing_ok=False):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body)
        async with self.session.request(method, url, data=data, headers={"Content-Type": content_type}) as r:
            if r.status == 404 and missing_ok:
                return None
            if not r.ok:
                raise Refused(f"{method} {url}: {r.status} {await r.text()}", r.status)
            return await r.json()

    async def create(self, *items):
        """Creates in order, and returns the last as the server stored it."""
        for item in items:
            namespace = item["metadata"].get("namespace", "default")
            created = await self.request("POST", path(item["kind"], namespace=namespace), item)
        return created

    async def get(self, kind, name, namespace="default"):
        return await self.request("GET", path(kind, name, namespace), missing_ok=True)

    async def list(self, kind, namespace=None):
        return (await self.request("GET", path(kind, namespace=namespace)))["items"]

    async def watch(self, kind, namespace=None):
        """Yields the type and the object of each event, beginning with an ADDED for all that exists."""
        url, endless = path(kind, namespace=namespace), aiohttp.ClientTimeout(total=None)
        query = {"watch": "1", "resourceVersion": "0"}
        async with self.session.get(url, params=query, timeout=endless) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise Refused(f"watch {url}: {event['object']}", event["object"]["code"])
                yield event["type"], event["object"]

    async def patch(self, kind, name, change, namespace="default"):
        """A JSON merge patch. `name` may end in `/status`."""
        return await self.request("PATCH", path(kind, name, namespace), change)

    async def delete(self, kind, name, namespace="default", **options):
        await self.request("DELETE", path(kind, name, namespace), options or None, missing_ok=True)

    async def evict(self, name, namespace="default", **options):
        """Asks once. Returns the HTTP status: 201 if the pod goes, 429 to try again, 404 if it has gone."""
        metadata = {"name": name, "namespace": namespace}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        try:
            url = path("Pod", f"{name}/eviction", namespace)
            await self.request("POST", url, eviction | {"deleteOptions": options})
        except Refused as error:
            return error.status
        return 201

    async def cordon(self, name, cordoned=True):
        await self.patch("Node", name, {"spec": {"unschedulable": cordoned}})

    async def set_taints(self, name, *keys):
        await self.patch(
            "Node", name, {"spec": {"taints": objects.node(name, taints=keys)["spec"]["taints"]}}
        )

    async def set_ready(self, name, status):
        conditions = [{"type": "Ready", "status": status}]
        await self.patch("Node", f"{name}/status", {"status": {"conditions": conditions}})

    async def label(self, name, labels):
        await self.patch("Node", name, {"metadata": {"labels": labels}})

    async def annotate(self, service, annotations, namespace="default"):
        await self.patch("Service", service, {"metadata": {"annotations": annotations}}, namespace)

    async def place(self, service, *endpoints, name=None, namespace="default"):
        """Sets where a Service's pods run. See `objects.endpoint_slice`."""
        item = objects.endpoint_slice(service, *endpoints, name=name, namespace=namespace)
        url = path("EndpointSlice", item["metadata"]["name"], namespace)
        if not await self.request("PATCH", url, item, missing_ok=True):
            await self.create(item)

    async def finalizers(self, service, namespace="default"):
        return (await self.get("Service", service, namespace))["metadata"].get("finalizers", [])

    async def ingress(self, service, namespace="default"):
        return (await self.get("Service", service, namespace))["status"]["loadBalancer"].get("ingress", [])

    async def events(self, service, reason=None, namespace=None):
        """The messages of lbsync's Events about a Service. The API server writes some of its own."""
        return [
            event["message"]
            for event in await self.list("Event", namespace)
            if event.get("reportingComponent") == "lbsync"
            and event["involvedObject"].get("name") == service
            and reason in (None, event["reason"])
        ]

    async def counter(self, name, label=""):
        """The sum of one of the API server's counters, over the samples whose labels contain `label`."""
        async with self.session.get("/metrics") as reply:
            lines = (await reply.text()).splitlines()
        samples = (line for line in lines if line.startswith(f"{name}{{") and label in line)
        return sum(float(line.rpartition(" ")[2]) for line in samples)

    async def token(self, account, namespace="default"):
        url = path("ServiceAccount", f"{account}/token", namespace)
        return (await self.request("POST", url, {"spec": {}}))["status"]["token"]

    async def account(self, name, *rules):
        """Makes a ServiceAccount whose rules are pairs of verbs and resources. Returns a token for it."""
        rules = [
            {"apiGroups": ["*"], "verbs": verbs.split(), "resources": what.split()} for verbs, what in rules
        ]
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": name, "apiGroup": "rbac.authorization.k8s.io"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        parts = {"ServiceAccount": {}, "ClusterRole": {"rules": rules}, "ClusterRoleBinding": binding}
        await self.create(
            *({"kind": kind, "metadata": {"name": name}, **rest} for kind, rest in parts.items())
        )
        return await self.token(name)

    async def reset(self):
        """Removes what a test made, finalizers and all, so that the next can share the API server."""
        for kind in _RESET_IN_ORDER:
            await asyncio.gather(*(self.purge(kind, item["metadata"]) for item in await self.list(kind)))
        for item in await self.list("ConfigMap"):
            if item["metadata"]["name"].startswith("lbsync-"):
                await self.purge("ConfigMap", item["metadata"])

    async def purge(self, kind, metadata):
        name, namespace = metadata["name"], metadata.get("namespace")
        if name == "kubernetes" or name.startswith("apiserver-"):
            return
        if metadata.get("finalizers"):
            await self.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        await self.delete(kind, name, namespace, gracePeriodSeconds=0)
