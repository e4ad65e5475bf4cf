"""Each goal, the measurement that it needs, and the table that says whether it is met."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.contenders import PEER_10, PEER_AS_MANY
from benchmarks.results import LBSYNC, Failure, Results
from benchmarks.scale import SLICE_ENDPOINTS, SLOW_CALL, WEBHOOK_RATE, Scale


def seconds(value: float) -> str:
    return f"{value * 1000:.1f} ms" if value < 0.1 else f"{value:.3f} s" if value < 10 else f"{value:.1f} s"


def percentile_99(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


class Goal(NamedTuple):
    title: str
    work: str
    series: str
    most: float
    """A limit on lbsync's figure. With `times`, on its ratio to another."""
    unit: Callable[[float], str] = seconds
    pick: Callable[[Sequence[float]], float] = median
    peer: str = ""
    times: str = ""
    """`the peer`, or another series of lbsync's own job."""


_PEER = "the peer"
_MIB, _KIB = "{:,.1f} MiB".format, "{:,.1f} KiB".format


def goals(scale: Scale) -> dict[str, list[Goal]]:
    """By the name that `--only` takes."""
    small = f"Exclude a node; {scale.small}; {SLOW_CALL * 1000:g} ms a call"
    large, outside = scale.large, f"{scale.pods:,} pods outside a handover, and their slices"
    added = "Added to a handover's waits, at worst"
    webhooks = {
        "evictions": "The webhook on evictions",
        "deletions": "The webhook on deletions",
        "slices": f"The webhook on slices, of {SLICE_ENDPOINTS:,} endpoints",
    }
    return {
        "exclude": [
            Goal(small, "small", "exclude", 0.55, peer=PEER_AS_MANY, times=_PEER),
            Goal("The same, as an aim", "small", "exclude", 1.25, times="one call plus one watch event"),
        ],
        "exclude-large": [
            Goal(f"Exclude a node; {large}", "large", "exclude", 0.04, peer=PEER_10, times=_PEER)
        ],
        "restart": [Goal(f"Restart; {large}", "large", "restart", 0.15, peer=PEER_10, times=_PEER)],
        "memory": [Goal(f"Peak memory; {large}", "large", "peak", 150, _MIB, max, PEER_10)],
        "published": [Goal(f"The leader's ConfigMap; {large}", "large", "published", 256, _KIB, max)],
        "handover": [
            Goal(f"{added}; with a provider", "handover", "provider", 0.5, pick=max),
            Goal(f"{added}; handover alone", "handover", "alone", 0.5, pick=max),
        ],
        "webhook": [
            Goal(
                f"{title}; 99th percentile at {WEBHOOK_RATE} a second",
                "webhook",
                name,
                0.02,
                pick=percentile_99,
            )
            for name, title in webhooks.items()
        ],
        "outside": [
            Goal(f"{outside}: calls to the webhook on slices", "outside", "calls", 0, "{:g}".format),
            # The goal is none. The limit allows for the noise in four processes' sizes.
            Goal("The same: handover's memory for them", "outside", "memory", 1.5, _MIB),
        ],
    }


def table(results: Results, chosen: Sequence[Goal]) -> str:
    header = ["Work", "lbsync", "Peer", "Goal", "Result"]
    lines = [header, ["---"] * len(header), *(_line(results, goal) for goal in chosen)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _line(results: Results, goal: Goal) -> list[str]:
    def figure(who: str, series: str = goal.series) -> float:
        return goal.pick(results.samples(goal.work, who, series))

    def verdict() -> str:
        if not goal.times:
            return "met" if figure(LBSYNC) <= goal.most else "missed"
        ratio = figure(LBSYNC) / (figure(goal.peer) if goal.times == _PEER else figure(LBSYNC, goal.times))
        return f"{ratio:.3f} x, {'met' if ratio <= goal.most else 'missed'}"

    return [
        goal.title,
        _shown(lambda: goal.unit(figure(LBSYNC))),
        _shown(lambda: goal.unit(figure(goal.peer))) if goal.peer else "",
        f"{goal.most:g} x {goal.times}" if goal.times else goal.unit(goal.most),
        _shown(verdict),
    ]


def _shown(read: Callable[[], str]) -> str:
    try:
        return read()
    except Failure:
        return "failed"
    except KeyError:
        return "not run"
