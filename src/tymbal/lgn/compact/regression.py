"""Weighted least squares on sparse bits, with pruning and rounding that refit the remaining weights.

Weight 0 is the constant. Fixing weight k at a distance `d` from its optimum adds `d**2 / inverse[k, k]` to the loss,
where `inverse` is the inverse of the Gram matrix.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from scipy import linalg, sparse

from tymbal.core.arrays import Array
from tymbal.lgn.compact.link import QuadraticLoss
from tymbal.lgn.compact.terms import Term, ThresholdPool
from tymbal.lgn.compact.tied import TiedBitSet

_RIDGE, _NARROW_RIDGE, _MIN_RIDGE = 1e-4, 1e-8, 1e-18
"""A ridge penalty favours duplicate terms. A narrow table is often fitted so closely that pruning would keep them."""
_BLOCK_SIZE = 2048
_MAX_WEIGHT_BITS, _MAX_SUM_BITS = 14, 28
_UNIT_CANDIDATE_COUNT = 16


@numba.njit(cache=True)
def _accumulate_products(
    row_starts: Array, column_indices: Array, weights: Array, weighted_dense: Array, gram: Array, products: Array
) -> None:
    """Add the products of the CSR bits with one another to lower `gram`, and with `weighted_dense` to `products`."""
    for event in range(len(weights)):
        set_columns, weight = column_indices[row_starts[event] : row_starts[event + 1]], weights[event]
        for i in range(len(set_columns)):
            gram_row = gram[set_columns[i]]
            for j in range(i + 1):
                gram_row[set_columns[j]] += weight
            for j in range(weighted_dense.shape[1]):
                products[set_columns[i], j] += weighted_dense[event, j]


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The equations `gram @ weights = moments` of a least-squares fit. Index 0 is the constant, then the terms."""

    gram: Array
    moments: Array
    initial_loss: float
    """The loss when every weight is 0."""
    ridge: float

    def _compute_cholesky(self) -> Array:
        """Compute the lower Cholesky factor. The ridge allows duplicate terms, such as those of two equal columns."""
        ridge = (self.ridge * np.diag(self.gram) + _MIN_RIDGE * self.gram[0, 0]) * (np.arange(len(self.gram)) > 0)
        return np.asarray(linalg.cholesky(self.gram + np.diag(ridge), lower=True, check_finite=False))

    def solve_weights(self) -> Array:
        """Solve for the weights that minimise the loss, of shape (1 + term_count,)."""
        return np.asarray(linalg.cho_solve((self._compute_cholesky(), True), self.moments))

    def compute_min_loss(self) -> float:
        """Compute the loss at the optimal weights."""
        return self.initial_loss - float(self.moments @ self.solve_weights())

    def select_terms(self, term_indices: Array) -> "NormalEquations":
        """Return the equations of the constant and the terms `term_indices`, in that order."""
        indices = np.append(0, term_indices + 1)
        return NormalEquations(
            self.gram[np.ix_(indices, indices)], self.moments[indices], self.initial_loss, self.ridge
        )

    def prune_terms(self, lut_costs: Array, min_gains: Array, lut_budget: float) -> tuple[Array, float]:
        """Drop the terms of least gain per LUT, until the `lut_costs` of the rest fit `lut_budget`.

        A term's gain is net of its `min_gains`. A term without a net gain is dropped, and one without a cost is kept.
        Returns the indices of the kept terms, and the LUT price: the highest gain per LUT of a dropped term.
        """
        lower_triangle = np.tril(linalg.lapack.dpotri(self._compute_cholesky(), True)[0])
        inverse_gram = lower_triangle + np.tril(lower_triangle, -1).T
        weights, variances = inverse_gram @ self.moments, np.diag(inverse_gram).copy()
        is_kept = np.ones(len(lut_costs), bool)
        updates = np.empty_like(inverse_gram)
        lut_price = 0.0
        for step in range(np.count_nonzero(lut_costs)):
            gains = np.divide(
                weights[1:] ** 2 - min_gains * variances[1:],
                variances[1:] * lut_costs,
                out=np.full(len(lut_costs), np.inf),
                where=is_kept & (lut_costs > 0),
            )
            term_index = int(gains.argmin())
            if lut_costs[is_kept].sum() <= lut_budget and gains[term_index] > 0:
                break
            is_kept[term_index] = False
            lut_price = max(lut_price, float(gains[term_index]))
            column = inverse_gram[term_index + 1] - updates[:step, term_index + 1] @ updates[:step]
            weights -= column * (weights[term_index + 1] / column[term_index + 1])
            updates[step] = column / math.sqrt(column[term_index + 1])
            variances -= updates[step] ** 2
        return np.flatnonzero(is_kept), lut_price

    def round_weights(self, bit_prices: Array, max_set_bits: Array, max_values: Array) -> tuple[Array, float]:
        """Return weights that are integers, except for the constant, and their unit.

        A weight gets a further set bit, up to its `max_set_bits`, only if that gains its `bit_prices`. `max_values`
        holds the maximum of each term, which bounds the sum.
        """
        optimal_weights = self.solve_weights()[1:]
        gains = optimal_weights**2 * np.diag(self.gram)[1:]
        if not gains.any():
            return np.append(self.moments[0] / self.gram[0, 0], np.zeros(len(optimal_weights))), 1.0
        min_unit = max(
            np.abs(optimal_weights).max() / 2**_MAX_WEIGHT_BITS, np.abs(optimal_weights) @ max_values / 2**_MAX_SUM_BITS
        )
        units = min_unit * 2 ** (np.arange(_UNIT_CANDIDATE_COUNT) / _UNIT_CANDIDATE_COUNT)
        # From the last term back, each is rounded given those after it, while those before it are still free.
        order = np.argsort(gains, kind="stable")
        equations = self.select_terms(order)
        cholesky_factor = equations._compute_cholesky()
        weights = equations.solve_weights()[:, None] / units
        changes = np.zeros_like(weights)
        losses = np.zeros(len(units))
        for index in range(len(optimal_weights), -1, -1):
            values = (
                weights[index]
                - cholesky_factor[index + 1 :, index] @ changes[index + 1 :] / cholesky_factor[index, index]
            )
            if index:
                term_index = order[index - 1]
                values, term_losses = _round_to_sparse_integers(
                    values,
                    (cholesky_factor[index, index] * units) ** 2,
                    bit_prices[term_index],
                    max_set_bits[term_index],
                )
                losses += term_losses
            changes[index] = values - weights[index]
            weights[index] = values
        weights[order + 1] = weights[1:].copy()
        return weights[:, losses.argmin()], float(units[losses.argmin()])


