"""The directions in which a group's mapped features vary in good data, and the matrices that discount them.

Under the null hypothesis, the difference d of the features' means has the covariance c S + D, where c = 1/n + 1/m and D
is the covariance of healthy drift. With W = S^(-1/2), the matrix

    A = W^-1 (1 + W D W / c)^(-1/2) W

gives A d the covariance c S, so the statistic of `quadratic` applies to it. A is the identity wherever D is 0.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.column_drift import SLOW_VARIANCE, ColumnScaler, compute_drift_variance, has_only_integers
from tymbal.monitor.detection.feature_tests import FeatureTestSet
from tymbal.monitor.detection.quadratic import DISCOUNT_LEVEL_COUNT, INFLATION, RIDGE, TOLERANCE, VARIANCE
from tymbal.monitor.overdispersion import MIN_SEGMENT_COUNT, compute_student_factor
from tymbal.nplm.samples import subsample_rows

_MAX_PROBE_EVENT_COUNT = 6000
_PROBE_SHIFT = 0.3
_MIN_CONTINUOUS_VALUE_COUNT = 25
# A singular value of standard normal noise exceeds sqrt(rows) + sqrt(columns) by this much about once in 10,000.
_SINGULAR_VALUE_MARGIN = 2.5
# An accepted running condition lies this many standard deviations from the mean of the reference.
ACCEPTED_SIGMAS = 2


class DriftDirections:
    """Adapts one group's feature tests to its healthy variation and to the tolerances of its columns."""

    def __init__(self, tests: FeatureTestSet, parts: Sequence[Array], drift_model: Array) -> None:
        """Store one group's `tests`, the `parts` of the reference that they are fitted to, and its `drift_model`.

        `parts` holds the original reference events, then those of each accepted running condition.
        """
        self._tests = tests
        self._parts = parts
        self._drift_model = drift_model
        self._events = subsample_rows(parts[0], _MAX_PROBE_EVENT_COUNT)
        self.scaler = ColumnScaler.fit(parts[0])
        self._block_slices = list(itertools.starmap(slice, itertools.pairwise(tests.feature_map.group_starts)))
        # The ridge prevents a feature with a near-zero reference variance from dominating the directions.
        self._feature_stds = np.sqrt(tests.scales[VARIANCE] + 0.1 * tests.scales[RIDGE])
        self._responses: dict[int, Array] = {}

    def adapt_tests(self, tolerances: Array, extra_variances: Array) -> FeatureTestSet:
        """Return the tests that discount healthy drift. Both arguments have shape (column_count,).

        A column's mean score may change by `tolerances`, and has slow drift of at least `extra_variances`.
        """
        tests = self._tests
        scales, corrections = tests.scales.copy(), np.zeros_like(tests.corrections)
        for column in np.flatnonzero(tolerances).tolist():
            first_order, second_order = np.abs(self._get_responses(column)).max(1)
            scales[TOLERANCE] += tolerances[column] * first_order + tolerances[column] ** 2 * second_order
        corrections[INFLATION] = tests.corrections[INFLATION] * self._estimate_isotropic_inflation()
        # The mean of each running condition is estimated from its own events, so the smallest part determines the
        # statistical error of the reference.
        reference_count = float(min(map(len, self._parts)))
        discounts = self._build_discounts(extra_variances, reference_count)
        return replace(
            tests, scales=scales, corrections=corrections, reference_count=reference_count, discounts=discounts
        )

    def _build_discounts(self, extra_variances: Array, reference_count: float) -> Array:
        """Build the matrix A of each block, flattened and concatenated, for 2**level events in row `level`."""
        event_counts = 2.0 ** np.arange(DISCOUNT_LEVEL_COUNT)
        terms = [*self._list_column_terms(extra_variances, event_counts), *self._list_empirical_terms(event_counts)]
        accepted_variances = np.full(DISCOUNT_LEVEL_COUNT, ACCEPTED_SIGMAS**-2)
        terms += [
            (self._tests.feature_map.compute_features(subsample_rows(part, 50_000)).mean(0), accepted_variances)
            for part in self._parts[1:]
        ]
        if not terms:
            return self._tests.discounts
        directions = np.array([direction for direction, _ in terms]) / self._feature_stds
        variances = np.array([variance / (1 / event_counts + 1 / reference_count) for _, variance in terms])
        matrices = []
        for block in self._block_slices:
            weighted_directions = directions[:, block].T * variances.T[:, None, :]
            eigenvalues, eigenvectors = np.linalg.eigh(weighted_directions @ directions[:, block])
            shrinkage_matrices = (eigenvectors / np.sqrt(1 + eigenvalues.clip(0))[:, None, :]) @ eigenvectors.mT
            stds = self._feature_stds[block]
            matrices.append((stds[:, None] * shrinkage_matrices / stds).reshape(DISCOUNT_LEVEL_COUNT, -1))
        return np.hstack(matrices)

    def _list_column_terms(self, extra_variances: Array, event_counts: Array) -> Iterator[tuple[Array, Array]]:
        """Yield (direction, variance for each of `event_counts`) for the drift of each column's mean."""
        model = self._drift_model.copy()
        model[SLOW_VARIANCE] = np.maximum(model[SLOW_VARIANCE], extra_variances)
        variances = np.array([compute_drift_variance(model, event_count) for event_count in event_counts])
        for column in np.flatnonzero(variances.any(0)).tolist():
            first_order, second_order = self._get_responses(column)
            yield from ((direction, variances[:, column]) for direction in first_order)
            yield from ((direction, np.minimum(4 * variances[:, column] ** 2, 1)) for direction in second_order)

    @cached_property
    def _features(self) -> Array:
        features = self._tests.feature_map.compute_features(self._events)
        return np.asarray(features - features.mean(0))

    def _get_responses(self, column: int) -> Array:
        """Return the features' first and second Taylor coefficients in the mean score of `column`.

        The shape is (2, mechanism_count, feature_count). Mechanism 0 reweights the events, which also shifts correlated
        columns. Mechanism 1, for a continuous column, adds a constant to `column` only.
        """
        if column not in self._responses:
            scores = self.scaler(self._events)[:, column]
            squares = scores**2 - np.mean(scores**3) * scores
            responses = [np.array([scores, squares / 2]) @ self._features / len(scores)]
            values = self._events[:, column]
            if len(np.unique(values)) >= _MIN_CONTINUOUS_VALUE_COUNT and not has_only_integers(values):
                step = np.eye(self._events.shape[1], dtype=np.float32)[column] * _PROBE_SHIFT * self.scaler.std[column]
                lower, centre, upper = (
                    self._tests.compute_moments(self._events + sign * step)[: len(self._feature_stds)]
                    for sign in (-1, 0, 1)
                )
                differences = [(upper - lower) / _PROBE_SHIFT, (upper + lower - 2 * centre) / _PROBE_SHIFT**2]
                responses.append(np.array(differences) / 2)
            self._responses[column] = np.stack(responses, axis=1)
        return self._responses[column]

    def _list_empirical_terms(self, event_counts: Array) -> Iterator[tuple[Array, Array]]:
        """Yield (direction, variance for each of `event_counts`) for each significant principal axis of the segments.

        These terms model drift that leaves the column means unchanged, such as that of a width or a correlation.
        """
        sums, lengths = self._tests.segment_sums, self._tests.segment_lengths
        while (segment_count := len(lengths)) >= MIN_SEGMENT_COUNT:
            residuals = sums / np.sqrt(lengths)[:, None] / self._feature_stds
            is_longest = segment_count == MIN_SEGMENT_COUNT
            # The excess variance at the longest time scale is not assumed to decrease with the event count.
            factors = compute_student_factor(segment_count) / np.maximum(
                lengths.mean(), event_counts * (not is_longest)
            )
            for block in self._block_slices:
                eigenvalues, eigenvectors = np.linalg.eigh(residuals[:, block].T @ residuals[:, block])
                max_noise_singular_value = (
                    math.sqrt(segment_count - 1) + math.sqrt(len(eigenvalues)) + _SINGULAR_VALUE_MARGIN
                )
                for index in np.flatnonzero(eigenvalues > max_noise_singular_value**2):
                    direction = np.zeros(len(self._feature_stds))
                    direction[block] = eigenvectors[:, index] * self._feature_stds[block]
                    yield direction, (eigenvalues[index] / (segment_count - 1) - 1) * factors
            sums, lengths = sums[::2] + sums[1::2], lengths[::2] + lengths[1::2]

    def _estimate_isotropic_inflation(self) -> Array:
        """Estimate each block's median variance ratio between segments, which duplicated rows raise above 1."""
        sums, lengths, scales = self._tests.segment_sums, self._tests.segment_lengths, self._tests.scales
        ratios = (1 / lengths) @ sums**2 / (len(lengths) - 1) / (scales[VARIANCE] + 1e-12)
        is_relevant = scales[VARIANCE] > 0.2 * scales[RIDGE]
        medians = np.array([np.median([1, *ratios[block][is_relevant[block]]]) for block in self._block_slices])
        return np.where(medians > 1 + 3 * math.sqrt(2 / len(lengths)), medians, 1)
