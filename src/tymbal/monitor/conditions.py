"""Regressions of features and of the event rate on running conditions, such as luminosity or temperature."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from tymbal.core.arrays import Array
from tymbal.monitor.batch import EventBatch
from tymbal.monitor.column_drift import ColumnScaler
from tymbal.monitor.schema import Schema

ARRAY_NAMES = "condition_scales", "condition_coefficients", "condition_rate_coefficients"
"""The names under which a calibration stores the arrays of a `ConditionModel`, in the order of its fields."""

# A regression would only split the values of a flag or of a small count.
_MIN_DISTINCT_VALUE_COUNT = 8
_LINEAR_P_VALUE, _QUADRATIC_P_VALUE = 1e-3, 1e-6
_MIN_RATE_FACTOR = 0.02


def _fit_polynomials(bases: list[Array], targets: list[Array]) -> Array:
    """Regress each of `targets` on its entry of `bases`, and return the coefficients without the intercept.

    The linear and the quadratic terms are each kept only if they are significant in all samples together.
    """
    term_count = bases[0].shape[1]
    coefficients = np.zeros((3, len(bases), term_count))
    deviances, ranks = np.zeros((2, 3))
    for sample, (basis, target) in enumerate(zip(bases, targets, strict=True)):
        for degree in range(3):
            terms = basis[:, : degree * term_count // 2]
            design = np.column_stack([np.ones(len(target)), terms])
            solution, _, rank, _ = np.linalg.lstsq(design, target, rcond=1e-6)
            coefficients[degree, sample, : terms.shape[1]] = solution[1:]
            deviances[degree] += len(target) * np.log(np.mean((target - design @ solution) ** 2) + 1e-300)
            ranks[degree] += rank
    p_values = special.chdtrc(np.diff(ranks).clip(1), (-np.diff(deviances)).clip(0))
    return np.asarray(coefficients[2 if p_values[1] < _QUADRATIC_P_VALUE else int(p_values[0] < _LINEAR_P_VALUE)])


@dataclass(frozen=True)
class ConditionModel:
    """Polynomials of degree 2 in each standardised condition. They are 0 at the reference's mean conditions."""

    columns: list[int]
    """The indices of the conditions among the columns of the events."""
    scales: Array
    """Shape (2, condition_count): the mean and the standard deviation."""
    coefficients: Array
    """Shape (group_count, 2 * condition_count, column_count): the change of each column."""
    rate_coefficients: Array
    """Shape (2 * condition_count,): the relative change of the event rate."""

    @classmethod
    def fit(cls, schema: Schema, events: EventBatch) -> Self:
        """Fit the features of each group of the reference `events`. `rate_coefficients` are 0; see `fit_rate`."""
        columns = schema.condition_columns
        scaler = ColumnScaler.fit(events.values[:, columns])
        scales = np.array([scaler.mean, np.where(scaler.std > 0, scaler.std, np.inf)])
        coefficients = np.zeros((len(schema.groups), 2 * len(columns), len(schema.features)))
        model = cls(columns, scales, coefficients, np.zeros(2 * len(columns)))
        basis = model.compute_basis(events.values)
        for column, feature in enumerate(schema.features):
            values = events.values[:, column].astype(np.float64)
            if feature.statistic != "rank" or feature.labels or len(np.unique(values)) < _MIN_DISTINCT_VALUE_COUNT:
                continue
            rows_by_group = {
                group_index: rows
                for group_index in range(len(schema.groups))
                if len(rows := np.flatnonzero((events.group_indices == group_index) & np.isfinite(values)))
                > 10 * basis.shape[1]
            }
            if all_rows := rows_by_group.values():
                targets = [values[rows].clip(*np.quantile(values[rows], [0.001, 0.999])) for rows in all_rows]
                coefficients[list(rows_by_group), :, column] = _fit_polynomials([basis[r] for r in all_rows], targets)
        return model

    def fit_rate(self, events: EventBatch, event_counts: Array) -> tuple[Self, Array]:
        """Fit the rate to the `event_counts` of consecutive complete windows, which count the first rows of `events`.

        Return the new model, and its rate factor for each window.
        """
        bounds = np.append(0, event_counts.cumsum()).astype(np.int64)
        cumulative_sums = np.pad(self.compute_basis(events.values).cumsum(0), ((1, 0), (0, 0)))
        mean_bases = np.diff(cumulative_sums[bounds], axis=0) / np.maximum(event_counts, 1)[:, None]
        slopes = _fit_polynomials([mean_bases], [event_counts / event_counts.mean()])[0]
        # The divisor converts the normalisation from the event-weighted to the window-weighted mean conditions.
        model = replace(self, rate_coefficients=slopes / (1 - mean_bases.mean(0) @ slopes))
        return model, model.compute_rate_factors(mean_bases)

    def compute_basis(self, values: Array) -> Array:
        """Compute the linear, then the quadratic terms of the conditions in `values`. A missing condition gives 0."""
        linear = (values[:, self.columns] - self.scales[0]) / self.scales[1]
        terms = np.hstack([linear, (linear**2 - 1) * np.isfinite(self.scales[1])])
        return np.asarray(np.nan_to_num(terms, posinf=0, neginf=0))

    def compute_rate_factors(self, mean_bases: Array) -> Array:
        """Compute the expected rate relative to that at the mean conditions, for each row of `mean_bases`."""
        return np.asarray(np.maximum(1 + (mean_bases * self.rate_coefficients).sum(1), _MIN_RATE_FACTOR))

    def correct_events(self, batch: EventBatch) -> EventBatch:
        """Return `batch` with the fitted dependence on the conditions subtracted from each feature."""
        values = batch.values.astype(np.float64)
        for term, term_values in enumerate(self.compute_basis(batch.values).T):
            values -= term_values[:, None] * self.coefficients[batch.group_indices, term]
        return replace(batch, values=values.astype(np.float32))

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays that a calibration stores."""
        return dict(zip(ARRAY_NAMES, (self.scales, self.coefficients, self.rate_coefficients), strict=True))
