"""A live monitor and its controls, through HTTP."""

import io
import time

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.monitor.service.harness import BATCH_SIZE, FAULT_NAME, INSTRUCTION, append_rows, generate_events, wait_until
from tymbal.core.progress import log
from tymbal.monitor.adapters.decoder import StreamDecoder
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import load
from tymbal.monitor.service import ranges
from tymbal.monitor.service.options import ServiceOptions
from tymbal.monitor.service.run_controller import RunController
from tymbal.monitor.settings import CalibrationSettings
from tymbal.monitor.verdict import Verdict


def fetch_metrics(monitor):
    families = text_string_to_metric_families(monitor.send_request("metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_alarm_is_displayed_until_ended_and_acknowledged(start_monitor):
    monitor = start_monitor()
    assert monitor.states == ["waiting", "waiting"]
    assert "There is no alarm" in monitor.send_rejected_control("acknowledge", chamber=1)
    monitor.feed_events(generate_events(500, 3, shift=3))
    assert monitor.states == ["good", "alarm"]
    alarm = monitor.view["chambers"][1]["alarm"]
    assert (alarm["diagnosis"], alarm["instructions"]) == ([FAULT_NAME], [INSTRUCTION])
    monitor.feed_events(generate_events(3000, 4, 5))
    assert start_monitor().states == ["good", "recovered"]
    monitor = start_monitor()
    first_alarm_batch = monitor.view["chambers"][1]["raised"]["batch"]
    monitor.feed_events(generate_events(500, 5, 35, shift=3))
    assert "A newer alarm" in monitor.send_rejected_control("acknowledge", chamber=1, batch=first_alarm_batch)
    monitor.send_control("acknowledge", chamber=1, comment="expert called")
    assert monitor.states == ["good", "acknowledged"]
    assert "acknowledged: expert called" in (monitor.state / "log.jsonl").read_text()
    monitor.feed_events(generate_events(3000, 6, 40))
    assert monitor.states == ["good", "good"]


def test_acknowledged_alarm_is_raised_again_by_new_diagnosis(start_monitor):
    monitor = start_monitor()
    monitor.feed_events(generate_events(500, 3, shift=3))
    monitor.send_control("acknowledge", chamber=1)
    monitor.feed_events(generate_events(500, 4, 5, shift=3))
    assert monitor.states == ["good", "acknowledged"]
    monitor.feed_events(generate_events(500, 5, 10, shift=-3))
    assert monitor.states == ["good", "alarm"]
    assert "The alarm in chamber 1 changes" in monitor.view["log"][-1]["text"]


def test_silence_alarm_continues_during_data_of_unknown_groups(start_monitor):
    monitor = start_monitor(silence_s=0.2)
    wait_until(lambda: monitor.view["source"]["active"])
    monitor.monitor.reader.silence_s = 1e6
    monitor.feed_events(generate_events(500, 3).with_columns(chamber=7))
    assert monitor.view["source"]["active"]


def test_mask_control_logs_tested_fraction(start_monitor, raw_calibration):
    monitor = start_monitor(raw_calibration)
    monitor.send_control("mask", channels=[[0, 2, 7], *([1, 3, wire] for wire in range(16))])
    cell_fraction, layer_fraction, *other_fractions = (chamber["tested_share"] for chamber in monitor.view["chambers"])
    # Muons within 1.25 cells on either side, of 16.
    assert (cell_fraction, layer_fraction, other_fractions) == (pytest.approx(1 - 2.5 / 16, abs=0.05), 0, [1, 1])
    assert [entry["text"] for entry in monitor.view["log"][-2:]] == [
        f"Masks leave {cell_fraction:.0%} of the events in chamber 0 to be tested.",
        "Masks leave too few events in chamber 1, so only its counts are tested.",
    ]


def test_metrics_match_journal(start_monitor):
    monitor = start_monitor()
    monitor.feed_events(generate_events(1000, 3, shift=3))
    with monitor.source.open("a") as file:
        file.write("no,row\n")
    wait_until(lambda: fetch_metrics(monitor)["tymbal_corrupt_words_total",] == 1 and len(monitor.journal) == 20)
    metrics = fetch_metrics(monitor)
    for chamber in (0, 1):
        last_record = [line for line in monitor.journal if line["chamber"] == chamber][-1]
        names = ("p_value", "alarm", "alarms_total", "batches_total", "events_total")
        assert [metrics[f"tymbal_{name}", str(chamber)] for name in names] == [
            last_record["p_value"],
            chamber,
            chamber,
            10,
            500,
        ]


def test_metrics_count_duplicate_hits(start_monitor, raw_calibration, words):
    monitor = start_monitor(raw_calibration)
    monitor.source.write_bytes(words.repeat(2).tobytes())
    wait_until(lambda: monitor.view["source"]["bytes"] == 2 * words.nbytes)
    metrics = fetch_metrics(monitor)
    # The latest hits are read, but not yet sorted and compared.
    assert metrics["tymbal_duplicate_hits_total",] == pytest.approx(metrics["tymbal_hits_total",] / 2, rel=0.05)
    assert metrics["tymbal_hits_total",] > 0


def test_silence_alarm_is_raised_only_during_a_run(start_monitor):
    monitor = start_monitor(silence_s=0.5)
    (line,) = wait_until(lambda: monitor.journal)
    assert (line["batch"], line["alarm"], line["diagnosis"], line["events"]) == (0, True, ["silent"], 0)
    wait_until(lambda: fetch_metrics(monitor)["tymbal_source_silent",])
    monitor = start_monitor(silence_s=0.5)
    time.sleep(0.8)
    assert len(monitor.journal) == 1
    monitor.monitor.reader.silence_s = 1e6
    monitor.feed_events(generate_events(200, 3))
    assert monitor.view["source"]["state"] == "recovered"
    monitor.send_control("acknowledge", chamber=None)
    monitor.send_control("stop")
    monitor.monitor.reader.silence_s = 0.1
    time.sleep(0.5)
    assert [line["batch"] for line in monitor.journal] == [0, 1, 2, 3, 4]
    assert ("all", "bad", "silent") in pl.read_csv(monitor.state / "runs/run-1.csv")[
        "chamber", "quality", "diagnosis"
    ].rows()


def test_run_controls_separate_ranges_and_skip_data_between_runs(start_monitor):
    monitor = start_monitor()
    monitor.feed_events(generate_events(520, 3, shift=3))
    assert "Stop it first" in monitor.send_rejected_control("start", name="b")
    monitor.send_control("stop")
    assert sum(line["events"] for line in monitor.journal) == 520
    monitor = start_monitor()
    monitor.feed_events(generate_events(300, 4, 6, shift=3))
    assert fetch_metrics(monitor)["tymbal_between_runs_total",] == 300
    assert "exists" in monitor.send_rejected_control("start", name="run-1")
    assert "cannot name" in monitor.send_rejected_control("start", name="../b")
    monitor.send_control("start", name="b")
    monitor.feed_events(generate_events(400, 5, 100))
    served_ranges = pl.read_csv(io.StringIO(monitor.send_request("ranges.csv")[1]))
    monitor.send_control("stop")
    assert [(line["run"], line["alarm"]) for line in monitor.journal[12:]] == [("b", False)] * 8
    assert pl.read_csv(monitor.state / "runs/run-1.csv")["quality"].to_list() == ["good", "bad"]
    assert pl.read_csv(monitor.state / "runs/b.csv").rows() == served_ranges.rows()
    assert (served_ranges["quality"].to_list(), served_ranges["start_s"].min() >= 100) == (["good", "good"], True)


def test_calibration_control_persists_across_restart(start_monitor, shifted_calibration, tmp_path):
    monitor = start_monitor()
    monitor.feed_events(generate_events(520, 3, shift=3))
    calibrate([generate_events(2000, 0).rename({"x": "u"})], settings=CalibrationSettings(batch_size=BATCH_SIZE)).save(
        tmp_path / "new.cal"
    )
    assert "has no column 'u'" in monitor.send_rejected_control("calibration", path=str(tmp_path / "new.cal"))
    assert "no such file" in monitor.send_rejected_control("calibration", path=str(tmp_path / "absent"))
    assert "is the calibration in use" in monitor.send_rejected_control("calibration")
    (tmp_path / "new.cal").write_bytes(shifted_calibration.read_bytes())
    monitor.send_control("calibration", path=str(tmp_path / "new.cal"))
    (tmp_path / "new.cal").unlink()
    monitor = start_monitor()
    monitor.feed_events(generate_events(500, 4, 5.2, shift=3))
    wait_until(lambda: len(monitor.journal) == 22)
    old_records, new_records = monitor.journal[:12], monitor.journal[12:]
    assert [line["batch"] for line in old_records + new_records] == list(range(22))
    assert (old_records[-1]["alarm"], any(line["alarm"] for line in new_records)) == (True, False)
    assert old_records[-1]["calibration"] != new_records[0]["calibration"]


def test_masked_channel_raises_no_alarm_until_unmasked(start_monitor, raw_calibration, words):
    # A noisy channel of chamber 0: layer 4, wire 0.
    words_without_channel = words[words >> 49 & 4095 != 3]
    monitor = start_monitor(raw_calibration)
    assert "there is no chamber 9" in monitor.send_rejected_control("mask", channels=[[9, 1, 0]])
    monitor.send_control("mask", channels=[[0, 4, 0], [1, 1, 1]])
    monitor.send_control("mask", channels=[[1, 1, 1]], masked=False)
    monitor = start_monitor(raw_calibration)
    assert monitor.view["masks"] == [[0, 4, 0]]
    monitor.source.write_bytes(words_without_channel.tobytes())
    wait_until(lambda: monitor.view["source"]["hits"])
    assert monitor.states == ["good"] * 4
    monitor.send_control("mask", channels=[[0, 4, 0]], masked=False)
    with monitor.source.open("ab") as file:
        words_without_channel.tofile(file)
    assert wait_until(lambda: monitor.view["chambers"][0]["alarm"])["channels"] == [[0, 4, 0]]


def test_monitor_reports_backlog_and_skips_no_data(start_monitor, monkeypatch):
    judge_data = RunController.judge_data
    monkeypatch.setattr(StreamDecoder, "chunk_size_bytes", 2000)
    monkeypatch.setattr(RunController, "judge_data", lambda *arguments: time.sleep(0.05) or judge_data(*arguments))
    monitor = start_monitor(max_lag_s=0.1)
    append_rows(monitor.source, generate_events(2000, 3))
    metrics = wait_until(lambda: (metrics := fetch_metrics(monitor))["tymbal_behind",] and metrics)
    assert 0 < metrics["tymbal_backlog_bytes",] < monitor.source.stat().st_size
    wait_until(lambda: len(monitor.journal) == 2000 // BATCH_SIZE and not monitor.view["source"]["behind"])
    assert any("is behind" in entry["text"] for entry in monitor.view["log"])


def test_controller_state_size_is_bounded_under_repeated_alarms(calibration, tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "MAX_ROW_COUNT", 250)
    monkeypatch.setattr(log, "disabled", True)
    controller = RunController(load(calibration), ServiceOptions(runs=tmp_path), None)
    state_sizes = []
    for start in range(0, 3000, 300):
        controller.publish_verdicts(
            Verdict(batch, 0, 50, batch, batch + 1, 1, 0.5, 0, 0, alarm=bool(batch % 2))
            for batch in range(start, start + 300)
        )
        controller.write_ranges()
        states = controller.get_state()
        state_sizes.append(len(repr([meta for meta, _ in states.values()])) + states["board"][1]["0"].nbytes)
    # The list of alarms is full after the second step.
    assert max(state_sizes) < 1.05 * state_sizes[1]
    assert pl.read_csv(tmp_path / "*.csv")["start_s"].sort().to_list() == list(range(3000))
