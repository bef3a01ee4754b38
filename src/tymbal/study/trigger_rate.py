"""The integer cut for a requested rate, and its rate: overall, by pile-up, by run, and with one input stuck."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tymbal import circuit
from tymbal.calo.block import ImageBlock
from tymbal.calo.geometry import SHAPE
from tymbal.calo.readers import load_images
from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.core.progress import track_progress
from tymbal.core.stored import read_kind
from tymbal.operations.inputs import read_inputs
from tymbal.operations.scoring import apply_input_mask
from tymbal.stats.rates import (
    RankedScores,
    compute_crossing_rate_khz,
    compute_pass_fraction_interval,
    convert_rates_to_fractions,
    describe_background_shortage,
)

_PILEUP_BIN_COUNT = 6
_SCHEMA = pl.Schema(
    {
        "rate_khz": pl.Float64(),
        "bunches": pl.Int64(),
        "cut": pl.Int64(),
        "threshold": pl.Float64(),
        "condition": pl.String(),
        **dict.fromkeys(("first", "last", "input", "events", "passed"), pl.Int64()),
        **dict.fromkeys(("achieved_rate_khz", "achieved_rate_low_khz", "achieved_rate_high_khz"), pl.Float64()),
        "reason": pl.String(),
    }
)


def _score_with_stuck_input(model: circuit.Circuit, counts: Array, level: int, input_index: int) -> Array:
    """Return the output codes with one input stuck at `level`. `counts` is modified and restored, to avoid a copy."""
    column = counts.reshape(len(counts), -1)[:, input_index]
    original = column.copy()
    column[:] = level
    codes = model.raw.codes(counts)
    column[:] = original
    return codes


def _count_passing_per_stuck_input(model: circuit.Circuit, counts: Array, level: int, cuts: Array) -> Array:
    """Count the events above each of `cuts` with each input in turn stuck at `level`, shape (cuts, inputs)."""
    passing_counts = np.zeros((len(cuts), model.input_count), np.int64)
    blocks = model.raw.stuck_codes(counts, level)
    for codes in track_progress(blocks, f"blocks scored with each input stuck at {level}"):
        passing_counts += (codes > cuts[:, None, None]).sum(axis=2, dtype=np.uint16)
    return passing_counts


def _split_by_condition(name: str, values: Array) -> Iterator[tuple[dict[str, Any], Array]]:
    """Yield the label and row indices of each run, or of each pile-up bin. The bins have about equal event counts."""
    quantiles = np.arange(_PILEUP_BIN_COUNT) / _PILEUP_BIN_COUNT
    lower_edges = values if name == "run" else np.quantile(values, quantiles, method="lower")
    bins = np.searchsorted(np.unique(lower_edges), values, "right")
    for rows in np.split(np.argsort(bins, kind="stable"), np.cumsum(np.bincount(bins))[1:-1]):
        yield {"condition": name, "first": int(values[rows].min()), "last": int(values[rows].max())}, rows


def rate_table(
    model: circuit.Circuit,
    setting: ImageBlock,
    measuring: ImageBlock,
    rates_khz: Sequence[float],
    bunches: int,
    seed: int = 0,
) -> pl.DataFrame:
    """Tabulate the rate of `model` on the events `measuring`, with a row per rate in `rates_khz` and condition.

    Each cut `code > cut` is the loosest that keeps the rate on the events `setting`, for `bunches` colliding bunches.
    A hot input is stuck at full scale, and a dead one at 0. The worst input is the one that changes the number of
    passing events most. `seed` sets the bootstrap of the intervals.
    """
    fractions = convert_rates_to_fractions(rates_khz, bunches)
    total_khz = compute_crossing_rate_khz(bunches)
    ranked = RankedScores(model.codes(setting.images))
    cuts = np.maximum(ranked.find_thresholds(fractions), int(model.layers[-1].output_table.min()) - 1).astype(np.int64)
    counts = model.quantise(measuring.images).copy()
    sources = measuring.columns.get("source")
    codes = model.raw.codes(counts)
    stuck_levels = {"hot": 2**model.input_bits - 1, "dead": 0}
    stuck_counts = {
        fault: _count_passing_per_stuck_input(model, counts, level, cuts) for fault, level in stuck_levels.items()
    }

    def measure_rate(pass_mask: Array, rows: slice | Array = slice(None)) -> dict[str, Any]:
        pass_mask = pass_mask[rows]
        low, high = compute_pass_fraction_interval(pass_mask, None if sources is None else sources[rows], seed)
        return {
            "events": len(pass_mask),
            "passed": int(pass_mask.sum()),
            "achieved_rate_khz": total_khz * float(pass_mask.mean()),
            "achieved_rate_low_khz": total_khz * low,
            "achieved_rate_high_khz": total_khz * high,
        }

    def measure_conditions(cut_index: int, cut: int) -> Iterator[dict[str, Any]]:
        pass_mask = codes > cut
        yield {"condition": "all"} | measure_rate(pass_mask)
        for name in ("pileup", "run"):
            if name in measuring.columns:
                subsets = _split_by_condition(name, measuring.columns[name])
                yield from (label | measure_rate(pass_mask, rows) for label, rows in subsets)
            else:
                yield {"condition": name, "reason": f"the events have no column '{name}'"}
        for fault, level in stuck_levels.items():
            passing_counts = stuck_counts[fault][cut_index]
            input_indices = {
                "worst": int(np.abs(passing_counts - pass_mask.sum()).argmax()),
                "median": int(passing_counts.argsort(kind="stable")[len(passing_counts) // 2]),
            }
            for name, input_index in input_indices.items():
                stuck_passed = _score_with_stuck_input(model, counts, level, input_index) > cut
                yield {"condition": f"{fault}_{name}", "input": input_index} | measure_rate(stuck_passed)

    table_rows = []
    for cut_index, (rate_khz, cut) in enumerate(zip(rates_khz, cuts.tolist(), strict=True)):
        shortage = describe_background_shortage(int(ranked.count_above(cut)), len(ranked), fractions[cut_index])
        common_columns = {
            "rate_khz": rate_khz,
            "bunches": bunches,
            "cut": cut,
            "threshold": cut * 2.0**-model.fraction_bits,
            "reason": shortage and f"where the cut is set, {shortage}",
        }
        table_rows += [common_columns | row for row in measure_conditions(cut_index, cut)]
    return pl.DataFrame(table_rows, _SCHEMA)


def build_file_rate_table(
    model: str | Path, background: str | Path, rate_khz: float, bunches: int, input_mask: str | None = None
) -> pl.DataFrame:
    """Build the `rate_table` of the circuit file `model`, setting and measuring the cut on the file `background`.

    The inputs in `input_mask` are read as 0, as `apply_input_mask` describes.
    """
    # An invalid rate is reported before the events are read.
    convert_rates_to_fractions([rate_khz], bunches)
    require(read_kind(model) != "teacher", f"{model}: is a teacher, which has no integer cut. Distill it to a circuit.")
    loaded_circuit = apply_input_mask(circuit.load(model), input_mask)
    require(
        loaded_circuit.output_count == 1,
        f"{model}: has {loaded_circuit.output_count} outputs. A rate needs a circuit with one score.",
    )
    if loaded_circuit.input_shape == SHAPE:
        events = load_images(background)
    else:
        events = ImageBlock(read_inputs(background, loaded_circuit.columns)[0])
    try:
        return rate_table(loaded_circuit, events, events, [rate_khz], bunches)
    except InputError as error:
        raise InputError(f"{background}: {error}") from error


def build_student_rate_table(
    models: Sequence[str | Path],
    validation: ImageBlock,
    test: ImageBlock,
    rates_khz: Sequence[float],
    bunches: int,
    seed: int,
) -> pl.DataFrame:
    """Stack the `rate_table` of each file `MODEL.tymbal` in `models`, set on `validation` and measured on `test`."""
    tables = [
        rate_table(circuit.load(path), validation, test, rates_khz, bunches, seed).insert_column(
            0, pl.lit(Path(path).stem).alias("model")
        )
        for path in models
    ]
    placeholder = pl.DataFrame([{"reason": "the study has no students"}], pl.Schema({"model": pl.String(), **_SCHEMA}))
    return pl.concat(tables or [placeholder])
