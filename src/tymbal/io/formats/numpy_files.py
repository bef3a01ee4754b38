"""Tables in `.npy` and `.npz` files."""

import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.errors import require
from tymbal.core.stored import read_npy_header
from tymbal.io.arrays import PICKLED_OBJECTS, map_npy
from tymbal.io.formats.named_arrays import StoredArray, read_named_arrays
from tymbal.io.frames import format_names


def describe_member(archive: zipfile.ZipFile, name: str) -> StoredArray:
    """Describe the array `name` of `archive` from its header."""
    member = archive.open(f"{name}.npy")
    shape, dtype = read_npy_header(member)
    read = partial(np.lib.format.read_array, member, allow_pickle=False)
    return StoredArray(shape, dtype, read, PICKLED_OBJECTS if dtype.hasobject else None)


def read_frame(path: Path, object_name: str, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read `columns` (None for all) of the NumPy file `path`. `object_name`, if given, names one array of a `.npz`."""
    if path.suffix.lower() == ".npy":
        array = map_npy(path)
        return read_named_arrays(path, {"0": StoredArray(array.shape, array.dtype, lambda: array)}, columns)
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if object_name:
            require(object_name in names, f"{path}: has no array '{object_name}'. Name one of {format_names(names)}.")
            names = [object_name]
        return read_named_arrays(path, {name: describe_member(archive, name) for name in names}, columns)
