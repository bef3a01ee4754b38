import numpy as np
import pytest

from tymbal.lgn.compact import tied
from tymbal.lgn.compact.circuit_builder import build_sum_circuit
from tymbal.lgn.compact.link import QuadraticLoss
from tymbal.lgn.compact.regression import DesignMatrix
from tymbal.lgn.compact.terms import Literal, PooledWord, ThresholdPool
from tymbal.lgn.dataset import prepare_dataset


@pytest.fixture
def regression_problem():
    """Build a design of random terms and tied sets, its equations for random targets, and a dense reference."""
    rng = np.random.default_rng(0)
    dataset = prepare_dataset(rng.integers(0, 1024, (900, 8)), rng.normal(size=900))
    inputs = dataset.inputs.astype(int)
    pool = ThresholdPool(dataset.inputs, 10, [PooledWord((0, 1), 1), PooledWord((2, 3), 6)])
    terms = [
        tuple(
            Literal(int(index), int(rng.integers(25, 60)), bool(rng.integers(2))) for index in rng.permutation(8)[:size]
        )
        for size in (1, 1, 1, 1, 1, 2, 2, 3, 3, 6)
    ]
    terms = pool.drop_constant_terms(
        [*terms, *[(Literal(index, level, True),) for index in (8, 9) for level in (22, 41)]]
    )
    inputs_and_words = np.column_stack(
        [inputs, (inputs[:, 0] | inputs[:, 1]) // 2 * 2, (inputs[:, 2] | inputs[:, 3]) // 64 * 64]
    )
    term_values = np.array(
        [
            np.all(
                [
                    (inputs_and_words[:, index] >= pool.thresholds[index, level]) == is_above
                    for index, level, is_above in term
                ],
                0,
            )
            for term in terms
        ]
    )
    tied_sets = [tied.build_planes(pool.counts[:8], 10, range(8), [3])[4][0], tied.build_ramp(5, pool.counts[5], 10)]
    values = [
        sum((group & 16).any(axis=1).astype(int) for group in np.split(inputs, [3, 6], axis=1)),
        inputs[:, 5] // 32,
    ]
    dense_matrix = np.column_stack(
        [np.ones(pool.event_count), *term_values ^ (term_values.mean(axis=1, keepdims=True) > 0.5), *values]
    )
    dense_matrix[:, -2:] -= dense_matrix[:, -2:].mean(axis=0)
    targets, weights = (
        dense_matrix @ rng.normal(size=dense_matrix.shape[1]) + dataset.scores,
        rng.uniform(0.5, 2, pool.event_count),
    )
    quadratic_loss = QuadraticLoss(targets, weights, weights)
    design = DesignMatrix(pool, terms, tied_sets)

    def solve_least_squares(kept_terms):
        root_weights = np.sqrt(quadratic_loss.weights)
        return np.linalg.lstsq(
            dense_matrix[:, [0, *(index + 1 for index in kept_terms)]] * root_weights[:, None],
            quadratic_loss.targets * root_weights,
        )[:2]

    return dataset, design, dense_matrix, design.build_equations(quadratic_loss), solve_least_squares


def test_design_matrix_fit_equals_weighted_least_squares(regression_problem):
    _, design, dense_matrix, equations, solve_least_squares = regression_problem
    weights = solve_least_squares(range(dense_matrix.shape[1] - 1))[0]
    np.testing.assert_allclose(equations.solve_weights(), weights, atol=1e-2)
    np.testing.assert_allclose(design.compute_sums(weights), dense_matrix @ weights, atol=1e-4)


def test_prune_terms_matches_refit_without_each_term(regression_problem):
    *_, equations, solve_least_squares = regression_problem
    term_count = len(equations.gram) - 1
    costs = np.linspace(1, 3, term_count)
    kept_terms = list(range(term_count))
    expected_price = 0
    while kept_terms:
        loss = solve_least_squares(kept_terms)[1][0]
        gains = {
            index: (
                solve_least_squares([other_index for other_index in kept_terms if other_index != index])[1][0] - loss
            )
            / costs[index]
            for index in kept_terms
        }
        kept_terms.remove(min(gains, key=gains.get))
        expected_price = max(expected_price, min(gains.values()))
        actual_terms, actual_price = equations.prune_terms(costs, np.zeros(term_count), costs[kept_terms].sum() + 1e-9)
        assert actual_terms.tolist() == kept_terms
        assert actual_price == pytest.approx(expected_price, rel=0.03)
    assert equations.prune_terms(np.arange(term_count), np.full(term_count, 1e9), 1e9)[0].tolist() == [0]


def test_round_weights_limits_set_bits_by_price_and_maximum(regression_problem):
    equations = regression_problem[3]
    ones = np.ones(len(equations.gram) - 1)
    weights, unit = equations.round_weights(0 * ones, 32 * ones, ones)
    np.testing.assert_allclose(weights * unit, equations.solve_weights(), atol=1e-3)
    for price, max_set_bits in ((1e6, 32), (0, 1)):
        assert (
            max(
                int(weight).bit_count()
                for weight in equations.round_weights(price * ones, max_set_bits * ones, ones)[0][1:]
            )
            == 1
        )


@pytest.mark.parametrize("sign", [1, -1])
def test_sum_circuit_equals_fit_up_to_constant(regression_problem, sign):
    dataset, design, dense_matrix, *_ = regression_problem
    weights = sign * (np.arange(dense_matrix.shape[1] - 1) * 3 - 12)
    assert (
        np.ptp(build_sum_circuit(design, weights, (8,)).compute_counts(dataset.inputs) - dense_matrix[:, 1:] @ weights)
        < 1e-6
    )


def test_move_unused_thresholds_keeps_terms_and_reaches_events(regression_problem):
    pool, terms = regression_problem[1].pool, regression_problem[1].terms
    expected_values = [pool.evaluate_term(term) for term in terms]
    moved_terms = pool.move_unused_thresholds(terms, np.arange(500))
    np.testing.assert_array_equal([pool.evaluate_term(term) for term in moved_terms], expected_values)
    assert pool.thresholds.shape[1] == 255
    assert {pool.counts[0, 0], pool.counts[0, 0] + 1} <= set(pool.thresholds[0])
