"""The judge on raw drift-tube runs."""

import itertools
import json

import numpy as np
import pytest

from tests.monitor.samples import build_drift_batch, judge_chunks, select_alarms, simulate_cached_run
from tymbal.core.errors import InputError
from tymbal.drift.hits import TICKS_PER_SECOND, Hits, pack_cell
from tymbal.drift.pipeline import Pipeline, read_run
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.judge import Judge
from tymbal.monitor.settings import CalibrationSettings

DEAD_CELLS = tuple((3, layer, wire) for layer, wire in [(1, 3), (2, 8), (2, 9), (4, 13)])


def simulate_hits(seconds, seed, start_s=0, **faults):
    return simulate_cached_run(seconds, seed, start_s, **faults).hits


def judge_hits(judge, *hit_sets):
    """Return the verdicts of `judge` on a run that consists of `hit_sets`."""
    return judge.feed(build_drift_batch(*hit_sets)) + judge.finish()


@pytest.fixture(scope="module")
def calibration():
    faults = {
        "cathode": [build_drift_batch(simulate_hits(30, 2, cathode=0.5, chambers=(1,)))],
        "threshold": [build_drift_batch(simulate_hits(20, 3, threshold=0.8))],
    }
    return calibrate([build_drift_batch(simulate_hits(120, 1))], faults, CalibrationSettings(batch_size=300))


@pytest.fixture
def judge(calibration):
    return Judge(calibration)


def test_judge_reports_bursts_and_pause_in_healthy_run_without_alarm(judge):
    long_burst = Hits(np.arange(3000) * 200_000 + 9 * TICKS_PER_SECOND, np.full(3000, pack_cell(2, 1, 7)))
    verdicts = judge.feed(build_drift_batch(simulate_hits(60, 4), long_burst, simulate_hits(30, 5, 1000)))
    ((next_batch_number, *pause_s),) = judge.pauses
    assert pause_s == pytest.approx([60, 1000], abs=0.01)
    assert verdicts[next_batch_number - 1].end_s < 60 < 1000 < verdicts[next_batch_number].end_s
    verdicts += judge.finish()
    assert not select_alarms(verdicts)
    bursts = [burst for verdict in verdicts for burst in verdict.bursts]
    assert len(bursts) > 100
    assert any(burst[:3] == (2, 2, 7) and burst[3] > 2000 for burst in bursts)
    assert judge.live_s == pytest.approx(90, abs=0.3)
    occupancy = judge.compute_occupancy()
    assert occupancy["recent_hz"].sum() == pytest.approx(occupancy["reference_hz"].sum(), rel=0.03)


def test_judge_adds_no_live_time_for_stale_hits_with_alternating_times(judge):
    stale_hits = [Hits(np.array([ticks]), np.zeros(1, np.uint16)) for ticks in [10**8, 2 * 10**7] * 40]
    verdicts = [verdict for hits in stale_hits for verdict in judge.feed(build_drift_batch(hits))]
    assert judge.live_s == 0
    assert not select_alarms(verdicts + judge_hits(judge, simulate_hits(20, 4)))


def test_judge_raises_alarm_for_dead_chamber_and_clears_it_on_recovery(judge):
    outage_hits = simulate_hits(20, 5, 20)
    verdicts = judge_hits(judge, simulate_hits(20, 4), outage_hits[outage_hits.chamber != 2], simulate_hits(30, 6, 40))
    alarms = select_alarms(verdicts)
    assert {verdict.chamber for verdict in alarms} == {2}
    assert alarms[0].events == 0
    assert "rate" in alarms[0].tests
    assert 20 < alarms[0].end_s < 24
    assert 17 < alarms[0].since_s < 22
    assert 40 < alarms[-1].end_s < 55


@pytest.mark.parametrize("fault", [{"hot": ((1, 2, 5, 3000),)}, {"dead": ((1, 2, 5),)}])
def test_judge_reports_faulty_channel_until_masked(judge, fault):
    hits = simulate_hits(200, 7, **fault)
    alarms = select_alarms(judge_hits(judge, hits))
    assert {verdict.chamber for verdict in alarms} == {1}
    assert alarms[-1].channels == ((1, 2, 5),)
    assert {verdict.diagnosis for verdict in alarms} == {tuple(fault)}
    assert alarms[-1].changes[0].text.startswith("layer 2, wire 5 (board 0, channel 86): ")
    assert judge.compute_occupancy()["alarm"][1, 1, 5]
    judge.set_masks([(1, 2, 5)])
    assert not judge.is_in_alarm(1)
    assert not select_alarms(judge_hits(judge, hits))
    assert judge.compute_occupancy()["masked"].sum() == 1
    alarms = select_alarms(judge_hits(judge, simulate_hits(30, 8, cathode=0.4, chambers=(1,))))
    assert alarms[-1].diagnosis == ("cathode",)


