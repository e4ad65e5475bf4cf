"""One run, inside the namespaces: grows the cluster, and gives each contender its turn at each size."""

import asyncio
import json
import shutil
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import msgspec

from benchmarks import changes, isolation
from benchmarks.admission import admission
from benchmarks.cloud.client import CloudProcess
from benchmarks.goals import Goal, goals, table
from benchmarks.handover import handover
from benchmarks.outside import outside
from benchmarks.results import LBSYNC, Failure, Job, Results
from benchmarks.scale import FULL, QUICK, Scale, Size
from benchmarks.setting import describe
from benchmarks.site import Site
from tests.lab.cluster import Cluster
from tests.lab.control_plane import ControlPlane

_QUICK = "**A smoke run, at tiny sizes. Its figures say nothing about the goals.**\n\n"


def works(scale: Scale) -> dict[str, tuple[Size, Callable[[Site, str, Job], Awaitable[None]]]]:
    """In the order in which they run."""
    return {
        "handover": (Size(0, 0), handover),
        "small": (scale.small, changes.exclude_slowly),
        "outside": (scale.small, outside),
        "large": (scale.large, changes.restart_and_exclude),
        "webhook": (scale.large, admission),
    }


def turns(chosen: Sequence[Goal], with_peer: bool) -> list[tuple[str, str]]:
    """Each work and contender that these goals need, once."""
    needed = [(goal.work, who) for goal in chosen for who in (LBSYNC, goal.peer if with_peer else "") if who]
    return sorted(dict.fromkeys(needed), key=lambda turn: list(works(FULL)).index(turn[0]))


class Run:
    def __init__(self, scale: Scale, rows: Sequence[str], with_peer: bool, folder: Path) -> None:
        self._scale = scale
        self._goals = [goal for row in rows for goal in goals(scale)[row]]
        self._turns = turns(self._goals, with_peer)
        self._folder = folder
        self._started = time.monotonic()
        self._results = Results(setting=describe(with_peer))
        self.failed = False

    async def measure(self, plane: ControlPlane) -> None:
        async with Cluster(plane) as cluster, CloudProcess(self._folder) as cloud:
            site = Site(cluster, cloud, self._scale, self._folder)
            await site.handover.set_up(cluster)
            for place, (work, who) in enumerate(self._turns, 1):
                self._say(f"{work}, {who} ({place} of {len(self._turns)})")
                job = await self._take_turn(site, work, who)
                self._results.jobs.setdefault(work, {})[who] = job
                if job.failure:
                    self.failed = True
                    self._say(f"FAILED: {job.failure}")
                self.save()
            self._say("done")

    def save(self) -> str:
        """Returns the part that docs/measurements.md shows."""
        (self._folder / "results.json").write_bytes(msgspec.json.encode(self._results))
        setting = "".join(f"- {name}: {value}\n" for name, value in self._results.setting.items())
        text = f"{_QUICK if self._scale is QUICK else ''}{table(self._results, self._goals)}\n{setting}"
        (self._folder / "results.md").write_text(text)
        return text

    async def _take_turn(self, site: Site, work: str, who: str) -> Job:
        job, (size, measure) = Job(), works(self._scale)[work]
        try:
            await site.grow(size)
            await measure(site, who, job)
        except Failure as failure:
            job.failure = str(failure)
        except Exception as error:  # the other turns are still worth having
            traceback.print_exc()
            job.failure = f"the harness broke down: {error!r}"
        return job

    def _say(self, message: str) -> None:
        minutes, rest = divmod(int(time.monotonic() - self._started), 60)
        print(f"[{minutes:2}:{rest:02}] {message}", file=sys.stderr, flush=True)


def main(rows: list[str], quick: bool, with_peer: bool, folder: str, scratch: str) -> int:
    isolation.raise_loopback()
    run = Run(QUICK if quick else FULL, rows, with_peer, Path(folder))
    try:
        with ControlPlane(scratch) as plane:
            asyncio.run(run.measure(plane))
    except KeyboardInterrupt:
        return 130
    finally:
        for log in Path(scratch).glob("*.log"):
            shutil.copy(log, folder)
        print(run.save(), end="", flush=True)
    return int(run.failed)


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
