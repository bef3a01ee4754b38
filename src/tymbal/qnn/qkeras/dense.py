"""A small dense QKeras classifier, pruned during training, and written as integers that need no TensorFlow."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from alkaid.trace import trace
from qkeras import QActivation, QDense, quantized_bits, quantized_relu

from tymbal.core.atomic import write_directory_atomically
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.qnn.labelled import DatasetSplits, IntegerLayer
from tymbal.qnn.logic import apply_saturating_relu, create_integer_inputs
from tymbal.qnn.network import SUMMARY_FILE, QuantisedNetwork, draw_extreme_rows, write_network
from tymbal.qnn.qkeras.export import build_hls_config
from tymbal.qnn.qkeras.training import create_predictor, fit_model
from tymbal.qnn.settings import DenseNetworkSettings, HlsTarget

_PRUNING_START, _PRUNING_END = 0.1, 0.6
"""The fractions of the training between which the sparsity rises."""
_BIAS_INTEGER_BITS = 5
_TEST_VECTOR_COUNT = 1000


def _list_sum_fraction_bits(settings: DenseNetworkSettings) -> list[int]:
    """List the fraction bits of each layer's sum of products."""
    input_fraction_bits = [settings.input_shift] + [settings.activation_fraction_bits] * len(settings.hidden)
    return [settings.weight_fraction_bits + bits for bits in input_fraction_bits]


def _build_model(settings: DenseNetworkSettings, input_count: int, output_count: int) -> Any:
    """Build the untrained model, from `input_count` scaled inputs to `output_count` logits."""
    outputs = inputs = tf_keras.Input((input_count,), name="counts")
    for index, unit_count in enumerate((*settings.hidden, output_count)):
        is_hidden = index < len(settings.hidden)
        # A hidden bias has one more fraction bit than its sum: see `_convert_to_integers`.
        bias_bits = 1 + _BIAS_INTEGER_BITS + _list_sum_fraction_bits(settings)[index] + is_hidden
        outputs = QDense(
            unit_count,
            kernel_quantizer=quantized_bits(settings.weight_bits, settings.weight_integer_bits, 1, alpha=1.0),
            bias_quantizer=quantized_bits(bias_bits, _BIAS_INTEGER_BITS, alpha=1.0),
            name=f"dense{index}",
        )(outputs)
        if is_hidden:
            relu = quantized_relu(settings.activation_bits, settings.activation_integer_bits)
            outputs = QActivation(relu, name=f"relu{index}")(outputs)
    return tf_keras.Model(inputs, outputs)


def _list_dense_layers(model: Any) -> list[Any]:
    """List the layers of `model` that have weights."""
    return [layer for layer in model.layers if isinstance(layer, QDense)]


def _compute_cross_entropy(logits: Any, labels: Any, weights: Any) -> Any:
    """Compute the mean binary cross-entropy of `logits` to `labels`, with `weights` of the same shape."""
    return tf.reduce_mean(weights * tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))


def _train_model(model: Any, splits: DatasetSplits, settings: DenseNetworkSettings, seed: int) -> None:
    """Train `model` on `splits`, with the cubic magnitude-pruning schedule of Zhu and Gupta."""
    train_split, validation_split = splits.train, splits.validation
    kernels = [layer.kernel for layer in _list_dense_layers(model)]
    masks = [tf.Variable(tf.ones_like(kernel), trainable=False) for kernel in kernels]
    input_scale = 2.0**-settings.input_shift
    predict = create_predictor(model, input_scale)

    def apply_masks() -> None:
        """Set the pruned weights of each kernel to zero."""
        for kernel, mask in zip(kernels, masks, strict=True):
            kernel.assign(kernel * mask)

    def compute_loss(rows: Any, labels: Any, weights: Any) -> Any:
        """Compute the cross-entropy of the pruned model on the batch `rows`, with `labels` and `weights`."""
        apply_masks()
        return _compute_cross_entropy(model(rows * input_scale, training=True), labels, weights)

    def compute_validation_loss() -> float:
        """Compute the cross-entropy of the pruned model on the validation split."""
        apply_masks()
        return float(
            _compute_cross_entropy(predict(validation_split.rows), validation_split.labels, validation_split.weights)
        )

    def update_masks(epoch: int) -> bool:
        """Prune the smallest weights for `epoch`, and return whether the final sparsity is reached."""
        progress = np.clip(((epoch + 1) / settings.epochs - _PRUNING_START) / (_PRUNING_END - _PRUNING_START), 0, 1)
        for kernel, mask in zip(kernels, masks, strict=True):
            magnitudes = np.where(mask.numpy(), np.abs(kernel.numpy()), -1).ravel()
            pruned_count = round(settings.sparsity * (1 - (1 - progress) ** 3) * magnitudes.size)
            mask.assign((magnitudes.argsort().argsort() >= pruned_count).reshape(kernel.shape).astype(np.float32))
        return bool(progress == 1)

    fit_model(
        model,
        compute_loss,
        [train_split.rows, train_split.labels, train_split.weights],
        compute_validation_loss,
        settings,
        create_generator(seed, "batches"),
        update_masks,
    )


