"""The Poisson bootstrap. Its weights depend only on a seed and labels, so differences between models are paired."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator

REPLICA_COUNT = 200


def encode_groups(sources: ArrayLike | None, event_count: int) -> Array:
    """Number the distinct `sources` (event_count,) from 0. If `sources` is None, each event is its own group."""
    return np.arange(event_count) if sources is None else np.unique(np.ravel(sources), return_inverse=True)[1]


def draw_poisson_weights(set_sizes: Array, seed: int, *labels: str | int) -> Iterator[Array]:
    """Yield for each replica the total weight of sets of `set_sizes` units, where each unit has a Poisson(1) weight.

    `seed` and `labels` identify the random stream. A replica whose weights are all 0 is drawn again.
    """
    rng = create_generator(seed, *labels)
    # NumPy draws the same numbers faster from a scalar mean than from an array of means.
    means = 1.0 if (set_sizes == 1).all() else set_sizes
    for _ in range(REPLICA_COUNT):
        while not (weights := rng.poisson(means, len(set_sizes))).any():
            pass
        yield weights


def draw_event_weights(groups: Array, seed: int, *labels: str | int) -> Iterator[Array]:
    """Yield unit weights, then each replica's weights (event_count,). Events with equal `groups` share a weight."""
    yield np.ones(len(groups))
    for weights in draw_poisson_weights(np.ones(groups.max() + 1, np.intp), seed, *labels):
        yield weights.astype(np.float64)[groups]
