"""Files of the scores of events. A `.npy` file loads neither Polars nor h5py."""

from pathlib import Path

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.io.arrays import map_npy, write_npy
from tymbal.io.outputs import check_hdf5_output, check_npy_output, check_table_output
from tymbal.io.paths import HDF5_SUFFIXES, PARQUET_SUFFIXES

SCORE_COLUMN = "score"


def read_scores(path: str | Path) -> Array:
    """Read finite scores, of shape (N,), from `path`: an (N,) or (N, 1) array, or a table's only or `score` column."""
    stored: Array
    if Path(path).suffix.lower() == ".npy" and (stored := map_npy(path)).dtype.kind in "fiub":
        require(
            stored.shape[1:] in ((), (1,)) and stored.ndim and stored.size,
            f"{path}: has shape {stored.shape}; expected (N,), one score per event. Name the output of tymbal score.",
        )
    else:
        from tymbal.io.tables import read_column

        stored = read_column(path, SCORE_COLUMN)
    scores = np.array(stored, np.float64).reshape(-1)
    is_finite = np.isfinite(scores)
    first_bad_row = is_finite.argmin() + 1
    require(is_finite.all(), f"{path}: the score in row {first_bad_row} is missing or not finite. Remove that row.")
    return scores


def _list_score_columns(output_count: int) -> list[str]:
    """List the table columns of `output_count` scores per event: `score`, or `score_0`, `score_1` and so on."""
    return [SCORE_COLUMN] if output_count == 1 else [f"{SCORE_COLUMN}_{index}" for index in range(output_count)]


def check_scores_output(path: str | Path, output_count: int = 1) -> None:
    """Raise `InputError` if `output_count` scores per event cannot be written to `path`, or would lose other data."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        check_npy_output(path, () if output_count == 1 else (output_count,), np.float64)
    elif suffix in HDF5_SUFFIXES:
        check_hdf5_output(path, [SCORE_COLUMN])
    elif suffix in (".csv", *PARQUET_SUFFIXES):
        check_table_output(path, _list_score_columns(output_count))
    else:
        raise InputError(f"{path}: scores are written as .npy, .csv, .parquet or .h5.")


def write_scores(scores: Array, path: str | Path) -> None:
    """Write `scores`, of shape (N,) or (N, K), to `path`: as an array, the dataset `score`, or a column per output."""
    output_count = scores.shape[1] if scores.ndim > 1 else 1
    check_scores_output(path, output_count)
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        write_npy(scores, path)
    elif suffix in HDF5_SUFFIXES:
        from tymbal.io.hdf5 import create_hdf5_file

        with create_hdf5_file(path) as file:
            file[SCORE_COLUMN] = scores
    else:
        import polars as pl

        from tymbal.io.tables import write_table

        # The shortest decimal form of a double reads back as exactly the fixed-point score.
        rows = scores.astype(np.float64).reshape(-1, output_count)
        write_table(pl.DataFrame(rows, _list_score_columns(output_count), orient="row"), path)
