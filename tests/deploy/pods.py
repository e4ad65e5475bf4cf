"""Runs the chart's pods as processes on loopback, and carries the API server's calls to them."""

import asyncio
import json
from base64 import b64decode
from contextlib import suppress

from tests.deploy.tools import run
from tests.lab.command import Controller
from tests.lab.kubelet import NoProcesses
from tests.lab.processes import free_port


class ChartPods(NoProcesses):
    """A runtime for the lab's kubelet. A pod gets its arguments, its account and its projected Secrets."""

    def __init__(self, cluster):
        super().__init__()
        self.controllers = {}
        self.finished = []
        self._cluster = cluster
        self._ports = {}
        self._jobs = []

    async def start(self, pod):
        command = pod["spec"]["containers"][0].get("args", [None])[0]
        if command == "run":
            await self._run_controller(pod)
        elif command in ("uninstall", "handover-setup"):
            self._jobs.append(asyncio.create_task(self._run_to_the_end(pod)))
        return await super().start(pod)

    def may_be_ready(self, pod):
        return pod["spec"]["restartPolicy"] == "Always"

    def stop(self, pod):
        if controller := self.controllers.get(pod["metadata"]["name"]):
            controller.kill()

    def close(self):
        for controller in self.controllers.values():
            controller.kill()
            print(controller.output())

    async def _kubeconfig(self, pod):
        token = await self._cluster.token(pod["spec"]["serviceAccountName"], pod["metadata"]["namespace"])
        return self._cluster.plane.write_kubeconfig(pod["metadata"]["name"], token=token)

    async def _arguments(self, pod, here):
        """Values are replaced as `here` says, and a mount by a folder that has its files."""
        main, folder = pod["spec"]["containers"][0], self._cluster.plane.folder / pod["metadata"]["name"]
        folder.mkdir()
        mounts = {mount["name"]: mount["mountPath"] for mount in main.get("volumeMounts", ())}
        for volume in pod["spec"].get("volumes", ()):
            for source in volume.get("projected", {}).get("sources", ()):
                here[f"={mounts[volume['name']]}"] = f"={folder}"
                secret = await self._cluster.get("Secret", source["secret"]["name"], "lbsync")
                for key, content in secret["data"].items():
                    (folder / key).write_bytes(b64decode(content))
        return [flag + here.get(eq + v, eq + v) for flag, eq, v in (a.partition("=") for a in main["args"])]

    async def _run_controller(self, pod):
        name, main = pod["metadata"]["name"], pod["spec"]["containers"][0]
        folder = self._cluster.plane.folder
        ports = self._ports[name] = {port["name"]: free_port() for port in main["ports"]}
        here = {f"=:{port['containerPort']}": f"=127.0.0.1:{ports[port['name']]}" for port in main["ports"]}
        _, *flags = await self._arguments(pod, here)
        address = f"127.0.0.1:{ports['http']}"
        # The lab turns elections off, so the default is put back first.
        controller = Controller(
            await self._kubeconfig(pod), folder, "--leader-elect", *flags, address=address
        )
        self.controllers[name] = controller
        await controller.ready()

    async def _run_to_the_end(self, pod):
        arguments, kubeconfig = await self._arguments(pod, {}), await self._kubeconfig(pod)
        done = await asyncio.to_thread(run, "lbsync", *arguments, kubeconfig=kubeconfig, check=False)
        self.finished.append(done)
        print(done.stdout, done.stderr)
        status = {"status": {"phase": "Failed" if done.returncode else "Succeeded"}}
        await self._cluster.patch("Pod", f"{pod['metadata']['name']}/status", status, "lbsync")

    async def connect(self, reader, writer):
        """Answers a CONNECT to a Service's address as kube-proxy would, with the first ready endpoint."""
        with suppress(OSError, asyncio.IncompleteReadError):
            address, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().split(":")
            pod_reader, pod_writer = await asyncio.open_connection(
                "127.0.0.1", await self._backend(address, int(port))
            )
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pipe(reader, pod_writer), _pipe(pod_reader, writer))
        writer.close()

    async def _backend(self, address, port):
        targets = {
            service["metadata"]["name"]: each["targetPort"]
            for service in await self._cluster.list("Service", "lbsync")
            for each in service["spec"]["ports"]
            if (service["spec"]["clusterIP"], each["port"]) == (address, port)
        }
        for piece in await self._cluster.list("EndpointSlice", "lbsync"):
            target = targets.get(piece["metadata"]["labels"]["kubernetes.io/service-name"])
            for endpoint in piece["endpoints"] or ():
                if target and endpoint["conditions"]["ready"]:
                    return self._ports[endpoint["targetRef"]["name"]][target]
        raise ConnectionRefusedError


async def _pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


def egress_flag(socket):
    """Makes the API server reach Services through this Unix socket, as it would through konnectivity."""
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(socket)}}}
    configuration = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    socket.with_suffix(".json").write_text(json.dumps(configuration))
    return f"--egress-selector-config-file={socket.with_suffix('.json')}"
