"""The table reader and writers behind every command. The file extension selects the format."""

import importlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require, require_file, translate_read_errors
from tymbal.io.formats.registry import get_table_format
from tymbal.io.formats.selection import match_columns
from tymbal.io.frames import convert_to_array, select_columns
from tymbal.io.outputs import check_table_output
from tymbal.io.paths import PARQUET_SUFFIXES, split_object_path

_UNNAMED_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_FORMULA_START = r"^([=+\-@\t\r])"


def _read_frame(object_path: str | Path, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read the table `object_path`. A format that can skip columns reads only `columns`, if it has them all."""
    path, object_name = split_object_path(object_path)
    table_format = get_table_format(require_file(path))
    reader = importlib.import_module(table_format.module)
    with translate_read_errors(path, table_format.description):
        frame: pl.DataFrame = reader.read_frame(path, object_name, columns)
    # An unnamed index of times is kept, since it may be the table's only time.
    frame = frame.drop(
        column.name for column in frame if _UNNAMED_PANDAS_INDEX.fullmatch(column.name) and column.dtype != pl.Datetime
    )
    require(frame.height, f"{path}: has no rows. Name a table with one row per event.")
    return frame


def read_table(path: str | Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Read `columns` (None for all) of the text, Parquet, NumPy, HDF5 or ROOT table `path`.

    `FILE.root:TREE`, `FILE.h5:GROUP` and `FILE.npz:ARRAY` choose among several objects.
    """
    frame = _read_frame(path, columns)
    if columns is None:
        return frame
    # This logs the unused columns of a format that cannot skip them.
    match_columns(path, frame.columns, columns)
    return select_columns(frame, columns, path)


def read_column(path: str | Path, name: str) -> Array:
    """Read the numbers, of shape (row_count,), in the column `name` of the table `path`, or in its only column."""
    frame = _read_frame(path, [name])
    return convert_to_array(frame if frame.width == 1 else select_columns(frame, [name], path), path)[:, 0]


def list_index_columns(table: Any) -> list[str]:
    """List the names of the pandas index of `table`, which is a pandas frame or the path of a Parquet file."""
    if not isinstance(table, str | Path):
        return [str(name) for name in getattr(getattr(table, "index", None), "names", ()) if name is not None]
    if Path(table).suffix.lower() not in PARQUET_SUFFIXES:
        return []
    with translate_read_errors(table, "Parquet"), require_file(table).open("rb") as file:
        metadata = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    # A range index is described by a mapping, and is not stored as a column.
    return [name for name in metadata.get("index_columns", ()) if isinstance(name, str)]


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix a quote to each text cell and column name of `frame` that a spreadsheet would run as a formula."""
    frame = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA_START, "'$1"))
    return frame.rename(lambda name: re.sub(_FORMULA_START, r"'\1", name))


def write_table(frame: pl.DataFrame, path: str | Path, leading_columns: Sequence[str] | None = None) -> None:
    """Write `frame` to the CSV or Parquet file `path`, atomically.

    It replaces only a table of the same columns or, if `leading_columns` is given, one that begins with those.
    """
    check_table_output(path, leading_columns or frame.columns, allow_more_columns=bool(leading_columns))
    with write_file_atomically(path) as temporary_path:
        if temporary_path.suffix.lower() in PARQUET_SUFFIXES:
            frame.write_parquet(temporary_path)
        else:
            escape_formulas(frame).write_csv(temporary_path)


@contextmanager
def open_table_writer(path: str | Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends frames of one schema to the CSV or Parquet file `path`, in bounded memory.

    Call it at least once. The first call refuses to replace a table of other columns.
    """
    with write_file_atomically(path) as temporary_path:
        part_paths: list[Path] = []

        def append_frame(frame: pl.DataFrame) -> None:
            is_first = not part_paths and not temporary_path.exists()
            if is_first:
                check_table_output(path, frame.columns)
            if temporary_path.suffix.lower() in PARQUET_SUFFIXES:
                part_paths.append(temporary_path.with_name(f"{len(part_paths)}.arrow"))
                frame.write_ipc(part_paths[-1])
            else:
                with temporary_path.open("ab") as file:
                    escape_formulas(frame).write_csv(file, include_header=is_first)

        yield append_frame
        if part_paths:
            # Polars cannot append to Parquet, so the parts are streamed into it at the end.
            pl.scan_ipc(part_paths, glob=False).sink_parquet(temporary_path, compression_level=1)
