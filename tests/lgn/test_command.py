import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import polars as pl
import pytest

from tests.lgn.samples import generate_sample
from tymbal.circuit import load
from tymbal.core import stored
from tymbal.hardware.lower import estimate

SMALL_NETWORK_OPTIONS = "--layer", 64, "--levels", 4, "--epochs", 2


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a directory with a training and a validation sample."""
    monkeypatch.chdir(tmp_path)
    for name, seed in (("train", 0), ("validation", 1)):
        inputs, scores = generate_sample(200, seed)
        np.save(f"{name}.npy", inputs)
        np.save(f"{name}_scores.npy", scores)
    return tmp_path


@pytest.mark.parametrize("kind", ["lgn", "clgn"])
def test_distill_reports_error_of_saved_circuit(tymbal, working_directory, kind):
    validation_options = "--validation-inputs", "validation.npy", "--validation-scores", "validation_scores.npy"
    result = tymbal(
        "distill",
        "train.npy",
        "train_scores.npy",
        "-o",
        "m",
        "--kind",
        kind,
        *validation_options,
        *SMALL_NETWORK_OPTIONS,
        "--json",
    ).json
    assert tymbal("score", "m", "validation.npy", "-o", "out.npy").status == 0
    assert result["mae"] == pytest.approx(np.abs(np.load("out.npy") - np.load("validation_scores.npy")).mean())
    assert not (working_directory / "m.checkpoint").exists()


def test_distill_excludes_score_column_from_inputs(tymbal, working_directory):
    first_column, second_column = np.random.default_rng(0).normal(size=(2, 600))
    pl.DataFrame({"a": first_column, "score": np.abs(first_column) - second_column, "b": second_column}).write_csv(
        "table.csv"
    )
    pl.DataFrame({"b": second_column, "other": first_column * second_column, "a": first_column}).write_parquet(
        "reordered.parquet"
    )
    result = tymbal("distill", "table.csv", "table.csv", "-o", "m", "--json").json
    assert load("m").columns == ("a", "b")
    assert result["mae"] < 0.2 * result["constant_mae"]
    tymbal("score", "m", "reordered.parquet", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), load("m")(np.column_stack([first_column, second_column])))


def test_distill_respects_max_luts_and_reports_bound(tymbal, working_directory):
    result = tymbal("distill", "train.npy", "train_scores.npy", "-o", "m", "--max-luts", 60, "--json").json
    assert 0 < result["lut_bound"] == estimate(load("m")).lut <= 60


def test_distill_warns_of_sparse_tail(tymbal, working_directory):
    for name, values in (("bulk", np.arange(6000) / 100), ("outliers", np.arange(1200) + 50)):
        np.save(f"{name}.npy", values)
        np.save(f"{name}_scores.npy", values)
    bulk_arguments = "bulk.npy", "bulk_scores.npy", "-o", "m", "--max-luts", 40
    bulk_outcome = tymbal("distill", *bulk_arguments)
    assert bulk_outcome.status == 0
    assert "a cut at 59.98 keeps 1 background event in 3,000, and passes only 2 " in bulk_outcome.err
    assert "tail" not in tymbal("distill", "outliers.npy", "outliers_scores.npy", *bulk_arguments).err


def test_distill_reads_groups_of_one_hdf5_file_and_keeps_it(tymbal, working_directory):
    first_column, second_column = np.random.default_rng(0).normal(size=(2, 300))
    with h5py.File("both.h5", "w") as file:
        file["events/a"], file["events/b"], file["teacher/score"] = (
            first_column,
            second_column,
            first_column - second_column,
        )
    arguments = "distill", "both.h5:events", "both.h5:teacher", "--kind", "compact", "-o"
    assert tymbal(*arguments, "m").status == 0
    assert load("m").columns == ("a", "b")
    assert "is also an input" in tymbal(*arguments, "both.h5").err


def test_distill_treats_hdf5_images_like_npy(tymbal, working_directory):
    with h5py.File("only.h5", "w") as images_file, h5py.File("both.h5", "w") as combined_file:
        images_file["pixels"], combined_file["pixels"], combined_file["score"] = (
            np.load("train.npy"),
            np.load("train.npy"),
            np.load("train_scores.npy"),
        )
    result = tymbal("distill", "both.h5:pixels", "both.h5", "-o", "m", "--max-luts", 40, "--json").json
    assert result["mae"] < result["constant_mae"]
    assert tymbal("score", "m", "only.h5", "-o", "out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), load("m")(np.load("train.npy")))


@pytest.mark.peer_fault
def test_distill_runs_every_kind_without_gpu(working_directory):
    program = """
