"""The adapter itself."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Capabilities,
    ConfigError,
    HealthCheck,
    Machine,
    Owner,
    Provider,
    ProviderError,
    Refused,
    Target,
)
from lbsync_providers._kit.annotations import Annotations
from lbsync_providers._kit.errors import ignoring, one_line, raising, unless_refused
from lbsync_providers._kit.exposure import CLOSE_IF_INTERNAL, with_exposure
from lbsync_providers._kit.http import WRONG_ENDPOINT
from lbsync_providers._kit.membership import State, classify
from lbsync_providers._kit.ownership import (
    identity_labels,
    instance_labels,
    owners_in,
    recorded_owner,
    require_known_format,
)
from lbsync_providers._kit.resources import Json, holds
from lbsync_providers.hetzner import targets
from lbsync_providers.hetzner.api import Api
from lbsync_providers.hetzner.desired import (
    PREFIX,
    Desired,
    Step,
    asks_internal,
    closing,
    ingress,
    marks,
)
from lbsync_providers.hetzner.model import LoadBalancer, Location, Named
from lbsync_providers.hetzner.options import DEFAULTS, read_options

_CCM_LABEL = "hcloud-ccm/service-uid"
_SHARED = (
    f"The load balancer has the label {_CCM_LABEL}, so Hetzner's controller may undo lbsync's changes; "
    "turn off its load balancer support, then remove the label."
)
_NAME_TAKEN = (
    f"hetzner: another load balancer has the name in {PREFIX}name; choose another name, or use that load "
    "balancer with lbsync.io/attach"
)


class HetznerProvider(Provider):
    # A project gets 3,600 requests an hour, which its other tools need too. This takes at most 2,100.
    capabilities = Capabilities(
        attach=True,
        annotation_prefixes=(PREFIX,),
        batch_size=1,
        rate=0.5,
        burst=300,
        health_poll=10,
        start_seconds=30,
        notice_seconds=20,
        stop_seconds=10,  # Hetzner does not say
        traffic_before_check=True,
    )

    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = read_options(options)
        self._defaults = {name: self._options.text(name) for name in DEFAULTS}
        self._api = Api(self._options)
        self._network: int | None = None
        self._seen: dict[str | tuple[str, str, str], LoadBalancer] = {}
        self._created: dict[tuple[str, str, str], int] = {}

    async def open(self) -> None:
        fix = f"check the endpoint, {self._api.endpoint}"
        with raising(lambda why: ConfigError(f"{why}; {fix}"), WRONG_ENDPOINT, "not_found"):
            await self._api.request("GET", "load_balancers", per_page=1)
        await self._look_up("type", "load_balancer_types")
        await self._look_up("location", "locations")
        self._network = await self._look_up("network", "networks")
        if zone := self._options.text("network-zone"):
            zones = {location.network_zone for location in await self._api.list("locations", list[Location])}
            self._options.choice("network-zone", sorted(zones), zone)

    async def close(self) -> None:
        await self._api.close()

    def target(self, machine: Machine) -> Target | None:
        return targets.target_for(machine)

    def pools(self, attach: str) -> Sequence[str]:
        if not (number := re.fullmatch("0*([1-9][0-9]{0,17})", attach.strip())):
            raise Refused(
                f"{one_line(attach, 60)!r} is not the numeric ID of one Hetzner load balancer; "
                "`hcloud load-balancer list` shows it"
            )
        return (number[1],)

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        balancer = await self._find(spec)
        return self._describe(balancer, spec) if balancer else None

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        balancer = await self._find(spec)
        if balancer and not holds(balancer.labels, marks(spec)):
            balancer.labels |= marks(spec)
            await self._api.request("PUT", f"load_balancers/{balancer.id}", {"labels": balancer.labels})
        try:
            return self._describe(await self._build(spec, balancer), spec)
        except Refused as refusal:
            # The steps before the refusal may have changed it.
            balancer = await self._find(spec) if asks_internal(spec) else None
            if not (balancer and balancer.public_net.enabled):
                raise
            if closed := holds(balancer.labels, CLOSE_IF_INTERNAL):
                await self._take(closing(balancer), balancer)
            raise with_exposure(refusal, closed=closed) from None

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        balancer = self._seen.get(_key(spec)) or await self._require(spec)
        writer = targets.Targets(self._api, balancer, self._private_targets(spec), owned=not spec.attach)
        for target in add:
            await writer.add(target.id)
        for target in remove:
            await writer.remove(target.id)

    async def delete(self, owner: Owner) -> None:
        self._seen.pop(owner.identity, None)
        found = await self._owned_by(owner)
        for balancer in found:
            if balancer.protection.get("delete"):
                raise Refused(
                    f"hetzner: load balancer {balancer.id} is protected; to let it go, run: "
                    f"hcloud load-balancer disable-protection {balancer.id} delete"
                )
            await self._delete(balancer.id)
        # Reads may not show a new one yet. One that they show with other labels has been given away.
        if (created := self._created.get(owner.identity)) and all(each.id != created for each in found):
            unlisted = await self._api.get(f"load_balancers/{created}", "load_balancer", LoadBalancer)
            if unlisted is None or holds(unlisted.labels, identity_labels(owner)):
                await self._delete(created)
        self._created.pop(owner.identity, None)

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        found = await self._labelled(instance_labels(cluster, class_name))
        return owners_in((recorded_owner(b.labels, cluster, class_name) for b in found), cluster, class_name)

    async def _delete(self, balancer_id: int) -> None:
        with ignoring("not_found"):
            await self._api.request("DELETE", f"load_balancers/{balancer_id}")

    async def _build(self, spec: BalancerSpec, balancer: LoadBalancer | None) -> LoadBalancer:
        desired = Desired(spec, self._defaults, self._network)
        if balancer and desired.is_met_by(balancer):
            return balancer
        # Hetzner's own controller adopts by name, which would let a tenant take any load balancer.
        with raising(lambda why: Refused(_NAME_TAKEN if desired.name else why), "uniqueness_error"):
            if balancer is None:
                self._created[spec.owner.identity], building = await self._api.create(desired.creation())
                await self._api.finish(building)
            else:
                await self._take(desired.steps(balancer), balancer)
                if desired.name not in ("", balancer.name):
                    await self._api.request("PUT", f"load_balancers/{balancer.id}", {"name": desired.name})
        return await self._require(spec)

    async def _take(self, steps: Iterable[Step], balancer: LoadBalancer) -> None:
        for step in steps:
            await self._api.act(f"load_balancers/{balancer.id}/actions/{step.action}", step.body)

    async def _look_up(self, option: str, collection: str) -> int | None:
        if not (wanted := self._options.text(option)):
            return None
        items = await self._api.list(collection, list[Named])
        if found := [item.id for item in items if item.is_called(wanted)]:
            return found[0]
        names = one_line(", ".join(item.name for item in items)) or "none"
        raise self._options.invalid(option, f"there is no {wanted!r}; this project has: {names}")

    async def _find(self, spec: BalancerSpec) -> LoadBalancer | None:
        self._seen.pop(_key(spec), None)
        if spec.attach:
            path = f"load_balancers/{self.pools(spec.attach)[0]}"
            balancer = await self._api.get(path, "load_balancer", LoadBalancer)
        else:
            balancer = min(await self._owned_by(spec.owner), key=lambda found: found.id, default=None)
        if balancer:
            self._seen[_key(spec)] = balancer
        return balancer

    async def _require(self, spec: BalancerSpec) -> LoadBalancer:
        if balancer := await self._find(spec):
            return balancer
        raise ProviderError(f"hetzner: load balancer {spec.attach or 'of this Service'} does not exist")

    async def _owned_by(self, owner: Owner) -> list[LoadBalancer]:
        found = await self._labelled(identity_labels(owner))
        for balancer in found:
            require_known_format(balancer.labels, f"hetzner: load balancer {balancer.id}")
        return found

    async def _labelled(self, labels: dict[str, str]) -> list[LoadBalancer]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        found = await self._api.list("load_balancers", list[LoadBalancer], label_selector=selector)
        return [balancer for balancer in found if holds(balancer.labels, labels)]

    def _desired(self, spec: BalancerSpec) -> Desired | None:
        """None if `ensure` would refuse the Service."""
        return unless_refused(lambda: Desired(spec, self._defaults, self._network))

    def _private_targets(self, spec: BalancerSpec) -> bool | None:
        """None if nothing valid says so: then no target is moved, and new ones follow the others."""
        if spec.attach:  # it may be on another network, or none, so the options do not speak for it
            return unless_refused(lambda: Annotations(PREFIX, spec.annotations).flag("use-private-ip"))
        desired = self._desired(spec)
        return desired.private_targets if desired else None

    def _describe(self, balancer: LoadBalancer, spec: BalancerSpec) -> Balancer:
        private = self._private_targets(spec)
        states = {
            id_: State.OUTDATED if targets.is_misrouted(member, private) else State.SERVING
            for id_, member in targets.members(balancer)
        }
        warnings: list[str] = []
        if twice := targets.selected_twice(balancer):
            warnings.append(f"target {twice[0]} stays when lbsync removes it; narrow that label selector")
        node_ports = {listener.node_port for listener in spec.listeners}
        ours = [s for s in balancer.services if not spec.attach or s["destination_port"] in node_ports]
        seen = replace(
            classify([states], health=targets.health(balancer, (s["listen_port"] for s in ours))),
            owner=recorded_owner(balancer.labels, spec.owner.cluster, spec.owner.class_name),
            target_limit=balancer.load_balancer_type.max_targets,
        )
        if spec.attach:
            checks = list(dict.fromkeys(map(_health_check, ours)))
            if spec.listeners and not ours:
                ports = ", ".join(map(str, sorted(node_ports)))
                warnings.append(f"none of its services leads to a node port of the Service ({ports})")
            hazards = {"shared-pool": _SHARED} if _CCM_LABEL in balancer.labels else {}
            return replace(seen, health_checks=checks, warnings=warnings, hazards=hazards)
        desired = self._desired(spec)
        return replace(
            seen,
            configured=desired is not None and desired.is_met_by(balancer),
            ingress=ingress(balancer, Annotations(PREFIX, spec.annotations, self._defaults)),
            warnings=[*warnings, *(desired.warnings(balancer) if desired else ())],
        )


def _key(spec: BalancerSpec) -> str | tuple[str, str, str]:
    return spec.attach or spec.owner.identity


def _health_check(service: Json) -> HealthCheck:
    check = service["health_check"]
    if check["protocol"] != "http":
        return HealthCheck(check["port"], "")
    http = check["http"]
    return HealthCheck(check["port"], http.get("path") or "/", "HTTPS" if http.get("tls") else "HTTP")
