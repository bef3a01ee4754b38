"""p-values as Gaussian significances."""

import math
from statistics import NormalDist


def convert_p_to_z(p_value: float) -> float:
    """Return the Z whose upper tail has probability `p_value`: 0 at one half, and infinite at 0 and 1."""
    if p_value in (0, 1):
        return math.copysign(math.inf, 0.5 - p_value)
    return -NormalDist().inv_cdf(p_value)
