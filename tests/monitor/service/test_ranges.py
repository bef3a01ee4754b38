"""Good ranges certify only data that were tested."""

import io
import json

import numpy as np
import polars as pl
import pytest

from tests.monitor.service.harness import append_rows, generate_events, wait_until
from tymbal.drift.simulate.run import simulate_run
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.service import ranges
from tymbal.monitor.settings import CalibrationSettings

PAUSE = "pause"


def create_record(batch, start_s, end_s, since_s=None, chamber=0, events=1):
    """Create a verdict, which raises an alarm if `since_s` is given."""
    alarm = {"alarm": since_s is not None, "new": since_s is not None, "since_s": since_s, "diagnosis": []}
    return {"batch": batch, "chamber": chamber, "events": events, "start_s": start_s, "end_s": end_s, **alarm}


def select_spans(table, chamber, quality):
    return table.filter(pl.col("chamber").cast(pl.String) == str(chamber), quality=quality)["start_s", "end_s"].rows()


@pytest.fixture
def replay_events(tymbal, calibration, tmp_path):
    """Return a function that replays a table of events and returns the range table."""

    def replay_table(events, calibration=calibration):
        events.write_parquet(tmp_path / "events.parquet")
        result = tymbal("monitor", calibration, tmp_path / "events.parquet", "--runs", tmp_path)
        assert result.status == 0, result.err
        return pl.read_csv(tmp_path / "run-1.csv")

    return replay_table


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0, 2), (2, 4), (4, 6, 3)], [("good", 0, 3), ("bad", 3, 6)]),
        ([(0, 2), (2, 4, 0), (4.5, 6)], [("bad", 0, 4.5), ("good", 4.5, 6)]),
        ([(10, 12), (0, 2)], [("good", 10, 12), ("good", 0, 2)]),
        # One event has a corrupt time, far in the future.
        ([(0, 2), (PAUSE, 3, 1e6), (2, 1e6), (3, 5), (5, 7)], [("good", 0, 3), ("good", 3, 7)]),
        # The onset is 3 s of live time before the alarm's batch, and so before the pause.
        ([(0, 4), (PAUSE, 5, 50), (4, 51), (51, 53, 48)], [("good", 0, 3), ("bad", 3, 53)]),
        # Chamber 0 is dead, and time steps back.
        (
            [(10, 12), (12, 13, 12, 0, 0), (12, 20, None, 1), (0, 5, None, 1), (5, 6, None, 0, 0), (6, 8)],
            [("good", 10, 12), ("bad", 12, 20), ("bad", 0, 6), ("good", 6, 8)],
        ),
    ],
)
def test_run_builds_ranges_from_verdicts_and_pauses(steps, expected):
    run = ranges.Run("a")
    run.set_groups(["0", "1"])
    for batch, step in enumerate(steps):
        if step[0] == PAUSE:
            run.add_pause(*step[1:])
        else:
            record = create_record(batch, *step)
            run.add_verdict(record, "now", [], 1 if record["alarm"] else None)
        run = ranges.Run.from_state(json.loads(json.dumps(run.get_state())))
    table = ranges.build_range_table("a", run.rows).filter(chamber="0")
    assert table["quality", "start_s", "end_s"].rows() == expected


@pytest.mark.parametrize(("death_s", "recovery_s"), [(30.2, 90), (30.2, 120), (0, 60)])
def test_bad_range_covers_entire_outage_of_dead_chamber(replay_events, death_s, recovery_s):
    is_dead = (pl.col("chamber") == 1) & pl.col("time_s").is_between(death_s, recovery_s)
    table = replay_events(generate_events(12_000, 3).filter(~is_dead))
    ((start_s, end_s),) = select_spans(table, 1, "bad")
    assert death_s - 10 < start_s <= death_s + 0.1
    assert recovery_s - 0.1 < end_s < recovery_s + 10
    assert all(end <= death_s or start >= recovery_s for start, end in select_spans(table, 1, "good"))
    assert select_spans(table, 0, "good") == [pytest.approx((0, 120), abs=0.1)]


