import numpy as np
import pytest
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import expit


def compute_dense_t(samples, labelling):
    """Compute t of `labelling` from the published formulas, with all centres and Newton steps in double precision."""
    settings = samples.settings
    centres = samples.points[samples.centre_rows]
    is_data = np.isin(np.arange(samples.event_count), samples.get_data_rows(labelling))
    is_reference = ~is_data
    if labelling.run is not None:
        is_reference[samples.runs[labelling.run]] = is_reference[samples.reference_count :] = False
    scale = (samples.expected or samples.weights[is_data].sum()) / samples.weights[is_reference].sum()
    weights = (is_data + scale * is_reference) * samples.weights

    def evaluate_kernel(points):
        return np.exp(-cdist(points, centres, "sqeuclidean") / (2 * settings.sigma[0] ** 2))

    cholesky_factor = cholesky(evaluate_kernel(centres) + 1e-13 * len(centres) * np.eye(len(centres)), lower=True)
    features = solve_triangular(cholesky_factor, evaluate_kernel(samples.points).T, lower=True).T
    ridge = (
        0.3 * max(1, is_data.sum() / (~is_data).sum())
        if settings.penalty is None
        else settings.penalty * samples.event_count
    )
    beta = np.zeros(len(centres))
    for _ in range(50 if settings.converge else 1):
        probabilities = expit(features @ beta)
        hessian = (features.T * (weights * probabilities * (1 - probabilities))) @ features + ridge * np.eye(len(beta))
        step = np.linalg.solve(hessian, features.T @ (weights * (is_data - probabilities)) - ridge * beta)
        beta += step
        if np.abs(features @ step).max() < 1e-4:
            break
    f = features @ beta
    reference_term = weights[~is_data] @ np.expm1(f[~is_data]) if settings.statistic == "extended" else 0
    return 2 * (weights[is_data] @ f[is_data] - reference_term)


@pytest.fixture(scope="session")
def dense_solver():
    return compute_dense_t


@pytest.fixture
def rng():
    return np.random.default_rng(7)
