"""The members' health, which Azure reports for one rule at a time, and slowly."""

import asyncio
from collections.abc import Collection, Sequence
from time import monotonic

from msgspec import Struct

from lbsync.provider import Health, ProviderError, Throttled
from lbsync.provider.permits import seconds_left
from lbsync_providers._kit.membership import canonical_address
from lbsync_providers.azure.api import Api
from lbsync_providers.azure.model import Rule

REST_SECONDS = 60.0
"""After a failure, reads leave health out for this long, so that they do not all wait for it."""
_MOST_PROBES = 10


class _Member(Struct, rename="camel"):
    ip_address: str | None = None
    state: str | None = None
    reason: str | None = None


class _Report(Struct, rename="camel"):
    up: int | None = None
    load_balancer_backend_addresses: list[_Member] | None = None


class HealthReader:
    def __init__(self, api: Api, timeout: float) -> None:
        self._api, self._timeout = api, timeout
        self._failed: dict[str, tuple[float, str]] = {}

    async def read(
        self, pool: str, rules: Sequence[Rule], addresses: Collection[str]
    ) -> tuple[list[dict[str, Health]], list[str]]:
        """Each probe's verdicts, and warnings. A failure leaves health unknown: it must not stop removals."""
        probed = list({rule.check: rule.id for rule in rules if rule.check}.values())
        if not (self._timeout and probed and addresses):
            return [], []
        self._failed = {id_: it for id_, it in self._failed.items() if monotonic() < it[0] + REST_SECONDS}
        if pool not in self._failed:
            seconds = min(self._timeout, seconds_left() / 2)
            try:
                async with asyncio.timeout(seconds):
                    return await self._ask(probed, addresses), []
            except Throttled:
                raise
            except TimeoutError:
                self._failed[pool] = monotonic(), "no answer in time; see the provider option health-timeout"
            except ProviderError as error:
                self._failed[pool] = monotonic(), str(error)
        return [], [f"the members' health is unknown, so lbsync goes by the Nodes: {self._failed[pool][1]}"]

    async def _ask(self, rules: Sequence[str], addresses: Collection[str]) -> list[dict[str, Health]]:
        if len(rules) > _MOST_PROBES:
            raise ProviderError(f"the pool has more than {_MOST_PROBES} different probes")
        verdicts = []
        for rule in rules:
            if (report := await self._api.ask(f"{rule}/health", _Report)) == _Report():
                raise ProviderError("Azure's report is empty")
            # A member that is left out is switched off, or has yet to be probed.
            verdict = dict.fromkeys(addresses, Health.UNHEALTHY)
            for member in report.load_balancer_backend_addresses or ():
                if member.state == "Up" and member.reason != "Up_Probe_AllDownIsUp":
                    verdict[canonical_address(member.ip_address or "")] = Health.HEALTHY
            verdicts.append(verdict)
        return verdicts
