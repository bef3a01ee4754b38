"""Seeded training, validation and test splits."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tymbal.core.seeds import create_generator

SPLITS = ("train", "validation", "test")
SPLIT_FRACTIONS = (0.5, 0.1, 0.4)
_GROUP_SIZE = 100


def assign_splits(start: int, count: int, seed: int, fractions: Sequence[float] = SPLIT_FRACTIONS) -> NDArray[np.uint8]:
    """Return the split (an index into `SPLITS`) of each of the `count` events of a sample from index `start` on.

    Each group of 100 consecutive events is shuffled by `seed` and divided in exactly the given `fractions`. So a
    stream can be split without knowing its length, and the result does not depend on the block size.
    """
    boundaries = np.cumsum(fractions) / sum(fractions)
    group_splits = np.searchsorted(boundaries, (np.arange(_GROUP_SIZE) + 0.5) / _GROUP_SIZE).astype(np.uint8)
    first_group, offset = divmod(start, _GROUP_SIZE)
    group_count = math.ceil((offset + count) / _GROUP_SIZE)
    generator = create_generator(seed, "splits")
    generator.bit_generator.advance(first_group * _GROUP_SIZE)  # type: ignore[attr-defined]
    permutations = generator.random((group_count, _GROUP_SIZE)).argsort(axis=1)
    return group_splits[permutations].reshape(-1)[offset : offset + count]
