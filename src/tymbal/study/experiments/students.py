"""The student table: each model's physics metrics and hardware cost, followed by the trigger paper's."""

import json
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tymbal.study.config.names import parse_training_name
from tymbal.study.experiments.performance import HEADLINE_KHZ

_COST_COLUMNS = ("lut", "ff", "dsp", "bram", "latency_cycles", "interval")
_PHYSICS_COLUMNS = ("mae", "emd", "auc", "eff_10khz")
_DETAIL_COLUMNS = ("eff_10khz_low", "eff_10khz_high", "background_events", "mae_background", "emd_background")

# Costs are the trigger paper's table 1. Physics is of its authors' scores (ligerlac/ml4physics-paper-plots@10fa47b)
# of hadronic top pairs and 2017 ZeroBias; they have none for LGN-LT2, whose figures are from their notebook.
PUBLISHED = pl.DataFrame(
    [
        ("published-teacher", None, None, None, None, None, 0.0, 0.0, 0.8504, 0.1792),
        ("published-qkeras", 159_447, 50_368, 697, 16, 4, 4.802, 1.291, 0.8631, 0.0959),
        ("published-hgq-1e-5", 111_848, 27_776, 4, 17, 4, 7.519, 1.896, 0.8671, 0.1197),
        ("published-hgq-1e-4", 38_111, 6229, 1, 11, 4, 5.443, 1.193, 0.8472, 0.0987),
        ("published-hgq-mixed", 24_947, 3019, 0, 8, 4, 7.222, 1.197, 0.8392, 0.0953),
        ("published-lgn-lt2", 19_977, 856, 0, 3, 2, 32.7, None, 0.53, None),
    ],
    ["model", "lut", "ff", "dsp", "latency_cycles", "interval", "emd", "emd_background", "auc", "eff_10khz"],
    orient="row",
).with_columns(
    tool=pl.when(pl.col("lut").is_not_null()).then(pl.lit("vitis-published")),
    source=pl.lit("published"),
    signal=pl.lit("tt_hadronic"),
    origin=pl.lit("CMS 2017 ZeroBias data and simulated top pairs"),
)


def _read_costs(paths: Sequence[str | Path]) -> pl.DataFrame:
    """Read a row from each cost file `TRAINING.FLOW.json` in `paths`."""
    rows = []
    for path in map(Path, paths):
        cost = json.loads(path.read_text())
        model, seed = parse_training_name(path.stem.rpartition(".")[0])
        rows.append(cost | {"model": model, "seed": seed, "levels": max(cost.get("stage_levels") or [None])})
    key_types = {"model": pl.String, "seed": pl.Int64, "tool": pl.String, "version": pl.String}
    cost_types = dict.fromkeys((*_COST_COLUMNS, "levels"), pl.Float64)
    return pl.DataFrame(rows, key_types | cost_types | {"meets_timing": pl.Boolean})


def _join_physics_metrics(performance: pl.DataFrame, working_points: pl.DataFrame) -> pl.DataFrame:
    """Join the tables `performance` and `working_points` into a row per training, on the first signal."""
    background, signal = performance["sample"].unique(maintain_order=True)[:2]
    background_distances = performance.filter(sample=background).select(
        "model", "seed", mae_background="mae", emd_background="emd"
    )
    headline_points = working_points.filter(signal=signal, rate_khz=HEADLINE_KHZ).select(
        "model",
        "seed",
        "signal",
        "background_events",
        "reason",
        eff_10khz="efficiency",
        eff_10khz_low="efficiency_low",
        eff_10khz_high="efficiency_high",
    )
    return (
        performance.filter(sample=signal)
        .join(background_distances, on=["model", "seed"], maintain_order="left")
        .join(headline_points, on=["model", "seed"], maintain_order="left")
    )


def build_student_table(
    performance: pl.DataFrame, working_points: pl.DataFrame, cost_paths: Sequence[str | Path]
) -> pl.DataFrame:
    """Tabulate the mean and standard deviation over seeds per model and tool, followed by the published rows.

    `performance` and `working_points` are result tables, and `cost_paths` are the cost files. A model without
    a cost file has a null tool.
    """
    trainings = _join_physics_metrics(performance, working_points).join(
        _read_costs(cost_paths), on=["model", "seed"], how="left", maintain_order="left_right"
    )
    averaged_columns = (*_COST_COLUMNS, *_PHYSICS_COLUMNS, *_DETAIL_COLUMNS)
    measured_rows = trainings.group_by("model", "tool", maintain_order=True).agg(
        # A mean over only the seeds that have a value would be mistaken for a mean over all seeds.
        *(pl.when(~pl.col(name).has_nulls()).then(pl.mean(name)) for name in averaged_columns),
        pl.max("levels"),
        pl.col("meets_timing").min(),
        pl.len().alias("seeds"),
        pl.col("lut", *_PHYSICS_COLUMNS).std().name.suffix("_sd"),
        pl.lit("measured").alias("source"),
        pl.col("version", "signal", "origin").first(),
        pl.col("reason").drop_nulls().first(),
    )
    table = pl.concat([measured_rows, PUBLISHED], how="diagonal_relaxed")
    count_columns = [*_COST_COLUMNS, "levels", "background_events"]
    integer_columns = [name for name in count_columns if (table[name] == table[name].round()).all()]
    return table.with_columns(pl.col(integer_columns).cast(pl.Int64))
