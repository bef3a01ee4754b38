"""Drift tubes

The usual input is the real run 591, repeated. The noisy run and the beam are simulated, and nothing is tuned to them.
The pandas code is ours (`benchmarks/drift_pandas.py`): it is written for speed, gives the same output, and gets the
best of three block sizes and the whole table. It runs on one thread, and Polars on all.

In the rows from words, pandas is given hits and stubs, so it is spared the decoding, sorting and fit. In a noisy run
those are nearly all the work. On a small table, much of the query's time goes into planning it. The command also pays
for compressing Parquet, and for loading Polars and Numba, which is nearly all of its time on run 591 alone.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
from polars.testing import assert_frame_equal

from benchmarks import drift_pandas
from benchmarks.harness import DATA, Row, measure_command, measure_seconds
from tymbal.drift.event_tables import build_events
from tymbal.drift.hits import build_hit_table, build_stub_table
from tymbal.drift.parallel import map_in_parallel
from tymbal.drift.pipeline import Batch, read_batches, read_run
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation

RUN_PATH = DATA / "drift" / "run591.dat"
SETTINGS = Reconstruction(method="exhaustive")
METHODS = ("exhaustive", "hybrid")
ORBITS_PER_COPY = 2_800_000
PANDAS_BLOCK_SIZES = (20_000, 60_000, 200_000)
UNIT = "million hits/s"
SIMULATED_CASES = {
    "100 times the noise": (10, ChamberSimulation(noise_hz=1420)),
    "a 100 kHz beam": (1.5, ChamberSimulation(muon_rate_hz=1e5)),
}


def write_repeated_run(path, min_hit_count):
    """Write copies of run 591 to `path`, each later than the previous one, until it has `min_hit_count` wire hits."""
    words = np.fromfile(RUN_PATH, "<u8")
    copy_count = -(-min_hit_count // len(read_run(RUN_PATH).hits))
    with path.open("wb") as file:
        for index in range(copy_count):
            (words + np.uint64(index * ORBITS_PER_COPY << 17)).tofile(file)


def count_events(path, settings):
    """Reconstruct the run at `path` under `settings`, and return its number of events."""
    return sum(len(events) for _, events in map_in_parallel(Batch.tables, read_batches(path, settings)))


def measure_copy_rate():
    """Measure, in GB/s, one core's copy between two arrays that are larger than any cache."""
    source = np.ones(1 << 26)
    target = source.copy()
    return source.nbytes / 1e9 / measure_seconds(lambda: np.copyto(target, source))


def read_tables(path):
    """Return the tables of hits and of stubs of the run at `path`."""
    batches = read_batches(path, SETTINGS)
    parts = map_in_parallel(lambda batch: (build_hit_table(batch.hits), build_stub_table(batch.stubs)), batches)
    return [pl.concat(tables, rechunk=True) for tables in zip(*parts, strict=True)]


def measure_event_builders(path):
    """Time the event builders on the run at `path`.

    Return its millions of hits, the Polars query's seconds, and the name and seconds of the fastest pandas variant.
    """
    hits, stubs = read_tables(path)
    frames = drift_pandas.convert_to_pandas(hits), drift_pandas.convert_to_pandas(stubs)
    results = {}

    def measure_builder(builder, *arguments, repeats=3):
        return measure_seconds(lambda: results.update({builder: builder(*arguments)}), repeats, warm=False)

    polars_seconds = measure_builder(build_events, hits, stubs, SETTINGS)
    # The whole table is much slower once it exceeds the cache, so one run of it is then enough.
    repeats = 1 if len(hits) > 2e7 else 3
    pandas_seconds = {"whole table": measure_builder(drift_pandas.build_events, *frames, SETTINGS, repeats=repeats)}
    for size in PANDAS_BLOCK_SIZES:
        seconds = measure_builder(drift_pandas.build_events_in_blocks, *frames, SETTINGS, size)
        pandas_seconds[f"blocks of {size:,} stubs"] = seconds
    expected = results.pop(build_events)
    for events in results.values():
        assert_frame_equal(expected, drift_pandas.convert_from_pandas(events), check_exact=True)
    fastest = min(pandas_seconds, key=pandas_seconds.get)
    return len(hits) / 1e6, polars_seconds, f"pandas, {fastest}", pandas_seconds[fastest]


