"""What draining some nodes would do to each Service. See docs/commands.md."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Reason, Rules
from lbsync.core.cluster.state import ClusterState
from lbsync.core.model.objects import Service
from lbsync.diagnose.handover import Outlook
from lbsync.diagnose.preflight.eviction import Eviction
from lbsync.diagnose.preflight.moments import Moment, Stage, Viewer
from lbsync.diagnose.preflight.risk import Risk, judge
from lbsync.diagnose.survey import Survey
from lbsync.util.phrases import gathered, join_first

__all__ = ["Forecast", "Risk", "forecast"]


class Keeper(Struct):
    node: str
    reason: Reason


class Forecast(Struct, rename="camel"):
    namespace: str
    name: str
    risk: Risk
    message: str
    policy: str
    now: Stage
    after_cordon: Stage
    after_eviction: Stage
    kept: list[Keeper]
    """Drained nodes that would still be backends, after the eviction or else until it."""
    handover: bool | None
    """None if the drain takes none of its pods, or if that is not known."""
    blocked_by: list[str]
    """The PodDisruptionBudgets that would make the drain wait."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def forecast(
    cluster: ClusterState, services: Sequence[Service], drained: Collection[str], survey: Survey
) -> tuple[list[Forecast], list[str]]:
    """Plays the drain through on `cluster`, which it changes. Also returns what it could not check."""
    viewer = Viewer(cluster, drained, survey)
    now = [viewer.look(service) for service in services]
    outlook = Outlook(cluster, survey)
    evictions = [Eviction(s, moment, drained, outlook) for s, moment in zip(services, now, strict=True)]

    for name in drained:
        cluster.put_node(replace(cluster.nodes.by_name[name], cordoned=True))
    cordoned = [viewer.look(service, before) for service, before in zip(services, now, strict=True)]

    for piece in list(cluster.slices.values()):
        if any(each.node in drained for each in piece.endpoints):
            staying = tuple(each for each in piece.endpoints if each.node not in drained)
            cluster.put_slice(replace(piece, endpoints=staying))
    evicted = [viewer.look(s, before, evicted=True) for s, before in zip(services, cordoned, strict=True)]

    stories = zip(evictions, now, cordoned, evicted, strict=True)
    return [_forecast(cluster.rules, *each) for each in stories], _unchecked(evictions, survey)


def _forecast(rules: Rules, eviction: Eviction, now: Moment, cordoned: Moment, evicted: Moment) -> Forecast:
    service, (risk, message) = eviction.service, judge(rules, eviction, now, cordoned, evicted)
    return Forecast(
        namespace=service.namespace,
        name=service.name,
        risk=risk,
        message=message,
        policy=service.policy,
        now=now.stage,
        after_cordon=cordoned.stage,
        after_eviction=evicted.stage,
        kept=[Keeper(name, reason) for name, reason in (cordoned.kept | evicted.kept).items()],
        handover=eviction.handover,
        blocked_by=list(eviction.blocking),
    )


def _unchecked(evictions: Sequence[Eviction], survey: Survey) -> list[str]:
    unread = (each.service for each in evictions if not survey.members_of(each.service).health.reported)
    return [
        f"The health of {join_first(keys)}: {why}, so Ready nodes count as healthy."
        for why, keys in gathered((_why_no_health(each, survey), each.key) for each in unread).items()
    ] + survey.unchecked


def _why_no_health(service: Service, survey: Survey) -> str:
    if not survey.looks_after(service):
        return "lbsync does not read another controller's load balancer"
    if survey.own_times:
        return "the provider gave none"
    return "without --provider or a controller that has one, it is not known"
