"""What an adapter implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from lbsync.core.cluster.nodes import target_by_address
from lbsync.core.model.balancer import Balancer, BalancerSpec, Capabilities, Machine, Owner, Target
from lbsync.provider.options import Options


class Provider(ABC):
    """A thin translation to one kind of load balancer.

    The engine owns ordering, batching, rate limits, time-outs, retries and guards. It makes one call at a
    time for a Service, and many at once for different Services. Any call may be cancelled or repeated.
    Only `ensure`, `update_targets`, `finish_drains` and `delete` may write anything, files included.
    """

    capabilities = Capabilities()

    def __init__(self, options: Mapping[str, str]) -> None:
        """Takes the `--provider-option` values. Raises ConfigError for one that is wrong or unknown."""
        Options("this provider", options, known=())

    async def open(self) -> None:  # noqa: B027
        """Makes clients, and checks credentials with a cheap read.

        ConfigError ends the process. After any other ProviderError, `open` is called again.
        """

    async def close(self) -> None:  # noqa: B027
        """Releases what `open` made, even if it failed."""

    def target(self, machine: Machine) -> Target | None:
        """The target for a node, or None if it cannot be addressed. Pure."""
        return target_by_address(machine)

    def pools(self, attach: str) -> Sequence[str]:
        """The pools that an `lbsync.io/attach` value names. Pure; raises Refused if it is malformed.

        `--allow-attach` is matched against these, and Services that share one are rivals, so every
        spelling of a pool must give the same string. Each must be a valid value on its own: lbsync
        detaches pool by pool.
        """
        return (attach,)

    @abstractmethod
    async def observe(self, spec: BalancerSpec) -> Balancer | None:
        """Reads the load balancer: the one named by `spec.attach`, else the one with `spec.owner.identity`.

        None means that it certainly does not exist. A failed or partial read raises. If it exists but
        `ensure` would refuse the spec, report it with `configured=False`, so that its targets stay in step.
        """

    @abstractmethod
    async def ensure(self, spec: BalancerSpec) -> Balancer:
        """Creates or updates an owned load balancer, keeping its targets, and returns what it now holds.

        Ownership must be recorded by the very request that creates, so that a repeat after a crash or a
        lost reply finds it. If the work takes long, raise Busy and carry on in the next call.
        """

    @abstractmethod
    async def update_targets(
        self, spec: BalancerSpec, add: Sequence[Target], remove: Sequence[Target]
    ) -> None:
        """Adds, and only if that succeeds, removes; on every port that the load balancer has now.

        Adding a present target or removing an absent one succeeds. Adding a draining or partial one makes
        it a full member. Targets that are not named stay untouched. Removal drains where it can.
        """

    async def finish_drains(self, spec: BalancerSpec, targets: Sequence[Target]) -> Sequence[Target]:
        """Deletes those of `targets` whose drain is over, and returns those still draining.

        Called only if `capabilities.drain_poll` is set.
        """
        return ()

    @abstractmethod
    async def delete(self, owner: Owner) -> None:
        """Deletes everything that was made for `owner.identity`, even half-made. Absence is success."""

    def forget(self, owner: Owner) -> None:  # noqa: B027
        """This process no longer looks after the Service, so drop what is kept in memory for it. No I/O."""

    @abstractmethod
    async def list_owned(self, cluster: str, class_name: str) -> Sequence[Owner]:
        """The owner of each load balancer of this cluster and class."""
