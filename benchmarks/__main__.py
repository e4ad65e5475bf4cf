"""Measures lbsync and upstream's service controller side by side, and prints the results as Markdown.

It exits with 1 if a measurement failed; a missed goal is only reported.
"""

import argparse
import compileall
import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import isolation
from benchmarks.contenders import peer_binary
from benchmarks.goals import goals
from benchmarks.scale import FULL
from tests.lab.binaries import binary

_ROOT = Path(__file__).parents[1]
ROWS = goals(FULL)


def parse_rows(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in ROWS]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    return [name for name in ROWS if name in names]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", type=parse_rows, default=list(ROWS), metavar="NAME,...", help=f"rows: {', '.join(ROWS)}")
    add("--no-peer", action="store_true", help="measure lbsync alone")
    add("--quick", action="store_true", help="a smoke run, with small sizes and short durations")
    options = parser.parse_args()
    if problem := isolation.why_unavailable():
        parser.exit(2, f"{problem}\n")

    # Now, while there is still a network to fetch them from.
    for name in ("etcd", "kube-apiserver", "kubectl"):
        binary(name)
    if not options.no_peer:
        peer_binary()

    # An installed lbsync has its bytecode, and a checkout may not. Compiling it would count as start-up.
    for package in ("lbsync", "providers"):
        compileall.compile_dir(_ROOT / package, quiet=1)

    folder = (_ROOT / "build" / "benchmarks" / time.strftime("%Y%m%d-%H%M%S")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Raw JSON and logs go to {folder}", file=sys.stderr)
    with TemporaryDirectory(prefix="lbsync-bench-") as scratch:
        order = {"rows": options.only, "quick": options.quick, "with_peer": not options.no_peer}
        return _run_isolated(order | {"folder": str(folder), "scratch": scratch})


def _run_isolated(order: dict[str, object]) -> int:
    command = [*isolation.unshare(), sys.executable, "-m", "benchmarks.run", json.dumps(order)]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    inside = subprocess.Popen(command, cwd=_ROOT)
    try:
        return inside.wait()
    except KeyboardInterrupt:
        with suppress(subprocess.TimeoutExpired):
            inside.wait(15)  # it got the signal too, and reports what it has
        return 130
    finally:
        inside.kill()
        inside.wait()


if __name__ == "__main__":
    sys.exit(main())
