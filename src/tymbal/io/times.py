"""Time columns: inference of their format, and parsing.

A time format is a string, so that a calibration can store it: a unit of `SECONDS_PER_UNIT`, `iso`, or a strftime
pattern such as `%d/%m/%Y %H:%M:%S`.
"""

import itertools
import re
from fractions import Fraction

import polars as pl

from tymbal.core.errors import InputError, require

SECONDS_PER_UNIT = {
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
    "ps": Fraction(1, 10**12),
    # The drift-tube TDC count, a thirtieth of a 25 ns bunch crossing.
    "ticks": Fraction(1, 1_200_000_000),
    "min": Fraction(60),
    "h": Fraction(3600),
    "days": Fraction(86_400),
}
UNIT_BY_SPELLING = {
    **{unit: unit for unit in SECONDS_PER_UNIT},
    **dict.fromkeys(("sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("\u03bcs", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("nsec", "nanos", "nanoseconds"), "ns"),
    **dict.fromkeys(("mins", "minutes"), "min"),
    **dict.fromkeys(("hr", "hrs", "hours"), "h"),
}
_ISO_FORMAT = "iso"
_ISO_PATTERNS = ("%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M%#z", "%Y-%m-%d")
_CLOCK_PATTERNS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
# Two-digit years come first: %Y would accept them too, as years of the first century.
_DATE_PATTERNS = (
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y"),
)
_TEXT_FORMATS = (
    _ISO_FORMAT,
    *_CLOCK_PATTERNS,
    *map(" ".join, itertools.product(_DATE_PATTERNS, _CLOCK_PATTERNS)),
    *_DATE_PATTERNS,
    "%a %b %e %H:%M:%S %Y",
)
_SAMPLE_SIZE = 200
# Unix times from 1995 to 2100, and spreadsheet serial days from 1982 to 2105, which include modified Julian dates.
_UNIX_RANGE_SECONDS = (7.9e8, 4.1e9)
_SERIAL_DAY_RANGE = (30_000, 75_000)
_SPREADSHEET_UNIX_EPOCH_DAYS = 25_569
_SECONDS_PER_DAY = 86_400
# A time of day that steps back by less than this is a row out of order. A larger step back has passed midnight.
_MAX_BACKWARD_STEP_SECONDS = 3600
_FORMAT_CHOICES = f"{', '.join(SECONDS_PER_UNIT)}, iso, or a pattern such as '%d/%m/%Y %H:%M:%S'"


def normalize_column_name(name: str) -> str:
    """Convert `name` to lower-case words joined by underscores: `Time (ms)` and `timeMs` become `time_ms`."""
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).casefold()).strip("_")


def _get_suffix_unit(name: str) -> str | None:
    """Return the unit that the column `name` ends in, as `time_ms` does, or None."""
    return UNIT_BY_SPELLING.get(normalize_column_name(name).rpartition("_")[2])


def _is_time_of_day(time_format: str) -> bool:
    """Return whether `time_format` is a pattern with no date."""
    return "%" in time_format and not any(f"%{code}" in time_format for code in "YyFDdejs+c")


def _parse_text(text: pl.Series, time_format: str) -> pl.Series:
    """Parse `text` as `iso` or by a strftime pattern, to microseconds since 1970 (UTC) or since midnight."""
    text = text.str.strip_chars()
    if _is_time_of_day(time_format):
        return text.str.to_time(time_format, strict=False).to_physical() // 1000
    patterns: tuple[str, ...] = (time_format,)
    if time_format == _ISO_FORMAT:
        patterns = _ISO_PATTERNS
        text = text.str.replace(" ", "T", literal=True).str.replace(r" ?(UTC|GMT)$", "Z")
    microseconds = text.clear(len(text)).cast(pl.Int64)
    # Patterns are explicit: Polars would infer one from the first row, so the result would depend on the chunking.
    for pattern in patterns:
        if microseconds.null_count() > text.null_count():
            datetimes = text.str.to_datetime(pattern, time_unit="us", time_zone="UTC", strict=False)
            microseconds = microseconds.fill_null(datetimes.dt.epoch("us"))
    return microseconds


