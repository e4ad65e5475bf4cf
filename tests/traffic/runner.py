"""Runs scenarios from outside the sandbox."""

import json
import subprocess
from pathlib import Path

from tests.lab.nodes import sandbox
from tests.traffic.outcome import Outcome


class Runner:
    """A context manager. One cluster serves every run, each in a namespace of its own."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def run(self, scenario, variant):
        self._process = self._process or self._start()
        try:
            print(json.dumps([scenario, variant]), file=self._process.stdin, flush=True)
            if reply := self._process.stdout.readline():
                return Outcome(**json.loads(reply))
            raise RuntimeError(f"the lab broke down:\n{(self._folder / 'lab.log').read_text()}")
        except BaseException:
            self.__exit__()  # the next run gets a new one
            raise

    def _start(self):
        with (self._folder / "lab.log").open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            return sandbox.start("tests.traffic.inside", self._folder, **streams)
