"""The commands on a topic of librdkafka's mock cluster give the results that they give on a file."""

import os
import signal
from contextlib import closing

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.monitor.service.harness import BATCH_SIZE, LiveMonitor, parse_json_lines, spawn_monitor, wait_until
from tests.sources.kafka.mock_cluster import MockCluster, frame_words
from tymbal.monitor.calibration import load
from tymbal.sources.kafka import client


@pytest.fixture
def topic():
    with closing(MockCluster()) as cluster:
        yield cluster.create_topic()


def encode_json_messages(path):
    return [part.write_ndjson().encode() for part in pl.read_csv(path).iter_slices(25)]


def test_commands_return_same_results_for_raw_topic_and_file(tymbal, topic, words, raw_calibration, tmp_path):
    words.tofile(tmp_path / "run.dat")
    topic.produce_messages(frame_words(words, 591))
    journals = []
    for name, source in (("file", tmp_path / "run.dat"), ("topic", topic.uri)):
        assert tymbal("drift", source, "-o", tmp_path / f"{name}.parquet").status == 0
        assert tymbal("calibrate", source, "-o", tmp_path / f"{name}.tymbal", "--batch-size", 20).status == 0
        options = ("--run", "591") if name == "file" else ()
        journals.append(tymbal("monitor", raw_calibration, source, "--json", *options).out)
    assert_frame_equal(pl.read_parquet(tmp_path / "topic.parquet"), pl.read_parquet(tmp_path / "file.parquet"))
    assert load(tmp_path / "topic.tymbal").identity == load(tmp_path / "file.tymbal").identity
    assert journals[0]
    assert journals[1] == journals[0]


def test_commands_return_same_results_for_json_topic_and_table(tymbal, topic, table, calibration, tmp_path):
    topic.produce_messages(encode_json_messages(table))
    outputs = []
    for source in (table, topic.uri):
        options = ("--fault", f"same={source}", "--batch-size", BATCH_SIZE, "--json")
        summary = tymbal("calibrate", source, "-o", tmp_path / "new.tymbal", *options).json
        result = tymbal("monitor", calibration, source, "--json", "--fail-on-alarm")
        assert result.status == 3, result.err
        outputs.append((summary | {"warnings": None}, result.out))
    assert outputs[1] == outputs[0]


def test_monitor_splits_runs_by_run_number_and_recovers_from_sigkill(tymbal, topic, words, raw_calibration, tmp_path):
    topic.produce_messages([*frame_words(words, 7), *frame_words(words, 5)])
    (tmp_path / "client").write_text("sasl.password=correct-horse\n")
    arguments = (raw_calibration, f"{topic.uri}?config={tmp_path}/client", "--json", "--state")
    assert tymbal("monitor", *arguments, tmp_path / "uninterrupted").status == 0
    expected_journal = (tmp_path / "uninterrupted/journal.jsonl").read_text()
    records = pl.DataFrame(parse_json_lines(expected_journal))
    assert records["run"].rle().struct.field("value").to_list() == ["7", "5"]
    first_event_count, second_event_count = records.group_by("run", maintain_order=True).agg(pl.sum("events"))["events"]
    assert first_event_count == second_event_count > 0
    assert not records["alarm"].any()

    journal_path = tmp_path / "killed/journal.jsonl"
    streams = {"stdout_path": tmp_path / "out", "stderr_path": tmp_path / "err"}
    for fraction in (0.2, 0.45, 0.7):
        process = spawn_monitor(*arguments, journal_path.parent, "--follow", **streams)
        wait_until(lambda: journal_path.exists() and journal_path.stat().st_size > fraction * len(expected_journal))  # noqa: B023
        os.kill(process.pid, signal.SIGKILL)
        process.join()
    process = spawn_monitor(*arguments, journal_path.parent, **streams)
    process.join()
    assert process.exitcode == 0, (tmp_path / "err").read_text()
    assert journal_path.read_text() == (tmp_path / "out").read_text() == expected_journal
    assert sorted(path.name for path in (tmp_path / "killed/runs").iterdir()) == ["5.csv", "7.csv"]
    assert not [path for path in [tmp_path / "err", *journal_path.parent.glob("*.*")] if b"horse" in path.read_bytes()]


def test_monitor_writes_separate_range_file_for_repeated_run_number(tymbal, topic, table, calibration, tmp_path):
    runs = pl.Series("run", [1] * 3000 + [2] * 3000 + [1] * 4000)
    topic.produce_messages([pl.read_csv(table).with_columns(runs).write_csv().encode()])
    assert tymbal("monitor", calibration, topic.uri, "--runs", tmp_path).status == 0
    start_times = {path.stem: round(pl.read_csv(path)["start_s"].min()) for path in tmp_path.glob("*.csv")}
    assert start_times == {"1": 0, "2": 30, "1-2": 60}


def test_monitor_raises_alarm_on_broker_disconnection_until_data_resume(
    topic, table, calibration, tmp_path, monkeypatch
):
    monkeypatch.setattr(client, "DISCONNECTION_TIMEOUT_S", 0.4)
    messages = encode_json_messages(table)
    topic.produce_messages(messages[:40])
    with closing(LiveMonitor(calibration, f"{topic.uri}?max_delay_s=0.5", tmp_path / "state")) as monitor:
        wait_until(lambda: monitor.view["source"]["rows"] == 1000)
        topic.cluster.call_mock_function("broker_set_down", -1)
        alarm = wait_until(lambda: monitor.view["source"]["alarm"])
        assert alarm["diagnosis"] == ["disconnected"]
        assert "no broker serves 4 of 4 partitions" in alarm["instructions"][0]
        topic.cluster.call_mock_function("broker_set_up", -1)
        topic.produce_messages(messages[40:80])
        wait_until(lambda: monitor.view["source"]["rows"] == 2000)
        assert not monitor.view["source"]["active"]
        assert monitor.view["source"]["alarms"] == 1
