"""Writing a simulated run to disk: its words, and a table of the truth."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require
from tymbal.core.progress import track_progress
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_SECOND
from tymbal.drift.simulate.run import (
    MAX_READOUT_DELAY_TICKS,
    PART_SECONDS,
    START_TICKS,
    estimate_hit_rate_hz,
    simulate_parts,
)
from tymbal.drift.simulate.settings import CosmicRunSettings
from tymbal.drift.words import CORRUPT_WORD, HEAD_HIT, ORBIT_MODULUS, compute_ticks, is_valid_time
from tymbal.io.outputs import require_same_kind
from tymbal.io.tables import open_table_writer

_MAX_HITS_PER_PART, _MAX_HITS_PER_RUN = 4e6, 1e9
_INSPECTED_WORD_COUNT = 1 << 16


def _is_simulated_run(path: Path) -> bool:
    """Return whether the file `path` starts as every run of `write_run` does.

    A run has no header that could name its writer. A simulated one holds only hit words, which start at START_TICKS
    and are out of order by less than MAX_READOUT_DELAY_TICKS. A real readout starts at any orbit, sends other words
    too, and is further out of order.
    """
    words = np.fromfile(path, "<i8", _INSPECTED_WORD_COUNT)
    # A simulated cell that no channel reads gives a corrupt word.
    words = words[words != int(CORRUPT_WORD)]
    is_hit = (words >> 61 == HEAD_HIT) & is_valid_time.py_func(words)
    if path.stat().st_size % 8 or not len(words) or not is_hit.all():
        return False
    ticks = compute_ticks.py_func(words >> 17 & ORBIT_MODULUS - 1, words)
    max_lag_ticks = (np.maximum.accumulate(ticks) - ticks).max()
    # The time to the first hit is exponentially distributed. A negative layer delay can shift it before START_TICKS.
    max_wait_ticks = max(TICKS_PER_SECOND // 10, 30 * np.ptp(ticks) // len(ticks))
    return bool(max_lag_ticks < MAX_READOUT_DELAY_TICKS and START_TICKS // 2 < ticks[0] < START_TICKS + max_wait_ticks)


def write_run(
    path: str | Path,
    seconds: float,
    seed: int,
    settings: CosmicRunSettings,
    *,
    truth: str | Path | None = None,
    scintillator: bool = False,
) -> dict[str, int]:
    """Simulate `seconds` under `seed` and `settings`, and write the words to `path`.

    An existing file is replaced only if it is a simulated run. The table `truth` gets a row per muon and chamber:
    `muon, t0_ticks, x0_mm, slope, chamber, n_hits, t0_ns`. With `scintillator`, each muon also gives a scintillator
    word. Return the numbers of `wire_hits` and `crossings`.
    """
    require(Path(path).suffix.lower() in (".dat", ".bin"), f"{path}: a run is written as words, to .dat or .bin.")
    require_same_kind(path, "a simulated run", _is_simulated_run)
    conditions = settings.simulation, settings.geometry, settings.faults
    rate_hz = max(estimate_hit_rate_hz(*conditions), 1)
    require(
        seconds * rate_hz <= _MAX_HITS_PER_RUN,
        f"{path}: would have {seconds * rate_hz:.2g} hits, over {_MAX_HITS_PER_RUN:,.0f}. Lower the rates or the time.",
    )
    part_seconds = min(PART_SECONDS, _MAX_HITS_PER_PART / rate_hz)
    parts = simulate_parts(seconds, seed, *conditions, part_seconds=part_seconds, scintillator=scintillator)
    hit_count = crossing_count = muon_count = 0
    with ExitStack() as stack:
        write_truth = stack.enter_context(open_table_writer(truth)) if truth else None
        file = stack.enter_context(stack.enter_context(write_file_atomically(path)).open("wb"))
        for part in track_progress(parts, f"{path}: parts written"):
            file.write(part.words.astype("<u8", copy=False).data)
            crossings = pl.DataFrame(part.crossings)
            if write_truth:
                write_truth(crossings.with_columns(pl.col("muon") + muon_count, t0_ns=pl.col("t0_ticks") * NS_PER_TICK))
            hit_count += len(part.hits)
            crossing_count += len(crossings)
            muon_count += crossings["muon"].n_unique()
    return {"wire_hits": hit_count, "crossings": crossing_count}
