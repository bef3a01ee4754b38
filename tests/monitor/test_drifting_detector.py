"""The judge on detectors whose healthy data drift: directions, neighbours, conditions, categories and diagnoses."""

import json

import numpy as np
import polars as pl
import pytest

from tests.monitor.samples import generate_normal_table, judge_chunks, select_alarms
from tymbal.core.errors import InputError
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge
from tymbal.monitor.sensitivity import compute_smallest_changes
from tymbal.monitor.service.output import format_verdict
from tymbal.monitor.settings import CalibrationSettings

START_S, DURATION_S = 1_728_000_000, 4000
ONSET_S = START_S + DURATION_S / 2


def generate_run(seed, rate_hz=6.0, min_luminosity=0.5):
    """Generate four chambers whose rate and `pedestal` follow a falling luminosity. `x` and `y` are correlated."""
    rng = np.random.default_rng(seed)
    times_s = np.sort(rng.uniform(0, DURATION_S, rng.poisson(rate_hz * DURATION_S)))
    luminosity = 1 - (1 - min_luminosity) * times_s / DURATION_S
    x, noise, pedestal, charge = rng.normal(size=(4, len(times_s)))
    columns = {"timestamp": START_S + times_s, "chamber": rng.integers(0, 4, len(x)), "luminosity": luminosity}
    columns |= {"x": x, "y": 0.7 * x + 0.71 * noise, "pedestal": pedestal + 2 * luminosity, "charge": 100 + 10 * charge}
    return pl.DataFrame(columns).filter(rng.random(len(x)) < luminosity)


def inject_fault(run, column, faulty_values, chambers=(2,)):
    """Replace `column` by the expression `faulty_values` in `chambers`, from `ONSET_S`."""
    is_faulty = pl.col("chamber").is_in(chambers) & (pl.col("timestamp") > ONSET_S)
    return run.with_columns(pl.when(is_faulty).then(faulty_values).otherwise(column).alias(column))


def drop_events(run, period):
    """Keep one in `period` of chamber 2's events from `ONSET_S`, or none if it is 0."""
    is_kept = pl.int_range(pl.len()) % period == 0 if period else pl.lit(False)
    return run.filter((pl.col("chamber") != 2) | (pl.col("timestamp") < ONSET_S) | is_kept)


def generate_channel_table(seed, row_count, dead_channel=None):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame({"x": rng.normal(size=row_count), "channel": rng.integers(0, 60, row_count)})
    return table if dead_channel is None else table.filter(pl.col("channel") != dead_channel)


@pytest.fixture(scope="module")
def calibration():
    settings = CalibrationSettings(columns=("x", "y", "pedestal", "charge"), batch_size=250)
    return calibrate([generate_run(0)], settings=settings)


def test_judge_raises_no_alarm_on_extrapolated_reference_trend(calibration):
    assert not select_alarms(judge_chunks(calibration, generate_run(1), generate_run(2, min_luminosity=0.1)))


@pytest.mark.parametrize(
    ("column", "faulty_values", "kind", "observed", "expected"),
    [
        ("charge", pl.col("charge") + 5, "shifted", 105, 100),
        ("charge", 100 + 2 * (pl.col("charge") - 100), "wider", 20, 10),
        ("charge", pl.lit(100.5), "stuck", 1, 0),
        ("charge", pl.lit(None), "dead", 1, 0),
        ("y", pl.col("y").shuffle(0), "decorrelated", 0, 0.7),
        # The reference drifts by 1 in this column, but in all chambers alike.
        ("pedestal", pl.col("pedestal") + 0.5, "shifted", 2.05, 1.55),
    ],
)
def test_judge_reports_fault_kind_size_and_onset(calibration, column, faulty_values, kind, observed, expected):
    alarms = select_alarms(judge_chunks(calibration, inject_fault(generate_run(3), column, faulty_values)))
    assert {alarm.chamber for alarm in alarms} == {2}
    assert ONSET_S < alarms[0].end_s < ONSET_S + 600
    (change,) = alarms[-1].changes
    assert (alarms[-1].diagnosis, column in change.features) == ((kind,), True)
    assert (change.observed, change.expected) == pytest.approx((observed, expected), abs=0.2 * abs(observed - expected))
    assert change.since_s == pytest.approx(ONSET_S, abs=200)
    assert alarms[-1].alarm_p_value < 1e-5
    assert json.loads(json.dumps(alarms[-1].to_record(), allow_nan=False))["changes"][0]["kind"] == kind


@pytest.mark.parametrize(("period", "kind"), [(0, "dead"), (3, "rate")])
def test_judge_detects_event_loss_relative_to_other_groups(calibration, period, kind):
    alarms = select_alarms(judge_chunks(calibration, drop_events(generate_run(4), period)))
    assert {(alarm.chamber, alarm.diagnosis) for alarm in alarms} == {(2, (kind,))}
    (change,) = alarms[-1].changes
    assert change.observed / change.expected == pytest.approx(period and 1 / period, abs=0.08)
    assert change.direction == "down"
    assert change.since_s == pytest.approx(ONSET_S, abs=100)
    expected_text = f"{kind} (event rate): {change.observed:,.0f} events, {change.expected:,.0f} expected, since 00:3"
    assert expected_text in format_verdict(alarms[-1].to_record())


