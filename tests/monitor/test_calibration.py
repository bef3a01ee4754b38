"""Stored calibrations and states: those of earlier releases, and well-formed files with corrupt content."""

import copy
import json
import os
import random
import shutil
import zipfile

import numpy as np
import polars as pl
import pytest

from tests.monitor.samples import (
    STORED_DIRECTORY,
    build_drift_batch,
    generate_normal_table,
    judge_chunks,
    simulate_cached_run,
)
from tymbal.core import stored
from tymbal.core.errors import InputError
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge

FUZZ_CASE_COUNT = int(os.environ.get("TYMBAL_FUZZ_CASES", "60"))
STORED_CALIBRATION = STORED_DIRECTORY / "calibration-1.tymbal"
CORRUPT_VALUES = (None, 0, -1, 1, 3, 10**12, 10**30, 1e-300, np.nan, np.inf, "", "x", True, [], {}, [0], [[1]])
ARRAY_MUTATIONS = (
    lambda array: array[:0],
    lambda array: array[:1],
    lambda array: array[..., :-1],
    lambda array: array[None],
    lambda array: array.T,
    lambda array: array.astype(np.int8),
    lambda array: np.zeros_like(array),
    lambda array: np.full(array.shape, -1).astype(array.dtype),
    lambda array: np.full(array.shape, np.nan, np.float32),
    lambda array: np.full(array.shape, np.inf, np.float32),
)


def iterate_entries(container):
    """Yield (container, key) for every entry of the nested dictionaries and lists in `container`."""
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from iterate_entries(container[key])


def write_mutated_copy(content, path, rng):
    """Write the stored file `content` to `path`, with one value, entry or array changed at random."""
    meta, arrays = copy.deepcopy(content.meta), dict(content.arrays)
    container, key = rng.choice(list(iterate_entries(meta if rng.random() < 0.6 else arrays)))
    if rng.random() < 0.15:
        del container[key]
    elif container is arrays:
        with np.errstate(invalid="ignore"):
            arrays[key] = np.zeros(2) if arrays[key].dtype.names else rng.choice(ARRAY_MUTATIONS)(arrays[key])
    else:
        container[key] = rng.choice(CORRUPT_VALUES)
    stored.save(path, content.kind, content.version, meta, arrays)


def read_stored_words():
    """Read the first 6,000 words of the raw run in the stored monitor state."""
    with zipfile.ZipFile(STORED_DIRECTORY / "monitor-state-2.zip") as archive:
        return np.frombuffer(archive.read("run.dat"), np.uint64, 6000)


def generate_grouped_table(row_count, shift=0.0):
    return generate_normal_table(row_count, shift).with_columns(chamber=np.arange(row_count) % 2)


def test_format_1_calibration_gives_recorded_verdicts():
    """The stored calibration was made from simulated runs, and is never written again."""
    calibration = load(STORED_CALIBRATION)
    expected = pl.read_csv(STORED_DIRECTORY / "calibration-1.csv")
    # The input is the calibration's stored events, so it is independent of the simulator and of random streams.
    values = np.vstack([calibration.arrays[name] for name in ("reference.1", "example.0.0")])
    verdicts = Judge(calibration).feed(pl.DataFrame(values, calibration.columns).with_columns(chamber=0))
    assert calibration.identity == "f47da2b683a53ffc"
    assert [verdict.t for verdict in verdicts] == pytest.approx(expected["t"].to_list(), rel=0.01)
    assert [verdict.z for verdict in verdicts] == pytest.approx(expected["z"].to_list(), abs=0.05)
    assert [" ".join(verdict.diagnosis) or None for verdict in verdicts] == expected["diagnosis"].to_list()


def test_judge_rejects_batch_of_another_geometry():
    with pytest.raises(InputError, match="other numbers of chambers"):
        Judge(load(STORED_CALIBRATION)).feed(build_drift_batch(simulate_cached_run(1, 0).hits))


def test_copy_of_format_1_calibration_keeps_identity(tmp_path):
    """The monitor saves a copy in its state directory, and the checkpoint refers to it by identity."""
    calibration = load(STORED_CALIBRATION)
    calibration.save(tmp_path / "copy.tymbal")
    assert load(tmp_path / "copy.tymbal").identity == calibration.identity


@pytest.mark.parametrize("source_kind", ["raw", "table"])
def test_corrupt_calibration_is_rejected_or_gives_finite_verdicts(tmp_path, source_kind):
    if source_kind == "raw":
        calibration = load(STORED_CALIBRATION)
        events = pl.DataFrame(calibration.arrays["example.0.0"], calibration.columns)
        events = events.with_columns(chamber=0, t0_ticks=pl.int_range(pl.len()) * 5_000_000)
    else:
        calibration = calibrate([generate_grouped_table(600)], {"high": [generate_grouped_table(200, 2)]})
        events = generate_grouped_table(400, 2)
    path = tmp_path / "corrupt.tymbal"
    calibration.save(path)
    content = stored.load(path, "calibration", 2)
    rng = random.Random(0)
    rejection_count = 0
    for _ in range(FUZZ_CASE_COUNT):
        write_mutated_copy(content, path, rng)
        try:
            verdicts = judge_chunks(load(path), events)
        except InputError:
            rejection_count += 1
        else:
            json.dumps([verdict.to_record() for verdict in verdicts], allow_nan=False)
    assert FUZZ_CASE_COUNT / 2 < rejection_count < FUZZ_CASE_COUNT


def test_monitor_rejects_corrupt_checkpoint_or_prints_same_output(tymbal, tmp_path):
    words = read_stored_words()
    run_path, state_directory = tmp_path / "run.dat", tmp_path / "state"
    words[:3000].tofile(run_path)
    arguments = "monitor", STORED_CALIBRATION, run_path, "--state", state_directory
    assert tymbal(*arguments).status == 0
    words.tofile(run_path)
    content = stored.load(state_directory / "checkpoint.tymbal", "monitor state", 99)
    shutil.copytree(state_directory, tmp_path / "backup")
    expected_output = tymbal(*arguments).out
    rng = random.Random(0)
    for _ in range(FUZZ_CASE_COUNT // 2):
        shutil.copytree(tmp_path / "backup", state_directory, dirs_exist_ok=True)
        write_mutated_copy(content, state_directory / "checkpoint.tymbal", rng)
        result = tymbal(*arguments)
        assert (result.status, result.out) in ((2, ""), (0, expected_output))


def test_monitor_prints_entire_new_journal_despite_stale_offset_file(tymbal, tmp_path):
    read_stored_words().tofile(tmp_path / "run.dat")
    arguments = "monitor", STORED_CALIBRATION, tmp_path / "run.dat", "--json", "--state", tmp_path / "state"
    first_output = tymbal(*arguments).out
    for name in ("checkpoint.tymbal", "journal.jsonl", "log.jsonl", "runs/run-1.csv"):
        (tmp_path / "state" / name).unlink()
    assert tymbal(*arguments).out == first_output != ""
