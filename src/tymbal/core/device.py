"""The device for large matrix products: NumPy on the CPU's threads, or torch on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.parallel import map_parallel

# A block fits in a CPU's cache, or occupies a GPU for much longer than its kernel launches take.
_CPU_BLOCK_ENTRIES = 2**18
_GPU_BLOCK_ENTRIES = 2**25


class Device:
    """An array namespace `xp` (NumPy or torch), and transfers to and from its memory."""

    def __init__(self, name: str = "cpu") -> None:
        """Select the device `name`: `cpu` (NumPy), `torch` (torch on the CPU), `cuda` or `cuda:N`."""
        self.xp: Any = np
        self.is_gpu = name.startswith("cuda")
        self._device_name = name if self.is_gpu else "cpu"
        if name != "cpu":
            import torch

            self.xp = torch
            device_exists = not self.is_gpu or int(name.partition(":")[2] or 0) < torch.cuda.device_count()
            require(
                device_exists, f"torch {torch.__version__} finds no such GPU as '{name}'. Use a CUDA build, or 'cpu'."
            )

    def to_device(self, array: Any, dtype: str = "float32") -> Any:
        """Return `array` on the device as `dtype`. It is copied only if necessary."""
        return self.xp.asarray(array, dtype=getattr(self.xp, dtype), device=self._device_name)

    def to_host(self, array: Any) -> Array:
        """Return the device array `array` as a float64 NumPy array."""
        return np.asarray(self.xp.asarray(array, dtype=self.xp.float64, device="cpu"))

    def allocate_array(self, *shape: int) -> Any:
        """Allocate an uninitialised float32 array of `shape` on the device."""
        return self.xp.empty(shape, dtype=self.xp.float32, device=self._device_name)

    def split_rows(self, row_count: int, column_count: int, min_block_rows: int) -> list[slice]:
        """Split a (row_count, column_count) matrix into row blocks for this device, of at least `min_block_rows`."""
        block_rows = max(min_block_rows, (_GPU_BLOCK_ENTRIES if self.is_gpu else _CPU_BLOCK_ENTRIES) // column_count)
        return [slice(start, start + block_rows) for start in range(0, row_count, block_rows)]

    def map_blocks[Block, Result](
        self, function: Callable[[Block], Result], blocks: Sequence[Block]
    ) -> Iterator[Result]:
        """Yield `function(block)` for `blocks`. Torch is parallel itself, and threads would multiply its memory."""
        return map_parallel(function, blocks, "blocks of events") if self.xp is np else map(function, blocks)

    def sum_segments(self, matrix: Any, weights: Array, segment_ids: Array) -> Array:
        """Sum the rows of `matrix` (N, K), times `weights` (N,), by the non-decreasing `segment_ids` (N,)."""
        segment_count = int(segment_ids[-1]) + 1
        if self.xp is np:
            from scipy.sparse import csr_array

            starts = np.searchsorted(segment_ids, np.arange(segment_count + 1))
            return np.asarray(csr_array((weights, np.arange(len(segment_ids)), starts)) @ matrix)
        sums = self.xp.zeros((segment_count, matrix.shape[1]), dtype=self.xp.float64, device=self._device_name)
        weighted_rows = matrix * self.to_device(weights[:, None], "float64")
        return self.to_host(sums.index_add_(0, self.to_device(segment_ids, "int64"), weighted_rows))
