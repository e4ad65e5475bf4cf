"""Planning for a load balancer that limits its targets."""

from lbsync.core.model.target_set import Ids
from lbsync.core.plan.difference import Difference


def what_fits(difference: Difference) -> tuple[list[str], list[str]]:
    """The adds that there is room for, and the rest."""
    decision, observed, wanted = difference.decision, difference.observed, difference.wanted
    if observed.limit is None:
        return sorted(wanted), []
    room = max(0, observed.limit - len(observed.members))
    new = sorted(
        wanted - observed.partial,
        key=lambda t: (not decision.is_working_host(t), not decision.is_host(t), t),
    )
    return sorted([*new[:room], *(wanted & observed.partial)]), new[room:]


def make_room(difference: Difference, waiting: list[str], due: Ids) -> Ids:
    """A full load balancer must remove first. It gives up its least useful members, and never all."""
    decision, surplus, serves = difference.decision, difference.surplus, difference.decision.serves
    useless = [
        target for target in sorted(surplus) if not (difference.carries_traffic(target) or serves(target))
    ]
    useful = sorted(surplus.difference(useless), key=lambda target: (serves(target), target))
    if difference.any_survives and (due or useless or not difference.only_a_newcomer_works()):
        if due:
            return due
        if decision.service.local:
            return frozenset(useless[: sum(map(decision.is_host, waiting))])
        # A hold that waits for healthy members cannot end unless the newcomers get the dead ones' places.
        failing = [target for target in useless + useful if difference.is_unhealthy(target)]
        return frozenset(failing[: len(waiting)])
    if difference.any_survives:
        # The old host must serve until the new one does, so a member that serves nothing makes way.
        idle = (target for target in decision.targets if target not in difference.missing)
        return frozenset([min(idle, key=lambda target: (decision.is_host(target), target))])
    count = min(len(waiting), len(surplus) // 2)
    return frozenset((useless + useful)[:count] or useless)
