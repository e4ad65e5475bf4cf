"""Durations as Kubernetes writes them."""

import re
from datetime import UTC, datetime

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = re.compile(r"(\d+(?:\.\d+)?|\.\d+)(ns|us|µs|ms|s|m|h)", re.ASCII)
_WHOLE = re.compile(f"(?:{_PART.pattern})+", re.ASCII)
_YEAR_3000 = 32_503_680_000
_MOST_HOURS = 2_562_047  # as in Go, and so in Kubernetes


def parse_duration(text: str) -> float:
    """Seconds. Raises ValueError."""
    if text == "0":
        return 0.0
    shown = repr(text if len(text) <= 40 else f"{text[:37]}...")
    if not _WHOLE.fullmatch(text):
        raise ValueError(f"{shown} is not a duration; write it like 500ms, 30s, 2m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if seconds > _MOST_HOURS * 3600:
        raise ValueError(f"{shown} is longer than the limit of {_MOST_HOURS}h")
    return seconds


def format_duration(seconds: float) -> str:
    """In whole minutes where that is exact, and otherwise in seconds."""
    return f"{seconds / 60:g}m" if seconds and seconds % 60 == 0 else f"{seconds:g}s"


def format_age(seconds: float) -> str:
    """Roughly, as kubectl shows an age."""
    whole = max(0, int(seconds))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{whole // size}{unit}" for unit, size in units if whole >= 2 * size), f"{whole}s")


def format_moment(seconds: float) -> str:
    """From seconds since the epoch, which may be any number that someone wrote."""
    return f"{datetime.fromtimestamp(min(max(seconds, 0), _YEAR_3000), UTC):%FT%TZ}"
