"""Runs the traffic scenarios, and prints their tables in Markdown. Exits with 1 if a run is not clean."""

import argparse
import queue
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.lab.nodes.sandbox import why_unavailable
from tests.traffic.outcome import Outcome
from tests.traffic.runner import Runner
from tests.traffic.scenarios import GROUPS, SCENARIOS, names_in
from tests.traffic.tables import cell, table
from tests.traffic.variants import VARIANTS


def report(scenario, variant, outcome, seconds):
    goal = f", goal {scenario.goal} s" if scenario.goal else ""
    pace = f"{seconds:.0f} s in all; the client was at most {outcome.longest_stall:.1f} s late"
    lines = [f"{scenario.name}, {variant}: {cell([outcome])}{goal} ({pace})"]
    if faults := scenario.faults(variant, outcome):
        lines += [*(f"FAULT: {fault}" for fault in faults), f"See {outcome.folder}/timeline.log"]
    print("\n  ".join(lines), file=sys.stderr)


def run_all(runs, jobs, folder):
    """Returns the outcome of each."""
    idle = queue.SimpleQueue()

    def run(job):
        scenario, variant = job
        runner, began = idle.get(), time.monotonic()
        try:
            outcome = runner.run(scenario.name, variant)
        except RuntimeError as error:
            outcome = Outcome(problems=[str(error)], folder=f"{folder}/*/{scenario.name}-{variant}-*")
        finally:
            idle.put(runner)
        report(scenario, variant, outcome, time.monotonic() - began)
        return outcome

    with ThreadPoolExecutor(jobs) as threads, ExitStack() as stack:
        for _ in range(jobs):
            idle.put(stack.enter_context(Runner(tempfile.mkdtemp(prefix="lab-", dir=folder))))
        try:
            return list(threads.map(run, runs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def parse_arguments():
    names = "\n".join(f"  {group}: {' '.join(names_in(group))}" for group in GROUPS)
    parser = argparse.ArgumentParser(
        "python -m tests.traffic.compare",
        description=__doc__,
        epilog=f"groups and their scenarios:\n{names}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    some = {"action": "extend", "nargs": "+"}
    parser.add_argument("--only", **some, default=[], metavar="NAME", help="these groups and scenarios")
    parser.add_argument("--balancer", **some, choices=VARIANTS, help="these columns")
    parser.add_argument("--runs", type=int, default=1, help="of each cell, but of those for comparison only")
    parser.add_argument("--jobs", type=int, default=3, help="how many clusters run at once (default: 3)")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep the logs here, even if all is clean")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.only if name not in SCENARIOS and name not in GROUPS]:
        parser.error(f"no such group or scenario: {', '.join(unknown)}; --help lists them")
    if min(arguments.jobs, arguments.runs) < 1:
        parser.error("--jobs and --runs must be at least 1")
    arguments.plan = [
        (scenario, variant)
        for scenario in SCENARIOS.values()
        if not arguments.only or {scenario.name, scenario.group} & set(arguments.only)
        for variant in (*scenario.beside, *scenario.variants * arguments.runs)
        if variant in (arguments.balancer or VARIANTS)
    ]
    if not arguments.plan:
        parser.error("none of these scenarios runs under that --balancer")
    if reason := why_unavailable():
        parser.exit(2, f"{reason}\n")
    return arguments


def main():
    arguments = parse_arguments()
    folder = (arguments.logs or Path(tempfile.mkdtemp(prefix="lbsync-traffic-"))).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    outcomes = run_all(arguments.plan, arguments.jobs, folder)
    groups, clean = {}, True
    for (scenario, variant), outcome in zip(arguments.plan, outcomes, strict=True):
        groups.setdefault(scenario.group, {}).setdefault(scenario, {}).setdefault(variant, []).append(outcome)
        clean = clean and not scenario.faults(variant, outcome)
    for group, rows in groups.items():
        print(f"\n{GROUPS[group]}\n\n{table(rows)}")
    if clean and not arguments.logs:
        shutil.rmtree(folder)
    return not clean


if __name__ == "__main__":
    sys.exit(main())
