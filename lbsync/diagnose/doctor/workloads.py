"""The checks of drains and rollouts: what would become of each workload's requests?"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.handover import admit
from lbsync.core.handover.facts import Held
from lbsync.core.handover.mark import Cause
from lbsync.core.handover.model import Hook, Pod, Workload
from lbsync.core.model.objects import Service
from lbsync.diagnose.doctor.report import Finding, Remark, about
from lbsync.diagnose.exposure import exposure, seconds_to_serve_on
from lbsync.diagnose.handover import Outlook, selected_workloads
from lbsync.diagnose.survey import owner_of
from lbsync.util.durations import format_duration
from lbsync.util.phrases import join_first

_ACTS = {Cause.EVICTION: "drain", Cause.DELETION: "rollout"}


class _Served(Struct):
    """A workload, and the Services in front of it."""

    workload: Workload
    pod: Pod | None
    """One that works."""
    services: list[Service]

    @property
    def name(self) -> str:
        return f"{self.workload.kind}/{self.services[0].namespace}/{self.workload.name}"


def check_workloads(services: Sequence[Service], outlook: Outlook) -> Iterator[Remark]:
    served: dict[tuple[str, str, str], _Served] = {}
    unknown: list[str] = []
    unreadable: list[str] = []
    for service in services:
        if outlook.view(service).endpoints and (caveat := outlook.caveat(service)):
            problem, _, remedy = caveat.partition(". ")
            message = f"Drains and rollouts can lose its requests, even with handover. {problem}."
            yield about(service, "load-balancer", "warning", message, remedy)
        found = dict(_workloads_behind(service, outlook))
        for (kind, name), each in found.items():
            served.setdefault((service.namespace, kind, name), each).services.append(service)
        if not found and (service.local or outlook.view(service).endpoints):
            unknown.append(service.key)
    for each in served.values():
        yield from _check_workload(each, outlook, unreadable)
    if unreadable:
        why = "lbsync can judge only a plain sleep"
        yield f"Whether the preStop hooks of {join_first(unreadable)} wait long enough: {why}."
    if unknown:
        yield f"Drains and rollouts behind {join_first(unknown)}: no workload was found."


def _workloads_behind(service: Service, outlook: Outlook) -> Iterator[tuple[tuple[str, str], _Served]]:
    view, facts = outlook.view(service), outlook.facts(service.namespace)
    for each in selected_workloads(view, outlook.survey.namespace_of(service)):
        yield each.key, _Served(each, None, [])
    pods = filter(None, (facts.pods.get(name) for name in view.endpoints))
    for pod in {owner_of(pod): pod for pod in pods if pod.working}.values():
        if workload := admit.request(pod, Cause.EVICTION, facts).workload:
            yield workload.key, _Served(workload, pod, [])


def _check_workload(served: _Served, outlook: Outlook, unreadable: list[str]) -> Iterator[Finding]:
    keys, first = join_first([each.key for each in served.services], 3), served.services[0]
    if served.pod:
        if refusal := outlook.survey.namespace_of(first).refusals.get(owner_of(served.pod)):
            message = f"Handover cannot hold its pods, which serve {keys}: {refusal}."
            fix = "Mend what that names. A policy must let lbsync change the pods' labels and annotations."
            yield Finding("handover-refused", "error", served.name, message, fix)
        drain = admit.request(served.pod, Cause.EVICTION, outlook.facts(first.namespace))
        if gap := _why_a_gap([drain, _rollout(drain)]):
            fix = "Run two or more replicas, and roll them out one at a time."
            yield Finding("no-replacement", "warning", served.name, f"{keys} is down during a {gap}.", fix)
            return
    unheld = [each for each in served.services if not outlook.has_handover(each)]
    if unheld and (pod := served.workload.template or served.pod):
        yield from _check_timing(served, pod, unheld, outlook, unreadable)


def _rollout(held: Held) -> Held:
    """The pod's deletion, as a Deployment takes its ReplicaSet to zero."""
    facts, parent = held.facts, held.parent
    if parent and parent is not held.workload:
        facts = replace(facts, workloads={**facts.workloads, parent.key: replace(parent, replicas=0)})
    return admit.request(held.pod, Cause.DELETION, facts)


def _why_a_gap(requests: Sequence[Held]) -> str:
    """As the controller would answer, whether or not handover is on."""
    kind = requests[0].workload.kind if requests[0].workload else ""
    # No drain evicts a DaemonSet's pod, and only a bare ReplicaSet's own controller knows how it rolls out.
    never = {"DaemonSet": Cause.EVICTION, "ReplicaSet": Cause.DELETION}.get(kind)
    exemptions = {each.mark.cause: admit.exemption(each) for each in requests if each.mark.cause is not never}
    lossy = {
        cause: each.why for cause, each in exemptions.items() if each and each.effect is admit.Effect.LOSSY
    }
    return (
        f"{' or a '.join(_ACTS[cause] for cause in lossy)}, because {[*lossy.values()][-1]}" if lossy else ""
    )


def _check_timing(
    served: _Served, pod: Pod, services: Sequence[Service], outlook: Outlook, unreadable: list[str]
) -> Iterator[Finding]:
    workload, slowest = served.workload, max(services, key=lambda each: seconds_to_serve_on(each, outlook))
    views = [outlook.view(each) for each in services]
    start = math.ceil(max((each.times.start for each in views if each.follows_pods), default=0))
    sentences, spec = [], dict[str, Any]()
    exposed = exposure(pod, slowest, outlook)
    if exposed and not exposed.known:
        unreadable.append(served.name)
    elif exposed:
        sentences.append(exposed.sentence)
        spec["template"] = _with_sleep(pod, seconds_to_serve_on(slowest, outlook))
    if workload.min_ready < start and (workload.template or sentences):
        sentences.append(
            f"A new pod may need {format_duration(start)} to get traffic, but minReadySeconds is "
            f"{workload.min_ready:g}, so a rollout can stop the old pods too soon."
        )
        spec["minReadySeconds"] = start
    if not sentences:
        return
    source = (
        f" The times come from {outlook.times(slowest).source}." if outlook.view(slowest).follows_pods else ""
    )
    message = (
        f"It serves {join_first([each.key for each in services], 3)} without handover. {' '.join(sentences)}"
    )
    fix = f"{outlook.how_to_turn_on(slowest)} The pods need no change."
    # A patch would replace a hook that is there, or be undone by the controller that owns the workload.
    keeps_hooks = "template" not in spec or pod.hook is Hook.NONE
    if keeps_hooks and workload.template and not workload.controller and workload.kind != "ReplicaSet":
        command = f"kubectl -n {slowest.namespace} patch {workload.kind.lower()} {workload.name}"
        fix += f" Or apply this: {command} -p '{json.dumps({'spec': spec})}'"
    yield Finding("pod-timing", "warning", served.name, message + source, fix)


def _with_sleep(pod: Pod, seconds: int) -> dict[str, Any]:
    """The pod keeps the time that it had to shut down in."""
    hook = {"preStop": {"sleep": {"seconds": seconds}}}
    grace = seconds + (math.ceil(pod.grace) if math.isfinite(pod.grace) else 0)
    containers = [{"name": name, "lifecycle": hook} for name in pod.containers]
    return {"spec": {"terminationGracePeriodSeconds": grace, "containers": containers}}
