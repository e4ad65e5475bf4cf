"""`make demo`: the real controller, a throwaway API server on loopback, a cordon and a real drain."""

import asyncio
import json
import signal
import sys
import tempfile
from pathlib import Path
from textwrap import indent

from tests.lab import objects
from tests.lab.cluster import Cluster
from tests.lab.command import Controller, Kubectl, lbsync, provider_flags
from tests.lab.control_plane import ControlPlane
from tests.lab.kubelet import Kubelet
from tests.lab.processes import Process, becomes, free_port

A, B, C = NODES = "node-a", "node-b", "node-c"
SIGNS = {"add": "+", "remove": "-", "kept": "=", "held": "~"}


def heading(text: str) -> None:
    print(f"\n\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


class Screen:
    """Prints what the controller logs, and what the mock provider then holds."""

    def __init__(self, controller: Controller, state_file: Path) -> None:
        self._controller = controller
        self._state_file = state_file
        self._printed = 0

    def pools(self) -> dict[str, list[str]]:
        self._print_log()
        state = json.loads(self._state_file.read_text()) if self._state_file.exists() else {"balancers": {}}
        return {
            each["owner"]["name"]: sorted(each["targets"].values()) for each in state["balancers"].values()
        }

    async def settle(self, **expected: list[str]) -> None:
        await becomes(self.pools, expected)
        await asyncio.sleep(0.5)
        for name, members in sorted(self.pools().items()):
            print(f"   Load balancer of {name}: {', '.join(members)}", flush=True)

    async def follow(self, process: Process) -> None:
        """Prints a program's lines among the controller's, until it ends."""
        printed, running = 0, True
        while running:
            running = process.running
            lines = process.output().split("\n")[:-1]
            for line in lines[printed:]:
                print(f"   {line}", flush=True)
            printed = len(lines)
            self._print_log()
            await asyncio.sleep(0.05)

    def _print_log(self) -> None:
        records = self._controller.records()
        for record in records[self._printed :]:
            if record["event"] == "handover.step":
                print(f"     lbsync: {record['message']}", flush=True)
            for change, sign in SIGNS.items():
                for entry in record.get(change, ()):
                    hold = f", waiting out {entry['hold']}" if "hold" in entry else ""
                    line = f"{record['service']:17} {sign} {change:7}{entry['node']}  {entry['reason']}{hold}"
                    print(f"     lbsync: {line}", flush=True)
        self._printed = len(records)


async def kubectl(plane: ControlPlane, *arguments: str) -> str:
    output: str = await Kubectl(plane.kubeconfig, plane.folder, *arguments).succeeds()
    return output


async def turn_handover_on(plane: ControlPlane) -> list[str]:
    """As for a controller outside the cluster. Returns the flags for `lbsync run`."""
    address, secrets = f"127.0.0.1:{free_port()}", f"--handover-secrets={plane.folder / 'secrets'}"
    printed = await lbsync("handover-setup", f"--url=https://{address}", secrets)
    printed.check_returncode()
    (manifests := plane.folder / "handover.yaml").write_text(printed.stdout)
    await kubectl(plane, "apply", f"--filename={manifests}")
    await kubectl(plane, "label", "namespace", "default", "lbsync.io/handover=enabled")
    return [f"--handover-address={address}", secrets]


async def play(plane: ControlPlane, cluster: Cluster, screen: Screen) -> None:
    heading("1. Three nodes. 'web' is a Cluster Service; 'checkout' is Local, with its only pod on node-a.")
    first, *others = (objects.worker(name, f"192.0.2.{n}") for n, name in enumerate(NODES, 1))
    await cluster.create(first, objects.workload("checkout", replicas=1))
    await kubectl(plane, "rollout", "status", "deployment/checkout")
    checkout = objects.service("checkout", "Local", selector={"app": "checkout"})
    await cluster.create(*others, objects.service("web"), checkout)
    await screen.settle(web=[A, B, C], checkout=[A, B, C])

    heading("2. Cordon node-a. It leaves 'web' at once, and stays behind 'checkout'.")
    await cluster.cordon(A)
    await screen.settle(web=[B, C], checkout=[A, B, C])
    print("\n   $ lbsync explain default/checkout")
    explained = await lbsync("explain", "default/checkout", "--kubeconfig", cluster.kubeconfig)
    explained.check_returncode()
    print(indent(explained.stdout.rstrip(), "   "))

    heading("3. Drain node-a. The eviction is held until a new pod serves and node-a has left the pool.")
    print(f"   $ kubectl drain {A}", flush=True)
    drain = Kubectl(plane.kubeconfig, plane.folder, "drain", A)
    try:
        await screen.follow(drain)
        await drain.succeeds()
    finally:
        drain.kill()
    await screen.settle(web=[B, C], checkout=[B, C])


async def main(plane: ControlPlane) -> None:
    plane.start_controllers("deployment", "replicaset", "endpointslice", "garbagecollector")
    plane.start_scheduler()
    state_file = plane.folder / "mock.json"
    flags = provider_flags("mock", {"state-file": state_file, "health": "true"})
    controller = Controller(plane.kubeconfig, plane.folder, *flags, *await turn_handover_on(plane))
    try:
        async with Cluster(plane) as cluster, Kubelet(cluster):
            await play(plane, cluster, Screen(await controller.ready(), state_file))
    finally:
        controller.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(
        "Starting a throwaway Kubernetes control plane on loopback. Your own cluster is not touched.",
        flush=True,
    )
    try:
        with tempfile.TemporaryDirectory(prefix="lbsync-demo-") as name, ControlPlane(name) as plane:
            asyncio.run(main(plane))
    except KeyboardInterrupt:
        sys.exit("Interrupted, and cleaned up.")
    heading("Done, and cleaned up. Next: .venv/bin/lbsync plan -f examples/cluster.yaml")