def test_judge_detects_fault_in_all_groups_orthogonal_to_drift(calibration):
    run = inject_fault(generate_run(5), "charge", pl.col("charge") + 5, range(4))
    assert {alarm.chamber for alarm in select_alarms(judge_chunks(calibration, run))} == {0, 1, 2, 3}


def test_judge_detects_width_change_in_column_with_drifting_mean():
    def generate_table(seed, scale):
        noise = np.random.default_rng(seed).normal(size=(2, 20_000))
        return pl.DataFrame({"x": scale * noise[0] + 0.1 * np.sin(np.arange(20_000) / 800), "y": noise[1]})

    judge = Judge(calibrate([generate_table(0, 1)]))
    assert not select_alarms(judge.feed(generate_table(1, 1)))
    assert select_alarms(judge.feed(generate_table(2, 1.2)))[-1].diagnosis == ("wider",)


@pytest.mark.parametrize("split_row", [7, 12_345])
def test_verdicts_do_not_depend_on_chunks_or_restart(calibration, split_row):
    run = inject_fault(generate_run(6), "charge", pl.col("charge") + 5)
    judge, resumed_judge = Judge(calibration), Judge(calibration)
    verdicts = judge.feed(run[:split_row])
    meta, arrays = judge.state()
    resumed_judge.restore(json.loads(json.dumps(meta)), arrays)
    assert verdicts + resumed_judge.feed(run[split_row:]) + resumed_judge.finish() == judge_chunks(calibration, run)


def test_set_table_masks_clears_only_alarms_of_masked_groups_and_columns(calibration):
    run = inject_fault(drop_events(generate_run(7), 0), "charge", pl.col("charge") + 8, [1])
    judge = Judge(calibration)
    judge.feed(run[:-2000])
    judge.set_table_masks([2], [])
    assert [judge.is_in_alarm(group) for group in range(4)] == [False, True, False, False]
    judge.set_table_masks([2], ["charge"])
    resumed_judge = Judge(calibration)
    resumed_judge.restore(*judge.state())
    verdicts = resumed_judge.feed(run[-2000:])
    assert ({verdict.chamber for verdict in verdicts}, select_alarms(verdicts)) == ({0, 1, 3}, [])
    with pytest.raises(InputError, match="no feature 'z'"):
        judge.set_table_masks([], ["z"])


def test_judge_corrects_features_and_rate_for_condition(tmp_path):
    calibrate([generate_run(0)], settings=CalibrationSettings(conditions=("luminosity",))).save(tmp_path / "a.tymbal")
    calibration = load(tmp_path / "a.tymbal")
    assert not select_alarms(judge_chunks(calibration, generate_run(8, min_luminosity=0.2)))
    # Without the condition, both changes lie well within the drift of the reference.
    shifted_run = inject_fault(generate_run(9), "pedestal", pl.col("pedestal") + 0.4, range(4))
    assert {alarm.features[0] for alarm in select_alarms(judge_chunks(calibration, shifted_run))} == {"pedestal"}
    low_rate_alarms = select_alarms(judge_chunks(calibration, generate_run(10, rate_hz=3.6)))
    assert {(alarm.chamber, alarm.diagnosis) for alarm in low_rate_alarms} == {(group, ("rate",)) for group in range(4)}


