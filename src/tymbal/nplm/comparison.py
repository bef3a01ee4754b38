"""The entry points of the two-sample test: `compare` and `fit`."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.parallel import limit_blas_threads
from tymbal.core.progress import log
from tymbal.nplm.binned import BinnedSamples
from tymbal.nplm.cells import can_validate_cells
from tymbal.nplm.falkon import fit_with_falkon
from tymbal.nplm.frozen import freeze
from tymbal.nplm.model import LogRatioModel, Projection, project_model
from tymbal.nplm.null import TwoSampleResult, compute_test_result
from tymbal.nplm.pooled import PooledSamples
from tymbal.nplm.profile import Pull
from tymbal.nplm.samples import (
    EventSample,
    concatenate_samples,
    create_samples,
    have_compatible_weights,
    resemble_histograms,
)
from tymbal.nplm.settings import DEFAULT_SETTINGS, MIN_EVENT_COUNT, Settings, validate_test_arguments
from tymbal.nplm.toys import run_pseudo_experiments
from tymbal.nplm.variations import estimate_shape_slopes
from tymbal.nplm.weighted import WeightedSamples
from tymbal.nplm.width import WidthFitter

_YIELD_NUISANCE = "yield"
_MAX_NUISANCE_COUNT = 100
_MIN_VARIATION_SIZE = 100
_MAX_SINGLE_THREAD_EVENTS = 5000
_MAX_CELL_T_PER_EVENT = 0.01
"""The t per event of the smaller sample above which a discrepancy is too large for unvalidated cells."""


@dataclass(frozen=True)
class Comparison(TwoSampleResult):
    """A test result, with the model of its most discrepant width and the samples as they were given."""

    model: LogRatioModel
    reference: EventSample
    data: EventSample
    expected: float | None
    pulls: Mapping[str, Pull] = field(default_factory=dict)
    """Each nuisance parameter's fit under the null hypothesis, by name. That of the expected yield is `yield`."""

    def __repr__(self) -> str:
        return f"Comparison(t={self.t:.4g}, p_value={self.p_value:.4g}, z={self.z:.3g}, toys={self.toys})"

    def get_sample_summary(self) -> dict[str, float]:
        """Return the number of events, the sum of weights and the effective size of each sample, by JSON key."""
        summary: dict[str, float] = {}
        for name, sample in (("reference", self.reference), ("data", self.data)):
            summary[f"{name}_events"] = len(sample)
            summary[f"{name}_yield"] = float(sample.get_weights().sum())
            summary[f"{name}_effective_size"] = sample.effective_size
        return summary

    def most_anomalous(self, count: int = 10) -> tuple[Array, Array]:
        """Return the indices of the `count` data rows with the largest log ratio f, largest first, and their f."""
        log_ratios = self.model(self.data.values)
        rows = np.argsort(-log_ratios, kind="stable")[:count]
        return rows, log_ratios[rows]

    def compute_projections(self) -> list[Projection]:
        """Histogram the data, the reference and the reweighted reference along each column."""
        return project_model(self.model, self.reference, self.data, self.expected)


@dataclass(frozen=True)
class FitResult:
    """The result of `fit`: the statistic `t`, the number of features `rank`, and the learned log ratio `model`."""

    t: float
    rank: int
    model: LogRatioModel


def _override_sigma(settings: Settings, sigma: float | Sequence[float] | None) -> Settings:
    return settings if sigma is None else replace(settings, sigma=tuple(np.ravel(sigma).astype(float).tolist()))


