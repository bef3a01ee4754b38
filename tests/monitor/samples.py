"""Generated data, and helpers that judge them."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.drift.decode.slicer import RunSlice
from tymbal.drift.hits import TICKS_PER_SECOND, Hits
from tymbal.drift.pipeline import Batch
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import Faults
from tymbal.monitor.judge import Judge

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def generate_normal_table(row_count, shift=0.0):
    """Generate the normal columns `x` and `y` with mean `shift`. `row_count` is also the seed."""
    return pl.DataFrame(np.random.default_rng(row_count).normal(shift, size=(row_count, 2)), ["x", "y"])


def generate_mixed_table(seed, row_count, shift=0.0, scale=1.0):
    """Generate a normal column `a` with mean `shift`, an exponential `b` with mean `scale`, and a Poisson `c`."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {"a": rng.normal(shift, 1, row_count), "b": rng.exponential(scale, row_count), "c": rng.poisson(2, row_count)}
    )


@cache
def simulate_cached_run(seconds, seed, start_s=0, **faults):
    """Simulate a drift-tube run of `seconds` from `start_s`, with the fields `faults` of `Faults`."""
    return simulate_run(seconds, seed, faults=Faults(**faults), start_ticks=100_000 + start_s * TICKS_PER_SECOND)


def build_drift_batch(*hit_sets):
    """Merge `hit_sets` into one time-ordered batch."""
    hits = Hits.join(list(hit_sets))
    return Batch(RunSlice(hits[np.argsort(hits.ticks, kind="stable")]), Reconstruction())


def judge_chunks(calibration, *chunks):
    """Return all verdicts of a new judge of `calibration` on the run that consists of `chunks`."""
    judge = Judge(calibration)
    return [verdict for chunk in chunks for verdict in judge.feed(chunk)] + judge.finish()


def select_alarms(verdicts):
    """Return those of `verdicts` that are in alarm."""
    return [verdict for verdict in verdicts if verdict.alarm]
