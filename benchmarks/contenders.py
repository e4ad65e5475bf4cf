"""Starting the two controllers."""

from pathlib import Path

import yaml

from benchmarks import isolation, machines
from benchmarks.cloud import elb
from benchmarks.results import LBSYNC, Failure
from lbsync.engine.options import EngineOptions
from tests.lab.binaries import binary
from tests.lab.cluster import Cluster
from tests.lab.command import Controller, lbsync, provider_flags
from tests.lab.processes import Process, free_port

PEER_10, PEER_AS_MANY = (f"peer-{workers}" for workers in (10, EngineOptions().concurrency))
_AWS_SERVICES = ("ec2", "elasticloadbalancing", "autoscaling", "kms", "sts")


class Handover:
    """Where lbsync serves its admission webhook."""

    def __init__(self, secrets: Path) -> None:
        self.secrets = secrets
        self._address = f"127.0.0.1:{free_port()}"
        self.flags = [f"--handover-address={self._address}", f"--handover-secrets={secrets}"]
        self.url = ""

    async def set_up(self, cluster: Cluster) -> None:
        """As docs/install.md does it outside a cluster, with no sentinels."""
        done = await lbsync("handover-setup", f"--url=https://{self._address}", self.flags[1])
        if done.returncode:
            raise Failure(f"handover-setup failed: {done.stderr}")
        configuration = await cluster.create(*yaml.safe_load_all(done.stdout))
        self.url = configuration["webhooks"][0]["clientConfig"]["url"]
        await cluster.patch(
            "Namespace", "default", {"metadata": {"labels": {"lbsync.io/handover": "enabled"}}}
        )


def peer_binary() -> Path:
    """The newest build on conda-forge that still has the AWS provider in it."""
    return Path(binary("kube-controller-manager", "kubernetes-server=1.25.3"))


def start(who: str, kubeconfig: Path, cloud_url: str, handover: list[str], folder: Path) -> Process:
    if who == LBSYNC:
        # The peer takes only Services with no class, and both must work on the very same ones.
        provider = provider_flags("webhook", {"url": cloud_url, "stop-time": "0s"})
        flags = ("--leader-elect=true", "--default-class", *provider)
        return Controller(kubeconfig, folder, *flags, *handover)
    isolation.require_no_route()
    config = folder / "cloud.conf"
    config.write_text(_cloud_config(cloud_url))
    command = [
        peer_binary(),
        f"--kubeconfig={kubeconfig}",
        "--controllers=service",
        "--cloud-provider=aws",
        f"--cloud-config={config}",
        "--leader-elect=false",
        "--secure-port=0",
        "--configure-cloud-routes=false",
        f"--concurrent-service-syncs={who.removeprefix('peer-')}",
    ]
    keys = {"AWS_ACCESS_KEY_ID": "unused", "AWS_SECRET_ACCESS_KEY": "unused"}
    return Process(command, folder / f"{who}.log", keys)


def _cloud_config(url: str) -> str:
    overrides = "".join(
        f'[ServiceOverride "{name}"]\nService={name}\nURL={url}\n'
        f"Region={machines.REGION}\nSigningRegion={machines.REGION}\n"
        for name in _AWS_SERVICES
    )
    return (
        f"[Global]\nZone={machines.ZONE}\nVPC={elb.VPC}\nSubnetID={elb.SUBNET}\n"
        f"KubernetesClusterID={elb.CLUSTER}\nElbSecurityGroup={elb.SECURITY_GROUP}\n"
        f"DisableSecurityGroupIngress=true\nDisableStrictZoneCheck=true\n{overrides}"
    )
