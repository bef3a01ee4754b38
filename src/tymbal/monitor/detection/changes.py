"""The built-in diagnoses: which kind of change explains an alarm, with its size and onset."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.batch import NO_TIME, TICKS_PER_SECOND, Channel
from tymbal.monitor.column_drift import ColumnScaler
from tymbal.monitor.schema import Schema
from tymbal.monitor.verdict import Change
from tymbal.nplm.samples import subsample_rows

_ADVICE = {
    "dead": "Check the power, cables and readout of this part. Mask it if it cannot be recovered.",
    "hot": "Check the thresholds, grounding and voltage of this part. Mask it if the noise persists.",
    "rate": "Check the trigger, the beam conditions, and the readout for lost data.",
    "stuck": "Check the digitiser or sensor of this value, and reload its configuration.",
    "shifted": "Check the voltage, temperature and calibration constants behind this value.",
    "wider": "Check for noise, and for an unstable voltage or clock.",
    "narrower": "Check for saturation, a changed threshold, or a lost part of the signal.",
    "decorrelated": "Check the cabling, and that the readout is synchronised.",
    "correlated": "Check for cross-talk and common-mode noise.",
}
_MIN_SUFFIX_LENGTH = 20
_MIN_Z = 4.5
_MAX_COLUMN_COUNT = 5
# A column that is tested given conditions keeps this fraction of its width when it is stuck.
_STUCK_WIDTH_FRACTION = 0.05
_MIN_UNIX_TIME_S = 1e8


def create_change(
    kind: str,
    text: str,
    sizes: tuple[float, float],
    onset_ticks: float,
    features: tuple[str, ...] = (),
    channels: tuple[Channel, ...] = (),
) -> Change:
    """Create a change with the advice for `kind`. `sizes` are the observed and the expected value."""
    since_s = None if onset_ticks == NO_TIME else float(onset_ticks) / TICKS_PER_SECOND
    return Change(kind, text, float(sizes[0]), float(sizes[1]), since_s, features, channels, _ADVICE[kind])


def format_data_time(time_s: float, time_format: str | None) -> str:
    """Format `time_s` as a time of day if it is a Unix time or `time_format` has hours, and otherwise in seconds."""
    if _MIN_UNIX_TIME_S < time_s < 1e10 or "%H" in (time_format or ""):
        return f"{datetime.fromtimestamp(time_s % 86_400, UTC):%H:%M:%S}"
    return f"{time_s:,.1f} s"


def describe_shift(name: str, observed: float, expected: float, onset_ticks: float, context: str = "") -> Change:
    """Describe the change of the mean of the feature `name`. `context` follows the size in the text."""
    text = f"{name}: {'up' if observed > expected else 'down'} by {abs(observed - expected):.3g}{context}"
    return create_change("shifted", f"{text}, from {expected:.6g}", (observed, expected), onset_ticks, (name,))


def describe_correlation(names: tuple[str, ...], observed: float, expected: float, onset_ticks: float) -> Change:
    """Describe the change of the correlation of the two features `names`."""
    text = f"{' and '.join(names)}: correlation {observed:.2f}, {expected:.2f} expected"
    kind = "decorrelated" if (observed - expected) * expected < 0 and abs(expected) > 0.1 else "correlated"
    return create_change(kind, text, (observed, expected), onset_ticks, names)


def _find_onset(scores: Array) -> tuple[int, float]:
    """Return the index from which the mean of `scores` differs most significantly from 0, and the Z of that mean."""
    suffix_z = scores[::-1].cumsum() / np.sqrt(np.arange(1, len(scores) + 1))
    min_length = min(_MIN_SUFFIX_LENGTH, len(scores))
    length = min_length + int(np.abs(suffix_z[min_length - 1 :]).argmax())
    return len(scores) - length, float(suffix_z[length - 1])


def _find_indicator_onset(indicators: Array, expected_fraction: float) -> tuple[int, float]:
    """Apply `_find_onset` to the Boolean `indicators`, whose mean in the reference is `expected_fraction`."""
    return _find_onset(
        (indicators - expected_fraction) / math.sqrt(max(expected_fraction * (1 - expected_fraction), 0.01))
    )


def _measure_location_and_width(values: Array) -> tuple[float, float]:
    scaler = ColumnScaler.fit(values[:, None])
    return float(scaler.mean[0]), float(scaler.std[0])


def _compute_correlations(scores: Array) -> Array:
    centred_scores = scores - scores.mean(0)
    norms = np.sqrt((centred_scores**2).sum(0)) + 1e-9
    return np.asarray((centred_scores.T @ centred_scores / np.outer(norms, norms)).clip(-0.9999, 0.9999))


class ChangeFinder:
    """Describes how the latest events of one group differ from its reference."""

    def __init__(self, schema: Schema, reference: Array) -> None:
        """Fit the scalers and correlations to one group's `reference`, with a column per feature of `schema`."""
        self._schema = schema
        self._reference = subsample_rows(reference, 20_000)
        self._scaler = ColumnScaler.fit(self._reference)
        scores = self._scaler(self._reference)
        self._correlations = _compute_correlations(scores)
        self._magnitude_scaler = ColumnScaler.fit(np.abs(scores))

    def find_changes(
        self, values: Array, ticks: Array, columns: Sequence[int], max_column_z: float, event_count: int
    ) -> Iterator[Change]:
        """Yield one correlation change if `max_column_z` is below `_MIN_Z`, or else a change for each of `columns`.

        `max_column_z` is the largest Z of any column. `values` and `ticks` are the latest events, of which the last
        `event_count` raised the alarm.
        """
        scores = self._scaler(values)
        if max_column_z < _MIN_Z and (change := self._find_correlation_change(scores, ticks, event_count)):
            yield change
            return
        for column in columns[:_MAX_COLUMN_COUNT]:
            change = self._find_degenerate_values(column, values[:, column], ticks)
            yield change or self._find_moment_change(column, values[:, column], scores, ticks)

    def _find_degenerate_values(self, column: int, values: Array, ticks: Array) -> Change | None:
        """Return a change if the fraction of non-finite or constant `values` in `column` changed, or else None."""
        name, reference = self._schema.feature_names[column], self._reference[:, column]
        expected = float((~np.isfinite(reference)).mean())
        start, z = _find_indicator_onset(~np.isfinite(values), expected)
        if abs(z) > _MIN_Z:
            observed = float((~np.isfinite(values[start:])).mean())
            text = f"{name}: missing or infinite in {observed:.0%} of events, {expected:.0%} expected"
            return create_change("dead" if z > 0 else "rate", text, (observed, expected), ticks[start], (name,))
        latest_values, counts = np.unique(values[-_MIN_SUFFIX_LENGTH:], return_counts=True)
        mode = latest_values[counts.argmax()]
        expected = float((reference == mode).mean())
        start, z = _find_indicator_onset(values == mode, expected)
        observed = float((values[start:] == mode).mean())
        if z > _MIN_Z and observed > 0.3 + 0.7 * expected and self._scaler.std[column] > 0:
            value = float(mode) + self._schema.origins.get(name, 0.0)
            text = f"{name}: at {value:.6g} in {observed:.0%} of events, {expected:.0%} expected"
            return create_change("stuck", text, (observed, expected), ticks[start], (name,))
        return None

    def _find_moment_change(self, column: int, values: Array, scores: Array, ticks: Array) -> Change:
        """Return the change of the mean or of the standard deviation of `values` in `column`, whichever is larger."""
        name = self._schema.feature_names[column]
        expected_mean, expected_std = float(self._scaler.mean[column]), float(self._scaler.std[column])
        if expected_std:
            onsets = _find_onset(scores[:, column]), _find_onset(self._magnitude_scaler(np.abs(scores))[:, column])
        else:
            onsets = (_find_indicator_onset(values != expected_mean, 0),) * 2
        start = max(onsets, key=lambda onset: abs(onset[1]))[0]
        mean, std = _measure_location_and_width(values[start:])
        width_ratio = max(std / expected_std, 1e-9) if expected_std else 1.0
        if abs(mean - expected_mean) >= expected_std * abs(math.log(width_ratio)):
            origin = self._schema.origins.get(name, 0.0)
            return describe_shift(name, mean + origin, expected_mean + origin, ticks[start])
        kind = "wider" if width_ratio > 1 else "narrower" if width_ratio > _STUCK_WIDTH_FRACTION else "stuck"
        text = f"{name}: standard deviation {std:.3g}, {expected_std:.3g} expected"
        return create_change(kind, text, (std, expected_std), ticks[start], (name,))

    def _find_correlation_change(self, scores: Array, ticks: Array, event_count: int) -> Change | None:
        """Return the largest correlation change in the last `event_count` rows of `scores`, or None below `_MIN_Z`."""
        latest_scores = scores[-event_count:]
        is_tested = np.array([feature.in_joint_test for feature in self._schema.features]) & (latest_scores.std(0) > 0)
        differences = np.arctanh(_compute_correlations(latest_scores)) - np.arctanh(self._correlations)
        pair_z = np.triu(np.abs(differences) * np.outer(is_tested, is_tested), 1) * math.sqrt(len(latest_scores))
        if pair_z.max() < _MIN_Z:
            return None
        first_column, second_column = divmod(int(pair_z.argmax()), len(pair_z))
        expected = float(self._correlations[first_column, second_column])
        pair = scores[:, [first_column, second_column]]
        products = pair.prod(1) - expected * (pair**2).mean(1)
        start = _find_onset(products)[0]
        observed = float(_compute_correlations(pair[start:])[0, 1])
        names = self._schema.feature_names[first_column], self._schema.feature_names[second_column]
        return describe_correlation(names, observed, expected, ticks[start])
