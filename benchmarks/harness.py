"""What the benchmarks share. Each `bench_*.py` has a `run()` that yields rows, and a docstring for the docs page."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Row:
    """One measurement, beside its peer's from the same run. A peer that is absent is None, and `note` says why."""

    case: str
    unit: str
    ours: float
    peer_name: str = ""
    peer: float | None = None
    target: str = ""
    note: str = ""

    @property
    def ratio(self):
        """How many times better than the peer: a rate (its unit ends in `/s`) is better high, all else low."""
        if self.peer is None:
            return None
        return self.ours / self.peer if self.unit.endswith("/s") else self.peer / self.ours


def measure_seconds(function, repeats=3, warm=True):
    """Measure the shortest of `repeats` calls of `function`, in seconds. With `warm`, an untimed call compiles."""
    if warm:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


# A child's peak memory starts from its parent's, so a small process stands between this one and the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure_command(*command):
    """Measure the wall time in seconds, and the peak resident memory in MB, of `command`."""
    fields = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *map(str, command)]).split()
    return float(fields[0]), float(fields[1])
