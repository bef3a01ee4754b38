"""In-memory tables: conversion to Polars, column selection by name, and conversion to a numeric array."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.io.cells import find_text_rows

_MAX_LISTED_NAMES = 12


def format_names(names: Iterable[str]) -> str:
    """Join `names` with commas for a message. A long list is truncated, and states how many names it omits."""
    names = list(names)
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def find_column(name: str, available_names: Collection[str], source: str | Path) -> str:
    """Return the entry of `available_names` that equals `name`, ignoring letter case if none matches exactly.

    If there is none, raise an `InputError` that names `source` and suggests the most similar names.
    """
    if name in available_names:
        return name
    names_by_casefold = {available_name.casefold(): available_name for available_name in available_names}
    if name.casefold() in names_by_casefold:
        return names_by_casefold[name.casefold()]
    matches = difflib.get_close_matches(name.casefold(), names_by_casefold, cutoff=0.7)
    suggestions = " or ".join(f"'{names_by_casefold[match]}'" for match in matches)
    hint = f"Did you mean {suggestions}? " if matches else ""
    raise InputError(f"{source}: has no column '{name}'. {hint}Its columns are {format_names(available_names)}.")


def select_columns(frame: pl.DataFrame, columns: Sequence[str], source: str | Path) -> pl.DataFrame:
    """Select `columns` of `frame`, in that order and spelling, ignoring letter case. Errors name `source`."""
    available_names = dict.fromkeys(frame.columns)
    return pl.DataFrame({name: frame[find_column(name, available_names, source)] for name in columns})


def has_column_names(columns: Sequence[str]) -> bool:
    """Return whether `columns` are real names, and not the positions 0, 1, 2, ... of a table with no header."""
    return list(columns) != [str(index) for index in range(len(columns))]


def create_series(name: str, values: Any) -> pl.Series:
    """Convert the NumPy array `values`, of shape (row_count,), to a series called `name`. Masked entries are null."""
    array = np.ma.getdata(values)
    match array.dtype.kind:
        case "O" | "S" | "T":
            items = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.tolist()]
            series = pl.Series(name, items, strict=False)
        case "M" | "m" if np.datetime_data(array.dtype)[0] != "ns":
            # Polars has no unit of seconds or longer.
            series = pl.Series(name, array.astype(f"{array.dtype.kind}8[us]"))
        case "f" if array.itemsize not in (4, 8):
            series = pl.Series(name, array.astype(np.float32 if array.itemsize < 4 else np.float64))
        case _:
            series = pl.Series(name, np.array(array, array.dtype.newbyteorder("=")))
    return series.scatter(np.flatnonzero(values.mask), None) if np.ma.is_masked(values) else series


def _convert_pandas_column(column: Any) -> Array:
    """Convert a pandas series or index to a NumPy array, which is masked where an extension type has missing values."""
    if getattr(column.dtype, "tz", None):
        return np.asarray(column.array.tz_convert(None))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return np.asarray(column)
    if column.dtype.kind in "biuf":
        return np.ma.masked_array(column.to_numpy(column.dtype.numpy_dtype, na_value=0), column.isna())
    objects = np.array(column.astype(object))
    objects[np.asarray(column.isna())] = None
    return objects


def is_table(value: object) -> bool:
    """Return whether `value` has named columns: a pandas or Polars frame, a mapping, or a structured array."""
    is_structured = isinstance(value, np.ndarray) and value.dtype.names is not None
    return is_structured or isinstance(value, Mapping | pl.LazyFrame | pl.DataFrame) or hasattr(value, "iterrows")


def _convert_column(name: str, column: Any, source: str | Path) -> pl.Series:
    """Convert `column`, a series, array or list with one value per row, to a Polars series called `name`."""
    if isinstance(column, pl.Series):
        return column.alias(name)
    try:
        array = _convert_pandas_column(column) if hasattr(column, "isna") else np.asanyarray(column)
        if array.ndim == 1:
            return create_series(name, array)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{source}: column '{name}' is not one number per event. Omit it.") from error
    raise InputError(f"{source}: column '{name}' is not one number per event: its shape is {array.shape}. Omit it.")


def convert_to_polars(table: Any, source: str | Path = "table", include_index: bool = False) -> pl.DataFrame:
    """Convert `table`, a pandas or Polars frame, a mapping of columns or a structured array, to a Polars frame.

    Column names become strings, and pandas' missing values become null or NaN. With `include_index`, each named level
    of a pandas index becomes a column. Errors name `source`. Unlike `polars.from_pandas`, this needs no pyarrow.
    """
    require(is_table(table), f"{source}: is of type {type(table).__name__}. Pass a pandas or Polars data frame.")
    if isinstance(table, pl.LazyFrame | pl.DataFrame):
        return table.collect() if isinstance(table, pl.LazyFrame) else table
    if isinstance(table, np.ndarray):
        table = {name: table[name] for name in table.dtype.names or ()}
    items = list(table.items())
    if include_index and not isinstance(table, Mapping):
        levels = [name for name in table.index.names if name is not None and name not in table.columns]
        items += [(name, table.index.get_level_values(name)) for name in levels]
    columns = [_convert_column(str(name), column, source) for name, column in items]
    names = {column.name for column in columns}
    require(len(names) == len(columns), f"{source}: has two columns of one name. Rename one.")
    require(len(set(map(len, columns))) <= 1, f"{source}: its columns differ in length. Give one value per event.")
    return pl.DataFrame(columns)


def convert_to_array(frame: pl.DataFrame, source: str | Path) -> Array:
    """Convert `frame` to an array of shape (row_count, column_count), with NaN for missing values.

    A column that is neither numeric nor boolean raises an `InputError` that names `source`.
    """
    for column in frame:
        if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
            cause = f"has type {column.dtype}"
            if column.dtype == pl.String and len(text_rows := find_text_rows(column)):
                cause = f"has the text {column[text_rows[0]][:80]!r} in row {text_rows[0] + 1}"
            raise InputError(
                f"{source}: column '{column.name}' {cause}. Convert it, or select other columns with --columns."
            )
    # NumPy has no type for Int128, Decimal or Null, and would hold them as objects.
    numeric_frame = frame.cast(
        {pl.Boolean: pl.UInt8, pl.Int128: pl.Float64, pl.Decimal: pl.Float64, pl.Null: pl.Float64}
    )
    return numeric_frame.to_numpy(order="c")
