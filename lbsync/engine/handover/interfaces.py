"""All that handover asks of the world: pods and their neighbours, and the pools that lbsync writes."""

from collections.abc import Callable, Collection, Mapping
from typing import NoReturn, Protocol, TypeVar

from lbsync.core.handover.balancers import BalancerTimes
from lbsync.core.handover.model import Pod
from lbsync.core.handover.services import PoolView
from lbsync.core.handover.steps import Step
from lbsync.kube.resources.base import Resource
from lbsync.kube.watch import Store

T = TypeVar("T")


class Watching(Protocol):
    name: str

    @property
    def problem(self) -> str | None: ...

    @property
    def has_tried(self) -> bool: ...

    async def run(self) -> NoReturn: ...


class Pods(Protocol):
    """The API server. Every call may raise ApiError."""

    def watch(
        self, resource: Resource[T], store: Store[T], on_synced: Callable[[], None], **selectors: str
    ) -> Watching: ...

    async def get(self, resource: Resource[T], name: str) -> T | None: ...

    async def find(self, resource: Resource[T], **selectors: str) -> list[T]: ...

    async def write(self, step: Step, *, dry_run: bool = False) -> Pod:
        """Fails with 409 if the pod has changed since it was read."""

    async def evict(self, pod: Pod) -> None: ...

    async def delete(self, pod: Pod, grace: int | None = None) -> Pod: ...

    async def show(self, piece: str, uids: Collection[str], alive: Collection[str]) -> set[str]:
        """See `show_terminating`."""

    async def can_show(self, piece: str) -> bool: ...

    async def create_sentinel(self, node: str, deployment_uid: str, daemon_set_uid: str) -> None: ...

    async def record_drained(self, change: Mapping[str, str | None]) -> None: ...


class Pools:
    """The pools that lbsync writes, by their Services' keys. With no provider there are none, as here."""

    times = BalancerTimes()
    on_change: Callable[[str], None] = staticmethod(lambda key: None)

    def view(self, key: str, nodes: Collection[str]) -> PoolView | None:
        """None unless lbsync keeps the Service's load balancer in step."""
        return None

    def follow(self, asker: str, newer_than: Mapping[str, float]) -> None:
        """Has these pools read again and again, and at once for a new time. It replaces the asker's last."""

    def keep_out(self, by_service: Mapping[str, frozenset[str]], departing: Collection[str]) -> None:
        """Replaces what was asked before."""

    def backends(self) -> set[str]:
        """The nodes that stay, and that some Service could use."""
        return set()
