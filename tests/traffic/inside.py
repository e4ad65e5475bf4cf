"""The first process of the sandbox: reads a request a line, runs that scenario, and prints its outcome."""

import asyncio
import json
import sys
import tempfile
import traceback
from dataclasses import asdict
from pathlib import Path

from tests.lab.cluster import Cluster
from tests.lab.nodes.fleet import Fleet
from tests.traffic.scenarios import SCENARIOS
from tests.traffic.site import Site
from tests.traffic.variants import VARIANTS


def new_folder(parent, name):
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))


async def run(fleet, folder, namespace, scenario, variant):
    async with Cluster(fleet.plane) as cluster, Site(cluster, fleet, folder, namespace, variant) as site:
        problems = []
        try:
            await scenario.play(site)
            await site.settle()
        except AssertionError:
            problems.append(traceback.format_exc())
        except Exception:
            await site.outcome(problems)  # for its timeline
            raise
        return await site.outcome(problems)


def main(folder):
    fleet = Fleet(new_folder(folder, "cluster"))
    for number, line in enumerate(sys.stdin, 1):
        name, variant = json.loads(line)
        logs = new_folder(folder, f"{name}-{variant}")
        outcome = asyncio.run(run(fleet, logs, f"run-{number}", SCENARIOS[name], VARIANTS[variant]))
        print(json.dumps(asdict(outcome)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
