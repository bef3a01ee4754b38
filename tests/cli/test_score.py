"""`tymbal score` and `tymbal evaluate`."""

import subprocess
import sys

import h5py
import numpy as np
import polars as pl
import pytest

from tymbal.circuit import UNUSED, Circuit


def create_counting_circuit(shape, **fields):
    """Create a circuit for inputs of `shape` whose score is half the number of inputs that are 5 or more."""
    input_count = int(np.prod(shape))
    return Circuit(
        input_shape=shape,
        input_bits=10,
        compare_input=np.arange(input_count),
        compare_threshold=np.full(input_count, 5),
        gate_inputs=np.full((0, 6), UNUSED),
        gate_table=np.zeros(0, np.uint64),
        sum_nodes=np.arange(input_count),
        sum_weights=np.ones(input_count, int),
        sum_shift=0,
        output_table=np.arange(input_count + 1),
        fraction_bits=1,
        **fields,
    )


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Write model.tymbal and images.npy to a temporary working directory, and return the images."""
    monkeypatch.chdir(tmp_path)
    create_counting_circuit((18, 14)).save("model.tymbal")
    images = np.random.default_rng(0).integers(0, 10, (70, 18, 14))
    np.save("images.npy", images)
    return images


def test_score_is_independent_of_format_and_block_size(tymbal, images, monkeypatch):
    monkeypatch.setattr("tymbal.operations.inputs._BLOCK_VALUE_COUNT", 252 * 16)
    np.save("channel.npy", images[..., None].astype(">f4"))
    with h5py.File("images.h5", "w") as file:
        file["CaloRegions"] = images
    with h5py.File("lower_case.h5", "w") as file:
        file.update(caloRegions=images, event=np.arange(70))
    for name in ("images.npy", "channel.npy", "images.h5", "lower_case.h5"):
        assert tymbal("score", "model.tymbal", name, "-o", "scores.npy", "--json").json == {"events": 70}
        np.testing.assert_array_equal(np.load("scores.npy"), (images >= 5).sum(axis=(1, 2)) / 2, strict=True)


def test_score_matches_table_columns_by_name(tymbal, images, tmp_path):
    create_counting_circuit((2,), columns=("a", "b")).save("table.tymbal")
    (tmp_path / "rows.csv").write_text("B;other;A\n9;9;0\n5;9;5\n0;9;4\n")
    assert "excludes other" in tymbal("score", "table.tymbal", "rows.csv", "-o", "scores.csv").err
    assert pl.read_csv("scores.csv")["score"].to_list() == [0.5, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("model.tymbal", "negative.npy", "-o", "out.npy"), "negative.npy: event 0 has -1"),
        (("model.tymbal", "transposed.npy", "-o", "out.npy"), "Transpose"),
        (("model.tymbal", "absent.npy", "-o", "out.npy"), "absent.npy: no such file"),
        (("images.npy", "model.tymbal", "-o", "out.npy"), "images.npy: is not a file that tymbal wrote"),
        (("model.tymbal", "images.npy", "-o", "images.npy"), "also an input"),
        (("model.tymbal", "table.h5:rows", "-o", "table.h5"), "also an input"),
        (("model.tymbal", "images.npy", "-o", "negative.npy"), "negative.npy: holds other data"),
        (("model.tymbal", "images.npy", "-o", "table.h5"), "table.h5: holds other data"),
        (("model.tymbal", "images.npy", "-o", "out.xlsx"), "scores are written as"),
    ],
)
def test_score_rejects_bad_input_and_writes_nothing(tymbal, images, tmp_path, arguments, cause):
    np.save("negative.npy", -np.ones_like(images))
    np.save("transposed.npy", images.transpose(0, 2, 1))
    with h5py.File("table.h5", "w") as file:
        file["rows"] = images.reshape(70, -1)
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = tymbal("score", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


@pytest.mark.parametrize(
    ("arguments", "unused_module"),
    [(["--help"], "numpy"), (["score", "model.tymbal", "images.npy", "-o", "scores.npy"], "torch")],
)
def test_command_does_not_import_unused_library(images, arguments, unused_module):
    command = [sys.executable, "-X", "importtime", "-c", "from tymbal.cli.main import main; main()", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported_modules = {line.split()[-1] for line in lines}
    assert "typer" in imported_modules
    assert unused_module not in imported_modules


def test_evaluate_reports_auc_and_working_points(tymbal, images):
    np.save("background.npy", np.arange(28_610.0))
    np.save("signal.npy", np.arange(28_510.0, 28_710.0)[:, None])
    result = tymbal("evaluate", "background.npy", "signal.npy", "--rate", 20, "--rate", 1, "--json").json
    assert result["auc"] == pytest.approx(1 - 25 / 28_610)
    working_points = [
        (point["rate_khz"], point["threshold"], point["efficiency"]) for point in result["working_points"]
    ]
    assert working_points == [(20, 28_589, 0.6), (1, 28_608, None)]
    assert "fewer than 10" in tymbal("evaluate", "background.npy", "signal.npy").out
    assert tymbal("evaluate", "background.npy", "images.npy").status == 2


def test_evaluate_prints_threshold_at_full_precision(tymbal, images):
    scores = 100 + np.arange(2861) // 2 / 256
    np.save("scores.npy", scores)
    for event_count in range(11, 19, 2):
        line = tymbal("evaluate", "scores.npy", "scores.npy", "--rate", 10 * event_count).out
        assert (scores > float(line.partition("score > ")[2].partition(". ")[0])).sum() == event_count


def test_evaluate_finds_scores_beside_other_datasets(tymbal, images):
    with h5py.File("both.h5", "w") as file:
        file.update(CaloRegions=images, score=np.arange(70.0))
    assert tymbal("evaluate", "both.h5", "both.h5", "--json").json["signal_events"] == 70


def test_score_excludes_identifiers_for_circuit_without_column_names(tymbal, images, tmp_path):
    create_counting_circuit((2,)).save("table.tymbal")
    (tmp_path / "rows.csv").write_text("event,a,b\n7,9,0\n8,5,5\n9,0,4\n")
    arguments = "score", "table.tymbal", "rows.csv", "-o", "scores.npy"
    assert "excludes event" in tymbal(*arguments).err
    assert np.load("scores.npy").tolist() == [0.5, 1, 0]
    assert tymbal(*arguments, "--columns", "event, a").status == 0
    assert np.load("scores.npy").tolist() == [1, 1, 0.5]
