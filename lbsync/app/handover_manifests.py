"""What a cluster needs for handover when the controller runs outside it. The chart makes the same objects."""

import json
from base64 import b64encode
from copy import deepcopy
from typing import Any

from lbsync.app.rights import Manifest, Need, Place, grants
from lbsync.core.handover.names import (
    CONTROLLER_USERS,
    OPT_IN_LABEL,
    SENTINEL_NAMESPACE_ANNOTATION,
    WEBHOOK_PATH,
    WEBHOOK_TIMEOUT,
    HandoverNames,
)
from lbsync.engine.options import HandoverOptions
from lbsync.kube.access import Access
from lbsync.kube.client import ApiWriter, connect
from lbsync.kube.sentinel_pod import sentinel_spec

_API = "admissionregistration.k8s.io/v1"


def manifests(
    class_name: str, url: str, token: str, authority: bytes, options: HandoverOptions, own_namespace: str
) -> list[Manifest]:
    names, sentinels = HandoverNames(class_name), options.sentinel_namespace
    client = {"url": f"{url}{WEBHOOK_PATH}{token}", "caBundle": b64encode(authority).decode()}
    places = {Place.OWN: [own_namespace], Place.HANDOVER: options.namespaces, Place.SENTINELS: [sentinels]}
    needs = [Need.HANDOVER, Need.HOLD_NODES] if sentinels else [Need.HANDOVER]
    return [
        *(_sentinel_owners(names.owner, sentinels) if sentinels else ()),
        *grants(names.configuration, class_name, needs, places),
        *_configurations(names, client, options),
    ]


async def register(access: Access, class_name: str, token: str, authority: bytes) -> None:
    """Completes the configurations of a chart that could not read the user's Secret."""
    names = HandoverNames(class_name)
    client = {"service": {"path": WEBHOOK_PATH + token}, "caBundle": b64encode(authority).decode()}
    async with connect(access) as connection:
        for each in _configurations(names, client, HandoverOptions()):
            resource = each["kind"].lower() + "s"
            patch = {
                "webhooks": [{"name": hook["name"], "clientConfig": client} for hook in each["webhooks"]]
            }
            path, kind = (
                f"/apis/{_API}/{resource}/{names.configuration}",
                "application/strategic-merge-patch+json",
            )
            await ApiWriter(connection, None).send("PATCH", path, f"patch {resource}", patch, kind)


def _configurations(names: HandoverNames, client: Manifest, options: HandoverOptions) -> list[Manifest]:
    selector: Manifest = {"matchLabels": {OPT_IN_LABEL: "enabled"}}
    if options.namespaces:
        listed = [*options.namespaces, *filter(None, [options.sentinel_namespace])]
        selector["matchExpressions"] = [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": listed}
        ]

    def webhook(name: str, operation: str, group: str, resource: str, **rest: Any) -> Manifest:
        rule = {
            "apiGroups": [group],
            "apiVersions": ["v1"],
            "operations": [operation],
            "resources": [resource],
        }
        return {
            "name": f"{name}.handover.lbsync.io",
            "clientConfig": deepcopy(client),  # or the YAML would have anchors
            "rules": [rule],
            "namespaceSelector": deepcopy(selector),
            "failurePolicy": "Ignore",
            "timeoutSeconds": WEBHOOK_TIMEOUT,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        } | rest

    def configuration(kind: str, *webhooks: Manifest) -> Manifest:
        annotations = {"admissions.enforcer/disabled": "true"}  # or AKS edits the selectors
        if options.sentinel_namespace:
            annotations[SENTINEL_NAMESPACE_ANNOTATION] = options.sentinel_namespace
        metadata = {"name": names.configuration, "annotations": annotations}
        return {"apiVersion": _API, "kind": kind, "metadata": metadata, "webhooks": list(webhooks)}

    by_controller = f"request.userInfo.username in {json.dumps(sorted(CONTROLLER_USERS))}"
    annotated = f'has(object.metadata.annotations) && "{names.terminating}" in object.metadata.annotations'
    evictions = webhook("evictions", "CREATE", "", "pods/eviction")
    deletions = webhook("deletions", "DELETE", "", "pods")
    deletions["matchConditions"] = [{"name": "workload-controllers", "expression": by_controller}]
    slices = webhook("endpointslices", "UPDATE", "discovery.k8s.io", "endpointslices", sideEffects="None")
    slices["matchConditions"] = [{"name": "in-a-handover", "expression": annotated}]
    slices["reinvocationPolicy"] = "IfNeeded"
    return [
        configuration("MutatingWebhookConfiguration", slices),
        configuration("ValidatingWebhookConfiguration", evictions, deletions),
    ]


def _sentinel_owners(name: str, namespace: str) -> list[Manifest]:
    def thing(api_version: str, kind: str, **rest: Any) -> Manifest:
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace},
        } | rest

    def idle(kind: str, **spec: Any) -> Manifest:
        """A workload that never runs a pod: no node has the label that it selects."""
        labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/component": kind.lower()}
        pod = sentinel_spec(HandoverOptions().sentinel_image) | {
            "nodeSelector": {"lbsync.io/no-node": "true"}
        }
        template = {"metadata": {"labels": dict(labels)}, "spec": pod}
        return thing("apps/v1", kind, spec={"selector": {"matchLabels": labels}, "template": template} | spec)

    return [
        thing("v1", "Namespace", metadata={"name": namespace, "labels": {OPT_IN_LABEL: "enabled"}}),
        idle("Deployment", replicas=0),
        idle("DaemonSet"),
        thing("v1", "ConfigMap"),
    ]
