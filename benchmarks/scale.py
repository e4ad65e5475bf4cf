"""How large, how long and how often."""

from typing import NamedTuple

PAUSE = 1.5
"""Between repeats: lbsync coalesces more than three writes a second to one load balancer."""
SLOW_CALL = 0.1
WEBHOOK_RATE = 100
SLICE_ENDPOINTS = 1000


class Size(NamedTuple):
    nodes: int
    services: int

    def __str__(self) -> str:
        return f"{self.nodes:,} x {self.services:,}"


class Scale(NamedTuple):
    """One cluster grows from the small size to the large one."""

    small: Size = Size(100, 50)
    large: Size = Size(5000, 1000)
    pods: int = 3000
    repeats: int = 5
    restarts: int = 2
    webhook_seconds: int = 10
    timeout: float = 150


FULL = Scale()
QUICK = Scale(Size(20, 10), Size(40, 20), pods=100, repeats=1, restarts=1, webhook_seconds=1, timeout=60)
