import json

import h5py
import numpy as np
import pytest

from tymbal.qnn.scoring import score_images

SCRIPT = """
    import contextlib, json, pathlib
    import tymbal.qnn.qkeras
    import tf_keras as keras
    from qkeras import QActivation, QConv2D, QDense, quantized_bits
    from tymbal.qnn.command import main
    from tymbal.qnn.qkeras import student

    def run_student(name, **settings):
        arguments = ["student", "--train", "train.h5", "train.npy", "--validation", "validation.h5", "validation.npy"]
        text = json.dumps({"library": "qkeras", **settings})
        with open(f"{name}.log", "w") as log, contextlib.redirect_stderr(log):
            print("status", main([*arguments, "-o", name, "--settings", text]), file=log)

    def convert_model(name, *layers, inputs=(18, 14, 1)):
        model = keras.Sequential([keras.Input(inputs), *layers])
        model.save(f"{name}.h5")
        pathlib.Path("ran").unlink(missing_ok=True)
        run_student(name, file=f"{name}.h5")
        return model

    def build_dense(**options):
        return QDense(1, kernel_quantizer=quantized_bits(5, 0, alpha=1), use_bias=False, **options)

    run_student("cicada", epochs=12, epoch_events=None, batch_size=64)

    keras.utils.set_random_seed(0)
    conv = QConv2D(1, 3, strides=4, padding="same", kernel_quantizer=quantized_bits(6, 0, alpha=1),
                   bias_quantizer=quantized_bits(6, 2), bias_initializer="ones", activation="quantized_relu(6, 5)")
    last = QActivation("quantized_bits(9, 6)")
    model = convert_model("custom", conv, keras.layers.Flatten(), keras.layers.Dropout(0.1), build_dense(), last)
    import h5py, numpy
    numpy.save("custom_keras.npy", model(h5py.File("test.h5")["CaloRegions"][:][..., None].astype("f4"))[:, 0])

    scaled = QDense(3, kernel_quantizer=quantized_bits(5, 0), bias_quantizer=quantized_bits(5, 0),
                    activation="quantized_bits(8, 5, 1)")
    model = convert_model("defaults", scaled, QActivation("quantized_bits(7, 4, keep_negative=False)"),
                          build_dense(), inputs=(252,))
    numpy.save("defaults_keras.npy", model(h5py.File("test.h5")["CaloRegions"][:].reshape(-1, 252).astype("f4"))[:, 0])
    convert_model("wide", QDense(1, kernel_quantizer=quantized_bits(4, 3, alpha=1), use_bias=False,
                       kernel_initializer=keras.initializers.Constant(7)), inputs=(252,))

    convert_model("irregular", QDense(1, kernel_quantizer=quantized_bits(5, 0, alpha="auto"), use_bias=False),
                  inputs=(252,))
    convert_model("unquantised", QDense(1), inputs=(252,))
    convert_model("narrow", build_dense(), inputs=(16,))

    def narrow_accumulator(model, *arguments, build_config=student.build_hls_config):
        config = build_config(model, *arguments)
        config["LayerName"][model.layers[-1].name]["Precision"]["accum"] = "fixed<21,21>"
        return config

    student.build_hls_config = narrow_accumulator
    run_student("overflowing", file="wide.h5")
    convert_model("code", keras.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1]), build_dense(),
                  inputs=(252,))
"""


@pytest.fixture(scope="module")
def output_directory(run_in_environment, write_samples, tmp_path_factory):
    """Run `SCRIPT` in the library's environment, and return the directory of its outputs."""
    output_directory = tmp_path_factory.mktemp('qkeras "a b"')
    write_samples(output_directory)
    run_in_environment("qkeras", output_directory, script=SCRIPT)
    return output_directory


def score_test_images(output_directory, name):
    """Score the test images with the logic of the network `name`."""
    return score_images(output_directory / name, output_directory / "test.h5")


def read_test_images(output_directory):
    with h5py.File(output_directory / "test.h5") as file:
        return file["CaloRegions"][:].astype(float)


