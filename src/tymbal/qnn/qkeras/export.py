"""The hls4ml configuration of a QKeras model."""

from typing import Any

import hls4ml
from hls4ml.model.flow import update_flow
from qkeras import QActivation, QDense, quantized_bits

from tymbal.qnn.hls import set_convolution_parallelism

# This pass treats a `quantized_bits` activation as the identity, and drops its rounding and saturation.
update_flow("convert", remove_optimizers=["merge_linear_activation"])


def _format_hls_type(quantiser: Any) -> str:
    """Format the type of a `quantized_bits` activation, which hls4ml assumes to be signed and asymmetric."""
    type_name = "fixed" if quantiser.keep_negative else "ufixed"
    overflow_mode = "SAT_SYM" if quantiser.symmetric and quantiser.keep_negative else "SAT"
    return (
        f"{type_name}<{quantiser.bits},{quantiser.integer + bool(quantiser.keep_negative)},RND_CONV,{overflow_mode},0>"
    )


def build_hls_config(model: Any, input_type: str, interval: int) -> dict[str, Any]:
    """Build hls4ml's configuration of `model`, for inputs of the HLS type `input_type` every `interval` cycles.

    Every sum keeps hls4ml's `auto` precision, which is as wide as the sum can be, so that none overflows.
    """
    config: dict[str, Any] = hls4ml.utils.config_from_keras_model(model, granularity="name", backend="Vitis")
    config["Model"]["Strategy"] = "Latency"
    config["LayerName"][model.input_names[0]]["Precision"]["result"] = input_type
    for layer in model.layers:
        if isinstance(layer, QDense):
            # The published student uses each multiplier twice, in its four cycles.
            config["LayerName"][layer.name]["ReuseFactor"] = max(interval // 2, 1)
        activation = layer.quantizer if isinstance(layer, QActivation) else getattr(layer, "activation", None)
        if isinstance(activation, quantized_bits):
            name = layer.name if isinstance(layer, QActivation) else f"{layer.name}_quantized_bits"
            config["LayerName"][name]["Precision"]["result"] = _format_hls_type(activation)
    set_convolution_parallelism(model, config, interval)
    return config
