"""Measurements, as they are stored in the raw JSON."""

from msgspec import Struct

LBSYNC = "lbsync"


class Failure(Exception):
    """The work ended wrongly or not at all, so there is no figure for it."""


class Job(Struct, kw_only=True):
    """One contender's turn at one piece of work, which may measure several things."""

    series: dict[str, list[float]] = {}
    failure: str | None = None

    def add(self, name: str, *samples: float) -> None:
        self.series.setdefault(name, []).extend(samples)


class Results(Struct, kw_only=True):
    setting: dict[str, str] = {}
    jobs: dict[str, dict[str, Job]] = {}
    """By work, then by contender."""

    def samples(self, work: str, who: str, series: str) -> list[float]:
        """Raises Failure if any part of the job failed, and KeyError if it was not run."""
        job = self.jobs[work][who]
        if job.failure:
            raise Failure(job.failure)
        return job.series[series]
