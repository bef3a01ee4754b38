"""A test whose reference, features and null distribution are fixed in advance, for many batches. It can be stored."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.core import stored
from tymbal.core.arrays import Array
from tymbal.core.device import Device
from tymbal.core.errors import InputError, require, translate_read_errors
from tymbal.core.parallel import map_parallel
from tymbal.core.seeds import create_generator
from tymbal.nplm.basis import NystromMap, compute_inverse_root, fit_nystrom_map
from tymbal.nplm.cells import TRIAL_TOY_COUNT, Cells, Partitions, can_validate_cells, is_within_tolerance, merge_cells
from tymbal.nplm.coreset import Coreset
from tymbal.nplm.model import LogRatioModel
from tymbal.nplm.null import TwoSampleResult, compute_test_result
from tymbal.nplm.rows import FeatureMatrix, StreamedFeatureMatrix, compute_feature_matrix
from tymbal.nplm.samples import EventSample, create_sample, create_samples, select_values
from tymbal.nplm.scaling import WIDTH_SAMPLE_SIZE, Scaler, choose_default_widths, fit_scaler
from tymbal.nplm.settings import DEFAULT_SETTINGS, MIN_EVENT_COUNT, Settings, validate_test_arguments
from tymbal.nplm.solver import FitBatch, choose_fits_per_batch, compute_preconditioner, solve_batch

_KIND = "two-sample test"
_VERSION = 1
_MIN_POOL_TO_BATCH_RATIO = 20
_MAX_BATCH_ENTRIES = 20_000_000
# A first step that gains more than this per feature indicates events outside the reference's support. The reference's
# Hessian lacks their curvature, so a one-step fit preconditioned with it would take thousands of iterations.
_MAX_GAIN_PER_FEATURE = 20.0


@dataclass(frozen=True)
class FrozenWidth:
    """The reference's features at one width: merged into cells, or with one event per cell."""

    nystrom_map: NystromMap
    cells: Cells
    preconditioner: Array


