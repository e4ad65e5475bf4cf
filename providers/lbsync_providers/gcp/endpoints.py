"""The members of zonal network endpoint groups. A target's ID is ZONE/INSTANCE."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from lbsync.provider import (
    Balancer,
    ConfigError,
    Health,
    Machine,
    ProviderError,
    Target,
    TargetRejected,
    Throttled,
)
from lbsync_providers._kit.errors import ApiError, ignoring, raising
from lbsync_providers._kit.membership import State, classify
from lbsync_providers._kit.polling import Patience
from lbsync_providers._kit.resources import Json
from lbsync_providers.gcp.api import Api, Operation, name_of, path_of
from lbsync_providers.gcp.options import NAME, GcpOptions

_FORGET_AFTER = 2 * 3600  # twice the longest drain


class _Report(Struct, rename="camel"):
    health_state: str = "UNKNOWN"
    backend_service: dict[str, str] = {}


class _Instance(Struct):
    instance: str


class _Endpoint(Struct, rename="camel"):
    network_endpoint: _Instance
    healths: list[_Report] = []


class _Detach(Struct):
    operation: Operation
    instances: set[str]


class _Group(Struct):
    """What Google's list of a group does not say.

    An endpoint stays listed while it drains, and shows as DRAINING only while its check passes.
    """

    detaches: list[_Detach] = []
    unsure: set[str] = set()
    """Unhealthy at the first read, while another process's drain ran. Attaching it again settles that."""
    states: dict[str, State] | None = None
    """By instance, as last read."""
    failing: bool = False
    used: float = 0

    def leaving(self) -> set[str]:
        return {name for detach in self.detaches for name in detach.instances}


def target_for(machine: Machine, options: GcpOptions) -> Target | None:
    form = f"gce://{re.escape(options.project)}/({options.region}-[-a-z0-9]{{1,20}}/{NAME})"
    found = re.fullmatch(form, machine.provider_id)
    return Target(found[1], machine.name, machine.provider_id) if found and machine.family == "IPv4" else None


def groups_of(service: Json) -> list[str]:
    """The paths of a backend service's zonal endpoint groups, with those for failover last."""
    backends = sorted(service.get("backends", ()), key=lambda backend: bool(backend.get("failover")))
    paths = (path_of(backend["group"]) for backend in backends)
    return [path for path in paths if path.split("/")[2::2] == ["zones", "networkEndpointGroups"]]


def zone_of(group: str) -> str:
    return group.split("/")[3]


