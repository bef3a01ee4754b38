"""Features of each column's rank: its shape, tails and missing values, and the dependence between columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tymbal.core.arrays import Array

MAX_MAGNITUDE = 1e37
"""Values are clipped to this magnitude, infinite ones too."""
MAX_DEGREE = 4

_BLOCK_ROWS = 2048
_QUANTILES = np.concatenate([[0.002], np.linspace(0.02, 0.98, 25), [0.998]])
_MAX_FEATURE_COUNT = 400
_MIN_EVENTS_PER_FEATURE = 5


def compute_knots(column: Array, quantiles: Array) -> Array:
    """Return the values of `column` (N,) nearest to `quantiles`, ignoring NaN. A column of only NaN gives zeros."""
    present = np.sort(column)[: len(column) - np.isnan(column).sum()]
    return present[np.rint((len(present) - 1) * quantiles).astype(int)] if len(present) else np.zeros(len(quantiles))


def compute_legendre_features(ranks: Array, degree: int) -> Array:
    """Evaluate the Legendre polynomials 1 to `degree` at `ranks` in [-1, 1], along a new last axis.

    Each has mean 0 and variance 1 for uniform ranks.
    """
    return np.polynomial.legendre.legvander(ranks, degree)[..., 1:] * np.sqrt(2 * np.arange(1, degree + 1) + 1)


def _convert_to_float32(values: Array) -> Array:
    # A table in double precision must match the knots of a discrete column that came from one in single precision.
    return np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32, order="C")


@dataclass(frozen=True)
class RankMap:
    """Each column is mapped to its rank u in [-1, 1] by its row of `knots`. The features are, in this order:

    - Legendre polynomials of u up to `degree`, which are 0 where the value is missing;
    - whether the value is beyond the outer knots, or is missing although `has_missing` is false for its column;
    - whether the value is missing, for the columns where `has_missing` is true;
    - if `has_pair_features`, the product of u for each pair of columns.
    """

    knots: Array
    has_missing: Array
    degree: int
    has_pair_features: bool

    @cached_property
    def _column_pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(len(self.knots) if self.has_pair_features else 0, 1)

    @cached_property
    def _interpolation_tables(self) -> list[tuple[Array, Array]]:
        """Each column's distinct knots and their u. Tied values get their mid-rank."""
        distinct = [np.unique(row, return_inverse=True) for row in self.knots]
        return [(knots, 2 * np.bincount(inverse, _QUANTILES) / np.bincount(inverse) - 1) for knots, inverse in distinct]

    @cached_property
    def feature_columns(self) -> Array:
        """The two column indices of each feature, shape (feature_count, 2). They are equal except for pair features."""
        per_column = np.tile(np.arange(len(self.knots)), self.degree + 1)
        single_columns = np.concatenate([per_column, np.flatnonzero(self.has_missing)])
        return np.column_stack([np.concatenate([single_columns, side]) for side in self._column_pairs])

    @cached_property
    def feature_degrees(self) -> Array:
        """The degree of each Legendre feature, and 1 for every other feature."""
        degrees = np.repeat(np.arange(1, self.degree + 1), len(self.knots))
        return np.concatenate([degrees, np.ones(len(self.feature_columns) - len(degrees))])

    def compute_features(self, values: Array) -> Array:
        """Compute the features (N, feature_count) of `values` (N, column_count)."""
        columns = _convert_to_float32(values.T)
        missing = np.isnan(columns)
        tables = zip(columns, self._interpolation_tables, strict=True)
        ranks = np.array([np.interp(column, *table) for column, table in tables])
        ranks[missing] = 0
        polynomials = np.moveaxis(compute_legendre_features(ranks, self.degree), 2, 0) * ~missing
        out_of_range = (columns < self.knots[:, :1]) | (columns > self.knots[:, -1:])
        out_of_range |= missing & ~self.has_missing[:, None]
        first, second = self._column_pairs
        products = 3 * ranks[first] * ranks[second]
        return np.vstack([*polynomials, out_of_range, 3.0 * missing[self.has_missing], products]).T

    def iterate_feature_blocks(self, values: Array) -> Iterator[Array]:
        """Yield the features of `values` (N, column_count) in blocks of rows, which bounds the memory."""
        starts = range(0, len(values), _BLOCK_ROWS)
        return (self.compute_features(values[start : start + _BLOCK_ROWS]) for start in starts)

    def compute_moments(self, values: Array) -> tuple[Array, Array]:
        """Compute the mean and the covariance matrix of the features of `values` (N, column_count)."""
        sums = np.zeros(len(self.feature_columns))
        products = np.zeros((len(sums), len(sums)))
        for features in self.iterate_feature_blocks(values):
            sums += features.sum(0)
            products += features.T @ features
        mean = sums / len(values)
        return mean, products / len(values) - np.outer(mean, mean)


def fit_rank_map(values: Array, event_count: int) -> RankMap:
    """Fit the knots to `values` (N, column_count), with only as many features as `event_count` events can constrain."""
    column_count = values.shape[1]
    knots = np.array([compute_knots(_convert_to_float32(column), _QUANTILES) for column in values.T], np.float64)
    max_feature_count = min(_MAX_FEATURE_COUNT, event_count // _MIN_EVENTS_PER_FEATURE)
    degree = int(np.clip(max_feature_count // column_count - 1, 2, MAX_DEGREE))
    pair_count = column_count * (column_count - 1) // 2
    has_pair_features = column_count * (degree + 1) + pair_count <= max_feature_count
    return RankMap(knots, np.asarray(np.isnan(values).any(0)), degree, has_pair_features)