@dataclass(frozen=True)
class FrozenTest:
    """A calibrated test. `null` has shape (toy_count, width_count), and holds for batches of `batch_size` events."""

    columns: tuple[str, ...]
    named: bool
    batch_size: int
    expected: float | None
    ridge: float
    settings: Settings
    scaler: Scaler
    frozen_widths: tuple[FrozenWidth, ...]
    null: Array

    @property
    def widths(self) -> tuple[float, ...]:
        """The kernel widths, in scaled units."""
        return tuple(width.nystrom_map.sigma for width in self.frozen_widths)

    def fit_batch(self, batch: Any) -> tuple[Array, list[LogRatioModel]]:
        """Fit the table `batch`, and return t (width_count,) and the model at each width."""
        template = EventSample("the reference", self.columns, np.empty(0), self.named)
        sample = create_sample(batch, "the batch", self.columns if self.named else None, template=template)
        require(
            sample.weights is None,
            f"{sample.source}: has weights, but pool toys are unweighted. Call compare without a pool.",
        )
        require(
            self.expected is not None or len(sample) == self.batch_size,
            f"{sample.source}: has {len(sample)} events, and the toys have {self.batch_size}. Use the same batch size.",
        )
        points = self.scaler(sample.values)
        fits = [(width, *self._solve_batches(width, [points])) for width in self.frozen_widths]
        models = [LogRatioModel(self.scaler, width.nystrom_map, beta[0]) for width, _, beta in fits]
        return np.concatenate([t for _, t, _ in fits]), models

    def judge(self, batch: Any) -> TwoSampleResult:
        """Test the table `batch` (an array, a frame or a dict of columns), and return its t, p-value and Z."""
        return compute_test_result(self.widths, self.fit_batch(batch)[0], self.null)

    def statistics(self, batch: Callable[[int], Any], count: int) -> Array:
        """Compute t (count, width_count) of `batch(0)` to `batch(count - 1)`: frames, or arrays of `columns`."""
        shapes = [width.cells.means.shape for width in self.frozen_widths]
        group_size = min(choose_fits_per_batch(self.batch_size, *shape) for shape in shapes)

        def fit_group(start: int) -> Array:
            tables = map(batch, range(start, min(start + group_size, count)))
            batches = [self.scaler(select_values(table, self.columns, "the batch")) for table in tables]
            return np.column_stack([self._solve_batches(width, batches)[0] for width in self.frozen_widths])

        return np.vstack(list(map_parallel(fit_group, range(0, count, group_size), "groups of batches")))

    def _solve_batches(
        self, width: FrozenWidth, batches: Sequence[Array], reference_features: FeatureMatrix | None = None
    ) -> tuple[Array, Array]:
        """Return t and beta of the scaled `batches`. `reference_features` replaces the cell means of `width`."""
        device = Device(self.settings.device)
        cells = width.cells
        sizes = np.array([len(batch) for batch in batches])
        _validate_batch_size(sizes.max(), width.nystrom_map.rank)
        is_event = np.arange(max(sizes.max(), 1)) < sizes[:, None]
        padded_points = np.zeros((*is_event.shape, batches[0].shape[1]))
        padded_points[is_event] = np.concatenate(batches)
        flat_features = compute_feature_matrix(width.nystrom_map, padded_points.reshape(is_event.size, -1), device)
        data_features = flat_features.matrix.reshape(*is_event.shape, -1)
        data_weights = device.to_device(is_event)
        reference_features = reference_features or FeatureMatrix(device.to_device(cells.means), device)
        scales = (sizes if self.expected is None else np.full(len(sizes), self.expected)) / cells.weights.sum()
        weights = device.to_device(np.outer(scales, cells.weights))
        fit_batch = FitBatch(
            reference_features,
            weights,
            reference_weights=weights,
            data_sum=device.to_host(data_weights[:, None, :] @ data_features)[:, 0],
            reference_sum=np.outer(scales, reference_features.sum_rows(device.to_device(cells.weights[None]))),
            per_fit_features=data_features,
            per_fit_weights=data_weights,
            scatter=cells.spread if cells.spread.size else None,
            reference_scatter_scale=scales,
        )
        preconditioner = width.preconditioner
        gradient = (fit_batch.data_sum - fit_batch.reference_sum) / 2
        if not self.settings.converge and (gradient @ preconditioner * gradient).mean(1).max() > _MAX_GAIN_PER_FEATURE:
            if len(batches) > 1:
                fits = [self._solve_batches(width, [batch], reference_features) for batch in batches]
                return np.concatenate([t for t, _ in fits]), np.concatenate([beta for _, beta in fits])
            inverse_root = compute_inverse_root(preconditioner)
            host_features = device.to_host(data_features[0])
            preconditioner = compute_preconditioner(
                4 * inverse_root.T @ inverse_root + host_features.T @ host_features, 0.0
            )
        return solve_batch(fit_batch, self.ridge, preconditioner, self.settings)

    def save(self, path: str | Path) -> None:
        """Write the test to `path`, as one self-contained file."""
        meta = {name: getattr(self, name) for name in ("columns", "named", "batch_size", "expected", "ridge")}
        arrays = {"null": self.null, **{f"scaler.{name}": array for name, array in vars(self.scaler).items()}}
        for index, width in enumerate(self.frozen_widths):
            fields = {name: getattr(width.nystrom_map, name) for name in ("sigma", "origin", "pivots", "whitening")}
            fields |= {**vars(width.cells), "preconditioner": width.preconditioner}
            arrays |= {f"{index}.{name}": np.asarray(array) for name, array in fields.items()}
        stored.save(path, _KIND, _VERSION, {**meta, "settings": asdict(self.settings)}, arrays)


