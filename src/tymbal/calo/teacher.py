"""The trained teacher, which maps images to anomaly scores."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from tymbal.calo.geometry import SHAPE, Images
from tymbal.calo.network import Autoencoder
from tymbal.calo.validation import convert_to_images
from tymbal.core import stored
from tymbal.core.arrays import Array
from tymbal.core.errors import require, translate_read_errors

KIND, VERSION = "teacher", 1
_BATCH_SIZE = 128
_SCORE_STEP = 2.0**-8


def convert_errors_to_scores(mean_squared_errors: Array) -> Array:
    """Compute 32 ln(`mean_squared_errors`), clipped to [0, 256) and rounded to 16 bits, of which 8 are fractional."""
    scores = 32 * np.log(np.maximum(mean_squared_errors, 1), dtype=np.float64)
    # An error that overflows can be NaN, which `fmin` maps to the highest score.
    return np.asarray(np.fmin(np.rint(scores / _SCORE_STEP) * _SCORE_STEP, 256 - _SCORE_STEP), np.float32)


@contextmanager
def open_worker_pool() -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool with one worker per torch thread.

    Each worker runs torch single-threaded, so results are independent of the thread count.
    """
    thread_count = torch.get_num_threads()
    # Freeing a block of this size raises glibc's mmap threshold, which avoids page faults in every layer.
    np.empty(30 * 2**20, np.uint8)
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(thread_count) as worker_pool:
            yield worker_pool
    finally:
        torch.set_num_threads(thread_count)


def compute_reconstruction_errors(network: Autoencoder, images: Images, worker_pool: ThreadPoolExecutor) -> Array:
    """Compute the mean squared error of `network` on each of `images`, in counts squared, as float32 of shape (N,)."""
    errors = np.empty(len(images), np.float32)

    def process_batch(start: int) -> None:
        # Every batch has one shape, and so one order of summation: a score does not depend on the block size.
        batch = images[start : start + _BATCH_SIZE]
        padded_batch = np.zeros((_BATCH_SIZE, *SHAPE), np.float32)
        padded_batch[: len(batch)] = batch
        with torch.inference_mode():
            residuals = network(torch.from_numpy(padded_batch)).numpy() - padded_batch
        errors[start : start + _BATCH_SIZE] = np.square(residuals).mean(axis=(1, 2))[: len(batch)]

    list(worker_pool.map(process_batch, range(0, len(images), _BATCH_SIZE)))
    return errors


class Teacher:
    """A trained `network`, and `meta`, the record of its training."""

    def __init__(self, network: Autoencoder, meta: Mapping[str, Any]) -> None:
        self.network, self.meta = network, dict(meta)

    def __call__(self, images: ArrayLike) -> Array:
        """Score `images` of counts, of shape (N, 18, 14). Returns float32 of shape (N,)."""
        images = convert_to_images(np.asarray(images), "the array of images")
        with open_worker_pool() as worker_pool:
            return convert_errors_to_scores(compute_reconstruction_errors(self.network, images, worker_pool))

    def save(self, path: str | Path) -> None:
        """Write the weights and `meta` to the file `path`, atomically."""
        stored.save(
            path, KIND, VERSION, self.meta, {name: tensor.numpy() for name, tensor in self.network.state_dict().items()}
        )


def load(path: str | Path) -> Teacher:
    """Read a teacher from the file `path`, which `tymbal teach` or the study wrote."""
    content = stored.load(path, KIND, VERSION)
    with torch.random.fork_rng(devices=[]):
        network = Autoencoder()
    with translate_read_errors(path, "a teacher"):
        network.load_state_dict({name: torch.from_numpy(array) for name, array in content.arrays.items()})
    require(
        all(parameter.isfinite().all() for parameter in network.parameters()),
        f"{path}: has weights that are NaN or infinite. Train the teacher again.",
    )
    return Teacher(network, content.meta)
