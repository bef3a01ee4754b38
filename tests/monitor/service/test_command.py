"""The `tymbal monitor` command, replaying files, directories and pipes."""

import gzip
import os
import socket
import threading

import numpy as np
import polars as pl
import pytest

from tests.monitor.service.harness import FAULT_NAME, generate_events, parse_json_lines
from tymbal.drift.pipeline import read_run
from tymbal.io.tables import read_table
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge

VERDICT_KEYS = ("batch", "chamber", "events", "t", "p_value", "alarm")


def extract_verdicts(result):
    assert result.status == 0, result.err
    return [tuple(line[key] for key in VERDICT_KEYS) for line in parse_json_lines(result.out)]


def judge_in_one_chunk(calibration, data):
    judge = Judge(load(calibration))
    return [tuple(getattr(verdict, key) for key in VERDICT_KEYS) for verdict in judge.feed(data) + judge.finish()]


@pytest.mark.parametrize("source_type", ["csv", "gzip", "parquet", "directory", "pipe"])
def test_monitor_matches_judge_for_each_source_type(tymbal, calibration, table, tmp_path, source_type):
    frame = read_table(table)
    source = tmp_path / f"events.{source_type}"
    if source_type == "csv":
        source = table
    elif source_type == "gzip":
        source.write_bytes(gzip.compress(table.read_bytes(), 1))
    elif source_type == "parquet":
        frame.write_parquet(source)
    elif source_type == "directory":
        source.mkdir()
        frame[:3333].write_parquet(source / "9.parquet")
        frame[3333:].write_csv(source / "10.csv", separator=";")
        (source / "9a.txt").write_text("Notes of the shift\n")
    else:
        os.mkfifo(source)
        threading.Thread(target=source.write_bytes, args=[table.read_bytes()], daemon=True).start()
    result = tymbal("monitor", calibration, source, "--json")
    assert extract_verdicts(result) == judge_in_one_chunk(calibration, frame)
    assert ("9a.txt" in result.err) == (source_type == "directory")


@pytest.mark.parametrize("labels", [["1", "2", "A"], [1.0, 2.0, 3.0]])
def test_monitor_parses_group_labels_like_the_calibration(tymbal, tmp_path, labels):
    generate_events(900, 0).with_columns(chamber=pl.Series(labels * 300)).write_csv(source := tmp_path / "good.csv")
    tymbal("calibrate", source, "-o", tmp_path / "good.cal")
    assert extract_verdicts(tymbal("monitor", tmp_path / "good.cal", source, "--json")) == judge_in_one_chunk(
        tmp_path / "good.cal", read_table(source)
    )


def test_monitor_counts_and_skips_corrupt_words(tymbal, raw_calibration, words, tmp_path):
    words.tofile(tmp_path / "clean.dat")
    corrupt_words = np.insert(words, np.arange(100, 20_000, 100), np.uint64(2 << 61))
    (tmp_path / "damaged.dat").write_bytes(corrupt_words.tobytes() + b"abc")
    result = tymbal("monitor", raw_calibration, tmp_path / "damaged.dat", "--json")
    assert extract_verdicts(result) == judge_in_one_chunk(raw_calibration, read_run(tmp_path / "clean.dat"))
    assert "Corrupt words or lines: 199." in result.err
    assert "its 3 bytes are ignored" in result.err


def test_monitor_resumes_replay_of_a_grown_file(tymbal, raw_calibration, words, tmp_path):
    arguments = ("monitor", raw_calibration, tmp_path / "run.dat", "--json", "--state", tmp_path / "state")
    verdicts = []
    for end in (100_003, None, None):
        (tmp_path / "run.dat").write_bytes(words.tobytes()[:end])
        verdicts += extract_verdicts(result := tymbal(*arguments))
    assert (result.out, [line[0] for line in verdicts]) == ("", list(range(len(verdicts))))
    assert sum(line[2] for line in verdicts) == len(read_run(tmp_path / "run.dat").tables()[1])
    assert "Corrupt words or lines: 0." in result.err