def fit(
    reference: Any,
    data: Any,
    *,
    sigma: float | None = None,
    seed: int = 0,
    columns: Sequence[str] | None = None,
    expected: float | None = None,
    reference_weights: Any = None,
    data_weights: Any = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> FitResult:
    """Fit `data` against `reference` at the one width `sigma`, without toys. The arguments are those of `compare`."""
    settings = _override_sigma(settings, sigma)
    require(len(settings.sigma) == 1, f"a single fit takes one width, not {len(settings.sigma)}. Pass one sigma.")
    weights = reference_weights, data_weights
    reference, data = create_samples({"the reference": reference, "the data": data}, columns, weights)
    is_signed = reference.has_negative_weights or data.has_negative_weights
    samples = (WeightedSamples if is_signed else PooledSamples)(reference, data, settings, seed, expected)
    # `samples` has its own copy of the events, so free these before the fit.
    del reference, data
    return _fit_all_events(samples, settings.sigma[0])


def _fit_all_events(samples: PooledSamples, sigma: float) -> FitResult:
    """Fit the observed labelling of `samples` at the width `sigma`, without cells."""
    if samples.settings.solver == "falkon":
        falkon_t, model = fit_with_falkon(samples, sigma, samples.observed)
        return FitResult(falkon_t, len(samples.centre_rows), model)
    # For small matrix products, BLAS thread synchronisation on a loaded machine costs more than the computation.
    with limit_blas_threads() if samples.event_count <= _MAX_SINGLE_THREAD_EVENTS else nullcontext():
        fitter = WidthFitter(samples, sigma, observed_only=True)
        t, beta = fitter.fit_labellings([samples.observed])
    return FitResult(float(t[0]), fitter.nystrom_map.rank, LogRatioModel(samples.scaler, fitter.nystrom_map, beta[0]))


def _split_reference_runs(reference: Any) -> dict[str, Any]:
    """Map a source name to each run's table in `reference`. A list of numbers, or of lists, is a single table."""
    is_sequence = isinstance(reference, list | tuple) and len(reference) > 0
    if not is_sequence or np.isscalar(reference[0]) or isinstance(reference[0], list | tuple):
        return {"the reference": reference}
    return {f"reference run {number}": run for number, run in enumerate(reference, 1)}


def compare(
    reference: Any,
    data: Any,
    *,
    toys: int = 1000,
    sigma: float | Sequence[float] | None = None,
    seed: int = 0,
    columns: Sequence[str] | None = None,
    expected: float | None = None,
    reference_weights: Any = None,
    data_weights: Any = None,
    pool: Any = None,
    histograms: bool = False,
    nuisances: Mapping[str, tuple[Any, Any]] | None = None,
    expected_uncertainty: float | None = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> Comparison:
    """Test whether `data` follow the same distribution as `reference`, with a p-value from `toys` pseudo-experiments.

    Each sample is an array (event_count, column_count), a pandas or Polars frame, or a dict of columns, of which
    `columns` selects the features. By default, named columns of identifiers, indices and times are excluded.

    A list of tables as `reference` is several good runs, whose differences then widen the null distribution. `sigma`
    is one kernel width or several, in scaled units; by default five are combined. With an `expected` yield, the number
    of events is tested as well as their shape. `reference_weights` and `data_weights` are arrays or column names,
    and may be negative.

    Toys are permutations of the two samples, drawn from `seed`, unless `pool` gives further events of the reference's
    distribution: a table, or a function `(rng, count) -> table`.

    With `histograms`, a row is a bin: its features are its coordinates, and its weight is its number of entries.

    `nuisances` maps a name to the reference at minus and plus one standard deviation: two tables, or two names of
    weight columns of `reference`. `expected_uncertainty` is the relative standard deviation of `expected`. Both are
    profiled in the fit and drawn in the toys.
    """
    settings = _override_sigma(settings, sigma)
    validate_test_arguments(toys, expected)
    run_tables = _split_reference_runs(reference)
    require(
        len(run_tables) == 1 or isinstance(reference_weights, str | None),
        "with several reference runs, reference_weights must be a column name, not an array.",
    )
    weights = [reference_weights] * len(run_tables) + [data_weights]
    tables = {**run_tables, "the data": data}
    nuisances = nuisances or {}
    _validate_nuisances(nuisances, expected, expected_uncertainty)
    has_uncertainties = bool(nuisances or expected_uncertainty)
    for name, pair in nuisances.items():
        for direction, variation in zip(("down", "up"), pair, strict=True):
            is_column = isinstance(variation, str)
            tables[f"nuisance '{name}' {direction}"] = next(iter(run_tables.values())) if is_column else variation
            weight_column = variation if is_column else reference_weights
            weights.append(weight_column if isinstance(weight_column, str) else None)
    samples = create_samples(tables, columns, weights, histograms)
    *runs, data = samples[: len(run_tables) + 1]
    variations = list(batched(samples[len(run_tables) + 1 :], 2))
    require(
        not has_uncertainties or (len(runs) == 1 and pool is None and not data.is_binned),
        "systematic uncertainties require a single unbinned reference run and no pool.",
    )
    reference = concatenate_samples(runs)
    require(
        not data.is_binned or (len(runs) == 1 and pool is None),
        "histograms do not support a pool or several reference runs. Sum their entries into one reference histogram.",
    )
    require(
        data.is_binned or not resemble_histograms(reference, data),
        f"{data.source}: has the same rows as {reference.source}, so the two are not independent events. If the rows "
        "are bins and the weights their counts, add --histograms.",
    )
    if expected is None and not data.is_binned:
        _log_untested_yield(reference, data)
    pulls = {}
    if has_uncertainties:
        profiled_samples = _pool_weighted_samples(runs, data, settings, seed, expected)
        values = concatenate_samples([reference, data]).values
        fitted_pulls = _profile_nuisances(profiled_samples, values, variations, expected_uncertainty)
        names = [*nuisances, *[_YIELD_NUISANCE] * bool(expected_uncertainty)]
        pulls = dict(zip(names, fitted_pulls, strict=True))
        result, models = _run_permutation_test(profiled_samples, toys)
    elif pool is not None:
        require(
            len(runs) == 1, "a pool and several reference runs are mutually exclusive. Use a single run, or no pool."
        )
        test = freeze(reference, len(data), pool=pool, toys=toys, seed=seed, expected=expected, settings=settings)
        observed_t, models = test.fit_batch(data)
        result = compute_test_result(test.widths, observed_t, test.null)
    else:
        result, models = _run_permutation_test(_pool_samples(runs, data, settings, seed, expected), toys)
    model = models[result.best_index]
    return Comparison(**vars(result), model=model, reference=reference, data=data, expected=expected, pulls=pulls)


def _validate_nuisances(
    nuisances: Mapping[str, Any], expected: float | None, expected_uncertainty: float | None
) -> None:
    """Raise `InputError` if `nuisances`, or the `expected_uncertainty` of the `expected` yield, are invalid."""
    require(
        len(nuisances) <= _MAX_NUISANCE_COUNT
        and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in nuisances.values()),
        f"nuisances must map at most {_MAX_NUISANCE_COUNT} names to pairs (down, up) of tables or weight columns.",
    )
    if expected_uncertainty is None:
        return
    require(expected is not None, "the expected uncertainty needs an expected yield. Set it with --expected.")
    require(
        0 <= expected_uncertainty <= 0.5,
        f"the expected uncertainty is {expected_uncertainty}. Give a fraction of the yield, from 0 to 0.5.",
    )
    require(
        _YIELD_NUISANCE not in nuisances,
        f"the nuisance name '{_YIELD_NUISANCE}' is reserved for the expected yield. Rename that nuisance.",
    )


def _profile_nuisances(
    samples: WeightedSamples,
    values: Array,
    variations: Sequence[Sequence[EventSample]],
    expected_uncertainty: float | None,
) -> list[Pull]:
    """Add to `samples` a nuisance per pair (down, up) of `variations`, and one for `expected_uncertainty`.

    `values` (event_count, column_count) are the unscaled events of `samples`. Return the pull of each nuisance.
    """
    shape_slopes = []
    yield_slopes = []
    for down, up in variations:
        for sample in (down, up):
            require(
                sample.effective_size >= _MIN_VARIATION_SIZE,
                f"{sample.source}: has an effective size of {sample.effective_size:.0f} events; a nuisance variation "
                f"requires at least {_MIN_VARIATION_SIZE}. Use a larger sample.",
            )
        shape_slopes.append(estimate_shape_slopes(down, up, values, samples.settings, samples.seed))
        yield_ratio = up.get_weights().sum() / down.get_weights().sum()
        yield_slopes.append(0.0 if samples.expected is None else np.log(yield_ratio) / 2)
    if expected_uncertainty:
        shape_slopes.append(np.zeros(len(values)))
        yield_slopes.append(np.log1p(expected_uncertainty))
    return samples.set_nuisances(np.column_stack(shape_slopes), np.array(yield_slopes))


def _log_untested_yield(reference: EventSample, data: EventSample) -> None:
    """Warn if `reference` has weights whose sum differs from the yield of `data` by more than 2 standard errors."""
    if reference.weights is None:
        return
    reference_yield = reference.weights.sum()
    data_yield = data.get_weights().sum()
    error = np.hypot(reference_yield / reference.effective_size**0.5, data_yield / data.effective_size**0.5)
    if abs(reference_yield - data_yield) > 2 * error:
        log.warning(
            "the reference's weights sum to %.6g, and the data's yield is %.6g. Only the shape is tested: "
            "--expected tests the yield too",
            reference_yield,
            data_yield,
        )


def _pool_samples(
    runs: list[EventSample], data: EventSample, settings: Settings, seed: int, expected: float | None
) -> PooledSamples:
    """Pool the reference `runs` and `data` as binned, plain or weighted samples, depending on their weights."""
    if data.is_binned:
        return BinnedSamples(runs[0], data, settings, seed, expected)
    run_lengths = tuple(map(len, runs)) if len(runs) > 1 else ()
    if run_lengths:
        log.warning("with %d reference runs that differ, the minimum p-value is 1/%d", len(runs), len(runs) + 1)
    if run_lengths and min(run_lengths) < len(data):
        log.warning("a reference run is smaller than the data, so its toys understate the differences between runs")
    reference = concatenate_samples(runs)
    # The penalty does not scale with the weights, so the weights are normalised to a mean of 1.
    if all(have_compatible_weights(run, data) for run in runs):
        weight_unit = float(np.concatenate([reference.get_weights(), data.get_weights()]).mean())
        reference, data = (replace(sample, weights=sample.get_weights() / weight_unit) for sample in (reference, data))
    elif all(np.ptp(sample.get_weights()) == 0 for sample in (reference, data)):
        weight_unit = float(data.get_weights()[0])
        reference, data = (replace(sample, weights=None) for sample in (reference, data))
    else:
        return _pool_weighted_samples(runs, data, settings, seed, expected, run_lengths)
    return PooledSamples(reference, data, settings, seed, expected and expected / weight_unit, run_lengths)


def _pool_weighted_samples(
    runs: list[EventSample],
    data: EventSample,
    settings: Settings,
    seed: int,
    expected: float | None,
    run_lengths: tuple[int, ...] = (),
) -> WeightedSamples:
    """Pool the reference `runs` and `data`, with weights scaled so that the data's yield is its effective size."""
    for sample in (*runs, data):
        require(
            sample.effective_size >= MIN_EVENT_COUNT,
            f"{sample.source}: its weights amount to {sample.effective_size:.2g} events (effective sample size). "
            f"The minimum is {MIN_EVENT_COUNT}: use a larger sample.",
        )
    weight_unit = float(data.get_weights().sum() / data.effective_size)
    data = replace(data, weights=data.get_weights() / weight_unit)
    scaled_expected = expected and expected / weight_unit
    return WeightedSamples(concatenate_samples(runs), data, settings, seed, scaled_expected, run_lengths)


def _run_permutation_test(samples: PooledSamples, toy_count: int) -> tuple[TwoSampleResult, list[LogRatioModel]]:
    """Test `samples` with `toy_count` toys, and return the result and the model at each width.

    With several reference runs, permutation toys and run toys each give a p-value, and the larger one is returned.
    """
    experiments = run_pseudo_experiments(samples, toy_count)
    nulls = np.split(experiments.t[1:], 2 if samples.runs else 1)
    results = [compute_test_result(samples.widths, experiments.t[0], null) for null in nulls]
    result = max(results, key=lambda candidate: (candidate.exceeding_count, candidate.null.mean()))
    index = result.best_index
    rank = experiments.models[index].nystrom_map.rank
    is_unvalidated = samples.settings.solver != "falkon" and not can_validate_cells(samples.event_count, rank)
    max_cell_t = _MAX_CELL_T_PER_EVENT * min(samples.reference_count, len(samples.observed.rows))
    if is_unvalidated and result.t > max(result.null[:, index].max(), max_cell_t):
        # f then varies within a cell, and the cells underestimate t. The p-value is already computed, and is exact.
        exact_fit = _fit_all_events(samples, result.sigma)
        result.observed[index] = exact_fit.t
        experiments.models[index] = exact_fit.model
    return result, experiments.models
