"""The effect of a nuisance parameter on the reference, learned from samples at minus and plus one sigma."""

from dataclasses import replace

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.nplm.model import LogRatioModel
from tymbal.nplm.samples import EventSample
from tymbal.nplm.settings import Settings
from tymbal.nplm.weighted import WeightedSamples
from tymbal.nplm.width import WidthFitter

_MAX_SELECTION_EVENTS = 10_000
# Beyond the samples' support f is an extrapolation, which must not dominate the toys.
_MAX_LOG_RATIO = 6.0


def _pool_variations(down: EventSample, up: EventSample, settings: Settings, seed: int) -> WeightedSamples:
    normalised_up = replace(up, weights=up.get_weights() / np.abs(up.get_weights()).mean())
    return WeightedSamples(down, normalised_up, settings, seed, None)


def _fit_model(samples: WeightedSamples, sigma: float) -> LogRatioModel:
    fitter = WidthFitter(samples, sigma, observed_only=True)
    return LogRatioModel(samples.scaler, fitter.nystrom_map, fitter.fit_labellings([samples.observed])[1][0])


def _split_sample(sample: EventSample, seed: int) -> list[EventSample]:
    """Split `sample` into a training and a validation part. Samples of equal length are split at the same rows."""
    rows = create_generator(seed, "variation split").permutation(len(sample))[: 2 * _MAX_SELECTION_EVENTS]
    return [sample.select_rows(part) for part in np.array_split(rows, 2)]


def _compute_logistic_loss(model: LogRatioModel, sample: EventSample, label: int) -> float:
    """Compute the loss of `model` per unit weight of `sample`, whose `label` is 1 (up) or -1 (down)."""
    weights = sample.get_weights() / sample.get_weights().sum()
    return float(np.abs(weights) @ np.logaddexp(0, -label * np.sign(weights) * model(sample.values)))


def estimate_shape_slopes(down: EventSample, up: EventSample, values: Array, settings: Settings, seed: int) -> Array:
    """Estimate half the log ratio of the normalised densities of `up` and `down`, at `values` (N, column_count).

    The kernel width is the one with the smallest loss on held-out events.
    """
    settings = replace(settings, sigma=(), penalty=None, converge=True)
    training_down, validation_down = _split_sample(down, seed)
    training_up, validation_up = _split_sample(up, seed)
    training = _pool_variations(training_down, training_up, settings, seed)

    def compute_validation_loss(sigma: float) -> float:
        model = _fit_model(training, sigma)
        return _compute_logistic_loss(model, validation_down, -1) + _compute_logistic_loss(model, validation_up, 1)

    sigma = min((*training.widths, 2 * training.widths[-1]), key=compute_validation_loss)
    model = _fit_model(_pool_variations(down, up, settings, seed), sigma)
    return np.asarray(model(values).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO) / 2)
