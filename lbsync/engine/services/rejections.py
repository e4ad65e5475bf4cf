"""Finding the targets that a provider rejects, so that the others are still added."""

import math
import random
from collections.abc import Sequence

from lbsync.core.model.events import EventReason
from lbsync.core.model.target_set import EMPTY, Ids
from lbsync.core.plan.plan import TargetPlan
from lbsync.engine.services.progress import Progress
from lbsync.engine.services.state import Rejections, Retry
from lbsync.engine.services.turn import Turn
from lbsync.provider import TargetRejected
from lbsync.util.backoff import backoff
from lbsync.util.phrases import join_first

_MOST_MISSES = 16
"""Enough to halve any batch down to one target. After that, the provider seems to reject everything."""


class RejectedAdds:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._state, self._most = turn, turn.state, math.inf
        state = turn.state
        if state.rejections.targets and turn.read.clock() >= state.rejections.retry.at:
            state.rejections = Rejections(retry=state.rejections.retry)

    def next_batch(self, add: Sequence[str]) -> Sequence[str]:
        if len(add) <= self._most:
            return add
        # A retry starts elsewhere, so that a long run of rejected targets cannot starve the rest.
        start = random.randrange(len(add)) if self._state.rejections.retry.failures > 1 else 0
        return [*add[start:], *add[:start]][: int(self._most)]

    def succeeded(self, add: Sequence[str]) -> None:
        self._most *= 2
        if add:
            self._state.rejections.misses = 0

    def failed(self, add: Sequence[str], error: TargetRejected) -> None:
        rejections = self._state.rejections
        rejections.misses += len(error.ids) <= 1
        rejections.message = str(error)
        if culprits := error.ids.intersection(add) or (frozenset(add) if len(add) == 1 else EMPTY):
            self._set_aside(culprits)
        else:
            self._most = len(add) // 2

    def given_up(self, plan: TargetPlan) -> Ids:
        """The adds that wait for the next retry without being tried."""
        if self._state.rejections.misses < _MOST_MISSES or not plan.add:
            return EMPTY
        self._set_aside(frozenset(plan.add))
        return frozenset(plan.add)

    def report(self) -> Progress:
        rejections = self._state.rejections
        if not rejections.targets:
            rejections.retry, rejections.misses = Retry(), 0
            return Progress()
        names = sorted(self._turn.read.cluster.nodes.names_behind(*rejections.targets))
        which = join_first(names or rejections.targets)
        message = f"The provider rejected {which}; the others are still synced: {rejections.message}"
        self._turn.warn((EventReason.TARGET_REJECTED, message))
        return Progress(rejections.retry.at)

    def _set_aside(self, targets: Ids) -> None:
        rejections = self._state.rejections
        if not rejections.targets:
            failures = rejections.retry.failures + 1
            rejections.retry = Retry(failures, self._turn.read.clock() + backoff(failures, first=5, most=300))
        rejections.targets |= targets
