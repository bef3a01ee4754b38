import gzip
import os
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.limits import limit_memory
from tests.monitor.samples import generate_normal_table, judge_chunks, select_alarms
from tymbal.core.errors import InputError
from tymbal.drift.simulate.run import simulate_run
from tymbal.monitor.adapters.recording import is_raw_file
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_normal_table(1000).write_csv("good.csv")
    generate_normal_table(500, 1).write_csv("shifted.csv")


def test_saved_calibration_gives_same_verdicts_as_in_memory_calibration(tymbal):
    options = "--fault", "shift=shifted.csv", "--instruction", "shift=Set a=b.", "-o", "cal.tymbal", "--json"
    summary = tymbal("calibrate", "good.csv", *options).json
    assert summary["batch_size"] == 250
    assert summary["batches_between_false_alarms"] == 10 * 1000 / 250
    in_memory_calibration = calibrate(["good.csv"], {"shift": ["shifted.csv"]}, instructions={"shift": "Set a=b."})
    for name in ("good.csv", "shifted.csv"):
        Path(name).unlink()
    verdicts = Judge(load("cal.tymbal")).feed(generate_normal_table(750, 1))
    assert verdicts == Judge(in_memory_calibration).feed(generate_normal_table(750, 1))
    assert verdicts[-1].instructions == ("Set a=b.",)
    assert load("cal.tymbal").identity == in_memory_calibration.identity


def test_calibrate_rejects_false_alarm_rate_unsupported_by_reference(tymbal):
    generate_normal_table(6000).write_parquet("more.parquet")
    arguments = "calibrate", "more.parquet", "--batch-size", 250, "-o", "cal.tymbal"
    assert not tymbal(*arguments).err
    result = tymbal(*arguments, "--false-alarm-batches", 10**8)
    assert result.status == 2
    assert "too small for one false alarm in 100,000,000 batches" in result.err


def test_calibrate_applies_minimum_false_alarm_interval_to_low_rate_data(tymbal):
    times_s = 1.7e9 + 900 * np.arange(24_000)
    table = generate_normal_table(24_000).with_columns(timestamp=times_s)
    table[:4000].write_csv("slow.csv")
    result = tymbal("calibrate", "slow.csv", "-o", "cal.tymbal", "--json")
    assert result.json["batches_between_false_alarms"] == 100
    assert "its floor: one false alarm in 100 batches" in result.err
    assert load("cal.tymbal").false_alarm_description == "one false alarm in 100 batches"
    assert not select_alarms(judge_chunks(load("cal.tymbal"), table[4000:]))


def test_calibrate_reads_directory_of_raw_runs_as_one_reference(tymbal):
    Path("runs").mkdir()
    Path("runs/run_9.dat").write_bytes(simulate_run(5, 0).words.tobytes())
    Path("runs/run_10.dat.gz").write_bytes(gzip.compress(simulate_run(5, 1).words.tobytes()))
    Path("runs/.hidden").write_text("notes")
    summary = tymbal("calibrate", "runs", "-o", "cal.tymbal", "--json").json
    assert summary["live_s"] == pytest.approx(10, abs=0.05)
    assert list(summary["chambers"]) == ["0", "1", "2", "3"]
    batch_count = summary["events"] / summary["batch_size"]
    assert summary["batches_between_false_alarms"] == pytest.approx(10 * batch_count)
    assert load("cal.tymbal").header.false_alarm_batches == pytest.approx(8640 * batch_count, 0.01)


def test_is_raw_file_accepts_real_runs_of_every_format(data):
    assert all(is_raw_file(path) for path in (data / "drift").iterdir() if path.suffix != ".md")


@pytest.mark.parametrize("column_count", [1, 2, 6, 7, 12])
@pytest.mark.parametrize("number_format", ["%.4f", "%d"])
def test_is_raw_file_rejects_table_without_header(column_count, number_format):
    np.savetxt("table.txt", np.random.default_rng(0).poisson(2, (500, column_count)) * 1.01, number_format)
    assert not is_raw_file("table.txt")