def test_set_masks_on_noisiest_healthy_channels_raises_no_alarm(judge):
    rates_hz = judge.compute_occupancy()["reference_hz"][0]
    noisiest_cells = np.argwhere(rates_hz >= np.sort(rates_hz, axis=None)[-5])
    judge.set_masks((0, layer + 1, wire) for layer, wire in noisiest_cells)
    assert not select_alarms(judge_hits(judge, simulate_hits(200, 7, dead=(judge.masks[0],))))


def test_set_masks_suppresses_event_alarms_caused_by_dead_channels(judge):
    hits = simulate_hits(200, 9, dead=DEAD_CELLS)
    assert {"occupancy", "features"} <= {test for verdict in judge_hits(judge, hits) for test in verdict.tests}
    judge.set_masks(DEAD_CELLS)
    assert not select_alarms(judge_hits(judge, hits))
    judge.set_masks([(3, 2, wire) for wire in range(16)])
    assert not any(verdict.events for verdict in judge_hits(judge, simulate_hits(10, 4)) if verdict.chamber == 3)
    with pytest.raises(InputError, match="no chamber 3, layer 5"):
        judge.set_masks([(3, 5, 0)])
    assert len(judge.masks) == 16


@pytest.mark.parametrize("fault", [{"dead": DEAD_CELLS}, {"cathode": 0.75, "chambers": (3,)}])
def test_set_masks_preserves_alarm_with_unmasked_cause(judge, fault):
    onset_s = select_alarms(judge.feed(build_drift_batch(simulate_hits(60, 9, **fault))))[-1].since_s
    judge.set_masks(DEAD_CELLS[:1])
    assert judge.is_in_alarm(3)
    verdicts = [verdict for verdict in judge_hits(judge, simulate_hits(20, 10, 60, **fault)) if verdict.chamber == 3]
    assert {(verdict.alarm, verdict.new, verdict.since_s) for verdict in verdicts} == {(True, False, onset_s)}
    assert all(DEAD_CELLS[0] not in verdict.channels for verdict in verdicts)
    assert not any(verdict.alarm for verdict in judge_hits(judge, simulate_hits(60, 4, 80))[-4:])


@pytest.mark.parametrize(
    ("fault", "expected_name"),
    [({"cathode": 0.5}, "cathode"), ({"threshold": 0.7}, "threshold"), ({"delayed": ((3, 2, 20),)}, "shifted")],
)
def test_judge_diagnoses_fault_from_example_in_another_chamber(judge, fault, expected_name):
    verdicts = judge_hits(judge, simulate_hits(40, 10, chambers=(3,), **fault))
    alarms = [verdict for verdict in select_alarms(verdicts) if verdict.events]
    assert {verdict.chamber for verdict in alarms} == {3}
    assert len(alarms) >= 4
    assert sum(verdict.diagnosis == (expected_name,) for verdict in alarms) >= len(alarms) - 1


def test_judge_diagnoses_dead_channels_from_fault_example():
    dead_cells = tuple((0, 2, wire) for wire in range(4, 9))
    example = build_drift_batch(simulate_hits(60, 15, dead=dead_cells))
    judge = Judge(calibrate([build_drift_batch(simulate_hits(120, 1))], {"board": [example]}))
    assert select_alarms(judge_hits(judge, simulate_hits(30, 16, dead=dead_cells)))[-1].diagnosis == ("board",)


def test_judge_raises_rate_alarm_only_beyond_tolerance(judge):
    assert not select_alarms(judge_hits(judge, simulate_run(100, 11, ChamberSimulation(muon_rate_hz=70)).hits))
    last_verdict = judge_hits(judge, simulate_run(30, 11, ChamberSimulation(muon_rate_hz=45)).hits)[-1]
    assert last_verdict.alarm
    assert "event rate" in last_verdict.features


def test_raw_calibration_judges_event_table(judge):
    assert not select_alarms(judge.feed(build_drift_batch(simulate_hits(60, 4)).tables()[1]))
    faulty_events = build_drift_batch(simulate_hits(30, 8, cathode=0.4)).tables()[1]
    assert judge.feed(faulty_events)[-1].diagnosis == ("cathode",)


