"""The roles of a table's columns, in `calibrate` and in `monitor`."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.monitor.samples import generate_normal_table, judge_chunks, select_alarms
from tymbal.core.errors import InputError
from tymbal.monitor.adapters.base import AdapterSettings
from tymbal.monitor.adapters.tables import TableAdapter
from tymbal.monitor.batch import Feature
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge
from tymbal.monitor.schema import Schema
from tymbal.monitor.settings import CalibrationSettings

ROW_INDICES = np.arange(1000)
# The monitored data pass midnight.
START_TIME = datetime(2024, 5, 13, 22, 40)
UNIX_START_S = 1_715_640_000


def format_times(seconds, pattern):
    return [(START_TIME + timedelta(seconds=offset)).strftime(pattern) for offset in seconds.tolist()]


TIME_ENCODERS = {
    "unix s": lambda seconds: UNIX_START_S + seconds,
    "unix ms": lambda seconds: (UNIX_START_S + seconds) * 10**3,
    "unix us": lambda seconds: (UNIX_START_S + seconds) * 10**6,
    "unix ns": lambda seconds: (UNIX_START_S + seconds) * 10**9,
    "iso": lambda seconds: format_times(seconds, "%Y-%m-%dT%H:%M:%SZ"),
    "time of day": lambda seconds: format_times(seconds, "%H:%M:%S"),
    "day first": lambda seconds: format_times(seconds, "%d/%m/%Y %H:%M:%S"),
    "serial days": lambda seconds: 45_425.9 + seconds / 86_400,
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_monitor(tymbal, path):
    """Return the JSON records and the standard error of `tymbal monitor` on `path`, under `cal.tymbal`."""
    result = tymbal("monitor", "cal.tymbal", path, "--json")
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()], result.err


@pytest.mark.parametrize("encoding", TIME_ENCODERS)
def test_monitor_detects_tenfold_rate_decrease_for_each_time_encoding(tymbal, encoding):
    seconds = np.concatenate([np.arange(6000), 6000 + 10 * np.arange(200)])
    table = generate_normal_table(6200).with_columns(timestamp=pl.Series(TIME_ENCODERS[encoding](seconds)))
    table[:3000].write_csv("good.csv")
    table[3000:].write_csv("new.csv")
    options = ["--time-format", "days"] if encoding == "serial days" else []
    summary = tymbal("calibrate", "good.csv", "-o", "cal.tymbal", "--json", *options).json
    assert (summary["time_column"], summary["live_s"]) == ("timestamp", pytest.approx(2999))
    records, _ = run_monitor(tymbal, "new.csv")
    first_alarm = next(record for record in records if record["alarm"])
    assert first_alarm["features"] == ["event rate"]
    assert 3000 < first_alarm["end_s"] - records[0]["start_s"] < 3300


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (45_425.5 + ROW_INDICES / 86_400, "days"),
        ([f"01/05/2024 12:{row // 60:02}:{row % 60:02}" for row in range(1000)], "%d/%m/%Y %H:%M:%S"),
    ],
)
def test_calibrate_requires_time_format_for_ambiguous_times(tymbal, times, time_format):
    generate_normal_table(1000).with_columns(timestamp=pl.Series(times)).write_csv("good.csv")
    result = tymbal("calibrate", "good.csv", "-o", "cal.tymbal")
    assert result.status == 2
    assert "--time-format" in result.err
    summary = tymbal("calibrate", "good.csv", "-o", "cal.tymbal", "--time-format", time_format, "--json").json
    assert summary["live_s"] == pytest.approx(999)


@pytest.mark.parametrize(("encoding", "has_times"), [("day first", True), ("unix ms", True), ("serial days", False)])
def test_judge_handles_time_format_that_differs_from_reference(encoding, has_times):
    table = generate_normal_table(1000)
    judge = Judge(calibrate([table.with_columns(timestamp=pl.Series(TIME_ENCODERS["iso"](ROW_INDICES)))]))
    verdicts = judge.feed(table.with_columns(timestamp=pl.Series(TIME_ENCODERS[encoding](ROW_INDICES))))
    assert not select_alarms(verdicts + judge.finish())
    assert (judge.live_s, judge.missing_time_count) == ((pytest.approx(999), 0) if has_times else (0, 1000))


def test_judge_unwraps_time_of_day_across_chunks_and_restarts():
    table = generate_normal_table(6000).with_columns(time=pl.Series(TIME_ENCODERS["time of day"](np.arange(6000))))
    calibration = calibrate([table[:3000]])
    judge = Judge(calibration)
    verdicts = []
    for chunk in table[3000:].iter_slices(600):
        verdicts += judge.feed(chunk)
        state = judge.state()
        judge = Judge(calibration)
        judge.restore(*state)
    assert verdicts == judge_chunks(calibration, table[3000:])
    assert verdicts[-1].end_s - verdicts[0].start_s == 2999


def test_calibrate_rejects_and_judge_counts_unparsable_time():
    times = TIME_ENCODERS["iso"](ROW_INDICES)
    table = generate_normal_table(1000).with_columns(time=pl.Series(times))
    damaged_table = table.with_columns(time=pl.Series([*times[:500], "noon", *times[501:]]))
    with pytest.raises(InputError, match="the time column 'time' has 'noon'"):
        calibrate([damaged_table])
    judge = Judge(calibrate([table]))
    judge.feed(damaged_table)
    assert judge.missing_time_count == 1


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("Time", ROW_INDICES / 10),
        ("time", 1.7e9 + ROW_INDICES // 10),
        ("timestamp_ms", 1_700_000_000_000 + 100 * ROW_INDICES),
        ("t0_ns", ROW_INDICES * 1e8),
        ("when", [datetime(2024, 5, 1) + timedelta(seconds=row / 10) for row in range(1000)]),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_calibrate_finds_times_and_excludes_counters(name, times, suffix):
    table = generate_normal_table(1000).with_columns(
        pl.Series(name, times), run=7, serial=ROW_INDICES, note=pl.lit("ok")
    )
    getattr(table, f"write_{suffix}")(f"timed.{suffix}")
    calibration = calibrate([f"timed.{suffix}"])
    assert calibration.columns == ("x", "y")
    assert calibration.header.live_s == pytest.approx(100, abs=1.1)


def test_calibrate_treats_non_increasing_time_column_as_feature():
    calibration = calibrate([generate_normal_table(1000).rename({"x": "time"})])
    assert calibration.columns == ("time", "y")
    assert not calibration.has_times


def test_calibrate_excludes_coarse_timestamps_and_counters_from_features():
    row_index = pl.int_range(pl.len())
    columns = {"time": 1.7e9 + row_index // 500, "fill": row_index // 3000, "spill": 7, "timestamp": row_index % 2}
    calibration = calibrate([generate_normal_table(4000).with_columns(**columns)])
    assert (calibration.columns, calibration.has_times) == (("x", "y"), False)


def test_calibrate_treats_pixel_row_column_as_feature():
    pixels = generate_normal_table(1000).with_columns(row=ROW_INDICES * 7 % 9, row_id=ROW_INDICES * 7 % 1000)
    assert calibrate([pixels]).columns == ("x", "y", "row")


@pytest.mark.parametrize(
    ("column", "message"),
    [({"area": pl.col("x") * 1e-50}, "beyond single precision"), ({"chamber": ROW_INDICES % 3 / 10}, "has fractions")],
)
def test_calibrate_rejects_values_that_rounding_would_merge(column, message):
    with pytest.raises(InputError, match=message):
        calibrate([generate_normal_table(1000).with_columns(**column)])


@pytest.mark.parametrize(
    ("labels", "faulty_group"),
    [(["#1", "#2"], "#2"), (["1", "A"], "A"), (["3", "17"], 17), (["1.50", "2"], "2.0"), (["False", "True"], "true")],
)
def test_calibrate_accepts_custom_group_and_time_columns(tymbal, labels, faulty_group):
    table = generate_normal_table(8000).select(
        module=pl.Series(labels * 4000), x="x", y="y", elapsed=np.arange(8000) / 10, event=np.arange(8000)
    )
    table[:4000].write_csv("good.csv")
    table[4000:].with_columns(pl.col("x") + (pl.col("module") == labels[1])).write_csv("new.csv")
    options = "--group-by", "module", "--time-column", "elapsed", "--json"
    result = tymbal("calibrate", "good.csv", "-o", "cal.tymbal", *options)
    assert (result.json["columns"], result.json["time_column"]) == (["x", "y"], "elapsed")
    assert "excludes event (identifier)" in result.err
    records, _ = run_monitor(tymbal, "new.csv")
    assert sum(record["events"] for record in records) == 4000
    assert {record["chamber"] for record in records if record["alarm"]} == {faulty_group}


@given(st.lists(st.sampled_from([None, -5, 0, 3, 4, 2**60, 2**60 + 1, 2**62]), min_size=1), st.booleans())
def test_table_adapter_maps_labels_to_group_indices(labels, as_text):
    groups = (2**60, 0, 3)
    if as_text:
        groups, labels = ([None if label is None else f"m{label}" for label in values] for values in (groups, labels))
    adapter = TableAdapter(Schema((Feature("x"),), tuple(groups), "module"), AdapterSettings(), has_channels=False)
    batch = adapter.convert(pl.DataFrame({"module": labels, "x": 1.0}), "table")
    assert batch.group_indices.tolist() == [groups.index(label) if label in groups else -1 for label in labels]


def test_calibrate_preserves_line_break_in_column_name(tymbal):
    Path("good.csv").write_text('"pt\n[GeV]",y\n' + generate_normal_table(1000).write_csv(include_header=False))
    assert tymbal("calibrate", "good.csv", "-o", "cal.tymbal", "--json").json["columns"] == ["pt\n[GeV]", "y"]
    assert sum(record["events"] for record in run_monitor(tymbal, "good.csv")[0]) == 1000


@pytest.mark.parametrize("bad_line", ["a;1,234;0.5", "Total;12.5;3.5", "a;oops;0.5", "a;0.5"])
def test_calibrate_rejects_and_monitor_skips_malformed_row(tymbal, bad_line):
    generate_normal_table(1000).select(label=pl.lit("a"), x="x", y="y").write_csv("good.csv", separator=";")
    Path("bad.csv").write_text(Path("good.csv").read_text() + bad_line + "\n")
    assert tymbal("calibrate", "bad.csv", "-o", "cal.tymbal").status == 2
    assert tymbal("calibrate", "good.csv", "-o", "cal.tymbal").status == 0
    records, messages = run_monitor(tymbal, "bad.csv")
    assert sum(record["events"] for record in records) == 1000
    assert "skipped 1 corrupt" in messages


def test_judge_returns_same_verdicts_for_pandas_and_polars_frames():
    times = [START_TIME + timedelta(seconds=row) for row in range(4000)]
    table = generate_normal_table(4000).with_columns(module=pl.Series(["a", "b"] * 2000), time=pl.Series(times))
    table = table.with_columns(pl.col("x") + (pl.int_range(pl.len()) > 3000))
    frame = pd.DataFrame(table.to_dict(as_series=False)).convert_dtypes().set_index("time")
    settings = CalibrationSettings(group_column="module")
    verdicts = judge_chunks(calibrate([frame[:2000]], settings=settings), frame[2000:])
    assert verdicts == judge_chunks(calibrate([table[:2000]], settings=settings), table[2000:])
    assert select_alarms(verdicts)


@pytest.mark.parametrize("name", ["noisy_cells", "residual_1", "x0_mm"])
def test_judge_statistic_is_independent_of_column_name(name):
    def judge_with_name(column_name):
        tables = (generate_normal_table(*sample).rename({"y": column_name}) for sample in ((2000, 0.0), (1500, 0.3)))
        calibrate([next(tables)]).save("cal.tymbal")
        return [(verdict.t, verdict.evidence, verdict.tests) for verdict in judge_chunks(load("cal.tymbal"), *tables)]

    assert judge_with_name(name) == judge_with_name("y")
