"""Rating a drain for one Service, and saying why."""

from enum import StrEnum

from lbsync.core.cluster.node_rules import EXCLUDE_LABEL, Reason, Rules
from lbsync.diagnose.preflight.eviction import Eviction
from lbsync.diagnose.preflight.moments import Moment
from lbsync.util.phrases import join_first, plural


class Risk(StrEnum):
    """From the best to the worst."""

    NONE = "none"
    UNKNOWN = "unknown"
    BLOCKED = "blocked"
    DEGRADED = "degraded"
    OUTAGE = "outage"

    @property
    def rank(self) -> int:
        return list(Risk).index(self)


def judge(
    rules: Rules, eviction: Eviction, now: Moment, cordoned: Moment, evicted: Moment
) -> tuple[Risk, str]:
    risk, message = _availability(rules, eviction, now, cordoned, evicted)
    found = [
        (risk, message),
        *((Risk.BLOCKED, each) for each in (*eviction.blocking.values(), *eviction.waits)),
    ]
    if risk is not Risk.OUTAGE:
        found += [
            (Risk.DEGRADED if each.known else Risk.UNKNOWN, each.sentence) for each in eviction.exposures
        ]
    sentences = [*(sentence for _, sentence in found), _what_stays(eviction, cordoned, evicted)]
    return max((each for each, _ in found), key=lambda each: each.rank), " ".join(sentences).rstrip()


def _availability(
    rules: Rules, eviction: Eviction, now: Moment, cordoned: Moment, evicted: Moment
) -> tuple[Risk, str]:
    total = len(now.endpoints)
    taken = total - len(evicted.endpoints)
    if not total:
        return Risk.NONE, "It has no working endpoint even now, so the drain changes nothing."
    if cordoned.lost and not rules.reads_endpoints:  # lbsync's own guards never let a cordon do that
        return Risk.OUTAGE, (
            f"Under --rules {rules.profile}, no backend could serve it from the cordon on. "
            "First get a ready pod behind another eligible node."
        )
    if taken == total:
        return _every_endpoint_goes(eviction, total, has_spare=evicted.has_spare)
    share = f"The drain takes {taken} of its {plural(total, 'working endpoint')}"
    if evicted.lost:
        return Risk.OUTAGE, _why_unreachable(share, evicted, taken)
    if min(taken, eviction.most_at_once() or taken) * 2 > total:
        return Risk.DEGRADED, f"{share}. Drain fewer nodes at once, or first spread its pods wider."
    if not now.served:
        return Risk.NONE, "No backend can serve it even now, whatever is drained; see lbsync explain."
    if taken and eviction.is_held and not (eviction.exposures or eviction.blocking):
        return Risk.NONE, f"{share}, and handover holds each until its traffic has moved."
    return Risk.NONE, f"{share}." if taken else "It has no working endpoint on the drained nodes."


def _every_endpoint_goes(eviction: Eviction, total: int, *, has_spare: bool) -> tuple[Risk, str]:
    share = f"The drain takes {'its only working endpoint' if total == 1 else 'all its working endpoints'}"
    if has_spare and eviction.is_held and not eviction.workloads_are_known:
        return Risk.UNKNOWN, f"{share}. Its workload is not known, so handover may not be able to replace it."
    why = eviction.refusal or "no other node could carry its traffic"
    if has_spare and eviction.is_held and not (why := eviction.why_the_last_is_not_held()):
        return Risk.NONE, f"{share}, but handover first starts a replacement, which must fit on another node."
    if has_spare and (most := eviction.most_at_once()) and most < total:
        risk = Risk.DEGRADED if most * 2 > total else Risk.NONE
        return risk, f"{share}, but a PodDisruptionBudget lets only {most} go at a time."
    unhelped = f"Handover does not help: {why}. " if eviction.handover else ""
    would_help = ", or turn on handover" if eviction.could_surge and not eviction.handover else ""
    advice = f"First add a replica on another node{would_help}." if has_spare else "First add a node."
    return Risk.OUTAGE, f"{share}, so it is down until a replacement is ready. {unhelped}{advice}"


def _why_unreachable(share: str, evicted: Moment, taken: int) -> str:
    if evicted.served:
        ports = join_first([str(port) for port in sorted(evicted.lost)], 3)
        return (
            f"After the drain, nothing serves its {ports}. First get a pod and a backend for that elsewhere."
        )
    if taken and evicted.has_spare:
        return f"{share}, and the rest are on nodes that are not healthy backends. First move one."
    return "The drain takes every backend that can serve it. First add a node, or mend one."


def _what_stays(eviction: Eviction, cordoned: Moment, evicted: Moment) -> str:
    if evicted.kept:
        alone = ", and no other backend is left" if len(evicted.kept) == evicted.stage.backends else ""
        return f"{_named(evicted.kept)} would stay in the pool after the drain{alone}. {evicted.remedy}"
    if cordoned.kept and eviction.may_leave_a_pod:
        return (
            f"{_named(cordoned.kept)} would stay in the pool until its pods are gone; "
            f"for a DaemonSet's pod, which is never evicted, use the label {EXCLUDE_LABEL}=maintenance."
        )
    return ""


def _named(kept: dict[str, Reason]) -> str:
    return join_first([f"{name} ({reason})" for name, reason in kept.items()])
