"""The monitor

The service runs as on a shift, with its journal and checkpoints. Run 591 is real data, and all else is generated. The
throughput is compared with the rate at which run 591 was taken, and CPU time is that of all threads together.
`python -m benchmarks.bench_monitor` follows the memory over a million batches, which takes minutes.

The commands on tables count from start to end, with start-up and reading. Their peer is what a shift would write:
pandas reads the files, and SciPy's Kolmogorov-Smirnov test compares each column of each batch of 500 with up to 10,000
reference events. It tests no correlation, gathers no evidence and keeps no journal. It needs no calibration, so
`calibrate` has no peer. On a small table, nearly all of either time is the import of libraries. Each
file of a directory costs the monitor several calls into Polars, so on very small files the peer can be the faster.
"""

import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.bench_drift import RUN_PATH, write_repeated_run
from benchmarks.harness import Row, measure_command
from tymbal.core.progress import log
from tymbal.drift.simulate.run import simulate_parts
from tymbal.drift.simulate.settings import Faults
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.service.loop import Monitor
from tymbal.monitor.service.options import ServiceOptions
from tymbal.monitor.settings import CalibrationSettings

RUN_591_HIT_COUNT = 157_296
RUN_591_RATE_HZ = RUN_591_HIT_COUNT / 31.66
EXECUTABLE = Path(sys.executable).with_name("tymbal")
MONITOR_COMMAND = (EXECUTABLE, "monitor", "--json", "--state")
MIN_BATCH_SIZE = 10
PEER_SCRIPT = """
import pathlib, sys, pandas, scipy.stats
events = pandas.concat(map(pandas.read_csv, sorted(pathlib.Path(sys.argv[1]).iterdir()))).to_numpy()
for start in range(0, len(events), 500):
    print(scipy.stats.ks_2samp(events[:10_000], events[start : start + 500], method="asymp").pvalue.min())
"""


def replay_source(calibration_path, source_path, state_directory):
    """Run the service to the end of `source_path`, and return it with its wall time and CPU time in seconds."""
    with Path(os.devnull).open("w") as null_output, redirect_stdout(null_output):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        with Monitor(calibration_path, source_path, ServiceOptions(state=state_directory)) as monitor:
            monitor.run()
    return monitor, time.perf_counter() - wall_start, time.process_time() - cpu_start


def measure_throughput(case, calibration_path, source_path):
    """Measure the hits per second of the service on the raw run `source_path`, as the row named `case`."""
    monitor, wall_s, cpu_s = replay_source(calibration_path, source_path, source_path.with_suffix(".state"))
    hit_count = monitor.reader.decoder.hit_count
    judge = monitor.controller.judge
    alarm_count = sum(map(judge.is_in_alarm, judge.calibration.groups))
    note = (
        f"{hit_count / 1e6:.0f} million hits; {hit_count / cpu_s / RUN_591_RATE_HZ:,.0f}x by CPU time; "
        f"checkpoints take {monitor.total_checkpoint_duration_s / wall_s:.0%}; chambers in alarm: {alarm_count}"
    )
    return Row(
        f"Raw words to verdict, {case}", "hits/s", hit_count / wall_s, "run 591", RUN_591_RATE_HZ, "1,000x", note
    )


def measure_real_run(directory, min_hit_count):
    """Yield the throughput of the service and of the command on copies of run 591, which go in `directory`."""
    calibration_path, source_path = directory / "591.tymbal", directory / "591.dat"
    calibrate([RUN_PATH]).save(calibration_path)
    replay_source(calibration_path, RUN_PATH, None)
    write_repeated_run(source_path, min_hit_count)
    hit_count = source_path.stat().st_size // RUN_PATH.stat().st_size * RUN_591_HIT_COUNT
    yield measure_throughput("run 591 repeated", calibration_path, source_path)
    seconds, peak_mb = measure_command(*MONITOR_COMMAND, directory / "command", calibration_path, source_path)
    note = f"with start-up; peak {peak_mb:.0f} MB"
    yield Row("`tymbal monitor`, the same", "hits/s", hit_count / seconds, "run 591", RUN_591_RATE_HZ, "1,000x", note)


def write_simulated_run(path, seconds, seed, **faults):
    """Write a simulated run of `seconds` with the fields `faults` of `Faults` to `path`, and return `path`."""
    with path.open("wb") as file:
        for part in simulate_parts(seconds, seed, faults=Faults(**faults)):
            part.words.tofile(file)
    return path


