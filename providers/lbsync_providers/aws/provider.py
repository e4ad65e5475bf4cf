"""The adapter that the engine sees."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from lbsync.provider import Balancer, BalancerSpec, Capabilities, Machine, Owner, Provider, Target
from lbsync_providers.aws.annotations import PREFIX
from lbsync_providers.aws.api import Api
from lbsync_providers.aws.attached import Attached, parse_attach
from lbsync_providers.aws.inventory import Inventory
from lbsync_providers.aws.network import Network
from lbsync_providers.aws.options import AwsOptions
from lbsync_providers.aws.owned import Owned

_PROVIDER_ID = re.compile(r"(?:aws://.*/)?(i-[0-9a-z]+)")


class AwsProvider(Provider):
    capabilities = Capabilities(
        protocols=frozenset({"TCP", "UDP"}),
        families=frozenset({"IPv4"}),
        source_ranges=True,
        session_affinity=True,
        attach=True,
        annotation_prefixes=(PREFIX,),
        rate=8,  # AWS refills 10 reads a second for the whole account
        burst=20,
        health_poll=10,
        # AWS documents only "a few minutes". These are the upper ends of what its users have measured.
        start_seconds=300,
        notice_seconds=60,
        stop_seconds=120,
        fails_open=True,
    )
    _owned: Owned
    _attached: Attached

    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = AwsOptions(options)
        self._cleanup = AsyncExitStack()

    async def open(self) -> None:
        await self.close()
        api = await Api.connect(self._cleanup)
        await api.elb("DescribeLoadBalancers", PageSize=1)
        network = Network(api.read_only(), self._options)
        await network.open()
        inventory = Inventory(api.read_only(), network)
        self._owned = Owned(api, self._options, network, inventory)
        self._attached = Attached(api, self._options, inventory)

    async def close(self) -> None:
        await self._cleanup.aclose()

    def target(self, machine: Machine) -> Target | None:
        instance = _PROVIDER_ID.fullmatch(machine.provider_id)
        return (
            Target(instance[1], machine.name, machine.provider_id) if instance and machine.address else None
        )

    def pools(self, attach: str) -> Sequence[str]:
        return tuple(parse_attach(attach))

    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        return await self._mode(spec).observe(spec)

    async def ensure(self, spec: BalancerSpec) -> Balancer:
        return await self._owned.ensure(spec)

    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        await self._mode(spec).update(spec, [t.id for t in add], {t.id for t in remove})

    async def delete(self, owner: Owner) -> None:
        await self._owned.delete(owner)

    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        return await self._owned.list(cluster, class_name)

    def _mode(self, spec: BalancerSpec) -> Owned | Attached:
        return self._attached if spec.attach else self._owned
