"""A machine with containerd, runc, CNI, a kubelet and kube-proxy."""

import json
import os
import tempfile
from pathlib import Path

from tests.lab.binaries import binary
from tests.lab.debian import unpacked
from tests.lab.nodes.images import PAUSE
from tests.lab.nodes.network import BRIDGE, NODE_NAMES, Machine, pod_range, pod_routes
from tests.lab.processes import eventually

_START_TIME = 150
_CNI_FOLDER = "/run/cni-config"
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{plugins}", conf_dir = "{config}"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,  # an image that is collected cannot be pulled again
    "clusterDNS": ["10.96.0.10"],
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # For `kubectl logs`. Only the sandbox can reach the port.
    "authentication": {"anonymous": {"enabled": True}},
    "authorization": {"mode": "AlwaysAllow"},
}
# Only what would change the machine's settings is turned off. Its pace is the default.
_KUBE_PROXY = (
    "--proxy-mode=iptables",
    "--cluster-cidr=10.244.0.0/16",
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
    "--oom-score-adj=0",
)


class Node(Machine):
    """It has mounts of its own, so that every program keeps its default paths. A power-off wipes it."""

    UNSHARE = ("--net", "--mount", "--ipc", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
    ENTER = (("net", "net"), ("mount", "mnt"), ("ipc", "ipc"), ("uts", "uts"), ("pid", "pid_for_children"))

    def __init__(self, name, folder):
        super().__init__(name, NODE_NAMES.index(name) + 1, folder)
        self.tampered = False
        """Whether it has had a fault put in, and so is of no use to the next scenario."""
        self._path = f"{unpacked('containerd')}/usr/bin:{binary('runc').parent}:{os.environ['PATH']}"

    async def boot(self, kubeconfig, images, labels=None):
        """It turns Ready only once kube-proxy forwards, as where the network plugin needs kube-proxy."""
        await self.plug_in()
        await self.run(
            f"hostname {self.name}",
            *(f"mount -t tmpfs -o mode=755 none {folder}" for folder in ("/run", "/var/lib", "/var/log")),
            "mount --make-rshared /",
            f"mkdir {_CNI_FOLDER}",
            "sysctl -qw net.ipv4.ip_forward=1",
            f"ip route add default via {BRIDGE}",  # or it would have no route for cluster IPs
            *pod_routes(own=self.number),
        )
        plugins = binary("cnitool").parents[1] / "lib/cni"
        settings = _CONTAINERD.format(pause=PAUSE, plugins=plugins, config=_CNI_FOLDER)
        self.start("containerd", "containerd", f"--config={_file(settings)}", env={"PATH": self._path})
        await self._until("test -S /run/containerd/containerd.sock")
        await self.load(*images)
        flags = f"--config={_file(json.dumps(_KUBELET))}", f"--node-ip={self.address}"
        named = ",".join(f"{key}={value}" for key, value in (labels or {}).items())
        kubelet = binary("kubelet"), f"--kubeconfig={kubeconfig}", *flags, f"--node-labels={named}"
        # As systemd does. Without cgroupsPerQOS, a forced deletion can crash it: Kubernetes issue 137993.
        self.start("kubelet", "sh", "-c", 'while :; do "$@"; sleep 1; done', "sh", *kubelet)
        self.start("kube-proxy", binary("kube-proxy"), f"--kubeconfig={kubeconfig}", *_KUBE_PROXY)
        await self._until("iptables-save -t nat | grep -q 10.96.0.1/32")

    async def start_network_plugin(self):
        addresses = {"type": "host-local", "subnet": pod_range(self.number), "routes": [{"dst": "0.0.0.0/0"}]}
        plugins = [
            {"type": "ptp", "ipam": addresses},
            {"type": "portmap", "capabilities": {"portMappings": True}},
        ]
        settings = json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins})
        await self.run(f"cp {_file(settings)} {_CNI_FOLDER}/pods.conflist")

    async def load(self, *archives):
        ctr = f"{unpacked('containerd')}/usr/bin/ctr --namespace k8s.io"
        await self.run(*(f"{ctr} images import {archive}" for archive in archives))

    async def firewall(self, port=None):
        """Drops new connections from the load balancer, to one port or to all."""
        self.tampered = True
        only = f"--dport {port}" if port else ""
        await self.run(f"iptables -t raw -A PREROUTING -s {BRIDGE} -p tcp --syn {only} -j DROP")

    async def open_firewall(self):
        await self.run("iptables -t raw -F PREROUTING")

    async def break_pod_network(self):
        """It reaches no pod and turns NotReady, while kube-proxy's health check still passes."""
        self.tampered = True
        await self.run("sysctl -qw net.ipv4.ip_forward=0", f"rm {_CNI_FOLDER}/pods.conflist")

    async def _until(self, condition):
        await eventually(lambda: self.run(f"if {condition}; then echo yes; fi"), _START_TIME, interval=0.25)


def _file(text):
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write(text)
    return Path(file.name)
