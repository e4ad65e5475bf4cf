"""The running controller, as a command sees it: its Lease, and what it has published."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from lbsync.app.published.document import KEY, STALE_AFTER, TIMES, Published, decode
from lbsync.core.handover.balancers import BalancerTimes
from lbsync.kube.resources.leases import Lease
from lbsync.settings.groups import Settings
from lbsync.util.durations import format_age
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first, plural

_GOING_WITHOUT = "So this goes by its own flags and the defaults, and knows no load balancer's members."


class Controller(Struct, frozen=True):
    settings: Settings
    leases: Sequence[Lease] | None = None
    """None if they could not be read, and then `why_no_leases` says why."""
    why_no_leases: str = ""
    published: Published | None = None
    current: Published | None = None
    """The same, unless it is stale."""
    notes: tuple[str, ...] = ()

    @property
    def times(self) -> BalancerTimes | None:
        if not (self.published and set(TIMES) <= self.published.times.keys()):
            return None
        start, notice, stop = (self.published.times[name] for name in TIMES)
        return BalancerTimes(start=start, notice=notice, stop=stop, source="the provider")


def unheard(settings: Settings, why: str) -> Controller:
    consequence = "So this goes by its own flags and the defaults." if settings.provider else _GOING_WITHOUT
    return Controller(settings, notes=(f"{why}. {consequence}",))


def heard(
    settings: Settings, found: Mapping[str, Mapping[str, str]], leases: Sequence[Lease], now: float
) -> Controller:
    """`found` has the data of each ConfigMap of the right name, by namespace."""
    name = settings.scope.names.lease
    # Anyone can make a ConfigMap of that name in a namespace of their own, so only the Lease's counts.
    leading = {each.namespace for each in leases if each.is_held(now)} or {each.namespace for each in leases}
    places = sorted(leading.intersection(found) if leading else found)
    if not places:
        why = f"No controller has published the ConfigMap {name}: none has run, or only a dry run or 0.2"
        return unheard(settings, why)
    if len(places) > 1:
        why = f"{join_first(places)} each have a ConfigMap {name}; choose with --leader-elect-namespace"
        return unheard(settings, why)
    where = f"the ConfigMap {places[0]}/{name}"
    try:
        published = decode(found[places[0]].get(KEY, ""))
        merged = settings.over(published.settings)
    except (ValueError, InputError) as error:
        return unheard(settings, f"What the controller published in {where} is of no use: {error}")
    if (age := now - published.written_at) > STALE_AFTER:
        note = (
            f"The controller last wrote {where} {format_age(age)} ago. It is stale: only its settings count."
        )
        return Controller(merged, published=published, notes=(note,))
    cut = f"There was no room in {where} for {plural(published.left_out, 'Service')}; --provider reads those."
    return Controller(merged, published=published, current=published, notes=(cut,) * bool(published.left_out))
