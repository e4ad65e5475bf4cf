"""A throwaway etcd and kube-apiserver."""

import json
import secrets
import ssl
import time
import urllib.request
from pathlib import Path

from tests.lab.binaries import binary
from tests.lab.processes import Process, free_port

_ALONE = ("--leader-elect=false", "--secure-port=0")
_WITHOUT_KUBELETS = (
    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    "--endpoint-reconciler-type=none",
)
# As on a managed cluster, the API server is on no node, and calls a webhook's pods at their own addresses.
_WITH_KUBELETS = ("--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP")


class ControlPlane:
    """A context manager. `host` is the API server's address: loopback, or a bridge in a test namespace."""

    def __init__(self, folder, host="127.0.0.1", flags=(), real_kubelets=False):
        self.folder = Path(folder)
        self.host = host
        self.port = free_port(host)
        self.url = f"https://{host}:{self.port}"
        self.token = secrets.token_hex(16)
        self._manager_token = secrets.token_hex(16)
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("admin")
        self.apiserver = None
        self._flags = (*(_WITH_KUBELETS if real_kubelets else _WITHOUT_KUBELETS), *flags)
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._processes = []

    def __enter__(self):
        try:
            self._start_etcd()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()

    def write_kubeconfig(self, name, *, token=None, url=None, user=None):
        """A kubeconfig for another identity, or for a proxy in front of the API server."""
        cluster = {"server": url or self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user or {"token": token or self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def tls(self):
        return ssl.create_default_context(cafile=self.ca_file)

    def start_apiserver(self):
        tokens = self.folder / "tokens.csv"
        users = {self.token: "admin", self._manager_token: "system:kube-controller-manager"}
        tokens.write_text("".join(f"{token},{user},{user},system:masters\n" for token, user in users.items()))
        # The server writes its self-signed key before it reads these flags, so that key signs tokens too.
        key = self.ca_file.with_suffix(".key")
        self.apiserver = self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--cert-dir={self.ca_file.parent}",
            f"--bind-address={self.host}",
            f"--advertise-address={self.host}",
            f"--secure-port={self.port}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
            "--allow-privileged=true",
            *self._flags,
        )
        deadline = time.monotonic() + 120
        while not (self._answers("/readyz") and self._answers("/api/v1/namespaces/default")):
            if not self.apiserver.running or time.monotonic() > deadline:
                raise RuntimeError(f"kube-apiserver did not start:\n{self.apiserver.output()[-3000:]}")
            time.sleep(0.1)

    def start_controllers(self, *names, flags=()):
        """Runs these controllers of the real kube-controller-manager, under its usual user name."""
        return self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.write_kubeconfig('controller-manager', token=self._manager_token)}",
            f"--controllers={','.join(names)}",
            *_ALONE,
            *flags,
        )

    def start_scheduler(self):
        return self._start("kube-scheduler", f"--kubeconfig={self.kubeconfig}", *_ALONE)

    def _start_etcd(self):
        self._start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            "--unsafe-no-fsync",
        )

    def _start(self, name, *flags):
        self._processes.append(Process([binary(name), *flags], self.folder / f"{name}.log"))
        return self._processes[-1]

    def _answers(self, path):
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        try:
            direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls())
            urllib.request.build_opener(*direct).open(request, timeout=5).close()
        except OSError:
            return False
        return True
