"""A trained network, and its output directory, which is written only if Keras, alkaid and hls4ml agree bit for bit."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError
from tymbal.core.progress import log
from tymbal.qnn import hls
from tymbal.qnn.settings import HlsTarget

SUMMARY_FILE, LOGIC_FILE = "summary.json", "alir.json.gz"
_SATURATED_ROW_COUNT, _NOISE_ROW_COUNT = 64, 32

type Predictor = Callable[[Array], Array]
"""A function from flat rows of integers to Keras's outputs, as float32 of shape (N, output_count)."""


@dataclass(frozen=True)
class QuantisedNetwork:
    """One quantised network, from either library."""

    model: Any
    """The Keras model."""
    predict: Predictor
    logic: Any
    """alkaid's combinational logic, which computes what `predict` does."""
    hls_config: dict[str, Any] | None
    """hls4ml's settings, or None for a model with layers that it cannot read."""
    metadata: dict[str, Any]
    """Entries of the summary file."""
    input_scale: float = 1.0
    """The value of one input count in the Keras model."""


def apply_in_blocks(function: Callable[[Array], Any], rows: Array, block_size: int = 4096) -> Array:
    """Apply the compiled `function` to `rows`, in blocks that are padded to `block_size` so that it compiles once."""
    padded_block = np.zeros((block_size, *rows.shape[1:]), np.float32)
    results = []
    for start in range(0, max(len(rows), 1), block_size):
        block = rows[start : start + block_size]
        padded_block[: len(block)] = block
        results.append(np.array(function(padded_block))[: len(block)])
    return np.concatenate(results)


def draw_extreme_rows(rng: np.random.Generator, typical_rows: Array, min_value: int, max_value: int) -> Array:
    """Draw overflow tests in [`min_value`, `max_value`]: constants, partly saturated `typical_rows`, and noise."""
    input_count = typical_rows.shape[1]
    saturated_rows = np.where(
        rng.random((_SATURATED_ROW_COUNT, input_count))
        < np.geomspace(1 / input_count, 0.9, _SATURATED_ROW_COUNT)[:, None],
        max_value,
        typical_rows[rng.integers(len(typical_rows), size=_SATURATED_ROW_COUNT)],
    )
    noise_rows = rng.integers(min_value, max_value + 1, (_NOISE_ROW_COUNT, input_count))
    constant_rows = np.repeat([[min_value], [0], [max_value]], input_count, axis=1)
    return np.concatenate([constant_rows, saturated_rows, noise_rows]).astype(np.int64)


def require_equal_outputs(implementation: str, actual: Array, expected: Array) -> None:
    """Raise `TymbalError` unless the outputs `actual` of the named `implementation` equal Keras's, `expected`."""
    mismatches = np.flatnonzero((actual != expected).any(axis=1))
    if len(mismatches):
        raise TymbalError(
            f"{implementation} differs from Keras on {len(mismatches)} of {len(expected)} events: for event "
            f"{mismatches[0]} it gives {actual[mismatches[0]].tolist()}, not {expected[mismatches[0]].tolist()}. "
            "The usual cause is a weight or an activation with no fixed-point quantiser, or a sum wider than the "
            "24 bits that Keras holds exactly."
        )


def write_network(network: QuantisedNetwork, inputs: Array, target: HlsTarget, output_directory: Path) -> None:
    """Write the logic, hls4ml project and test vectors of `network`, and verify them on the integer rows `inputs`."""
    outputs = network.predict(inputs).astype(np.float64)
    require_equal_outputs("alkaid's logic", network.logic.predict(inputs.astype(np.float64), n_threads=1), outputs)
    network.logic.save(output_directory / LOGIC_FILE)
    np.savez_compressed(output_directory / "vectors.npz", inputs=inputs, outputs=outputs)
    summary = {
        **network.metadata,
        "checked_events": len(inputs),
        "alkaid": version("alkaid"),
        "alkaid_lut_estimate": round(network.logic.cost),
    }
    if network.hls_config:
        log.info("converting with hls4ml, and compiling its C simulation")
        project_directory = output_directory / "hls4ml"
        scaled_inputs = inputs.astype(np.float64) * network.input_scale
        hls.write_project(network.model, network.hls_config, target, project_directory)
        hls.write_test_data(project_directory, scaled_inputs, outputs)
        require_equal_outputs(
            "hls4ml's C simulation", hls.simulate_project(project_directory, scaled_inputs, outputs.shape[1]), outputs
        )
        summary |= {"hls4ml": version("hls4ml"), "hls4ml_interval": target.interval}
    log.info("every implementation equals Keras on all %d events", len(inputs))
    (output_directory / SUMMARY_FILE).write_text(json.dumps(summary, indent=1) + "\n")