def _unwrap_midnights(times: pl.Series, units_per_second: int, previous_time: int | None) -> pl.Series:
    """Add a day to the times of day `times` at each midnight, continuing from `previous_time`."""
    if not times.count():
        return times
    start_time = times.drop_nulls()[0] if previous_time is None else previous_time
    filled_times = pl.concat([pl.Series([start_time], dtype=pl.Int64), times]).forward_fill()
    tolerance = _MAX_BACKWARD_STEP_SECONDS * units_per_second
    steps = (filled_times.diff()[1:] + tolerance) % (_SECONDS_PER_DAY * units_per_second) - tolerance
    return (start_time + steps.cum_sum()).set(times.is_null(), None).alias(times.name)


def _scale_numbers(numbers: pl.Series, unit: str, units_per_second: int) -> pl.Series:
    """Convert `numbers` from `unit` to integers in units of 1 / `units_per_second` seconds."""
    scale = SECONDS_PER_UNIT[unit] * units_per_second
    if scale == 1 and numbers.dtype.is_integer():
        return numbers.cast(pl.Int64, strict=False)
    origin = _SPREADSHEET_UNIX_EPOCH_DAYS if unit == "days" else 0
    return ((numbers.cast(pl.Float64, strict=False) - origin) * float(scale)).cast(pl.Int64, strict=False)