def test_monitor_prints_verdicts_and_writes_ranges(tymbal, calibration, table, tmp_path):
    result = tymbal("monitor", calibration, table, "--runs", tmp_path, "--run", "591")
    assert f"ALARM: {FAULT_NAME} (x" in result.out
    ranges = pl.read_csv(tmp_path / "591.csv")
    assert ranges.select("chamber", "quality").rows() == [(0, "good"), (1, "good"), (1, "bad"), (1, "good")]
    start_times_s = ranges["start_s"].to_list()
    end_times_s = ranges["end_s"].to_list()
    assert start_times_s[2:] == end_times_s[1:3]
    assert start_times_s[:2] == pytest.approx([0, 0], abs=0.1)
    assert end_times_s[::3] == pytest.approx([100, 100], abs=0.1)
    assert 30 < start_times_s[2] < 40.1
    assert 59.9 < end_times_s[2] < 75


def test_monitor_reports_unknown_groups_and_time_reversals(tymbal, calibration, tmp_path):
    generate_events(400, 0).with_columns(pl.col("chamber") * 7).sort("chamber", "time_s").write_csv(
        tmp_path / "new.csv"
    )
    stderr = tymbal("monitor", calibration, tmp_path / "new.csv").err
    assert "time steps back 1 times. The rate tests need rows in time order" in stderr
    assert "Events of unknown chambers: 200. With no batch: chamber 1." in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CAL absent.csv", "absent.csv: no such file"),
        ("CAL absent.csv --follow", "absent.csv: no such file"),
        ("CAL empty.csv", "empty.csv: the file is empty"),
        ("CAL header.csv", "header.csv: holds no hits or events"),
        ("CAL other.csv", "other.csv: has no column 'x'"),
        ("CAL other.csv --follow", "other.csv: has no column 'x'"),
        ("CAL cut.parquet", "cut.parquet: cannot be read as Parquet"),
        ("CAL table.bin", "table.bin: is a Parquet, NumPy, HDF5 or ROOT table"),
        ("CAL strays.csv", "strays.csv: nothing in it could be judged"),
        ("CAL others", "others: nothing in it could be judged"),
        ("CAL noise.dat", "corrupt words"),
        ("CAL directory", "directory: holds no data files"),
        ("CAL directory --follow --state directory", "directory: is also the source"),
        ("other.csv good.csv", "other.csv: is not a file that tymbal wrote"),
        ("CAL good.csv --state good.csv", "good.csv: is also the source"),
        ("CAL good.csv --state other.csv", "other.csv: is a file"),
        ("CAL good.csv --runs other.csv", "other.csv: is a file"),
        ("CAL good.csv --runs . --run good", "good.csv: exists"),
        ("CAL good.csv --run ../up", "cannot name a run's file"),
        ("CAL good.csv --mask 1,2", "Write CHAMBER,LAYER,WIRE"),
        ("CAL good.csv --mask 1,2,3", "masks need a calibration from raw runs"),
        ("CAL good.csv --silence 0", "silence_s is 0"),
        ("CAL good.csv --allow-host dqm", "Add --port"),
        ("CAL good.csv --port TAKEN", "Use another --port"),
    ],
)
def test_monitor_rejects_bad_input_with_its_cause(tymbal, calibration, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    generate_events(200, 0).write_csv("good.csv")
    generate_events(200, 0).drop("x").write_csv("other.csv")
    generate_events(0, 0).write_csv("header.csv")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "cut.parquet").write_bytes(b"PAR1" * 10)
    (tmp_path / "noise.dat").write_bytes(np.random.default_rng(0).bytes(8000))
    (tmp_path / "directory").mkdir()
    (tmp_path / "others").mkdir()
    generate_events(200, 0).drop("x").write_csv("others/1.csv")
    generate_events(200, 0).write_parquet("table.bin")
    generate_events(200, 0).drop("time_s").with_columns(chamber=7).write_csv("strays.csv")
    with socket.create_server(("127.0.0.1", 0)) as busy_listener:
        placeholders = {"CAL": calibration, "TAKEN": busy_listener.getsockname()[1]}
        result = tymbal("monitor", *(placeholders.get(word, word) for word in arguments.split()), "--json")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
