"""Histograms as samples."""

import numpy as np
import pytest
from scipy import stats

from tymbal.nplm import Settings, compare
from tymbal.nplm.binned import convert_histogram

SETTINGS = Settings((1.5,), scaling="none")


def compare_counts(reference_counts, data_counts, **arguments):
    samples = convert_histogram(reference_counts, "reference"), convert_histogram(data_counts, "data")
    return compare(*samples, settings=SETTINGS, **arguments)


def test_binned_t_equals_t_of_entries(rng):
    reference, data = rng.poisson(4, 1500), rng.poisson(4.3, 400)
    binned_result = compare_counts(np.bincount(reference), np.bincount(data), toys=1)
    assert binned_result.t == pytest.approx(compare(reference, data, toys=1, settings=SETTINGS).t, rel=0.01)
    projection = binned_result.compute_projections()[0]
    data_count, reference_count = (data == 4).sum(), (reference == 4).sum()
    assert projection.error[4] == pytest.approx((data_count + data_count**2 / reference_count) ** 0.5)


@pytest.mark.parametrize("entry_count", [50, 10**8])
def test_binned_null_p_values_are_uniform(rng, entry_count):
    probabilities = stats.binom.pmf(np.arange(21), 20, 0.3)
    p_values = [
        compare_counts(*rng.multinomial([3 * entry_count, entry_count], probabilities), toys=4, seed=seed).p_value
        for seed in range(80)
    ]
    counts = np.unique(p_values, return_counts=True)[1]
    assert len(counts) == 5
    assert stats.chisquare(counts).pvalue > 0.002


def test_binned_test_detects_yield(rng):
    reference_counts, data_counts = rng.poisson([[2000], [100]], (2, 5))
    assert compare_counts(reference_counts, data_counts, toys=49, expected=500).p_value > 0.05
    assert compare_counts(reference_counts, data_counts, toys=49, expected=400).p_value == 0.02