def load(path: str | Path, device: str = "cpu") -> FrozenTest:
    """Read the test that `FrozenTest.save` wrote to `path`, to run on `device`."""
    content = stored.load(path, _KIND, _VERSION)
    meta = content.meta
    message = f"{path}: is damaged. Copy or write it again."

    def get_array(name: str, *shape: int | None, kind: str = "f", minimum: float = -np.inf) -> Array:
        """Return the array `name`, after validating its `shape` (None: any size), dtype `kind` and `minimum`."""
        values = content.arrays[name]
        expected_shape = tuple(size or actual for size, actual in zip(shape, values.shape, strict=True))
        require(values.shape == expected_shape and values.size and values.dtype.kind == kind, message)
        require(np.isfinite(values).all() and values.min() >= minimum, message)
        return values

    def read_width(index: int, dimension: int) -> FrozenWidth:
        pivots = get_array(f"{index}.pivots", None, dimension)
        means = get_array(f"{index}.means", None, None)
        cell_count, rank = means.shape
        sigma = float(get_array(f"{index}.sigma", minimum=1e-9))
        weights = get_array(f"{index}.weights", cell_count, minimum=0)
        require(rank - len(pivots) in (0, 1) and weights.any(), message)
        scatter = get_array(f"{index}.spread", rank, rank) if content.arrays[f"{index}.spread"].size else np.empty(0)
        whitening = get_array(f"{index}.whitening", rank, rank)
        return FrozenWidth(
            NystromMap(sigma, get_array(f"{index}.origin", dimension), pivots, whitening),
            Cells(means, weights, scatter),
            get_array(f"{index}.preconditioner", rank, rank),
        )

    with translate_read_errors(path, f"a {_KIND}"):
        columns = tuple(meta["columns"])
        null = get_array("null", None, None)
        require(all(0 < size < np.inf for size in (meta["ridge"], meta["batch_size"], meta["expected"] or 1)), message)
        require(isinstance(meta["named"], bool) and all(isinstance(name, str) for name in columns), message)
        scaler = Scaler(
            get_array("scaler.centre", len(columns)),
            get_array("scaler.scale", len(columns), minimum=5e-324),
            get_array("scaler.gaps", len(columns), kind="b"),
            get_array("scaler.tamed", kind="b"),
        )
        widths = tuple(read_width(index, len(columns) + scaler.gaps.sum()) for index in range(null.shape[1]))
        # The error messages of Settings do not name the file.
        try:
            settings = Settings(**{**meta["settings"], "sigma": tuple(meta["settings"]["sigma"])})
        except InputError as error:
            raise InputError(message) from error
        fields = {**meta, "columns": columns, "settings": settings}
        test = FrozenTest(**fields, scaler=scaler, frozen_widths=widths, null=null)
    return replace(test, settings=replace(settings, device=device))


def _validate_batch_size(event_count: int, rank: int) -> None:
    require(
        event_count * rank <= _MAX_BATCH_ENTRIES,
        f"a batch has {event_count:,} events, and toys from a pool allow {_MAX_BATCH_ENTRIES // rank:,} with these "
        "columns and widths. Add the pool to the reference instead, so that toys are permutations.",
    )


def _create_toy_sampler(
    pool: Any, reference: EventSample, batch_size: int
) -> Callable[[np.random.Generator, int], Array]:
    """Return a function `(rng, count) -> values` that draws from `pool`, with the columns of `reference`."""
    columns = reference.columns if reference.named else None
    if callable(pool):
        # A Poisson toy may have fewer events than `create_sample` accepts.
        return lambda rng, count: create_sample(
            pool(rng, max(count, MIN_EVENT_COUNT)), "a toy", columns, template=reference
        ).values[:count]
    events = create_sample(pool, "the pool", columns, template=reference)
    require(
        events.weights is None and len(events) >= _MIN_POOL_TO_BATCH_RATIO * batch_size,
        f"{events.source}: has {len(events)} events, and toys of {batch_size} need {_MIN_POOL_TO_BATCH_RATIO} times as "
        "many, without weights. Add them to the reference instead, so that toys are permutations.",
    )
    require(
        not np.array_equal(events.values, reference.values, equal_nan=True),
        f"{events.source}: the pool is the reference itself, which biases the null distribution. "
        "Use independent events, or no pool.",
    )
    return lambda rng, count: events.values[rng.choice(len(events), count, replace=False)]


