"""The adapter of event tables: one row per event, with optional columns for the group and the time."""

import math
from collections.abc import Collection, Sequence
from typing import Any, override

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.io.cells import MISSING_VALUES, parse_floats
from tymbal.io.frames import convert_to_array, convert_to_polars, find_column, is_table, select_columns
from tymbal.io.roles import Role, assign_roles
from tymbal.io.times import parse_times, resolve_time_format
from tymbal.monitor.adapters.base import Adapter, AdapterSettings, SourceData
from tymbal.monitor.batch import NO_TIME, TICKS_PER_SECOND, UNKNOWN_GROUP, EventBatch, Feature
from tymbal.monitor.overdispersion import are_groups_interleaved
from tymbal.monitor.schema import MAX_CATEGORY_COUNT, MAX_FEATURE_COUNT, MAX_GROUP_COUNT, Schema
from tymbal.monitor.settings import CalibrationSettings

# Single precision still resolves a thousandth of the range of values whose median is this many ranges from 0.
_MAX_OFFSET_PER_RANGE = 1e4
_MIN_ROWS_PER_LABEL = 10


def _convert_to_labels(column: pl.Series) -> pl.Series:
    """Convert the group `column` to integers if it is numeric, and to strings otherwise."""
    return column.cast(pl.Int64, strict=False) if column.dtype.is_numeric() else column.cast(pl.String)


def _fill_nulls(column: pl.Series, fill_value: int) -> Array:
    """Convert `column` to an array with `fill_value` for null. `fill_null` runs a query, which is slow."""
    return (column.fill_null(fill_value) if column.has_nulls() else column).to_numpy()


def _forward_fill_readings(readings: Array, group_indices: Array, latest_readings: Array) -> None:
    """Replace each NaN in `readings` by its group's previous reading, since conditions may be logged less often.

    `latest_readings` carries each group's last reading from chunk to chunk. Both arrays are updated in place.
    """
    for group_index in np.unique(group_indices[np.isnan(readings)]):
        rows = np.flatnonzero(group_indices == group_index)
        series = np.append(latest_readings[group_index], readings[rows])
        source_indices = np.maximum.accumulate(np.arange(len(series)) * ~np.isnan(series))
        readings[rows] = series[source_indices[1:]]
    latest_readings[group_indices] = readings