def measure_event_rates(case, path):
    """Yield the rates to events, from tables and from words, of the run at `path`, which is labelled `case`."""
    million_hits, table_seconds, peer_name, peer_seconds = measure_event_builders(path)
    word_seconds = measure_seconds(lambda: count_events(path, SETTINGS))
    for start, seconds in (("Hits and stubs", table_seconds), ("Words", word_seconds)):
        yield Row(f"{start} to events, {case}", UNIT, million_hits / seconds, peer_name, million_hits / peer_seconds)


def measure_text_rate(directory, path, word_count):
    """Time the reading of the first `word_count` words of `path`, as an older text dump in `directory`."""
    words, text_path = np.fromfile(path, "<u8", word_count), Path(directory, "run.txt")
    fields = {"HEAD": words >> 62, "FPGA": words >> 58 & 7, "TDC_CHANNEL": (words >> 49 & 511) + 1}
    fields |= {"ORBIT_CNT": words >> 17 & 2**32 - 1, "BX_COUNTER": words >> 5 & 4095, "TDC_MEAS": (words & 31) - 1}
    pl.DataFrame(fields).write_csv(text_path)
    rate, peer_rate = (len(words) / 1e6 / measure_seconds(partial(read, text_path)) for read in (read_run, pd.read_csv))
    return Row("Text dump to sorted hits", "million lines/s", rate, "pandas.read_csv alone", peer_rate)


def run(hits=100_000_000):
    """Yield the rows of the benchmark, whose largest run has `hits` wire hits."""
    if not RUN_PATH.exists():
        print("skipped: the real data in ../shared/data are absent", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "run.dat")
        write_repeated_run(path, hits)
        gigabytes = path.stat().st_size / 1e9
        settings_by_method = {method: Reconstruction(method=method) for method in METHODS}
        for settings in settings_by_method.values():
            count_events(RUN_PATH, settings)
        command = (Path(sys.executable).with_name("tymbal"), "drift", "-o", Path(directory, "events.parquet"))
        small_run_seconds = min(measure_command(*command, RUN_PATH)[0] for _ in range(3))
        large_run_seconds, peak_mb = min(measure_command(*command, path) for _ in range(2))
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(directory, "empty"))):
            cold_start_seconds = measure_command(*command, RUN_PATH)[0]
        word_seconds = {
            method: measure_seconds(partial(count_events, path, settings), 2, warm=False)
            for method, settings in settings_by_method.items()
        }
        million_hits, table_seconds, peer_name, peer_seconds = measure_event_builders(path)

        peer = (peer_name, million_hits / peer_seconds)
        memory_peer = ("memory copy, one core", measure_copy_rate())
        case = f"Hits and stubs to events, {million_hits:.0f} million hits"
        yield Row(case, UNIT, million_hits / table_seconds, *peer, "3x")
        for method, seconds in word_seconds.items():
            target = "1x" if method == Reconstruction.method else ""
            yield Row(f"Words to events, {method}", UNIT, million_hits / seconds, *peer, target)
        yield Row("Hits and stubs to events", "GB/s", gigabytes / table_seconds, *memory_peer, note="8 bytes a word")
        yield Row("Words to events", "GB/s", gigabytes / word_seconds[Reconstruction.method], *memory_peer)
        command_rate = million_hits / large_run_seconds
        yield Row("`tymbal drift`, words to Parquet", UNIT, command_rate, note="with start-up and writing")
        yield Row("`tymbal drift`, peak memory", "MB", peak_mb, target="under 1,000")
        yield Row("`tymbal drift`, run 591 alone", "s", small_run_seconds, note="157,296 hits")
        yield Row("The same on first use", "s", cold_start_seconds, note="with compilation")
        yield measure_text_rate(directory, path, hits // 50)

        yield from measure_event_rates("run 591 alone", RUN_PATH)
        for case, (seconds, simulation) in SIMULATED_CASES.items():
            simulate_run(seconds, 0, simulation).words.tofile(path)
            yield from measure_event_rates(case, path)
