"""NumPy files: memory maps, reading in blocks, and atomic writing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require, require_file, translate_read_errors
from tymbal.core.stored import read_npy_header
from tymbal.io.outputs import check_npy_output

PICKLED_OBJECTS = "holds pickled objects, which are never loaded"


def map_npy(path: str | Path) -> "np.memmap[Any, Any]":
    """Open the `.npy` file `path` as a read-only memory map. Truncation and pickled objects are errors."""
    with translate_read_errors(path, "a NumPy array"):
        with require_file(path).open("rb") as file:
            _, dtype = read_npy_header(file)
        require(not dtype.hasobject, f"{path}: {PICKLED_OBJECTS}. Save an array of numbers.")
        array: np.memmap[Any, Any] = np.lib.format.open_memmap(path, mode="r")
    require(
        array.offset + array.nbytes == Path(path).stat().st_size,
        f"{path}: has trailing bytes after its array. If it holds several, concatenate them and save once.",
    )
    return array


def read_npy_blocks(path: str | Path, block_rows: int) -> Iterator[Array]:
    """Yield the array in `path` in blocks of `block_rows` rows. Each has its own map, so read pages are released."""
    shape = map_npy(path).shape
    require(shape, f"{path}: holds a single number. Save an array with one row per event.")
    for start in range(0, shape[0], block_rows):
        block = map_npy(path)[start : start + block_rows]
        yield np.ascontiguousarray(block, block.dtype.newbyteorder("="))


def write_npy(array: Array, path: str | Path) -> None:
    """Write `array`, of shape (N, ...), to `path` atomically. It replaces only an array with rows of the same shape.

    `np.save` would miss a disk that fills within the last few kilobytes.
    """
    array = np.asarray(array, order="C")
    check_npy_output(path, array.shape[1:], array.dtype)
    with write_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)
