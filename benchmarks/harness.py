"""Timing tools. Each `bench_*.py` has a generator `rows(folder)` of side-by-side measurements."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts at its parent's, so a small process stands between the two.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float | None = None


@dataclass(frozen=True)
class Row:
    job: str
    size: str
    ours: Cost
    baseline: str = ""
    theirs: Cost | None = None
    note: str = ""


def call(function, repeats=3):
    """The best time of a function in this process."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return Cost(min(times))


def process(*words, repeats=3, writes=None):
    """The best time and the peak memory of a whole process, found beside this Python.

    The file that it `writes` is removed first, since freeing a large old one takes time too.
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    runs = []
    for _ in range(repeats):
        if writes:
            writes.unlink(missing_ok=True)
        done = subprocess.run(
            [sys.executable, "-c", _LAUNCHER, *map(str, words)],
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{words} failed:\n{done.stderr}")
        runs.append([float(figure) for figure in done.stdout.split()])
    return Cost(min(seconds for seconds, _ in runs), max(megabytes for _, megabytes in runs))
