"""The adapter itself."""

from collections.abc import Mapping, Sequence

from lbsync.provider import (
    Balancer,
    BalancerSpec,
    Capabilities,
    ConfigError,
    Machine,
    Owner,
    Provider,
    ProviderError,
    Refused,
    Target,
)
from lbsync_providers._kit.errors import raising
from lbsync_providers._kit.http import WRONG_ENDPOINT
from lbsync_providers._kit.resources import Json
from lbsync_providers.gcp import attached
from lbsync_providers.gcp.api import Api, name_of, path_of
from lbsync_providers.gcp.credentials import Credentials
from lbsync_providers.gcp.desired import OLD_TYPE, PREFIX, TIER
from lbsync_providers.gcp.endpoints import Endpoints, groups_of, target_for
from lbsync_providers.gcp.options import GcpOptions
from lbsync_providers.gcp.owned import Owned
from lbsync_providers.gcp.stack import PROTOCOLS


class GcpProvider(Provider):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = GcpOptions(options)
        self._api = Api(self._options.endpoint, Credentials(self._options.given).log_in)
        self._members = Endpoints(self._api)
        self._owned = Owned(self._api, self._members, self._options)
        self.capabilities = Capabilities(
            protocols=frozenset(PROTOCOLS),
            families=frozenset({"IPv4"}),
            source_ranges=True,
            session_affinity=True,
            load_balancer_ip=True,
            attach=True,
            annotation_prefixes=(PREFIX, TIER, OLD_TYPE),
            batch_size=500,
            rate=10,
            burst=200,
            health_poll=5,
            fails_open=True,
            start_seconds=60 + self._options.propagation_time,
            notice_seconds=20,
            stop_seconds=self._options.propagation_time,
        )

    async def open(self) -> None:
        options = self._options
        region = await self._look_up("region", options.regional)
        options.region_zones = zones = sorted(map(name_of, region.get("zones", ())))
        if unknown := sorted(set(options.zones) - set(zones)):
            raise options.given.invalid("zones", f"{unknown[0]!r} is not one of {', '.join(zones)}")
        if options.subnetwork:
            options.network = path_of((await self._look_up("subnetwork", options.subnetwork))["network"])

    async def close(self) -> None:
        await self._api.close()

    def target(self, machine: Machine) -> Target | None:
        return target_for(machine, self._options)

    def pools(self, attach: str) -> Sequence[str]:
        return (attached.service_name(attach, self._options),)

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        if not spec.attach:
            return await self._owned.observe(spec)
        if service := await self._attached_service(spec.attach):
            return await attached.describe(self._api, self._members, self._options, service, spec)
        return None

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        return await self._owned.ensure(spec)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        if not spec.attach:
            groups = await self._owned.groups(spec.owner, add)
        elif not (service := await self._attached_service(spec.attach)):
            raise ProviderError(f"gcp: backend service {self.pools(spec.attach)[0]} does not exist")
        elif why := attached.unusable(service):
            if add:
                raise Refused(f"gcp: {why}")
            return
        else:
            groups = groups_of(service)
        await self._members.add(groups, add)
        await self._members.remove(groups, remove)

    async def delete(self, owner: Owner) -> None:
        await self._owned.delete(owner)

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        return await self._owned.owners(cluster, class_name)

    async def _attached_service(self, attach: str) -> Json | None:
        return await self._api.get(f"{self._options.regional}/backendServices/{self.pools(attach)[0]}")

    async def _look_up(self, option: str, path: str) -> Json:
        fix = f"check the options endpoint, project and {option}"
        with raising(lambda why: ConfigError(f"{why}; {fix}"), WRONG_ENDPOINT, 400):
            found = await self._api.get(path)
        if found is None:
            raise self._options.given.invalid(option, f"there is no {path}")
        return found
