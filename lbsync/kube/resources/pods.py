"""Pods."""

import re
from datetime import datetime
from sys import intern

from msgspec import field

from lbsync.core.handover.mark import Mark, read_mark
from lbsync.core.handover.model import DELETION_COST, SAFE_TO_EVICT, TEMPLATE_HASH, Hook, OwnerReference, Pod
from lbsync.core.handover.names import MARK_PREFIX, SENTINEL_IMAGE
from lbsync.kube.resources.base import Metadata, Resource, Wire, WireObject

_SLEEP = re.compile(r"(?:\S*sh -c )?(?:exec )?(?:\S*/)?sleep ([0-9]{1,9}(?:\.[0-9]+)?)s?\s*")
POSSIBLY_ISOLATED = f"!{TEMPLATE_HASH},!controller-revision-hash,!job-name"
"""A label selector that leaves out most pods, but none that lbsync has isolated."""
_DISKS = frozenset(
    {
        "awsElasticBlockStore",
        "azureDisk",
        "cinder",
        "fc",
        "gcePersistentDisk",
        "iscsi",
        "rbd",
        "vsphereVolume",
    }
)


class OwnedMetadata(Metadata):
    uid: str = ""
    generation: int = 0
    owner_references: tuple[OwnerReference, ...] | None = None


class _PodMetadata(OwnedMetadata):
    generate_name: str = ""
    creation_timestamp: datetime | None = None
    annotations: dict[str, str] | None = None


class _Sleep(Wire):
    seconds: float = 0


class _Exec(Wire):
    command: list[str] | None = None


class _Hook(Wire):
    sleep: _Sleep | None = None
    exec: _Exec | None = None


class _Lifecycle(Wire):
    pre_stop: _Hook | None = None


class _Container(Wire):
    name: str = ""
    image: str = ""
    lifecycle: _Lifecycle | None = None


class _PodSpec(Wire):
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[dict[str, object]] | None = None
    termination_grace_period_seconds: float = 30
    active_deadline_seconds: int | None = None


class _Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class _Reason(Wire):
    reason: str = ""


class _State(Wire):
    waiting: _Reason | None = None


class _ContainerStatus(Wire):
    state: _State | None = None


class _PodStatus(Wire):
    phase: str = ""
    reason: str = ""
    conditions: list[_Condition] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None
    container_statuses: list[_ContainerStatus] | None = None


class WirePod(WireObject):
    metadata: _PodMetadata = field(default_factory=_PodMetadata)
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)


def pods_in(namespace: str, mark: str) -> Resource[Pod]:
    """An empty namespace means all. `mark` is the annotation to read."""
    folder = f"/api/v1/namespaces/{namespace}" if namespace else "/api/v1"
    return Resource("Pod", "pods", folder, WirePod, lambda wire: slim_pod(wire, mark))


def strays_in(namespace: str, mark: str) -> Resource[Pod | None]:
    """All but the isolated pods that have lost their mark are read as None, and so cost no memory."""

    def stray(wire: WirePod) -> Pod | None:
        return pod if (pod := slim_pod(wire, mark)).stray_from else None

    return Resource("Pod", "pods", pods_in(namespace, mark).group_path, WirePod, stray)


def slim_pod(wire: WirePod, mark: str) -> Pod:
    meta, spec = wire.metadata, wire.spec
    annotations, containers, volumes = meta.annotations or {}, spec.containers or [], spec.volumes or []
    conditions = {(each.type, each.status): each for each in wire.status.conditions or ()}
    ready, unscheduled = conditions.get(("Ready", "True")), conditions.get(("PodScheduled", "False"))
    # Without the label the leader would never see the mark, so nothing would end the hold.
    own_mark = read_mark(annotations.get(mark), meta.uid) if mark in (meta.labels or {}) else None
    sleeps = [_sleep(each) for each in containers]
    hook = _hook([*sleeps, *map(_sleep, spec.init_containers or ())])
    claims = (volume.get("persistentVolumeClaim") for volume in volumes)
    return Pod(
        namespace=intern(meta.namespace or "default"),
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version or "",
        created=_seconds(meta.creation_timestamp),
        labels={intern(key): intern(value or "") for key, value in (meta.labels or {}).items()},
        annotations={key: annotations[key] for key in (DELETION_COST, SAFE_TO_EVICT) if key in annotations},
        owners=meta.owner_references or (),
        node=intern(spec.node_name),
        image=intern(annotations.get(SENTINEL_IMAGE) or (containers[0].image if containers else "")),
        ready_since=_seconds(ready.last_transition_time) if ready else None,
        state="" if ready else (unscheduled and unscheduled.reason) or _state(wire.status),
        terminating=bool(meta.deletion_timestamp),
        finished=wire.status.phase in ("Succeeded", "Failed"),
        disrupted=("DisruptionTarget", "True") in conditions,
        expires=spec.active_deadline_seconds is not None,
        hook=hook,
        pre_stop=min(min((each or 0 for each in sleeps), default=0), spec.termination_grace_period_seconds),
        grace=spec.termination_grace_period_seconds,
        containers=tuple(intern(container.name) for container in containers),
        claims=tuple(str(claim.get("claimName")) for claim in claims if isinstance(claim, dict)),
        attached_disk=any(not _DISKS.isdisjoint(volume) for volume in volumes),
        mark=own_mark,
        stray_from=_stray_from(meta, mark, own_mark),
    )


def _state(status: _PodStatus) -> str:
    containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
    waiting = (each.state.waiting.reason for each in containers if each.state and each.state.waiting)
    return status.reason or next(
        filter(None, waiting), "NotReady" if status.phase == "Running" else status.phase
    )


def _stray_from(meta: _PodMetadata, name: str, mark: Mark | None) -> str:
    """Only lbsync makes a Deployment the controller of a ReplicaSet's pod, and marks it safe to evict."""
    labels, annotations = meta.labels or {}, meta.annotations or {}
    owner = next((each for each in meta.owner_references or () if each.controller), None)
    if not (owner and owner.kind == "Deployment") or TEMPLATE_HASH in labels or (mark and mark.isolation):
        return ""
    of_another_class = any(key.startswith(MARK_PREFIX) and key != name for key in (*labels, *annotations))
    isolated = annotations.get(SAFE_TO_EVICT) == "true" and meta.generate_name.startswith(f"{owner.name}-")
    return meta.generate_name.removesuffix("-") if isolated and not of_another_class else ""


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0


def _sleep(container: _Container) -> float | None:
    """0 without a preStop hook, and None for one that is not a plain sleep."""
    hook = (container.lifecycle or _Lifecycle()).pre_stop
    if hook is None or hook.sleep:
        return hook.sleep.seconds if hook and hook.sleep else 0.0
    match = _SLEEP.fullmatch(" ".join((hook.exec or _Exec()).command or ()))
    return float(match[1]) if match else None


def _hook(sleeps: list[float | None]) -> Hook:
    return Hook.OTHER if None in sleeps else Hook.SLEEP if any(sleeps) else Hook.NONE
