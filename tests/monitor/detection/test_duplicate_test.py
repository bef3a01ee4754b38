import numpy as np
import pytest

from tests.monitor.samples import STORED_DIRECTORY, build_drift_batch, judge_chunks, select_alarms, simulate_cached_run
from tymbal.drift.hits import TICKS_PER_SECOND
from tymbal.drift.pipeline import Pipeline, read_batches
from tymbal.drift.simulate.run import simulate_run
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import load


def duplicate_board_words(words, fpga):
    """Return the bytes of `words`, with each word of the board `fpga` sent twice."""
    return np.repeat(words, 1 + (words >> 58 & 7 == fpga)).tobytes()


def judge_bytes(calibration, data, chunk_bytes):
    """Return the verdicts of `calibration` on the raw run `data`, which is decoded `chunk_bytes` at a time."""
    pipeline = Pipeline(calibration.header.adapter_settings)
    chunks = (data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes))
    batches = [batch for chunk in chunks for batch in pipeline.feed(chunk)]
    return judge_chunks(calibration, *batches, *pipeline.finish())


def select_duplicate_alarms(verdicts):
    return [verdict for verdict in verdicts if "duplicates" in verdict.tests]


@pytest.fixture(scope="module")
def calibration():
    return calibrate([build_drift_batch(simulate_cached_run(20, 4).hits)])


def judge_duplicated_period(calibration, start_s, end_s):
    """Judge a healthy run of 40 s in which the hits of chamber 1 are sent twice from `start_s` to `end_s`."""
    hits = simulate_cached_run(40, 5).hits
    times_s = hits.ticks / TICKS_PER_SECOND
    copies = hits[(hits.chamber == 1) & (times_s > start_s) & (times_s < end_s)]
    return judge_chunks(calibration, build_drift_batch(hits, copies))


def test_judge_raises_and_clears_alarm_for_sustained_duplicates(calibration):
    verdicts = judge_duplicated_period(calibration, 10, 25)
    alarms = select_alarms(verdicts)
    assert {(verdict.chamber, verdict.tests) for verdict in alarms} == {(1, ("duplicates",))}
    assert alarms[0].since_s == pytest.approx(10, abs=2)
    assert alarms[0].end_s < 16
    assert not select_alarms(verdicts[-4:])


def test_judge_ignores_transient_duplicates(calibration):
    assert not select_alarms(judge_duplicated_period(calibration, 10, 11))


def test_duplicate_alarms_of_stored_calibration_do_not_depend_on_chunk_size():
    calibration = load(STORED_DIRECTORY / "calibration-1.tymbal")
    words = simulate_run(15, 12, geometry=calibration.header.adapter_settings.geometry).words
    data = duplicate_board_words(words, fpga=0)
    verdicts = judge_bytes(calibration, data, len(data))
    assert {verdict.chamber for verdict in select_duplicate_alarms(verdicts)} == {0, 1}
    assert judge_bytes(calibration, data, 30_001) == verdicts


def test_judge_detects_duplicated_board_words_in_real_run(data):
    path = data / "drift/run591.dat"
    verdicts = judge_bytes(calibrate([path]), duplicate_board_words(np.fromfile(path, "<u8"), fpga=0), 1 << 20)
    assert {verdict.chamber for verdict in select_alarms(verdicts)} == {0, 1}
    assert {verdict.chamber for verdict in select_duplicate_alarms(verdicts)} == {0, 1}


@pytest.mark.parametrize("name", ["run591.dat", "newfw_run.dat"])
def test_judge_raises_no_alarm_on_healthy_real_run(data, name):
    path = data / "drift" / name
    verdicts = judge_chunks(calibrate([path]), *read_batches(path))
    assert verdicts
    assert not select_alarms(verdicts)