def _convert_to_integers(model: Any, settings: DenseNetworkSettings) -> list[IntegerLayer]:
    """Return the layers of `model` as integers, and set its weights to exactly those values.

    QKeras rounds a tie to even, which costs logic. A hidden bias is set half a step off the grid of its sum, so no
    tie occurs, and rounding is a plain shift.
    """
    weight_scale = 2**settings.weight_fraction_bits
    integer_layers = []
    for index, (layer, sum_bits) in enumerate(
        zip(_list_dense_layers(model), _list_sum_fraction_bits(settings), strict=True)
    ):
        is_hidden = index < len(settings.hidden)
        weights = np.rint(layer.kernel_quantizer_internal(layer.kernel).numpy() * weight_scale)
        bias = np.floor(np.rint(layer.bias_quantizer_internal(layer.bias).numpy() * 2 ** (sum_bits + 1)) / 2)
        layer.set_weights([weights / weight_scale, (bias + is_hidden / 2) / 2**sum_bits])
        shift = sum_bits - settings.activation_fraction_bits if is_hidden else sum_bits
        if is_hidden:
            bias += 2 ** (shift - 1)
        max_output = (2**settings.activation_bits - 1) * is_hidden
        integer_layers.append(IntegerLayer(weights.astype(np.int32), bias.astype(np.int32), shift, max_output))
    return integer_layers


def _load_integer_layers(model: Any, splits: DatasetSplits, settings: DenseNetworkSettings) -> None:
    """Set the weights of `model` from `splits.layers`: the inverse of `_convert_to_integers`."""
    message = f"{splits.path}: its layer shapes or bit widths differ from the settings. Use its training settings."
    dense_layers = _list_dense_layers(model)
    require(
        [(layer.weights.shape, layer.bias.shape) for layer in splits.layers]
        == [(layer.kernel.shape, layer.bias.shape) for layer in dense_layers],
        message,
    )
    for layer, stored_layer, sum_bits in zip(
        dense_layers, splits.layers, _list_sum_fraction_bits(settings), strict=True
    ):
        rounding = 0 if layer is dense_layers[-1] else (2.0**stored_layer.shift - 1) / 2
        layer.set_weights(
            [stored_layer.weights / 2**settings.weight_fraction_bits, (stored_layer.bias - rounding) / 2**sum_bits]
        )
    for stored_layer, converted_layer in zip(splits.layers, _convert_to_integers(model, settings), strict=True):
        require(
            all(np.array_equal(value, getattr(converted_layer, name)) for name, value in vars(stored_layer).items()),
            message,
        )


def _trace_logic(layers: list[IntegerLayer], settings: DenseNetworkSettings) -> Any:
    """Trace the integer `layers`, and return their combinational logic."""
    outputs = inputs = create_integer_inputs(layers[0].weights.shape[:1], settings.input_bits, settings.input_signed)
    for layer in layers:
        outputs = (outputs @ layer.weights + layer.bias.astype(np.float64)) * 2.0**-layer.shift
        if layer is not layers[-1]:
            outputs = apply_saturating_relu(outputs, settings.activation_bits, 0)
    return trace(inputs, outputs, keep_dead_inputs=True)


def write_dense_network(
    splits: DatasetSplits, settings: DenseNetworkSettings, target: HlsTarget, seed: int, output_directory: Path
) -> None:
    """Train a classifier on `splits`, or load `splits.layers`, and write it to `output_directory` for `target`.

    The integer layers go to `network.npz`.
    """
    validation_split = splits.validation
    with write_directory_atomically(output_directory, SUMMARY_FILE) as staging_directory:
        tf_keras.utils.set_random_seed(derive_seed(seed, "weights"))
        model = _build_model(settings, validation_split.rows.shape[1], validation_split.labels.shape[1])
        if splits.layers:
            _load_integer_layers(model, splits, settings)
        else:
            _train_model(model, splits, settings, seed)
        layers = _convert_to_integers(model, settings)
        arrays = {f"{name}_{index}": value for index, layer in enumerate(layers) for name, value in vars(layer).items()}
        np.savez(staging_directory / "network.npz", layers=len(layers), **arrays)

        type_name = "ap_fixed" if settings.input_signed else "ap_ufixed"
        input_type = f"{type_name}<{settings.input_bits},{settings.input_bits - settings.input_shift}>"
        input_scale = 2.0**-settings.input_shift
        predict = create_predictor(model, input_scale)
        metadata = {
            "qkeras": version("qkeras"),
            "validation_loss": float(
                _compute_cross_entropy(
                    predict(validation_split.rows), validation_split.labels, validation_split.weights
                )
            ),
            "weights": sum(layer.weights.size for layer in layers),
            "nonzero_weights": sum(int(np.count_nonzero(layer.weights)) for layer in layers),
        }
        config = build_hls_config(model, input_type, target.interval)
        network = QuantisedNetwork(model, predict, _trace_logic(layers, settings), config, metadata, input_scale)
        extreme_rows = draw_extreme_rows(
            create_generator(seed, "vectors"), validation_split.rows, *settings.input_range
        )
        write_network(
            network,
            np.concatenate([extreme_rows, validation_split.rows[:_TEST_VECTOR_COUNT]]),
            target,
            staging_directory,
        )
