"""A workload of stock nginx, with no hooks, and the Service in front of it."""

from dataclasses import dataclass

from tests.lab import objects
from tests.lab.nodes.images import NGINX, NGINX_PORT

_NAMES = {
    "local": (80, "Deployment"),
    "cluster": (81, "Deployment"),
    "daemon": (82, "DaemonSet"),
    "stateful": (83, "StatefulSet"),
    "argo": (84, "ReplicaSet"),
}


@dataclass(frozen=True)
class App:
    name: str
    """One of `_NAMES`. All but `cluster` have a Local Service."""
    replicas: int = 1
    budget: bool = False
    """Whether it has a PodDisruptionBudget of `minAvailable: 1`."""
    host_port: bool = False

    @property
    def port(self):
        return _NAMES[self.name][0]

    @property
    def kind(self):
        return _NAMES[self.name][1]

    @property
    def policy(self):
        return "Cluster" if self.name == "cluster" else "Local"

    def service(self, namespace, **settings):
        ports = [{"port": self.port, "targetPort": NGINX_PORT}]
        return objects.service(
            self.name, self.policy, ports=ports, selector={"app": self.name}, namespace=namespace, **settings
        )

    def workload(self, namespace):
        """The workload first, and then what goes with it."""
        spec = {} if self.kind == "DaemonSet" else {"replicas": self.replicas}
        workload = objects.workload(self.name, self.kind, pod=self._pod(), namespace=namespace, **spec)
        return [workload, objects.budget(self.name, namespace, minAvailable=1)] if self.budget else [workload]

    def _pod(self):
        container = {
            "name": "nginx",
            "image": NGINX,
            "ports": [{"containerPort": NGINX_PORT} | ({"hostPort": NGINX_PORT} if self.host_port else {})],
            "readinessProbe": {"httpGet": {"port": NGINX_PORT}, "periodSeconds": 1, "timeoutSeconds": 5},
        }
        # A new pod goes to another node if it can, which is the case that involves the load balancer.
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": self.name}}}
        apart = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]
        }
        return {"containers": [container], "affinity": {"podAntiAffinity": apart}}
