"""Tables of the models' scores: distances to the teacher, AUCs, working points, histograms and ROC curves."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.progress import track_progress
from tymbal.stats.distances import compute_emd, compute_mae
from tymbal.stats.rates import MIN_BACKGROUND_EVENTS, RankedScores, RateCuts, compute_crossing_rate_khz
from tymbal.stats.roc import compute_auc
from tymbal.study.config.names import CONTROLS, TEACHER, parse_training_name
from tymbal.study.scored import Scored

HEADLINE_KHZ = 10.0
_PAPER_SCORE_RANGE = (0, 256)
_SCORE_BIN_COUNT = 64
_CURVE_POINT_COUNT = 60
_TEXT_COLUMNS = ("model", "tool", "version", "sample", "signal", "source", "origin", "reason")
_INTEGER_COLUMNS = ("seed", "seeds", "events", "signal_events")
_EFFICIENCY_COLUMNS = ("efficiency", "efficiency_low", "efficiency_high")


def read_result_table(path: str | Path) -> pl.DataFrame:
    """Read a trigger result CSV at `path`. A column keeps its type if it is all null, or if its text looks numeric."""
    return pl.read_csv(path, infer_schema=False, glob=False).with_columns(
        pl.exclude(*_TEXT_COLUMNS, *_INTEGER_COLUMNS, "meets_timing").cast(pl.Float64),
        pl.selectors.by_name(_INTEGER_COLUMNS, require_all=False).cast(pl.Int64),
        pl.selectors.by_name("meets_timing", require_all=False) == "true",
    )


def _build_training_columns(training: str) -> dict[str, Any]:
    return dict(zip(("model", "seed"), parse_training_name(training), strict=True))


def build_performance_table(scored_samples: Scored) -> pl.DataFrame:
    """Tabulate MAE, EMD and AUC per training and sample of `scored_samples`.

    A control cut has no distance to the teacher, and the background has no AUC.
    """
    background = scored_samples.samples[0]
    rows = []
    for training in track_progress(scored_samples.trainings, "models compared"):
        background_scores = scored_samples.load_scores(training, background)
        is_model = training not in CONTROLS
        for sample in scored_samples.samples:
            scores = scored_samples.load_scores(training, sample)
            teacher_scores = scored_samples.load_scores(TEACHER, sample)
            rows.append(
                {
                    **_build_training_columns(training),
                    "sample": sample,
                    "events": len(scores),
                    "mae": compute_mae(scores, teacher_scores) if is_model else None,
                    "emd": compute_emd(scores, teacher_scores) if is_model else None,
                    "auc": None if sample == background else compute_auc(background_scores, scores),
                    "origin": scored_samples.describe_origin(background, sample),
                }
            )
    return pl.DataFrame(rows, infer_schema_length=None)


def build_working_point_table(
    scored_samples: Scored, rates_khz: Sequence[float], bunches: int, seed: int
) -> pl.DataFrame:
    """Tabulate the working point per training and signal of `scored_samples`, at `rates_khz` and at 10 kHz.

    The intervals come from resampling the library collisions with `seed`.
    """
    background, *signals = scored_samples.samples
    sources = {sample: scored_samples.load_sources(sample) for sample in scored_samples.samples}
    rates_khz = sorted({*map(float, rates_khz), HEADLINE_KHZ})
    rows = []
    for training in track_progress(scored_samples.trainings, "models' working points"):
        cuts = RateCuts(scored_samples.load_scores(training, background), rates_khz, bunches, sources[background], seed)
        for signal in signals:
            points = cuts.measure_efficiencies(scored_samples.load_scores(training, signal), sources[signal])
            keys = {**_build_training_columns(training), "signal": signal}
            origin = scored_samples.describe_origin(background, signal)
            rows += [{**keys, **asdict(point), "origin": origin} for point in points]
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(
        pl.col(_EFFICIENCY_COLUMNS).cast(pl.Float64), pl.col("reason").cast(pl.String)
    )


def build_score_histograms(scored_samples: Scored) -> pl.DataFrame:
    """Histogram the scores per model and sample of `scored_samples`. The outer bins include the underflow and overflow.

    The bins span the paper's range, unless the teacher's scores exceed it or use less than an eighth of it.
    """
    teacher_scores = np.concatenate([scored_samples.load_scores(TEACHER, sample) for sample in scored_samples.samples])
    min_score, max_score = _PAPER_SCORE_RANGE
    fits_paper_range = (
        min_score <= teacher_scores.min() and (max_score - min_score) / 8 < teacher_scores.max() <= max_score
    )
    edges = np.histogram_bin_edges(teacher_scores, _SCORE_BIN_COUNT, _PAPER_SCORE_RANGE if fits_paper_range else None)
    bins = {"score_low": edges[:-1], "score_high": edges[1:]}
    tables = []
    for sample in scored_samples.samples:
        origin = scored_samples.describe_origin(sample)
        for model in scored_samples.trainings:
            counts = np.histogram(scored_samples.load_scores(model, sample).clip(edges[0], edges[-1]), edges)[0]
            tables.append(pl.DataFrame({"model": model, "sample": sample, **bins, "events": counts, "origin": origin}))
    return pl.concat(tables)


def build_roc_curves(scored_samples: Scored, working_points: pl.DataFrame, bunches: int) -> pl.DataFrame:
    """Tabulate efficiency against rate per training and signal of `scored_samples`, down to 10 background events.

    The rows of seed 0 of the working-point table `working_points` follow, marked by the column `working_point`.
    """
    background, *signals = scored_samples.samples
    tables = []
    for model in scored_samples.trainings:
        ranked_background = RankedScores(scored_samples.load_scores(model, background))
        fractions = np.geomspace(min(1, MIN_BACKGROUND_EVENTS / len(ranked_background)), 1, _CURVE_POINT_COUNT)
        thresholds = np.unique(ranked_background.find_thresholds(fractions))[::-1]
        thresholds = thresholds[
            ranked_background.count_above(thresholds) >= min(MIN_BACKGROUND_EVENTS, len(ranked_background))
        ]
        passing_counts = ranked_background.count_above(thresholds)
        for signal in signals:
            ranked_signal = RankedScores(scored_samples.load_scores(model, signal))
            curve = {
                "model": model,
                "signal": signal,
                "auc": compute_auc(ranked_background.scores, ranked_signal.scores),
                "threshold": thresholds,
                "background_events": passing_counts,
                "achieved_rate_khz": passing_counts / len(ranked_background) * compute_crossing_rate_khz(bunches),
                "efficiency": ranked_signal.count_above(thresholds) / len(ranked_signal),
                "origin": scored_samples.describe_origin(background, signal),
            }
            tables.append(pl.DataFrame(curve))
    curves = pl.concat(tables).with_columns(working_point=False)
    auc_table = curves.select("model", "signal", "auc").unique(maintain_order=True)
    working_point_rows = (
        working_points.filter(seed=0)
        .drop("seed")
        .join(auc_table, on=["model", "signal"], maintain_order="left")
        .with_columns(pl.col("background_events").cast(pl.Int64), working_point=True)
    )
    return pl.concat([curves, working_point_rows], how="diagonal_relaxed")
