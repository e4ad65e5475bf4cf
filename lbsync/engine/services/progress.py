"""What a step of a Service's turn returns."""

import math

from msgspec import Struct

from lbsync.kube.access import ApiError
from lbsync.provider import ProviderError


class Progress(Struct, frozen=True):
    again_at: float = math.inf
    """When a timer runs out, on the loop's clock."""
    failure: ProviderError | ApiError | None = None
    """What went wrong on the side, while the rest of the work went on."""
    finished: bool = True
    """False while a clean-up waits for something."""

    @classmethod
    def unfinished(cls, again_at: float) -> "Progress":
        return cls(again_at, finished=False)

    def __and__(self, later: "Progress") -> "Progress":
        return Progress(
            min(self.again_at, later.again_at),
            later.failure or self.failure,
            self.finished and later.finished,
        )
