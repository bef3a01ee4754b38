import json

import numpy as np
import pytest
from alkaid.types import CombLogic

from tymbal.core.errors import InputError
from tymbal.qnn.labelled import read_dataset_splits
from tymbal.qnn.settings import DenseNetworkSettings

SETTINGS = {"hidden": [12, 8], "input_signed": True, "input_shift": 3, "epochs": 20, "batch_size": 64}


def generate_labelled_rows(rng, row_count):
    """Generate arrays with two labels, and the true labels. The second is mostly masked, and wrong where it is."""
    rows = rng.integers(-16, 16, (row_count, 6))
    true_labels = np.stack([rows[:, 0] > rows[:, 1], np.abs(rows[:, 2]) > 7], axis=1)
    weights = np.stack([np.ones(row_count), rng.random(row_count) < 0.4], axis=1)
    return {"x": rows, "y": np.where(weights > 0, true_labels, ~true_labels), "w": weights}, true_labels


def compute_integer_logits(path, rows):
    """Evaluate the integer layers in the file `path` on `rows`, with NumPy."""
    with np.load(path) as network:
        last_index = network["layers"] - 1
        for index in range(last_index):
            rows = (rows @ network[f"weights_{index}"] + network[f"bias_{index}"]) >> network[f"shift_{index}"]
            rows = rows.clip(0, network[f"high_{index}"])
        return (rows @ network[f"weights_{last_index}"] + network[f"bias_{last_index}"]) / 2 ** network[
            f"shift_{last_index}"
        ]


@pytest.fixture(scope="module")
def output_directory(run_in_environment, tmp_path_factory):
    """Run the subcommand `dense` on every case, and return the directory of its outputs."""
    output_directory = tmp_path_factory.mktemp("dense")
    rng = np.random.default_rng(1)
    validation_arrays = {f"{name}_validation": array for name, array in generate_labelled_rows(rng, 1000)[0].items()}
    np.savez(output_directory / "data.npz", **generate_labelled_rows(rng, 6000)[0], **validation_arrays)
    fully_pruned_settings = {"hidden": [4], "input_signed": True, "sparsity": 1, "epochs": 1}
    script = f"""
        import numpy as np
        from tymbal.qnn.command import main
        half_pruned, fully_pruned = {json.dumps(SETTINGS)!r}, {json.dumps(fully_pruned_settings)!r}
        arguments = ["--network", "data.npz", half_pruned, "half_pruned"]
        arguments += ["--network", "data.npz", fully_pruned, "fully_pruned"]
        assert not main(["dense", *arguments, "--target", '{{"clock_ns":25}}'])

        pretrained = {{**np.load("data.npz"), **np.load("half_pruned/network.npz")}}
        np.savez("pretrained.npz", **{{**pretrained, "y": ~pretrained["y"]}})
        assert not main(["dense", "--network", "pretrained.npz", half_pruned, "pretrained"])
        assert main(["dense", "--network", "pretrained.npz", fully_pruned, "reshaped"]) == 2
        np.savez("wide.npz", **{{**pretrained, "weights_1": 64 * pretrained["weights_1"]}})
        assert main(["dense", "--network", "wide.npz", half_pruned, "wide"]) == 2
    """
    run_in_environment("qkeras", output_directory, script=script)
    return output_directory


def test_dense_network_learns_unmasked_labels(output_directory):
    arrays, true_labels = generate_labelled_rows(np.random.default_rng(2), 2000)
    is_correct = (compute_integer_logits(output_directory / "half_pruned/network.npz", arrays["x"]) > 0) == true_labels
    assert is_correct.mean(axis=0).min() > 0.95


@pytest.mark.parametrize("name", ["half_pruned", "fully_pruned"])
def test_dense_integer_arithmetic_equals_keras_and_logic(output_directory, name):
    with np.load(output_directory / name / "vectors.npz") as vectors:
        assert {-16, 15} <= set(vectors["inputs"].ravel())
        np.testing.assert_array_equal(
            compute_integer_logits(output_directory / name / "network.npz", vectors["inputs"]), vectors["outputs"]
        )
    test_rows = np.random.default_rng(3).integers(-16, 16, (20000, 6))
    logic = CombLogic.load(output_directory / name / "alir.json.gz")
    np.testing.assert_array_equal(
        logic.predict(test_rows.astype(float)),
        compute_integer_logits(output_directory / name / "network.npz", test_rows),
    )


@pytest.mark.parametrize(("name", "layer_count", "sparsity"), [("half_pruned", 3, 0.5), ("fully_pruned", 2, 1)])
def test_dense_network_prunes_every_layer(output_directory, name, layer_count, sparsity):
    with np.load(output_directory / name / "network.npz") as network:
        assert min((network[f"weights_{index}"] == 0).mean() for index in range(layer_count)) >= sparsity


def test_dense_converts_pretrained_layers_only_if_they_fit(output_directory):
    for file in ("network.npz", "vectors.npz"):
        np.testing.assert_equal(
            dict(np.load(output_directory / "pretrained" / file)),
            dict(np.load(output_directory / "half_pruned" / file)),
        )
    assert not (output_directory / "wide").exists()


def test_dense_project_has_target_clock_and_interval_1(output_directory):
    project_directory = output_directory / "half_pruned/hls4ml"
    assert "set clock_period 25" in (project_directory / "project.tcl").read_text()
    assert 'set backend "vitis"' in (project_directory / "project.tcl").read_text()
    assert "#pragma HLS PIPELINE" in (project_directory / "firmware/network.cpp").read_text()
    assert "reuse_factor = 2" not in (project_directory / "firmware/parameters.h").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"x": np.full((4, 3), 32)}, "integers from 0 to 31"),
        ({"x": np.full((4, 3), 0.5)}, "integers from 0 to 31"),
        ({"y": np.full((4, 2), 2)}, "other than 0 and 1"),
        ({"y": np.ones((3, 2))}, "have shapes"),
        ({"w": np.zeros((4, 2))}, "all zero"),
        ({"x_validation": np.ones((4, 5), int)}, "differ in width"),
        ({"x": np.array([[{}]])}, "cannot be read"),
    ],
)
def test_read_dataset_splits_rejects_invalid_arrays(tmp_path, overrides, message):
    rows, labels = np.ones((4, 3), int), np.ones((4, 2))
    np.savez(
        tmp_path / "data.npz", **{"x": rows, "y": labels, "x_validation": rows, "y_validation": labels, **overrides}
    )
    with pytest.raises(InputError, match=message):
        read_dataset_splits(tmp_path / "data.npz", DenseNetworkSettings())
