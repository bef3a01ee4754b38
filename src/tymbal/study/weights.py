"""The weights in a circuit's sum, attributed to each input and each threshold or bit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tymbal import circuit
from tymbal.calo.geometry import SHAPE

_SCHEMA = pl.Schema(
    {
        "model": pl.String(),
        **dict.fromkeys(("input", "phi", "eta"), pl.Int64()),
        "reads": pl.String(),
        "threshold": pl.Int64(),
        **dict.fromkeys(("weight", "share"), pl.Float64()),
        "reason": pl.String(),
    }
)


def weight_table(model: circuit.Circuit) -> pl.DataFrame:
    """Tabulate the weight of each comparison of `model` that reaches the sum. A gate splits its weight equally.

    `reads` is `count` for `input >= threshold`, and `bit` for the one bit of the input whose value is `threshold`.
    Any other comparison of an input's lowest N bits has `lowest N bits`.
    """
    weights = np.bincount(model.sum_nodes, model.sum_weights, model.node_count).astype(np.float64)
    for gate in reversed(range(model.gate_count)):
        input_nodes = model.gate_inputs[gate][model.gate_inputs[gate] != circuit.UNUSED]
        np.add.at(weights, input_nodes, weights[model.comparison_count + gate] / max(len(input_nodes), 1))
    columns = {"input": model.compare_input, "reads": model.compare_widths, "threshold": model.compare_threshold}
    comparison_kind = (
        pl.when(pl.col("reads") == model.input_bits)
        .then(pl.lit("count"))
        .when(2 ** pl.col("reads") == 2 * pl.col("threshold"))
        .then(pl.lit("bit"))
        .otherwise(pl.format("lowest {} bits", "reads"))
    )
    return (
        pl.DataFrame(columns)
        .cast(pl.Int64)
        .with_columns(reads=comparison_kind, weight=weights[: model.comparison_count])
        .filter(pl.col("weight") > 0)
        .group_by(*columns)
        .sum()
        .sort(*columns)
        .with_columns(share=pl.col("weight") / pl.sum("weight"))
    )


def build_student_weight_table(models: Sequence[str | Path]) -> pl.DataFrame:
    """Stack the `weight_table` of each file `MODEL.tymbal` in `models`, with each input's `phi` and `eta` index."""
    rows = []
    for path in map(Path, models):
        table = weight_table(circuit.load(path)).with_columns(
            phi=pl.col("input") // SHAPE[1], eta=pl.col("input") % SHAPE[1]
        )
        rows += [{"model": path.stem} | row for row in table.to_dicts() or [{"reason": "the circuit reads no input"}]]
    return pl.DataFrame(rows or [{"reason": "the study has no students"}], _SCHEMA)
