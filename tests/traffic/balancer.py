"""A load balancer's host: HAProxy, and the lbsync processes beside it."""

from tests.lab.command import Controller, provider_flags
from tests.lab.nodes.network import BRIDGE, FLOATING_IP, VIRTUAL_IP
from tests.lab.processes import free_port
from tests.providers.haproxy.lab import BASE, HAProxy

# Shorter than TCP's first retransmission, so that a lost SYN is a failed request.
_BASE = BASE.format(connect="900ms").replace("maxconn 400", "maxconn 2000")
_CHECKS_TO_CHANGE = 2
_KUBE_PROXY_PORT = 10256


class Balancer:
    """lbsync writes it. It is on the bridge's own host, unless it has a `machine`, as each of a pair does."""

    def __init__(self, folder, checks, machine=None):
        self.machine = machine
        self.name = machine.name if machine else "haproxy"
        self.host = machine.address if machine else BRIDGE
        self._enter = machine.enter if machine else ()
        self.haproxy = HAProxy(_BASE, wrapper=self._enter)
        self.controllers = []
        self.failed = False
        """Whether the scenario has put it out of service."""
        self._folder = folder
        options = {"addresses": FLOATING_IP if machine else VIRTUAL_IP, "check-interval": f"{checks}s"}
        self.flags = provider_flags("haproxy", self.haproxy.options | options)

    def start_lbsync(self, kubeconfig, *flags):
        where = {"wrapper": self._enter, "address": f"{self.host}:{free_port()}"}
        self.controllers.append(Controller(kubeconfig, self._folder, *self.flags, *flags, **where))
        return self.controllers[-1]


class FixedBalancer(Balancer):
    """It lists every node and goes by its checks alone, as a cloud's does. lbsync gets no provider."""

    def __init__(self, folder, checks, services, addresses):
        super().__init__(folder, checks)
        self.flags = []
        self.haproxy.config.write_text("".join(_section(each, addresses, checks) for each in services))
        self._seconds = _CHECKS_TO_CHANGE * checks

    async def publish(self, cluster, service):
        """Writes what the load balancer's own controller would, and the times that its owner would give."""
        name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
        times = dict.fromkeys(("lbsync.io/notice-time", "lbsync.io/start-time"), f"{self._seconds}s")
        await cluster.annotate(name, times, namespace)
        status = {"loadBalancer": {"ingress": [{"ip": VIRTUAL_IP}]}}
        await cluster.patch("Service", f"{name}/status", {"status": status}, namespace)


def _section(service, addresses, checks):
    (port,) = service["spec"]["ports"]
    check_port = service["spec"].get("healthCheckNodePort", _KUBE_PROXY_PORT)
    lines = [
        f"listen fixed:{service['metadata']['name']}:{port['port']}",
        f"bind {VIRTUAL_IP}:{port['port']}",
        "balance roundrobin",
        "option httpchk GET /healthz",
        f"default-server check port {check_port} inter {checks}s",
        f"default-server rise {_CHECKS_TO_CHANGE} fall {_CHECKS_TO_CHANGE}",
        *(f"server {address} {address}:{port['nodePort']}" for address in addresses),
    ]
    return "\n    ".join(lines) + "\n"


def in_front_of(address, replicas):
    """One address for the replicas' webhooks. Like a Service, it never retries, and drops a dead one late."""
    lines = [
        "listen webhook",
        f"bind {address}",
        "balance random(1)",  # as kube-proxy picks
        "default-server check inter 1s rise 1 fall 2",
        *(f"server replica-{n} {each}" for n, each in enumerate(replicas)),
    ]
    return HAProxy(_BASE + "\n    ".join(lines) + "\n")
