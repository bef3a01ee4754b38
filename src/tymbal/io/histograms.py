"""Histograms keyed by run and lumisection. Every format is read as a table, which `split_histograms` interprets."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import require, require_file
from tymbal.io.formats.histogram_files import read_array_histograms, read_root_histograms
from tymbal.io.frames import format_names, select_columns
from tymbal.io.histogram_names import DEFAULT_NAME, NO_KEY, classify_histogram_column
from tymbal.io.paths import HDF5_SUFFIXES, split_object_path
from tymbal.io.tables import read_table

# A prefix and one or two bin numbers: `bin_7`, `bin_3_5` or `phi3_eta5`. In `layer1_bin7`, the 1 is part of the prefix.
_NUMBERED_COLUMN = re.compile(r"(.*?)(?<!\d)(?<!\d\.)(\d+)(?:(?!_?bin)[^\d.]{1,6}(\d+))?\W?", re.IGNORECASE)
_BIN_NUMBER_COLUMN = re.compile(r"i?bin_?([xy]|index|number|cent(er|re))?", re.IGNORECASE)
_MIN_NUMBERED_COLUMN_COUNT = 3
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^)]*)\)")
_ELEMENT_GAP = re.compile(r"(?<=[\d.\]])\s+(?=[-\d\[])")
_TRAILING_DECIMAL_POINT = re.compile(r"(?<=\d)\.(?!\d)")


@dataclass(frozen=True)
class HistogramSeries:
    """N histograms of one name and binning."""

    name: str
    counts: Array
    """Shape (N, *bin_shape), float64, with NaN for an unreadable bin. ROOT's under- and overflow are bins."""
    runs: Array
    lumis: Array
    """Shape (N,), with `NO_KEY` where the source has none."""
    row_indices: Array
    """Shape (N,): each histogram's position in the source."""
    has_name: bool = False
    """Whether `name` distinguishes these from other histograms that the source may hold."""
    limits: tuple[float, ...] = ()
    """The lower and upper edge of each axis, if the source has them."""
    columns: tuple[str, ...] = ()
    """The columns of the bins, if they were not recognised by their numbers."""


def _convert_to_numbers(frame: pl.DataFrame) -> Array:
    """Convert `frame` to a float64 matrix, with NaN for each cell that is no number."""
    nested_names = [name for name, dtype in frame.schema.items() if dtype.is_nested()]
    frame = frame.with_columns(pl.lit(None).alias(name) for name in nested_names) if nested_names else frame
    return frame.cast(pl.Float64, strict=False).to_numpy(order="c")


def _parse_keys(frame: pl.DataFrame, column: str | None) -> Array:
    """Return the run or lumisection numbers in `column`, with `NO_KEY` for what is no integer from 0 to 2**32 - 1."""
    if column is None:
        return np.full(frame.height, NO_KEY)
    values = _convert_to_numbers(frame[[column]])[:, 0]
    return np.where((values >= 0) & (values < 2**32) & (values == values.round()), values, NO_KEY).astype(np.int64)


def _parse_list(text: str) -> object:
    """Parse `text`: a JSON list, or a NumPy array or list of NumPy scalars as pandas writes them to CSV."""
    if "," not in text:
        text = _TRAILING_DECIMAL_POINT.sub(".0", _ELEMENT_GAP.sub(",", text))
    return json.loads(_NUMPY_SCALAR.sub(r"\1", text))


def _parse_cell(cell: object) -> Array:
    """Convert a list of bin contents, or its text, to an array. An unreadable cell has no bins."""
    try:
        return np.atleast_1d(np.array(_parse_list(cell) if isinstance(cell, str) else cell or [], np.float64))
    except (TypeError, ValueError):
        return np.empty(0)


