"""Thread-level parallelism that shares its thread budget with BLAS."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from tymbal.core.progress import track_progress


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. NumPy and SciPy each have a thread pool, and these contend if short calls alternate."""
    with _get_blas_controller().limit(limits=1):
        yield


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, on as many threads as BLAS may use. `label` names the progress log.

    BLAS is limited to one thread meanwhile, so the code between matrix products also runs in parallel, and a nested
    call runs serially.
    """
    thread_count = min((library.num_threads for library in _get_blas_controller().lib_controllers), default=1)
    if thread_count == 1 or len(items) <= 1:
        yield from map(function, track_progress(items, label))
    else:
        with limit_blas_threads(), ThreadPoolExecutor(thread_count) as executor:
            yield from track_progress(executor.map(function, items), label, len(items))
