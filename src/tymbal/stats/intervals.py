"""Confidence intervals for binomial fractions."""

import math

ONE_SIGMA = math.erf(math.sqrt(0.5))


def compute_binomial_interval(pass_count: float, total_count: float, level: float = ONE_SIGMA) -> tuple[float, float]:
    """Compute the central Clopper-Pearson interval on `pass_count / total_count`, with coverage at least `level`."""
    from scipy.special import betaincinv

    tail_probability = (1 - level) / 2
    lower_bound = betaincinv(pass_count, total_count - pass_count + 1, tail_probability) if pass_count > 0 else 0.0
    upper_bound = (
        betaincinv(pass_count + 1, total_count - pass_count, 1 - tail_probability) if pass_count < total_count else 1.0
    )
    return float(lower_bound), float(upper_bound)
