"""Default column roles, and their overrides."""

import logging

import numpy as np
import polars as pl
import pytest

from tymbal.core.errors import InputError
from tymbal.io.roles import Role, assign_roles, classify_column, drop_non_features

ROW_COUNT = 200
ROWS = np.arange(ROW_COUNT)
NOISE = np.random.default_rng(0).normal(size=ROW_COUNT)
CLOCK_TEXT = [f"12:{row // 60:02}:{row % 60:02}" for row in ROWS]


@pytest.mark.parametrize("is_time_ordered", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("pt", NOISE, Role.FEATURE),
        ("time", NOISE, Role.FEATURE),
        ("drift_time", NOISE, Role.FEATURE),
        ("row", ROWS % 3, Role.FEATURE),
        ("good", NOISE > 0, Role.FEATURE),
        ("pt", ["1.5", "2", "many"], Role.FEATURE),
        ("eta", ["(1.5)", "1.5-", "label"], Role.FEATURE),
        ("energy", ["1.5 GeV", "5 %", "label"], Role.FEATURE),
        ("shot", ["#1", "#2"], Role.OTHER),
        ("era", ["2018D", "2018C"], Role.OTHER),
        ("run", ROWS * 0 + 7, Role.IDENTIFIER),
        ("Event Number", NOISE, Role.IDENTIFIER),
        ("luminosityBlock", ROWS % 3, Role.IDENTIFIER),
        ("n", ROWS * 1.0, Role.IDENTIFIER),
        ("trigger", ROWS**2, Role.IDENTIFIER),
        ("live_time", ROWS / 7, Role.IDENTIFIER),
        ("elapsed_s", ROWS / 7, Role.TIME),
        ("time", ROWS / 7, Role.TIME),
        ("Time (ms)", ROWS * 7, Role.TIME),
        ("timestamp", NOISE, Role.TIME),
        ("gps_time", 1.7e12 + NOISE, Role.TIME),
        ("when", CLOCK_TEXT, Role.TIME),
        ("when", ROWS.astype("M8[ms]"), Role.TIME),
        ("Chamber", ROWS % 3, Role.GROUP),
        ("genWeight", NOISE, Role.WEIGHT),
        ("sample", ["zb", "tt"], Role.OTHER),
        ("jets", [[1.0], []], Role.OTHER),
    ],
)
def test_classify_column_returns_default_role(name, values, expected, is_time_ordered):
    assert classify_column(pl.Series(name, values), is_time_ordered) == expected


@pytest.mark.parametrize("values", [np.sort(NOISE), np.sort(ROWS % 20)])
def test_classify_column_keeps_sorted_feature_unless_rows_are_time_ordered(values):
    assert classify_column(pl.Series("pt", values)) == Role.FEATURE
    assert classify_column(pl.Series("pt", values), is_time_ordered=True) == Role.IDENTIFIER


def test_drop_non_features_applies_roles_to_every_frame(caplog):
    reference = pl.DataFrame({"n": NOISE, "pt": NOISE, "key": NOISE, "w": NOISE, "eta": NOISE})
    data = pl.DataFrame({"N": ROWS, "pt": NOISE, "sample": "zb", "eta": "none"})
    with caplog.at_level(logging.INFO, "tymbal"):
        frames = drop_non_features([reference, data], ["a", "b"], index_columns=["key"], weight_columns=["W"])
    assert [frame.columns for frame in frames] == [["pt", "eta"], ["pt", "eta"]]
    assert caplog.messages == [
        "a: excludes n (identifier), key (identifier). --columns chooses the features.",
        "b: excludes N (identifier), sample (not numeric). --columns chooses the features.",
    ]


def test_drop_non_features_rejects_table_without_features():
    with pytest.raises(InputError, match=r"a: has no feature .*--columns"):
        drop_non_features([pl.DataFrame({"event": ROWS})], ["a"])