import numpy, torch
from tests.lgn.samples import SMALL_LGN, generate_sample
from tymbal.lgn import Student, distill
assert not torch.cuda.is_available()
inputs, scores = generate_sample(2000)
for kind, settings in (("lgn", SMALL_LGN), ("clgn", SMALL_LGN), ("compact", Student(max_luts=60, rounds=2))):
    assert numpy.corrcoef(distill(inputs, scores, kind, settings=settings)(inputs), scores)[0, 1] > 0.5
"""
    environment = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | environment, check=True)


def test_distill_resumes_after_kill_to_same_file(tymbal, working_directory):
    arguments = ["distill", "train.npy", "train_scores.npy", "--kind", "lgn", "--layer", "64", "--levels", "4", "-o"]
    program = "from tymbal.cli.main import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments, "m"], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("epoch 2 "))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (working_directory / "m").exists()
    assert "resuming after epoch" in tymbal(*arguments, "m").err
    assert "resuming" not in tymbal(*arguments, "uninterrupted").err
    assert (working_directory / "m").read_bytes() == (working_directory / "uninterrupted").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.npy -o m", "has no scores"),
        ("train_scores.npy train.npy -o m", "one score per event"),
        ("train.npy train_scores.npy -o train.npy", "is also an input"),
        ("train.npy train_scores.npy -o .", "is a directory"),
        ("train.npy train_scores.npy -o m --validation-inputs validation.npy", "one --validation-scores for each"),
        ("train.npy train_scores.npy -o m --kind forest", "'lgn', 'clgn' or 'compact'"),
        ("train.npy train_scores.npy -o m --kind lgn --layer 1000000000", "layers.0 is 1000000000"),
        ("train.npy train_scores.npy -o m --columns a,b", "no named columns"),
        ("train.npy train_scores.npy -o m --max-luts 5", "max_luts is 5. It must be greater than or equal to 20"),
        ("train.npy train_scores.npy -o m --max-luts 500 --kind lgn", "cannot enforce a LUT limit"),
        ("train.npy train_scores.npy -o m --epochs 3", "Size it with --max-luts"),
        ("train.npy absent.npy -o m", "absent.npy: no such file"),
    ],
)
def test_distill_rejects_invalid_arguments_without_writing(tymbal, working_directory, arguments, message):
    original_files = {path: path.read_bytes() for path in working_directory.iterdir()}
    outcome = tymbal("distill", *arguments.split())
    assert outcome.status == 2
    assert message in outcome.err
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == original_files


@pytest.mark.parametrize("content", ["text", "circuit"])
def test_distill_keeps_other_file_at_checkpoint_path(tymbal, working_directory, content):
    checkpoint = working_directory / "m.checkpoint"
    if content == "text":
        checkpoint.write_text("notes of another program")
    else:
        stored.save(checkpoint, content, 1, {}, {})
    original_bytes = checkpoint.read_bytes()
    outcome = tymbal("distill", "train.npy", "train_scores.npy", "-o", "m", "--kind", "lgn", *SMALL_NETWORK_OPTIONS)
    assert outcome.status == 2
    assert "m.checkpoint: holds" in outcome.err
    assert "would be lost" in outcome.err
    assert checkpoint.read_bytes() == original_bytes