def test_calibrate_reads_table_with_non_latin_labels():
    values = np.random.default_rng(0).normal(size=200).round(2)
    pl.DataFrame({"chamber": ["北側検出器", "南側検出器"] * 100, "x": values}).write_csv("good.csv")
    assert calibrate(["good.csv"]).groups == ("北側検出器", "南側検出器")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv: no such file"),
        (["tiny.csv"], "tiny.csv: has 30 events"),
        (["stray.csv"], "column 'x' has the text 'oops'"),
        (["short.csv"], "line 1002 has 1 field"),
        (["total.csv"], "Total"),
        (["book.xlsx"], "is a workbook"),
        (["good.csv", "run.dat"], "one is a raw run and one a table"),
        (["good.csv", "--fault", "shifted.csv"], "NAME=FILE"),
        (["good.csv", "--fault", "unknown=shifted.csv"], "another name"),
        (["good.csv", "--fault", "a=tiny.csv"], "tiny.csv: has under 50 events"),
        (["good.csv", "--fault", "a=run.dat"], "run.dat: is no event table, and has no column 'x'"),
        (["good.csv", "--instruction", "a=Call."], "an instruction is for 'a'"),
        (["good.csv", "--batch-size", "0"], "batch_size is 0"),
        (["good.csv", "--false-alarm-hours", "5"], "has no times"),
        (["good.csv", "--columns", "x,z"], "has no column 'z'"),
        (["good.csv", "--group-by", "module"], "has no column 'module'"),
        (["good.csv", "--group-by", "x"], "has 1000 values"),
        (["good.csv", "--time-column", "x"], "Sort the rows by time"),
        (["run.dat", "--group-by", "layer"], "whose columns are fixed"),
        (["good.csv", "-o", "good.csv"], "is also an input"),
    ],
)
def test_calibrate_rejects_bad_input_and_writes_nothing(tymbal, arguments, message):
    generate_normal_table(30).write_csv("tiny.csv")
    for name, last_line in {"stray.csv": "oops,1\n", "short.csv": "0.5\n", "total.csv": "Total,12.5\n"}.items():
        Path(name).write_text(Path("good.csv").read_text() + last_line)
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        for member in ("[Content_Types].xml", "xl/workbook.xml"):
            workbook.writestr(member, "<?xml version='1.0'?>")
    simulate_run(0.5, 0).words.tofile("run.dat")
    result = tymbal("calibrate", "-o", "cal.tymbal", *arguments)
    assert result.status == 2
    assert message in result.err
    assert not Path("cal.tymbal").exists()


def test_calibrate_exits_130_when_interrupted_on_idle_pipe():
    os.mkfifo("pipe")
    command = [sys.executable, "-m", "tymbal", "calibrate", "pipe", "-o", "cal.tymbal"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        # Opening the pipe returns once the command reads it.
        with Path("pipe").open("wb"):
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        assert "Traceback" not in process.stderr.read()
    assert not Path("cal.tymbal").exists()


def test_calibrate_rejects_numbers_with_thousands_separator():
    values = np.random.default_rng(0).normal(size=200)
    with pytest.raises(InputError, match="column 'charge' has the text '1,5"):
        calibrate([pl.DataFrame({"x": values, "charge": [f"{1550 + value:,.1f}" for value in values]})])


@pytest.mark.parametrize("column_count", [1, 30])
def test_judge_detects_shift_with_constant_or_high_dimensional_reference(column_count):
    values = np.random.default_rng(0).normal(size=(400, column_count)) * (column_count > 1)
    judge = Judge(calibrate([pl.DataFrame(values[:200])], {"high": [pl.DataFrame(values[:100] + 3)]}))
    assert not select_alarms(judge.feed(pl.DataFrame(values[200:300])))
    assert judge.feed(pl.DataFrame(values[300:] + 3))[-1].alarm


@pytest.mark.parametrize("name", ["good.csv", "run.dat"])
def test_calibrate_returns_same_identity_for_pipe_and_file(name):
    simulate_run(3, 0).words.tofile("run.dat")
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[Path(name).read_bytes()], daemon=True).start()
    assert calibrate(["pipe"]).identity == calibrate([name]).identity


def test_calibrate_returns_same_identity_for_split_and_single_table(tymbal):
    """Each file is too short to identify `time` as the time column, or `serial` as a counter."""
    table = generate_normal_table(400).with_columns(time=np.arange(400) / 10, serial=np.arange(400) // 10)
    Path("parts").mkdir()
    for file_index, part in enumerate(table.iter_slices(10)):
        part.write_csv(f"parts/{file_index}.csv")
    for name in ("README.md", "0.csv.md5", "40.csv.part"):
        Path("parts", name).write_text("Not data")
    for _ in range(2):
        result = tymbal("calibrate", "parts", "-o", "parts/a.tymbal")
        assert "skips 0.csv.md5, 40.csv.part, README.md" in result.err
    assert load("parts/a.tymbal").identity == calibrate([table]).identity


def test_calibrate_rejects_batches_that_exceed_memory(tymbal):
    values = np.random.default_rng(0).normal(size=(6400, 100))
    pl.DataFrame(values).with_columns(chamber=np.arange(6400) % 64).write_parquet("wide.parquet")
    with limit_memory(500):
        result = tymbal("calibrate", "wide.parquet", "--batch-size", 100_000, "-o", "cal.tymbal")
    assert result.status == 2
    assert "Lower --batch-size" in result.err
