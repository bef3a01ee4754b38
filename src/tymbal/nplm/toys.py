"""Pseudo-experiments by permutation, in batches that do not depend on how the work is split between jobs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.parallel import map_parallel
from tymbal.core.progress import track_progress
from tymbal.nplm.falkon import fit_with_falkon
from tymbal.nplm.model import LogRatioModel
from tymbal.nplm.pooled import Labelling, PooledSamples
from tymbal.nplm.width import WidthFitter


@dataclass(frozen=True)
class PseudoExperiments:
    """`t` has shape (fit_count, width_count), with NaN for the fits of other jobs. Fit 0 is the observed one."""

    t: Array
    models: list[LogRatioModel]
    """The observed fit's model at each width, if this job has that fit."""


def _fit_width(
    samples: PooledSamples,
    sigma: float,
    get_labelling: Callable[[int], Labelling],
    fit_count: int,
    job_index: int,
    job_count: int,
) -> tuple[Array, list[LogRatioModel]]:
    """Run the fits of job `job_index` of `job_count` on `samples` at the width `sigma`.

    Return t (fit_count,), with NaN for the fits of other jobs, and a list with the model of fit 0 if this job ran it.
    """
    t = np.full(fit_count, np.nan)
    models = []
    if samples.settings.solver == "falkon":
        for index in track_progress(range(job_index, fit_count, job_count), "Falkon fits"):
            t[index], model = fit_with_falkon(samples, sigma, get_labelling(index))
            if index == 0:
                models.append(model)
        return t, models
    fitter = WidthFitter(samples, sigma)

    def fit_batch(start: int) -> tuple[range, Array, Array]:
        indices = range(start, min(start + fitter.fits_per_batch, fit_count))
        return indices, *fitter.fit_labellings(list(map(get_labelling, indices)), first_is_observed=start == 0)

    starts = range(0, fit_count, fitter.fits_per_batch)[job_index::job_count]
    for indices, batch_t, beta in map_parallel(fit_batch, starts, f"batches of toys at width {sigma:.3g}"):
        t[indices] = batch_t
        if 0 in indices:
            models.append(LogRatioModel(samples.scaler, fitter.nystrom_map, beta[0]))
    return t, models


def run_pseudo_experiments(
    samples: PooledSamples, toy_count: int, job_index: int = 0, job_count: int = 1
) -> PseudoExperiments:
    """Fit the observed labelling of `samples` and `toy_count` permutations, or job `job_index` of `job_count` of them.

    If the reference has several runs, `toy_count` more toys follow, which each test one run against the others.
    """
    observed = samples.get_grouped_observed()

    def get_labelling(index: int) -> Labelling:
        if index == 0:
            return observed
        return samples.draw_run_toy(index) if index > toy_count else samples.draw_permutation(index)

    fit_count = 1 + toy_count * (2 if samples.runs else 1)
    results = [_fit_width(samples, sigma, get_labelling, fit_count, job_index, job_count) for sigma in samples.widths]
    observed_models = [model for _, models in results for model in models]
    return PseudoExperiments(np.column_stack([t for t, _ in results]), observed_models)
