"""Conversion of a chain of QKeras layers to alkaid logic, from the quantised weights."""

from typing import Any

import numpy as np
from alkaid.trace import trace
from alkaid.trace.ops import extract_patches
from qkeras import QActivation, QConv2D, QDense, quantized_bits, quantized_relu

from tymbal.core.errors import require
from tymbal.qnn.logic import apply_saturating_relu, create_integer_inputs


def quantise_weights(layer: Any) -> list[Any]:
    """Apply the quantisers of `layer` to its kernel and, if it has one, its bias."""
    pairs = list(zip(layer.get_quantizers(), layer.weights, strict=False))
    require(
        all(quantiser is not None for quantiser, _ in pairs),
        f"layer '{layer.name}' has weights with no quantiser. Give it kernel_quantizer and bias_quantizer.",
    )
    return [quantiser(weight).numpy() for quantiser, weight in pairs]


def _apply_activation(values: Any, activation: Any, layer_name: str) -> Any:
    """Apply the QKeras `activation` to the symbolic `values`. Errors name `layer_name`."""
    if isinstance(activation, quantized_relu) and not activation.negative_slope and not activation.use_sigmoid:
        fraction_bits = activation.bits - activation.integer
        sign_bits, integer_bits, _ = values.kif
        # QKeras rounds ties to even. One more integer bit holds a value that rounds up.
        rounded_values = values.quantize(sign_bits, integer_bits + 1, fraction_bits, "WRAP", "RND_CONV")
        return apply_saturating_relu(rounded_values, activation.integer, fraction_bits)
    if isinstance(activation, quantized_bits):
        sign_bits = int(activation.keep_negative)
        fraction_bits = activation.bits - sign_bits - activation.integer
        return values.quantize(
            sign_bits, activation.integer, fraction_bits, "SAT_SYM" if activation.symmetric else "SAT", "RND_CONV"
        )
    require(
        getattr(activation, "__name__", "") == "linear",
        f"layer '{layer_name}' has an unsupported activation. Use quantized_relu or quantized_bits.",
    )
    return values


def _apply_layer(layer: Any, values: Any) -> Any:
    """Apply `layer` to the symbolic `values`. A layer that only reshapes, or a dropout, leaves them unchanged."""
    if isinstance(layer, QActivation):
        return _apply_activation(values, layer.quantizer, layer.name)
    if not isinstance(layer, QDense | QConv2D):
        return values
    kernel, *bias = (weight.astype(np.float64) for weight in quantise_weights(layer))
    if isinstance(layer, QConv2D):
        values = extract_patches(values[None], layer.kernel_size, layer.strides, layer.dilation_rate, layer.padding)[0]
    values = values @ kernel.reshape(-1, kernel.shape[-1])
    return _apply_activation(values + bias[0] if bias else values, layer.activation, layer.name)


def trace_logic(model: Any, input_bits: int) -> Any:
    """Trace `model` on unsigned integers of `input_bits` bits, and return its combinational logic."""
    outputs = inputs = create_integer_inputs(tuple(model.input_shape[1:]), input_bits)
    for layer in model.layers:
        outputs = _apply_layer(layer, outputs).reshape(layer.output.shape[1:])
    return trace(inputs, outputs, keep_dead_inputs=True)
