"""python -m tests.simulation engine|handover COUNT [FIRST_SEED]"""

import sys
from concurrent.futures import ProcessPoolExecutor

import structlog

from tests.simulation import history
from tests.simulation.handover import history as handover

if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    run_history = {"engine": history, "handover": handover}[sys.argv[1]].run_history
    count, first = int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0
    seeds = range(first, first + count)
    failed = 0
    with ProcessPoolExecutor() as pool:
        for seed, broken in zip(seeds, pool.map(run_history, seeds, chunksize=20), strict=True):
            if broken:
                failed += 1
                print(f"seed {seed}: {broken[0]}", flush=True)
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(bool(failed))