class TableAdapter(Adapter):
    """Accepts pandas and Polars frames. They may lack the time, optional features, and the group if there is one."""

    def __init__(self, schema: Schema, settings: AdapterSettings, has_channels: bool) -> None:
        super().__init__(schema, settings, has_channels)
        # The last time of the previous chunk is needed to unwrap times of day at midnight.
        self._previous_ticks = self.state_arrays["previous_time"] = np.array([NO_TIME])
        # The last column is for `UNKNOWN_GROUP`.
        self._latest_conditions = np.full((len(schema.condition_columns), len(schema.groups) + 1), np.nan, np.float32)
        if schema.condition_columns:
            self.state_arrays["latest_conditions"] = self._latest_conditions
        self._known_labels = pl.Series(schema.groups)
        # Floats and Booleans have several text representations, such as 1.5 and 1.50, so they are compared as numbers.
        if self._known_labels.dtype == pl.String:
            numbers = parse_floats(self._known_labels)
            self._known_labels = numbers if numbers.drop_nulls().n_unique() == len(numbers) else self._known_labels

    @override
    def convert(self, data: SourceData, source: str) -> EventBatch:
        """Convert the rows of the frame `data` to events. Errors name `source`."""
        schema = self.schema
        if not is_table(data):
            raise InputError(
                f"{source}: is no event table, and has no column '{schema.features[0].name}'. Give a table."
            )
        table = convert_to_polars(data, source, include_index=True)
        names_by_casefold = {name.casefold(): name for name in table.columns}
        values = self._convert_features(table, names_by_casefold, source)
        group_indices = np.zeros(len(table), np.int64)
        if schema.group_column and (len(schema.groups) > 1 or schema.group_column.casefold() in names_by_casefold):
            group_indices = self._find_group_indices(table[find_column(schema.group_column, table.columns, source)])
        ticks = np.full(len(table), NO_TIME)
        if schema.time_column and schema.time_column.casefold() in names_by_casefold:
            ticks = self._convert_times(table[find_column(schema.time_column, table.columns, source)])
        # Polars returns read-only views, for which Numba would compile every kernel a second time.
        values = np.require(values, np.float32, ["C", "W"])
        for column, latest_readings in zip(schema.condition_columns, self._latest_conditions, strict=True):
            _forward_fill_readings(values[:, column], group_indices, latest_readings)
        return EventBatch(values, np.array(group_indices), np.array(ticks))

    def _convert_features(self, table: pl.DataFrame, folded_names: Collection[str], source: str) -> Array:
        """Return the features of `table`, whose column names in lower case are `folded_names`, as float32 columns."""
        features = self.schema.features
        present_names = [
            feature.name for feature in features if not feature.is_optional or feature.name.casefold() in folded_names
        ]
        feature_table = select_columns(table, present_names, source)
        columns = [
            self._cast_to_float32(feature_table.get_column(feature.name, default=None), feature, len(table))
            for feature in features
        ]
        return convert_to_array(pl.DataFrame(columns), source)

    def _cast_to_float32(self, column: pl.Series | None, feature: Feature, row_count: int) -> pl.Series:
        """Cast `column` to float32, so that values from all sources compare equal. An absent column becomes NaN.

        The labels of `feature` become their indices. Other text is returned unchanged, and `convert_to_array` rejects
        it.
        """
        if column is None or not column.count():
            return pl.Series(feature.name, np.full(row_count, np.nan, np.float32))
        if feature.labels:
            codes = column.cast(pl.String).cast(pl.Enum(feature.labels), strict=False).to_physical().cast(pl.Float32)
            # A label that the reference lacks gets the next code.
            return codes.fill_null(len(feature.labels)).scatter(column.is_null().arg_true(), None)
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            return column
        origin = self.schema.origins.get(feature.name)
        return (column.cast(pl.Float64) - origin if origin else column).cast(pl.Float32)

    def _find_group_indices(self, column: pl.Series) -> Array:
        """Return the index of each label of `column` in the schema's groups, or `UNKNOWN_GROUP`."""
        known_labels = self._known_labels
        if known_labels.dtype == pl.String:
            codes = _convert_to_labels(column).cast(pl.String).cast(pl.Enum(known_labels), strict=False).to_physical()
            return _fill_nulls(codes.cast(pl.Int64), UNKNOWN_GROUP)
        if column.dtype == pl.String or known_labels.dtype.is_float():
            column = parse_floats(column.cast(pl.String))
        labels = column.cast(known_labels.dtype, strict=False)
        known_values, values = known_labels.to_numpy(), _fill_nulls(labels, 0)
        order = known_values.argsort()
        indices = order.take(np.searchsorted(known_values, values, sorter=order), mode="clip")
        return np.where((known_values[indices] == values) & labels.is_not_null().to_numpy(), indices, UNKNOWN_GROUP)

    def _convert_times(self, column: pl.Series) -> Array:
        """Convert the time `column` to ticks, with `NO_TIME` where a value cannot be read."""
        previous_ticks = None if self._previous_ticks[0] == NO_TIME else int(self._previous_ticks[0])
        times = parse_times(column, self.schema.time_format, TICKS_PER_SECOND, previous_ticks)
        is_misread = self.schema.time_format == "iso" and column.dtype.is_numeric()
        # The source's time format may differ from the reference's, for example after export from a spreadsheet.
        if self.schema.time_format and (is_misread or not times.count()):
            try:
                times = parse_times(column, resolve_time_format(column, column.name), TICKS_PER_SECOND, previous_ticks)
            except InputError:
                # The format is ambiguous or unknown. The judge counts such events, and the monitor reports them.
                return np.full(len(column), NO_TIME)
        if times.count():
            self._previous_ticks[0] = times.drop_nulls()[-1]
        return _fill_nulls(times, NO_TIME)


def _choose_origin(column: pl.Series, source: str) -> float:
    """Return the median of `column` if float32 cannot resolve its spread (40,078,970 +- 3 Hz), and otherwise 0."""
    if not column.dtype.is_numeric():
        return 0.0
    values = column.cast(pl.Float64).drop_nans()
    low, median, high = (values.quantile(quantile) or 0.0 for quantile in (0.02, 0.5, 0.98))
    magnitude = max(abs(low), abs(high))
    require(
        not (0 < magnitude < 1e-35 or 1e38 < magnitude < math.inf),
        f"{source}: column '{column.name}' has values near {magnitude:.0e}, beyond single precision. Use another unit.",
    )
    return median if 0 < _MAX_OFFSET_PER_RANGE * (high - low) < abs(median) else 0.0