def test_event_table_calibration_judges_raw_run():
    calibration = calibrate([build_drift_batch(simulate_hits(60, 4)).tables()[1]])
    assert not select_alarms(judge_chunks(calibration, build_drift_batch(simulate_hits(30, 6, 40))))
    delayed_layer_batch = build_drift_batch(simulate_hits(40, 10, chambers=(3,), delayed=((3, 2, 20),)))
    assert "residuals" in select_alarms(judge_chunks(calibration, delayed_layer_batch))[0].tests


def test_verdicts_do_not_depend_on_chunks_or_restarts(calibration):
    faulty_run = simulate_cached_run(15, 13, 15, cathode=0.5, hot=((0, 1, 1, 2000),))
    runs = simulate_cached_run(15, 12), faulty_run, simulate_cached_run(15, 14, 5)
    data = b"".join(run.words.tobytes() for run in runs)

    def judge_with_restarts(split_offsets):
        pipeline = Pipeline()
        judges = Judge(calibration), Judge(calibration)
        judges[0].set_masks([(2, 3, 4)])
        verdicts, state_sizes = [], set()
        for number, (start, end) in enumerate(itertools.pairwise([0, *split_offsets, len(data)])):
            judge = judges[number % 2]
            verdicts += [verdict for batch in pipeline.feed(data[start:end]) for verdict in judge.feed(batch)]
            meta, arrays = judge.state()
            judges[1 - number % 2].restore(json.loads(json.dumps(meta)), arrays)
            state_sizes.add(sum(array.nbytes for array in arrays.values()))
        assert len(state_sizes) == 1
        return verdicts + [verdict for batch in pipeline.finish() for verdict in judge.feed(batch)] + judge.finish()

    expected = judge_with_restarts([])
    assert {0, 300} <= {verdict.events for verdict in select_alarms(expected)}
    assert judge_with_restarts(np.sort(np.random.default_rng(0).integers(len(data), size=60))) == expected


def test_restore_rejects_state_of_another_calibration(judge):
    with pytest.raises(InputError, match="another calibration"):
        Judge(calibrate([build_drift_batch(simulate_hits(20, 4))])).restore(*judge.state())


@pytest.fixture(scope="module")
def real_run_halves(data):
    """Calibrate on the first half of run 591. Return `find_alarming_chambers` and the second half's hits."""
    hits = read_run(data / "drift/run591.dat").hits
    live_ticks = np.diff(hits.ticks, prepend=hits.ticks[0]).clip(0, TICKS_PER_SECOND // 100).cumsum()
    is_first_half = live_ticks < live_ticks[-1] / 2
    judge = Judge(calibrate([build_drift_batch(hits[is_first_half])]))
    initial_state = judge.state()

    def find_alarming_chambers(run_hits):
        judge.restore(*initial_state)
        return {verdict.chamber for verdict in select_alarms(judge_hits(judge, run_hits))}

    return find_alarming_chambers, hits[~is_first_half]


def test_judge_raises_no_alarm_on_second_half_of_real_run(real_run_halves):
    find_alarming_chambers, hits = real_run_halves
    assert not find_alarming_chambers(hits)


@pytest.mark.parametrize(("chamber", "layer_index"), list(itertools.product(range(4), range(4))))
def test_judge_detects_delayed_layer_or_dead_channels_in_real_run(real_run_halves, chamber, layer_index):
    find_alarming_chambers, hits = real_run_halves
    is_in_chamber = hits.chamber == chamber
    delay_ticks = 24 * (is_in_chamber & (hits.layer == layer_index))
    assert find_alarming_chambers(Hits(hits.ticks + delay_ticks, hits.cell)) == {chamber}
    assert find_alarming_chambers(hits[~(is_in_chamber & (hits.wire == 5 * layer_index))]) == {chamber}


@pytest.mark.parametrize("name", ["lemma_260.txt", "run637_start.txt.gz"])
def test_judge_raises_no_alarm_on_second_half_of_real_run_at_other_rate(data, name):
    hits = read_run(data / "drift" / name).hits
    split_index = len(hits) // 2
    verdicts = judge_chunks(calibrate([build_drift_batch(hits[:split_index])]), build_drift_batch(hits[split_index:]))
    assert len(verdicts) >= 4
    assert not select_alarms(verdicts)
