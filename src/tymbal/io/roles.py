"""Column roles, shared by every command: feature, identifier, time, group and weight."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from tymbal.core.errors import require, translate_read_errors
from tymbal.core.progress import log
from tymbal.io.cells import parse_floats
from tymbal.io.frames import find_column, format_names
from tymbal.io.times import (
    UNIT_BY_SPELLING,
    find_unix_unit,
    list_text_formats,
    normalize_column_name,
    parse_times,
    resolve_time_format,
)

DEFAULT_GROUP_COLUMN = "chamber"

# The patterns match names that `normalize_column_name` returns.
_UNIT_SUFFIX = rf"(_({'|'.join(UNIT_BY_SPELLING)}|utc))?"
_TIMESTAMP_NAME = re.compile(rf"t0_ns|t0_ticks|(\w+_)?(time_?stamp|date_?time|unix_?time){_UNIT_SUFFIX}|date")
# These may also name a measurement, such as a drift time, so the values decide.
_CLOCK_NAME = re.compile(rf"(t0|((event|elapsed)_?)?time|elapsed|seconds|ticks|mjd){_UNIT_SUFFIX}")
_POSSIBLE_TIME_NAME = re.compile(rf".*(time|(?<!candi)date|stamp|epoch|unix|utc|clock).*|(t|ts|t0){_UNIT_SUFFIX}")
_MEASURED_TIME_NAME = re.compile(r"drift|decay|life|proper|flight|rise|fall|peak|threshold|delta")
_COUNTER_NAME = re.compile(
    r"(^|_)(event|evt|trig(ger)?|l1a|frame|seq(uence)?|ticks?|id|idx|index|no|nr|num|number|counter|cnt)$"
)
_IDENTIFIER_NAME = re.compile(
    r"((sub_?)?run|event|evt|entry|spill|lumi(nosity(?=_?block))?|orbit|batch|fill|row(?=.))"
    r"_?(id|idx|index|no|nr|num|number|block|section|cnt)?|id|idx|index|uuid|unnamed_\d+|index_level_\d+"
)
# With fractions these are measurements, such as an instantaneous luminosity or a refractive index.
_AMBIGUOUS_IDENTIFIER_NAMES = ("lumi", "fill", "index")
_WEIGHT_NAME = re.compile(r"((gen|mc|event|evt|sample)_?)?weights?")
# Numbers that are not parsed, such as `1,234.5`, `(1.5)`, `1.5-`, `5 %` and `1.5 GeV`.
_FORMATTED_NUMBER = (
    r"^[-+(<>\p{Sc}]*(\d{1,3}([\s,.']\d{3})+|\d+)([.,]\d+)?\s?[-)%\p{Sc}]?$"
    r"|^[-+]?\d+[.,]\d+\s?\p{L}\S{0,7}$"
)
# A clock is off by up to one of its steps, and so are the rates that it gives.
_MIN_CLOCK_STEP_COUNT = 40
_MIN_COUNTER_STEP_COUNT = 10
_MIN_RISES_PER_FALL = 4
_COUNTER_SAMPLE_SIZE = 10_000
_MIN_INCREMENT_FRACTION = 0.9


class Role(StrEnum):
    """What a column is used for. `OTHER` is a column that holds no numbers, such as text or lists."""

    FEATURE = "feature"
    IDENTIFIER = "identifier"
    TIME = "time"
    GROUP = "group"
    WEIGHT = "weight"
    OTHER = "not numeric"


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of a time-ordered table, by role. `excluded` maps each unused column to its role."""

    features: tuple[str, ...]
    time: str | None
    time_format: str | None
    group: str | None
    excluded: Mapping[str, Role]


def _count_steps(column: pl.Series) -> tuple[int, int]:
    """Count the steps between consecutive values of `column` that rise, and those that fall."""
    values = column.drop_nulls() if column.dtype.is_integer() else column.cast(pl.Float64).drop_nulls().drop_nans()
    return int((values[1:] > values[:-1]).sum()), int((values[1:] < values[:-1]).sum())


def _is_clock(column: pl.Series) -> bool:
    """Return whether the numeric `column` increases often and monotonically enough to measure event rates."""
    rise_count, fall_count = _count_steps(column)
    return rise_count >= _MIN_CLOCK_STEP_COUNT and rise_count > _MIN_RISES_PER_FALL * fall_count


def _has_fractions(column: pl.Series) -> bool:
    """Return whether `column` holds a finite non-integer."""
    return column.dtype.is_float() and bool(((column % 1).drop_nans() != 0).any())


