"""Reading, building and deleting the load balancers that lbsync owns."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

from msgspec.structs import replace

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Busy,
    ConfigError,
    Ingress,
    Owner,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
)
from lbsync_providers._kit.cache import Cache
from lbsync_providers._kit.errors import ApiError, ignoring, unless_refused
from lbsync_providers._kit.ownership import belongs_to, owners_in
from lbsync_providers._kit.polling import Patience
from lbsync_providers._kit.resources import Json
from lbsync_providers.gcp.api import Api, link, name_of, path_of
from lbsync_providers.gcp.desired import PREFIX, SHARED, TIER, Desired, Step, despite
from lbsync_providers.gcp.endpoints import Endpoints, groups_of, zone_of
from lbsync_providers.gcp.options import GcpOptions
from lbsync_providers.gcp.stack import Paths, Stack, description, owner_of, record_of, rules_of

_NEEDS_SUBNETWORK = "gcp: owned load balancers need the provider option subnetwork"


class Owned:
    def __init__(self, api: Api, members: Endpoints, options: GcpOptions) -> None:
        self._api, self._members, self._options = api, members, options
        self._cache: Cache[Stack] = Cache()

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        with self._cache.forgetting_on_failure(spec.owner):
            if trusted := self._cache.trusted(spec):
                paths, zones = self._paths(spec.owner), self._options.zones or self._options.region_zones
                if len(_own_groups(trusted[paths.service], paths)) < len(zones):  # any replica may add one
                    trusted[paths.service] = await self._api.get(paths.service) or trusted[paths.service]
                return await self._describe(spec, trusted)
            stack = await self._read(spec.owner)
            return await self._keep(spec, stack) if stack else None

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        if not self._options.subnetwork:
            raise Refused(f"{_NEEDS_SUBNETWORK}; set it, or use lbsync.io/attach")
        paths, patience = self._paths(spec.owner), Patience()
        self._cache.forget(spec.owner)
        await self._api.finish(paths.name, patience)
        stack = await self._read(spec.owner)
        try:
            desired = Desired(spec, self._options, stack)
            if desired.borrowed_ip and desired.next_step():
                await self._require_usable(desired, desired.borrowed_ip, stack)
        except Refused as refusal:
            steps, explained = despite(refusal, spec, paths, stack)
            for closing in steps:
                await self._take(closing, paths, patience)
            raise explained from None
        taken: list[Step] = []
        while step := desired.next_step():
            if step.method == "GET":
                raise Busy(f"gcp: {step.path} is not ready yet", retry_after=1)
            if step in taken:
                raise ProviderError(f"gcp: {step.path} does not show the change that was just made")
            taken.append(step)
            await self._take(step, paths, patience)
            stack.pop(step.path, None)
            if step.method != "DELETE" and (found := await self._api.get(step.path)):
                stack[step.path] = found
        return await self._keep(spec, stack)

    async def groups(self, owner: Owner, add: Sequence[Target]) -> Sequence[str]:
        """Makes any that `add` needs. A zone has none until its first node, so its outage is harmless."""
        paths, options = self._paths(owner), self._options
        if not (service := await self._api.get(paths.service)):
            if await self._api.get(paths.check):
                raise Busy("gcp: the load balancer is still being built", retry_after=5)
            raise ProviderError("gcp: the load balancer of this Service does not exist")
        _require_owner(owner, service)
        listed = _own_groups(service, paths)
        zones = {target.id.partition("/")[0] for target in add}
        wanted = {paths.groups[zone] for zone in options.zones or options.region_zones if zone in zones}
        if missing := sorted(wanted.difference(listed)) if options.subnetwork else []:
            await self._add_groups(owner, service, missing, add)
        return listed + missing

    async def delete(self, owner: Owner) -> None:
        paths, patience = self._paths(owner), Patience()
        self._cache.forget(owner)
        if not self._options.subnetwork:  # nothing is made without it, and the role may not allow deleting
            if await self._api.get(paths.check):
                raise Refused(f"{_NEEDS_SUBNETWORK}; set it again, so that {paths.name} can be deleted")
            return
        with ignoring(404):
            await self._api.finish(paths.name, patience, only="delete")
        # The health check is made first and deleted last, so that any remains can be found through it.
        rest = (paths.service, *paths.groups.values(), *paths.firewalls, paths.address, paths.check)
        found: dict[str, Json | None] = dict(await self._rules(paths))
        for path in rest:
            with self._unless_forbidden(path, paths):
                found[path] = await self._api.get(path)
        # A read that lags shows nothing, so only another owner's record spares a name from deletion.
        for path in [path for path, it in found.items() if not it or belongs_to(owner, record_of(it))]:
            if found[path]:
                patience.begin_change("gcp")
            with ignoring(404), self._unless_forbidden(path, paths):
                await self._api.begin(paths.name, "DELETE", path)
                await self._api.finish(paths.name, patience)

    async def owners(self, cluster: str, class_name: str) -> Sequence[Owner]:
        checks = await self._api.list(f"{self._options.regional}/healthChecks", dict)
        owners = ((owner_of(check), check.get("name")) for check in checks)
        return owners_in((o for o, name in owners if o and self._paths(o).name == name), cluster, class_name)

    def _paths(self, owner: Owner) -> Paths:
        return Paths(owner, self._options)

    def _unless_forbidden(self, path: str, paths: Paths) -> AbstractContextManager[None]:
        """With firewall=false, rules from before it was set may remain, but the role need not cover them."""
        optional = path in paths.firewalls and not self._options.firewall
        return suppress(ConfigError) if optional else nullcontext()

    async def _take(self, step: Step, paths: Paths, patience: Patience) -> None:
        patience.begin_change("gcp")
        url = step.path.rpartition("/")[0] if step.method == "POST" else step.path
        await self._api.begin(paths.name, step.method, url, step.body)
        await self._api.finish(paths.name, patience)

    async def _add_groups(
        self, owner: Owner, service: Json, groups: Sequence[str], add: Sequence[Target]
    ) -> None:
        paths, patience = self._paths(owner), Patience()
        await self._api.finish(paths.name, patience)
        body = {"name": paths.name, "description": description(owner), "networkEndpointType": "GCE_VM_IP"}
        body |= {"network": link(self._options.network), "subnetwork": link(self._options.subnetwork)}
        for group in groups:
            try:
                if found := await self._api.get(group):
                    _require_owner(owner, found)
                else:
                    await self._take(Step("POST", group, body), paths, patience)
            except ApiError as error:  # so that the other zones still get their nodes
                stuck = (target.id for target in add if target.id.startswith(f"{zone_of(group)}/"))
                raise TargetRejected(str(error), stuck) from None
        added = [{"group": link(group), "balancingMode": "CONNECTION"} for group in groups]
        change = {"backends": [*service.get("backends", ()), *added], "fingerprint": service["fingerprint"]}
        await self._take(Step("PATCH", paths.service, change), paths, patience)

    async def _read(self, owner: Owner) -> Stack:
        paths, stack = self._paths(owner), Stack()
        if not self._options.subnetwork and not await self._api.get(paths.check):
            return stack  # a role for attaching may not read the rest
        firewalls = paths.firewalls if self._options.firewall and self._options.subnetwork else ()
        for path in (paths.check, paths.address, *firewalls, paths.service):
            if found := await self._api.get(path):
                stack[path] = found
        if service := stack.get(paths.service):
            _require_owner(owner, service)
        return stack | await self._rules(paths)

    async def _rules(self, paths: Paths) -> Stack:
        rules = await self._api.list(paths.rules, Json, filter=f"name eq {paths.name}-.*")
        return {f"{paths.rules}/{it['name']}": it for it in rules if it["name"].startswith(paths.name)}

    async def _require_usable(self, desired: Desired, ip: str, stack: Stack) -> None:
        """Asked before any step, because the rules on the old address are deleted first."""
        addresses = await self._api.list(f"{self._options.regional}/addresses", dict)
        if not (found := next((each for each in addresses if each.get("address") == ip), None)):
            why = f"is not reserved in {self._options.region}; `gcloud compute addresses create` does that"
        elif owner_of(found):
            why = "was reserved by lbsync for another Service"
        elif users := [user for user in map(path_of, found.get("users", ())) if user not in stack]:
            why = f"is in use by {name_of(users[0])}"
        elif (kind := found.get("addressType", "EXTERNAL")) != desired.scheme:
            why = f"is {kind.title()}; set {PREFIX}load-balancer-type to that"
        elif (tier := found.get("networkTier", "PREMIUM")) != desired.tier:
            why = f"is in the {tier.title()} tier; set {TIER} to that"
        elif kind == "INTERNAL" and path_of(found.get("subnetwork", "")) != self._options.subnetwork:
            why = f"is not in the subnetwork {name_of(self._options.subnetwork)}"
        elif kind == "INTERNAL" and desired.rule_count(ip) > 1 and found.get("purpose") != SHARED:
            why = f"needs the purpose {SHARED}, to carry several forwarding rules"
        else:
            return
        raise Refused(f"gcp: loadBalancerIP {ip} {why}")

    async def _keep(self, spec: BalancerSpec, stack: Stack) -> Balancer:
        balancer = await self._describe(spec, stack)
        self._cache.keep(spec, stack, settled=balancer.configured)
        return balancer

    async def _describe(self, spec: BalancerSpec, stack: Stack) -> Balancer:
        paths = self._paths(spec.owner)
        service = stack.get(paths.service, {})
        desired = unless_refused(lambda: Desired(spec, self._options, stack))
        seen = await self._members.read(service, _own_groups(service, paths))
        # The address stays in the status while a forwarding rule is replaced.
        addresses = [rule.get("IPAddress") for rule in rules_of(stack).values()]
        addresses = addresses or [
            (desired and desired.borrowed_ip) or stack.get(paths.address, {}).get("address")
        ]
        return replace(
            seen,
            owner=owner_of(service or next(iter(stack.values()))),
            configured=bool(self._options.subnetwork and desired and not desired.next_step()),
            ingress=[Ingress(ip=ip, ip_mode="VIP") for ip in dict.fromkeys(addresses) if ip],
            warnings=[*seen.warnings, *(desired.warnings() if desired else ())],
            passthrough=True,
        )


def _require_owner(owner: Owner, resource: Json) -> None:
    if not belongs_to(owner, record_of(resource)):
        raise Refused(f"gcp: the description of {path_of(resource['selfLink'])} names another owner")


def _own_groups(service: Json, paths: Paths) -> list[str]:
    return [group for group in groups_of(service) if name_of(group) == paths.name]
