"""Image files, written in blocks and replaced atomically."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from tymbal.calo.block import ACCEPTANCE_FLAG, COLUMNS, IMAGES_DATASET, SIMULATED_COLUMNS, ImageBlock
from tymbal.calo.geometry import SHAPE
from tymbal.calo.hdf5 import ORIGIN_ATTRIBUTE
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require
from tymbal.core.progress import log, track_progress
from tymbal.io.arrays import map_npy
from tymbal.io.hdf5 import create_hdf5_file
from tymbal.io.outputs import check_hdf5_output, require_same_kind
from tymbal.io.paths import HDF5_SUFFIXES

type BlockWriter = Callable[[ImageBlock], None]
_CHUNK_EVENT_COUNT = 512


def _is_npy_output(path: Path) -> bool:
    """Return whether the NumPy file `path` has exactly the type, order and shape that `_open_npy_writer` writes."""
    array = map_npy(path)
    return array.dtype.str == "<u2" and array.flags.c_contiguous and array.shape[1:] == SHAPE


@contextmanager
def _open_npy_writer(path: Path) -> Iterator[BlockWriter]:
    """Yield a function that appends the images of a block to the NumPy file `path`."""
    require_same_kind(path, "uint16 images of shape (N, 18, 14)", _is_npy_output)
    event_count = 0

    def write_header() -> None:
        # NumPy pads a header so that the first axis can grow in place.
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<u2", "fortran_order": False, "shape": (event_count, *SHAPE)}
        )

    def write_block(block: ImageBlock) -> None:
        nonlocal event_count
        event_count += len(block)
        file.write(np.ascontiguousarray(block.images, "<u2").data)

    with write_file_atomically(path) as staging_path, staging_path.open("wb") as file:
        write_header()
        yield write_block
        file.seek(0)
        write_header()


@contextmanager
def _open_hdf5_writer(path: Path, origin: str) -> Iterator[BlockWriter]:
    """Yield a function that appends a block to the HDF5 file `path`. A column that any block lacks is dropped."""
    check_hdf5_output(path, (IMAGES_DATASET, ORIGIN_ATTRIBUTE), COLUMNS + SIMULATED_COLUMNS)
    dropped_names: set[str] = set()

    def write_block(block: ImageBlock) -> None:
        if not len(block):
            return
        start = len(file[IMAGES_DATASET])
        if not start:
            for name in block.columns:
                dtype = {ACCEPTANCE_FLAG: np.uint8, "event": np.uint64}.get(name, np.int64)
                file.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(8 * _CHUNK_EVENT_COUNT,))
        arrays = {IMAGES_DATASET: block.images, **block.columns}
        for name in (set(file) ^ set(arrays)) - dropped_names:
            log.warning("%s: '%s' is omitted, since only some of the inputs have it.", path, name)
            dropped_names.add(name)
            file.pop(name, None)
        for name, dataset in file.items():
            dataset.resize(start + len(block), axis=0)
            dataset[start:] = arrays[name].astype(dataset.dtype, copy=False)

    with create_hdf5_file(path) as file:
        file.attrs[ORIGIN_ATTRIBUTE] = origin
        file.create_dataset(
            IMAGES_DATASET, (0, *SHAPE), np.uint16, maxshape=(None, *SHAPE), chunks=(_CHUNK_EVENT_COUNT, *SHAPE)
        )
        yield write_block


def open_image_writer(path: str | Path, origin: str) -> AbstractContextManager[BlockWriter]:
    """Return a context manager that yields a function that appends an `ImageBlock` to the file `path`.

    An HDF5 file also stores the columns and `origin`; a NumPy file stores only the images.
    An existing file is replaced only if this function wrote it.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    require(suffix in (".npy", *HDF5_SUFFIXES), f"{path}: images are written as .npy or .h5. Change the extension.")
    return _open_npy_writer(path) if suffix == ".npy" else _open_hdf5_writer(path, origin)


def write_images(blocks: Iterable[ImageBlock], path: str | Path, origin: str) -> int:
    """Write `blocks` to the .npy or HDF5 file `path`, with the label `origin`, and return the number of events."""
    event_count = 0
    with open_image_writer(path, origin) as write_block:
        for block in track_progress(blocks, f"{path}, blocks"):
            write_block(block)
            event_count += len(block)
    return event_count
