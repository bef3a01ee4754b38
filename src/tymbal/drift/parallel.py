"""An order-preserving thread map for streams. Numba's kernels and Polars both release the interpreter lock."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

# One thread decodes the stream, and keeps about this many workers busy. More would only hold more items in memory.
_MAX_THREAD_COUNT = 6


def map_in_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function` of each of `items`, in order, on as many threads as Polars uses and in bounded memory."""
    thread_count = min(pl.thread_pool_size(), _MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count)
