"""PodDisruptionBudgets. A draining pod is still Ready, so lbsync must count it out itself."""

from lbsync.core.handover.facts import Held, is_going
from lbsync.core.handover.model import Budget
from lbsync.core.handover.serving import another_serves


def forbidding_budget(held: Held) -> Budget | None:
    """The budget that does not let the pod out of service now."""
    return next(
        (each for each in held.budgets if not has_spare_pod(held, each) or _is_used_up(held, each)), None
    )


def has_spare_pod(held: Held, budget: Budget) -> bool:
    """By the pods themselves, since a budget's status may be behind them."""
    others = [pod for pod in held.other_pods() if pod.alive and budget.covers(pod)]
    staying = sum(pod.working and not is_going(pod) for pod in others)
    if held.mark.isolation and not any(another_serves(held, each) for each in held.services):
        staying = min(staying, (budget.expected or len(others) or 1) - 1)  # a surge in vain opens no budget
    return staying >= budget.must_stay(len(others) + 1)


def _is_used_up(held: Held, budget: Budget) -> bool:
    going = sum(pod.working and is_going(pod) and budget.covers(pod) for pod in held.other_pods())
    return budget.allowed is not None and budget.allowed <= going
