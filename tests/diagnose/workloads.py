"""Workloads, budgets and namespaces as Kubernetes objects, for the tests of preflight and of doctor."""

import json

from tests.lab import objects

LABELS = {"app": "web"}


def web(policy="Local", **settings):
    return objects.service("web", policy, selector=LABELS, **settings)


def workload(kind="Deployment", *, sleep=0, name="web", **spec):
    """Whatever its name, `web` selects its pods."""
    item = objects.workload("web", kind, pre_stop=sleep, **spec)
    item["metadata"]["name"] = name
    return item


def budget(allowed, **spec):
    """With `allowed=None`, it is a manifest, which has no status."""
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed, "observedGeneration": 1}}
    return objects.budget("web", **(spec or {"minAvailable": 1})) | status


def pod(name, owner, node_name="a", labels=LABELS, owner_name="web-5f", **settings):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": owner_name, "uid": "1", "controller": True}]
    spec = workload(**settings)["spec"]["template"]["spec"] | {"nodeName": node_name}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, "ownerReferences": owners},
        "spec": spec,
    }


def hooked(*hooks):
    """A pod's spec, with a container for each preStop hook: seconds of sleep, a command, or None."""

    def lifecycle(hook):
        action = {"sleep": {"seconds": hook}} if isinstance(hook, int) else {"exec": {"command": hook}}
        return {"lifecycle": {"preStop": action}} if hook else {}

    containers = [{"name": f"c{n}", "image": "web"} | lifecycle(each) for n, each in enumerate(hooks)]
    return {"containers": containers, "terminationGracePeriodSeconds": 300}


def namespace(*, handover):
    labels = {"lbsync.io/handover": "enabled"} if handover else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": labels}}


def on_mock(folder, members, unhealthy=""):
    """The flags for a mock provider whose pool has these nodes, each a letter."""
    targets = {f"192.0.2.{ord(name) - 96}": name for name in members}
    (folder / "mock.json").write_text(json.dumps({"version": 1, "balancers": {"pool": {"targets": targets}}}))
    options = f"state-file={folder / 'mock.json'}", "health=true", f"unhealthy={','.join(unhealthy)}"
    flags = "--provider=mock", "--cluster-name=test", "--allow-attach=*=*"
    return [*flags, *(f"--provider-option={each}" for each in options)]


ATTACHED = {
    "type": "NodePort",
    "annotations": {"lbsync.io/attach": "pool"},
    "ports": [{"port": 80, "nodePort": 30080}],
}