def test_qkeras_student_halves_constant_error(output_directory):
    teacher_scores = np.load(output_directory / "test.npy")
    assert (
        np.abs(score_test_images(output_directory, "cicada") - teacher_scores).mean()
        < np.abs(teacher_scores - np.median(teacher_scores)).mean() / 2
    )


def test_qkeras_scores_match_deployed_number_formats(output_directory):
    def quantise_values(values, bit_count, integer_bits):
        step = 2.0 ** (integer_bits - bit_count)
        return np.rint(values / step).clip(0, 2**bit_count - 1) * step

    with h5py.File(output_directory / "cicada/model.h5") as file:
        conv_kernel, hidden_kernel, output_kernel = (
            file[f"model_weights/{name}/{name}/kernel:0"][()] for name in ("conv", "hidden", "sum")
        )
        bias = file["model_weights/hidden/hidden/bias:0"][()]
    for weights, scale, max_code in (
        (conv_kernel, 256, 2047),
        (hidden_kernel, 64, 127),
        (bias, 16, 127),
        (output_kernel, 256, 2047),
    ):
        np.testing.assert_array_equal(weights * scale, np.rint(weights * scale).clip(-max_code, max_code))
    activations = quantise_values(
        np.einsum("bphqw,hwf->bpqf", read_test_images(output_directory).reshape(-1, 9, 2, 7, 2), conv_kernel[:, :, 0]),
        10,
        6,
    )
    activations = quantise_values(
        quantise_values(activations.reshape(-1, 252) @ hidden_kernel + bias, 10, 6) @ output_kernel, 16, 8
    )
    np.testing.assert_array_equal(
        score_test_images(output_directory, "cicada"), activations[:, 0].astype(np.float32), strict=True
    )


def test_qkeras_vectors_include_saturated_images(output_directory):
    with np.load(output_directory / "cicada/vectors.npz") as vectors:
        saturated_counts = (vectors["inputs"] == 1023).sum(axis=1)
    assert saturated_counts.max() == 252
    assert np.count_nonzero(saturated_counts) > 50
    assert json.loads((output_directory / "cicada/summary.json").read_text())["checked_events"] == len(saturated_counts)


def test_qkeras_project_reuses_logic_as_published(output_directory):
    parameters = (output_directory / "cicada/hls4ml/firmware/parameters.h").read_text()
    assert "n_partitions = 3;" in parameters
    assert "reuse_factor = 2;" in parameters


@pytest.mark.parametrize("name", ["custom", "defaults"])
def test_qkeras_user_model_keeps_its_scores(output_directory, name):
    actual_scores = score_test_images(output_directory, name)
    assert len(set(actual_scores)) > 20
    np.testing.assert_array_equal(actual_scores, np.load(output_directory / f"{name}_keras.npy"))


@pytest.mark.peer_fault
def test_qkeras_accumulator_fits_and_narrow_override_is_rejected(output_directory):
    """The overridden accumulator is one bit short, so only images that are mostly saturated show it."""
    assert np.loadtxt(output_directory / "wide/hls4ml/tb_data/tb_output_predictions.dat").max() == 252 * 1023 * 7
    log = (output_directory / "overflowing.log").read_text()
    assert "C simulation differs from Keras" in log
    assert log.endswith("status 1\n")
    assert not (output_directory / "overflowing").exists()


@pytest.mark.parametrize(
    ("name", "message", "status"),
    [
        ("code", "is a Lambda", 2),
        ("unquantised", "weights with no quantiser", 2),
        ("narrow", "takes 252 raw counts", 2),
        ("irregular", "not a power of two", 2),
    ],
)
def test_qkeras_rejects_unsupported_model_without_output(output_directory, name, message, status):
    log = (output_directory / f"{name}.log").read_text()
    assert message in log
    assert log.endswith(f"status {status}\n")
    assert not any((output_directory / path).exists() for path in (name, "ran"))
