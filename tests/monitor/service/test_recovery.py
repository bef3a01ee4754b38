"""Recovery from kills, signals, full disks and log rotation, and rejection of mismatched state directories."""

import errno
import os
import random
import shutil
import signal
import threading
import time
import zipfile
from pathlib import Path

import polars as pl
import pytest

from tests.monitor.service.harness import (
    BATCH_SIZE,
    append_rows,
    generate_events,
    parse_json_lines,
    spawn_monitor,
    wait_until,
)
from tymbal.core import stored

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"
PIPE_CAPACITY_BYTES = 1 << 16


class MonitorRunner:
    """Starts monitor processes on one state directory, and collects their output."""

    def __init__(self, directory):
        self.state = directory / "state"
        self.stdout = directory / "stdout"
        self.stderr = directory / "stderr"
        self.journal = self.state / "journal.jsonl"

    def start_process(self, *arguments, **options):
        options = {"stdout_path": self.stdout, "stderr_path": self.stderr} | options
        return spawn_monitor(*arguments, "--json", "--state", self.state, **options)

    def get_journal_size(self):
        return self.journal.stat().st_size if self.journal.exists() else 0

    def kill_after_next_write(self, process, rng):
        """Kill the process group at a random time after it writes to the journal. Return whether it was running."""
        previous_size = self.get_journal_size()
        wait_until(lambda: self.get_journal_size() > previous_size or not process.is_alive())
        time.sleep(rng.uniform(0, 0.03))
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        return process.exitcode == -signal.SIGKILL

    def run_to_completion(self, *arguments, **options):
        process = self.start_process(*arguments, **options)
        process.join(120)
        assert process.exitcode == 0, self.stderr.read_text()


@pytest.fixture
def runner(tmp_path):
    return MonitorRunner(tmp_path)


def read_ranges(directory):
    return pl.read_csv(directory / "run-1.csv").drop("judged_from", "judged_until", "start_utc", "end_utc").rows()


@pytest.mark.parametrize("source_type", ["table", "directory of words"])
def test_monitor_writes_same_journal_output_and_ranges_after_random_sigkills(
    tymbal, runner, request, tmp_path, source_type
):
    if source_type == "table":
        arguments = (request.getfixturevalue("calibration"), request.getfixturevalue("table"))
        kill_count = 6
    else:
        (tmp_path / "data").mkdir()
        for index in range(4):
            request.getfixturevalue("words")[index * 9000 : (index + 1) * 9000].tofile(
                tmp_path / "data" / f"{index}.dat"
            )
        arguments = (request.getfixturevalue("raw_calibration"), tmp_path / "data")
        kill_count = 2
    expected_output = tymbal("monitor", *arguments, "--json", "--runs", tmp_path).out
    rng = random.Random(0)
    assert (
        sum(runner.kill_after_next_write(runner.start_process(*arguments), rng) for _ in range(kill_count))
        >= kill_count / 2
    )
    runner.run_to_completion(*arguments)
    assert runner.journal.read_text() == expected_output
    assert runner.stdout.read_text() == expected_output
    assert read_ranges(runner.state / "runs") == read_ranges(tmp_path)


