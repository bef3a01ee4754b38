"""Named arrays as a table: the layouts that NumPy and HDF5 files share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.io.formats.selection import NOT_SCALAR, check_value_count, choose_columns
from tymbal.io.frames import create_series, format_names

MAX_COLUMN_COUNT = 10**5
_TEXT_KINDS = "SUO"
_SCALAR_KINDS = "biufMm" + _TEXT_KINDS


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, which `read` loads. `unreadable_reason` is set if its format's reader cannot load it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]
    unreadable_reason: str | None = None

    @property
    def is_column(self) -> bool:
        """Whether the array holds one number or text per row."""
        return len(self.shape) > 0 and self.shape[1:] in ((), (1,)) and self.dtype.kind in _SCALAR_KINDS


def _convert_records(path: Path, records: Array, columns: Sequence[str] | None) -> pl.DataFrame:
    """Convert the scalar fields of the structured array `records`, or those among `columns`, to a frame."""

    def explain_unreadable(name: str) -> str | None:
        """Return why the entry `name` cannot be read as a column, or None if it can."""
        field = records[name]
        return None if field.shape[1:] in ((), (1,)) and field.dtype.kind in _SCALAR_KINDS else NOT_SCALAR

    names = choose_columns(path, records.dtype.names or (), columns, explain_unreadable)
    return pl.DataFrame([create_series(name, records[name].reshape(-1)) for name in names])


def _convert_matrix(path: Path, array: Array) -> pl.DataFrame:
    """Convert `array`, of shape (row_count, ...), to columns named 0, 1, 2, ... Its later axes are flattened."""
    column_count = math.prod(array.shape[1:])
    require(
        column_count <= MAX_COLUMN_COUNT,
        f"{path}: has shape {array.shape}, and a table may have {MAX_COLUMN_COUNT:,} columns. Transpose it.",
    )
    matrix = array.reshape(len(array), column_count)
    return pl.DataFrame([create_series(str(index), column) for index, column in enumerate(matrix.T)])


def read_named_arrays(
    path: Path, arrays: Mapping[str, StoredArray], columns: Sequence[str] | None, group_prefix: str = ""
) -> pl.DataFrame:
    """Read `arrays` of the file `path` as a table: one record array, one matrix, or an array for each column.

    `columns` are the requested columns, or None for all. `group_prefix` precedes an array's name in an object path.
    """
    row_counts = {array.shape[0] for array in arrays.values() if array.shape and array.dtype.kind not in _TEXT_KINDS}

    def explain_unreadable(name: str) -> str | None:
        """Return why the entry `name` cannot be read as a column, or None if it can."""
        array = arrays[name]
        is_supported = array.shape and (array.dtype.kind in _SCALAR_KINDS or array.dtype.names)
        # Text of another length, such as the names of a matrix's columns, describes the data.
        is_metadata = is_supported and array.dtype.kind in _TEXT_KINDS and array.shape[0] not in row_counts
        return array.unreadable_reason or (NOT_SCALAR if not is_supported or (is_metadata and row_counts) else None)

    names = choose_columns(path, arrays, columns, explain_unreadable, may_be_nested=True)
    selected_arrays = {name: arrays[name] for name in names}
    check_value_count(path, [array.shape for array in selected_arrays.values()])
    if (
        all(array.is_column for array in selected_arrays.values())
        and len({array.shape[0] for array in selected_arrays.values()}) == 1
    ):
        return pl.DataFrame([create_series(name, array.read().reshape(-1)) for name, array in selected_arrays.items()])
    if len(selected_arrays) == 1:
        values = selected_arrays[names[0]].read()
        return _convert_records(path, values, columns) if values.dtype.names else _convert_matrix(path, values)

    # The likeliest table is a record array, then a matrix, then an array of more axes.
    candidates = [name for name in names if not selected_arrays[name].is_column] or names
    suggestion = min(candidates, key=lambda name: len(selected_arrays[name].shape))
    shapes = format_names(f"{name} {array.shape}" for name, array in selected_arrays.items())
    raise InputError(
        f"{path}: holds arrays that are not one table: {shapes}. Name one, as {path.name}:{group_prefix}{suggestion}, "
        "or choose arrays of equal length with --columns."
    )
