"""The load balancers that both faces show, and the log of calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

Members = frozenset[str]


class Call(NamedTuple):
    action: str
    write: bool
    balancer: str | None
    at: float
    """When it took effect, on the monotonic clock, which all processes share."""


@dataclass
class Balancer:
    id: str
    settings: dict[str, Any]
    """In the webhook protocol's words: owner, listeners, healthCheck, sourceRanges, sessionAffinity."""
    members: Members = frozenset()
    hosts: Iterable[str] | None = None
    """The only members that pass the health check, as for a Local Service. None if all do."""

    def change(self, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        self.members = _changed(self.members, frozenset(add), frozenset(remove))


class Cloud:
    def __init__(self) -> None:
        self.seed({}, [], [], 0)

    def seed(
        self,
        settings: dict[str, dict[str, Any]],
        members: list[str],
        machines: list[str],
        delay: float,
        hosts: dict[str, list[str]] | None = None,
    ) -> None:
        self.delay = delay
        self.machines = frozenset(machines)
        self.expect(members)
        self.balancers = {
            uid: Balancer(uid, each, self._expected, (hosts or {}).get(uid)) for uid, each in settings.items()
        }
        self._seeded = list(settings)
        self.by_elb_name = {elb_name(uid): balancer for uid, balancer in self.balancers.items()}

    def expect(self, members: list[str]) -> None:
        """Starts a trial, at whose end every load balancer must hold exactly these members."""
        self._expected = _shared(frozenset(members))
        self.calls: list[Call] = []
        self.read: set[str] = set()
        self._writes_begun = 0
        self._refused: str | None = None

    def status(self) -> dict[str, Any]:
        held = [self.balancers[uid].members if uid in self.balancers else None for uid in self._seeded]
        right = {members: members == self._expected for members in set(held)}
        return {
            "wrong": sum(not right[members] for members in held) + len(self.balancers.keys() - self._seeded),
            "unread": len(set(self._seeded) - self.read),
            "writes": self._writes_begun,
            "refused": self._refused,
        }

    @asynccontextmanager
    async def call(self, action: str, write: bool, balancer: str | None) -> AsyncIterator[None]:
        """Every request of either face goes through here: it waits the delay, and then takes effect."""
        self._writes_begun += write
        if self.delay:
            await asyncio.sleep(self.delay)
        try:
            yield
        except Exception:
            self._refused = action
            raise
        finally:
            self.calls.append(Call(action, write, balancer, time.monotonic()))


def elb_name(uid: str) -> str:
    """What upstream calls the load balancer of the Service with this UID."""
    return f"a{uid.replace('-', '')}"[:32]


def hostname(uid: str) -> str:
    return f"{elb_name(uid)}.elb.example"


@lru_cache(256)
def _changed(members: Members, add: Members, remove: Members) -> Members:
    """A node change moves every load balancer between the same two sets, so it is worked out once."""
    return _shared((members | add) - remove)


@lru_cache(256)
def _shared(members: Members) -> Members:
    return members