def test_assign_roles_infers_roles_from_all_parts():
    table = pl.DataFrame({"chamber": ROWS % 2, "date": "2024-05-13", "when": CLOCK_TEXT, "pt": NOISE, "good": True})
    roles = assign_roles(list(table.iter_slices(20)), "a", ignored_columns=["good"])
    assert (roles.features, roles.time, roles.group) == (("pt",), "when", "chamber")
    assert list(roles.excluded) == ["date", "good"]


def test_assign_roles_finds_unix_time_with_non_numeric_cell():
    timestamps = ["error", *map(str, ROWS[1:] + 1_700_000_000_000)]
    roles = assign_roles([pl.DataFrame({"timestamp": timestamps, "pt": NOISE})], "a")
    assert (roles.time, roles.time_format) == ("timestamp", "ms")


def test_assign_roles_applies_overrides():
    table = pl.DataFrame({"module": ROWS % 2, "tick": ROWS * 5, "event": ROWS, "pt": NOISE})
    roles = assign_roles([table], "a", time_column="TICK", time_format="ms", group_column="Module")
    assert (roles.features, roles.time, roles.time_format, roles.group) == (("pt",), "tick", "ms", "module")
    assert assign_roles([table], "a", columns=["event"]).features == ("event",)
    with pytest.raises(InputError, match="Did you mean 'module'"):
        assign_roles([table], "a", group_column="modul")
    with pytest.raises(InputError, match="--time-column"):
        assign_roles([table], "a", time_format="ms")


@pytest.mark.parametrize("name", ["adc", "drift_time", "candidate_pt"])
def test_drop_non_features_keeps_integer_feature_that_sorts_one_table(name):
    frame = pl.DataFrame({name: (1e5 * NOISE).astype(int), "eta": NOISE})
    assert drop_non_features([frame, frame.sort(name)], ["a", "b"])[1].columns == [name, "eta"]


def test_drop_non_features_rejects_ambiguous_rising_integers():
    frame = pl.DataFrame({"adc": np.sort(1e5 * NOISE).astype(int), "eta": NOISE})
    with pytest.raises(InputError, match=r"a: column 'adc' .* counter, or a feature .*--columns"):
        drop_non_features([frame, frame], ["a", "b"])


@pytest.mark.parametrize("name", ["drift_time", "lifetime", "candidate_pt"])
def test_classify_column_keeps_sorted_measurement_with_time_like_name(name):
    assert classify_column(pl.Series(name, np.sort(NOISE))) == Role.FEATURE


@pytest.mark.parametrize("name", ["lumi", "fill", "index"])
def test_classify_column_keeps_fractions_with_identifier_name(name):
    assert classify_column(pl.Series(name, NOISE)) == Role.FEATURE
    assert classify_column(pl.Series(name, [3.0, None, np.nan, 1.0])) == Role.IDENTIFIER


@pytest.mark.parametrize("dtype", [pl.Null, pl.Float64])
def test_drop_non_features_drops_text_column_that_is_empty_in_one_table(dtype):
    frame = pl.DataFrame({"comment": "ok", "pt": NOISE})
    frames = [frame, frame.with_columns(comment=pl.lit(None, dtype))]
    for ordered_frames in (frames, frames[::-1]):
        assert [result.columns for result in drop_non_features(ordered_frames, ["a", "b"])] == [["pt"], ["pt"]]


@pytest.mark.parametrize(
    ("name", "expected_format"),
    [
        ("Time (min)", "min"),
        ("elapsed_hours", "h"),
        ("time_msec", "ms"),
        ("timestampMs", "ms"),
        ("Time [\N{MICRO SIGN}s]", "us"),
        ("timestamp_nanoseconds", "ns"),
        ("time_ps", "ps"),
    ],
)
def test_assign_roles_reads_time_unit_from_name(name, expected_format):
    roles = assign_roles([pl.DataFrame({name: ROWS * 7, "pt": NOISE})], "a")
    assert (roles.time, roles.time_format) == (name, expected_format)
