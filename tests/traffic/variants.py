"""What a scenario can run under."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    heading: str
    rules: str | None
    """The rule table by which lbsync writes HAProxy; None for a fixed HAProxy, which it cannot reach."""
    handover: bool = False

    @property
    def fixed(self):
        return self.rules is None


VARIANTS = {
    "no-lbsync": Variant("Without lbsync", None),
    "upstream-1.18": Variant("`--rules upstream-1.18`", "upstream-1.18"),
    "upstream": Variant("`--rules upstream`", "upstream"),
    "no-handover": Variant("lbsync without handover", "lbsync"),
    "fixed": Variant("Handover, fixed HAProxy", None, handover=True),
    "owned": Variant("Handover, lbsync's HAProxy", "lbsync", handover=True),
}