def test_monitor_loses_no_pipe_data_after_sigkill(tymbal, runner, calibration, table, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = os.open(tmp_path / "pipe", os.O_RDWR)
    data = table.read_bytes()
    rng = random.Random(0)
    for index in range(3):
        os.write(writer, data[index * 20_001 : (index + 1) * 20_001])
        process = runner.start_process(calibration, "-", stdin_path=tmp_path / "pipe")
        assert runner.kill_after_next_write(process, rng)
    process = runner.start_process(calibration, "-", stdin_path=tmp_path / "pipe")
    with os.fdopen(os.dup(writer), "wb") as pipe:
        pipe.write(data[3 * 20_001 :])
    wait_until(lambda: runner.get_journal_size() > 50_000)
    os.close(writer)
    process.join(120)
    assert runner.stdout.read_text() == tymbal("monitor", calibration, table, "--json").out


def test_monitor_prints_each_line_once_after_sigkill(tymbal, runner, calibration, table, tmp_path):
    os.mkfifo(tmp_path / "lines")
    printed_output = ""
    for _ in range(3):
        process = runner.start_process(calibration, table, stdout_path=tmp_path / "lines")
        with (tmp_path / "lines").open() as pipe:
            printed_output += pipe.readline()
            process.kill()
            printed_output += pipe.read()
        process.join()
    runner.run_to_completion(calibration, table)
    assert printed_output + runner.stdout.read_text() == tymbal("monitor", calibration, table, "--json").out


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_monitor_locks_state_and_stops_cleanly_on_signal(tymbal, runner, calibration, table, signal_number):
    process = runner.start_process(calibration, table, "--follow")
    wait_until(runner.get_journal_size)
    second_result = tymbal("monitor", calibration, table, "--state", runner.state)
    assert (second_result.status, "another monitor is using this state" in second_result.err) == (2, True)
    os.killpg(process.pid, signal_number)
    process.join(60)
    assert (process.exitcode, runner.stdout.read_text()) == (0, runner.journal.read_text())
    assert "Stopped. Batches:" in runner.stderr.read_text()
    remaining_output = tymbal("monitor", calibration, table, "--json", "--state", runner.state).out
    assert runner.stdout.read_text() + remaining_output == tymbal("monitor", calibration, table, "--json").out


def test_replay_stops_on_full_disk_and_resumes(tymbal, runner, calibration, tmp_path):
    generate_events(30_000, 3).write_parquet(source := tmp_path / "events.parquet")
    expected_output = tymbal("monitor", calibration, source, "--json").out
    process = runner.start_process(calibration, source, max_file_size=len(expected_output) // 2)
    process.join(120)
    assert (process.exitcode, "Traceback" in runner.stderr.read_text()) == (1, False)
    assert "will resume from its last checkpoint" in runner.stderr.read_text()
    assert (
        runner.stdout.read_text() + tymbal("monitor", calibration, source, "--json", "--state", runner.state).out
        == expected_output
    )


def test_live_monitor_is_suspended_while_disk_is_full(start_monitor, monkeypatch):
    disk_full = threading.Event()
    save = stored.save

    def save_unless_disk_full(*arguments):
        if disk_full.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        save(*arguments)

    monkeypatch.setattr(stored, "save", save_unless_disk_full)
    monitor = start_monitor()
    disk_full.set()
    monitor.feed_events(generate_events(500, 3))
    assert "No space left" in wait_until(lambda: monitor.view["trouble"])
    assert "tymbal_held_up 1.0" in monitor.send_request("metrics")[1]
    assert "Nothing can be changed now" in monitor.send_rejected_control("stop")
    assert not monitor.journal
    disk_full.clear()
    monitor.feed_events(generate_events(500, 4, 5))
    wait_until(lambda: len(monitor.journal) == 20)
    assert ([line["batch"] for line in monitor.journal], monitor.view["trouble"]) == (list(range(20)), "")


def test_monitor_rejects_mismatched_state_without_modifying_it(tymbal, calibration, shifted_calibration, tmp_path):
    state = tmp_path / "state"
    source = tmp_path / "a.csv"
    generate_events(500, 3).write_csv(source)
    generate_events(600, 4).write_csv(tmp_path / "b.csv")
    assert tymbal("monitor", calibration, source, "--state", state).status == 0

    def run_rejected_command(*arguments):
        previous_contents = {path: path.read_bytes() for path in state.rglob("*.*")}
        result = tymbal("monitor", *arguments, "--state", state)
        assert (result.status, {path: path.read_bytes() for path in state.rglob("*.*")}) == (2, previous_contents)
        return result.err

    assert "belongs to another calibration" in run_rejected_command(shifted_calibration, source)
    assert "is not the file 'a.csv'" in run_rejected_command(calibration, tmp_path / "b.csv")
    os.truncate(state / "journal.jsonl", 100)
    assert "Move the file away" in run_rejected_command(calibration, source)
    os.truncate(state / "checkpoint.tymbal", 1000)
    assert "checkpoint.tymbal: cannot be read" in run_rejected_command(calibration, source)


def test_monitor_starts_new_journal_after_deletion(tymbal, calibration, tmp_path):
    arguments = ("monitor", calibration, tmp_path / "a.csv", "--json", "--state", tmp_path / "state")
    generate_events(1000, 3)[:500].write_csv(tmp_path / "a.csv")
    first_output = tymbal(*arguments).out
    (tmp_path / "state/journal.jsonl").unlink()
    generate_events(1000, 3).write_csv(tmp_path / "a.csv")
    second_output = tymbal(*arguments).out
    assert [line["batch"] for line in parse_json_lines(first_output + second_output)] == list(range(20))
    assert (tmp_path / "state/journal.jsonl").read_text() == second_output


def copy_and_truncate(path, rotated_path):
    shutil.copy(path, rotated_path)
    os.truncate(path, 0)


@pytest.mark.parametrize("rotate_file", [Path.rename, copy_and_truncate])
@pytest.mark.parametrize("batches_before_kill", [0, 10])
def test_journal_rotation_under_live_monitor_loses_no_batch(
    tymbal, runner, calibration, tmp_path, rotate_file, batches_before_kill
):
    source = tmp_path / "events.csv"
    events = generate_events(1500, 3)
    rotated_path = runner.state / "journal.jsonl.1"
    append_rows(source, events[:500])
    process = runner.start_process(calibration, source, "--follow")
    wait_until(lambda: runner.get_journal_size() and runner.journal.read_text().count("\n") == 10)
    if not batches_before_kill:
        wait_until(lambda: runner.stdout.read_text().count("\n") == 10)
    rotate_file(runner.journal, rotated_path)
    next_row = 500 + BATCH_SIZE * batches_before_kill
    append_rows(source, events[500:next_row])
    wait_until(lambda: runner.stdout.read_text().count("\n") == 10 + batches_before_kill)
    process.kill()
    process.join()
    append_rows(source, events[next_row:])
    runner.run_to_completion(calibration, source)
    expected_output = tymbal("monitor", calibration, source, "--json").out
    assert rotated_path.read_text() + runner.journal.read_text() == expected_output
    assert runner.stdout.read_text() == expected_output


def test_journal_truncation_loses_no_output_of_a_stalled_reader(tymbal, runner, calibration, tmp_path):
    source = tmp_path / "events.csv"
    append_rows(source, generate_events(20_000, 3))
    expected_output = tymbal("monitor", calibration, source, "--json").out
    assert len(expected_output) > 2 * PIPE_CAPACITY_BYTES
    os.mkfifo(tmp_path / "output")
    process = runner.start_process(calibration, source, "--follow", stdout_path=tmp_path / "output")
    with (tmp_path / "output").open() as pipe:
        wait_until(lambda: runner.get_journal_size() == len(expected_output))
        os.truncate(runner.journal, 0)
        assert pipe.read(len(expected_output)) == expected_output
        process.terminate()
        process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("name", ["printed", "spool", "journal.jsonl", "log.jsonl", "checkpoint.tymbal"])
@pytest.mark.parametrize("content", ["my note\n", "x", "a longer list of printed plots\n"])
def test_monitor_rejects_state_directory_with_unrelated_file(tymbal, calibration, table, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    result = tymbal("monitor", calibration, table, "--json", "--state", tmp_path)
    assert result.status == 2
    assert f"{tmp_path / name}: " in result.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


@pytest.mark.parametrize("name", ["printed", "spool", "runs/run-1.csv"])
def test_monitor_rejects_unrelated_file_added_to_existing_state(tymbal, calibration, table, tmp_path, name):
    assert tymbal("monitor", calibration, table, "--state", tmp_path).status == 0
    (tmp_path / name).write_text("a,b\n1,2\n")
    result = tymbal("monitor", calibration, table, "--json", "--state", tmp_path)
    assert result.status == 2
    assert f"{tmp_path / name}: " in result.err
    assert (tmp_path / name).read_text() == "a,b\n1,2\n"


def test_default_run_name_avoids_existing_files(tymbal, calibration, table, tmp_path):
    for name in ("run-1.csv", "run-2+2.csv"):
        (tmp_path / name).write_text("notes")
    assert tymbal("monitor", calibration, table, "--runs", tmp_path).status == 0
    assert [path.name for path in tmp_path.iterdir() if path.read_text() != "notes"] == ["run-3.csv"]


def test_live_monitor_is_suspended_until_unrelated_range_file_is_removed(start_monitor):
    monitor = start_monitor()
    path = monitor.state / "runs/run-1.csv"
    path.parent.mkdir()
    path.write_text("a,b\n1,2\n")
    monitor.feed_events(generate_events(200, 3))
    assert str(path) in wait_until(lambda: monitor.view["trouble"])
    assert path.read_text() == "a,b\n1,2\n"
    path.unlink()
    wait_until(lambda: not monitor.view["trouble"])
    assert pl.read_csv(path)["quality"].to_list() == ["good", "good"]


@pytest.mark.parametrize(
    ("source_name", "calibration_path", "expected_ranges"),
    [
        # Chamber 0 has a masked channel, which only its new range can list.
        (
            "run.dat",
            STORED_DIRECTORY / "calibration-1.tymbal",
            [(0, "good", 1, 1), (0, "good", 3, 5), (1, "bad", 0, 6)],
        ),
        ("table/events.csv", "table/calibration.tymbal", [(0, "good", 0, 22), (1, "good", 1, 7), (1, "bad", 9, 23)]),
    ],
    ids=["raw", "table"],
)
def test_monitor_resumes_released_state_with_same_results(
    tymbal, tmp_path, source_name, calibration_path, expected_ranges
):
    """The archive has released-format states saved within a word or row, and the expected journals."""
    with zipfile.ZipFile(STORED_DIRECTORY / "monitor-state-2.zip") as archive:
        archive.extractall(tmp_path)
    source = tmp_path / source_name
    journal = source.parent / "state/journal.jsonl"
    previous_journal = journal.read_text()
    result = tymbal("monitor", tmp_path / calibration_path, source, "--json", "--state", journal.parent)
    assert result.status == 0, result.err
    assert previous_journal + result.out == journal.read_text()
    expected_records = parse_json_lines((source.parent / "resumed.jsonl").read_text())
    for record, expected in zip(parse_json_lines(journal.read_text()), expected_records, strict=True):
        # The statistics use float32 matrix products, whose rounding depends on the processor.
        approximate_fields = {key: pytest.approx(expected[key], rel=1e-2) for key in ("t", "p_value", "z", "evidence")}
        assert record == expected | approximate_fields
    ranges = pl.read_csv(journal.parent / "runs/stored.csv")
    assert ranges["chamber", "quality", "first_batch", "last_batch"].rows() == expected_ranges
    assert "Alarms: 1. Corrupt words or lines: 0." in result.err
