"""Conversion of arrays and data frames to samples of events with matching columns, and their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.nplm.settings import MIN_EVENT_COUNT

_MAX_COLUMN_COUNT = 1000
_MAX_BIN_COUNT = 100_000
_MAX_HISTOGRAM_COLUMN_COUNT = 6


@dataclass(frozen=True)
class EventSample:
    """`values` (event_count, column_count), with NaN for a missing value. `source` names the sample in messages."""

    source: str
    columns: tuple[str, ...]
    values: Array
    named: bool = True
    """False if the table had no column names, so that `columns` are positions."""
    weights: Array | None = None
    is_binned: bool = False
    """Whether a row is a histogram's bin, whose weight is its number of entries."""
    source_rows: Array | None = None
    """Each event's row index in its table, if a selection has removed some rows."""

    def __len__(self) -> int:
        return len(self.values)

    def get_weights(self) -> Array:
        """Return the weights (event_count,), which are 1 for an unweighted sample."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def effective_size(self) -> float:
        """The number of unweighted events that has the same relative statistical error as this sample."""
        if self.weights is None or self.is_binned:
            return float(self.get_weights().sum())
        return compute_effective_size(self.weights)

    @property
    def has_negative_weights(self) -> bool:
        """Whether any event has a weight below 0."""
        return self.weights is not None and bool(self.weights.min() < 0)

    def select_rows(self, rows: Array | slice) -> Self:
        """Return the sample of the events `rows`: indices, a mask or a slice."""
        return replace(self, values=self.values[rows], weights=None if self.weights is None else self.weights[rows])


def compute_effective_size(weights: Array) -> float:
    """Compute Kish's effective sample size, (sum w)^2 / sum w^2, of `weights` (event_count,)."""
    scaled_weights = weights / np.abs(weights).max()
    return float(scaled_weights.sum() ** 2 / (scaled_weights @ scaled_weights))


