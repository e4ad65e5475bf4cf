"""What the engine relies on, as tests."""

import math
from collections.abc import Sequence
from uuid import uuid4

import pytest
from msgspec.structs import replace

from lbsync.provider import (
    BalancerSpec,
    HealthCheck,
    Listener,
    Machine,
    Provider,
    ProviderError,
    Refused,
    Target,
    permits,
)
from lbsync.testing.steps import (
    Fixtures,
    add,
    delete,
    ensure,
    ids,
    members,
    observe,
    owned_uids,
    remove,
)


@pytest.mark.asyncio
class ProviderContract(Fixtures):
    """Subclass this as `Test...`, with a `provider` fixture that yields an opened provider."""

    async def test_targets_are_stable_and_distinct(
        self, provider: Provider, machines: Sequence[Machine], targets: Sequence[Target]
    ) -> None:
        assert len(set(ids(targets))) == 3
        assert [provider.target(machine) for machine in machines] == list(targets)
        assert provider.target(Machine(name="bare", family="IPv4")) is None

    async def test_absent_is_none(self, provider: Provider, spec: BalancerSpec) -> None:
        assert await provider.observe(spec) is None
        assert await owned_uids(provider, spec.owner) == []

    async def test_ensure_creates_once(self, provider: Provider, spec: BalancerSpec) -> None:
        first = await ensure(provider, spec)
        again = await ensure(provider, spec)
        seen = await observe(provider, spec)
        assert list(first.ingress) == list(again.ingress) == list(seen.ingress) != []
        assert first.configured and seen.configured
        assert not seen.targets
        assert seen.owner and seen.owner.identity == spec.owner.identity
        assert await owned_uids(provider, spec.owner) == [spec.owner.uid]

    async def test_target_changes_are_idempotent(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target]
    ) -> None:
        await ensure(provider, spec)
        for _ in range(2):
            await add(provider, spec, targets)
            assert await members(provider, spec) == ids(targets)
        for _ in range(2):
            await remove(provider, spec, targets[0])
            assert await members(provider, spec) == ids(targets[1:])
        assert (await observe(provider, spec)).configured

    async def test_a_removed_target_can_return(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target]
    ) -> None:
        await ensure(provider, spec)
        await add(provider, spec, targets)
        await remove(provider, spec, targets[0])
        await add(provider, spec, targets[:1])
        assert await members(provider, spec) == ids(targets)
        assert not (await observe(provider, spec)).draining

    async def test_a_change_of_ports_keeps_targets_and_address(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target]
    ) -> None:
        created = await ensure(provider, spec)
        await add(provider, spec, targets)
        for changed in (
            replace(spec, listeners=(*spec.listeners, Listener("TCP", 8443, 30443))),
            replace(spec, listeners=(Listener("TCP", 8443, 31443),)),
            replace(spec, local=True, health_check=HealthCheck(32000)),
        ):
            assert not (await observe(provider, changed)).configured
            result = await ensure(provider, changed)
            assert (await observe(provider, changed)).configured
            assert await members(provider, changed) == ids(result.targets) == ids(targets)
            assert list(result.ingress) == list(created.ingress)

    async def test_targets_change_while_listeners_are_outdated(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target]
    ) -> None:
        await ensure(provider, spec)
        await add(provider, replace(spec, listeners=(*spec.listeners, Listener("TCP", 8443, 30443))), targets)
        assert await members(provider, spec) == ids(targets)

    async def test_delete_is_idempotent(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target]
    ) -> None:
        await ensure(provider, spec)
        await add(provider, spec, targets)
        for _ in range(2):
            await delete(provider, spec.owner)
            assert await provider.observe(spec) is None
            assert await owned_uids(provider, spec.owner) == []
        with pytest.raises(ProviderError):
            await add(provider, spec, targets)

    @pytest.mark.parametrize("part", ["cluster", "class_name", "uid"])
    async def test_another_owner_cannot_reach_it(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target], part: str
    ) -> None:
        await ensure(provider, spec)
        await add(provider, spec, targets)
        other = replace(spec, owner=replace(spec.owner, **{part: str(uuid4())}))
        try:
            seen = await provider.observe(other)
        except Refused:
            seen = None
        assert seen is None
        assert other.owner.uid not in await owned_uids(provider, other.owner)
        await delete(provider, other.owner)
        assert await members(provider, spec) == ids(targets)

    async def test_no_write_without_a_permit(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target]
    ) -> None:
        class Denied(BaseException):
            pass

        async def reads_only(write: bool) -> None:
            if write:
                raise Denied

        await ensure(provider, spec)
        await add(provider, spec, targets[:2])
        with permits.issuing(reads_only, lambda: math.inf):
            with pytest.raises(Denied):
                await add(provider, spec, targets[2:])
            with pytest.raises(Denied):
                await remove(provider, spec, targets[0])
            with pytest.raises(Denied):
                await ensure(provider, replace(spec, listeners=(Listener("TCP", 8443, 30443),)))
            with pytest.raises(Denied):
                await delete(provider, spec.owner)
            assert await members(provider, spec) == ids(targets[:2])
            assert (await observe(provider, spec)).configured
            assert await owned_uids(provider, spec.owner) == [spec.owner.uid]


@pytest.mark.asyncio
class AttachContract(Fixtures):
    """For providers that can attach. Besides `provider`, supply two fixtures.

    `pool`: the annotation value for a pool that someone else made, for port 8080 and node port 30080,
    holding one foreign target. `missing_pool`: a well-formed value that names nothing.
    """

    async def test_foreign_targets_survive(
        self, provider: Provider, spec: BalancerSpec, targets: Sequence[Target], pool: str
    ) -> None:
        attached = replace(spec, attach=pool)
        assert provider.capabilities.attach and provider.pools(pool)
        before = await observe(provider, attached)
        assert before.owner is None and before.configured
        foreign = [*before.targets, *before.partial]
        assert len(foreign) == 1

        await add(provider, attached, targets)
        during = await observe(provider, attached)
        assert set(ids(during.targets)) >= set(ids(targets))
        assert list(during.health_checks) == list(before.health_checks)

        without_ports = replace(attached, listeners=())
        for target in targets:
            await remove(provider, without_ports, target)
        after = await observe(provider, without_ports)
        assert ids([*after.targets, *after.partial]) == ids(foreign)
        assert await owned_uids(provider, spec.owner) == []

    async def test_a_missing_pool_is_none(
        self, provider: Provider, spec: BalancerSpec, missing_pool: str
    ) -> None:
        assert await provider.observe(replace(spec, attach=missing_pool)) is None