def _round_to_sparse_integers(
    values: Array, curvatures: Array, bit_price: float, max_set_bits: int
) -> tuple[Array, Array]:
    """Return the integers that minimise `curvatures * (values - integer)**2 + bit_price * set bits`, and that loss.

    The first set bit costs no more than none, because pruning has accounted for it.
    """
    magnitudes = np.abs(values)
    shifts = np.arange(int(magnitudes.max()).bit_length() + 1)[:, None]
    candidates = np.vstack([(magnitudes.astype(np.int64) >> shifts) + carry << shifts for carry in (0, 1)])
    set_bits = np.bitwise_count(candidates)
    losses = np.where(
        set_bits > max_set_bits, np.inf, curvatures * (magnitudes - candidates) ** 2 + bit_price * set_bits.clip(1)
    )
    return np.copysign(candidates[losses.argmin(axis=0), np.arange(len(values))], values), losses.min(axis=0)


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The columns of a fit, in the order of the weights: a constant, the minorities of `terms`, and `tied_sets`."""

    pool: ThresholdPool
    terms: Sequence[Term] = ()
    tied_sets: Sequence[TiedBitSet] = ()

    @cached_property
    def _sparse_columns(self) -> sparse.csr_array:
        """The columns of the constant and the terms, as a CSR matrix with a row for each event."""
        events = [
            np.arange(self.pool.event_count, dtype=np.int32),
            *(self.pool.get_minority(term)[0] for term in self.terms),
        ]
        starts = np.cumsum([0, *map(len, events)])
        return sparse.csc_array(
            (np.ones(starts[-1], np.bool_), np.concatenate(events), starts), (self.pool.event_count, len(events))
        ).tocsr()

    def select_terms(self, indices: Array) -> "DesignMatrix":
        """Return the design with the terms and tied sets at `indices`, which count both together from 0."""
        term_count = len(self.terms)
        return DesignMatrix(
            self.pool,
            [self.terms[index] for index in indices if index < term_count],
            [self.tied_sets[index - term_count] for index in indices if index >= term_count],
        )

    def build_equations(self, loss: QuadraticLoss) -> NormalEquations:
        """Build the normal equations that minimise `loss` over the weights of these columns."""
        sparse_count = 1 + len(self.terms)
        lower_triangle = np.zeros((sparse_count + len(self.tied_sets),) * 2)
        # The targets are one more dense column, whose products are the moments.
        dense_columns = [*(tied_set.values for tied_set in self.tied_sets), loss.targets]
        products = np.zeros((len(lower_triangle) + 1, len(dense_columns)))
        row_starts, indices = self._sparse_columns.indptr, self._sparse_columns.indices
        for start in range(0, self.pool.event_count, _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            dense_block = np.array([column[block] for column in dense_columns]).T.copy()
            weighted_dense = dense_block * loss.weights[block, None]
            _accumulate_products(
                row_starts[start:],
                indices.view(f"u{indices.itemsize}"),
                loss.weights[block],
                weighted_dense,
                lower_triangle,
                products,
            )
            products[sparse_count:] += dense_block.T @ weighted_dense
        lower_triangle[sparse_count:] = np.tril(products[:-1, :-1].T, sparse_count)
        return NormalEquations(
            gram=lower_triangle + np.tril(lower_triangle, -1).T,
            moments=products[:-1, -1],
            initial_loss=float(products[-1, -1]),
            ridge=_NARROW_RIDGE if self.pool.is_narrow else _RIDGE,
        )

    def fit_weights(self, loss: QuadraticLoss) -> Array:
        """Fit the weights that minimise `loss`, the constant first."""
        return self.build_equations(loss).solve_weights()

    def compute_sums(self, weights: Array) -> Array:
        """Compute the product of the design with `weights`, of shape (event_count,)."""
        sums = np.full(self.pool.event_count, weights[0])
        for term, weight in zip(self.terms, weights[1:], strict=False):
            np.add.at(sums, self.pool.get_minority(term)[0], weight)
        for tied_set, weight in zip(self.tied_sets, weights[1 + len(self.terms) :], strict=True):
            sums += weight * tied_set.values
        return sums

    def compute_residuals(self, weights: Array, loss: QuadraticLoss) -> Array:
        """Compute each event's residual under `weights`, multiplied by its weight in `loss`."""
        return np.asarray(loss.weights * (loss.targets - self.compute_sums(weights)))