def test_bad_range_of_dead_chamber_extends_to_last_batch_without_times(replay_events, tmp_path):
    reference = generate_events(6000, 0).drop("time_s")
    calibrate([reference], settings=CalibrationSettings(batch_size=50)).save(tmp_path / "untimed.tymbal")
    # Chamber 1 stops at a batch boundary, so it has no verdict at the end of the run.
    events = generate_events(6000, 3).filter((pl.col("chamber") == 0) | (pl.row_index() < 2000)).drop("time_s")
    table = replay_events(events, tmp_path / "untimed.tymbal")
    assert table.filter(chamber=1)["quality", "last_batch"].row(-1) == ("bad", table["last_batch"].max())


@pytest.mark.parametrize("seed", range(3))
def test_good_ranges_cover_data_and_exclude_pauses(replay_events, seed):
    rng = np.random.default_rng(seed)
    events = generate_events(5000, seed + 3)
    steps = np.zeros(len(events))
    steps[rng.choice(len(events), 12)] = rng.choice([2, 60, 3600], 12)
    times = events["time_s"].to_numpy() + steps.cumsum()
    table = replay_events(events.with_columns(time_s=times))
    for chamber in (0, 1):
        spans = select_spans(table, chamber, "good")
        for start_s, end_s in spans:
            covered_times = times[(times > start_s) & (times < end_s)]
            assert np.diff([start_s, *covered_times, end_s]).max() < 1
        assert sum(end_s - start_s for start_s, end_s in spans) == pytest.approx(50, abs=0.5)


def test_good_ranges_exclude_untested_events_and_downtime(start_monitor):
    def fetch_good_spans():
        return select_spans(pl.read_csv(io.StringIO(monitor.send_request("ranges.csv")[1])), 0, "good")

    monitor = start_monitor()
    events = generate_events(560, 3)
    monitor.feed_events(events)
    # Chamber 0 has the even rows, and its last 30 events are in an incomplete batch.
    assert fetch_good_spans() == [pytest.approx((events["time_s"][0], events["time_s"][498]))]
    monitor = start_monitor()
    monitor.feed_events(generate_events(440, 4, 1000))
    assert fetch_good_spans() == [pytest.approx((0, 5.6), abs=0.1), pytest.approx((1000, 1004.4), abs=0.1)]


def test_good_ranges_exclude_the_pause_between_two_replays(tymbal, calibration, tmp_path):
    for start_s in (0, 1000):
        append_rows(tmp_path / "events.csv", generate_events(520, 3, start_s))
        assert tymbal("monitor", calibration, tmp_path / "events.csv", "--state", tmp_path / "state").status == 0
    spans = select_spans(pl.read_csv(tmp_path / "state/runs/run-1.csv"), 0, "good")
    assert spans == [pytest.approx((0, 5.2), abs=0.1), pytest.approx((1000, 1005.2), abs=0.1)]


def test_mask_control_preserves_bad_range_and_records_masks_in_good_range(start_monitor, raw_calibration):
    words = np.asarray(simulate_run(36, 2).words)
    # Bits 49 to 60 of a hit give its board and channel. Channels 20 to 23 are four adjacent cells of chamber 0.
    words = words[~np.isin(words >> 49 & 4095, range(20, 24))]
    first_part, second_part, third_part = np.split(words, [len(words) // 2, 2 * len(words) // 3])
    monitor = start_monitor(raw_calibration)

    def feed_words(part):
        with monitor.source.open("ab") as file:
            part.tofile(file)
        wait_until(lambda: monitor.view["source"]["bytes"] == monitor.source.stat().st_size)

    feed_words(first_part)
    dead_channels = monitor.view["chambers"][0]["alarm"]["channels"]
    assert len(dead_channels) == 4
    monitor.send_control("acknowledge", chamber=0)
    monitor.send_control("mask", channels=dead_channels[:1])
    assert monitor.states[0] == "acknowledged"
    feed_words(second_part)
    assert monitor.view["chambers"][0]["active"]
    assert monitor.view["chambers"][0]["alarms"] == 1
    monitor.send_control("mask", channels=dead_channels[1:])
    mask_time_s = monitor.monitor.controller.judge.latest_time_s
    feed_words(third_part)
    monitor.send_control("stop")
    bad_range, good_range = pl.read_csv(monitor.state / "runs/run-1.csv").filter(chamber=0).rows(named=True)[-2:]
    assert (bad_range["quality"], good_range["quality"]) == ("bad", "good")
    assert bad_range["start_s"] < 3
    assert mask_time_s <= bad_range["end_s"] == good_range["start_s"]
    assert good_range["masks"].split("; ") == [",".join(map(str, channel)) for channel in sorted(dead_channels)]