def _list_groups(column: pl.Series, source: str, allow_fractions: bool) -> tuple[Any, ...]:
    """List the distinct labels in the group `column`, in ascending order."""
    labels = column.unique()
    if labels.dtype.is_float() and not (labels.drop_nans() % 1 == 0).all():
        require(
            allow_fractions,
            f"{source}: its column '{column.name}' has fractions. If they label groups, name it with --group-by.",
        )
        labels = labels.drop_nans().cast(pl.String)
    labels = _convert_to_labels(labels).drop_nulls().sort()
    require(
        1 <= len(labels) <= MAX_GROUP_COUNT,
        f"{source}: its column '{column.name}' has {len(labels)} values. Give 1 to {MAX_GROUP_COUNT} groups.",
    )
    return tuple(labels)


def _require_readable_times(column: pl.Series, time_format: str | None, source: str) -> None:
    """Raise `InputError` if the string `column` has a non-missing value that does not match `time_format`."""
    if column.dtype == pl.String:
        is_missing = column.str.to_lowercase().is_in(MISSING_VALUES).fill_null(True)
        invalid_times = column.filter(parse_times(column, time_format).is_null() & ~is_missing)
        require(
            invalid_times.is_empty(),
            f"{source}: the time column '{column.name}' has {invalid_times.first()!r}, which does not match the format "
            f"'{time_format}'. Correct or delete that row.",
        )


def _list_labels(column: pl.Series) -> tuple[str, ...]:
    """Return the sorted labels of a text `column` if they are repeated and interleaved, or else an empty tuple."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return ()
    text = column.cast(pl.String).drop_nulls()
    labels = text.unique().sort()
    if not 2 <= len(labels) <= min(MAX_CATEGORY_COUNT, len(text) / _MIN_ROWS_PER_LABEL):
        return ()
    codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).to_numpy()
    return tuple(labels) if are_groups_interleaved(codes) else ()


def infer_table_schema(
    tables: Sequence[pl.DataFrame],
    source: str,
    settings: CalibrationSettings,
    index_columns: Collection[str],
    ignored_columns: Collection[str],
) -> Schema:
    """Infer the schema of the reference `tables` from `source`. Column roles in `settings` take precedence.

    `index_columns` and `ignored_columns` are excluded from the features by default; see `io.roles.assign_roles`.
    """
    conditions = list(dict.fromkeys(find_column(name, tables[0].columns, source) for name in settings.conditions))
    roles = assign_roles(
        tables,
        source,
        columns=settings.columns,
        time_column=settings.time_column,
        time_format=settings.time_format,
        group_column=settings.group_column,
        index_columns=index_columns,
        ignored_columns=ignored_columns,
    )
    for name in conditions:
        require(name not in (roles.time, roles.group), f"{source}: '{name}' is the time or the group, not a condition.")
        require(
            tables[0][name].dtype != pl.String,
            f"{source}: the condition '{name}' holds text. Name a numeric column, or give a 0/1 column for each label.",
        )
    names = [name for name in roles.features if find_column(name, tables[0].columns, source) not in conditions]
    require(
        1 <= len(names) <= MAX_FEATURE_COUNT - len(conditions),
        f"{source}: has {len(names)} columns of features. Name 1 to {MAX_FEATURE_COUNT} with --columns.",
    )
    table = pl.concat(tables, how="diagonal_relaxed")
    features = select_columns(table, [*names, *conditions], source)
    definitions = [Feature(name) for name in names]
    for name, role in () if settings.columns else roles.excluded.items():
        if role == Role.OTHER and len(definitions) < MAX_FEATURE_COUNT and (labels := _list_labels(table[name])):
            log.info("%s: does count the %d labels of %s, as categories.", source, len(labels), name)
            definitions.append(Feature(name, in_joint_test=False, in_diagnosis=False, is_optional=True, labels=labels))
    definitions += [Feature(name, "condition", in_joint_test=False, in_diagnosis=False) for name in conditions]
    origins = {column.name: origin for column in features if (origin := _choose_origin(column, source))}
    groups = _list_groups(table[roles.group], source, bool(settings.group_column)) if roles.group else (0,)
    if roles.time:
        _require_readable_times(table[roles.time], roles.time_format, source)
    return Schema(tuple(definitions), groups, roles.group, roles.time, origins, roles.time_format)
