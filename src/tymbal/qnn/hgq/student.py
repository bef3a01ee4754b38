"""An HGQ student: trained here or read from a user's file, and then converted for hardware."""

import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
from hgq.layers.table import QDenseT, QEinsumDenseT
from hgq.quantizer import Quantizer

from tymbal.core.errors import require, translate_read_errors
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.qnn.hgq import cicada, tables
from tymbal.qnn.hgq.logic import trace_logic
from tymbal.qnn.hgq.quantisers import configure_activations
from tymbal.qnn.hgq.training import count_ebops, create_predictor, fit_model
from tymbal.qnn.hls import set_convolution_parallelism
from tymbal.qnn.images import COUNT_BITS, ScoredImages, validate_student_shapes
from tymbal.qnn.network import QuantisedNetwork
from tymbal.qnn.settings import BaselineSettings

MODEL_FILE = "model.keras"


def train_student(train: ScoredImages, validation: ScoredImages, settings: BaselineSettings, seed: int) -> Any:
    """Train a model on `train`, and return it at the epoch with the minimum loss on `validation`."""
    keras.utils.set_random_seed(derive_seed(seed, "weights"))
    architecture = tables if settings.tables else cicada
    # The saved model must hold only HGQ's own code, so an optimised copy is trained.
    training_model, model = (architecture.build_model(settings.layer_betas) for _ in range(2))
    architecture.optimise_for_cpu(training_model)
    fit_model(training_model, train, validation, settings, create_generator(seed, "batches"))
    model.set_weights(training_model.get_weights())
    if settings.tables:
        tables.avoid_rounding_ties(model)
    return model


def load_student(path: Path) -> Any:
    """Load a user's trained model from `path`. Keras's safe mode rejects code, but covers only `.keras` files."""
    require(
        path.suffix == ".keras" and zipfile.is_zipfile(path),
        f"{path}: is not a complete .keras file. Write it with model.save('NAME.keras').",
    )
    with translate_read_errors(path, "an HGQ model"):
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    require(
        any(hasattr(layer, "ebops") for layer in model.layers),
        f"{path}: has no HGQ layer. Build the model from hgq.layers, or set library to qkeras.",
    )
    require(
        all(layer.name.isidentifier() for layer in model.layers),
        f"{path}: has a layer whose name is not a C++ identifier. Use letters, digits and _.",
    )
    validate_student_shapes(path, model)
    return model


def _add_input_quantiser(model: Any) -> Any:
    """Return `model` behind a quantiser of 10-bit counts.

    hls4ml otherwise narrows the port to the widths that the model learnt, and leaves the saturation to the test bench.
    """
    counts = keras.Input(model.input_shape[1:], name="tymbal_counts")
    port = Quantizer(configure_activations(COUNT_BITS, 0, 0, overflow_mode="WRAP", trainable=False), name="tymbal_port")
    # `call` inlines the layers, because hls4ml cannot read a nested model.
    return keras.Model(counts, keras.Function(model.inputs[0], model.outputs[0]).call(port(counts)))


def convert_model(model: Any, interval: int) -> QuantisedNetwork:
    """Trace `model`, and configure hls4ml for `interval` cycles an event. HGQ's quantisers set every precision."""
    logic = trace_logic(model, COUNT_BITS)
    metadata = {"hgq": version("hgq2"), "ebops": count_ebops(model)}
    # hls4ml 1.3 reads table-based layers only through a release of da4ml that is too old for HGQ 0.2.
    if any(isinstance(layer, QDenseT | QEinsumDenseT) for layer in model.layers):
        return QuantisedNetwork(model, create_predictor(model), logic, None, metadata)
    config = {"Model": {"Precision": "fixed<16,6>", "ReuseFactor": 1, "Strategy": "Latency"}}
    set_convolution_parallelism(model, config, interval)
    return QuantisedNetwork(_add_input_quantiser(model), create_predictor(model), logic, config, metadata)
