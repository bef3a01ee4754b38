"""The text of table cells to numbers and booleans."""

import re
from collections.abc import Iterable
from itertools import filterfalse

import polars as pl

MISSING_VALUES = ["", "na", "n/a", "#n/a", "<na>", "null", "none"]
"""Spellings of a missing value, in lower case."""
SPREADSHEET_ERROR = r"#(?:N/A\b|[A-Z/0]+[!?])"
"""Pattern of a cell such as `#DIV/0!`."""
NUMBER = re.compile(r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
AMBIGUOUS_COMMA = re.compile(r"^[-+\u2212]?[1-9]\d{0,2},\d{3}$")
"""A number whose comma may be a decimal mark or a thousands separator."""

_NON_NUMERIC_VALUES = {*MISSING_VALUES, "true", "false"}


def has_text(cells: Iterable[str]) -> bool:
    """Return whether any of the stripped `cells` is neither a number, a boolean nor a missing value."""
    return not _NON_NUMERIC_VALUES.issuperset(map(str.lower, filterfalse(NUMBER.fullmatch, cells)))


def _normalize_cells(cells: pl.Expr) -> pl.Expr:
    """Normalize the case, minus signs and decimal marks of `cells` for Polars, and make missing values null."""
    lowercase_cells = cells.str.strip_chars().str.to_lowercase()
    return lowercase_cells.str.replace_many(["\u2212", ","], ["-", "."]).replace(MISSING_VALUES, None)


def parse_floats(cells: pl.Series) -> pl.Series:
    """Parse the strings `cells` as Float64, with 1 and 0 for true and false, and null for any other text."""
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    normalized_cells = _normalize_cells(pl.lit(cells)).replace({"true": "1", "false": "0"})
    return pl.select(normalized_cells.cast(pl.Float64, strict=False)).to_series()


def find_text_rows(cells: pl.Series) -> pl.Series:
    """Return the indices of the strings `cells` that are neither numbers, booleans nor missing values."""
    is_present = pl.select(_normalize_cells(pl.lit(cells)).is_not_null()).to_series()
    return (is_present & parse_floats(cells).is_null()).arg_true()


def _cast_numeric_columns(cells: pl.DataFrame) -> dict[str, pl.Series]:
    """Return, by name, the columns of `cells` in which every value is an integer, or else a float."""
    columns: dict[str, pl.Series] = {}
    for dtype in (pl.Int64, pl.Float64):
        remaining_columns = cells.drop(columns)
        pairs = zip(remaining_columns, remaining_columns.cast(dtype, strict=False), strict=True)
        columns |= {
            cast_column.name: cast_column
            for original_column, cast_column in pairs
            if cast_column.null_count() == original_column.null_count()
        }
    return columns


def convert_columns(cells: pl.DataFrame) -> dict[str, pl.Series]:
    """Return, by name, the string columns of `cells` that convert without loss to Int64, Float64 or Boolean."""
    columns = _cast_numeric_columns(cells)
    # Normalizing is slow, so it is applied only to the columns that need it.
    normalized_cells = cells.drop(columns).select(_normalize_cells(pl.all()))
    columns |= _cast_numeric_columns(normalized_cells)
    remaining_columns = normalized_cells.drop(columns, strict=False)
    return columns | {
        column.name: column == "true" for column in remaining_columns if column.is_in(["true", "false"]).all()
    }