def measure_faulty_run(directory, min_hit_count):
    """Yield the throughput in an alarm, when batches are also diagnosed. It includes learning the known faults."""
    calibration_path, source_path = directory / "simulated.tymbal", directory / "repeated.dat"
    examples = {
        "cathode": [write_simulated_run(directory / "cathode.dat", 40, 1, cathode=0.6)],
        "threshold": [write_simulated_run(directory / "threshold.dat", 40, 2, threshold=0.6)],
    }
    calibrate([write_simulated_run(directory / "good.dat", 300, 0)], faults=examples).save(calibration_path)
    replay_source(calibration_path, directory / "cathode.dat", None)
    run_bytes = write_simulated_run(directory / "bad.dat", 300, 3, cathode=0.6).read_bytes()
    source_path.write_bytes(run_bytes * math.ceil(8 * min_hit_count / len(run_bytes)))
    yield measure_throughput("a simulated fault in all chambers, repeated", calibration_path, source_path)


def measure_tables(directory, max_row_count):
    """Yield the times of both commands on tables of up to `max_row_count` rows, one of them in many small files."""
    rng = np.random.default_rng(0)
    for row_count, feature_count, file_count in (
        (10_000, 5, 1),
        (max_row_count // 10, 30, 1),
        (max_row_count, 30, 1),
        (max_row_count, 1, 1),
        (max_row_count // 10, 5, 500),
    ):
        case = f"a table of {row_count:,} x {feature_count}" + f" in {file_count} files" * (file_count > 1)
        source_directory, calibration_path = directory / case, directory / f"{case}.tymbal"
        source_directory.mkdir()
        table = pl.DataFrame(rng.normal(size=(row_count, feature_count)).round(4))
        for file_index, part in enumerate(table.iter_slices(row_count // file_count)):
            part.write_csv(source_directory / f"{file_index:04}.csv")
        seconds, peak_mb = measure_command(EXECUTABLE, "calibrate", source_directory, "-o", calibration_path)
        yield Row(f"`tymbal calibrate`, {case}", "s", seconds, note=f"peak {peak_mb:.0f} MB")
        state_directory = directory / f"{case}.state"
        seconds, peak_mb = measure_command(*MONITOR_COMMAND, state_directory, calibration_path, source_directory)
        # The peer would take minutes on the largest table, and its time is proportional to the row count.
        runs_peer = row_count * feature_count <= 3 * max_row_count
        peer_s = measure_command(sys.executable, "-c", PEER_SCRIPT, source_directory)[0] if runs_peer else None
        note = f"peak {peak_mb:.0f} MB" + "; the peer is not run" * (not runs_peer)
        yield Row(f"`tymbal monitor`, {case}", "s", seconds, "pandas and SciPy", peer_s, note=note)


def read_resident_mb(process):
    """Read the resident memory of the running `process`, in MB."""
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def measure_memory_growth(directory, batch_count):
    """Yield the peak memory late in a run of `batch_count` batches, beside that early in the run.

    The batches have the minimum size: they are the fastest, and would leak as much as larger ones.
    """
    rng = np.random.default_rng(0)
    calibration_path, source_path = directory / "table.tymbal", directory / "table.csv"
    reference = pl.DataFrame({"x": rng.normal(size=20_000).round(3)})
    calibrate([reference], settings=CalibrationSettings(batch_size=MIN_BATCH_SIZE)).save(calibration_path)
    pl.DataFrame({"x": rng.normal(size=batch_count * MIN_BATCH_SIZE).round(3)}).write_csv(source_path)
    command = (*MONITOR_COMMAND, directory / "table.state", calibration_path, source_path, "--follow", "--port", "0")
    sizes_mb = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for line_number in range(1, batch_count + 1):
            assert process.stdout.readline(), "the monitor has ended"
            if line_number % (batch_count // 100) == 0:
                sizes_mb.append(read_resident_mb(process))
        process.terminate()
    early_range = f"batches {batch_count // 10:,} to {batch_count * 3 // 10:,}"
    case = f"Peak memory, batches {batch_count * 8 // 10:,} to {batch_count:,}"
    note = f"a table, in batches of {MIN_BATCH_SIZE}"
    yield Row(case, "MB", max(sizes_mb[80:]), early_range, max(sizes_mb[10:30]), "flat", note)


def run(hit_count=40_000_000, batch_count=30_000, row_count=1_000_000):
    """Yield all rows, for raw runs of `hit_count` hits, a run of `batch_count` batches, and tables of `row_count`."""
    log.disabled = True
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if RUN_PATH.exists():
            yield from measure_real_run(directory, hit_count)
        else:
            print("skipped run 591: the real data in ../shared/data are absent", file=sys.stderr)
        yield from measure_faulty_run(directory, hit_count)
        yield from measure_tables(directory, row_count)
        yield from measure_memory_growth(directory, batch_count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(*measure_memory_growth(Path(temporary_directory), 1_000_000))
