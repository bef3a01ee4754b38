"""The QKeras student that CMS deploys in CICADA."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf_keras
from qkeras import QActivation, QConv2D, QDense, quantized_bits, quantized_relu

from tymbal.core.seeds import create_generator, derive_seed
from tymbal.qnn.images import COUNT_BITS, REGION_COUNT, SHAPE, ScoredImages, validate_student_shapes
from tymbal.qnn.network import QuantisedNetwork
from tymbal.qnn.qkeras.export import build_hls_config
from tymbal.qnn.qkeras.files import read_model
from tymbal.qnn.qkeras.logic import quantise_weights, trace_logic
from tymbal.qnn.qkeras.training import create_predictor, fit_model
from tymbal.qnn.settings import BaselineSettings

MODEL_FILE = "model.h5"


def _create_quantiser(bit_count: int, integer_bits: int) -> Any:
    """Create a symmetric fixed-point quantiser of `bit_count` bits, without a scale."""
    return quantized_bits(bit_count, integer_bits, 1, alpha=1.0)


def _build_model() -> Any:
    """Build the untrained model, with the deployed layers and number formats."""
    outputs = counts = tf_keras.Input((REGION_COUNT,), name="counts")
    for layer in (
        tf_keras.layers.Reshape((*SHAPE, 1), name="image"),
        QConv2D(4, 2, strides=2, use_bias=False, kernel_quantizer=_create_quantiser(12, 3), name="conv"),
        QActivation(quantized_relu(10, 6), name="conv_relu"),
        tf_keras.layers.Flatten(name="flat"),
        QDense(16, kernel_quantizer=_create_quantiser(8, 1), bias_quantizer=_create_quantiser(8, 3), name="hidden"),
        QActivation(quantized_relu(10, 6), name="hidden_relu"),
        QDense(1, use_bias=False, kernel_quantizer=_create_quantiser(12, 3), name="sum"),
        QActivation(quantized_relu(16, 8), name="score"),
    ):
        outputs = layer(outputs)
    return tf_keras.Model(counts, outputs, name="cicada")


def train_student(train: ScoredImages, validation: ScoredImages, settings: BaselineSettings, seed: int) -> Any:
    """Train a model on `train`, and return it at the epoch with the minimum loss on `validation`."""
    tf_keras.utils.set_random_seed(derive_seed(seed, "weights"))
    model = _build_model()
    predict = create_predictor(model)
    fit_model(
        model,
        lambda rows, scores, weights: tf.reduce_mean(weights * tf.abs(model(rows, training=True)[:, 0] - scores)),
        [train.rows, train.scores, train.compute_weights(settings.tail_weight)],
        lambda: validation.compute_mae(predict(validation.rows), settings.tail_weight),
        settings,
        create_generator(seed, "batches"),
    )
    for layer in model.layers:
        if layer.weights:
            layer.set_weights(quantise_weights(layer))
    return model


def load_student(path: Path) -> Any:
    """Load a user's trained model from the `.h5` file `path`."""
    model = read_model(path)
    validate_student_shapes(path, model)
    return model


def convert_model(model: Any, interval: int) -> QuantisedNetwork:
    """Trace `model`, and configure hls4ml for `interval` cycles an event."""
    config = build_hls_config(model, f"ap_ufixed<{COUNT_BITS},{COUNT_BITS}>", interval)
    logic = trace_logic(model, COUNT_BITS)
    return QuantisedNetwork(model, create_predictor(model), logic, config, {"qkeras": version("qkeras")})
