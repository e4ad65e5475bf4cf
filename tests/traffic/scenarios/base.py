"""How a scenario is declared."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.traffic.variants import VARIANTS

SCENARIOS = {}
EITHER = "fixed", "owned"


@dataclass(frozen=True)
class Scenario:
    play: Callable
    variants: tuple[str, ...]
    """Those under which it must lose nothing."""
    beside: tuple[str, ...] = ()
    """Those for comparison, which may lose traffic."""
    exit_may_cut: tuple[str, ...] = ()
    """Apps whose pods may end with connections open, because no node has to leave the pool for them."""
    goal: int | None = None
    """The seconds that it should take on a quiet machine. No run fails by it."""

    @property
    def name(self):
        return self.play.__name__

    @property
    def title(self):
        return self.play.__doc__

    @property
    def group(self):
        return self.play.__module__.rpartition(".")[2]

    def faults(self, variant, outcome):
        if variant not in self.variants:
            return outcome.problems
        # lbsync cannot see the connections of a load balancer that it cannot reach.
        return outcome.faults(outcome.cut_by_exit if VARIANTS[variant].fixed else self.exit_may_cut)


def scenario(*variants, **settings):
    def register(play):
        SCENARIOS[play.__name__] = Scenario(play, variants, **settings)
        return play

    return register
