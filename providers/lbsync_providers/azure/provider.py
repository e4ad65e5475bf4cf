"""The adapter itself."""

from collections.abc import Mapping, Sequence
from time import monotonic

from msgspec.structs import replace

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Capabilities,
    ConfigError,
    Family,
    Ingress,
    Owner,
    Provider,
    ProviderError,
    Refused,
    Target,
    TargetRejected,
)
from lbsync_providers._kit.errors import raising
from lbsync_providers._kit.membership import State, canonical_address, classify
from lbsync_providers._kit.resources import Json
from lbsync_providers.azure.api import Api
from lbsync_providers.azure.credentials import Credentials
from lbsync_providers.azure.health import HealthReader
from lbsync_providers.azure.model import (
    Pool,
    Rule,
    hazards,
    misfits,
    parent_of,
    pool_id,
    reference,
    rules_of,
    target_limit,
    unusable,
)
from lbsync_providers.azure.options import AzureOptions
from lbsync_providers.azure.writer import Writer

_ATTACH_ONLY = (
    "azure: lbsync creates no load balancer here, because a VM can be behind only one public and one "
    "internal load balancer, so one for each Service does not fit. Make a backend pool as in "
    "examples/azure/main.tf, and put its ID in the annotation lbsync.io/attach"
)


class AzureProvider(Provider):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = given = AzureOptions(options)
        self._api = Api(given.endpoint, Credentials(given).log_in)
        self._writer = Writer(self._api)
        self._health = HealthReader(self._api, given.health_timeout)
        self._draining_since: dict[str, dict[str, float]] = {}
        self._public_ips: dict[str, str] = {}
        # Nothing is ruled out here, so that every owned Service gets the refusal that says what to do.
        self.capabilities = Capabilities(
            protocols=frozenset({"TCP", "UDP", "SCTP"}),
            source_ranges=True,
            session_affinity=True,
            load_balancer_ip=True,
            attach=True,
            annotation_prefixes=(),
            rate=3,
            burst=60,
            drain_poll=min(max(given.drain_timeout / 4, 0.5), 15),
            health_poll=10 if given.health_timeout else None,
            start_seconds=60 + given.propagation_time,
            notice_seconds=40,
            stop_seconds=given.propagation_time,
        )

    async def open(self) -> None:
        await self._api.token()  # the role need not let it read anything but the pools that Services name

    async def close(self) -> None:
        await self._api.close()

    def pools(self, attach: str) -> Sequence[str]:
        return (pool_id(attach),)

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        if not spec.attach or not (resource := await self._api.get(id_ := pool_id(spec.attach))):
            return None
        pool, balancer = Pool(id_, resource), await self._balancer(id_)
        states, rules = pool.states(), rules_of(balancer, pool)
        ours = [rule for rule in rules if any(map(rule.reaches, spec.listeners))]
        direct = [rule for rule in ours if rule.passthrough]
        addresses = await self._addresses(direct)
        health, warnings = await self._health.read(id_, ours, states)
        if families := await self._families(ours) if len(spec.families) > 1 else []:
            warnings.append(f"the pool serves only {families[0]}; the other family needs its own Service")
        return replace(
            classify([states], health=health),
            target_limit=target_limit(balancer, pool),
            hazards=dict(hazards(balancer, pool, rules)),
            health_checks=list(dict.fromkeys(rule.check for rule in ours if rule.check)),
            warnings=[*misfits(balancer, pool, rules, spec), *warnings],
            ingress=[Ingress(ip=address, ip_mode="VIP") for address in addresses],
            families=families,
            passthrough=bool(direct),
        )

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        raise Refused(_ATTACH_ONLY)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        if not spec.attach:
            raise Refused(_ATTACH_ONLY)
        # Two writes, because one that fails half-way could apply the removals without the adds.
        if add:
            await self._add(pool_id(spec.attach), [target.id for target in add])
        if remove:
            await self._remove(pool_id(spec.attach), {target.id for target in remove})

    async def finish_drains(self, spec: BalancerSpec, targets: Sequence[Target]) -> Sequence[Target]:
        """A member cannot record when its drain began, so after a restart the drain begins again."""
        id_, named = pool_id(spec.attach or ""), {target.id for target in targets}

        async def delete_drained(pool: Pool) -> None:
            now, known = monotonic(), self._draining_since.pop(id_, {})
            down = {address for address, state in pool.states().items() if state is State.DRAINING}
            since = {address: known.get(address, now) for address in down & (known.keys() | named)}
            self._draining_since[id_] = since
            pool.delete({each for each in named & down if now - since[each] >= self._options.drain_timeout})

        pool = await self._writer.edit(id_, delete_drained)
        states = pool.states() if pool else {}
        left = [target for target in targets if states.get(target.id, State.SERVING) is not State.SERVING]
        if State.DRAINING not in states.values():
            self._draining_since.pop(id_, None)
        return left

    async def delete(self, owner: Owner) -> None:
        """Nothing is ever made for an owner."""

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        return []

    async def _add(self, id_: str, addresses: Sequence[str]) -> None:
        async def add(pool: Pool) -> None:
            balancer = await self._balancer(id_)
            if why := unusable(balancer, pool):
                raise Refused(f"azure: {why}")
            pool.add(addresses, self._network(balancer, pool))
            for address in addresses:
                self._draining_since.get(id_, {}).pop(address, None)

        with raising(TargetRejected, 400):  # such as an address outside the virtual network
            if not await self._writer.edit(id_, add):
                raise ProviderError(f"azure: pool {id_} does not exist")

    async def _families(self, rules: Sequence[Rule]) -> list[Family]:
        """A pool takes only the family of its frontend."""
        try:
            return sorted({"IPv6" if ":" in each else "IPv4" for each in await self._addresses(rules)})
        except ConfigError:  # the role need not let it read public IPs
            return []

    async def _remove(self, id_: str, addresses: set[str]) -> None:
        async def remove(pool: Pool) -> None:
            rules, states = rules_of(await self._balancer(id_), pool), pool.states()
            for address in addresses:
                if states.get(address) is State.SERVING:
                    self._draining_since.get(id_, {}).pop(address, None)
            # Azure honours the admin state only on a rule that has a probe, and with no inbound NAT rule.
            probed = rules and all(rule.check for rule in rules)
            if self._options.drain_timeout and probed and not pool.properties.get("inboundNatRules"):
                pool.drain(addresses)
            else:
                pool.delete(addresses)

        await self._writer.edit(id_, remove)

    async def _balancer(self, pool: str) -> Json:
        if balancer := await self._api.get(parent_of(pool)):
            return balancer
        raise ProviderError(f"azure: load balancer {parent_of(pool)} went away while it was read")

    def _network(self, balancer: Json, pool: Pool) -> str:
        """The virtual network for a new member to name. Empty if the pool names it for all of them."""
        if reference(pool.properties, "virtualNetwork"):
            return ""
        subnets = (reference(rule.frontend, "subnet") for rule in rules_of(balancer, pool))
        if found := pool.network() or parent_of(max(subnets, default="")) or self._options.network:
            return found
        raise Refused(
            f"azure: pool {pool.name} names no virtual network; set one on the pool, or set the provider "
            "option virtual-network"
        )

    async def _addresses(self, rules: Sequence[Rule]) -> list[str]:
        found = {rule.frontend.get("privateIPAddress") for rule in rules}
        for id_ in sorted({reference(rule.frontend, "publicIPAddress") for rule in rules} - {""}):
            found.add(await self._public_ip(id_))
        return sorted(canonical_address(address) for address in found if address)

    async def _public_ip(self, id_: str) -> str:
        """If the read fails, the last answer stands: without it the Service would lose its address."""
        try:
            resource = await self._api.get(id_)
            if not (address := resource and resource["properties"].get("ipAddress")):
                raise ProviderError(f"azure: public IP {id_} has no address")
            self._public_ips[id_] = address
        except ProviderError:
            if id_ not in self._public_ips:
                raise
        return self._public_ips[id_]
