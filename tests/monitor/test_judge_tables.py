"""The judge on event tables."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from tests.monitor.samples import generate_mixed_table, judge_chunks, select_alarms
from tymbal.core.errors import InputError
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.judge import Judge
from tymbal.monitor.settings import CalibrationSettings


def generate_drifting_table(seed, row_count, amplitude=0.3, correlation=0.999):
    """Generate a table in which the mean of `a` is an AR(1) process with standard deviation `amplitude`."""
    innovations = np.random.default_rng(seed).normal(size=row_count)
    means = amplitude * signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)
    return generate_mixed_table(seed + 1, row_count, shift=means)


def generate_timed_table(seed, row_count, chambers=("north", "south"), rate_hz=100.0, start_s=0.0):
    """Generate events that arrive at `rate_hz` from `start_s`, each in one of `chambers`."""
    rng = np.random.default_rng(seed)
    times_s = start_s + rng.exponential(1 / rate_hz, row_count).cumsum()
    columns = {"Chamber": rng.choice(chambers, row_count), "time": times_s, "event": np.arange(row_count)}
    return generate_mixed_table(seed, row_count).with_columns(**columns)


def generate_untimed_table(seed, row_count, chambers):
    return generate_timed_table(seed, row_count, chambers).drop("time")


@pytest.fixture(scope="module")
def calibration():
    faults = {"offset": [generate_mixed_table(1, 4000, shift=0.6)], "gain": [generate_mixed_table(2, 4000, scale=1.8)]}
    settings = CalibrationSettings(batch_size=200)
    return calibrate([generate_mixed_table(0, 30_000)], faults, settings, {"gain": "Check the supply."})


@pytest.fixture(scope="module")
def timed_calibration():
    return calibrate([generate_timed_table(20, 2000)])


def test_judge_returns_uniform_p_values_and_no_alarm_on_healthy_data(calibration):
    verdicts = judge_chunks(calibration, generate_mixed_table(3, 200_000))
    assert [verdict.batch for verdict in verdicts] == list(range(1000))
    assert not any(verdict.alarm or verdict.diagnosis for verdict in verdicts)
    assert stats.kstest([verdict.p_value for verdict in verdicts], "uniform").statistic < 0.08


def test_judge_raises_no_alarm_in_long_run_with_small_reference():
    """Each run has 300 times the events of its reference. Without the variance term 1 / m, all runs alarm."""
    for seed in range(8):
        calibration = calibrate([generate_mixed_table(10 + seed, 300)], settings=CalibrationSettings(batch_size=300))
        assert not select_alarms(judge_chunks(calibration, generate_mixed_table(30 + seed, 90_000)))


def test_false_alarm_rate_is_within_factor_ten_below_requested():
    settings = CalibrationSettings(batch_size=100, batches=30)
    verdicts = judge_chunks(
        calibrate([generate_mixed_table(4, 20_000)], settings=settings), generate_mixed_table(5, 300_000)
    )
    assert 3000 / 30 / 10 < sum(verdict.new for verdict in verdicts) < 3000 / 30


def test_judge_detects_small_shift_over_many_batches(calibration):
    verdicts = judge_chunks(calibration, generate_mixed_table(6, 40_000, shift=0.07))
    assert np.median([verdict.p_value for verdict in verdicts]) > 0.2
    alarms = select_alarms(verdicts)
    assert alarms[0].batch < 100
    assert alarms[0].features == ("a",)
    assert len(alarms) > 0.8 * (len(verdicts) - alarms[0].batch)


def test_judge_diagnoses_fault_and_clears_alarm_on_recovery(calibration):
    tables = generate_mixed_table(7, 2000), generate_mixed_table(8, 2000, scale=2.2), generate_mixed_table(9, 2000)
    verdicts = judge_chunks(calibration, *tables)
    assert [verdict.alarm for verdict in verdicts] == [False] * 10 + [True] * 10 + [False] * 10
    assert [verdict.batch for verdict in verdicts if verdict.new] == [10]
    alarm = verdicts[10]
    assert (alarm.diagnosis, alarm.features, alarm.instructions) == (("gain",), ("b",), ("Check the supply.",))
    assert json.loads(json.dumps(alarm.to_record(), allow_nan=False))["diagnosis"] == ["gain"]


@pytest.mark.parametrize(
    ("change", "expected_feature", "expected_kind"),
    [
        (pl.col("c") + 2, "c", "shifted"),
        (pl.when(pl.int_range(pl.len()) % 8 > 0).then("a"), "a", "dead"),
        (pl.when(pl.int_range(pl.len()) % 8 > 0).then("b").otherwise(np.inf), "b", "dead"),
    ],
)
def test_judge_uses_built_in_diagnosis_for_fault_without_example(calibration, change, expected_feature, expected_kind):
    verdict = judge_chunks(calibration, generate_mixed_table(10, 1000).with_columns(change))[-1]
    assert (verdict.diagnosis, verdict.features[0]) == ((expected_kind,), expected_feature)


def test_diagnosis_changes_immediately_with_fault(calibration):
    tables = generate_mixed_table(26, 1200, scale=2), generate_mixed_table(27, 1200, shift=0.7)
    assert [verdict.diagnosis for verdict in judge_chunks(calibration, *tables)] == [("gain",)] * 6 + [("offset",)] * 6


def test_judge_detects_correlation_change_only_in_shape_test(calibration):
    correlated_table = generate_mixed_table(11, 1000).with_columns(pl.col("a", "b").sort())
    verdict = judge_chunks(calibration, correlated_table.sample(fraction=1, shuffle=True, seed=0))[-1]
    assert verdict.tests == ("shape",)
    assert set(verdict.features) == {"a", "b"}


def test_judge_raises_alarm_only_if_constant_column_changes():
    calibration = calibrate([generate_mixed_table(12, 1000).with_columns(volts=pl.lit(0.1, pl.Float32))])
    assert not select_alarms(judge_chunks(calibration, generate_mixed_table(13, 1000).with_columns(volts=0.1)))
    assert judge_chunks(calibration, generate_mixed_table(13, 250).with_columns(volts=0.11))[0].features == ("volts",)


def test_calibrate_estimates_healthy_drift_from_reference_segments():
    reference, run = generate_drifting_table(14, 40_000), generate_drifting_table(16, 200_000)
    settings = CalibrationSettings(batch_size=200)
    calibration = calibrate([reference], settings=settings)
    assert "varies in time" in calibration.warnings[0]
    assert not select_alarms(judge_chunks(calibration, run))
    assert judge_chunks(calibration, generate_mixed_table(18, 1000, scale=2))[-1].alarm
    shuffled_calibration = calibrate([reference.sample(fraction=1, shuffle=True, seed=0)], settings=settings)
    assert len(select_alarms(judge_chunks(shuffled_calibration, run[:20_000]))) > 10


def test_calibrate_widens_shape_test_for_drift_in_one_column():
    """In the reference, only the column's mean detects the drift. In a long run, NPLM detects it too."""
    calibration = calibrate([generate_drifting_table(50, 20_000, 0.1, 0.9999)])
    assert not select_alarms(judge_chunks(calibration, generate_drifting_table(52, 150_000, 0.1, 0.9999)))


