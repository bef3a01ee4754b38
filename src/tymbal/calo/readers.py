"""Images from any supported file, read in blocks so that memory does not grow with the file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tymbal.calo.block import ACCEPTANCE_FLAG, SIMULATED_ORIGIN, ImageBlock, concatenate_blocks
from tymbal.calo.geometry import SHAPE, Images
from tymbal.calo.validation import convert_to_images, validate_image_shape
from tymbal.core.errors import require, require_file
from tymbal.core.progress import log
from tymbal.core.seeds import create_generator
from tymbal.io.arrays import map_npy, read_npy_blocks
from tymbal.io.paths import HDF5_SUFFIXES

BLOCK_SIZE = 16384
MAX_EVENT_COUNT, MAX_LOADED_EVENT_COUNT = 10**9, 2 * 10**7
_MAX_ORIGIN_NAME_COUNT = 3


def _read_blocks(path: Path, block_size: int, max_event_count: int) -> Iterator[ImageBlock]:
    """Read `path` with the reader of its extension. A format's library is imported only when it is needed."""
    suffix = path.suffix.lower()
    if suffix in HDF5_SUFFIXES:
        from tymbal.calo.hdf5 import read_hdf5_images

        return read_hdf5_images(path, block_size, max_event_count)
    if suffix == ".root":
        from tymbal.calo.ntuple import read_ntuple_images

        return read_ntuple_images(path, block_size, max_event_count)
    require(
        suffix == ".npy", f"{path}: images are read from .root, .h5, .hdf5 and .npy files. Convert or rename the file."
    )
    source = f"{path}: the array"
    validate_image_shape(map_npy(path).shape, source, max_event_count)
    return (
        ImageBlock(convert_to_images(array, source, index * block_size))
        for index, array in enumerate(read_npy_blocks(path, block_size))
    )


def read_images(
    path: str | Path, block_size: int = BLOCK_SIZE, accepted_only: bool = False, max_event_count: int = MAX_EVENT_COUNT
) -> Iterator[ImageBlock]:
    """Read the file `path` in order, as validated blocks of 1 to `block_size` events.

    A file of more than `max_event_count` events is rejected. With `accepted_only`, a file that has an `AcceptanceFlag`
    yields only the events whose flag is set.
    """
    read_count = accepted_count = 0
    for block in _read_blocks(require_file(path), block_size, max_event_count):
        read_count += len(block)
        if accepted_only and ACCEPTANCE_FLAG in block.columns:
            block = block[block.columns[ACCEPTANCE_FLAG]]
        accepted_count += len(block)
        if len(block):
            yield block
    require(read_count, f"{path}: contains no events. Check the job that wrote it.")
    require(
        accepted_count,
        f"{path}: '{ACCEPTANCE_FLAG}' is set for no event. Disable accepted_only, or check the job that wrote it.",
    )
    if accepted_count < read_count:
        log.info(
            "%s: selected the %d of %d events that have '%s' set", path, accepted_count, read_count, ACCEPTANCE_FLAG
        )


def read_image_files(
    *paths: str | Path, accepted_only: bool = False, max_event_count: int = MAX_EVENT_COUNT
) -> Iterator[ImageBlock]:
    """Read `paths` in order with `read_images`, up to `max_event_count` events in total. Every file must exist."""
    for path in [require_file(path) for path in paths]:
        for block in read_images(path, accepted_only=accepted_only, max_event_count=max_event_count):
            max_event_count -= len(block)
            yield block


def load_images(*paths: str | Path) -> ImageBlock:
    """Read all events of the files `paths` into memory, at 504 bytes per image."""
    return concatenate_blocks(read_image_files(*paths, max_event_count=MAX_LOADED_EVENT_COUNT))


def draw_images(path: str | Path, image_count: int, seed: int) -> Images:
    """Draw `image_count` images of the file `path` without replacement, or all if it has fewer.

    A run's first events would be a biased sample, because the pile-up drifts.
    """
    rng = create_generator(seed, "draw images")
    random_keys, images = np.empty(0), np.empty((0, *SHAPE), np.uint16)
    for block in read_images(path):
        random_keys, images = (
            np.concatenate([random_keys, rng.random(len(block))]),
            np.concatenate([images, block.images]),
        )
        if len(random_keys) > image_count:
            selected_indices = np.sort(np.argpartition(random_keys, image_count)[:image_count])
            random_keys, images = random_keys[selected_indices], images[selected_indices]
    return images


def _get_origin(path: Path) -> str:
    """Return the origin recorded in the file `path`, or else its name."""
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return path.name
    from tymbal.calo.hdf5 import read_origin

    return read_origin(path)


def describe_origin(*paths: str | Path) -> str:
    """Describe the origin of the images in `paths`: "simulated", or the names of up to three of the user's files."""
    # Simulated images come first, so that truncating the list never hides them among real ones.
    origins = sorted(
        dict.fromkeys(_get_origin(require_file(path)) for path in paths), key=lambda name: SIMULATED_ORIGIN not in name
    )
    omitted_count = len(origins) - _MAX_ORIGIN_NAME_COUNT
    return ", ".join(origins[:_MAX_ORIGIN_NAME_COUNT]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
