"""The running controller, as a command sees it: its Lease, and the ConfigMap of the same name."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from lbsync.app.published.document import KEY, STALE_AFTER, Published, decode
from lbsync.kube.access import ApiError
from lbsync.kube.client import ApiReader
from lbsync.kube.listing import get_one, list_all
from lbsync.kube.resources.base import Resource
from lbsync.kube.resources.config_maps import config_maps_in
from lbsync.kube.resources.leases import Lease, leases_in
from lbsync.settings.groups import Settings
from lbsync.util.durations import format_age
from lbsync.util.errors import InputError
from lbsync.util.phrases import join_first, plural

_CONFIG_MAPS: Resource[Any] = replace(
    config_maps_in(""), group_path="/api/v1", slim=lambda wire: (wire.metadata.namespace, wire.data or {})
)


class Controller(NamedTuple):
    settings: Settings
    leases: Sequence[Lease] | None
    published: Published | None
    notes: list[str]


async def find_controller(api: ApiReader, settings: Settings) -> Controller:
    leases, notes = None, []
    try:
        leases = await find_leases(api, settings)
    except ApiError as error:
        if not error.status:  # no other request would be answered either
            raise
        notes.append(f"The leader is unknown: {error}")
    try:
        found = await find_config_maps(api, settings)
        settings, published, lacking = heard(settings, found, leases or (), time.time())
        return Controller(settings, leases, published, notes + lacking)
    except ApiError as error:
        why = f"What the controller publishes cannot be read: {error}"
    except ValueError as error:
        why = str(error)
    blind = "" if settings.provider else ", and knows no load balancer's members"
    notes.append(f"{why}. So this goes by its own flags and the defaults{blind}.")
    return Controller(settings, leases, None, notes)


async def find_leases(api: ApiReader, settings: Settings) -> list[Lease]:
    """There is one for each namespace that a controller of this class has led from. Raises ApiError."""
    name = settings.scope.names.lease
    if namespace := settings.own_namespace:
        lease = await get_one(api, leases_in(namespace), name)
        return [lease] if lease else []
    try:  # RBAC allows a list by name to a role that is limited to that name
        return (await list_all(api, leases_in(""), selectors={"fieldSelector": f"metadata.name={name}"}))[0]
    except ApiError as error:
        if error.status != 403:
            raise
        raise ApiError(f"{error}; or say where the Lease is with --leader-elect-namespace", 403) from None


async def find_config_maps(api: ApiReader, settings: Settings) -> dict[str, Mapping[str, str]]:
    """The data of each one, by namespace. Raises ApiError."""
    name = settings.scope.names.lease
    if namespace := settings.own_namespace:
        data = await get_one(api, config_maps_in(namespace), name)
        return {} if data is None else {namespace: data}
    return dict((await list_all(api, _CONFIG_MAPS, selectors={"fieldSelector": f"metadata.name={name}"}))[0])


def heard(
    settings: Settings, found: Mapping[str, Mapping[str, str]], leases: Sequence[Lease], now: float
) -> tuple[Settings, Published, list[str]]:
    """With notes on what the document lacks. Raises ValueError if none of `found` is of use."""
    namespace = _trusted_namespace(settings, found, leases, now)
    where = f"the ConfigMap {namespace}/{settings.scope.names.lease}"
    try:
        published = decode(found[namespace].get(KEY, ""))
        settings = settings.over(published.settings)
    except (ValueError, InputError) as error:
        raise ValueError(f"What the controller published in {where} is of no use: {error}") from None
    if (age := now - published.written_at) > STALE_AFTER:
        stale = f"The controller last wrote {where} {format_age(age)} ago. It is stale"
        return settings, replace(published, pools={}), [f"{stale}: only its settings count."]
    cut = f"There was no room in {where} for {plural(published.left_out, 'Service')}; --provider reads those."
    return settings, published, [cut] if published.left_out else []


def _trusted_namespace(
    settings: Settings, found: Mapping[str, object], leases: Sequence[Lease], now: float
) -> str:
    """A tenant can make a ConfigMap of that name in their own namespace, so finding one is not enough."""
    name = settings.scope.names.lease
    leading = {each.namespace for each in leases if each.is_held(now)} or {each.namespace for each in leases}
    places = sorted(found.keys() & (leading or {settings.own_namespace or "kube-system"}))
    if len(places) > 1:
        raise ValueError(
            f"{join_first(places)} each have a ConfigMap {name}; choose with --leader-elect-namespace"
        )
    if places:
        return places[0]
    if found and not leading:
        raise ValueError(
            f"Anyone could have made the ConfigMap {name} in {join_first(sorted(found))}, as no Lease was "
            "found beside it; name the controller's namespace with --leader-elect-namespace"
        )
    raise ValueError(
        f"No controller has published the ConfigMap {name}: none has run, or only a dry run or 0.2"
    )