def test_judge_tests_rates_in_table_with_groups_and_times():
    calibration = calibrate([generate_timed_table(20, 20_000)])
    assert (calibration.groups, calibration.columns) == (("north", "south"), ("a", "b", "c"))
    assert calibration.header.false_alarm_batches == pytest.approx(86_400 * 100 / 500, rel=0.03)
    next_day = generate_timed_table(22, 5000, start_s=86_400)
    earlier_outage = generate_timed_table(23, 1000, ["south"], rate_hz=50, start_s=9)
    alarms = select_alarms(judge_chunks(calibration, generate_timed_table(21, 5000), next_day, earlier_outage))
    assert (alarms[0].events, alarms[0].tests, alarms[0].features) == (0, ("rate",), ("event rate",))
    assert 9 < alarms[0].end_s < 14
    assert {verdict.chamber for verdict in alarms} == {"north"}


def test_judge_keeps_dead_group_in_alarm_until_latest_time(timed_calibration):
    judge = Judge(timed_calibration)
    outage = generate_timed_table(25, 20_000, ["south"], rate_hz=50)
    assert len(select_alarms(judge.feed(outage))) == 1
    assert (judge.is_in_alarm("north"), judge.is_in_alarm("south")) == (True, False)
    assert judge.latest_time_s == pytest.approx(outage["time"][-1])


@given(split_row=st.integers(990, 1010), is_finished=st.booleans())
def test_judge_reports_pause_once_across_chunks_and_restarts(timed_calibration, split_row, is_finished):
    table = pl.concat([generate_timed_table(26, 1000), generate_timed_table(27, 1000, start_s=3600)])
    judge, resumed_judge = Judge(timed_calibration), Judge(timed_calibration)
    verdicts = judge.feed(table[:split_row])
    pauses = judge.pauses
    verdicts += judge.finish() if is_finished else []
    resumed_judge.restore(*judge.state())
    verdicts += resumed_judge.feed(table[split_row:])
    ((next_batch_number, *pause_s),) = pauses + resumed_judge.pauses
    assert pause_s == pytest.approx(table["time"][999:1001].to_list())
    assert all(verdict.end_s < 3600 for verdict in verdicts[:next_batch_number])
    assert all(verdict.end_s > 3600 for verdict in verdicts[next_batch_number:] if verdict.events == 250)


