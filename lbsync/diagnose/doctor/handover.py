"""The checks of handover itself: is it set up, and can it hold these pods and nodes?"""

from collections.abc import Iterator, Sequence

from lbsync.core.decide.decision import Decision
from lbsync.core.handover.facts import leaves
from lbsync.core.handover.mark import Phase
from lbsync.core.handover.names import OPT_IN_LABEL
from lbsync.core.handover.timing import STUCK_AFTER
from lbsync.diagnose.doctor.report import Finding
from lbsync.diagnose.survey import Survey
from lbsync.util.durations import format_age


def check_set_up(survey: Survey) -> Iterator[Finding]:
    fix = (
        "Check that the controller runs with handover on and has its rights, that the API server can reach "
        "both webhooks, and that the certificate and token are current. "
        f"Or remove the namespace's label {OPT_IN_LABEL}."
    )
    for name, namespace in survey.namespaces.items():
        if namespace.webhook_problem:
            message = f"It has opted in to handover, but {namespace.webhook_problem}. So requests can fail."
            yield Finding("handover-webhook", "error", f"Namespace/{name}", message, fix)


def check_waits(survey: Survey) -> Iterator[Finding]:
    for pod in (pod for namespace in survey.namespaces.values() for pod in namespace.pods.values()):
        if (
            pod.alive
            and (mark := pod.mark)
            and mark.phase is Phase.WAIT
            and survey.now > mark.since + STUCK_AFTER
        ):
            message = (
                f"Its {mark.cause} has waited {format_age(survey.now - mark.since)} for {mark.waiting_for}."
            )
            fix = f"For the way out, run: lbsync explain node/{pod.node}"
            yield Finding("handover-waits", "warning", f"Pod/{pod.key}", message, fix)


def check_sentinels(decisions: Sequence[Decision], survey: Survey) -> Iterator[Finding]:
    """A node is held only while its sentinel runs."""
    ours = [each for each in decisions if survey.looks_after(each.service)]
    if survey.sentinels is None or not ours:
        return
    nodes, rules = ours[0].nodes.by_name, ours[0].rules
    sentinels = {pod.node: pod for pod in sorted(survey.sentinels, key=lambda pod: pod.working)}
    for name in set().union(*(each.backends() for each in ours)):
        pod = sentinels.get(name)
        is_new = pod and pod.alive and survey.now < pod.created + STUCK_AFTER
        if (pod and pod.working) or is_new or leaves(nodes[name], rules) or not nodes[name].ready:
            continue
        state, fix = "It has no sentinel", "The controller's log says why none could be made."
        if pod:
            state = f"Its sentinel does not run ({pod.state or 'NotReady'})"
            fix = f"See why: kubectl -n {pod.namespace} get events --field-selector type=Warning"
        yield Finding("sentinel", "error", f"Node/{name}", f"{state}, so its drain may not be held.", fix)
