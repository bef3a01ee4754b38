from dataclasses import replace

import numpy as np
import pytest

from tymbal.hardware.lower import estimate
from tymbal.lgn.compact.circuit_builder import build_sum_circuit
from tymbal.lgn.compact.link import QuadraticLoss
from tymbal.lgn.compact.refinement import refine_terms
from tymbal.lgn.compact.regression import DesignMatrix
from tymbal.lgn.compact.terms import Literal, ThresholdPool
from tymbal.lgn.dataset import prepare_dataset


@pytest.mark.parametrize("input_bits", [4, 10, 16])
def test_comparison_lut_estimate_matches_firmware(input_bits):
    dataset = prepare_dataset(np.geomspace(1, 2**input_bits - 1, 500).astype(int), np.zeros(500), input_bits=input_bits)
    pool = ThresholdPool(dataset.inputs, input_bits)
    for level in np.flatnonzero(pool.thresholds[0] < 2**input_bits)[::3]:
        terms = [(Literal(0, int(level), True),)]
        circuit = replace(build_sum_circuit(DesignMatrix(pool, terms), np.ones(1), (1,)), output_table=np.arange(2))
        assert abs(pool.estimate_term_luts(terms)[0] - 1 - estimate(circuit).lut) <= 1


def create_threshold_pool():
    """Create a dataset of 12 geometrically distributed inputs, and return it with its threshold pool."""
    dataset = prepare_dataset(np.random.default_rng(0).geometric(0.02, (6000, 12)).clip(max=1023), np.zeros(6000))
    return dataset, ThresholdPool(dataset.inputs, 10)


def build_nor_term(pool, thresholds):
    """Build the term that is false if any input reaches its entry of `thresholds`."""
    return tuple(
        Literal(index, pool.thresholds[index].tolist().index(value), False) for index, value in thresholds.items()
    )


@pytest.mark.parametrize(
    ("threshold_cycle", "max_luts"), [([128], 8), ([256], 6), ([144], 16), ([128, 160, 192, 256], 10)]
)
def test_sum_circuit_wide_or_is_exact_and_absorbs_comparisons(threshold_cycle, max_luts):
    dataset, pool = create_threshold_pool()
    thresholds = np.resize(threshold_cycle, 12)
    terms = [build_nor_term(pool, dict(enumerate(thresholds)))]
    weight = -1 if pool.get_minority(terms[0])[1] else 1
    circuit = replace(
        build_sum_circuit(DesignMatrix(pool, terms), np.array([weight]), (12,)), output_table=np.arange(2)
    )
    np.testing.assert_array_equal(circuit(dataset.inputs), (dataset.inputs >= thresholds).any(axis=1))
    assert estimate(circuit).lut <= max_luts
    assert abs(pool.estimate_term_luts(terms)[0] - 1 - estimate(circuit).lut) <= 1.5


def test_refine_terms_moves_removes_and_adds_comparisons():
    dataset, pool = create_threshold_pool()
    targets = 3.0 * (dataset.inputs[:, :3] >= [128, 160, 192]).any(axis=1)
    initial_terms, ones = [build_nor_term(pool, {0: 128, 1: 112, 7: 144})], np.ones(pool.event_count)
    quadratic_loss, residuals = (
        QuadraticLoss(targets, ones, ones),
        targets - 3.0 * ~pool.evaluate_term(initial_terms[0]),
    )
    refined_terms = refine_terms(pool, initial_terms, np.array([3.0]), np.zeros(1), quadratic_loss, residuals, 1.0)
    assert refined_terms == [build_nor_term(pool, {0: 128, 1: 160, 2: 192})]
