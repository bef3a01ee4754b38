import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

COLUMNS = {
    "hits": ["chamber", "layer", "wire", "ticks"],
    "stubs": ["chamber", "t0_ns", "x0_mm", "slope", "n_hits", "good"],
    "events": ["chamber", "t_1", "t_2", "t_3", "t_4", "theta"],
}


@pytest.fixture
def run_path(tymbal, tmp_path, monkeypatch):
    """The path of a simulated run of one second, beside its `truth.csv`, in the working directory."""
    monkeypatch.chdir(tmp_path)
    counts = tymbal("drift-simulate", "-o", "run.dat", "--seconds", 1, "--truth", "truth.csv", "--json").json
    assert counts["wire_hits"] * 8 == (tmp_path / "run.dat").stat().st_size
    return tmp_path / "run.dat"


@pytest.mark.parametrize("stage", COLUMNS)
def test_drift_writes_each_stage_in_both_formats_at_any_block_size(tymbal, run_path, stage):
    counts = tymbal("drift", run_path, "--to", stage, "-o", "out.parquet", "--json").json
    result = tymbal("drift", run_path, "--to", stage, "-o", "out.csv", "--block-bytes", 5001)
    table = pl.read_parquet("out.parquet")
    assert table.columns[: len(COLUMNS[stage])] == COLUMNS[stage]
    assert len(table) == counts["wire_hits" if stage == "hits" else stage] > 150
    assert counts["wire_hits"] > counts["stubs"] >= counts["events"]
    assert pl.read_csv("out.csv", schema=table.schema).equals(table)
    assert f"{len(table):,}" in result.out


@pytest.mark.parametrize("method", ["exhaustive", "hybrid"])
def test_drift_stubs_match_the_simulated_truth(tymbal, run_path, method):
    assert (
        tymbal("drift", run_path, "--to", "stubs", "--method", method, "-o", "out.csv", "--json").json["method"]
        == method
    )
    error_ns = pl.read_csv("out.csv")["t0_ns"].to_numpy()[:, None] - pl.read_csv("truth.csv")["t0_ns"].to_numpy()
    assert np.median(np.abs(error_ns).min(axis=1)) < 8


def test_drift_reads_standard_input_with_a_truncated_word(tymbal, run_path):
    word_count = run_path.stat().st_size // 8
    run_path.write_bytes(run_path.read_bytes()[:-3])
    original_descriptor = os.dup(0)
    try:
        with run_path.open("rb") as file:
            os.dup2(file.fileno(), 0)
        result = tymbal("drift", "-", "-o", "out.csv", "--json")
    finally:
        os.dup2(original_descriptor, 0)
        os.close(original_descriptor)
    assert result.json["wire_hits"] == word_count - 1
    assert "is truncated" in result.err


