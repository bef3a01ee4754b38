"""Tables in Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tymbal.core.errors import require
from tymbal.io.formats.selection import check_value_count, choose_columns
from tymbal.io.jagged import parse_jagged_columns


def _add_jagged_columns(path: Path, table: pl.LazyFrame, columns: Sequence[str] | None) -> pl.LazyFrame:
    """Add to `table`, from the file `path`, those `columns` that name an element or the length of a list column."""
    schema = table.collect_schema()
    for name, column in parse_jagged_columns(path, schema.names(), columns).items():
        dtype = schema[column.name]
        require(
            isinstance(dtype, pl.List | pl.Array),
            f"{path}: column '{column.name}' holds no lists, so '{name}' is undefined. Choose other columns.",
        )
        stored_column = pl.nth(schema.names().index(column.name))
        lists = (stored_column.arr.to_list() if isinstance(dtype, pl.Array) else stored_column).list
        values = lists.len() if column.index is None else lists.get(column.index, null_on_oob=True)
        table = table.with_columns(values.alias(name))
    return table


def read_frame(path: Path, object_name: str, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read `columns` (None for all) of the Parquet file `path`. Parquet has no objects for `object_name` to name."""
    table = pl.scan_parquet(path.absolute(), glob=False)
    try:
        table = _add_jagged_columns(path, table, columns)
        names = choose_columns(path, table.collect_schema().names(), columns)
        row_count = table.select(pl.len()).collect().item()
        check_value_count(path, [(row_count, len(names))])
        return table.select(pl.selectors.by_name(names)).collect().cast({pl.Null: pl.Float64})
    except pl.exceptions.PanicException as error:
        # Some damage makes Polars panic, and a panic is not an `Exception`.
        raise ValueError("its pages are invalid") from error
