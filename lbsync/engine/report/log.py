"""Plans as log records, Events and gauges: the same live and dry."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

import structlog
from msgspec import to_builtins
from msgspec.structs import replace

from lbsync.core.cluster.node_rules import Reason, Rules
from lbsync.core.decide.decision import Decision
from lbsync.core.decide.explain import explain_standing, explain_target
from lbsync.core.decide.known import Seen
from lbsync.core.model.balancer import Owner
from lbsync.core.model.events import Event, EventReason, NodeChange, Notice, Subject
from lbsync.core.model.objects import Node, Service
from lbsync.core.plan.observed import Observed
from lbsync.core.plan.plan import Action, Change, Detach, Plan, TargetPlan
from lbsync.core.plan.reads import PoolHealth
from lbsync.core.plan.status import Status
from lbsync.core.plan.warnings import backend_warnings, fall_warning
from lbsync.engine.report.events import Notifier, describe, subject_of
from lbsync.engine.report.metrics import Tally
from lbsync.kube.access import ApiError
from lbsync.provider import Busy, ProviderError, Refused
from lbsync.util.phrases import join_first

log = structlog.get_logger()
MOST_ENTRIES = 20
BUG = "This is a bug in lbsync"
_BUSY_FOR_MINUTES = 70
"""Tries in a row, which are at most 10 s apart."""
_DONE = {
    Action.CREATE: EventReason.CREATED,
    Action.UPDATE: EventReason.UPDATED,
    Action.DELETE: EventReason.DELETED,
}
_Action = Literal["add", "remove", "hold"]
_NOTHING_YET = Status(health=None)


@dataclass(slots=True)
class Reported:
    """What has been said of one Service."""

    tally: Tally = field(default_factory=Tally)
    status: Status = _NOTHING_YET
    """Gathered anew in each turn."""
    logged: dict[str, int] = field(default_factory=dict)
    """A hash of what was last logged, by kind, so that nothing is logged twice."""


class Reporter:
    def __init__(self, events: Notifier, *, dry_run: bool) -> None:
        self.events = events
        self._dry_run = dry_run

    def begin(self, reported: Reported) -> None:
        reported.status = _NOTHING_YET

    def end(self, reported: Reported) -> None:
        if reported.tally.state is not reported.status.state:
            reported.tally = replace(reported.tally, state=reported.status.state)

    def warn(self, reported: Reported, service: Service, notices: Iterable[Notice]) -> None:
        """Also makes them part of the Service's status."""
        for notice in notices:
            self.events.warn(service, *notice)
            self.note(reported, notice)

    def note(self, reported: Reported, notice: Notice) -> None:
        """Part of the status, but worth no Event."""
        reported.status = replace(reported.status, notices=(*reported.status.notices, notice))

    def failure(self, reported: Reported, seen: Seen, error: Exception, in_a_row: int) -> bool:
        """Returns whether it is part of the status. One failure is no change of state."""
        message = str(error)
        if isinstance(error, Busy) and in_a_row < _BUSY_FOR_MINUTES:
            log.debug("balancer.busy", service=seen.service.key, message=message)
            return False
        if not isinstance(error, ProviderError | ApiError):
            where = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{BUG}: {type(error).__name__} in {where.name}, line {where.lineno}: {error}"
        reason = EventReason.REFUSED if isinstance(error, Refused) else EventReason.SYNC_FAILED
        notice = EventReason.DELETE_FAILED if seen.leaving else reason, message
        self.events.warn(seen.service, *notice)
        if lasts := in_a_row > 1 or isinstance(error, Refused):
            self.note(reported, notice)
        return lasts

    def balancer_diff(self, service: Service, action: Action, pool: str | None = None) -> None:
        about = {"pool": pool} if pool else {}
        log.info("balancer.diff", service=service.key, action=str(action), dry_run=self._dry_run, **about)
        if reason := _DONE.get(action):
            self.events.say(subject_of(service), "Normal", reason, f"{reason} the load balancer.")

    def orphan_deleted(self, owner: Owner) -> None:
        key = f"{owner.namespace}/{owner.name}"
        log.info("balancer.diff", service=key, action=str(Action.DELETE), dry_run=self._dry_run, orphan=True)

    def service_missing(self, service: Service) -> None:
        message = "It is gone, but was not seen to be deleted, so its load balancer is left as it is."
        log.warning("service.missing", service=service.key, uid=service.uid, message=message)

    def targets_changed(
        self, service: Service, plan: TargetPlan, add: Sequence[str], remove: Sequence[str]
    ) -> None:
        self._backends_diff(
            service, plan.changes(add), plan.changes(remove), len(add), len(remove), plan.causes
        )
        if plan.fall and remove:
            self.events.warn(service, *fall_warning(*plan.fall))

    def detached(self, service: Service, plan: Detach) -> None:
        if changes := plan.changes()[:MOST_ENTRIES]:
            causes = {each.target: explain_target(each.reason) for each in changes}
            self._backends_diff(service, [], changes, 0, len(plan.remove), causes)

    def drained(self, service: Service, nodes: Sequence[str]) -> None:
        if nodes:
            log.info("backends.drained", service=service.key, nodes=join_first(nodes))
            message = f"Finished draining {join_first(nodes)}."
            self.events.say(subject_of(service), "Normal", EventReason.DRAINED, message)

    def node_changed(self, rules: Rules, before: Node, node: Node) -> None:
        """One Event for each change of a node's standing, however many Services it affects."""
        standing = rules.standing(node)
        if standing is rules.standing(before):
            return
        action: _Action = (
            "add" if standing is Reason.ELIGIBLE else "hold" if standing is Reason.NOT_READY else "remove"
        )
        change = NodeChange(_now(), node.name, action, standing, explain_standing(rules, node))
        about = {"action": action, "reason": str(standing), "message": change.message}
        log.info("node.standing", node=node.name, dry_run=self._dry_run, **about)
        subject = Subject("Node", node.name, node.name)  # as the kubelet does, so `kubectl describe` finds it
        message = f"{standing}: {change.message}"
        self.events.changed(Event(subject, "Normal", EventReason.STANDING_CHANGED, message, (change,)))

    def predict(self, reported: Reported, service: Service, plan: Plan) -> None:
        """For a dry run: logs what the live reconciler would, each thing once."""
        self.warn(reported, service, plan.warnings)
        if _is_news(reported, "actions", tuple(plan.actions())):
            for action, pool in plan.actions():
                self.balancer_diff(service, action, pool)
        add, remove = plan.targets.add, plan.targets.remove
        if _is_news(reported, "diff", plan.observed and (add, remove, bool(plan.actions()))):
            if add or remove:
                self.targets_changed(service, plan.targets, add, remove)
            elif not plan.actions():
                log.info("backends.no_diff", service=service.key)
        if _is_news(reported, "detach", tuple(each.remove for each in plan.detach)):
            for each in plan.detach:
                self.detached(service, each)
        reported.tally = replace(reported.tally, differs=bool(add or remove or plan.actions()))

    def standing(self, reported: Reported, decision: Decision, observed: Observed, plan: TargetPlan) -> None:
        """Everything about a load balancer that is not a write."""
        held, service = plan.held, decision.service
        reported.tally = Tally(
            reported.tally.state,
            dict(decision.count_by_reason()),
            held,
            sum(decision.hosts[name].working for name in decision.stranded()),
            plan.health_count,
            plan.health is PoolHealth.NONE_HEALTHY,
            plan.failing,
        )
        kept = decision.kept_despite_leaving()
        reported.status = Status(
            reported.status.notices, plan.health, bool(held or decision.kept_for_health())
        )
        if _is_news(reported, "kept", frozenset(kept.items())):
            shown = [{"node": name, "reason": str(kept[name])} for name in sorted(kept)[:MOST_ENTRIES]]
            log.info("backends.kept", service=service.key, kept=shown, kept_count=len(kept))
        if _is_news(reported, "held", frozenset(held.items())):
            self._backends_held(service, plan)
        self.warn(reported, service, backend_warnings(decision, observed, plan))

    def idle(self, reported: Reported) -> None:
        """The Service has no load balancer that is kept in step."""
        reported.tally = Tally(reported.tally.state)
        reported.status = Status(reported.status.notices)

    def _backends_diff(
        self,
        service: Service,
        add: Sequence[Change],
        remove: Sequence[Change],
        add_count: int,
        remove_count: int,
        causes: Mapping[str, str],
    ) -> None:
        changes = _node_changes("add", add, causes) + _node_changes("remove", remove, causes)
        log.info(
            "backends.diff",
            service=service.key,
            dry_run=self._dry_run,
            add=to_builtins(add[:MOST_ENTRIES]),
            remove=to_builtins(remove[:MOST_ENTRIES]),
            add_count=add_count,
            remove_count=remove_count,
            causes={each.node: each.message for each in changes},
        )
        if changes:
            message = describe(changes, {"add": add_count, "remove": remove_count})
            self.events.changed(
                Event(subject_of(service), "Normal", EventReason.BACKENDS_CHANGED, message, changes)
            )

    def _backends_held(self, service: Service, plan: TargetPlan) -> None:
        shown, total = plan.changes(sorted(plan.held)), len(plan.held)
        changes = _node_changes("hold", shown, plan.causes)
        causes = {each.node: each.message for each in changes}
        about = {"held": to_builtins(shown), "held_count": total, "causes": causes, "dry_run": self._dry_run}
        log.info("backends.held", service=service.key, **about)
        message = describe(changes, {"hold": total})
        self.events.changed(Event(subject_of(service), "Normal", EventReason.BACKENDS_HELD, message, changes))


def _node_changes(
    action: _Action, changes: Sequence[Change], causes: Mapping[str, str]
) -> tuple[NodeChange, ...]:
    now = _now() if changes else ""
    return tuple(
        NodeChange(now, each.node, action, each.hold or each.reason, causes[each.target]) for each in changes
    )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _is_news(reported: Reported, kind: str, content: object) -> bool:
    """Whether this differs from the last of its kind. Being empty is never news."""
    if not content:
        reported.logged.pop(kind, None)
        return False
    before, reported.logged[kind] = reported.logged.get(kind), hash(content)
    return before != reported.logged[kind]
