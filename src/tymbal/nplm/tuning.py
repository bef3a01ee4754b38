"""The choice of the width, M and lambda of a one-width test from the reference alone, as in arXiv:2303.05413."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.nplm.minimise import NoConvergenceError
from tymbal.nplm.pooled import PooledSamples
from tymbal.nplm.samples import create_samples
from tymbal.nplm.scaling import compute_pairwise_distances, fit_scaler
from tymbal.nplm.settings import DEFAULT_SCANS, DEFAULT_SETTINGS, MIN_EVENT_COUNT, Settings, Tuning
from tymbal.nplm.toys import run_pseudo_experiments

_DISTANCE_SAMPLE_SIZE = 1000
_PLATEAU_TOLERANCE = 0.02
_MAX_VARIANCE_RATIO = 3


@dataclass(frozen=True)
class ScanPoint:
    """The `mean` and `sd` of the null t at one `value` of M or lambda. Both are NaN if a fit does not converge."""

    value: float
    mean: float
    sd: float
    stable: bool


@dataclass(frozen=True)
class TuningResult:
    """The chosen `settings`, the pairwise `distances` that gave the width, and the scans of M and lambda."""

    settings: Settings
    distances: Array
    centres: list[ScanPoint]
    penalties: list[ScanPoint]


def tune(
    reference: Any,
    data_size: int,
    *,
    seed: int = 0,
    columns: Sequence[str] | None = None,
    scans: Tuning = DEFAULT_SCANS,
    settings: Settings = DEFAULT_SETTINGS,
) -> TuningResult:
    """Tune `settings` for tests of `data_size` events. Each toy tests that many rows of `reference` against the rest.

    The width is the 90th percentile of the distances between events. Lambda is the smallest in `scans` down to which
    the fits are stable: they converge, t is positive, and its variance is at most three times that of a chi-squared
    distribution with its mean. M is the smallest at which the mean t is within 2 % of that at the largest M.
    """
    (sample,) = create_samples({"the reference": reference}, columns, [None])
    require(
        MIN_EVENT_COUNT <= data_size <= len(sample) // 2,
        f"{sample.source}: has {len(sample)} events, and the toy size is {data_size}. "
        f"Use a toy size from {MIN_EVENT_COUNT} to {len(sample) // 2}.",
    )
    rng = create_generator(seed, "tuning")
    sample = sample.select_rows(rng.permutation(len(sample)))
    scaler = fit_scaler(sample, settings.scaling, rng)
    pair_distances = compute_pairwise_distances(scaler(sample.values[:_DISTANCE_SAMPLE_SIZE]))
    settings = replace(settings, sigma=(float(np.quantile(pair_distances, 0.9)),), centres=max(scans.centres))
    toy_reference = sample.select_rows(slice(data_size, None))
    toy_data = sample.select_rows(slice(data_size))

    def evaluate_point(value: float, trial_settings: Settings) -> ScanPoint:
        samples = PooledSamples(toy_reference, toy_data, trial_settings, seed, None)
        try:
            t = run_pseudo_experiments(samples, scans.toys).t[1:, 0]
        except NoConvergenceError:
            return ScanPoint(value, np.nan, np.nan, False)
        # Each degree of freedom adds 1 + w to the mean, as the reference fluctuates too.
        expected_variance = 2 * t.mean() * len(sample) / (len(sample) - data_size)
        is_stable = bool(t.min() > 0 and t.var(ddof=1) <= _MAX_VARIANCE_RATIO * expected_variance)
        return ScanPoint(value, float(t.mean()), float(t.std(ddof=1)), is_stable)

    penalty_scan = []
    for penalty in sorted(scans.penalties, reverse=True):
        penalty_scan.append(evaluate_point(penalty, replace(settings, penalty=penalty)))
        if not penalty_scan[-1].stable:
            break
    stable_points = [point for point in penalty_scan if point.stable]
    require(
        stable_points,
        f"{sample.source}: no fit is stable, even at penalty {penalty_scan[0].value:g}. Scan larger penalties.",
    )
    settings = replace(settings, penalty=stable_points[-1].value)
    centre_scan = [evaluate_point(count, replace(settings, centres=count)) for count in sorted(scans.centres)[:-1]]
    centre_scan.append(replace(stable_points[-1], value=settings.centres))
    selected_point = next(
        point for point in centre_scan if point.mean >= (1 - _PLATEAU_TOLERANCE) * centre_scan[-1].mean
    )
    return TuningResult(replace(settings, centres=int(selected_point.value)), pair_distances, centre_scan, penalty_scan)