def _compute_leading_steps(column: pl.Series) -> pl.Series:
    """Compute the differences between the first consecutive values of the numeric `column`."""
    return column.head(_COUNTER_SAMPLE_SIZE).cast(pl.Float64).diff()[1:]


def _is_nearly_always_true(step_mask: pl.Series) -> bool:
    """Return whether `step_mask` is true in `_MIN_INCREMENT_FRACTION` of its entries, and in at least 10."""
    return int(step_mask.sum()) >= max(_MIN_COUNTER_STEP_COUNT, _MIN_INCREMENT_FRACTION * len(step_mask))


def _is_rising_integer(column: pl.Series) -> bool:
    """Return whether `column` holds integers that rise in nearly every row."""
    return column.dtype.is_integer() and _is_nearly_always_true(_compute_leading_steps(column) > 0)


def _is_counter(column: pl.Series, is_time_ordered: bool) -> bool:
    """Return whether the numeric `column` counts rows or time.

    If `is_time_ordered`, any rising column does. Another table may be sorted by a feature, so there a counter has a
    name that suggests a clock or a count, or rises by a constant step: any if it is an integer, and otherwise 1.
    """
    name = normalize_column_name(column.name)
    if is_time_ordered or (_POSSIBLE_TIME_NAME.fullmatch(name) and not _MEASURED_TIME_NAME.search(name)):
        rise_count, fall_count = _count_steps(column)
        has_enough_steps = rise_count >= _MIN_COUNTER_STEP_COUNT or not fall_count
        return has_enough_steps and rise_count > _MIN_RISES_PER_FALL * fall_count
    steps = _compute_leading_steps(column)
    if _is_rising_integer(column):
        return bool(_COUNTER_NAME.search(name)) or _is_nearly_always_true(steps == steps.median())
    return _is_nearly_always_true(steps == 1)


def _classify_text(text: pl.Series) -> Role:
    """Classify the column `text`. If mostly numeric it is a feature, so a non-numeric cell raises an error later."""
    is_number = parse_floats(text).is_not_null() | text.str.contains(_FORMATTED_NUMBER)
    if 2 * is_number.sum() > text.count():
        return Role.FEATURE
    return Role.TIME if list_text_formats(text) else Role.OTHER


def classify_column(column: pl.Series, is_time_ordered: bool = False, is_index: bool = False) -> Role:
    """Return the default role of `column`, from its name, type and values.

    `is_time_ordered` states that the rows are in order of arrival. `is_index` marks a stored pandas index.
    """
    name = normalize_column_name(column.name)
    is_numeric = column.dtype.is_numeric()
    if column.dtype.is_temporal() or _TIMESTAMP_NAME.fullmatch(name):
        return Role.TIME
    if is_numeric and _POSSIBLE_TIME_NAME.fullmatch(name) and find_unix_unit(column):
        return Role.TIME
    if is_numeric and _CLOCK_NAME.fullmatch(name) and _is_clock(column):
        return Role.TIME
    if name == DEFAULT_GROUP_COLUMN:
        return Role.GROUP
    if _WEIGHT_NAME.fullmatch(name):
        return Role.WEIGHT
    text_role = _classify_text(column) if column.dtype == pl.String else None
    is_measurement = name in _AMBIGUOUS_IDENTIFIER_NAMES and _has_fractions(column)
    if text_role != Role.TIME and (is_index or (_IDENTIFIER_NAME.fullmatch(name) and not is_measurement)):
        return Role.IDENTIFIER
    if is_numeric:
        return Role.IDENTIFIER if _is_counter(column, is_time_ordered) else Role.FEATURE
    return text_role or (Role.FEATURE if column.dtype in (pl.Boolean, pl.Null) else Role.OTHER)


def _log_excluded_columns(source: str, excluded_roles: Mapping[str, Role]) -> None:
    """Log each excluded column of `source` with its role, from `excluded_roles`."""
    if excluded_roles:
        descriptions = format_names(f"{name} ({role})" for name, role in excluded_roles.items())
        log.info("%s: excludes %s. --columns chooses the features.", source, descriptions)


def _classify_shared_column(columns: Sequence[pl.Series], index_columns: Collection[str], source: str) -> Role:
    """Return the one role of `columns`, which have the same name in several tables. An error names `source`."""
    # An empty column has no type of its own, so the other tables decide.
    columns = [column for column in columns if column.count()] or columns
    roles = [classify_column(column, is_index=column.name in index_columns) for column in columns]
    if role := next((role for role in roles if role not in (Role.FEATURE, Role.OTHER)), None):
        return role
    require(
        not all(map(_is_rising_integer, columns)),
        f"{source}: column '{columns[0].name}' rises in nearly every row, so it may be a counter, or a feature by "
        "which the rows are sorted. Name the features with --columns.",
    )
    return Role.FEATURE if Role.FEATURE in roles else Role.OTHER


