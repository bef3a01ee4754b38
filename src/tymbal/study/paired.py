"""Each student's metrics minus each baseline's, on the same events and the same bootstrap replicas."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.progress import track_progress
from tymbal.stats.bootstrap import draw_event_weights, encode_groups
from tymbal.stats.rates import RankedScores, convert_rates_to_fractions, describe_background_shortage
from tymbal.stats.weighted import WeightedMetrics
from tymbal.study.config.names import TEACHER, parse_training_name
from tymbal.study.scored import Scored

_RATES_KHZ = (3.0, 10.0)
_EFFICIENCY_METRICS = tuple(f"eff_{rate:g}khz" for rate in _RATES_KHZ)
_METRICS = ("auc", *_EFFICIENCY_METRICS, "mae", "emd")
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("student", "baseline", "signal", "measure"), pl.String()),
        **dict.fromkeys(("student_value", "baseline_value", "difference", "error", "seed_error"), pl.Float64()),
        **dict.fromkeys(("student_seeds", "baseline_seeds"), pl.Int64()),
        **dict.fromkeys(("reason", "origin"), pl.String()),
    }
)


def _bootstrap_metrics(scored_samples: Scored, model: str, fractions: Array, seed: int) -> tuple[Array, dict[str, str]]:
    """Return the metrics of `model`, shape (seeds, 1 + replicas, signals, metrics), and why any metric is invalid."""
    background, *signals = scored_samples.samples
    teacher_scores = [scored_samples.load_scores(TEACHER, signal) for signal in signals]
    evaluators = []
    reasons = {}
    for training in (name for name in scored_samples.trainings if parse_training_name(name)[0] == model):
        background_scores = scored_samples.load_scores(training, background)
        signal_scores = [scored_samples.load_scores(training, signal) for signal in signals]
        evaluators.append(WeightedMetrics(background_scores, signal_scores, teacher_scores))
        ranked_background = RankedScores(background_scores)
        passing_counts = ranked_background.count_above(ranked_background.find_thresholds(fractions))
        for metric, count, fraction in zip(_EFFICIENCY_METRICS, passing_counts, fractions, strict=True):
            if reason := describe_background_shortage(int(count), len(ranked_background), fraction):
                reasons[metric] = f"{training}: {reason}"
    # The weights depend only on the seed and the sample, so all models get the same replicas.
    weight_streams = [
        draw_event_weights(
            encode_groups(scored_samples.load_sources(name), len(scored_samples.load_scores(TEACHER, name))), seed, name
        )
        for name in scored_samples.samples
    ]
    values = [
        [evaluator.compute_metrics(fractions.tolist(), background_weights, signal_weights) for evaluator in evaluators]
        for background_weights, *signal_weights in zip(*weight_streams, strict=True)
    ]
    return np.swapaxes(values, 0, 1), reasons


def _summarise_difference(student_values: Array, baseline_values: Array) -> dict[str, float | None]:
    """Compute the numeric columns of a row, from one metric of each model, of shape (seeds, 1 + replicas)."""
    differences = student_values.mean(0) - baseline_values.mean(0)
    variances = [
        values[:, 0].var(ddof=1) / len(values) for values in (student_values, baseline_values) if len(values) > 1
    ]
    return {
        "student_value": student_values[:, 0].mean(),
        "baseline_value": baseline_values[:, 0].mean(),
        "difference": differences[0],
        "error": differences[1:].std(ddof=1),
        "seed_error": np.sqrt(sum(variances)) if variances else None,
    }


def paired_table(
    scored_samples: Scored, students: Sequence[str], baselines: Sequence[str], bunches: int, seed: int
) -> pl.DataFrame:
    """Tabulate, per signal and metric, each of `students` minus each of `baselines`, as means over their trainings.

    `error` is the standard deviation of the difference over bootstrap replicas drawn from `seed`. `seed_error` is its
    standard error from the spread of the trainings, and is null where each model was trained once.
    """
    if not (students and baselines):
        return pl.DataFrame([{"reason": f"the study has no {'baselines' if students else 'students'}"}], _SCHEMA)
    background, *signals = scored_samples.samples
    origins = [scored_samples.describe_origin(background, signal) for signal in signals]
    fractions = convert_rates_to_fractions(_RATES_KHZ, bunches)
    values, reasons = {}, {}
    for model in track_progress([*students, *baselines], "models"):
        values[model], reasons[model] = _bootstrap_metrics(scored_samples, model, fractions, seed)
    rows = []
    for student, baseline, (signal_index, signal), (metric_index, metric) in itertools.product(
        students, baselines, enumerate(signals), enumerate(_METRICS)
    ):
        reason = reasons[student].get(metric) or reasons[baseline].get(metric)
        row = {
            "student": student,
            "baseline": baseline,
            "signal": signal,
            "measure": metric,
            "student_seeds": len(values[student]),
            "baseline_seeds": len(values[baseline]),
            "reason": reason,
            "origin": origins[signal_index],
        }
        pair = (values[model][:, :, signal_index, metric_index] for model in (student, baseline))
        rows.append(row if reason else {**row, **_summarise_difference(*pair)})
    return pl.DataFrame(rows, _SCHEMA)