def subsample_rows(values: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced rows of `values`."""
    return values[:: -(-len(values) // max_count)]


def _has_named_columns(table: Any) -> bool:
    """Return whether `table` is a data frame, a mapping or a structured array, without importing Polars."""
    is_structured = isinstance(table, np.ndarray) and table.dtype.names is not None
    return is_structured or isinstance(table, Mapping) or hasattr(type(table), "columns")


def _convert_column(column: Any, name: str, source: str) -> Array:
    """Convert `column` to numbers (row_count,), with NaN for missing values. Errors give `source` and `name`."""
    if type(column) is np.ndarray and column.dtype.kind in "biuf" and column.ndim == 1:
        return column
    from tymbal.io.frames import convert_to_array, convert_to_polars

    return convert_to_array(convert_to_polars({name: column}, source), source)[:, 0]


def _split_columns(table: Any, source: str) -> tuple[dict[str, Any], bool]:
    """Return the columns of `table` by name, and whether it has column names. Unnamed columns are keyed by index."""
    if isinstance(table, EventSample):
        return dict(zip(table.columns, table.values.T, strict=True)), table.named
    if isinstance(table, Mapping):
        return {str(name): column for name, column in table.items()}, True
    if _has_named_columns(table):
        from tymbal.io.frames import convert_to_polars

        return convert_to_polars(table, source).to_dict(), True
    try:
        array = table if np.ma.isMaskedArray(table) else np.asarray(table)
    except ValueError as error:
        raise InputError(f"{source}: is not one number per event and column. Give a rectangular table.") from error
    require(array.ndim in (1, 2), f"{source}: has shape {array.shape}. Give one row per event: (events, features).")
    return {str(index): column for index, column in enumerate(np.atleast_2d(array.T))}, False


def _match_column_name(name: str, table: dict[str, Any], source: str) -> str:
    """Return the key of `table` that equals `name`, or else the only one that differs from it in letter case."""
    matches = [name] if name in table else [key for key in table if key.casefold() == name.casefold()]
    require(
        len(matches) == 1,
        f"{source}: has no column '{name}'. Its columns are {list(table)}. Select columns that all tables have.",
    )
    return matches[0]


def _convert_weights(weights: Any, row_count: int, source: str) -> Array:
    values = _convert_column(weights, "weights", source).astype(np.float64)
    require(
        len(values) == row_count, f"{source}: has {row_count} rows and {len(values)} weights. Give one weight per row."
    )
    require(np.isfinite(values).all(), f"{source}: has missing or infinite weights. All weights must be finite.")
    require(values.sum() > 0, f"{source}: its weights sum to {values.sum():.3g}. The sum must be positive.")
    return values


def _validate_counts(counts: Array | None, source: str) -> None:
    """Raise `InputError` unless `counts` (bin_count,) are the numbers of entries of a histogram named `source`."""
    require(counts is not None, f"{source}: has no column of counts. Pass the count column as the weights.")
    require(
        counts is not None and counts.min() >= 0 and (counts == counts.round()).all(),
        f"{source}: has negative or fractional counts, whose errors are unknown. Give numbers of entries, or the "
        "weighted events themselves.",
    )


def create_sample(
    table: Any,
    source: str,
    columns: Sequence[str] | None = None,
    weights: Any = None,
    template: EventSample | None = None,
    is_binned: bool = False,
) -> EventSample:
    """Convert `table` to a sample of its `columns` (None: all). `weights` is an array (event_count,) or a column name.

    With `template`, the columns are those of that sample: by name in any order and letter case, or by position where
    either has no names. `source` names the table in messages. If `is_binned`, rows are bins and weights are counts.
    """
    source_rows = None
    if isinstance(table, EventSample):
        source = table.source
        source_rows = table.source_rows
        is_binned = is_binned or table.is_binned
        weights = table.weights if weights is None else weights
    available_columns, is_named = _split_columns(table, source)
    columns = [columns] if isinstance(columns, str) else columns
    if isinstance(weights, str):
        weights = available_columns.pop(_match_column_name(weights, available_columns, source))
    if template is not None and not (is_named and template.named) and not (columns and template.named == is_named):
        require(
            len(available_columns) == len(template.columns),
            f"{source}: has {len(available_columns)} columns, and {template.source} has {len(template.columns)}. "
            "Give the same features.",
        )
        available_columns = dict(zip(template.columns, available_columns.values(), strict=True))
        columns = None
    names = tuple(template.columns if template is not None else columns or available_columns)
    require(1 <= len(names) <= _MAX_COLUMN_COUNT, f"{source}: has {len(names)} columns. Give 1 to {_MAX_COLUMN_COUNT}.")
    require(
        len(set(names)) == len(names), f"the columns {list(names)} contain a duplicate name. List each column once."
    )
    selected_names = [_match_column_name(name, available_columns, source) for name in names]
    if template is not None and not columns:
        extra_names = [name for name in available_columns if name not in selected_names]
        require(
            not extra_names, f"{source}: has columns {extra_names} that {template.source} lacks. Choose shared columns."
        )
    arrays = [_convert_column(available_columns[name], name, source) for name in selected_names]
    row_count = len(arrays[0])
    require(all(len(array) == row_count for array in arrays), f"{source}: its columns differ in length.")
    require(
        row_count >= MIN_EVENT_COUNT or is_binned,
        f"{source}: has {row_count} rows. The test needs at least {MIN_EVENT_COUNT} events.",
    )
    weights = None if weights is None else _convert_weights(weights, row_count, source)
    if is_binned:
        _validate_counts(weights, source)
    values = np.stack(arrays, axis=1, dtype=np.float64)
    return EventSample(source, names, values, is_named, weights, is_binned, source_rows)


def _is_numeric_table(table: Any) -> bool:
    """Return whether `table` is a mapping of numeric arrays, which needs no Polars."""
    return isinstance(table, Mapping) and all(
        isinstance(column, np.ndarray) and column.dtype.kind in "biuf" for column in table.values()
    )


def create_samples(
    tables: Mapping[str, Any], columns: Sequence[str] | None, weights: Sequence[Any], is_binned: bool = False
) -> list[EventSample]:
    """Convert `tables`, keyed by their names in messages, to samples with the columns of the first.

    `weights` has an entry per table, as in `create_sample`. If `columns` is None, the identifiers, times and other
    non-features of tables with column names are excluded, and logged. Text in `columns` is one-hot encoded.
    """
    tables = dict(tables)
    weights_by_source = dict(zip(tables, weights, strict=True))
    sources = [source for source, table in tables.items() if _has_named_columns(table)]
    if sources and not columns:
        from tymbal.io.frames import convert_to_polars, find_column
        from tymbal.io.roles import drop_non_features

        frames = [convert_to_polars(tables[source], source) for source in sources]
        for source, frame in zip(sources, frames, strict=True):
            if isinstance(name := weights_by_source[source], str):
                weights_by_source[source] = frame[find_column(name, frame.columns, source)]
        weight_columns = [name for name in weights if isinstance(name, str)]
        tables.update(zip(sources, drop_non_features(frames, sources, weight_columns=weight_columns), strict=True))
    elif columns and len(sources) == len(tables) > 1 and not all(map(_is_numeric_table, tables.values())):
        from tymbal.io.frames import convert_to_polars
        from tymbal.nplm.categories import encode_categories

        names = [columns] if isinstance(columns, str) else columns
        require(
            len(set(names)) == len(names), f"the columns {list(names)} contain a duplicate name. List each column once."
        )
        frames = []
        for source in sources:
            available_columns = _split_columns(tables[source], source)[0]
            if isinstance(name := weights_by_source[source], str):
                weights_by_source[source] = available_columns.pop(_match_column_name(name, available_columns, source))
            selected_columns = {
                name: available_columns[_match_column_name(name, available_columns, source)] for name in names
            }
            frames.append(convert_to_polars(selected_columns, source))
        tables.update(zip(sources, encode_categories(frames, sources[0]), strict=True))
        columns = None
    samples: list[EventSample] = []
    for source, table in tables.items():
        template = samples[0] if samples else None
        samples.append(create_sample(table, source, columns, weights_by_source[source], template, is_binned))
    return samples


def select_values(table: Any, columns: Sequence[str], source: str) -> Array:
    """Return `columns` of `table` as an array (event_count, len(columns)). A table without names is used as it is."""
    if not _has_named_columns(table):
        return np.asarray(table)
    from tymbal.io.frames import convert_to_array, convert_to_polars, select_columns

    frame = select_columns(convert_to_polars(table, source), columns, source)
    return convert_to_array(frame, source).astype(np.float64, copy=False)


def _is_single_precision(column: Array) -> bool:
    """Return whether `column` has non-integer values, and float32 represents all of its values exactly."""
    # Testing the first 100 rows first rejects most double-precision columns early.
    is_exact = all(np.array_equal(rows, rows.astype(np.float32), equal_nan=True) for rows in (column[:100], column))
    return is_exact and bool((np.floor(column) < column).any())


@np.errstate(over="ignore")
def concatenate_samples(samples: Sequence[EventSample]) -> EventSample:
    """Concatenate the events of `samples`, whose columns match.

    A column that one sample has in single precision is rounded to it in all: 0.1 differs between the precisions, and
    in a constant or discrete column the test would detect that difference.
    """
    if len(samples) == 1:
        return samples[0]
    is_weighted = any(sample.weights is not None for sample in samples)
    weights = np.concatenate([sample.get_weights() for sample in samples]) if is_weighted else None
    values = np.concatenate([sample.values for sample in samples])
    for index, column in enumerate(values.T):
        if any(_is_single_precision(sample.values[:, index]) for sample in samples):
            column[:] = column.astype(np.float32)
    return replace(samples[0], values=values, weights=weights)


def resemble_histograms(first: EventSample, second: EventSample) -> bool:
    """Return whether `first` and `second` are probably histograms, with a row per bin and counts as weights.

    That requires few columns, no duplicate rows, different weights, and over half of the smaller sample's rows in both.
    """
    if first.weights is None or second.weights is None or np.array_equal(first.weights, second.weights):
        return False
    if max(len(first), len(second)) > _MAX_BIN_COUNT or len(first.columns) > _MAX_HISTOGRAM_COLUMN_COUNT:
        return False
    first_rows, second_rows = (set(map(bytes, np.ascontiguousarray(sample.values))) for sample in (first, second))
    are_distinct = len(first_rows) == len(first) and len(second_rows) == len(second)
    return are_distinct and 2 * len(first_rows & second_rows) > min(len(first), len(second))


def have_compatible_weights(first: EventSample, second: EventSample) -> bool:
    """Return whether `first` and `second` have weights whose means and mean squares agree within 3 standard errors.

    Weights with an effective size of a few events have no reliable standard error, and are never compatible. Nor
    are signed weights.
    """
    if first.weights is None or second.weights is None or first.has_negative_weights or second.has_negative_weights:
        return False
    if any(weights.sum() < MIN_EVENT_COUNT * weights.max() for weights in (first.weights, second.weights)):
        return False
    pooled_weights = np.concatenate([first.weights, second.weights])
    pooled_weights /= pooled_weights.max()
    error_per_sd = (1 / len(first) + 1 / len(second)) ** 0.5
    return all(
        abs(powers[: len(first)].mean() - powers[len(first) :].mean()) <= 3 * error_per_sd * powers.std()
        for powers in (pooled_weights, pooled_weights**2)
    )