def test_drift_exits_130_on_interrupt_while_a_pipe_is_idle(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    command = [sys.executable, "-m", "tymbal", "drift", pipe_path, "-o", tmp_path / "out.csv"]
    # Opening the write end blocks until the command has finished its imports and opened the read end.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, pipe_path.open("wb"):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(timeout=0.5)
        process.send_signal(signal.SIGINT)
        _, error_output = process.communicate(timeout=20)
    assert process.returncode == 130
    assert "Traceback" not in error_output
    assert list(tmp_path.iterdir()) == [pipe_path]


def test_drift_reports_duplicate_hits(tymbal, run_path):
    assert tymbal("drift", run_path, "-o", "out.csv", "--json").json["duplicate_hits"] == 0
    words = np.fromfile(run_path, "<u8")
    np.concatenate([words[:100].repeat(2), words[100:]]).tofile(run_path)
    result = tymbal("drift", run_path, "-o", "out.csv", "--json")
    assert result.json["duplicate_hits"] == 100
    assert "100 hit words are duplicates" in result.err


def test_drift_applies_the_settings_file_and_an_overriding_option(tymbal, run_path):
    run_path.with_name("slow.yaml").write_text("geometry: {drift_velocity_mm_per_ns: 0.04}\nmethod: firmware\n")
    tymbal("drift-simulate", "-o", "slow.dat", "--seconds", 1, "--velocity", 0.04 * 390 / 21)
    tymbal("drift", "slow.dat", "--settings", "slow.yaml", "--method", "exhaustive", "-o", "out.csv")
    events = pl.read_csv("out.csv").filter(n_hits=4)
    assert len(events) > 100
    assert 460 < events["t_1"].quantile(0.97) < 530


def test_drift_writes_an_empty_table_for_a_run_without_muons(tymbal, run_path):
    run_path.write_bytes(run_path.read_bytes()[:8])
    assert tymbal("drift", run_path, "-o", "out.parquet", "--json").json["events"] == 0
    assert "theta" in pl.read_parquet("out.parquet")


def test_drift_warns_about_a_wrong_scintillator_delay(tymbal, run_path):
    run_path.with_name("late.yaml").write_text("geometry: {scintillator_delay_ns: 600}")
    tymbal("drift-simulate", "-o", run_path, "--seconds", 1, "--scintillator")
    command = ("drift", run_path, "-o", "out.csv", "--time", "scintillator")
    assert "give an event" not in tymbal(*command).err
    assert "scintillator and its delay" in tymbal(*command, "--settings", "late.yaml").err


def test_drift_display_writes_an_svg_figure(tymbal, run_path):
    assert tymbal("drift-display", run_path, "--stub", 3, "-o", "muon.svg", "--json").json["wire_hits"] >= 3
    assert "<svg" in run_path.with_name("muon.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("drift absent.dat -o out.csv", "no such file"),
        ("drift run.dat -o out.xlsx", ".csv or .parquet"),
        ("drift truth.csv -o truth.csv", "also an input"),
        ("drift truth.csv -o out.csv", "truth.csv: "),
        ("drift run.dat -o out.csv --method firmware", "no stub words"),
        ("drift run.dat -o out.csv --time scintillator", "no scintillator hits"),
        ("drift run.dat -o out.csv --block-bytes 0", "block size"),
        ("drift run.dat -o out.csv --settings typo.yaml", "typo.yaml: 'geometry.wire' is not a setting"),
        ("drift run.dat -o out.csv --settings run.dat", "is not plain UTF-8 text"),
        ("drift-display run.dat -o out.png --stub 99999", "no stub 99999"),
        ("drift-simulate -o out.dat --cathode 75", "cathode is 75"),
        ("drift-simulate -o out.dat --seconds 0 --truth out.csv", "above 0"),
        ("drift-simulate -o out.dat --settings truth.csv --truth truth.csv", "also an input"),
        ("drift run.dat --settings truth.csv -o truth.csv", "also an input"),
        ("drift-simulate -o out.dat --seconds 1e5 --threshold 0.1", "over 1,000,000,000"),
        ("drift-simulate -o out.csv", ".dat or .bin"),
        ("drift-simulate -o other.dat --seconds 1", "other.dat: holds other data"),
        ("drift-simulate -o out.dat --seconds 1 --truth other.csv", "other.csv: holds other data"),
        ("drift run.dat -o other.csv", "other.csv: holds other data"),
        ("drift-display run.dat -o other.png", "other.png: "),
    ],
)
def test_drift_commands_reject_invalid_input_and_change_no_file(tymbal, run_path, arguments, message):
    run_path.with_name("typo.yaml").write_text("geometry: {wire: 8}")
    for name in ("other.dat", "other.csv", "other.png"):
        run_path.with_name(name).write_text("voltage,current\n1800,0.2\n")
    original_files = {path: path.read_bytes() for path in run_path.parent.iterdir()}
    result = tymbal(*arguments.split())
    assert result.status == 2
    assert message in result.err
    assert {path: path.read_bytes() for path in run_path.parent.iterdir()} == original_files
