"""Checks that an output replaces only a file of its own kind. Call them before the work that fills the output."""

import csv
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tymbal.core.errors import InputError, require, translate_read_errors
from tymbal.core.stored import read_npy_header
from tymbal.io.paths import PARQUET_SUFFIXES

_MAX_HEADER_CHARACTERS = 2**20


def require_same_kind(path: str | Path, kind: str, is_same_kind: Callable[[Path], object]) -> None:
    """Raise `InputError` if `path` is a directory, or a non-empty file for which `is_same_kind(path)` is false.

    A file on which `is_same_kind` raises is of another kind. `kind` describes the output, as in "a table of scores".
    """
    path = Path(path)
    require(not path.is_dir(), f"{path}: is a directory. Name a file to write.")
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        with translate_read_errors(path, kind):
            is_replaceable = is_same_kind(path)
    except InputError:
        is_replaceable = False
    require(
        is_replaceable,
        f"{path}: holds other data than {kind}, which would be lost. Choose another output name, or delete the file.",
    )


def _read_column_names(path: Path) -> list[str]:
    """Read the column names of the Parquet or CSV file `path`, without the quote that escapes a formula."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        import polars as pl

        return pl.scan_parquet(path.absolute(), glob=False).collect_schema().names()
    with path.open(encoding="utf-8", newline="") as file:
        header = next(csv.reader(iter(lambda: file.readline(_MAX_HEADER_CHARACTERS), "")))
    return [name.removeprefix("'") for name in header]


def check_table_output(path: str | Path, columns: Sequence[str], allow_more_columns: bool = False) -> None:
    """Raise `InputError` unless `path` is a CSV or Parquet name, and either unused or a table of these `columns`.

    With `allow_more_columns`, the existing table only has to begin with `columns`.
    """
    require(
        Path(path).suffix.lower() in (".csv", *PARQUET_SUFFIXES), f"{path}: a table is written as .csv or .parquet."
    )
    compared_count = len(columns) if allow_more_columns else None
    kind = f"a table of {', '.join(columns[:3])}{', ...' * (len(columns) > 3 or allow_more_columns)}"
    require_same_kind(
        path, kind, lambda existing_path: _read_column_names(existing_path)[:compared_count] == list(columns)
    )


def check_npy_output(path: str | Path, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
    """Raise `InputError` unless `path` is unused, or an array of shape (N, *row_shape) and of the kind of `dtype`."""

    def is_same_kind(existing_path: Path) -> bool:
        """Return whether the file `existing_path` has the structure of this output."""
        with existing_path.open("rb") as file:
            shape, existing_dtype = read_npy_header(file)
        return len(shape) > 0 and shape[1:] == row_shape and existing_dtype.kind == np.dtype(dtype).kind

    require_same_kind(path, f"a {np.dtype(dtype)} array of shape {('N', *row_shape)}".replace("'", ""), is_same_kind)


def check_hdf5_output(path: str | Path, required_names: Collection[str], optional_names: Collection[str] = ()) -> None:
    """Raise `InputError` unless `path` is unused, or an HDF5 file of `required_names` and at most `optional_names`.

    The names are those of the members and the attributes of the root group.
    """

    def is_same_kind(existing_path: Path) -> bool:
        """Return whether the file `existing_path` has the structure of this output."""
        import h5py

        with h5py.File(existing_path) as file:
            return set(required_names) <= {*file, *file.attrs} <= {*required_names, *optional_names}

    require_same_kind(path, f"tymbal's {', '.join(required_names)}", is_same_kind)