def drop_non_features(
    frames: Sequence[pl.DataFrame],
    sources: Sequence[str],
    *,
    index_columns: Collection[str] = (),
    weight_columns: Collection[str] = (),
) -> list[pl.DataFrame]:
    """Return `frames` without the columns that are not features, and log those under the names in `sources`.

    A column that is an identifier, time, group or weight in one frame is dropped from all. One that holds numbers in
    one frame and text in another is kept, so that its conversion reports the text. `index_columns` are the names of
    pandas indices. `weight_columns`, which the caller uses as weights, are dropped without logging. An integer
    column that rises irregularly in every frame, and has no counter's name, is ambiguous and raises `InputError`.
    """
    weight_names = {name.casefold() for name in weight_columns}
    roles = dict.fromkeys(weight_names, Role.WEIGHT)
    columns_by_name = defaultdict(list)
    for column in itertools.chain.from_iterable(frames):
        columns_by_name[column.name.casefold()].append(column)
    for name, columns in columns_by_name.items():
        if name not in weight_names:
            roles[name] = _classify_shared_column(columns, index_columns, sources[0])
    feature_frames = []
    for frame, source in zip(frames, sources, strict=True):
        excluded_roles = {name: role for name in frame.columns if (role := roles[name.casefold()]) != Role.FEATURE}
        _log_excluded_columns(
            source, {name: role for name, role in excluded_roles.items() if name.casefold() not in weight_names}
        )
        require(
            len(excluded_roles) < frame.width,
            f"{source}: has no feature among its columns ({format_names(excluded_roles)}). Name some with --columns.",
        )
        feature_frames.append(pl.DataFrame([column for column in frame if column.name not in excluded_roles]))
    return feature_frames


def _find_clock_column(candidates: Sequence[pl.Series], time_format: str | None) -> str | None:
    """Return the name of the first of `candidates` whose times rise steadily, preferring `t0_ticks`, or None."""
    for column in sorted(candidates, key=lambda candidate: candidate.name != "t0_ticks"):
        # Text in no date format may be numbers with an invalid cell, which increase in any unit.
        formats = [*(list_text_formats(column) if column.dtype == pl.String else ()), time_format or "ns"]
        parsed_columns = (
            [column] if column.dtype.is_numeric() else (parse_times(column, candidate) for candidate in formats)
        )
        if any(map(_is_clock, parsed_columns)):
            return column.name
    return None


def assign_roles(
    frames: Sequence[pl.DataFrame],
    source: str,
    *,
    columns: Sequence[str] | None = None,
    time_column: str | None = None,
    time_format: str | None = None,
    group_column: str | None = None,
    index_columns: Collection[str] = (),
    ignored_columns: Collection[str] = (),
) -> ColumnRoles:
    """Assign roles to the columns of `frames`, which are consecutive parts of one time-ordered table named `source`.

    `columns` (the features), `time_column`, `time_format` and `group_column` override the inference. `index_columns`
    are the names of pandas indices. Neither they nor `ignored_columns` are features by default. Excluded columns are
    logged.
    """
    # One of many small files may be too short to show which columns count up.
    with translate_read_errors(source, "one table"):
        table = pl.concat(frames, how="diagonal_relaxed")[frames[0].columns]
    non_feature_names = (*index_columns, *ignored_columns)
    roles = {column.name: classify_column(column, True, column.name in non_feature_names) for column in table}
    feature_names = [find_column(name, roles, source) for name in columns or ()]

    default_group = next((name for name, role in roles.items() if role == Role.GROUP), None)
    group = find_column(group_column, roles, source) if group_column else default_group
    time_candidates = [table[name] for name, role in roles.items() if role == Role.TIME and name not in feature_names]
    time = find_column(time_column, roles, source) if time_column else _find_clock_column(time_candidates, time_format)
    require(time or not time_format, f"{source}: has no recognised time column. Name one with --time-column.")
    require(time is None or time != group, f"{source}: '{time}' is both the time and the group. Name two columns.")
    time_format = resolve_time_format(table[time], source, time_format) if time else None

    remaining_roles = {name: role for name, role in roles.items() if name not in (time, group, *feature_names)}
    if columns is not None:
        return ColumnRoles(tuple(columns), time, time_format, group, remaining_roles)
    excluded_roles = {name: role for name, role in remaining_roles.items() if role != Role.FEATURE}
    _log_excluded_columns(source, excluded_roles)
    return ColumnRoles(
        tuple(name for name in remaining_roles if name not in excluded_roles), time, time_format, group, excluded_roles
    )