def _freeze_width(
    test: FrozenTest, sigma: float, coreset: Coreset, weights: Array, partitions: Partitions, seed: int
) -> FrozenWidth:
    """Fit the feature map of `coreset` at width `sigma`, and merge its events into cells.

    The cells are the coarsest of `partitions` that keeps t within the tolerance. `weights` (N,) are event weights.
    """
    settings = test.settings
    data_yield = test.expected or test.batch_size
    points = coreset.points
    device = Device(settings.device)
    rng = create_generator(seed, "centres")
    centres = points[rng.choice(len(points), min(settings.centres, len(points)), replace=False)]
    nystrom_map = fit_nystrom_map(coreset, centres, sigma, data_yield / test.ridge, settings, rng)
    _validate_batch_size(test.batch_size, nystrom_map.rank)
    if not can_validate_cells(len(points), nystrom_map.rank):
        streamed_features = StreamedFeatureMatrix(nystrom_map, points, device)
        cells = merge_cells(streamed_features, coreset, weights, partitions.get_unvalidated_partition())
        gram = cells.compute_gram() * 2 * data_yield / weights.sum()
        return FrozenWidth(nystrom_map, cells, compute_preconditioner(gram, test.ridge))
    features = compute_feature_matrix(nystrom_map, points, device)
    preconditioner = compute_preconditioner(features.compute_gram(weights * 2 * data_yield / weights.sum()), test.ridge)
    unmerged_width = FrozenWidth(nystrom_map, Cells(np.empty(0), weights, np.empty(0)), preconditioner)
    trial_batches = list(points[rng.choice(len(points), (TRIAL_TOY_COUNT, test.batch_size), p=weights / weights.sum())])
    exact_t = None
    for cell_ids in partitions:
        exact_t = test._solve_batches(unmerged_width, trial_batches, features)[0] if exact_t is None else exact_t
        merged_width = replace(unmerged_width, cells=merge_cells(features, coreset, weights, cell_ids))
        if is_within_tolerance(test._solve_batches(merged_width, trial_batches)[0], exact_t, settings.tolerance):
            return merged_width
    return replace(
        unmerged_width, cells=Cells(device.to_host(features.matrix).astype(np.float32), weights, np.empty(0))
    )


def freeze(
    reference: Any,
    batch_size: int,
    *,
    pool: Any,
    toys: int = 1000,
    seed: int = 0,
    columns: Sequence[str] | None = None,
    expected: float | None = None,
    reference_weights: Any = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> FrozenTest:
    """Fit a test to the table `reference` alone, and calibrate it with `toys` batches of `batch_size` events.

    `pool` gives the toys: a table of further events, none of them in the reference, or a function
    `(rng, count) -> table`. With an `expected` yield, toy sizes are Poisson with that mean and a batch may have any
    size. The other arguments are those of `compare`.
    """
    validate_test_arguments(toys, expected)
    require(
        settings.solver == "lowrank",
        "toys from a pool require the solver 'lowrank'. Select that solver, or omit the pool.",
    )
    require(
        isinstance(batch_size, Integral) and MIN_EVENT_COUNT <= batch_size <= _MAX_BATCH_ENTRIES,
        f"the batch size is {batch_size}. Use an integer from {MIN_EVENT_COUNT} to {_MAX_BATCH_ENTRIES:,}.",
    )
    (sample,) = create_samples({"the reference": reference}, columns, [reference_weights])
    require(
        not sample.has_negative_weights,
        f"{sample.source}: has negative weights, which pool toys do not support. Call compare without a pool.",
    )
    # With an expected yield, the frozen test must not depend on the size of the observed batch.
    batch_size = int(batch_size) if expected is None else max(1, round(expected))
    draw_events = _create_toy_sampler(pool, sample, batch_size)
    rng = create_generator(seed, "scaling")
    scaler = fit_scaler(sample, settings.scaling, rng)
    points = scaler(sample.values)
    width_rows = rng.choice(len(points), min(WIDTH_SAMPLE_SIZE, len(points)), replace=False)
    widths = settings.sigma or choose_default_widths(points[width_rows])
    ridge = settings.compute_ridge(len(sample) + batch_size)
    test = FrozenTest(sample.columns, sample.named, batch_size, expected, ridge, settings, scaler, (), np.empty(0))
    coreset = Coreset(points)
    partitions = Partitions(points)
    frozen_widths = (_freeze_width(test, sigma, coreset, sample.get_weights(), partitions, seed) for sigma in widths)
    test = replace(test, frozen_widths=tuple(frozen_widths))

    def draw_toy(index: int) -> Array:
        toy_rng = create_generator(seed, "toy", index)
        return draw_events(toy_rng, batch_size if expected is None else toy_rng.poisson(expected))

    return replace(test, null=test.statistics(draw_toy, toys))
