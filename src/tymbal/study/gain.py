"""The signal efficiency that each model adds to the control cuts, at equal total rate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.progress import track_progress
from tymbal.core.seeds import create_generator
from tymbal.stats.bootstrap import REPLICA_COUNT, draw_event_weights, encode_groups
from tymbal.stats.menu import TriggerMenu
from tymbal.stats.rates import compute_min_background_count, convert_rates_to_fractions
from tymbal.study.config.names import CONTROLS, parse_training_name
from tymbal.study.scored import Scored

_SCHEMA = pl.Schema(
    {
        "model": pl.String(),
        "seed": pl.Int64(),
        "signal": pl.String(),
        **dict.fromkeys(("rate_khz", "efficiency_cuts", "efficiency_with", "gain", "error", "share"), pl.Float64()),
        **dict.fromkeys(("background_events_cuts", "background_events_with"), pl.Int64()),
        **dict.fromkeys(("reason", "origin"), pl.String()),
    }
)


class _TwoFolds:
    """A test sample split at random into two folds, with no library collision in both."""

    def __init__(self, scored_samples: Scored, sample: str, seed: int) -> None:
        scores = {training: scored_samples.load_scores(training, sample) for training in scored_samples.trainings}
        groups = encode_groups(scored_samples.load_sources(sample), len(scores[CONTROLS[0]]))
        fold_ids = create_generator(seed, "halves", sample).permutation(int(groups.max()) + 1)[groups] % 2
        self.groups = [encode_groups(groups[fold_ids == fold], 0) for fold in (0, 1)]
        self.scores = [{name: values[fold_ids == fold] for name, values in scores.items()} for fold in (0, 1)]
        self.min_size = min(map(len, self.groups))

    def select_scores(self, fold: int, trainings: Sequence[str]) -> list[Array]:
        """Return the scores of `fold` by each of `trainings`."""
        return [self.scores[fold][name] for name in trainings]


def _measure_gains(
    background: _TwoFolds, signal: _TwoFolds, models: list[str], fraction: float, seed: int
) -> list[dict[str, Any]]:
    """Return a row per model. Each fold is measured with the best allocations of the other, and the two are summed."""
    trigger_sets = [CONTROLS, *((*CONTROLS, model) for model in models)]
    menus = [
        [
            TriggerMenu(background.select_scores(fold, names), signal.select_scores(fold, names), fraction)
            for names in trigger_sets
        ]
        for fold in (0, 1)
    ]
    allocations = [[menu.find_best_allocation() for menu in other_fold] for other_fold in reversed(menus)]
    passing_weights = np.zeros((1 + REPLICA_COUNT, len(trigger_sets), 2))
    signal_totals = np.zeros((1 + REPLICA_COUNT, 1))
    for fold in (0, 1):
        background_weights = draw_event_weights(background.groups[fold], seed, "background", fold)
        signal_weights = draw_event_weights(signal.groups[fold], seed, "signal", fold)
        for replica, weights in enumerate(zip(background_weights, signal_weights, strict=True)):
            pairs = zip(menus[fold], allocations[fold], strict=True)
            passing_weights[replica] += [menu.sum_passing_weights(allocation, *weights) for menu, allocation in pairs]
            signal_totals[replica] += weights[1].sum()
    efficiencies = passing_weights[..., 1] / signal_totals
    gains = efficiencies - efficiencies[:, :1]
    return [
        {
            "efficiency_cuts": efficiencies[0, 0],
            "efficiency_with": efficiencies[0, index],
            "gain": gains[0, index],
            "error": gains[1:, index].std(ddof=1),
            "share": round((allocations[0][index][-1] + allocations[1][index][-1]) / 2, 2),
            "background_events_cuts": int(passing_weights[0, 0, 0]),
            "background_events_with": int(passing_weights[0, index, 0]),
        }
        for index in range(1, len(trigger_sets))
    ]


def gain_table(scored_samples: Scored, rates_khz: Sequence[float], bunches: int, seed: int) -> pl.DataFrame:
    """Tabulate the efficiency of the control cuts OR each training in `scored_samples`, minus that of the cuts alone.

    There is a row per signal, training and total rate in `rates_khz`, for `bunches` colliding bunches. `seed` sets
    the folds and the bootstrap.
    """
    background, *signals = scored_samples.samples
    models = [training for training in scored_samples.trainings if training not in CONTROLS]
    background_folds = _TwoFolds(scored_samples, background, seed)
    rows = []
    for signal in track_progress(signals, "signals' gains"):
        signal_folds = _TwoFolds(scored_samples, signal, seed)
        origin = scored_samples.describe_origin(background, signal)
        for rate_khz, fraction in zip(rates_khz, convert_rates_to_fractions(rates_khz, bunches), strict=True):
            reason = None if signal_folds.min_size else "the signal has too few events to split into two folds"
            if (fold_size := background_folds.min_size) < (min_size := compute_min_background_count(fraction)):
                reason = f"this rate needs {min_size:,} background events in each half, and one has {fold_size:,}"
            if reason:
                results = [{"reason": reason}] * len(models)
            else:
                results = _measure_gains(background_folds, signal_folds, models, fraction, seed)
            for (model, training_seed), result in zip(map(parse_training_name, models), results, strict=True):
                key = {"model": model, "seed": training_seed, "signal": signal, "rate_khz": rate_khz}
                rows.append({**key, "origin": origin, **result})
    return pl.DataFrame(rows, _SCHEMA)