def parse_times(
    column: pl.Series, time_format: str | None, units_per_second: int = 10**9, previous_time: int | None = None
) -> pl.Series:
    """Parse `column` to Int64 times in units of 1 / `units_per_second` seconds, with null where a value is invalid.

    `units_per_second` is a multiple of a million. Temporal types and ISO text are read under any `time_format`. If it
    is None, a number is in the unit that ends the column's name, or in seconds. A time of day gains a day at each
    midnight; when a stream is parsed in chunks, `previous_time` is the last time returned for the earlier ones.
    """
    time_format = time_format or _ISO_FORMAT
    unit = time_format if time_format in SECONDS_PER_UNIT else _get_suffix_unit(column.name) or "s"
    wraps_at_midnight = column.dtype == pl.Time
    if column.dtype in (pl.Datetime, pl.Date):
        microseconds = column.dt.epoch("us")
    elif column.dtype in (pl.Time, pl.Duration):
        microseconds = column.cast(pl.Duration("us")).to_physical()
    elif "%" in time_format:
        microseconds = _parse_text(column.cast(pl.String), time_format)
        wraps_at_midnight = _is_time_of_day(time_format)
        if microseconds.has_nulls() and not wraps_at_midnight:
            microseconds = microseconds.fill_null(_parse_text(column.cast(pl.String), _ISO_FORMAT))
    elif column.dtype.is_numeric():
        return _scale_numbers(column, unit, units_per_second)
    else:
        text = column.cast(pl.String)
        times = _parse_text(text, _ISO_FORMAT) * (units_per_second // 10**6)
        # One non-numeric cell gives a chunk of numbers the type String.
        return times.fill_null(_scale_numbers(text, unit, units_per_second)) if time_format == unit else times
    times = microseconds * (units_per_second // 10**6)
    return _unwrap_midnights(times, units_per_second, previous_time) if wraps_at_midnight else times


def find_unix_unit(numbers: pl.Series) -> str | None:
    """Return the unit (s, ms, us or ns) in which the median of `numbers` is within `_UNIX_RANGE_SECONDS`, or None."""
    median = numbers.cast(pl.Float64).drop_nans().quantile(0.5) or 0.0
    min_seconds, max_seconds = _UNIX_RANGE_SECONDS
    return next(
        (unit for unit in ("s", "ms", "us", "ns") if min_seconds <= median * SECONDS_PER_UNIT[unit] <= max_seconds),
        None,
    )


def list_text_formats(text: pl.Series) -> list[str]:
    """List the time formats that parse more than half of an evenly spaced sample of `text`."""
    values = text.drop_nulls()
    sample = values.gather_every(len(values) // _SAMPLE_SIZE + 1)
    if not sample.str.contains(r"\d[-/.: ]\w+[-/.: ]\d|\d:\d\d").any():
        return []
    return [candidate for candidate in _TEXT_FORMATS if 2 * _parse_text(sample, candidate).count() > len(sample)]


def _infer_text_format(text: pl.Series, prefix: str) -> str:
    """Return the format that parses most of `text`. An error message begins with `prefix`."""
    parsed_counts = {candidate: _parse_text(text, candidate).count() for candidate in list_text_formats(text)}
    example = text.drop_nulls().first()
    require(parsed_counts, f"{prefix} has {example!r}, in no known time format. Use --time-format {_FORMAT_CHOICES}.")
    best_format = max(parsed_counts, key=parsed_counts.__getitem__)
    swapped_format = best_format.replace("%d", "%_").replace("%m", "%d").replace("%_", "%m")
    require(
        swapped_format == best_format or parsed_counts.get(swapped_format, 0) < parsed_counts[best_format],
        f"{prefix} has {example!r}, in which the day or the month may come first. "
        f"Give --time-format '{best_format}' or --time-format '{swapped_format}'.",
    )
    return best_format


def _infer_unit(numbers: pl.Series, prefix: str) -> str:
    """Return the unit of the floats `numbers`, from their name or size. An error message begins with `prefix`."""
    if unit := _get_suffix_unit(numbers.name) or find_unix_unit(numbers):
        return unit
    values = numbers.drop_nans()
    minimum, median = (values.quantile(quantile) or 0.0 for quantile in (0.0, 0.5))
    if _SERIAL_DAY_RANGE[0] <= minimum and median <= _SERIAL_DAY_RANGE[1]:
        require(
            any(word in numbers.name.casefold() for word in ("date", "mjd")),
            f"{prefix} has values near {median:,.0f}, which may be spreadsheet serial days or seconds. "
            "Give --time-format days or --time-format s.",
        )
        return "days"
    require(
        abs(median) < _UNIX_RANGE_SECONDS[0],
        f"{prefix} has values near {median:.3g}, which are not Unix times. Use --time-format {_FORMAT_CHOICES}.",
    )
    return "s"


def resolve_time_format(column: pl.Series, source: str, time_format: str | None = None) -> str:
    """Return the time format of `column`: `time_format`, checked against the values, or else the inferred one.

    An ambiguous unit or order of day and month raises an `InputError` that names `source` and `--time-format`.
    """
    prefix = f"{source}: the time column '{column.name}'"
    require(column.count(), f"{prefix} is empty. Name another with --time-column.")
    if time_format is None:
        if column.dtype.is_temporal():
            return _CLOCK_PATTERNS[0] if column.dtype == pl.Time else _ISO_FORMAT
        numbers = column.cast(pl.Float64, strict=False)
        if 2 * numbers.count() > column.count():
            return _infer_unit(numbers, prefix)
        return _infer_text_format(column.cast(pl.String), prefix)
    is_known = time_format in (*SECONDS_PER_UNIT, _ISO_FORMAT) or "%" in time_format
    require(is_known, f"--time-format is '{time_format}'. Give {_FORMAT_CHOICES}.")
    # Python writes fractional seconds as .%f, which Polars would read as a count of nanoseconds.
    time_format = time_format.replace(".%f", "%.f")
    try:
        parsed_count = parse_times(column, time_format).count()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--time-format is '{time_format}', an incomplete pattern. Give {_FORMAT_CHOICES}.") from error
    require(
        2 * parsed_count > column.count(),
        f"{prefix} has {column.drop_nulls().first()!r}, which does not match --time-format '{time_format}'.",
    )
    return time_format
