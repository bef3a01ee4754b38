"""Integer inference of the two networks, on many macro-cells at once."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tymbal.core.errors import require, require_file, translate_read_errors
from tymbal.drift.hybrid.equations import EQUATION_COUNT, PATTERN_COUNT
from tymbal.drift.hybrid.grouping import CELLS_PER_MACROCELL
from tymbal.drift.hybrid.settings import INPUT_BITS
from tymbal.drift.kernels import compile_kernel

PACKAGED_WEIGHTS = Path(__file__).with_name("weights")
NETWORK_SHAPES = {
    "filter": (2 * CELLS_PER_MACROCELL, CELLS_PER_MACROCELL),
    "disambiguation": (4 + PATTERN_COUNT, EQUATION_COUNT),
}
"""The numbers of inputs and outputs of each network."""
# A logit has 24 bits at most, so that an equation index fits below it in 32.
_MAX_SUM = 1 << 24
_PRODUCTS_PER_TERM = 4

type Lanes = NDArray[np.int32]
"""A row for each quantity, and a column (a SIMD lane) for each macro-cell."""


class IntegerNetwork(NamedTuple):
    """Units in order, each `clip((bias + sum of weight * source) >> shift, low, high)`. Pruned weights are omitted."""

    input_count: int
    units: NDArray[np.int32]
    """Rows of (first term, end of terms, bias, shift, low, high)."""
    terms: NDArray[np.int32]
    """Shape (terms, 2, _PRODUCTS_PER_TERM): the rows of the source values, inputs first, and their weights."""
    logit_scale: int
    """The output that represents a logit of 1."""


def get_network_directory(networks: str | Path | None, name: str) -> Path:
    """Return the directory of the network `name` in a study's directory `networks`, or else in the package."""
    return Path(networks or PACKAGED_WEIGHTS) / f"hybrid-{name}"


@cache
def load_network(networks: str | Path | None, name: str) -> IntegerNetwork:
    """Read and validate the network `name`, `filter` or `disambiguation`, of `networks`, with caching."""
    path = get_network_directory(networks, name) / "network.npz"
    input_count, output_count = NETWORK_SHAPES[name]
    error_message = (
        f"{path}: is not a {name} network with {input_count} inputs and {output_count} outputs. Train it again."
    )
    units, terms = [], list[NDArray[np.int64]]()
    first_source = 0
    max_inputs = np.full(input_count, 2.0 ** INPUT_BITS[name] - 1)
    with (
        translate_read_errors(path, "a network's integer weights"),
        np.load(require_file(path), allow_pickle=False) as arrays,
    ):
        layer_count = int(arrays["layers"])
        for layer in range(layer_count):
            weights, biases, shift, max_activation = (
                arrays[f"{key}_{layer}"] for key in ("weights", "bias", "shift", "high")
            )
            require(all(array.dtype.kind in "iu" for array in (weights, biases, shift, max_activation)), error_message)
            require(weights.shape == (len(max_inputs), *biases.shape) and weights.ndim == 2, error_message)
            require(
                shift.ndim == max_activation.ndim == 0 and 0 <= shift < 24 and 0 <= max_activation < _MAX_SUM,
                error_message,
            )
            require(
                (max_inputs @ np.abs(weights, dtype=float) + np.abs(biases, dtype=float)).max() < _MAX_SUM,
                f"{path}: a sum in layer {layer} can exceed 24 bits. Train it with narrower weights.",
            )
            activation = (shift, 0, max_activation) if layer < layer_count - 1 else (0, -_MAX_SUM, _MAX_SUM)
            for unit_weights, bias in zip(weights.T, biases, strict=True):
                sources = np.flatnonzero(unit_weights)
                padding = [(0, 0), (0, -len(sources) % _PRODUCTS_PER_TERM)]
                products = np.pad([first_source + sources, unit_weights[sources]], padding)
                unit_terms = list(products.reshape(2, -1, _PRODUCTS_PER_TERM).swapaxes(0, 1))
                units.append((len(terms), len(terms) + len(unit_terms), bias, *activation))
                terms += unit_terms
            first_source += len(max_inputs)
            max_inputs = np.full(len(biases), float(max_activation))
    require(units and len(max_inputs) == output_count, error_message)
    term_array = np.array(terms, np.int32).reshape(-1, 2, _PRODUCTS_PER_TERM)
    return IntegerNetwork(input_count, np.array(units, np.int32), term_array, 1 << int(shift))


@compile_kernel
def evaluate_network(network: IntegerNetwork, values: Lanes) -> None:
    """Evaluate `network` in place: the first rows of `values` are the inputs, and each unit writes one further row.

    The last rows are the outputs.
    """
    sums = np.empty(values.shape[1], np.int32)
    for unit_index in range(len(network.units)):
        first_term, end_term, bias, shift, min_output, max_output = network.units[unit_index]
        for lane in range(len(sums)):
            sums[lane] = bias
        for term_index in range(first_term, end_term):
            (row0, row1, row2, row3), (weight0, weight1, weight2, weight3) = (
                network.terms[term_index, 0],
                network.terms[term_index, 1],
            )
            input0, input1, input2, input3 = values[row0], values[row1], values[row2], values[row3]
            for lane in range(len(sums)):
                sums[lane] += (
                    weight0 * input0[lane] + weight1 * input1[lane] + weight2 * input2[lane] + weight3 * input3[lane]
                )
        output = values[network.input_count + unit_index]
        for lane in range(len(sums)):
            output[lane] = min(max(np.int32(sums[lane] >> (shift & 31)), min_output), max_output)