def test_judge_forward_fills_missing_condition_per_group():
    def generate_table(seed):
        rng = np.random.default_rng(seed)
        chambers = rng.integers(0, 2, 6000)
        temperatures = 3 * np.sin(np.arange(6000) // 50 / 5 + 2 * chambers)
        signal = 2 * temperatures + rng.normal(size=6000)
        return pl.DataFrame({"chamber": chambers, "temperature": temperatures, "signal": signal})

    calibration = calibrate([generate_table(0)], settings=CalibrationSettings(conditions=("temperature",)))
    complete_table = generate_table(1)
    is_new_reading = pl.col("temperature").ne_missing(pl.col("temperature").shift().over("chamber"))
    sparse_table = complete_table.with_columns(pl.when(is_new_reading).then("temperature"))
    assert sparse_table["temperature"].null_count() > 5000
    judge, restored_judge = Judge(calibration), Judge(calibration)
    verdicts = judge.feed(sparse_table[:3025])
    restored_judge.restore(*judge.state())
    verdicts += restored_judge.feed(sparse_table[3025:])
    assert verdicts == Judge(calibration).feed(complete_table)
    assert len(verdicts) > 8
    assert not select_alarms(verdicts)


def test_calibrate_rejects_text_condition():
    table = pl.DataFrame({"x": np.random.default_rng(0).normal(size=400), "mode": ["cosmics", "beam"] * 200})
    with pytest.raises(InputError, match="the condition 'mode' holds text"):
        calibrate([table], settings=CalibrationSettings(conditions=("mode",)))


@pytest.mark.parametrize("tolerance", [0.2, 20.0])
def test_judge_ignores_only_shifts_within_tolerance(tolerance):
    settings = CalibrationSettings(tolerances={"X": tolerance})
    calibration = calibrate([generate_normal_table(20_000)], settings=settings)
    run = generate_normal_table(30_000)
    assert not select_alarms(judge_chunks(calibration, run.with_columns(pl.col("x") + 0.95 * tolerance)))
    assert judge_chunks(calibration, run.with_columns(pl.col("x") + tolerance + 0.15))[-1].alarm
    assert judge_chunks(calibration, run.with_columns(pl.col("y") + 0.15))[-1].features == ("y",)


def test_compute_smallest_changes_matches_detection_limit_within_factor_three():
    calibration = calibrate([generate_normal_table(10_000) * 10])
    min_shift = compute_smallest_changes(calibration)["x"].sustained
    run = generate_normal_table(100_000) * 10
    assert select_alarms(judge_chunks(calibration, run.with_columns(pl.col("x") + min_shift)))
    assert not select_alarms(judge_chunks(calibration, run.with_columns(pl.col("x") + min_shift / 3)))


@pytest.mark.parametrize(("label", "expected_text"), [(pl.col("channel"), "17"), (pl.format("c{}", "channel"), "c17")])
def test_judge_reports_dead_value_of_categorical_column(label, expected_text):
    calibration = calibrate([generate_channel_table(0, 20_000).with_columns(channel=label)])
    assert not select_alarms(judge_chunks(calibration, generate_channel_table(1, 50_000).with_columns(channel=label)))
    verdict = judge_chunks(calibration, generate_channel_table(2, 15_000, 17).with_columns(channel=label))[-1]
    assert verdict.diagnosis == ("dead",)
    assert verdict.changes[0].text.startswith(f"channel {expected_text}: 0 events")


def test_accept_recent_data_clears_alarm_and_still_detects_other_faults(calibration, tmp_path):
    def generate_new_condition(seed):
        return generate_run(seed).with_columns(pl.col("charge") + 15 * (pl.col("chamber") < 2))

    judge = Judge(calibration)
    assert judge.feed(generate_new_condition(11))
    assert [judge.is_in_alarm(group) for group in (0, 1)] == [True, True]
    with pytest.raises(InputError, match="Choose a longer one within batches 0"):
        judge.accept_recent_data(START_S, START_S + 60)
    judge.accept_recent_data(start_s=START_S).save(tmp_path / "accepted.tymbal")
    extended_calibration = load(tmp_path / "accepted.tymbal")
    assert not select_alarms(judge_chunks(extended_calibration, generate_new_condition(12), generate_run(13)))
    faulty_run = inject_fault(generate_new_condition(14), "x", pl.col("x") + 0.5, [1])
    assert {alarm.chamber for alarm in select_alarms(judge_chunks(extended_calibration, faulty_run))} == {1}


def test_calibrate_reports_conditions_and_rejects_unsupported_rate(tymbal, tmp_path):
    generate_run(0).write_parquet(tmp_path / "run.parquet")
    arguments = "calibrate", tmp_path / "run.parquet", "--batch-size", 250, "-o", tmp_path / "a.tymbal"
    summary = tymbal(*arguments, "--condition", "luminosity", "--tolerance", "charge=30", "--json").json
    assert (summary["conditions"], summary["columns"]) == (["luminosity"], ["x", "y", "pedestal", "charge"])
    assert 30 < summary["smallest_changes"]["charge"]["sustained"] < 32
    result = tymbal(*arguments, "--false-alarm-hours", 100)
    assert result.status == 2
    assert "pedestal has a trend in it. It supports one false alarm in 11 hours" in result.err
    assert "(10 hours) would support" in result.err
    assert "Give a number" in tymbal(*arguments, "--tolerance", "charge=small").err
    assert "has no column 'z'" in tymbal(*arguments, "--tolerance", "z=1").err


def test_judge_reports_hot_channels_only_in_faulty_milliqan_run(data):
    reference = [data / f"dqm/milliqan_good_1637_{part}.csv" for part in (1, 2)]
    calibration = calibrate(reference, settings=CalibrationSettings(group_column="channel"))
    broken_run = pl.read_csv(data / "dqm/milliqan_broken_base_1640_1.csv")
    alarms = select_alarms(judge_chunks(calibration, broken_run))
    assert {alarm.chamber for alarm in alarms if alarm.diagnosis[0] == "hot"} >= {32, 33}
    # Six other channels have 1.4 to 2.8 times their usual rows in this run, and only those may alarm too.
    ratios = np.bincount(broken_run["channel"]) / np.bincount(pl.read_csv(reference[0])["channel"])
    assert all(ratios[alarm.chamber] > 1.4 for alarm in alarms)
    assert not select_alarms(judge_chunks(calibration, pl.read_csv(data / "dqm/milliqan_good_1644_1.csv")))
