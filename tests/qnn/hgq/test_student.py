import json

import numpy as np
import pytest

from tymbal.hardware.emit import export_network
from tymbal.hardware.settings import VitisSettings
from tymbal.hardware.synthesis.vendor import prepare_vendor_run
from tymbal.hardware.verify.simulation import simulate_design
from tymbal.qnn.scoring import score_images

SCRIPT = """
    import contextlib, json, pathlib
    import tymbal.qnn.hgq
    import h5py, keras, numpy
    from tymbal.qnn.command import main
    from tymbal.qnn.hgq.training import create_predictor

    def run_student(name, **settings):
        arguments = ["student", "--train", "train.h5", "train.npy", "--validation", "validation.h5", "validation.npy"]
        with open(f"{name}.log", "w") as log, contextlib.redirect_stderr(log):
            print("status", main([*arguments, "-o", name, "--settings", json.dumps(settings)]), file=log)

    for name in ("tables", "trained"):
        run_student(name, epochs=20, epoch_events=None, batch_size=64, beta=3e-4, tables=name == "tables")
        model = keras.saving.load_model(f"{name}/model.keras")
        numpy.save(f"{name}_keras.npy", create_predictor(model)(h5py.File("test.h5")["CaloRegions"][:])[:, 0])

    hidden = model.get_layer("hidden")
    hidden.kernel.assign(0 * hidden.kernel)
    model.save("pruned.keras")
    run_student("pruned", file="pruned.keras")

    code = keras.layers.Lambda(lambda x: (open("ran", "w").close(), x[:, :1])[1])
    keras.Sequential([keras.Input((252,)), code]).save("code.keras")
    pathlib.Path("ran").unlink()
    run_student("code", file="code.keras")
    pathlib.Path("cut.keras").write_bytes(pathlib.Path("pruned.keras").read_bytes()[:5000])
    run_student("cut", file="cut.keras")
    keras.Sequential([keras.Input((252,)), keras.layers.Dense(1, activation="sigmoid")]).save("float.keras")
    run_student("float", file="float.keras")
"""


@pytest.fixture(scope="module")
def output_directory(run_in_environment, write_samples, tmp_path_factory):
    """Run `SCRIPT` in the library's environment, and return the directory of its outputs."""
    output_directory = tmp_path_factory.mktemp("hgq")
    write_samples(output_directory)
    run_in_environment("hgq", output_directory, script=SCRIPT)
    return output_directory


def score_test_images(output_directory, name):
    """Score the test images with the logic of the network `name`."""
    return score_images(output_directory / name, output_directory / "test.h5")


@pytest.mark.parametrize("name", ["trained", "tables"])
def test_hgq_student_halves_constant_error_with_few_ebops(output_directory, name):
    teacher_scores = np.load(output_directory / "test.npy")
    assert (
        np.abs(score_test_images(output_directory, name) - teacher_scores).mean()
        < np.abs(teacher_scores - np.median(teacher_scores)).mean() / 2
    )
    # They start at over 100,000 and 10,000.
    assert json.loads((output_directory / name / "summary.json").read_text())["ebops"] < (
        15_000 if name == "trained" else 5000
    )


@pytest.mark.parametrize("name", ["trained", "tables"])
def test_hgq_logic_equals_saved_model_on_test_images(output_directory, name):
    np.testing.assert_array_equal(
        score_test_images(output_directory, name), np.load(output_directory / f"{name}_keras.npy")
    )


@pytest.mark.parametrize("name", ["trained", "tables"])
def test_hgq_verilog_equals_keras_and_vendor_run_gets_project(output_directory, name, tmp_path):
    network_directory = output_directory / name
    project_directory = network_directory / "hls4ml" if name == "trained" else None
    with np.load(network_directory / "vectors.npz") as vectors:
        inputs, outputs = vectors["inputs"], vectors["outputs"]
    export_network(
        network_directory / "alir.json.gz", inputs, outputs, tmp_path / "design", name, hls4ml_project=project_directory
    )
    assert simulate_design(tmp_path / "design") >= len(inputs)
    prepare_vendor_run(tmp_path / "design", tmp_path / "run", VitisSettings())
    if project_directory:
        assert "build_opt.tcl" in (tmp_path / "run/hls/build_prj.tcl").read_text()
        np.testing.assert_array_equal(np.loadtxt(tmp_path / "run/hls/tb_data/tb_input_features.dat"), inputs)
    else:
        assert not (network_directory / "hls4ml").exists()
        assert "vivado" in (tmp_path / "run/run.sh").read_text()


@pytest.mark.peer_fault
def test_hgq_model_with_fully_pruned_layer_exports(output_directory):
    assert len(set(score_test_images(output_directory, "pruned"))) == 1
    assert (output_directory / "pruned/hls4ml/firmware/network.cpp").exists()


def test_hgq_project_port_takes_raw_counts(output_directory):
    assert (
        "typedef ap_ufixed<10,10> tymbal_counts_t;"
        in (output_directory / "trained/hls4ml/firmware/defines.h").read_text()
    )


def test_hgq_project_partitions_convolution_as_published(output_directory):
    assert "n_partitions = 3;" in (output_directory / "trained/hls4ml/firmware/parameters.h").read_text()


@pytest.mark.parametrize(
    ("name", "message"), [("code", "Lambda"), ("cut", "not a complete .keras file"), ("float", "has no HGQ layer")]
)
def test_hgq_rejects_invalid_model_file_without_output(output_directory, name, message):
    log = (output_directory / f"{name}.log").read_text()
    assert message in log
    assert log.endswith("status 2\n")
    assert not any((output_directory / path).exists() for path in (name, "ran"))