def test_judge_counts_events_of_unknown_group(timed_calibration):
    judge = Judge(timed_calibration)
    table = generate_timed_table(24, 500, ["north", "east"])
    judge.feed(table, "new.csv")
    assert judge.unknown_group_count == (table["Chamber"] == "east").sum()


def test_judge_counts_events_without_time(timed_calibration):
    judge = Judge(timed_calibration)
    judge.feed(generate_timed_table(24, 500).rename({"time": "when"}))
    assert judge.missing_time_count == 500


def test_calibrate_warns_of_varying_rate_for_reference_sorted_by_group():
    reference = generate_timed_table(20, 20_000)
    assert not calibrate([reference]).warnings
    assert "in the event rate" in calibrate([reference.sort("Chamber", "time")]).warnings[-1]


def test_judge_detects_shift_in_values_with_large_offset():
    """Single precision has steps of 64 at 1e9."""
    judge = Judge(calibrate([generate_mixed_table(31, 3000, shift=1e9)]))
    assert not select_alarms(judge.feed(generate_mixed_table(32, 1000, shift=1e9)))
    assert judge.feed(generate_mixed_table(33, 500, shift=1e9 + 1))[0].features == ("a",)
    assert judge.compute_histograms(0)["a"]["edges"][10] == pytest.approx(1e9, abs=1)


@pytest.mark.parametrize("row_count", [1000, 8000])
def test_constant_reference_produces_no_drift_warning_or_alarm(row_count):
    constant_table = pl.DataFrame({"c": np.ones(row_count)})
    calibration = calibrate([constant_table])
    assert not any("varies" in warning for warning in calibration.warnings)
    assert not select_alarms(judge_chunks(calibration, *[constant_table] * 10))


def test_calibrate_logs_feature_with_marginally_significant_drift(caplog):
    """The means of the eight segments alternate in sign, slightly beyond their statistical fluctuation."""
    row_indices = np.arange(1600)
    values = stats.norm.ppf((row_indices * 0.618034 + 0.3) % 1) + 0.17 * (-1) ** (row_indices // 200)
    with caplog.at_level("INFO", "tymbal"):
        calibration = calibrate([generate_mixed_table(34, 1600).with_columns(a=values)])
    assert not any("varies" in warning for warning in calibration.warnings)
    assert "may vary in time in a, so" in caplog.text


def test_judge_rejects_missing_column_and_masks_on_table(calibration):
    with pytest.raises(InputError, match=r"new\.csv: has no column 'b'"):
        Judge(calibration).feed(generate_mixed_table(0, 10).drop("b"), "new.csv")
    with pytest.raises(InputError, match="raw runs"):
        Judge(calibration).set_masks([(0, 1, 1)])


def test_compute_histograms_uses_latest_events(calibration):
    judge = Judge(calibration)
    table = generate_mixed_table(25, 1234, shift=1)
    judge.feed(table)
    histogram = judge.compute_histograms(0)["a"]
    edges = histogram["edges"]
    expected_counts = np.histogram(table["a"][-200:].clip(edges[0], edges[-1]), edges)[0]
    assert histogram["recent"] == pytest.approx(expected_counts / 200)
    assert histogram["reference"] == pytest.approx(np.diff(stats.norm.cdf(edges)), abs=0.012)


@pytest.mark.parametrize("healthy_groups", [["b"], ["b", "c", "d"]])
def test_judge_detects_dead_group_in_table_without_times(healthy_groups):
    groups = ["a", *healthy_groups]
    calibration = calibrate([generate_untimed_table(40, 8000, groups)])
    outage = generate_untimed_table(42, 3000, healthy_groups)
    table = pl.concat([generate_untimed_table(41, 20_000, groups), outage, generate_untimed_table(43, 3000, groups)])
    verdicts = judge_chunks(calibration, table)
    assert verdicts == judge_chunks(calibration, *table.iter_slices(777))
    (alarm,) = (verdict for verdict in verdicts if verdict.new)
    assert (alarm.chamber, alarm.tests, alarm.features, alarm.end_s) == ("a", ("rate",), ("share of events",), None)
    assert 20_000 - 500 * len(groups) <= sum(verdict.events for verdict in verdicts[: alarm.batch]) < 21_000
    assert not select_alarms(verdicts[-len(groups) :])
    assert calibration.header.false_alarm_batches == 10_000


@pytest.mark.parametrize("row_count", [200, 8000])
def test_calibrate_disables_row_fraction_test_for_contiguous_groups(caplog, row_count):
    calibration = calibrate([generate_untimed_table(44, row_count, ["a", "b"]).sort("Chamber", "event")])
    assert "a dead one will not alarm" in caplog.text
    assert not select_alarms(judge_chunks(calibration, generate_untimed_table(45, 8000, ["a", "b"]).sort("Chamber")))