def _holds_lists(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return bool(column.str.contains(r"^\s*\[[\[\s]*(?:[-\d]|np\.)").any())
    return isinstance(column.dtype, pl.List | pl.Array)


def _find_numbered_bins(frame: pl.DataFrame) -> Iterator[tuple[str, Array]]:
    """Yield the name and the contents, of shape (row_count, *bin_shape), of each family of numbered columns."""
    families: defaultdict[tuple[str, bool], dict[tuple[int, ...], str]] = defaultdict(dict)
    for name in frame.columns:
        if match := _NUMBERED_COLUMN.fullmatch(name):
            index = tuple(int(number) for number in match.groups()[1:] if number)
            families[match[1], len(index) > 1][index] = name
    for (prefix, _), family in families.items():
        if len(family) >= _MIN_NUMBERED_COLUMN_COUNT:
            contents = _convert_to_numbers(frame[[family[index] for index in sorted(family)]])
            shape = [len(set(numbers)) for numbers in zip(*family, strict=True)]
            name = re.sub(r"(?i)(?:(?<![a-z])bins?)?[\W_]*$", "", prefix).rstrip("_ ") or DEFAULT_NAME
            yield name, contents.reshape(-1, *shape) if math.prod(shape) == len(family) else contents


def _list_named_bins(frame: pl.DataFrame) -> tuple[str, ...]:
    """List the numeric columns of `frame`, without those of only 0 and 1, which are flags."""
    numeric_columns = (column for column in frame if column.dtype.is_numeric())
    return tuple(column.name for column in numeric_columns if set(column.unique()) not in ({1}, {0, 1}))


def _apply_binning(counts: Array, binning: dict[str, float]) -> tuple[Array, tuple[float, ...]]:
    """Return `counts` with the axes (x, y) if `binning` shows flattened TH2 contents, and the limits of the axes."""
    x_count, y_count = (int(binning.get(name, 1)) for name in ("xbins", "ybins"))
    for flow_count in (0, 2):
        if y_count > 1 and counts.shape[1:] == ((x_count + flow_count) * (y_count + flow_count),):
            # In ROOT's global bin number, x varies fastest.
            counts = counts.reshape(len(counts), y_count + flow_count, -1).swapaxes(1, 2)
    names = ("xmin", "xmax", "ymin", "ymax")[: 2 * (counts.ndim - 1)]
    return counts, tuple(binning[name] for name in names if name in binning)


def _group_rows(labels: Sequence[object]) -> list[Array]:
    """Return the indices of each distinct entry of `labels`."""
    rows_by_label = defaultdict(list)
    for row, label in enumerate(labels):
        rows_by_label[label].append(row)
    return [np.array(rows) for rows in rows_by_label.values()]


def _find_bin_contents(frame: pl.DataFrame) -> list[tuple[str, Array | list[Array]]]:
    """Return the name and each row's contents, for each list column and each family of numbered columns of `frame`."""
    list_columns = [column for column in frame if _holds_lists(column)]
    contents: list[tuple[str, Array | list[Array]]] = []
    for column in list_columns:
        is_regular = isinstance(column.dtype, pl.Array) and not column.has_nulls()
        cells = column.to_numpy().astype(np.float64) if is_regular else list(map(_parse_cell, column.to_list()))
        contents.append((column.name, cells))
    return contents or list(_find_numbered_bins(frame))


def split_histograms(frame: pl.DataFrame, source: str | Path, columns: Sequence[str] = ()) -> list[HistogramSeries]:
    """Interpret each row of `frame` as histograms, and group them by name and binning. Errors name `source`.

    The bins are `columns`, or else the list columns, or else the numbered columns, or else the numeric columns.
    Columns of keys, labels and metadata are never bins.
    """
    roles = {name: classify_histogram_column(name) for name in frame.columns}
    columns_by_role = {role: name for name, role in reversed(roles.items())}
    # A column called `histogram` may hold either names or lists of bins.
    candidates = pl.DataFrame(
        [
            column
            for column in frame
            if not roles[column.name] or (roles[column.name] == "name" and _holds_lists(column))
        ]
    )
    contents = [] if columns else _find_bin_contents(candidates)
    if not contents:
        require(
            columns or not any(_BIN_NUMBER_COLUMN.fullmatch(name) for name in frame.columns),
            f"{source}: has a row per bin. Pivot it to a row per histogram, with the columns bin_0, bin_1, ...",
        )
        columns = columns or _list_named_bins(candidates)
        require(
            len(columns) > 1,
            f"{source}: has no bins among its columns {format_names(frame.columns)}. Give a row per histogram, with "
            "the columns bin_0, bin_1, ... or a column of lists.",
        )
        contents = [(DEFAULT_NAME, _convert_to_numbers(select_columns(frame, columns, source)))]
    runs = _parse_keys(frame, columns_by_role.get("run"))
    lumis = _parse_keys(frame, columns_by_role.get("lumi"))
    name_column = next((name for name in roles if roles[name] == "name" and name not in candidates.columns), None)
    names = frame[name_column].cast(pl.String).fill_null(DEFAULT_NAME).to_list() if name_column else [""] * len(frame)
    binning_roles = [role for role in ("xbins", "ybins", "xmin", "xmax", "ymin", "ymax") if role in columns_by_role]
    binning_values = [_convert_to_numbers(frame[[columns_by_role[role]]])[:, 0].tolist() for role in binning_roles]
    binnings = [
        tuple((role, value) for role, value in zip(binning_roles, values, strict=True) if math.isfinite(value))
        for _, *values in zip(names, *binning_values, strict=True)
    ]

    series = []
    for column_name, cells in contents:
        for rows in _group_rows(list(zip(names, binnings, (cell.shape for cell in cells), strict=True))):
            counts = cells[rows] if isinstance(cells, np.ndarray) else np.array([cells[row] for row in rows])
            if name_column and counts.ndim == 2 and isinstance(cells, np.ndarray):
                # A table of several names leaves the last cells of the shorter histograms blank.
                counts = counts[:, : len(np.trim_zeros(~np.isnan(counts).all(axis=0), "b"))]
            counts, limits = _apply_binning(counts, dict(binnings[rows[0]]))
            name = "/".join(filter(None, [names[rows[0]], column_name * (len(contents) > 1)])) or column_name
            item = HistogramSeries(name, counts, runs[rows], lumis[rows], rows, limits=limits, columns=tuple(columns))
            series.append(replace(item, has_name=bool(name_column) or len(contents) > 1))
    return series


def read_histogram_table(object_path: str | Path) -> pl.DataFrame:
    """Read the file `object_path` as a table for `split_histograms`.

    `FILE.root:PATH` selects a directory, a histogram or a glob. `FILE.npz:ARRAY` and `FILE.h5:PATH` select an array.
    """
    path, object_name = split_object_path(object_path)
    frame = None
    if (suffix := require_file(path).suffix.lower()) == ".root":
        frame = read_root_histograms(path, object_name)
    elif suffix in (".npy", ".npz", *HDF5_SUFFIXES):
        frame = read_array_histograms(path, object_name)
    return read_table(object_path) if frame is None else frame


def read_histograms(object_path: str | Path, columns: Sequence[str] = ()) -> list[HistogramSeries]:
    """Read the histograms of the ROOT, NumPy, HDF5, Parquet or text file `object_path`. See `split_histograms`."""
    return split_histograms(read_histogram_table(object_path), object_path, columns)
