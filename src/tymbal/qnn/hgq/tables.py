"""A student of HGQ's table-based layers: a small table of each region, their sum, and a table of that sum.

In training each table is a piecewise linear function, and HGQ learns its numbers of input and output bits.
"""

from functools import partial
from typing import Any

import keras
import numpy as np
from hgq.layers.table import QDenseT
from hgq.quantizer import Quantizer

from tymbal.qnn.hgq.quantisers import configure_activations
from tymbal.qnn.images import REGION_COUNT

# The functions train best on values near 1. These factors are shifts, and cost no logic.
_COUNT_SCALE, _SUM_SCALE, _SCORE_SCALE = 2.0**-5, 2.0**-3, 2.0**6
# Each layer's initial knots and changes of slope: a region's approximate a square, and the sum's a logarithm.
_INITIAL_KNOTS = {
    "regions": {0: 0.25, 6 * _COUNT_SCALE: 0.25, 24 * _COUNT_SCALE: 0.25},
    "score": {0.25: 1, 0.5: 0.1, 0.75: -0.1, 1: -0.2, 1.5: -0.2, 2: -0.2, 3: -0.1, 4: -0.1},
}
# In steps of an entry: a distance from a tie that rounding errors do not cross, and the offsets that are tried.
_TIE_MARGIN = 2e-4
_TIE_OFFSETS = 2 * _TIE_MARGIN * np.arange(32)


def _build_table_layer(name: str, input_config: Any, fraction_bits: int, beta: float) -> Any:
    """Build the layer `name`, whose entries start with `fraction_bits`, and whose penalty is `beta`."""
    return QDenseT(
        1,
        d_hl=len(_INITIAL_KNOTS[name]),
        subnn_activation="relu",
        iq_conf=input_config,
        toq_conf=configure_activations(2, fraction_bits, 8, round_mode="RND"),
        beta0=beta,
        name=name,
    )


def build_model(layer_betas: tuple[float, ...]) -> Any:
    """Build the untrained model. It has no hidden layer, so it uses the first and the last of `layer_betas`."""
    outputs = counts = keras.Input((REGION_COUNT,), name="counts")
    for layer in (
        _build_table_layer("regions", configure_activations(8, 0, 0, affine=(_COUNT_SCALE, 0)), 6, layer_betas[0]),
        _build_table_layer("score", configure_activations(5, 4, 6, affine=(_SUM_SCALE, 0)), 7, layer_betas[-1]),
    ):
        outputs = layer(outputs)
        hidden_layer, output_layer = layer.module.layers
        knots, slopes = np.transpose(list(_INITIAL_KNOTS[layer.name].items()))
        for variable, values in (
            (hidden_layer.kernel, 1.0),
            (hidden_layer.bias, -knots),
            (output_layer.kernel, slopes),
        ):
            variable.assign(np.broadcast_to(values, variable.shape))
    scale = Quantizer(configure_activations(2, 8, 8, trainable=False, affine=(_SCORE_SCALE, 0)), name="scale")
    return keras.Model(counts, scale(outputs), name="tables")


def _compute_entries(layer: Any, inputs: Any, **_: Any) -> Any:
    """Compute the outputs of `layer.module` for `inputs` of shape (N, input_count, 1, 1)."""
    hidden_kernel, hidden_bias, output_kernel, output_bias = (variable.value for variable in layer.module.weights)
    return output_bias + sum(
        output_kernel[..., unit] * keras.ops.relu(inputs[..., 0] * hidden_kernel[..., 0, unit] + hidden_bias[..., unit])
        for unit in range(layer.d_hl)
    )


def optimise_for_cpu(model: Any) -> None:
    """Replace the table functions of `model` by equivalent elementwise ones, which XLA runs faster on a CPU."""
    for layer in map(model.get_layer, _INITIAL_KNOTS):
        layer.module.call = partial(_compute_entries, layer)


def avoid_rounding_ties(model: Any) -> None:
    """Offset each function of `model` so that no entry is near a tie, which Keras and alkaid may round differently."""
    for layer in map(model.get_layer, _INITIAL_KNOTS):
        _, integer_bits, fraction_bits = (np.max(bits) for bits in layer.iq.quantizer.kif)
        inputs = np.arange(0, 2.0**integer_bits, 2.0**-fraction_bits) * layer.iq.affine[0]
        step = 2.0 ** -np.asarray(layer.toq.quantizer.f)[0]
        codes = np.asarray(_compute_entries(layer, inputs.reshape(-1, 1, 1, 1))) / step
        margins = [np.abs((codes + offset) % 1 - 0.5).min(axis=0, initial=_TIE_MARGIN) for offset in _TIE_OFFSETS]
        layer.module.layers[-1].bias.assign_add(_TIE_OFFSETS[np.argmax(margins, axis=0)] * step)
