"""Workloads, their PodDisruptionBudgets and their claims."""

from msgspec import field

from lbsync.core.handover.model import Budget, Workload
from lbsync.core.model.amounts import Amount
from lbsync.core.model.selectors import Requirement, Selector
from lbsync.kube.resources.base import Resource, Wire, WireObject
from lbsync.kube.resources.pods import OwnedMetadata, WirePod, slim_pod

_SYNTAX = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class _Expression(Wire):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class _LabelSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


class _RollingUpdate(Wire):
    max_surge: int | str = 0
    max_unavailable: int | str = 0


class _Strategy(Wire):
    type: str = ""
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _Ordinals(Wire):
    start: int = 0


class _WorkloadSpec(Wire):
    replicas: int = 1
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    selector: _LabelSelector | None = None
    strategy: _Strategy = field(default_factory=_Strategy)
    update_strategy: _Strategy = field(default_factory=_Strategy)
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 600
    template: WirePod | None = None


class _Condition(Wire):
    reason: str = ""
    message: str = ""


class _Status(Wire):
    observed_generation: int | None = None
    desired_number_scheduled: int = 1
    updated_number_scheduled: int = 0
    number_misscheduled: int = 0
    number_unavailable: int = 0
    disruptions_allowed: int = 0
    expected_pods: int = 0
    conditions: list[_Condition] | None = None


class _Workload(WireObject):
    metadata: OwnedMetadata = field(default_factory=OwnedMetadata)
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _Status = field(default_factory=_Status)


class _BudgetSpec(Wire):
    selector: _LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _Budget(WireObject):
    metadata: OwnedMetadata = field(default_factory=OwnedMetadata)
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _Status = field(default_factory=_Status)


class _ClaimSpec(Wire):
    access_modes: frozenset[str] = frozenset()


class _Claim(WireObject):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


def workloads_in(namespace: str, kind: str) -> Resource[Workload]:
    folder = f"/apis/apps/v1/namespaces/{namespace}"
    return Resource(kind, f"{kind.lower()}s", folder, _Workload, lambda wire: _workload(wire, kind))


def budgets_in(namespace: str) -> Resource[Budget]:
    folder = f"/apis/policy/v1/namespaces/{namespace}"
    return Resource("PodDisruptionBudget", "poddisruptionbudgets", folder, _Budget, _budget)


def shared_claims_in(namespace: str) -> Resource[bool]:
    """Each is read as whether several nodes can use it at once."""
    folder = f"/api/v1/namespaces/{namespace}"
    return Resource("PersistentVolumeClaim", "persistentvolumeclaims", folder, _Claim, _is_shared)


def _is_shared(wire: _Claim) -> bool:
    return not wire.spec.access_modes.isdisjoint({"ReadWriteMany", "ReadOnlyMany"})


def _workload(wire: _Workload, kind: str) -> Workload:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    rolling, replicas = spec.strategy.rolling_update, spec.replicas
    if kind == "Deployment" and spec.strategy.type != "Recreate" and rolling == _RollingUpdate():
        rolling = _RollingUpdate("25%", "25%")  # a manifest that the API server has not filled in
    if kind in ("DaemonSet", "StatefulSet"):
        rolling = spec.update_strategy.rolling_update
    if kind == "DaemonSet":
        replicas = status.desired_number_scheduled
    surge, amount = _amount(rolling.max_surge).rounded_up(replicas), _amount(rolling.max_unavailable)
    unavailable = amount.rounded_up(replicas) if kind == "DaemonSet" else amount.rounded_down(replicas)
    is_seen = status.observed_generation == meta.generation
    return Workload(
        kind=kind,
        name=meta.name,
        uid=meta.uid,
        generation=meta.generation,
        controller=next((owner for owner in meta.owner_references or () if owner.controller), None),
        deleting=bool(meta.deletion_timestamp),
        replicas=replicas,
        first_ordinal=spec.ordinals.start,
        misplaced=status.number_misscheduled
        if status.updated_number_scheduled >= replicas and is_seen
        else 0,
        unavailable=status.number_unavailable,
        node_selector=(spec.template and spec.template.spec.node_selector) or {},
        selector=_selector(spec.selector or _LabelSelector()),
        recreate=spec.strategy.type == "Recreate",
        max_surge=surge,
        max_unavailable=unavailable if surge or unavailable else 1,  # as the controllers do
        min_ready=spec.min_ready_seconds,
        progress_deadline=spec.progress_deadline_seconds,
        refusal=next((each.message for each in status.conditions or () if each.reason == "FailedCreate"), ""),
        template=slim_pod(spec.template, "") if spec.template else None,
    )


def _budget(wire: _Budget) -> Budget:
    spec, status, seen = wire.spec, wire.status, wire.status.observed_generation
    current = seen is not None and seen >= wire.metadata.generation
    return Budget(
        name=wire.metadata.name,
        selector=_selector(spec.selector) if spec.selector else None,
        min_available=None if spec.min_available is None else _amount(spec.min_available),
        max_unavailable=None if spec.max_unavailable is None else _amount(spec.max_unavailable),
        # The API server refuses every eviction while a status is behind. Only a manifest has no generation.
        allowed=status.disruptions_allowed if current else 0 if wire.metadata.generation else None,
        expected=status.expected_pods if current and status.expected_pods else None,
    )


def _amount(value: int | str) -> Amount:
    """The API server accepts a percentage of any length, which its controllers then cannot use either."""
    if isinstance(value, int):
        return Amount(value)
    digits = value.removesuffix("%")
    return Amount(int(digits) if digits.isdecimal() and len(digits) < 19 else 0, value.endswith("%"))


def _selector(wire: _LabelSelector) -> Selector:
    terms = [Requirement(key, "In", (value,)) for key, value in (wire.match_labels or {}).items()]
    terms += [Requirement(e.key, e.operator, e.values or ()) for e in wire.match_expressions or ()]
    text = ",".join(_SYNTAX[term.operator].format(term.key, ",".join(term.values)) for term in terms)
    return Selector(text, tuple(terms))
