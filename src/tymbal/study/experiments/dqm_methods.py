"""The campaign's methods: each is a test with a set of inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.adapters.drift_tubes import declare_features
from tymbal.monitor.detection.feature_tests import fit_feature_tests, split_centres
from tymbal.nplm.frozen import freeze
from tymbal.nplm.null import combine_scores
from tymbal.study.config.campaign import DqmStudy
from tymbal.study.experiments.dqm_classical import (
    create_chi_squared_test,
    create_kolmogorov_smirnov_test,
    create_test_with_missing_count,
)

type Scorer = Callable[[Sequence[Array]], tuple[Array, Array]]
"""A function from batches to their t and their scores. A score estimates -log p, and is ranked among the toys'."""

_CLASSICAL_TESTS = {"ks": create_kolmogorov_smirnov_test, "chi2": create_chi_squared_test}


@dataclass(frozen=True)
class MethodInputs:
    """A method's input data: `columns` of all events, or with `complete_only` of those with no missing value."""

    columns: tuple[str, ...]
    complete_only: bool
    reference_size: int | None
    """None for the whole reference."""


def group_methods_by_inputs(
    study: DqmStudy, columns: Sequence[str], has_missing: bool
) -> dict[MethodInputs, dict[str, str]]:
    """Map each set of inputs to its methods, as {method name: test name}, for events with `columns`.

    The inputs change from the paper's to the monitor's in single steps. A step that changes nothing has no method.
    """
    paper_inputs = MethodInputs(study.files.columns, True, study.reference)
    all_inputs = MethodInputs(tuple(columns), not has_missing, None)
    tests = ("default", *_CLASSICAL_TESTS)
    methods = {
        paper_inputs: {"paper": "paper", **{f"{test}:paper-inputs": test for test in tests}},
        all_inputs: {test: test for test in tests},
    }
    methods.setdefault(replace(paper_inputs, reference_size=None), {"default:large-reference": "default"})
    methods.setdefault(replace(all_inputs, columns=paper_inputs.columns), {"default:three-hits": "default"})
    return methods


def _combine_components(
    compute_statistics: Callable[[Sequence[Array]], Array], toys: Sequence[Array]
) -> tuple[Scorer, tuple[Array, Array]]:
    """Combine the chi-squared-like columns of `compute_statistics`, whose cube roots are standardised on `toys`."""
    null_statistics = compute_statistics(toys)
    mean = np.cbrt(null_statistics).mean(0)
    sd = np.cbrt(null_statistics).std(0).clip(1e-3)

    def score_statistics(statistics: Array) -> tuple[Array, Array]:
        z = (np.cbrt(statistics) - mean) / sd
        return statistics[np.arange(len(statistics)), z.argmax(1)], combine_scores(z) - np.log(len(mean))

    return lambda batches: score_statistics(compute_statistics(batches)), score_statistics(null_statistics)


def calibrate_test(
    test_name: str, columns: Sequence[str], reference: Array, toys: Sequence[Array], study: DqmStudy, seed: int
) -> tuple[Scorer, tuple[Array, Array]]:
    """Fit `test_name` to `reference` (event_count, len(columns)). Return its scorer, and the t and scores of `toys`."""
    if test_name == "default":
        feature_tests = fit_feature_tests(declare_features(columns), *split_centres(reference, seed))

        def score_batches(batches: Sequence[Array]) -> tuple[Array, Array]:
            t, scores = np.array([feature_tests.score_batch(batch) for batch in batches]).T
            return t, scores

        return score_batches, score_batches(toys)
    if test_name == "paper":
        frozen_test = freeze(reference, len(toys[0]), pool=lambda *_: toys[0], toys=1, seed=seed, settings=study.paper)
        return _combine_components(lambda batches: frozen_test.statistics(batches.__getitem__, len(batches)), toys)
    compute_statistics = create_test_with_missing_count(_CLASSICAL_TESTS[test_name], reference)
    return _combine_components(lambda batches: np.array(list(map(compute_statistics, batches))), toys)
