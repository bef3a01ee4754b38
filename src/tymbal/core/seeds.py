"""Independent random streams, so that a result does not depend on how its work is split or ordered."""

import zlib

import numpy as np

from tymbal.core.errors import require


def create_generator(seed: int, *labels: str | int) -> np.random.Generator:
    """Create the random stream that `seed` and `labels` identify, such as `create_generator(seed, "toy", 17)`."""
    require(seed >= 0, f"the seed is {seed}. Use a non-negative integer.")
    key = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def derive_seed(seed: int, *labels: str | int) -> int:
    """Derive a 31-bit seed from `seed` and `labels`, for a library that takes no NumPy generator."""
    return int(create_generator(seed, *labels).integers(2**31))
