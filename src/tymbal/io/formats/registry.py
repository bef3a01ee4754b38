"""The table formats, by file extension."""

from dataclasses import dataclass
from pathlib import Path

from tymbal.core.errors import InputError
from tymbal.io.paths import HDF5_SUFFIXES, PARQUET_SUFFIXES


@dataclass(frozen=True)
class TableFormat:
    """An input format. `description` names it in error messages.

    `module` is imported on first use, and defines `read_frame(path, object_name, columns) -> polars.DataFrame`.
    The frame may hold more than the requested `columns`. `object_name` is the `TREE` of `FILE.root:TREE`.
    """

    description: str
    suffixes: tuple[str, ...]
    module: str


# The text parser recognises workbooks, and explains how to convert them.
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT_FORMAT = TableFormat(
    "a table of UTF-8 text", (".csv", ".tsv", ".txt", ".dat", ".gz", *_WORKBOOK_SUFFIXES), "tymbal.io.formats.delimited"
)
BINARY_FORMATS = (
    TableFormat("Parquet", PARQUET_SUFFIXES, "tymbal.io.formats.parquet"),
    TableFormat("NumPy arrays", (".npy", ".npz"), "tymbal.io.formats.numpy_files"),
    TableFormat("HDF5", HDF5_SUFFIXES, "tymbal.io.formats.hdf5_datasets"),
    TableFormat("a ROOT file", (".root",), "tymbal.io.formats.root_trees"),
)


def get_table_format(path: Path) -> TableFormat:
    """Return the format of `path` by its extension, or raise an `InputError` that lists the formats."""
    table_formats = (TEXT_FORMAT, *BINARY_FORMATS)
    for table_format in table_formats:
        if path.suffix.lower() in table_format.suffixes:
            return table_format
    supported = ", ".join(table_format.suffixes[0] for table_format in table_formats)
    raise InputError(f"{path}: '{path.suffix}' is not a supported table format. Use one of {supported}.")
