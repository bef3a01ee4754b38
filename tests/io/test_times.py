"""Time formats, compared with the standard library's `datetime`."""

from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tymbal.core.errors import InputError
from tymbal.io.times import parse_times, resolve_time_format

# The 300 instants pass midnight.
INSTANTS = [datetime(2024, 5, 13, 23, 0, tzinfo=UTC) + timedelta(seconds=37 * index) for index in range(300)]
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
ENCODERS = {
    "unix s": datetime.timestamp,
    "unix ms": lambda instant: int(instant.timestamp()) * 10**3,
    "unix us": lambda instant: int(instant.timestamp()) * 10**6,
    "unix ns": lambda instant: int(instant.timestamp()) * 10**9,
    "datetime": lambda instant: instant,
    "iso": datetime.isoformat,
    "iso with offset": lambda instant: instant.astimezone(timezone(timedelta(hours=2))).isoformat(),
    "iso with space": lambda instant: f"{instant:%Y-%m-%d %H:%M:%S.%f}",
    "iso with z": lambda instant: f"{instant:%Y-%m-%dT%H:%M:%S}Z",
    "iso with utc": lambda instant: f"{instant:%Y-%m-%d %H:%M:%S} UTC",
    "day first": lambda instant: f"{instant:%d/%m/%Y %H:%M:%S}",
    "month first": lambda instant: f"{instant:%m/%d/%Y %I:%M:%S %p}",
    "two-digit year": lambda instant: f"{instant:%d.%m.%y %H:%M:%S}",
    "year first": lambda instant: f"{instant:%Y/%m/%d %H:%M:%S}",
    "month name": lambda instant: f"{instant:%d-%b-%Y %H:%M:%S}",
    "ctime": datetime.ctime,
}


def parse_seconds(column, time_format=None):
    """Parse `column` to seconds, in `time_format` or the inferred format."""
    return (parse_times(column, resolve_time_format(column, "a.csv", time_format)) / 1e9).to_list()


@pytest.mark.parametrize("encoding", ENCODERS)
def test_parse_times_recovers_unix_time(encoding):
    column = pl.Series("timestamp", list(map(ENCODERS[encoding], INSTANTS)))
    assert parse_seconds(column) == pytest.approx([instant.timestamp() for instant in INSTANTS], abs=1e-3, rel=0)


@pytest.mark.parametrize("encode", [datetime.time, lambda instant: f"{instant:%H:%M:%S}"])
def test_parse_times_unwraps_midnight(encode):
    column = pl.Series("time", list(map(encode, INSTANTS)))
    assert parse_seconds(column) == pytest.approx([23 * 3600 + 37 * index for index in range(300)])


@given(st.lists(st.integers(-60, 20 * 3600) | st.none(), min_size=1, max_size=30), st.integers(1, 30))
def test_parse_times_is_independent_of_chunk_size(steps, chunk_size):
    seconds = pl.Series([40_000, *steps], dtype=pl.Int64).cum_sum()
    column = (seconds % 86_400 * 10**9).cast(pl.Time).dt.to_string("%H:%M:%S")
    parsed_times, previous_time = [], None
    for start in range(0, len(column), chunk_size):
        parsed_times += parse_times(column[start : start + chunk_size], "%H:%M:%S", 10**6, previous_time).to_list()
        previous_time = [time for time in parsed_times if time is not None][-1]
    assert parsed_times == (seconds * 10**6).to_list()


def test_resolve_time_format_requires_unit_for_serial_days():
    days = pl.Series("timestamp", [(instant - SPREADSHEET_EPOCH) / timedelta(days=1) for instant in INSTANTS])
    with pytest.raises(InputError, match=r"a.csv: .*--time-format days or --time-format s"):
        parse_seconds(days)
    expected = pytest.approx([instant.timestamp() for instant in INSTANTS], abs=1e-3, rel=0)
    assert parse_seconds(days, "days") == expected
    assert parse_seconds(days.alias("Date")) == expected


def test_resolve_time_format_requires_order_of_ambiguous_dates():
    column = pl.Series("time", ["05/06/2024 12:00:00.5", "05/06/2024 12:00:01.5"])
    with pytest.raises(InputError, match=r"day or the month may come first.*--time-format '%m/%d/%Y"):
        parse_seconds(column)
    expected = datetime(2024, 5, 6, 12, 0, 0, 500_000, tzinfo=UTC).timestamp()
    assert parse_seconds(column, "%m/%d/%Y %H:%M:%S.%f")[0] == pytest.approx(expected, abs=1e-3, rel=0)


@pytest.mark.parametrize(
    ("values", "time_format", "message"),
    [
        ([5e10, 6e10], None, "not Unix times"),
        (["noon", "later"], None, "no known time"),
        ([1, 2], "hours", "--time-format is 'hours'"),
        (["12:00:00"], "%d/%m/%Y", "does not match"),
        (["2024-05-13 12"], "%Y-%m-%d %H", "--time-format"),
        ([None], None, "is empty"),
    ],
)
def test_resolve_time_format_rejects_unreadable_times(values, time_format, message):
    with pytest.raises(InputError, match=message):
        parse_seconds(pl.Series("time", values), time_format)


def test_parse_times_keeps_integer_ticks_exact():
    ticks = pl.Series("t0_ticks", [2**62 + 1, None])
    assert parse_times(ticks, None, 1_200_000_000).to_list() == [2**62 + 1, None]


def test_parse_times_nulls_only_the_unreadable_rows():
    assert parse_times(pl.Series("time", ["1.5", "late", None]), "ms").to_list() == [1_500_000, None, None]
    assert parse_times(pl.Series("time", [None, None]), "%H:%M:%S").to_list() == [None, None]