class Endpoints:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._groups: dict[str, _Group] = {}

    async def read(self, service: Json, groups: Sequence[str]) -> Balancer:
        """The targets and their health. A zone that fails counts as last read, so that the others go on."""
        states: dict[str, State] = {}
        reports: dict[str, list[str]] = {}
        warnings: list[str] = []
        failures: list[ProviderError] = []
        for group in groups:
            memory, zone, listed = self._memory(group), zone_of(group), {}
            try:
                warnings += await self._follow_detaches(memory)
                listed = await self._refresh(group, service["name"])
            except ProviderError as error:
                memory.failing = True
                failures.append(error)
                if memory.states is None or len(failures) == len(groups) or isinstance(error, Throttled):
                    raise
                warnings.append(f"zone {zone} cannot be read, so its members count as last read: {error}")
            leaving = memory.leaving()
            for name, state in (memory.states or {}).items():
                if state is State.DRAINING or name in leaving:
                    states.setdefault(f"{zone}/{name}", State.DRAINING)
                    continue
                states[f"{zone}/{name}"] = State.OUTDATED if name in memory.unsure else state
                if name in listed:
                    reports.setdefault(f"{zone}/{name}", []).extend(listed[name])
        # Where Google reports on some endpoints, one without a report has yet to pass its first check.
        health = {
            id_: Health.HEALTHY if set(found) == {"HEALTHY"} else Health.UNHEALTHY
            for id_, found in reports.items()
        }
        known = any(reports.values())
        seen = classify([states], health=[health] if known else ())
        return replace(seen, warnings=warnings, target_limit=_target_limit(service))

    async def add(self, groups: Sequence[str], targets: Sequence[Target]) -> None:
        first = {zone_of(group): group for group in reversed(groups)}
        if homeless := [target.id for target in targets if target.id.partition("/")[0] not in first]:
            zone = homeless[0].partition("/")[0]
            raise TargetRejected(f"gcp: the backend service has no endpoint group in {zone}", homeless)
        patience = Patience()
        for group in self._failing_last(first.values()):
            if names := _instances(targets, zone_of(group)):
                patience.begin_change("gcp")
                await self._attach(group, names, patience)
                self._memory(group).unsure -= names

    async def remove(self, groups: Sequence[str], targets: Sequence[Target]) -> None:
        for group in self._failing_last(groups):
            if names := _instances(targets, zone_of(group)):
                await self._detach(group, names)

    def _memory(self, group: str) -> _Group:
        if group not in self._groups:  # a time to drop those that no Service reads any more
            oldest = monotonic() - _FORGET_AFTER
            self._groups = {path: it for path, it in self._groups.items() if it.used > oldest}
        memory = self._groups.setdefault(group, _Group())
        memory.used = monotonic()
        return memory

    def _failing_last(self, groups: Iterable[str]) -> list[str]:
        return sorted(groups, key=lambda group: self._memory(group).failing)

    async def _refresh(self, group: str, service: str) -> dict[str, list[str]]:
        memory, listed = self._memory(group), await self._list(group, service)
        unhealthy = {name for name, found in listed.items() if "UNHEALTHY" in found}
        if memory.states is None and unhealthy and await self._may_be_draining(group):
            memory.unsure = unhealthy
        memory.states = {n: State.DRAINING if "DRAINING" in it else State.SERVING for n, it in listed.items()}
        memory.unsure &= unhealthy
        memory.failing = False
        return listed

    async def _may_be_draining(self, group: str) -> bool:
        operations = f"{group.rsplit('/', 2)[0]}/operations"
        try:
            running = await self._api.list(operations, Operation, filter="status ne DONE")
        except ConfigError:  # the role does not let it know
            return True
        return any(operation.target_link.endswith(group) for operation in running)

    async def _attach(self, group: str, names: set[str], patience: Patience) -> None:
        memory = self._memory(group)

        async def attach(some: set[str]) -> None:
            await self._api.begin(group, "POST", f"{group}/attachNetworkEndpoints", _body(some))
            for detach in memory.detaches:  # attaching cancels a drain
                detach.instances -= some
            await self._api.finish(group, patience)
            if memory.states is not None:
                memory.states |= dict.fromkeys(some, State.SERVING)

        async def absent() -> set[str]:
            return names - (await self._not_draining(group) - memory.leaving())

        def rejected(why: str) -> TargetRejected:
            named = names.intersection(re.findall(r"(?:instances/|')([-a-z0-9]+)(?![-\w/.])", why))
            return TargetRejected(why, (f"{zone_of(group)}/{name}" for name in named))

        with ignoring(400, 404):  # an earlier attach's fault, which comes again if it concerns these
            await self._api.finish(group, patience)
        with raising(rejected, 400, 404):
            await _send_what_is_needed(attach, names, absent)

    async def _detach(self, group: str, names: set[str]) -> None:
        async def detach(some: set[str]) -> None:
            # The operation lasts as long as the drain, so later reads follow it.
            operation = await self._api.start("POST", f"{group}/detachNetworkEndpoints", _body(some))
            if failure := operation.failure():
                raise failure
            self._memory(group).detaches.append(_Detach(operation, set(some)))

        async def present() -> set[str]:
            return names & await self._not_draining(group)

        await _send_what_is_needed(detach, names, present)

    async def _follow_detaches(self, memory: _Group) -> list[str]:
        warnings = []
        for detach in list(memory.detaches):
            found = await self._api.look(detach.operation) if detach.operation.running else None
            if found and found.running:
                continue
            if detach in memory.detaches:
                memory.detaches.remove(detach)
            if found and detach.instances and (failure := found.failure()):
                warnings.append(f"a removal failed, and lbsync tries it again: {failure}")
        return warnings

    async def _not_draining(self, group: str) -> set[str]:
        return {name for name, found in (await self._list(group)).items() if "DRAINING" not in found}

    async def _list(self, group: str, service: str = "") -> dict[str, list[str]]:
        """Each instance's health states. A group may be in several backend services, with a check each."""
        found = await self._api.list(f"{group}/listNetworkEndpoints", _Endpoint, {"healthStatus": "SHOW"})
        return {
            name_of(endpoint.network_endpoint.instance): [
                report.health_state
                for report in endpoint.healths
                if not service or name_of(report.backend_service.get("backendService", service)) == service
            ]
            for endpoint in found
        }


async def _send_what_is_needed(
    send: Callable[[set[str]], Awaitable[None]], names: set[str], needed: Callable[[], Awaitable[set[str]]]
) -> None:
    """Writes first, because a read may lag. Google may refuse a batch of which a part is already done."""
    try:
        await send(names)
    except ApiError as error:
        if error.status not in (400, 404) or (rest := await needed()) == names:
            raise
        if rest:
            await send(rest)


def _target_limit(service: Json) -> int:
    """Where Google's own controller stops."""
    subsets = service.get("subsetting", {}).get("policy", "NONE") != "NONE"
    return 250 if service.get("loadBalancingScheme") == "INTERNAL" and not subsets else 3000


def _instances(targets: Iterable[Target], zone: str) -> set[str]:
    return {name_of(target.id) for target in targets if target.id.startswith(f"{zone}/")}


def _body(names: Iterable[str]) -> Json:
    return {"networkEndpoints": [{"instance": name} for name in sorted(names)]}
