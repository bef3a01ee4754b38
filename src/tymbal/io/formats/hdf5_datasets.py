"""Tables in HDF5 files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl

from tymbal.core.errors import require
from tymbal.io.formats.named_arrays import StoredArray, read_named_arrays
from tymbal.io.formats.selection import match_columns
from tymbal.io.frames import format_names
from tymbal.io.hdf5 import explain_missing_filter, find_hdf5_node, get_hdf5_member, require_complete_dataset


def describe_dataset(path: Path, dataset: Any) -> StoredArray:
    """Describe `dataset` of the file `path` without reading its values."""
    is_jagged = dataset.dtype.kind == "O" and not h5py.check_string_dtype(dataset.dtype)
    return StoredArray(
        # The shape of an empty dataspace is None.
        (*(dataset.shape or ()), *dataset.dtype.shape),
        dataset.dtype.base,
        lambda: np.asarray(require_complete_dataset(path, dataset)[()]),
        "is jagged: its length varies by event" if is_jagged else explain_missing_filter(dataset),
    )


def read_frame(path: Path, object_name: str, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read `columns` (None for all) of the group or dataset `object_name` in the HDF5 file `path`."""
    with h5py.File(path) as file:
        node = find_hdf5_node(path, file, object_name)
        require(
            "pandas_type" not in node.attrs and "pandas_type" not in node.parent.attrs,
            f"{path}: is a pandas store, which can hold pickles. Save it with DataFrame.to_parquet instead.",
        )
        if isinstance(node, h5py.Dataset):
            return read_named_arrays(path, {node.name.rpartition("/")[2]: describe_dataset(path, node)}, columns)

        # Members that are not requested stay unopened, so that a broken link among them is no error.
        names = match_columns(path, list(node), columns) or list(node)
        members = {name: get_hdf5_member(path, node, name) for name in names}
        arrays = {name: describe_dataset(path, item) for name, item in members.items() if type(item) is h5py.Dataset}
        group_prefix = f"{node.name}/".lstrip("/")
        groups = [group_prefix + name for name, item in members.items() if isinstance(item, h5py.Group)]
        if groups:
            require(
                any(array.shape for array in arrays.values()),
                f"{path}: holds the groups {format_names(groups)}. Name one, as {path.name}:{groups[0]}.",
            )
        return read_named_arrays(path, arrays, columns, group_prefix)
